"""Detectors: how many boxes are lost or new after non-maximum suppression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphpress.data.samples import Truth
from graphpress.measure.answers import Answer
from graphpress.metrics.boxes import Boxes, Layout
from graphpress.metrics.metric import Answers, bounded
from graphpress.metrics.quality import share_of
from graphpress.metrics.values import Regression
from graphpress.util.arrays import Array

MATCH_IOU = 0.5
LEEWAY = 0.8  # a box at the threshold is not lost because its score fell a hair below it


@dataclass(frozen=True, eq=False)
class Detection(Regression):
    layout: Layout

    name = "detection"

    def loss(self, original: Answer, answer: Answer, temperature: float = 1.0) -> float:
        if not self.layout.selected:
            return super().loss(original, answer)
        with np.errstate(all="ignore"):
            pairs = zip(self.layout.decode(original), self.layout.decode(answer), strict=True)
            return bounded(float(np.mean([(_misfit(a, b) + _misfit(b, a)) / 2 for a, b in pairs])))

    def _constant_loss(self, originals: Answers) -> float:
        return 0.0  # the drop of a dead detector is 100, whatever its classes

    def figures(self, originals: Answers, answers: Answers, truth: Truth, losses: Array) -> dict[str, Any]:
        missed, threshold = [np.zeros(0, bool)], self.layout.threshold
        for pair in zip(originals, answers, strict=True):
            for images in zip(*map(self.layout.decode, pair), strict=True):
                old, new = (boxes.suppressed(LEEWAY * threshold) for boxes in images)
                matched = old.overlaps(new) >= MATCH_IOU
                missed += ~matched.any(1)[old.scores >= threshold], ~matched.any(0)[new.scores >= threshold]
        events = np.concatenate(missed)
        return {"drop_name": "per cent of boxes lost or new", "drop": share_of(events if len(events) else np.zeros(1))}


def _misfit(boxes: Boxes, others: Boxes) -> float:
    """Each box against its closest match, weighed by its score."""
    errors = np.square(1 - boxes.overlaps(others)) + np.square(boxes.scores[:, None] - others.scores)
    return float(np.square(boxes.scores) @ errors.min(1, initial=1) / (np.square(boxes.scores).sum() or 1))
