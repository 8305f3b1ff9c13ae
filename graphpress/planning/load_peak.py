"""Keeping the memory that a file takes to load within the original's, where that costs little loss."""

from __future__ import annotations

from collections.abc import Sequence

from graphpress.envs.compression import CompressionEnv, NoPlanFits
from graphpress.envs.feasible_plans import ROUNDING
from graphpress.graph.graph import Costs
from graphpress.graph.tables import Tables
from graphpress.profiling.costs import LOAD_PEAK

FREE_SHRINK = 8  # a file that is smaller than this needs rates, so its peak may grow in proportion
WORTH = 0.3  # points of drop
AIMS = (1.0, 0.92, 0.8)  # shares of the limit, as prices alone do not keep a budget


def menus_that_load_lightly(
    tables: Tables, budgets: Costs, point_loss: float, seconds: float
) -> Sequence[Sequence[int]] | None:
    """Options of which any plan keeps the limit. None if the best plan keeps it anyway, or if it would cost too much.

    `tables` have the cost LOAD_PEAK. It is no budget of the search itself, as a run never fails for missing it.
    """
    original, column = tables.original(), tables.columns[LOAD_PEAK]
    shrink = original["bytes"] / max(budgets.get("bytes", original["bytes"]), 1)
    limit = original[LOAD_PEAK] * max(1, shrink / FREE_SHRINK)
    try:
        best = CompressionEnv(tables, budgets, seconds=seconds).prices
        if tables.totals(best.reference)[column] <= (1 + ROUNDING) * limit:
            return None
        for aim in AIMS:
            light = CompressionEnv(tables, budgets | {LOAD_PEAK: aim * limit}, seconds=seconds).prices
            if light.level - best.level > WORTH * point_loss:
                return None
            if tables.totals(light.reference)[column] <= limit:
                peaks = (table[:, column] for table in tables.own)
                return [
                    (x <= x[option]).nonzero()[0].tolist() for x, option in zip(peaks, light.reference, strict=True)
                ]
    except NoPlanFits:
        pass
    return None
