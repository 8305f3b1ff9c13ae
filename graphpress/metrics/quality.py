"""The figures of a comparison, each with its confidence interval."""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphpress.util.arrays import Array

Z95 = 1.96
DEAD = "its answers are hardly nearer to the original's than a constant answer is"


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of the 95% confidence interval
    high: float

    def scaled(self, factor: float, power: float = 1.0) -> Estimate:
        """For a figure that cannot be negative."""
        return Estimate(*(factor * max(x, 0.0) ** power for x in (self.value, self.low, self.high)))


@dataclass(frozen=True)
class Quality:
    samples: int
    metric: str
    loss_name: str
    loss: Estimate
    drop_name: str
    drop: Estimate  # what --max-drop limits
    # Whether the answers are hardly nearer to the original's than one constant answer is. The drop can miss that:
    # where 99.5% of the samples are of one class, a model that always names it loses half a point.
    dead: bool
    agreement: Estimate | None = None  # per cent of top-1 answers kept
    accuracy: Estimate | None = None  # per cent
    original_accuracy: Estimate | None = None
    perplexity: Estimate | None = None
    original_perplexity: Estimate | None = None

    def holds(self, max_drop: float | None) -> bool:
        return max_drop is None or (self.drop.value <= max_drop + 1e-9 and not self.dead)


def mean_of(values: Array) -> Estimate:
    mean = float(values.mean())
    margin = Z95 * float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else mean
    return Estimate(mean, mean - margin, mean + margin)


def share_of(events: Array) -> Estimate:
    """In per cent, with Wilson's interval, which stays wide when no sample or every sample counts."""
    share, weight = float(events.mean()), Z95**2 / len(events)
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    return Estimate(100 * share, 100 * max(centre - margin, 0.0), 100 * min(centre + margin, 1.0))


def paired_difference(first: Array, second: Array) -> Estimate:
    """In points. Half a count in each cell (Agresti and Min, 2005) keeps the interval open when nothing changed."""
    lost, won, count = int((first & ~second).sum()), int((second & ~first).sum()), len(first) + 2
    centre, margin = (lost - won) / count, Z95 * math.sqrt(lost + won + 1 - (lost - won) ** 2 / count) / count
    return Estimate(100 * (lost - won) / len(first), 100 * (centre - margin), 100 * (centre + margin))
