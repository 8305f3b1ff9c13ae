"""The rounds of a run with only --max-drop: the cheapest model whose quality holds.

The inner problem stays the same, least loss within budgets, and the rounds bracket the budgets. They steer by loss,
to which the drop is fitted, since accuracy itself is too noisy to bisect on.
"""

from __future__ import annotations

import math

from graphpress.graph.graph import Costs
from graphpress.graph.tables import LOSS
from graphpress.pipeline.front import aims_for, int8_totals
from graphpress.pipeline.rounds import Rounds
from graphpress.pipeline.trial import Trial

ROUNDS = 6
MAX_STEP = 10.0  # the factor by which the loss aimed at may grow or shrink from one round to the next
FIRST_LOSS = 1e-3  # the first round aims at INT8's loss, or at this where precision is not searched
SAFETY = 0.9
CLOSE_ENOUGH = 1.2  # a fifth more loss buys about 1% of the size


def play_within_drop(rounds: Rounds, max_drop: float, minimize: tuple[str, ...]) -> None:
    target = float(int8_totals(rounds.tables)[LOSS]) or FIRST_LOSS
    while rounds.played < ROUNDS and rounds.time_for_another:
        known = len(rounds.bench.measured)
        if not rounds.play(aims_for(rounds.tables, target, minimize)) and not rounds.trials:
            break
        accepted = accepted_trials(rounds, max_drop)
        low = max((trial.loss for trial in accepted), default=0.0)
        high = min(
            (trial.loss for trial in rounds.trials if trial not in accepted and trial.loss > low), default=math.inf
        )
        wanted = min(max(SAFETY * _loss_at(max_drop, rounds), target / MAX_STEP), target * MAX_STEP)
        if wanted * CLOSE_ENOUGH >= high:
            wanted = math.sqrt(low * high) if low else min(wanted, high / 2)
        stuck = len(rounds.bench.measured) == known and wanted < MAX_STEP * target
        if low and (wanted < low * CLOSE_ENOUGH or stuck):
            break
        target = wanted


def joint_cost(costs: Costs, minimize: tuple[str, ...]) -> float:
    """A product, so that halving the size counts as much as halving the latency."""
    return math.prod(costs[key] for key in minimize)


def _loss_at(drop: float, rounds: Rounds) -> float:
    """By a fit of drop = slope * loss ** power.

    Changed answers and relative error grow with the noise in the outputs; accuracy falls with its square.
    """
    qualities, judge = [trial.quality for trial in rounds.trials if trial.quality], rounds.bench.work.judge
    power = 1.0 if judge.custom or any(quality.accuracy for quality in qualities) else judge.metric.drop_power
    total = sum(math.pow(quality.loss.value, power) for quality in qualities)
    slope = max(sum(quality.drop.value for quality in qualities), 0.0) / (total or 1)
    return math.pow(drop / slope, 1 / power) if slope else math.inf


def accepted_trials(rounds: Rounds, max_drop: float) -> list[Trial]:
    """Both the measured and the fitted drop must pass, so that no plan gets through on luck."""
    most = _loss_at(max_drop, rounds)
    return [trial for trial in rounds.trials if trial.holds(max_drop) and trial.loss <= most]
