"""The plan of first options, then passes that try other options at one node at a time and keep what helps."""

from __future__ import annotations

import numpy as np

from graphpress.baselines.config import GreedyConfig
from graphpress.envs.interface import Environment, Scores
from graphpress.util.arrays import Array


class Descent:
    """The `greedy` of placement, whose options are ranked, best first. It stops when no single change helps."""

    def __init__(self, env: Environment, config: GreedyConfig) -> None:
        self._batch, self._plan, self._loss = config.batch, env.uniform_plans()[0], np.inf
        options, steps = np.nonzero(np.isfinite(env.positions[env.order, :, 0]).T)  # the better ranks first
        self._changes = self._untried = np.c_[env.order[steps], options]

    def ask(self, most: int) -> Array:
        if self._loss == np.inf:
            self._asked = np.array([self._plan])
            return self._asked
        untried = self._untried[self._plan[self._untried[:, 0]] != self._untried[:, 1]]
        changes, self._untried = np.split(untried, [min(most, self._batch)])
        self._asked = np.tile(self._plan, (len(changes), 1))
        self._asked[np.arange(len(changes)), changes[:, 0]] = changes[:, 1]
        return self._asked

    def tell(self, scores: Scores) -> dict[str, float]:
        if scores.loss.min() < self._loss:
            self._plan, self._loss = self._asked[scores.loss.argmin()], scores.loss.min()
            self._untried = self._changes
        return {}
