"""The optimum of the tables, by an integer program."""

from __future__ import annotations

import numpy as np

from graphpress.envs.compression import CompressionEnv
from graphpress.envs.interface import Scores
from graphpress.envs.program import solve
from graphpress.util.arrays import Array

PROVEN = 2e-4  # the solver stops at a gap of 1e-4


class Exact:
    def __init__(self, env: CompressionEnv, seconds: float) -> None:
        self._env, self._seconds, self._solved = env, seconds, False
        self.remarks = ["exact solved the additive part of the problem only."] * (not env.additive)

    def ask(self, most: int) -> Array:
        env = self._env
        if self._solved:
            return np.empty((0, len(env.order)), np.int64)
        self._solved = True
        found = solve(env.tables, env.limits, self._seconds, env.unit * len(env.order))
        longer = "Its time is the lesser of --param exact.seconds and its share of --time-limit."
        if found.plan is None or not env.fits(found.plan):
            self.remarks.append(f"exact found no plan, and offers the cheapest one known. {longer}")
            return env.witnesses[:1]
        if found.gap > PROVEN:
            self.remarks.append(f"exact ran out of time; the optimum may lie {found.gap:.2%} below its plan. {longer}")
        return found.plan[None]

    def tell(self, scores: Scores) -> dict[str, float]:
        return {}
