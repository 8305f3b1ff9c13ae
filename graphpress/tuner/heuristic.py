"""A policy that knows only what the tools tell it: profile every block, then compress where that loses least."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from graphpress.tuner.episode import MAX_BENCHMARKS
from graphpress.tuner.model import Figures
from graphpress.tuner.player import Player
from graphpress.util.arrays import Array

Key = tuple[str, str]  # a tool and a block


def play_heuristic(player: Player) -> None:
    scenario = player.scenario
    costs = list(scenario.limits.costs)
    limits, original = (np.array([x.costs[cost] for cost in costs]) for x in (scenario.limits, scenario.model.original))
    whole = Figures(0.0, dict.fromkeys(costs, 0.0))
    words, rows = dict[Key, list[str]](), dict[Key, Array]()  # rows hold the loss, then the costs
    for block in scenario.model.layers.blocks:
        findings = player.call("profile_layer", block).findings
        assert findings
        menus = {"quantize_layer": findings.dtypes, "prune_layer": {"NONE": whole} | findings.sparsities}
        for tool, menu in menus.items():
            if len(menu) > 1:
                words[tool, block] = list(menu)
                rows[tool, block] = np.array([[x.loss, *(x.costs[cost] for cost in costs)] for x in menu.values()])
    entered, correction = dict.fromkeys(rows, 0), np.ones(len(costs))
    for _ in range(MAX_BENCHMARKS):
        picks = _cheapest(rows, original, limits / correction)
        edits = defaultdict[tuple[str, str], list[str]](list)
        for (tool, block), pick in picks.items():
            if pick != entered[tool, block]:
                edits[tool, words[tool, block][pick]].append(block)
        for (tool, word), blocks in list(edits.items())[: player.calls_left]:
            player.call(tool, ",".join(blocks), word)
        if not (edits and player.calls_left):
            return
        entered, figures = picks, player.call("benchmark").figures
        assert figures
        if not set(scenario.misses(figures)) - {"loss"}:
            return
        # Profiles leave out conversions, and how the cuts of neighbours overlap.
        correction = np.array([figures.costs[cost] for cost in costs]) / _estimate(rows, picks, original)


def _estimate(rows: dict[Key, Array], picks: dict[Key, int], original: Array) -> Array:
    quantized, kept = original.copy(), np.ones(len(original))
    for key, pick in picks.items():
        if key[0] == "prune_layer":
            kept *= 1 - rows[key][pick, 1:]
        else:
            quantized += rows[key][pick, 1:] - rows[key][0, 1:]
    estimate: Array = np.maximum(quantized * kept, 1e-9 * original)
    return estimate


def _cheapest(rows: dict[Key, Array], original: Array, limits: Array) -> dict[Key, int]:
    """Take the change that removes most of the overshoot per loss, until none is left. Then spend what is spare."""

    def judged(picks: dict[Key, int]) -> tuple[float, float]:
        overshoot = float((_estimate(rows, picks, original) / limits - 1).clip(0).sum())
        return overshoot, sum(rows[key][pick, 0] for key, pick in picks.items())

    picks = dict.fromkeys(rows, 0)
    while True:
        overshoot, loss = judged(picks)
        changes = [picks | {key: pick} for key, table in rows.items() for pick in range(len(table))]
        better = [(change, *x) for change in changes if (x := judged(change)) < (overshoot, loss)]
        if not better:
            return picks
        picks = min(better, key=lambda x: (x[2] - loss) / max(overshoot - x[1], 1e-12))[0]
