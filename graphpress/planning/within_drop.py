"""The rounds of a run with only --max-drop or --minimize: the cheapest model whose quality holds.

The inner problem stays the same, least loss within budgets, and the rounds bracket the budgets. They steer by the
bound on the drop, which is smooth, since accuracy itself is too noisy to bisect on.

A lower resolution, fewer tokens or a dropped block can move the scores far more than the answers, so under a floor
their losses count with a weight, which the measured drops set.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphpress.graph.graph import Costs
from graphpress.graph.tables import LOSS, Tables
from graphpress.metrics.quality import Quality
from graphpress.planning.front import int8_totals, plan_on_front
from graphpress.planning.goal import Goal
from graphpress.planning.loop import Rounds
from graphpress.planning.trial import Trial
from graphpress.planning.work_cuts import fitted_weight, share_of_work_cuts, weighted
from graphpress.util.arrays import Array

ROUNDS = 6
MAX_STEP = 10.0  # the factor by which the loss aimed at may grow or shrink from one round to the next
FIRST_LOSS = 1e-3  # the first round aims at INT8's loss, or at this where precision is not searched
SAFETY = 0.9
CLOSE_ENOUGH = 1.2  # a fifth more loss buys about 1% of the size
RETREAT = 2.0  # while no plan has held, each further failure divides the next loss by this once more
WORTH_A_ROUND, WORTH_A_SLOW_ROUND = 0.97, 0.92  # of the best cost so far, which the next plan must promise


@dataclass(frozen=True)
class WithinDrop(Goal):
    minimize: tuple[str, ...] = ()

    def search(self, rounds: Rounds) -> list[Trial]:
        with rounds.progress.clock.abandonable():
            self._run_rounds(rounds)
        return self._ranking(rounds)

    def _ranking(self, rounds: Rounds) -> list[Trial]:
        clock = rounds.progress.clock
        if not rounds.trials and clock.interrupted:
            raise KeyboardInterrupt
        ceiling = self._product(self.original)
        accepted = [trial for trial in self._accepted(rounds) if self._product(trial.costs) < ceiling]
        if not accepted and not clock.interrupted:
            qualities = [trial.quality for trial in rounds.trials if trial.quality]
            accepted = [rounds.measure_first("none", self.budgets)]
            is_original = rounds.evaluator.model(accepted[0]) == rounds.evaluator.work.model.original
            result = "is the original" if is_original else "changes only what the flags force"
            rounds.progress.warn(self._why_none(result, qualities))
        return accepted + sorted((x for x in rounds.trials if x not in accepted), key=lambda trial: trial.loss)

    def hopeless(self, quality: Quality) -> bool:
        """Whether it breaks the limit even at the low end of its interval."""
        if self.max_drop is not None:
            return quality.drop.low > self.max_drop
        return self._share_used(quality) * quality.loss.low > CLOSE_ENOUGH * quality.loss.value

    def _why_none(self, result: str, qualities: list[Quality]) -> str:
        if self.max_drop is None:
            return f"No cheaper model kept the quality that is aimed at, so the result {result}."
        text = f"No cheaper model held --max-drop {self.max_drop:g}, so the result {result}."
        if qualities and (fault := min(qualities, key=lambda x: x.bound.high).fault(self.max_drop)):
            text += f" Of the closest, {fault}."
        return text

    def _product(self, costs: Costs) -> float:
        """So that halving the size counts as much as halving the latency."""
        return math.prod(costs[key] for key in self.minimize)

    def _cost(self, costs: Costs, rounds: Rounds) -> tuple[bool, float]:
        """Whether it is too slow, and what is minimised."""
        return False, self._product(costs)

    def _first_loss(self, rounds: Rounds) -> float:
        return float(int8_totals(rounds.tables)[LOSS]) or FIRST_LOSS

    def _aims(self, rounds: Rounds, loss: float) -> tuple[Array, Costs]:
        """The cheapest plan that is predicted at this loss, and the budgets of a round that it is a witness of."""
        tables, weight = rounds.tables, self._weight(rounds)
        plan = plan_on_front(Tables(weighted(tables.graph, weight)) if weight != 1 else tables, loss, self.minimize)
        return plan, rounds.costs_of(plan, self.minimize)

    def _weight(self, rounds: Rounds) -> float:
        if self.max_drop is None or not any(rounds.tables.graph.multiplied_by):
            return 1.0
        trials = [(x.quality, share_of_work_cuts(x)) for x in rounds.trials if x.quality and not x.quality.dead]
        points = [(quality.loss.value, self._share_used(quality), part) for quality, part in trials]
        return fitted_weight(points)

    def _share_used(self, quality: Quality) -> float:
        if self.max_drop is None:
            return quality.default_share
        return max(quality.bound.high, quality.points_elsewhere) / max(self.max_drop, 1e-9)

    def _accepted(self, rounds: Rounds) -> list[Trial]:
        """Cheapest first."""
        trials = [x for x in rounds.trials if x.quality and x.holds(self.max_drop)]
        trials = [x for x in trials if x.quality and self._share_used(x.quality) <= 1 + 1e-9]
        return sorted(trials, key=lambda trial: (self._cost(trial.costs, rounds), trial.loss))

    def _run_rounds(self, rounds: Rounds) -> None:
        target, last, is_near = self._first_loss(rounds), rounds.count + ROUNDS, False
        while rounds.count < last and rounds.time_for_another:
            known = len(rounds.evaluator.measured)
            plan, aims = self._aims(rounds, target)
            if is_near and not self._promises_more(rounds, plan):
                break
            if not rounds.run_round(aims, witness=plan) and not rounds.trials:
                break
            wanted = self._next_loss(rounds, target)
            is_near = wanted < MAX_STEP * target
            if is_near and len(rounds.evaluator.measured) == known and self._accepted(rounds):
                break
            target = wanted

    def _promises_more(self, rounds: Rounds, plan: Array) -> bool:
        """Whether the plan is predicted to be clearly cheaper than the best so far."""
        if not (accepted := self._accepted(rounds)):
            return True
        # Two predictions differ by less noise than a prediction and a timing do.
        best, new = (rounds.costs_of(x, self.minimize) for x in (accepted[0].plan, plan))
        was_slow, before = self._cost(accepted[0].costs, rounds)[0], self._cost(best, rounds)[1]
        is_slow, after = self._cost(new, rounds)
        if was_slow and not is_slow and new["latency_ms"] * rounds.margin < best["latency_ms"]:
            return True
        return after < self._worth_a_round(rounds) * before and (was_slow or not is_slow)

    def _worth_a_round(self, rounds: Rounds) -> float:
        return WORTH_A_SLOW_ROUND if rounds.evaluator.work.scorer.is_slow else WORTH_A_ROUND

    def _next_loss(self, rounds: Rounds, target: float) -> float:
        accepted, weight = self._accepted(rounds), self._weight(rounds)
        losses = {x: x.loss * (1 - (1 - weight) * share_of_work_cuts(x)) for x in rounds.trials}
        low = max((losses[trial] for trial in accepted), default=0.0)
        failed = [(loss, x.quality) for x, loss in losses.items() if x not in accepted and x.quality and loss > low]
        # On few samples, one wrong answer breaks a floor that the bound keeps. That says nothing of other plans.
        unlucky = [loss for loss, quality in failed if not quality.dead and self._share_used(quality) <= 1]
        high = min((loss for loss, _ in failed if loss not in unlucky), default=math.inf)
        points = [(loss, self._share_used(x.quality)) for x, loss in losses.items() if x.quality]
        wanted = min(max(SAFETY * _loss_at_limit(points), target / MAX_STEP), target * MAX_STEP)
        if wanted * CLOSE_ENOUGH >= high:
            wanted = math.sqrt(low * high) if low else min(wanted, high / CLOSE_ENOUGH)
        if not accepted and len(failed) > 1:  # a noisy drop can keep promising that the limit is near
            wanted = min(wanted, high / RETREAT ** (len(failed) - 1))
        while any(1 / CLOSE_ENOUGH < wanted / loss < CLOSE_ENOUGH for loss in unlucky):
            wanted /= CLOSE_ENOUGH
        return wanted


def _loss_at_limit(points: list[tuple[float, float]]) -> float:
    """The share of the limit that a plan uses is a power of its loss. The plans nearest to the limit count most."""
    points = [(math.log(loss), math.log(share)) for loss, share in points if loss > 0 and share > 0]
    if not points:
        return math.inf
    (first_loss, first_share), (last_loss, last_share) = min(points), max(points)
    power = 1.0
    if last_loss - first_loss > 0.5:
        power = min(max((last_share - first_share) / (last_loss - first_loss), 0.5), 1.0)
    weights = [1 / (0.25 + share**2) for _, share in points]
    limits = [loss - share / power for loss, share in points]
    return math.exp(min(sum(w * x for w, x in zip(weights, limits, strict=True)) / sum(weights), 50))
