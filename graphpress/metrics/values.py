"""Outputs that are plain numbers: regression, and scores by which candidates are ranked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphpress.data.samples import Truth
from graphpress.errors import InputError
from graphpress.measure.answers import Answer
from graphpress.metrics.metric import Answers, Metric
from graphpress.metrics.quality import mean_of
from graphpress.util.arrays import Array

MAX_CANDIDATES = 2000  # of one query, as all their pairs are compared


@dataclass(frozen=True, eq=False)
class Regression(Metric):
    """Each output's error relative to its own spread, so that always giving the mean answer has an error of 1."""

    variances: tuple[Array, ...]  # per judged output: one number, or one per channel

    name = "regression"

    def view(self, answer: Answer) -> list[Array]:
        scaled = []
        for index, variance in zip(self.outputs, self.variances, strict=True):
            x = np.asarray(answer[index], np.float64)
            fits = all(n in (1, size) for n, size in zip(variance.shape[::-1], x.shape[::-1], strict=False))
            scaled.append((x / np.sqrt(variance if fits else variance.mean())).reshape(-1))  # lengths may differ
        return scaled

    def figures(self, originals: Answers, answers: Answers, truth: Truth, losses: Array) -> dict[str, Any]:
        return {"drop_name": "per cent relative error", "drop": mean_of(losses).scaled(100, 0.5)}


def variance_of(values: list[Array]) -> Array:
    """Across samples. Channels may have scales of their own, as boxes in pixels beside scores below 1 do.

    Of two axes, the shorter is taken for the channels.
    """
    if len({x.shape[1:] for x in values}) > 1:
        return _ragged_variance(values)
    rows = np.concatenate(values)
    if not rows.size or not (spread := rows.var(0)).any():
        return np.array(float(np.square(rows).sum()) / max(rows.size, 1) or 1.0)
    if spread.ndim == 1 and _mixed(spread):  # a column that never varies has no scale of its own
        return np.asarray(np.where(spread > 1e-12 * spread.max(), spread, spread.mean()))
    if spread.ndim == 2:
        channels = spread.mean(int(spread.shape[1] > spread.shape[0]), keepdims=True)
        return np.asarray(channels.clip(1e-8 * channels.max()))
    return np.array(spread.mean())


def _ragged_variance(values: list[Array]) -> Array:
    """The channels are the last axis whose size stays the same. Their offsets are no part of the spread."""
    axes = min(x.ndim for x in values) - 1
    axis = next((-n for n in range(1, axes + 1) if len({x.shape[-n] for x in values}) == 1), None)
    if axis is None:
        return variance_of([x.reshape(-1) for x in values])
    variance = variance_of([np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for x in values])
    return variance.reshape(-1, *[1] * (-axis - 1))


def _mixed(spread: Array) -> bool:
    """Whether columns have scales so far apart that they must be different quantities.

    Among a few, one is enough, as a score beside a box is. Among many features, some are always nearly silent.
    """
    varying = spread[spread > 1e-12 * spread.max()]
    return len(spread) <= 128 and bool(spread.max() > 1e3 * np.quantile(varying, 0 if len(spread) <= 16 else 0.25))


class Ranking(Regression):
    """The candidates of a query are samples with a score each or, without queries, the scores of one sample."""

    name = "ranking"

    def figures(self, originals: Answers, answers: Answers, truth: Truth, losses: Array) -> dict[str, Any]:
        before, after = (self._lists(some, truth) for some in (originals, answers))
        shares = []
        for old, new in zip(before, after, strict=True):
            ahead = old[:MAX_CANDIDATES, None] > old[:MAX_CANDIDATES]
            kept = new[:MAX_CANDIDATES, None] > new[:MAX_CANDIDATES] if new.shape == old.shape else ~ahead
            shares += [1 - kept[ahead].mean()] if ahead.any() else []
        if not shares:
            raise InputError(
                "Ranking needs queries with two or more candidates each. Name their column with --query-column, "
                "give a 'queries' array, or use --metric regression."
            )
        return {"drop_name": "per cent of pairs in another order", "drop": mean_of(np.array(shares)).scaled(100)}

    def _lists(self, answers: Answers, truth: Truth) -> list[Array]:
        scores = [np.asarray(answer[self.outputs[0]], np.float64) for answer in answers]
        if truth.queries is None:
            return [row for x in scores for row in x.reshape(truth.count // len(answers), -1)]
        rows = np.concatenate([x.reshape(-1) for x in scores]).reshape(truth.count, -1)
        relevance = rows[:, -1] - (rows[:, 0] if rows.shape[1] > 1 else 0)  # of two classes, the second is "relevant"
        order = np.argsort(truth.queries, kind="stable")
        return np.split(relevance[order], np.flatnonzero(np.diff(truth.queries[order])) + 1)
