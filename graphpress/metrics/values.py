"""Outputs that are plain numbers: regression, and scores by which candidates are ranked."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphpress.data.samples import GroundTruth
from graphpress.errors import InputError
from graphpress.measure.answers import Answer
from graphpress.metrics.decisions import Decisions, changed_bound
from graphpress.metrics.metric import WORST, Answers, Comparison, Metric
from graphpress.metrics.quality import Estimate, bound_of_mean, mean_of, share_of
from graphpress.metrics.scales import Scales
from graphpress.util.arrays import Array

MAX_CANDIDATES = 2000  # of one query, as all their pairs are compared
MAX_PAIRS = 2_000_000  # of all queries, for the bound
RELATIVE_ERROR = "per cent relative error"


@dataclass(frozen=True, eq=False)
class Regression(Metric):
    """The error relative to the spread across samples, so that always giving the mean answer has an error of 1."""

    scales: Scales

    name = "regression"

    def view(self, answer: Answer) -> Array:
        return self._scaled(answer).reshape(-1)

    def _scaled(self, answer: Answer) -> Array:
        x = self.output.unmasked(answer)
        return np.asarray(x / np.sqrt(self.scales.variances(x.shape)))

    def constant_loss(self, originals: Answers) -> float:
        return float(self.scales.varies)

    def figures(self, comparison: Comparison, losses: Array) -> dict[str, Any]:
        """Of separate channels the worst decides, or the good ones would hide it."""
        errors = np.column_stack(
            [losses, *(self._by_channel(comparison, losses, x) for x in self.scales.separate_axes())]
        )
        worst = errors[: comparison.feeds, errors[: comparison.feeds].mean(0).argmax()]
        bound = max((bound_of_mean(x, doubt=self.scales.error) for x in errors.T), key=lambda bound: bound.high)
        return {"drop_name": RELATIVE_ERROR, "drop": mean_of(worst).scaled(100, 0.5), "bound": bound.scaled(100, 0.5)}

    def _by_channel(self, comparison: Comparison, losses: Array, axis: int) -> Array:
        """(feeds, channels). A feed of another shape has its whole loss in each."""
        errors = np.tile(losses[:, None], len(self.scales.factors[axis]))
        for row, (original, answer) in enumerate(comparison.pairs):
            x, y = self._scaled(original), self._scaled(answer)
            if x.shape == y.shape and x.size and x.ndim >= -axis and x.shape[axis] == errors.shape[1]:
                errors[row] = np.moveaxis(np.square(x - y), axis, 0).reshape(errors.shape[1], -1).mean(1)
        return np.asarray(np.nan_to_num(errors, nan=WORST).clip(max=WORST))


class Ranking(Regression):
    """The candidates of a query are samples with a score each or, without queries, the scores of one sample."""

    name = "ranking"

    @property
    def point_loss(self) -> float:
        return 1e-3

    def figures(self, comparison: Comparison, losses: Array) -> dict[str, Any]:
        before = self._lists(comparison.originals[: comparison.feeds], comparison.truth)
        after = self._lists(comparison.answers[: comparison.feeds], comparison.truth)
        shares, queries, pairs = [], [], 0
        for old, new in zip(before, after, strict=True):
            leads = _leads(old)
            new_leads = _leads(new) if new.shape == old.shape else -leads
            if (ahead := leads > 0).any():
                shares.append(1 - (new_leads[ahead] > 0).mean())
                step = 1 + int(ahead.sum()) * len(before) // MAX_PAIRS
                some = leads[ahead][::step]
                queries.append(Decisions(some, np.nan_to_num(new_leads[ahead][::step]), len(some)))
                pairs += min(len(some), 2 * len(old))  # the pairs of one query are far from independent
        if not shares:
            raise InputError(
                "Ranking needs queries with two or more candidates each. Name their column with --query-column, "
                "give a 'queries' array, or use --metric regression."
            )
        drop = _share_of_pairs(np.array(shares), pairs)
        bound = changed_bound(queries, drop.value, pairs)
        return {"drop_name": "per cent of pairs in another order", "drop": drop, "bound": bound}

    def _lists(self, answers: Answers, truth: GroundTruth) -> list[Array]:
        scores = list(map(self.output.numbers, answers))
        if truth.queries is None:
            return [row for x in scores for row in x.reshape(truth.count // len(answers), -1)]
        rows = np.concatenate([x.reshape(-1) for x in scores]).reshape(truth.count, -1)
        relevance = rows[:, -1] - (rows[:, 0] if rows.shape[1] > 1 else 0)  # of two classes, the second is "relevant"
        order = np.argsort(truth.queries, kind="stable")
        return np.split(relevance[order], np.flatnonzero(np.diff(truth.queries[order])) + 1)


def _share_of_pairs(by_query: Array, pairs: int) -> Estimate:
    """In per cent. A few queries may all be alike by chance, so the interval is no narrower than that of the pairs."""
    mean = mean_of(by_query).scaled(100)
    counted = share_of(np.arange(pairs) < round(by_query.mean() * pairs))
    return Estimate(mean.value, min(mean.low, counted.low), max(mean.high, counted.high))


def _leads(scores: Array) -> Array:
    return np.asarray(scores[:MAX_CANDIDATES, None] - scores[:MAX_CANDIDATES])
