"""The fewest cycles of a program, by constraint programming."""

from __future__ import annotations

import math

import numpy as np

from graphpress.baselines.config import EXACT_TIME
from graphpress.envs.interface import Scores
from graphpress.envs.placement import PlacementEnv
from graphpress.placement.solver import solve
from graphpress.util.arrays import Array


class ExactPlacement:
    def __init__(self, env: PlacementEnv, seed: int, seconds: float) -> None:
        self._env, self._seed, self._seconds, self._solved = env, seed, seconds, False
        self.bound: float = env.bounds.cycles  # infinite once the solver has proven that there is no placement
        self.remarks: list[str] = []

    def ask(self, most: int) -> Array:
        env, slots = self._env, None
        if not self._solved:
            self._solved = True
            slots, self.bound = solve(env.rules, env.bounds, self._seconds, self._seed)
            if slots is None and self.bound < math.inf:
                self.remarks.append(f"exact found no placement, and a bound of {self.bound} cycles. {EXACT_TIME}")
        return np.empty((0, len(env.order)), np.int64) if slots is None else env.plan_of(slots)[None]

    def tell(self, scores: Scores) -> dict[str, float]:
        if (cycles := int(scores.figures["cycles"][0])) > self.bound:
            self.remarks.append(f"exact did not prove {cycles} cycles optimal; its bound is {self.bound}. {EXACT_TIME}")
        return {"exact/bound": self.bound}
