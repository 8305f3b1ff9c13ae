"""The rounds of a run with only --max-drop: the cheapest model whose quality holds.

The inner problem stays the same, least loss within budgets, and the rounds bracket the budgets. They steer by loss,
to which the drop is fitted, since accuracy itself is too noisy to bisect on.
"""

from __future__ import annotations

import math

from graphpress.graph.graph import Costs
from graphpress.graph.tables import LOSS
from graphpress.measure.quality import Quality
from graphpress.pipeline.front import aims_for, int8_totals
from graphpress.pipeline.rounds import Rounds
from graphpress.pipeline.trial import Trial

ROUNDS = 6
MAX_STEP = 10.0  # the factor by which the loss aimed at may grow or shrink from one round to the next
FIRST_LOSS = 1e-3  # the first round aims at INT8's loss, or at this where precision is not searched
SAFETY = 0.9
CLOSE_ENOUGH = 1.2  # a fifth more loss buys about 1% of the size


def play_within_drop(rounds: Rounds, max_drop: float, minimize: tuple[str, ...]) -> list[Trial]:
    """Returns the accepted trials, cheapest first."""
    target = float(int8_totals(rounds.tables)[LOSS]) or FIRST_LOSS
    while rounds.played < ROUNDS and rounds.time_for_another:
        known = len(rounds.bench.measured)
        if not rounds.play(aims_for(rounds.tables, target, minimize)) and not rounds.trials:
            break
        accepted = _accepted(rounds.trials, max_drop)
        low = max((trial.loss for trial in accepted), default=0.0)
        high = min(
            (trial.loss for trial in rounds.trials if trial not in accepted and trial.loss > low), default=math.inf
        )
        wanted = min(max(SAFETY * _loss_at(max_drop, _qualities(rounds.trials)), target / MAX_STEP), target * MAX_STEP)
        if wanted * CLOSE_ENOUGH >= high:
            wanted = math.sqrt(low * high) if low else min(wanted, high / 2)
        stuck = len(rounds.bench.measured) == known and wanted < MAX_STEP * target
        if low and (wanted < low * CLOSE_ENOUGH or stuck):
            break
        target = wanted
    return sorted(_accepted(rounds.trials, max_drop), key=lambda trial: (joint_cost(trial.costs, minimize), trial.loss))


def joint_cost(costs: Costs, minimize: tuple[str, ...]) -> float:
    """A product, so that halving the size counts as much as halving the latency."""
    return math.prod(costs[key] for key in minimize)


def _qualities(trials: list[Trial]) -> list[Quality]:
    return [trial.measured.quality for trial in trials if trial.measured]


def _power(quality: Quality) -> float:
    """Changed answers and relative error grow with the noise in the outputs; accuracy falls with its square."""
    return 1.0 if quality.drop_name == "accuracy points" else 0.5


def _slope(qualities: list[Quality]) -> float:
    """Of drop = slope * loss ** power."""
    total = sum(math.pow(quality.loss.value, _power(quality)) for quality in qualities)
    return max(sum(quality.drop.value for quality in qualities), 0.0) / (total or 1)


def _loss_at(drop: float, qualities: list[Quality]) -> float:
    return math.pow(drop / slope, 1 / _power(qualities[0])) if (slope := _slope(qualities)) else math.inf


def _accepted(trials: list[Trial], max_drop: float) -> list[Trial]:
    """Both the measured and the fitted drop must pass, so that no plan gets through on luck."""
    most = _loss_at(max_drop, _qualities(trials))
    return [t for t in trials if t.measured and t.measured.quality.drop.value <= max_drop + 1e-9 and t.loss <= most]
