"""Rewards other than the plain loss: the protocols of AMC (He et al., 2018) and the penalty forms made for it.

AMC measures the accuracy of every plan. Here exp(-loss) stands in for it, so the original scores 1.
This module imports nothing heavy.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from graphpress.graph.graph import Costs

TOLERANCE = 0.002  # of the original's cost; it softens the reward, never the check of the returned plan


@dataclass(frozen=True)
class Reward:
    function: Callable[[float, Costs, Costs, Costs], float]  # of loss, costs, budgets and the original's costs
    masks: bool = True  # whether the masks enforce the budgets


def _accuracy(loss: float, costs: Costs, budgets: Costs, original: Costs) -> float:
    return math.exp(-loss)


def _error_by_macs(loss: float, costs: Costs, budgets: Costs, original: Costs) -> float:
    return math.expm1(-loss) * math.log(max(costs["macs"], math.e))


def _densities(costs: Costs, budgets: Costs, original: Costs) -> tuple[float, float]:
    """The cost and its budget as shares of the original, for the budget that is furthest exceeded."""
    pairs = [(costs[key] / (original[key] or 1), limit / (original[key] or 1)) for key, limit in budgets.items()]
    return max(pairs, key=lambda pair: pair[0] - pair[1])


def _cliff(loss: float, costs: Costs, budgets: Costs, original: Costs) -> float:
    density, target = _densities(costs, budgets, original)
    return 1 + math.exp(-loss) if density <= target + TOLERANCE else -3 - density


def _overshoot(loss: float, costs: Costs, budgets: Costs, original: Costs) -> float:
    density, target = _densities(costs, budgets, original)
    return math.exp(-loss) if density <= target * (1 + 1e-12) else target - density


REWARDS = {
    "mac-constrained": Reward(_accuracy),
    "accuracy-guaranteed": Reward(_error_by_macs),
    "mac-constrained-experimental": Reward(_cliff, masks=False),
    "punish-agent": Reward(_overshoot, masks=False),
}
