"""Random allowed plans."""

from __future__ import annotations

import numpy as np

from graphpress.baselines.ladder import Ladder
from graphpress.envs.interface import Environment, Scores
from graphpress.util.arrays import Array

BATCH = 50


class RandomSearch:
    def __init__(self, env: Environment, seed: int) -> None:
        self._ladder, self._rng = Ladder(env), np.random.default_rng(seed)

    def ask(self, most: int) -> Array:
        return self._ladder.scattered(self._rng, min(most, BATCH))

    def tell(self, scores: Scores) -> dict[str, float]:
        return {}
