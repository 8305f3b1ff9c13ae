"""The plans that give the whole network one dtype and one sparsity."""

from __future__ import annotations

import numpy as np

from graphpress.graph.tables import LOSS
from graphpress.tuner.model import Model
from graphpress.util.arrays import Array

MAX_DTYPES = 256  # the commonest; only a graph whose layers each name their options differently has more


def uniform_plans(model: Model, most_loss: float = np.inf) -> Array:
    """(plans, nodes), of those that lose no more than `most_loss`."""
    menu = model.menu
    dtypes = [menu.dtype(word).clip(0) for word in [*menu.listed, *menu.precisions[:MAX_DTYPES]]]
    quantized = np.unique([model.start, *dtypes], axis=0)
    pruned = np.unique([menu.percent(removed).clip(0) for removed in range(100)], axis=0)
    # One half sets the layers and the other the widths, so their losses and their plans add up.
    first, second = (np.array([model.own(plan)[:, LOSS].sum() for plan in half]) for half in (quantized, pruned))
    rows, columns = np.nonzero(first[:, None] + second - model.original.loss <= most_loss)
    plans: Array = quantized[rows] + pruned[columns]
    return plans
