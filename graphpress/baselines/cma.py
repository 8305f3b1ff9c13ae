"""nevergrad's CMA-ES over the positions of the options, from the best uniform plan."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from graphpress.baselines.ladder import Ladder
from graphpress.envs.interface import Environment, Scores
from graphpress.util.arrays import Array

STEPS = np.array([0.4, 0.3])  # the first step size along each axis, in positions
POPULATION = 20


class CMA:
    def __init__(self, env: Environment, seed: int, evaluations: int) -> None:
        self._ladder, self._seed, self._evaluations = Ladder(env), seed, evaluations
        self._starts = self._ladder.starts()
        self._origin, self._least = self._ladder.points(self._starts[0]), np.inf
        self._optimiser: Any = None

    def _start_optimiser(self) -> None:
        import nevergrad as ng

        space = ng.p.Array(shape=self._origin.shape)
        space.random_state = np.random.RandomState(self._seed)
        method = ng.optimizers.ParametrizedCMA(popsize=POPULATION, diagonal=True)
        self._optimiser = method(space, budget=self._evaluations, num_workers=POPULATION)

    def ask(self, most: int) -> Array:
        self._asked, self._starts = self._starts[:most], self._starts[most:]
        if len(self._asked):
            return self._asked
        with warnings.catch_warnings(action="ignore"):  # pycma warns at import that it cannot plot
            if self._optimiser is None:
                self._start_optimiser()
            self._candidates = [self._optimiser.ask() for _ in range(min(most, POPULATION))]
        return self._ladder.levelled(self._origin + STEPS * np.stack([item.value for item in self._candidates]))

    def tell(self, scores: Scores) -> dict[str, float]:
        losses = np.nan_to_num(scores.loss, nan=1e19).clip(max=1e19)  # nevergrad's own ceiling is a little higher
        if len(self._asked):
            if losses.min() < self._least:
                self._origin, self._least = self._ladder.points(self._asked[losses.argmin()]), losses.min()
            return {}
        with warnings.catch_warnings(action="ignore"):
            for candidate, loss in zip(self._candidates, losses, strict=True):
                # Scaled, since pycma stops when the losses differ by less than a fixed amount.
                self._optimiser.tell(candidate, min(float(loss / (abs(self._least) or 1)), 1e19))
        return {}
