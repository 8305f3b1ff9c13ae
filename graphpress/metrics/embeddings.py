"""Embeddings, compared by cosine after pooling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphpress.data.samples import Truth
from graphpress.measure.answers import Answer
from graphpress.metrics.metric import Answers, Metric
from graphpress.metrics.quality import mean_of
from graphpress.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Embeddings(Metric):
    pooling: Literal["none", "mean", "cls"]  # over the real tokens, where the model leaves that to its user

    name = "embeddings"
    loss_name = "cosine distance"
    drop_power = 1.0

    def view(self, answer: Answer) -> list[Array]:
        views = []
        for x in (np.asarray(answer[index], np.float64) for index in self.outputs):
            rows = x.reshape(len(x), -1) if self.pooling == "none" else x.reshape(-1, x.shape[-1])
            rows = {"none": rows, "mean": rows.mean(0, keepdims=True), "cls": rows[:1]}[self.pooling]
            views.append(rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30))
        return views

    def distance(self, original: list[Array], view: list[Array], temperature: float = 1.0) -> float:
        """Half the squared distance of unit vectors is 1 - cosine, and keeps its digits near 0."""
        return float(np.mean([np.square(a - b).sum(1).mean() / 2 for a, b in zip(original, view, strict=True)]))

    def _constant_loss(self, originals: Answers) -> float:
        columns = zip(*map(self.view, originals), strict=True)
        loss = float(np.mean([1 - np.linalg.norm(np.concatenate(rows).mean(0)) for rows in columns]))
        return loss if loss > 1e-9 else 0.0

    def figures(self, originals: Answers, answers: Answers, truth: Truth, losses: Array) -> dict[str, Any]:
        """Some models put all their embeddings within a cosine of 0.99, so the distance is relative to their spread."""
        drop = mean_of(losses).scaled(100 / (self._constant_loss(originals) or 1))
        return {"drop_name": "per cent relative cosine distance", "drop": drop}
