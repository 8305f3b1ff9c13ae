"""The tables as an integer program: a binary per option, and a share per cell of each coupling."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from graphpress.graph.tables import LOSS, Tables
from graphpress.util.arrays import Array

MAX_VARIABLES = 1_000_000
MARGIN = 1e-9  # of each budget; with SCALE it keeps the solver's tolerance inside the budget
SCALE = 1e4  # the solver's tolerances are absolute


@dataclass(frozen=True)
class Solution:
    plan: Array | None
    gap: float  # how far below this plan's value the optimum may lie, as a share of it


def solve(tables: Tables, limits: Array, seconds: float, loss_unit: float | None = None) -> Solution:
    """The least loss within `limits`; without a `loss_unit` (about that loss), the least usage of any budget."""
    budgeted = np.flatnonzero(np.isfinite(limits))
    columns = budgeted if loss_unit is None else np.r_[budgeted, LOSS]
    scales = SCALE / np.where(np.isfinite(limits), limits, loss_unit or 1)[columns]
    options = _undominated(tables, columns)
    starts = np.cumsum([0, *map(len, options)])
    amounts = [table[kept][:, columns] for table, kept in zip(tables.own, options, strict=True)]
    entries = [(np.repeat(np.arange(len(options)), np.diff(starts)), np.arange(starts[-1]), np.ones(starts[-1]))]
    rows, variables = len(options), int(starts[-1])
    for factor in tables.couplings:
        table = factor.table[np.ix_(*(options[node] for node in factor.nodes), columns)]
        if not table.any():
            continue
        table, classes = _merged(table)
        cells = np.indices(table.shape[:-1]).reshape(len(classes), -1)
        for node, of_option, of_cell in zip(factor.nodes, classes, cells, strict=True):
            # The cells of a class sum to the binaries of its options.
            entries.append((rows + of_cell, variables + np.arange(len(of_cell)), np.ones(len(of_cell))))
            entries.append((rows + of_option, np.arange(starts[node], starts[node + 1]), -np.ones(len(of_option))))
            rows += of_option.max() + 1
        amounts.append(table.reshape(-1, len(columns)))
        variables += len(amounts[-1])
    if variables > MAX_VARIABLES:
        return Solution(None, np.inf)
    row, column, value = map(np.concatenate, zip(*entries, strict=True))
    sums, index = (np.arange(rows) < len(options)).astype(float), np.arange(variables + 1)  # the last is the usage
    scaled = np.concatenate(amounts) * scales
    spending = np.c_[scaled[:, : len(budgeted)].T, -np.ones(len(budgeted))]
    with _silenced():
        found = milp(
            index == variables if loss_unit is None else np.r_[scaled[:, -1], 0],
            constraints=[
                LinearConstraint(sparse.csr_array((value, (row, column)), shape=(rows, variables + 1)), sums, sums),
                LinearConstraint(spending, ub=-SCALE * (tables.fixed / limits)[budgeted]),
            ],
            integrality=index < starts[-1],
            bounds=Bounds(0, np.where(index < variables, 1, np.inf if loss_unit is None else SCALE * (1 - MARGIN))),
            options={"time_limit": max(seconds, 0.0)},
        )
    if found.x is None:
        return Solution(None, np.inf)
    plan = [kept[found.x[start : start + len(kept)].argmax()] for kept, start in zip(options, starts, strict=False)]
    return Solution(np.array(plan), float(found.mip_gap or 0))


def _undominated(tables: Tables, columns: Array) -> list[Array]:
    """Per node, its options but for those that another equals or beats in every column, whatever the rest choose."""
    # worst[node][a, b]: the most by which a can exceed b
    worst = [table[:, None, columns] - table[None, :, columns] for table in tables.own]
    for factor in tables.couplings:
        for axis, node in enumerate(factor.nodes):
            table = np.moveaxis(factor.table[..., columns], axis, 0).reshape(len(worst[node]), -1, len(columns))
            worst[node] += np.stack([(option - table).max(1) for option in table])
    kept = []
    for excess in worst:
        covers = (excess <= 0).all(2)
        kept.append(np.flatnonzero(~(covers & (~covers.T | np.triu(covers, 1))).any(0)))  # of equals, the first stays
    return kept


def _merged(table: Array) -> tuple[Array, list[Array]]:
    """Options that a coupling cannot tell apart form a class: a conversion needs only a cell per pair of domains."""
    classes = []
    for axis in range(table.ndim - 1):
        slices = np.moveaxis(table, axis, 0).reshape(table.shape[axis], -1)
        seen: dict[bytes, int] = {}
        classes.append(np.array([seen.setdefault(values.tobytes(), len(seen)) for values in slices]))
        table = table.take(np.unique(classes[-1], return_index=True)[1], axis)
    return table, classes


@contextmanager
def _silenced() -> Iterator[None]:
    """HiGHS at times prints from C++ to standard output, whatever its options say."""
    sys.stdout.flush()
    saved, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 1)
        yield
    finally:
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
        os.close(nowhere)
