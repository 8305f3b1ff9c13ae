"""How far a model's answers lie from the original's."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy.special import log_softmax

from graphpress.errors import InputError
from graphpress.measure.runtime import Session
from graphpress.network.patches import real_tokens, without_padding
from graphpress.util.arrays import Array, Feed
from graphpress.util.parallel import parallel_map

Answer = list[Any]  # the outputs for one feed
SCORE_NAMES = re.compile("logit|prob|score|class", re.IGNORECASE)
VALUE_NAMES = re.compile("embed|feat|hidden|pool|box|regress", re.IGNORECASE)
CACHE_NAMES = re.compile("^present|past|key_values", re.IGNORECASE)  # a decoder's state, not its answer
Z95 = 1.96
WORST = 1e3  # the loss of an answer that is not finite or has another shape


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of the 95% confidence interval
    high: float


@dataclass(frozen=True)
class Quality:
    samples: int
    loss_name: Literal["KL divergence", "relative squared error"]
    loss: Estimate
    drop_name: Literal["accuracy points", "per cent of top-1 answers changed", "per cent relative error"]
    drop: Estimate  # what --max-drop limits
    agreement: Estimate | None = None  # per cent of top-1 answers kept
    accuracy: Estimate | None = None  # per cent
    original_accuracy: Estimate | None = None


def answers_of(session: Session, feeds: Iterable[Feed]) -> list[Answer]:
    return list(parallel_map(lambda feed: trim(session.run(None, feed), real_tokens(feed)), feeds))


def trim(outputs: Answer, real: Array | None) -> Answer:
    """Nobody reads the answers for padded tokens."""
    return [without_padding(x, real) if isinstance(x, np.ndarray) and x.ndim > 2 else x for x in outputs]


@dataclass(frozen=True)
class Metric:
    """KL divergence where the outputs are class scores; otherwise each output's error relative to its own spread."""

    outputs: tuple[int, ...]
    scores: bool
    probabilities: tuple[bool, ...]  # per judged output: whether a softmax has been applied already
    variances: tuple[Array, ...]  # per judged output: one number, or one per channel

    def log_probabilities(self, answer: Answer, temperature: float = 1.0) -> list[Array]:
        rows = [np.asarray(answer[index], np.float64) for index in self.outputs]
        logits = [np.log(x.clip(1e-30)) if done else x for x, done in zip(rows, self.probabilities, strict=True)]
        return [log_softmax(x.reshape(-1, x.shape[-1]) / temperature, axis=1) for x in logits]

    def standardised(self, answer: Answer) -> list[Array]:
        scaled = []
        for index, variance in zip(self.outputs, self.variances, strict=True):
            x = np.asarray(answer[index], np.float64)
            fits = all(n in (1, size) for n, size in zip(variance.shape[::-1], x.shape[::-1], strict=False))
            scaled.append(x / np.sqrt(variance if fits else variance.mean()))  # another split may have another length
        return scaled

    def loss(self, original: Answer, answer: Answer, temperature: float = 1.0) -> float:
        if any(np.shape(original[index]) != np.shape(answer[index]) for index in self.outputs):
            return WORST if self.scores else 1.0  # such as another number of detections
        with np.errstate(all="ignore"):
            if self.scores:
                pairs = zip(*(self.log_probabilities(x, temperature) for x in (original, answer)), strict=True)
                parts = [np.where(p > -700, np.exp(p) * (p - q), 0).sum(1).mean() for p, q in pairs]
            else:
                pairs = zip(self.standardised(original), self.standardised(answer), strict=True)
                parts = [np.square(a - b).sum() / max(a.size, 1) for a, b in pairs]
        loss = float(np.mean(parts))
        return min(max(loss, 0.0), WORST) if math.isfinite(loss) else WORST

    def of_joined(self) -> Metric:
        """For a list of just the judged outputs, with scores as logits and other values standardised."""
        count = len(self.outputs)
        return Metric(tuple(range(count)), self.scores, (False,) * count, (np.ones(()),) * count)

    def steady_temperature(self, originals: Sequence[Answer]) -> float:
        """A confident classifier's KL comes from a few doubtful samples. Softened scores let every sample count."""
        temperature = 1.0
        while self.scores and temperature < 64:
            tops = np.concatenate([self.log_probabilities(answer, temperature)[0].max(1) for answer in originals])
            if np.exp(tops).mean() <= 0.5 + 0.5 / originals[0][self.outputs[0]].shape[-1]:
                break
            temperature *= 1.25
        return temperature

    def class_labels(self, labels: Array | None, original: Answer) -> Array | None:
        """A class index per sample, or None where the labels do not go with this model's outputs."""
        if labels is None or not self.scores or len(self.outputs) > 1 or labels.dtype.kind not in "biuf":
            return None
        classes = original[self.outputs[0]].shape[-1]
        labels = labels.reshape(len(labels), -1)
        if labels.shape[1] == classes and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
            return np.asarray(labels.argmax(1))
        if labels.shape[1] > 1:
            return None
        if not np.isin(labels, np.arange(classes)).all():
            raise InputError(
                f"The labels run from {labels.min()} to {labels.max()}, but the model has {classes} classes. "
                f"Give class indices from 0 to {classes - 1}, or leave the labels out."
            )
        return labels[:, 0].astype(np.int64)

    def compare(
        self, originals: Sequence[Answer], answers: Sequence[Answer], labels: Array | None, samples: int
    ) -> Quality:
        loss = _mean(np.array([self.loss(*pair) for pair in zip(originals, answers, strict=True)]))
        loss = Estimate(loss.value, max(loss.low, 0.0), loss.high)
        if not self.scores:
            error = Estimate(*(100 * math.sqrt(x) for x in (loss.value, loss.low, loss.high)))
            return Quality(samples, "relative squared error", loss, "per cent relative error", error)
        before, after = self._top_classes(originals), self._top_classes(answers)
        agreement = _share(before == after)
        classes = self.class_labels(labels, originals[0])
        if classes is None or len(classes) != len(before):
            changed = _share(before != after)
            return Quality(samples, "KL divergence", loss, "per cent of top-1 answers changed", changed, agreement)
        was_right, is_right = before == classes, after == classes
        drop = _paired_difference(was_right, is_right)
        return Quality(
            samples, "KL divergence", loss, "accuracy points", drop, agreement, _share(is_right), _share(was_right)
        )

    def _top_classes(self, answers: Sequence[Answer]) -> Array:
        rows = [answer[index].reshape(-1, answer[index].shape[-1]) for answer in answers for index in self.outputs]
        return np.concatenate([np.where(np.isnan(x).any(1), -1, x.argmax(1)) for x in rows])


