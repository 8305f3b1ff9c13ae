"""Random allowed plans."""

from __future__ import annotations

import numpy as np

from graphpress.baselines.ladder import Ladder
from graphpress.envs.interface import Environment, Scores
from graphpress.util.arrays import Array

BATCH = 50


class RandomSearch:
    """Positions are drawn at random and then levelled, or the first nodes would spend the whole budget."""

    def __init__(self, env: Environment, seed: int) -> None:
        self._ladder, self._rng = Ladder(env), np.random.default_rng(seed)

    def ask(self, most: int) -> Array:
        count = min(most, BATCH)
        spread = self._rng.uniform(0, 1, (count, 1, 2))  # from nearly uniform plans to wild ones
        points = spread * self._rng.uniform(0, self._ladder.top + 0.5, (count, *self._ladder.top.shape))
        return self._ladder.levelled(points)

    def tell(self, scores: Scores) -> dict[str, float]:
        return {}
