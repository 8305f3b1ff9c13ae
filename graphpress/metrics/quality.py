"""The figures of a comparison, each with its confidence interval, and the one verdict on them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from graphpress.util.arrays import Array

Z95 = 1.96
# A floor is to hold in 19 runs of 20. A run keeps the best of several plans, so each is held to a higher level.
CONFIDENCE = 0.98
UNSEEN_SAMPLES = 3  # as bad as the worst, which a bound on a mean allows for: a few samples miss a long tail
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
class Bound:
    """The drop on unseen samples, from all the evidence."""

    expected: float
    high: float  # one-sided, at CONFIDENCE

    def scaled(self, factor: float, power: float = 1.0) -> Bound:
        return Bound(factor * self.expected**power, factor * self.high**power)


@dataclass(frozen=True)
class FullLength:
    """The loss on a few texts of the model's full length, which are joined from the samples."""

    tokens: int
    samples: int
    loss: Estimate
    points: float  # of drop that it shows at the least; 0 unless it is clearly worse than on the samples themselves


@dataclass(frozen=True)
class OtherSize:
    """The loss on a few samples that are made smaller or larger, where the model leaves their size free."""

    size: str  # such as 160x160, or 12 tokens
    samples: int
    loss: Estimate | None  # none if it fails there, though the original runs
    points: float  # as those of FullLength


@dataclass(frozen=True)
class TaskFigure:
    """One by which the task's own field reports results, such as the word error rate."""

    name: str  # with its unit
    result: Estimate
    original: float | None = None  # none where the figure compares the two


@dataclass(frozen=True)
class Quality:
    samples: int
    metric: str
    loss_name: str
    loss: Estimate
    drop_name: str
    drop: Estimate  # as measured on these samples
    bound: Bound
    # Whether the answers are hardly nearer to the original's than one constant answer is. The drop can miss that:
    # where 99.5% of the samples are of one class, a model that always names it loses half a point.
    dead: bool
    outputs: tuple[str, ...]  # the names of those that the drop is of
    default_share: float  # how much of what a run with no budget allows is used up; 1 is all
    agreement: Estimate | None = None  # per cent of top-1 answers kept
    accuracy: Estimate | None = None  # per cent
    original_accuracy: Estimate | None = None
    perplexity: Estimate | None = None
    original_perplexity: Estimate | None = None
    batch_size: int | None = None  # where these are the figures in large mixed batches, as those were worse
    readings: tuple[Quality, ...] = ()  # each by itself, where the outputs are judged in several ways
    full_length: FullLength | None = None
    task: tuple[TaskFigure, ...] = ()
    worst: int = 0  # the number of the feed whose answer has changed most
    other_sizes: tuple[OtherSize, ...] = ()

    @property
    def points_elsewhere(self) -> float:
        """The drop that inputs of other sizes show at the least."""
        return max((x.points for x in (self.full_length, *self.other_sizes) if x), default=0.0)

    @property
    def loss_elsewhere(self) -> float:
        """By how much the loss at other sizes is clearly above this one, on average."""
        excesses = [max(x.loss.low - self.loss.high, 0.0) for x in self.other_sizes if x.loss]
        return sum(excesses) / max(len(excesses), 1)

    def holds(self, max_drop: float | None) -> bool:
        """The verdict of the search, of a replay and of `measure`."""
        if not all(x.loss for x in self.other_sizes):
            return False
        if self.dead or max_drop is None:
            return not self.dead
        if self.points_elsewhere > max_drop:
            return False
        return all(max(x.bound.high, x.drop.value) <= max_drop + 1e-9 for x in (self, *self.readings))

    def fault(self, max_drop: float | None) -> str:
        """Why it does not hold, as a clause; empty if it does."""
        if self.holds(max_drop):
            return ""
        if failed := [x.size for x in self.other_sizes if not x.loss]:
            return f"it fails on inputs of {failed[0]}, which the original takes"
        if self.dead or max_drop is None:
            return f"it is of no use, as {DEAD}"
        if self.other_sizes and replace(self, other_sizes=()).holds(max_drop):
            other = max(self.other_sizes, key=lambda x: x.points)
            return f"its loss on inputs of {other.size} stands for a drop of {other.points:.3g} or more"
        if (long := self.full_length) and replace(self, full_length=None, other_sizes=()).holds(max_drop):
            return f"its loss on texts of {long.tokens} tokens stands for a drop of {long.points:.3g} or more"
        worst = max((self, *self.readings), key=lambda x: max(x.bound.high, x.drop.value))
        found = f"its drop is {worst.drop.value:.3g} {worst.drop_name} on {self.samples} samples"
        if worst.drop.value > max_drop:
            return f"{found}, above --max-drop {max_drop:g}"
        found += f", but may be {worst.bound.high:.3g} on others, above --max-drop {max_drop:g}"
        if worst.bound.expected >= max_drop:
            return f"{found}. {worst.bound.expected:.3g} is to be expected, so more samples would not help"
        # The margin falls with the root of the number of samples.
        times = ((worst.bound.high - worst.bound.expected) / (max_drop - worst.bound.expected)) ** 2
        return f"{found}. About {_rounded_up(times * self.samples):,} samples would settle it"


