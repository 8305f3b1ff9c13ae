"""A policy that knows only what the tools tell it: profile every block, then compress where that loses least."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from graphpress.tuner.episode import MAX_BENCHMARKS
from graphpress.tuner.model import Figures
from graphpress.tuner.player import Player
from graphpress.util.arrays import Array

CAUTIONS = (1.12, 1.09, 1.06, 1.03, 1.0)  # how far under the limits a last repair aims, the safest first
SPARE_LOSS = 0.8  # the share of the limit on loss that caution may use


def play_heuristic(player: Player) -> None:
    scenario, notes = player.scenario, _Notes(player)
    limits = np.array([*scenario.limits.costs.values()])
    entered, correction = notes.untouched, np.ones(len(limits))
    for repairs in range(MAX_BENCHMARKS):
        picks = notes.cheapest(limits / correction)
        if repairs and len(notes.edits(entered, picks)) + 3 > player.calls_left:  # no calls for another round
            safer = (notes.cheapest(limits / correction / caution, entered) for caution in CAUTIONS)
            affordable = (x for x in safer if notes.loss(x) <= SPARE_LOSS * scenario.limits.loss)
            picks = next(affordable, picks)
        edits = notes.edits(entered, picks)
        for tool, blocks, word in edits[: player.calls_left]:
            player.call(tool, blocks, word)
        if not (edits and player.calls_left):
            return
        entered, figures = picks, player.call("benchmark").figures
        assert figures
        costs = np.array([figures.costs[cost] for cost in scenario.limits.costs])
        if not (costs > limits).any():
            return
        # Profiles leave out conversions, and how the cuts of neighbours overlap.
        correction = costs / notes.costs(notes.rows[picks].sum(0))


class _Notes:
    """The rows of the blocks' profiles. A block's dtypes are one group of rows and its sparsities another, and `picks`
    holds a row of each group.
    """

    def __init__(self, player: Player) -> None:
        model, costs = player.scenario.model, list(player.scenario.limits.costs)
        self._original = np.array([model.original.costs[cost] for cost in costs])
        self._calls: list[tuple[str, str, str]] = []
        groups = []  # each (rows, 3, costs): the loss, the change in costs, and the logarithm of the share left
        for block in model.layers.blocks:
            findings = player.call("profile_layer", block).findings
            assert findings
            sparsities = {"NONE": Figures(0.0, dict.fromkeys(costs, 0.0))} | findings.sparsities
            for tool, menu in (("quantize_layer", findings.dtypes), ("prune_layer", sparsities)):
                if len(menu) > 1:
                    self._calls += [(tool, block, word) for word in menu]
                    amounts = np.array([[x.costs[cost] for cost in costs] for x in menu.values()])
                    groups.append(group := np.zeros((len(menu), 3, len(costs))))
                    group[:, 0] = [[x.loss] for x in menu.values()]
                    if tool == "prune_layer":
                        group[:, 2] = np.log((1 - amounts).clip(1e-9))
                    else:
                        group[:, 1] = amounts - amounts[0]
        self.rows, sizes = np.concatenate([np.zeros((0, 3, len(costs))), *groups]), np.array([*map(len, groups)], int)
        self.untouched, self._group = sizes.cumsum() - sizes, np.repeat(np.arange(len(sizes)), sizes)

    def edits(self, entered: Array, picks: Array) -> list[tuple[str, str, str]]:
        """The calls that lead from one to the other, with the blocks that take the same setting in one call."""
        blocks = defaultdict[tuple[str, str], list[str]](list)
        for row in picks[picks != entered]:
            tool, block, word = self._calls[row]
            blocks[tool, word].append(block)
        calls = [(tool, ",".join(names), word) for (tool, word), names in blocks.items()]
        return sorted(calls, key=lambda call: call[0] != "prune_layer")  # if calls run out, cuts save most

    def loss(self, picks: Array) -> float:
        return float(self.rows[picks, 0, 0].sum())

    def costs(self, sums: Array) -> Array:
        costs: Array = np.maximum(self._original + sums[..., 1, :], 1e-9 * self._original) * np.exp(sums[..., 2, :])
        return costs

    def cheapest(self, limits: Array, entered: Array | None = None) -> Array:
        """Take the change that removes most overshoot per loss until none is left, then spend what is spare.

        From picks that are `entered` already, nothing is spent, since each further change costs a call.
        """
        picks: Array = (self.untouched if entered is None else entered).copy()
        for _ in range(4 * len(self.rows)):
            current = picks[self._group]  # for each row, the one that it would replace
            changes = self.rows - self.rows[current]
            overshoots = (self.costs(self.rows[picks].sum(0) + changes) / limits - 1).clip(0).sum(1)
            relief, added = overshoots[current] - overshoots, changes[:, 0, 0]
            if not (useful := (relief > 1e-12) | ((relief >= 0) & (added < 0) & (entered is None))).any():
                break
            row = np.where(useful, added / relief.clip(1e-12), np.inf).argmin()
            picks[self._group[row]] = row
        return picks
