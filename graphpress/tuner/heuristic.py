"""A policy that knows only what the tools tell it: profile every block, then compress where that loses least."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from graphpress.tuner.episode import MAX_BENCHMARKS
from graphpress.tuner.model import Figures
from graphpress.tuner.player import Player
from graphpress.util.arrays import Array


def play_heuristic(player: Player) -> None:
    scenario, notes = player.scenario, _Notes(player)
    limits = np.array([*scenario.limits.costs.values()])
    entered, correction = notes.untouched, np.ones(len(limits))
    for _ in range(MAX_BENCHMARKS):
        picks, edits = notes.cheapest(limits / correction), defaultdict[tuple[str, str], list[str]](list)
        for row in picks[picks != entered]:
            tool, block, word = notes.calls[row]
            edits[tool, word].append(block)
        for (tool, word), blocks in list(edits.items())[: player.calls_left]:
            player.call(tool, ",".join(blocks), word)
        if not (edits and player.calls_left):
            return
        entered, figures = picks, player.call("benchmark").figures
        assert figures
        if not set(scenario.misses(figures)) - {"loss"}:
            return
        # Profiles leave out conversions, and how the cuts of neighbours overlap.
        correction = [figures.costs[cost] for cost in scenario.limits.costs] / notes.costs(notes.rows[picks].sum(0))


class _Notes:
    """The rows of the blocks' profiles. A block's dtypes are one group of rows and its sparsities another, and `picks`
    holds a row of each group.
    """

    def __init__(self, player: Player) -> None:
        model, costs = player.scenario.model, list(player.scenario.limits.costs)
        self._original = np.array([model.original.costs[cost] for cost in costs])
        self.calls: list[tuple[str, str, str]] = []
        groups = []  # each (rows, 3, costs): the loss, the change in costs, and the logarithm of the share left
        for block in model.layers.blocks:
            findings = player.call("profile_layer", block).findings
            assert findings
            sparsities = {"NONE": Figures(0.0, dict.fromkeys(costs, 0.0))} | findings.sparsities
            for tool, menu in (("quantize_layer", findings.dtypes), ("prune_layer", sparsities)):
                if len(menu) > 1:
                    self.calls += [(tool, block, word) for word in menu]
                    amounts = np.array([[x.costs[cost] for cost in costs] for x in menu.values()])
                    groups.append(group := np.zeros((len(menu), 3, len(costs))))
                    group[:, 0] = [[x.loss] for x in menu.values()]
                    if tool == "prune_layer":
                        group[:, 2] = np.log((1 - amounts).clip(1e-9))
                    else:
                        group[:, 1] = amounts - amounts[0]
        self.rows, sizes = np.concatenate([np.zeros((0, 3, len(costs))), *groups]), np.array([*map(len, groups)], int)
        self.untouched, self._group = sizes.cumsum() - sizes, np.repeat(np.arange(len(sizes)), sizes)

    def costs(self, sums: Array) -> Array:
        costs: Array = np.maximum(self._original + sums[..., 1, :], 1e-9 * self._original) * np.exp(sums[..., 2, :])
        return costs

    def cheapest(self, limits: Array) -> Array:
        """Take the change that removes most overshoot per loss until none is left, then spend what is spare."""
        picks: Array = self.untouched.copy()
        for _ in range(4 * len(self.rows)):
            current = picks[self._group]  # for each row, the one that it would replace
            changes = self.rows - self.rows[current]
            overshoots = (self.costs(self.rows[picks].sum(0) + changes) / limits - 1).clip(0).sum(1)
            relief, added = overshoots[current] - overshoots, changes[:, 0, 0]
            if not (useful := (relief > 1e-12) | ((relief >= 0) & (added < 0))).any():
                break
            row = np.where(useful, added / relief.clip(1e-12), np.inf).argmin()
            picks[self._group[row]] = row
        return picks
