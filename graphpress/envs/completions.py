"""The masks: an option is allowed if some known way to complete the episode stays inside every budget with it."""

from __future__ import annotations

import numpy as np

from graphpress.envs.scope import Scope
from graphpress.graph.tables import LOSS, Tables
from graphpress.util.arrays import Array


class Completions:
    """For each episode, its choices so far put into each of some complete plans.

    Such a plan's own option changes nothing, so if one of them fits at the start, some option is always allowed.
    """

    def __init__(self, tables: Tables, limits: Array, plans: Array, scope: Scope) -> None:
        self._tables, self._limits, self._budgeted = tables, limits, np.flatnonzero(np.isfinite(limits))
        self.plans = scope.starts(plans)  # (batch, plans, nodes)
        alike = scope.plan is None
        self.totals = np.tile(tables.totals(plans), (scope.batch, 1, 1)) if alike else tables.totals(self.plans)
        self._cells = np.arange(scope.batch)[:, None], np.arange(len(plans))

    def consider(self, node: int) -> Array:
        """(batch, plans, options): whether each plan fits with each option of the node."""
        local = self._tables.local(node, self.plans)
        current = local[*self._cells, self.plans[:, :, node]]
        self.node, self.changes = node, local - current[:, :, None]
        fits = np.ones(local.shape[:3], bool)
        for column in self._budgeted:
            fits &= self.totals[:, :, None, column] + self.changes[..., column] <= self._limits[column]
        return fits

    def best(self) -> Array:
        """(batch, nodes): of each episode's plans, the one that fits and loses least."""
        over = (self.totals > self._limits)[..., self._budgeted].any(2)
        first = np.lexsort((self.totals[..., LOSS], over))[:, 0]
        return self.plans[np.arange(len(first)), first]

    def choose(self, options: Array) -> None:
        self.totals += self.changes[np.arange(len(options)), :, options]
        self.plans[:, :, self.node] = options[:, None]


class MaskedEpisodes:
    """What episodes with and without prices share: the steps, and the mask of each."""

    def __init__(self, completions: Completions, scope: Scope, masked: bool) -> None:
        self.order, self._scope, self._completions, self._masked = scope.order, scope, completions, masked
        self._step, self._rows = 0, np.arange(scope.batch)
        self._left = scope.free.sum(1)  # the nodes that each episode has yet to decide

    def _consider(self) -> None:
        self._fits = self._completions.consider(self.order[self._step])
        self._mask = self._scope.narrowed(self._step, np.asarray(self._fits.any(1) | (not self._masked)))

    def _progress(self) -> Array:
        nodes = self._completions.plans.shape[2]
        return np.column_stack([1 - self._left / nodes, np.log(self._left.clip(1)) / 4])

    def _take(self, actions: Array) -> Array:
        """Returns the step rewards, and updates whatever else follows the steps."""
        raise NotImplementedError

    def step(self, actions: Array) -> Array:
        if not self._mask[self._rows, actions].all():
            raise ValueError("an action is masked")
        rewards = self._take(actions)
        self._completions.choose(actions)
        self._left = self._left - self._scope.free[:, self._step]
        self._step += 1
        if self._step < len(self.order):
            self._consider()
        return rewards

    def plans(self) -> Array:
        """Nodes that are still undecided are as in a known way to complete the episode."""
        return self._completions.best()
