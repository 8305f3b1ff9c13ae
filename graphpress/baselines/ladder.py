"""Between plans and points in the space of the options' positions, for the methods that see only scores."""

from __future__ import annotations

import numpy as np

from graphpress.envs.interface import Environment
from graphpress.util.arrays import Array

BISECTIONS = 10
TILTS = (0, 1, 2, 3, 4, 6)  # rungs between the first node of the order and the last
RUNG_FIRST = 8  # a missing position is made up for within its rung, not on another


class Ladder:
    def __init__(self, env: Environment) -> None:
        self.env = env
        self.top = np.where(np.isfinite(env.positions), env.positions, 0).max(1)  # (nodes, 2)
        self._nodes = np.arange(len(self.top))
        cells = np.stack(np.meshgrid(*map(np.arange, self.top.max(0) + 1), indexing="ij"), -1)  # (rungs, ranks, 2)
        nearest = [self._distances(row[:, None]).argmin(2) for row in cells]
        self._options = np.stack(nearest).transpose(2, 0, 1)  # (nodes, rungs, ranks)

    def _distances(self, points: Array) -> Array:
        distances: Array = np.abs(self.env.positions - points[..., None, :]) @ np.array([RUNG_FIRST, 1 / RUNG_FIRST])
        return distances

    def points(self, plans: Array) -> Array:
        points: Array = self.env.positions[self._nodes, plans]
        return points

    def nearest(self, points: Array) -> Array:
        """(..., nodes, 2) to plans, allowed or not."""
        cells = np.rint(points).clip(0, self.top).astype(np.int64)
        plans: Array = self._options[self._nodes, cells[..., 0], cells[..., 1]]
        return plans

    def allowed(self, points: Array) -> Array:
        """The nearest plans that the masks let through."""
        return self.env.decode(-self._distances(np.rint(points).clip(0, self.top)))

    def levelled(self, points: Array) -> Array:
        """Allowed plans, after all nodes have moved up or down together until the budgets are just met."""
        points = points.copy()
        for axis in (1, 0):  # lower the ranks only if the lowest rungs would not fit otherwise
            span = self.top[:, axis].max() + np.abs(points[..., axis]).max(1) + 1
            low, high = -span, span if axis == 0 and self.env.spending_pays else np.zeros_like(span)
            trial = points.copy()
            trial[..., 0] *= 1 - axis
            for bisection in range(BISECTIONS + 1):
                shift = (low + high) / 2 if bisection else high
                trial[..., axis] = points[..., axis] + shift[:, None]
                fits = self.env.usage(self.nearest(trial)) <= 1
                low, high = np.where(fits, shift, low), np.where(fits, high, shift)
            points[..., axis] += low[:, None]
        return self.allowed(points)

    def scattered(self, rng: np.random.Generator, count: int) -> Array:
        """Positions are drawn at random and then levelled, or the first nodes would spend the whole budget."""
        spread = rng.uniform(0, 1, (count, 1, 2))  # from nearly uniform plans to wild ones
        return self.levelled(spread * rng.uniform(0, self.top + 0.5, (count, *self.top.shape)))

    def starts(self) -> Array:
        """Where a search may begin: the uniform plans made to fit, also with the early (large) nodes lowered."""
        uniform = self.points(self.env.uniform_plans())
        ranks = np.unique(uniform[..., 1], axis=0)
        ranks = ranks[np.unique(np.linspace(0, len(ranks) - 1, len(TILTS)).astype(int))]
        lateness = np.argsort(self.env.order) / len(self._nodes)
        tilted = np.array([np.c_[tilt * lateness, rank] for tilt in TILTS for rank in ranks])
        return np.unique(np.concatenate([self.allowed(uniform), self.levelled(tilted)]), axis=0)
