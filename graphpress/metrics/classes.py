"""Class scores, of a sample or of each of its tokens, and independent yes-or-no scores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax

from graphpress.data.samples import Truth
from graphpress.errors import InputError
from graphpress.measure.answers import Answer
from graphpress.metrics.metric import Answers, Metric
from graphpress.metrics.quality import paired_difference, share_of
from graphpress.util.arrays import Array

ACCURACY = "accuracy points"


@dataclass(frozen=True, eq=False)
class Classes(Metric):
    probabilities: tuple[bool, ...]  # per judged output: whether it has been normalised already

    name = "classes"
    loss_name = "KL divergence"

    def _logits(self, x: Array, normalised: bool) -> Array:
        return (np.log(x.clip(1e-30)) if normalised else x).reshape(-1, x.shape[-1])

    def view(self, answer: Answer) -> list[Array]:
        pairs = zip(self.outputs, self.probabilities, strict=True)
        return [log_softmax(self._logits(np.asarray(answer[i], np.float64), done), axis=1) for i, done in pairs]

    def distance(self, original: list[Array], view: list[Array], temperature: float = 1.0) -> float:
        pairs = ([log_softmax(x / temperature, axis=1) for x in pair] for pair in zip(original, view, strict=True))
        return float(np.mean([np.where(p > -700, np.exp(p) * (p - q), 0).sum(1).mean() for p, q in pairs]))

    def steady_temperature(self, originals: Answers) -> float:
        """A confident classifier's KL comes from a few doubtful samples. Softened scores let every sample count."""
        rows, temperature = np.concatenate([self.view(answer)[0][:64] for answer in originals]), 1.0
        while temperature < 64 and np.exp(log_softmax(rows / temperature, 1).max(1)).mean() > 0.5 + 0.5 / rows.shape[1]:
            temperature *= 1.25
        return temperature

    def _constant_loss(self, originals: Answers) -> float:
        """The best constant is the mean of the probabilities, over samples and tokens alike."""
        totals = [np.zeros(x.shape[1]) for x in self.view(originals[0])]
        for answer in originals:
            totals = [total + np.exp(x).mean(0) for total, x in zip(totals, self.view(answer), strict=True)]
        constant = [np.log((total / len(originals)).clip(1e-30))[None] for total in totals]
        loss = float(np.mean([self.distance(self.view(answer), constant) for answer in originals]))
        return loss if loss > 1e-9 else 0.0

    def class_count(self, answer: Answer) -> int:
        return int(self.view(answer)[0].shape[1])

    def class_labels(self, truth: Truth, original: Answer) -> Array | None:
        """A class per row of scores, negative for none; None where the labels do not go with the outputs."""
        if truth.labels is None or len(self.outputs) > 1:
            return None
        classes, labels = self.class_count(original), np.concatenate([x.reshape(-1) for x in truth.labels])
        rows = labels.reshape(-1, classes) if self.name == "classes" and len(labels) == truth.count * classes else None
        if rows is not None and np.isin(rows, (0, 1)).all() and (rows.sum(1) == 1).all():
            return np.asarray(rows.argmax(1))
        if (self.name == "classes" and len(labels) != truth.count) or not (labels >= 0).any():
            return None
        if classes == 2 and set(labels.tolist()) == {-1, 1}:  # -1 is the negative class here, not a missing label
            return np.asarray(labels > 0, np.int64)
        if not np.isin(labels[labels >= 0], np.arange(classes)).all():
            raise InputError(
                f"The labels run from {labels.min():g} to {labels.max():g}, but the model has {classes} classes. "
                f"Give class indices from 0 to {classes - 1}, or leave the labels out."
            )
        return np.where(labels >= 0, labels, -1).astype(np.int64)

    def figures(self, originals: Answers, answers: Answers, truth: Truth, losses: Array) -> dict[str, Any]:
        before, after = self._top_classes(originals), self._top_classes(answers)
        after = after if len(after) == len(before) else np.full_like(before, -1)
        labels, agreement = self.class_labels(truth, originals[0]), share_of(before == after)
        if labels is None or len(labels) != len(before):
            changed = share_of(before != after)
            return {"drop_name": "per cent of top-1 answers changed", "drop": changed, "agreement": agreement}
        was_right, is_right = ((answer == labels)[labels >= 0] for answer in (before, after))
        return {
            "drop_name": ACCURACY,
            "drop": paired_difference(was_right, is_right),
            "agreement": agreement,
            "accuracy": share_of(is_right),
            "original_accuracy": share_of(was_right),
        }

    def _top_classes(self, answers: Answers) -> Array:
        rows = (x for answer in answers for x in self.view(answer))
        return np.concatenate([np.where(np.isnan(x).any(1), -1, x.argmax(1)) for x in rows])


class Tokens(Classes):
    name = "tokens"


class Binary(Classes):
    """Each value is a logit or a probability of its own, as of a single logit or of multi-label scores."""

    name = "binary"

    def _logits(self, x: Array, normalised: bool) -> Array:
        x = x.reshape(-1)
        return np.log(np.stack([1 - x, x], 1).clip(1e-7)) if normalised else np.stack([np.zeros_like(x), x], 1)