def _rounded_up(count: float) -> int:
    step = 10 ** max(int(math.log10(count)) - 1, 0)
    return int(step * math.ceil(count / step))


def mean_of(values: Array) -> Estimate:
    mean = float(values.mean())
    margin = Z95 * float(values.std(ddof=1)) / math.sqrt(len(values)) if len(values) > 1 else mean
    return Estimate(mean, mean - margin, mean + margin)


def share_of(events: Array, z: float = Z95) -> Estimate:
    """In per cent, with Wilson's interval, which stays wide when no sample or every sample counts."""
    share, weight = float(events.mean()), z**2 / len(events)
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * (share * (1 - share) + weight / 4)) / (1 + weight)
    return Estimate(100 * share, 100 * max(centre - margin, 0.0), 100 * min(centre + margin, 1.0))


def paired_difference(first: Array, second: Array) -> Estimate:
    """In points. Half a count in each cell (Agresti and Min, 2005) keeps the interval open when nothing changed."""
    lost, won, count = int((first & ~second).sum()), int((second & ~first).sum()), len(first) + 2
    centre, margin = (lost - won) / count, Z95 * math.sqrt(lost + won + 1 - (lost - won) ** 2 / count) / count
    return Estimate(100 * (lost - won) / len(first), 100 * (centre - margin), 100 * (centre + margin))


def margin_factor(samples: float) -> float:
    """The standard errors between a mean of so many samples and its bound: Student's t."""
    return float(stdtrit(max(samples - 1, 1), CONFIDENCE))


def bound_of_mean(values: Array, units: Array | None = None, doubt: float = 0.0) -> Bound:
    """Of values that cannot be negative, per unit if each is a sum over several.

    Losses have a long tail, so the margin is added to the logarithm of the mean. `doubt` is a further relative
    standard error.
    """
    unseen = UNSEEN_SAMPLES * float(values.max()) / len(values) if units is None else 0.0
    units = np.ones(len(values)) if units is None else units
    mean = float(values.sum() / max(units.sum(), 1e-30))
    if not mean:
        return Bound(0.0, 0.0)
    count = len(values)
    error = 1.0
    if count > 1:
        error = math.sqrt(float(np.square(values - mean * units).sum()) * count / (count - 1)) / float(values.sum())
    return Bound(mean, mean * math.exp(min(margin_factor(count) * math.hypot(error, doubt), 10)) + unseen)


def bound_of_share(events: Array, units: Array) -> Bound:
    """In per cent, from each sample's counts. Those of one sample come in clusters, and may all be 0 by chance."""
    total, found = int(units.sum()), round(float(events.sum()))
    if not total:
        return Bound(0.0, 100.0)
    independent = share_of(np.arange(total) < found, margin_factor(math.inf))
    clustered = bound_of_mean(events, units).high if units.max() > 1 else 0.0
    return Bound(independent.value, min(max(independent.high, 100 * clustered), 100.0))


def combined(smooth: Bound, doubt: float, measured: float, error: float) -> Bound:
    """A smooth estimate of the drop, whose own assumptions may be off by `doubt`, and a count with its standard error.

    They are weighted as two normal estimates are: a few samples leave it to the first, and many to the second.
    """
    z = margin_factor(math.inf)
    spread = max(math.hypot((smooth.high - smooth.expected) / z, doubt), measured - smooth.expected - 2 * error)
    if not spread:
        return smooth
    weight = spread**2 / (spread**2 + error**2)  # of the count
    expected = max(smooth.expected + weight * (measured - smooth.expected), 0.0)
    return Bound(expected, expected + z * spread * math.sqrt(1 - weight))
