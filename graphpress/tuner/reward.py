"""What a plan is worth, and the two signals that may shape training on the way to it."""

from __future__ import annotations

import math
from collections.abc import Iterable

from graphpress.graph.budgets import NAMES
from graphpress.tuner.model import Figures
from graphpress.tuner.scenarios import Scenario

APPROACH, LIMITS, MARGIN = 0.3, 0.3, 0.4
MARGIN_ROOT = 4  # passing plans differ a thousandfold in loss, and a linear margin would pay the best all alike
UNSUBMITTED = 0.1  # the share of its reward that an episode forfeits by not submitting
FIRST_PROFILE, INFORMED_EDIT, REPEAT, PROGRESS = 0.002, 0.003, -0.002, 0.05


def reward_items(scenario: Scenario, figures: Figures, submitted: bool = True) -> dict[str, float]:
    """They sum to 0 for the original, to under APPROACH for a plan that breaks a limit, and to at least APPROACH +
    LIMITS for one that breaks none. Among those, less loss is worth more: the objective of every search method.
    """
    limits, original = scenario.limits, scenario.model.original.costs
    items = {}
    for cost, limit in limits.costs.items():
        way = math.log(original[cost] / max(figures.costs[cost], limit)) / math.log(original[cost] / limit)
        items[NAMES[cost]] = APPROACH / len(limits.costs) * max(way, 0.0)
    # Ruining the network is the easiest way to shrink it, so too much loss takes that credit back.
    items["excess_loss"] = sum(items.values()) * (limits.loss / max(figures.loss, limits.loss) - 1) + 0.0
    passed = not scenario.misses(figures)
    margin = 1 - (figures.loss / limits.loss) ** (1 / MARGIN_ROOT) if passed else 0.0
    items |= {"limits": LIMITS * passed, "margin": MARGIN * margin}
    return items | {"unsubmitted": 0.0 if submitted else 0.0 - UNSUBMITTED * sum(items.values())}


class Shaping:
    """`action` pays for a node once when it is first profiled, and once when it is first edited after that.
    `progress` is a difference of potentials, so a round trip sums to nothing.
    """

    def __init__(self) -> None:
        self.action = self.progress = 0.0
        self.profiled, self._informed = set[int](), set[int]()

    @property
    def sums(self) -> dict[str, float]:
        return {"action": self.action, "progress": self.progress}

    def profile(self, nodes: Iterable[int]) -> None:
        self.action += FIRST_PROFILE * _grows(self.profiled, nodes)

    def edit(self, changed: Iterable[int]) -> None:
        self.action += INFORMED_EDIT * _grows(self._informed, self.profiled.intersection(changed))

    def repeat(self) -> None:
        self.action += REPEAT

    def benchmark(self, reward: float) -> None:
        self.progress = PROGRESS * reward


def _grows(seen: set[int], nodes: Iterable[int]) -> bool:
    count = len(seen)
    seen.update(nodes)
    return len(seen) > count
