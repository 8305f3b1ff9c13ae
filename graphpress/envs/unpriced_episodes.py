"""Episodes that are told no price: what a unit of a budget is worth is left for the policy to learn.

Nor does any plan stand in for the undecided nodes' losses, so what an option will cost together with a later node can
only be foreseen from the graph's edges.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphpress.envs.completions import Completions, MaskedEpisodes
from graphpress.envs.interface import KINDS, Observation, Scores
from graphpress.envs.scope import Scope
from graphpress.graph.dgl_form import to_dgl
from graphpress.graph.tables import LOSS
from graphpress.util.arrays import Array

if TYPE_CHECKING:
    from graphpress.envs.compression import CompressionEnv

LEVELS = 2.0 ** np.arange(-6, 13)  # of a node's loss, in units
SHOWN = [2, 4, 6, 8]  # of those levels, the ones whose needs are features
SMALLEST = 0.02  # of a node's size, over the mean
TRACE = 0.002  # of a share: less than this counts as nothing left, or nothing needed


class Scales:
    """Losses span decades, so they are shown in a unit: the least loss per node at which each budget alone is in reach.

    A cost is shown in shares of its budget, of which each node has one. A node's own options are shown per unit of its
    size, so that a policy is as undecided about a large node as about a small one, and learns from both.
    """

    def __init__(self, env: CompressionEnv) -> None:
        self.env, alone, watched = env, env.tables.alone, env.watched
        totals = np.where(np.isfinite(env.limits), env.limits, env.ranges[1])[watched]
        self.shares = np.where(totals > 0, totals, 1) / len(alone)
        self._losses = np.concatenate([table[:, LOSS] - table[:, LOSS].min() for table in alone])
        self._extras = np.concatenate([table[:, watched] - table[:, watched].min(0) for table in alone]) / self.shares
        self._starts = np.cumsum(env.tables.counts) - env.tables.counts
        sizes = np.array([np.median(part, 0) for part in np.split(self._extras, self._starts[1:])])
        sizes = (sizes / np.where(sizes.any(0), sizes.mean(0), 1)).clip(SMALLEST)
        self.sizes = sizes.mean(1) if len(watched) else np.ones(len(alone))  # of each node, over the mean
        self._burdens = self._losses[:, None] / np.repeat(sizes, env.tables.counts, 0)  # for a node of mean size
        self.unit = self._find_unit((totals - env.ranges[0, watched]).clip(0) / self.shares)
        self.needs = np.stack([self._needs(level * self.unit) for level in LEVELS], -1)  # (nodes, costs, levels)

    def _needs(self, most_loss: float) -> Array:
        """(nodes, costs): what each node must spend beyond its cheapest option, to lose no more than this."""
        return np.minimum.reduceat(np.where(self._burdens <= most_loss, self._extras, np.inf), self._starts)

    def _find_unit(self, room: Array) -> float:
        candidates = np.unique(self._burdens[self._burdens > 0])
        low, high = 0, len(candidates) - 1
        while low < high:
            middle = (low + high) // 2
            fits = (self._needs(candidates[middle]).sum(0) <= room).all()
            low, high = (low, middle) if fits else (middle + 1, high)
        return float(candidates[low]) if len(candidates) else 1.0

    def dgl_graph(self) -> Any:
        losses = np.split(self._losses / self.unit, self._starts[1:])
        worst = np.log(np.array([row.max() for row in losses]) / self.sizes + 1e-2) / 3
        needs = np.arcsinh(self.needs[..., SHOWN].sum(1) / self.sizes[:, None])
        rank = np.argsort(self.env.order) / len(losses)
        return to_dgl(self.env.tables, np.column_stack([needs, worst, rank]), self.unit, self.sizes)


class UnpricedEpisodes(MaskedEpisodes):
    """From nothing, a marginal loss counts the undecided nodes as uncompressed, and a marginal cost counts them as in
    the first feasible plan. A revision takes both against its plan.

    A step's reward is minus its marginal loss. Under a reward there is none, as only the end shows a plan's worth.
    """

    def __init__(self, scales: Scales, scope: Scope) -> None:
        env = self._env = scales.env
        first = np.zeros(len(env.order), np.int64) if scope.plan is None else scope.plan
        plans = np.concatenate([first[None], env.feasible_plans])
        super().__init__(Completions(env.tables, env.limits, plans, scope), scope, env.masked)
        self._scales, self._for_costs = scales, int(scope.plan is None)
        self._needs = np.tensordot(scope.free, scales.needs[scope.order], 1)  # of the undecided nodes
        self._limits = scales.shares * len(env.order)
        self._consider()

    def observe(self) -> Observation:
        completions, scales, watched = self._completions, self._scales, self._env.watched
        own = self._env.tables.own[completions.node][:, LOSS]
        size = scales.sizes[completions.node]
        own, loss = (x / (scales.unit * size) for x in (own - own.min(), completions.changes[:, 0, :, LOSS]))
        loss = loss - loss[:, own.argmin(), None]
        costs = completions.changes[:, self._for_costs][..., watched] / scales.shares
        costs = costs - costs.min(1, keepdims=True)
        spare = (self._limits - completions.totals[..., watched].min(1)).clip(0) / scales.shares
        pace = np.log((spare[..., None] + TRACE) / (self._needs.clip(0) + TRACE))
        # How many halvings of the undecided nodes' losses the rest of each budget would pay for.
        affords = (pace[..., 1:] / (np.diff(pace) + 0.01)).clip(0, 1).sum(2) - (LEVELS > 1).sum()
        kinds = np.zeros((*spare.shape, KINDS))  # all costs are treated alike
        of_costs = np.dstack([kinds, affords, np.arcsinh(4 * pace[..., SHOWN]), np.log(spare + 0.01) / 3])
        context = np.column_stack([self._progress(), np.full(len(loss), 1 - self._for_costs)])

        used = (costs / (spare[:, None] + 1e-3)).max(2, initial=0).clip(max=2)
        alone = np.broadcast_to(np.c_[np.sqrt(own).clip(max=6), np.log(own + 1e-3) / 4], (*loss.shape, 2))
        signed = np.arcsinh(np.dstack([loss, loss - own, costs.sum(2) / size])).clip(-6, 6)
        features = np.dstack([alone, signed, used, self._fits[:, 1:].mean(1)])
        return Observation(context, features, self._mask, loss, costs / size, of_costs)

    def _take(self, actions: Array) -> Array:
        self._needs -= self._scope.free[:, self._step, None, None] * self._scales.needs[self._completions.node]
        rewards: Array = -self._completions.changes[self._rows, 0, actions, LOSS] / self._scales.unit
        return rewards * (self._env.reward is None)

    def returns(self, scores: Scores) -> Array:
        """Under a reward, whose scale is unknown, in units of the batch's own spread."""
        if self._env.reward is None:
            return -scores.loss / self._scales.unit
        known = scores.loss[np.isfinite(scores.loss)]
        spread = np.median(np.abs(known - np.median(known))) if len(known) else 0
        return -scores.loss / (spread or self._scales.unit)
