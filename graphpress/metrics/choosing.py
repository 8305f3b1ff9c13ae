"""Recognising the task from the original's outputs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from graphpress.data.samples import Truth
from graphpress.errors import InputError
from graphpress.measure.answers import Answer
from graphpress.metrics.boxes import find_layout
from graphpress.metrics.classes import Binary, Classes, Tokens
from graphpress.metrics.detection import Detection
from graphpress.metrics.embeddings import Embeddings
from graphpress.metrics.language import Language
from graphpress.metrics.metric import Answers, Metric
from graphpress.metrics.values import Ranking, Regression, variance_of
from graphpress.util.arrays import Array

SCORE_NAMES = re.compile("logit|prob|score|class", re.IGNORECASE)
VALUE_NAMES = re.compile("embed|feat|hidden|pool|box|regress", re.IGNORECASE)
TOKEN_STATES = re.compile("last_hidden_state|token_embed", re.IGNORECASE)
CACHE_NAMES = re.compile("^present|past|key_values", re.IGNORECASE)  # a decoder's state, not its answer
MIN_EMBEDDING = 8  # dimensions
MAX_LOGIT = 60  # the softmax of larger values, such as prices or pixels, is decisive whatever they mean


@dataclass(frozen=True)
class _Output:
    index: int
    name: str
    values: list[Array]  # per feed
    per_token: bool  # whether it has three axes, before padding is cut off
    floats: bool

    @property
    def width(self) -> int:
        """Of the last axis, if that is the same throughout and no batch axis; otherwise 0."""
        widths = {x.shape[-1] if x.ndim in (2, 3) else 0 for x in self.values}
        return widths.pop() if len(widths) == 1 and self.floats else 0

    @property
    def in_unit_range(self) -> bool:
        return all(x.min(initial=0) >= 0 and x.max(initial=0) <= 1 for x in self.values)

    @property
    def normalised(self) -> bool:
        return self.in_unit_range and all(np.allclose(x.sum(-1), 1, atol=5e-3) for x in self.values)


def choose_metric(
    names: Sequence[str], originals: Answers, truth: Truth, raw: Answer, asked: str | None = None
) -> Metric:
    """`raw` is one answer as the model gave it, and `asked` the name of a metric."""
    outputs = _judged(names, originals, raw)
    indices, variances = tuple(x.index for x in outputs), tuple(variance_of(x.values) for x in outputs)
    if asked in (None, "detection") and (layout := find_layout(names, originals, bool(asked))):
        return Detection(indices, variances, layout)
    batch = truth.count // len(originals)
    kind = asked or _recognised(outputs, truth)
    if kind == "regression":
        return Regression(indices, variances)
    if kind == "ranking" and (truth.queries is None or outputs[0].values[0].size <= 2 * batch):
        return Ranking(indices[:1], variances[:1])
    if kind == "binary":
        return Binary(indices, tuple(x.in_unit_range for x in outputs))
    if kind in ("classes", "tokens", "language") and (scores := [x for x in outputs if x.width > 1]):
        scores = [x for x in scores if not VALUE_NAMES.search(x.name)] or scores
        if kind == "language":
            return Language((scores[0].index,), (scores[0].normalised,))
        form = Tokens if scores[0].per_token else Classes
        return form(tuple(x.index for x in scores), tuple(x.normalised for x in scores))
    if kind.startswith("embeddings") and (found := _embeddings(outputs, kind.endswith("cls"), batch)):
        return found
    if not asked:
        return Regression(indices, variances)
    shapes = ", ".join(f"{name!r} {np.shape(x)}" for name, x in zip(names, raw, strict=True))
    remedy = "A single logit is not class scores: use --metric binary" if kind == "classes" else "Name another"
    raise InputError(f"--metric {asked} does not fit the outputs {shapes}. {remedy}, or give file.py:function.")


def _judged(names: Sequence[str], originals: Answers, raw: Answer) -> list[_Output]:
    """Float outputs are judged; whole numbers, such as a predicted class, only if there is nothing else."""
    kinds = [x.dtype.kind if isinstance(x, np.ndarray) else "O" for x in originals[0]]
    judged = [i for i, kind in enumerate(kinds) if kind == "f"] or [i for i, kind in enumerate(kinds) if kind in "biu"]
    judged = [index for index in judged if not CACHE_NAMES.search(names[index])] or judged
    if not judged:
        raise InputError(
            "The model has no numeric tensor among its outputs, so quality cannot be measured. Export one."
        )
    outputs = []
    for index in judged:
        values = [np.atleast_1d(answer[index]).astype(np.float64) for answer in originals]
        if not all(np.isfinite(x).all() for x in values):
            raise InputError(
                f"The original model's output {names[index]!r} holds NaN or infinity on these samples. "
                "Check their preprocessing."
            )
        outputs.append(_Output(index, names[index], values, raw[index].ndim == 3, kinds[index] == "f"))
    return outputs


def _recognised(outputs: list[_Output], truth: Truth) -> str:
    labels = None if truth.labels is None else np.concatenate([x.reshape(-1) for x in truth.labels])
    fractions = labels is not None and labels.dtype.kind == "f" and bool((labels % 1 > 0).any())
    size = sum(x.size for x in outputs[0].values)
    if len(outputs) == 1 and outputs[0].floats:
        if size == truth.count and truth.queries is not None and len(set(truth.queries)) <= 0.75 * truth.count:
            return "ranking"
        one_hot = size > truth.count and all(x.sum() == 1 for x in truth.labels or ())
        if labels is not None and len(labels) == size and set(labels.tolist()) in ({0, 1}, {-1, 1}) and not one_hot:
            return "binary"
    counted = labels is not None and (len(labels) == truth.count or len(labels) * outputs[0].width == size)
    if all(_are_scores(x, counted and not fractions and len(outputs) == 1, fractions) for x in outputs):
        return "classes"
    vectors = all("embed" in x.name.lower() or _is_state(x) or _is_unit(x) for x in outputs)
    return "embeddings" if vectors else "regression"


def _are_scores(output: _Output, labelled: bool, has_targets: bool) -> bool:
    """`labelled` is for labels that can be classes, and `has_targets` for fractions, which cannot."""
    if output.width < 2:
        return False
    if output.normalised or "logit" in output.name.lower():
        return True
    # Values between 0 and 1 are independent sigmoids; a softmax over them would hide any change.
    if VALUE_NAMES.search(output.name) or output.in_unit_range or _is_unit(output):
        return False
    if labelled or has_targets or output.per_token:
        return labelled
    rows = np.concatenate(output.values)
    top = np.exp(log_softmax(rows, axis=1).max(1))
    decisive = top.mean() > 0.6 + 0.4 / rows.shape[1] and len(set(rows.argmax(1))) > 1 and abs(rows).max() < MAX_LOGIT
    return bool(SCORE_NAMES.search(output.name) or decisive)


def _is_state(output: _Output) -> bool:
    return bool(TOKEN_STATES.search(output.name)) or output.name == "pooler_output"


def _is_unit(output: _Output) -> bool:
    wide = output.width >= MIN_EMBEDDING and not output.per_token
    return wide and all(np.allclose(np.linalg.norm(x, axis=-1), 1, atol=1e-2) for x in output.values)


def _embeddings(outputs: list[_Output], first_token: bool, batch: int) -> Embeddings | None:
    """What the model has pooled itself comes first. BERT's pooler_output is seldom what people use."""
    vectors = [x for x in outputs if not x.per_token and math.prod(x.values[0].shape[1:]) > 1 and x.floats]
    pooled = [x for x in vectors if x.name != "pooler_output"]
    states = [x for x in outputs if x.per_token and x.width > 1]
    if states and (first_token or not pooled):
        return Embeddings((states[0].index,), "cls" if first_token else "mean") if batch == 1 else None
    return Embeddings(tuple(x.index for x in pooled or vectors), "none") if vectors and not first_token else None