def choose_metric(names: Sequence[str], originals: Sequence[Answer], labels: Array | None) -> Metric:
    """Float outputs are judged; whole numbers, such as a predicted class, only if there is nothing else."""
    kinds = [x.dtype.kind if isinstance(x, np.ndarray) else "O" for x in originals[0]]
    judged = [i for i, kind in enumerate(kinds) if kind == "f"] or [i for i, kind in enumerate(kinds) if kind in "biu"]
    judged = [index for index in judged if not CACHE_NAMES.search(names[index])] or judged
    if not judged:
        raise InputError(
            "The model has no numeric tensor among its outputs, so quality cannot be measured. Export one."
        )
    columns = [[np.atleast_1d(answer[index]).astype(np.float64) for answer in originals] for index in judged]
    for index, values in zip(judged, columns, strict=True):
        if not all(np.isfinite(x).all() for x in values):
            raise InputError(
                f"The original model's output {names[index]!r} holds NaN or infinity on these samples. "
                "Check their preprocessing."
            )
    normalised = [all((x >= 0).all() and np.allclose(x.sum(-1), 1, atol=5e-3) for x in values) for values in columns]
    labelled = labels is not None and labels.dtype.kind in "biu" and len(judged) == 1
    scores = all(
        kinds[index] == "f" and _are_scores(names[index], values, done, labelled)
        for index, values, done in zip(judged, columns, normalised, strict=True)
    )
    return Metric(tuple(judged), scores, tuple(normalised), tuple(map(_variance, columns)))


def _are_scores(name: str, values: list[Array], normalised: bool, labelled: bool) -> bool:
    if any(x.ndim not in (2, 3) or x.shape[-1] < 2 or x.shape[-1] != values[0].shape[-1] for x in values):
        return False
    if normalised or "logit" in name.lower():
        return True
    if values[0].ndim == 3 or VALUE_NAMES.search(name):
        return False
    rows = np.concatenate(values)
    if rows.min() >= 0 and rows.max() <= 1:  # independent sigmoids; a softmax over them would hide any change
        return False
    top = np.exp(log_softmax(rows, axis=1).max(1))
    decisive = top.mean() > 0.6 + 0.4 / rows.shape[1] and len(set(rows.argmax(1))) > 1
    return bool(labelled or SCORE_NAMES.search(name) or decisive)


def _variance(values: list[Array]) -> Array:
    """Across samples, so that a model that always gives the mean answer has a relative error of 1.

    A detector has boxes in pixels beside scores below 1, along the shorter of two axes, so each channel gets its own.
    """
    alike = len({x.shape[1:] for x in values}) == 1
    rows = np.concatenate(values if alike else [x.reshape(-1) for x in values])
    if not rows.size or not (spread := rows.var(0)).any():
        return np.array(float(np.square(rows).sum()) / max(rows.size, 1) or 1.0)
    if spread.ndim == 2:
        channels = spread.mean(int(spread.shape[1] > spread.shape[0]), keepdims=True)
        return np.asarray(channels.clip(1e-8 * channels.max()))
    return np.array(spread.mean())


def _mean(values: Array) -> Estimate:
    mean = float(values.mean())
    margin = Z95 * float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else mean
    return Estimate(mean, mean - margin, mean + margin)


def _share(events: Array) -> Estimate:
    """In per cent, with Wilson's interval, which stays wide when no sample or every sample counts."""
    share, weight = float(events.mean()), Z95**2 / len(events)
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    return Estimate(100 * share, 100 * max(centre - margin, 0.0), 100 * min(centre + margin, 1.0))


def _paired_difference(first: Array, second: Array) -> Estimate:
    """In points. Half a count in each cell (Agresti and Min, 2005) keeps the interval open when nothing changed."""
    lost, won, count = int((first & ~second).sum()), int((second & ~first).sum()), len(first) + 2
    centre, margin = (lost - won) / count, Z95 * math.sqrt(lost + won + 1 - (lost - won) ** 2 / count) / count
    return Estimate(100 * (lost - won) / len(first), 100 * (centre - margin), 100 * (centre + margin))
