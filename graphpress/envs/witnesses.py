"""Witnesses: complete, cheap plans that prove that an episode can still end inside every budget.

The smallest plan need not be the fastest, so a minimum per budget is no such proof.
"""

from __future__ import annotations

import itertools

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from graphpress.envs.pricing import cheapest_plans
from graphpress.graph.tables import LOSS, Tables
from graphpress.util.arrays import Array

MAX_WITNESSES = 6
LEANINGS = (1e-6, 0.1, 0.3, 1.0)  # the weight of one budget against the others
SOLVER_SECONDS, SOLVER_CELLS = 20, 100_000


def usage(tables: Tables, limits: Array, plans: Array) -> Array:
    shares: Array = (tables.totals(plans) / limits).max(-1)
    return shares


def find_witnesses(tables: Tables, limits: Array) -> Array:
    """(witnesses, nodes). The first takes the least share of its tightest budget, and fits if any plan does.

    The others may break a budget as they stand, and yet complete an episode that has saved on that budget.
    """
    budgeted = np.flatnonzero(np.isfinite(limits))
    mixes = np.array([mix for mix in itertools.product(LEANINGS, repeat=len(budgeted)) if max(mix, default=1) == 1])
    weights = np.zeros((len(mixes), len(limits)))
    weights[:, budgeted] = mixes / limits[budgeted]
    weights[:, LOSS] = 1e-9 / (sum(table[:, LOSS].max() for table in tables.own) or 1)  # only breaks ties
    plans = np.unique(cheapest_plans(tables, weights), axis=0)
    if usage(tables, limits, plans).min() > 1 and (tables.couplings or len(budgeted) > 1):
        plans = np.concatenate([plans, _least_usage(tables, limits)])
    shares = tables.totals(plans) / limits
    leading = [int(shares.max(1).argmin()), *shares[:, budgeted].argmin(0)]
    spread = np.linspace(0, len(plans) - 1, MAX_WITNESSES).round().astype(int)
    by_first_budget = np.argsort(shares[:, budgeted[0]]) if len(budgeted) else np.arange(len(plans))
    chosen: Array = plans[list(dict.fromkeys([*leading, *by_first_budget[spread[1:-1]]]))[:MAX_WITNESSES]]
    return chosen


def _least_usage(tables: Tables, limits: Array) -> Array:
    """Weighted sums can miss the few plans that fit; an integer program, blind to loss, settles whether there is one.

    Its variables are one per cell of each factor, and last the usage. Returns one plan, or none if a plain bound
    says that nothing fits or the program is too large.
    """
    budgeted = np.flatnonzero(np.isfinite(limits))
    # Columns that no budget reads would only add variables.
    factors = [f for f in tables.factors if len(f.nodes) == 1 or f.table[..., budgeted].any()]
    floor = tables.fixed + sum(factor.table.reshape(-1, len(limits)).min(0) for factor in factors)
    if (floor > limits).any() or sum(factor.table[..., 0].size for factor in factors) > SOLVER_CELLS:
        return np.empty((0, len(tables.own)), np.int64)
    starts = np.cumsum([0, *(factor.table[..., 0].size for factor in factors)])
    equalities: list[dict[int, int]] = [
        dict.fromkeys(range(starts[n], starts[n + 1]), 1) for n in range(len(tables.own))
    ]
    for factor, start in list(zip(factors, starts, strict=False))[len(tables.own) :]:
        cells = start + np.arange(factor.table[..., 0].size).reshape(factor.table.shape[:-1])
        for axis, node in enumerate(factor.nodes):  # a coupling's cells sum to the choices of each of its nodes
            for option, matching in enumerate(np.moveaxis(cells, axis, 0)):
                equalities.append(dict.fromkeys(matching.flat, 1) | {starts[node] + option: -1})
    entries = np.array([(row, column, x) for row, terms in enumerate(equalities) for column, x in terms.items()]).T
    matrix = sparse.csr_array((entries[2], (entries[0], entries[1])), shape=(len(equalities), starts[-1] + 1))
    sums = (np.arange(len(equalities)) < len(tables.own)).astype(float)
    shares = np.concatenate([factor.table.reshape(-1, len(limits)) for factor in factors]) / limits
    spending = np.c_[shares[:, budgeted].T, -np.ones(len(budgeted))]
    variables = np.arange(starts[-1] + 1)
    found = milp(
        variables == starts[-1],
        constraints=[
            LinearConstraint(matrix, sums, sums),
            LinearConstraint(spending, ub=-(tables.fixed / limits)[budgeted]),
        ],
        integrality=variables < starts[len(tables.own)],
        bounds=Bounds(0, np.where(variables < starts[-1], 1, np.inf)),
        options={"time_limit": SOLVER_SECONDS},
    )
    if found.x is None:
        return np.empty((0, len(tables.own)), np.int64)
    return np.array([[found.x[starts[node] : starts[node + 1]].argmax() for node in range(len(tables.own))]])
