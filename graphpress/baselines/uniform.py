"""The same setting everywhere: what a user gets without a search."""

from __future__ import annotations

from graphpress.envs.interface import Environment, Scores
from graphpress.util.arrays import Array


class Uniform:
    def __init__(self, env: Environment) -> None:
        plans = env.uniform_plans()
        self._plans = plans[env.usage(plans) <= 1]

    def ask(self, most: int) -> Array:
        plans, self._plans = self._plans[:most], self._plans[most:]
        return plans

    def tell(self, scores: Scores) -> dict[str, float]:
        return {}
