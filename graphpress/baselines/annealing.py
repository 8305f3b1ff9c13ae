"""Simulated annealing from the best of the ladder's starts and of some random plans."""

from __future__ import annotations

import math

import numpy as np

from graphpress.baselines.config import AnnealingConfig
from graphpress.baselines.ladder import Ladder
from graphpress.envs.interface import Environment, Scores
from graphpress.util.arrays import Array

DRAWS = 32  # moves drawn per evaluation; those that break a budget are dropped unscored
RANDOM_STARTS = 50
RUNG_SHARE = 0.8  # of changes that move along the first axis


class Annealing:
    def __init__(self, env: Environment, seed: int, evaluations: int, config: AnnealingConfig) -> None:
        self._config = config
        self._env, self._ladder, self._rng = env, Ladder(env), np.random.default_rng(seed)
        self._starts = np.concatenate([self._ladder.starts(), self._ladder.scattered(self._rng, RANDOM_STARTS)])
        self._plan, self._loss = self._starts[0], math.inf
        self._evaluations, self._done = max(evaluations, 1), 0
        self._seen: set[bytes] = set()

    def ask(self, most: int) -> Array:
        self._asked, self._starts = self._starts[:most], self._starts[most:]
        self._starting = bool(len(self._asked))
        if not self._starting:
            self._asked = np.array([self._neighbour() for _ in range(min(most, self._config.batch))])
        return self._asked

    def _neighbour(self) -> Array:
        """Move a few nodes one position each: a tight budget lets one go up only if another goes down."""
        rng, most = self._rng, self._config.changes
        shape = DRAWS, most
        points = np.tile(self._ladder.points(self._plan), (DRAWS, 1, 1))
        moves = rng.choice([-1, 1], shape) * (np.arange(most) < rng.integers(1, most + 1, (DRAWS, 1)))
        nodes, axes = rng.integers(len(self._plan), size=shape), (rng.random(shape) > RUNG_SHARE).astype(np.int64)
        np.add.at(points, (np.arange(DRAWS)[:, None], nodes, axes), moves)
        plans = self._ladder.nearest(points)
        usage = self._env.usage(plans)
        fresh = [row for row in np.flatnonzero(usage <= 1) if plans[row].tobytes() not in self._seen]
        fresh = fresh[: self._config.shortlist if self._env.spending_pays else 1]
        plan: Array = plans[max(fresh, key=usage.item)] if fresh else self._ladder.allowed(points[:1])[0]
        self._seen.add(plan.tobytes())
        return plan

    def tell(self, scores: Scores) -> dict[str, float]:
        losses = np.nan_to_num(scores.loss, nan=math.inf, posinf=math.inf)
        self._seen.update(plan.tobytes() for plan in self._asked)
        self._done += len(losses)
        first, last = self._config.first_temperature, self._config.last_temperature
        share = first * (last / first) ** (self._done / self._evaluations)
        temperature = 0.0 if self._starting or math.isinf(self._loss) else share * abs(self._loss) / len(self._plan)
        best = int(losses.argmin())
        if losses[best] <= self._loss + temperature * self._rng.exponential():
            self._plan, self._loss = self._asked[best], float(losses[best])
        return {"sa/temperature": temperature}
