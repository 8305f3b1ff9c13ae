"""What all metrics share: a smooth loss that steers the search, and a drop that the user limits."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from graphpress.data.samples import Truth
from graphpress.measure.answers import Answer
from graphpress.metrics.quality import Quality, mean_of
from graphpress.util.arrays import Array

WORST = 1e3  # the loss of an answer that is not finite
DEAD = 0.5  # of the loss of a constant answer
Answers = Sequence[Answer]


@dataclass(frozen=True, eq=False)
class Metric(ABC):
    outputs: tuple[int, ...]  # those that are judged

    name: ClassVar[str]
    loss_name: ClassVar[str] = "relative squared error"
    drop_power: ClassVar[float] = 0.5  # the drop grows as this power of the loss

    @abstractmethod
    def view(self, answer: Answer) -> list[Array]:
        """The judged outputs, in a form in which the changes that several layers cause can be added."""

    @abstractmethod
    def figures(self, originals: Answers, answers: Answers, truth: Truth, losses: Array) -> dict[str, Any]:
        """`drop_name`, `drop`, and any further fields of Quality."""

    def distance(self, original: list[Array], view: list[Array], temperature: float = 1.0) -> float:
        """Between two views."""
        return float(np.mean([np.square(a - b).sum() / max(a.size, 1) for a, b in zip(original, view, strict=True)]))

    def loss(self, original: Answer, answer: Answer, temperature: float = 1.0) -> float:
        if any(np.shape(original[index]) != np.shape(answer[index]) for index in self.outputs):
            return 1.0
        with np.errstate(all="ignore"):
            return bounded(self.distance(self.view(original), self.view(answer), temperature))

    def steady_temperature(self, originals: Answers) -> float:
        return 1.0

    def compare(self, originals: Answers, answers: Answers, truth: Truth) -> Quality:
        losses = np.array([self.loss(*pair) for pair in zip(originals, answers, strict=True)])
        with np.errstate(all="ignore"):
            figures = self.figures(originals, answers, truth, losses)
            dead = bool(losses.mean() > DEAD * (self._constant_loss(originals) or math.inf))
        return Quality(truth.count, self.name, self.loss_name, mean_of(losses).scaled(1), dead=dead, **figures)

    def _constant_loss(self, originals: Answers) -> float:
        """Of always giving the mean answer; 0 where the answers differ in shape, or not at all."""
        shapes = {tuple(np.shape(answer[index]) for index in self.outputs) for answer in originals}
        if len(shapes) > 1:
            return 0.0
        mean = list(originals[0])
        for index in self.outputs:
            mean[index] = sum(np.asarray(answer[index], np.float64) for answer in originals) / len(originals)
        loss = float(np.mean([self.loss(answer, mean) for answer in originals]))
        return loss if loss > 1e-9 else 0.0


def bounded(loss: float) -> float:
    return min(max(loss, 0.0), WORST) if math.isfinite(loss) else WORST
