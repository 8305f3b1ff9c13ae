"""The speed that a run takes when no budget asks for it.

Any speed is taken if it costs little loss. INT8's is worth much more, as a user who finds the result slower than that
file has a reason to prefer it.
"""

from __future__ import annotations

import math

import numpy as np

from graphpress.envs.pricing import cheapest_plans
from graphpress.graph.graph import Costs
from graphpress.graph.tables import COLUMNS, LOSS, Tables
from graphpress.planning.front import int8_totals
from graphpress.workload.workload import Workload

WORTH = 0.7  # points of drop, for saving the original's whole time
WORTH_SHARE = 0.3  # or, if that is more, this share of the loss that the budgets force anyway
# On the way to INT8's speed, that share for saving INT8's whole time; the first that does not cost too much.
INT8_SHARES = (6.0, 4.2, 3.0, 2.1, 1.5, 1.0)
MOST_FOR_INT8 = 2.5  # times the least loss
SLACK = 1.02  # so that the aim leaves the search some choice
BISECTIONS = 3
PRICES = np.geomspace(1e-3, 1e3, 13)  # of the budgeted costs, around their last best


def loss_per_ms(work: Workload, least_loss: float) -> float:
    """What a millisecond is worth."""
    if not math.isfinite(least_loss):
        return 0.0
    return max(WORTH * work.point_loss, WORTH_SHARE * least_loss) / work.original_ms


def latency_aim(tables: Tables, budgets: Costs, price: float) -> float | None:
    """The latency of a plan within the budgets whose loss, with `price` for each millisecond, is about the least."""
    found = _at_price(tables, budgets, price)
    return found[0] if found else None


def aim_towards_int8(tables: Tables, budgets: Costs, least_loss: float) -> float | None:
    """The latency, down to INT8's, that is worth its loss to a user who would otherwise take that file."""
    int8_ms = float(int8_totals(tables)[COLUMNS["latency_ms"]])
    for share in INT8_SHARES if 0 < least_loss < math.inf else ():
        found = _at_price(tables, budgets, share * least_loss / int8_ms)
        if found and found[1] <= MOST_FOR_INT8 * least_loss:
            return max(found[0], SLACK * int8_ms)
    return None


def _at_price(tables: Tables, budgets: Costs, price: float) -> tuple[float, float] | None:
    """The latency to aim at, and about the loss there."""
    latency, columns = COLUMNS["latency_ms"], [COLUMNS[key] for key in budgets]
    limits, level, factors = np.array(list(budgets.values())), price * tables.original()["latency_ms"], PRICES
    found = None
    for _ in range(BISECTIONS):
        weights = np.zeros((len(factors), len(tables.fixed)))
        weights[:, LOSS], weights[:, latency], weights[:, columns] = 1, price, level * factors[:, None] / limits
        totals = tables.totals(cheapest_plans(tables, weights))
        fitting = np.flatnonzero((totals[:, columns] <= limits).all(1))
        if not len(fitting):
            break
        # The best plan lies between the last that breaks a budget and the first that fits, which may be far apart.
        aim_ms = SLACK * float(totals[max(fitting[0] - 1, 0) : fitting[0] + 1, latency].max())
        found = aim_ms, float(totals[fitting[0], LOSS])
        level *= factors[fitting[0]]
        factors = np.geomspace(factors[0] / factors[1], 1, len(PRICES))
    return found
