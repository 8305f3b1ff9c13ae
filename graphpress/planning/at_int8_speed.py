"""The rounds of a run with no budget: the smallest file at INT8's speed that loses about one point."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from graphpress.graph.graph import Costs
from graphpress.metrics.classes import Classes
from graphpress.metrics.quality import Quality
from graphpress.planning.front import int8_plan, plan_on_front
from graphpress.planning.int8 import Int8
from graphpress.planning.loop import Rounds
from graphpress.planning.trial import Trial
from graphpress.planning.within_drop import WithinDrop
from graphpress.util.arrays import Array

AS_FAST = 1.05  # of INT8's latency
FIRST_SHARE = 0.8  # of the loss that is allowed, which the first round aims at
WORTH_A_WAIT = 2 / 3  # of the best size so far, which the next plan must promise
INT8_DROP = 1.5  # points; an INT8 file that loses less is taken to be good enough


@dataclass(frozen=True)
class AtInt8Speed(WithinDrop):
    int8: Int8 | None = None
    leeway: float = 1.0  # a factor on the loss that is allowed

    def search(self, rounds: Rounds) -> list[Trial]:
        """Speed yields to quality. But a KL divergence that INT8 itself has, at little harm, is not held against it."""
        quality = self.int8.measured.quality if self.int8 else None
        if not quality or quality.loss_name != Classes.loss_name or quality.drop.value >= INT8_DROP:
            return super().search(rounds)
        with rounds.progress.clock.abandonable():
            self._run_rounds(rounds)
        is_quick = any(not self._cost(trial.costs, rounds)[0] for trial in self._accepted(rounds))
        if is_quick or quality.default_share <= 1:
            return self._ranking(rounds)
        return WithinDrop.search(replace(self, leeway=quality.default_share), rounds)

    def hopeless(self, quality: Quality) -> bool:
        """Only beyond what INT8's own loss may come to allow."""
        own = self.int8.measured.quality if self.int8 else None
        leeway = max(own.default_share, 1) if own and own.drop.value < INT8_DROP else 1
        return WithinDrop.hopeless(replace(self, leeway=leeway), quality)

    def _quick_ms(self, rounds: Rounds) -> float:
        """The most latency that counts as INT8's. Where INT8 is slower than the original, that counts instead."""
        costs = self.int8.measured.costs if self.int8 else rounds.costs_of(int8_plan(rounds.tables), self.minimize)
        return AS_FAST * min(costs["latency_ms"], self.original["latency_ms"])

    def _cost(self, costs: Costs, rounds: Rounds) -> tuple[bool, float]:
        quick_ms = self._quick_ms(rounds)
        return costs["latency_ms"] > quick_ms, costs["bytes"] * max(costs["latency_ms"], quick_ms)

    def _first_loss(self, rounds: Rounds) -> float:
        return FIRST_SHARE * self.leeway * rounds.evaluator.work.point_loss

    def _aims(self, rounds: Rounds, loss: float) -> tuple[Array, Costs]:
        aim_ms = self._quick_ms(rounds) / rounds.margin
        plan = plan_on_front(rounds.tables, loss, self.minimize, aim_ms)
        aims = rounds.costs_of(plan, self.minimize)
        return plan, aims | {"latency_ms": max(aims["latency_ms"], aim_ms)}

    def _worth_a_round(self, rounds: Rounds) -> float:
        """A first run is meant to be quick. One that was given a time limit may use it."""
        is_hurried = rounds.evaluator.work.scorer.is_slow and math.isinf(rounds.progress.clock.limit_s)
        return WORTH_A_WAIT if is_hurried else super()._worth_a_round(rounds)

    def _share_used(self, quality: Quality) -> float:
        return quality.default_share / self.leeway
