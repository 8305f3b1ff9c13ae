"""The peak of memory at load stays within the original's, where that costs little loss."""

import itertools

import numpy as np
import pytest

from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.planning.load_peak import menus_that_load_lightly
from graphpress.profiling.costs import LOAD_PEAK


def layers(weights):
    """A rate loses less than a bit width of the same size, and takes 1.5 times the original's memory to load."""
    rows = ("fp32", 0, 32, 1.0), ("w4.0", 0.001, 4, 1.5), ("w4", 0.002, 4, 0.4), ("w2.0", 0.02, 2, 1.2)
    nodes = []
    for number, weight in enumerate(weights):
        options = (Option(name, weight * loss, {"bytes": size, LOAD_PEAK: peak}) for name, loss, size, peak in rows)
        nodes.append(Node(f"layer{number}", "MatMul", tuple(options)))
    return Tables(Graph(tuple(nodes), ()))


def test_every_plan_of_the_menus_keeps_the_limit_and_the_sensitive_layers_keep_their_rates():
    tables = layers([4, 0.1, 3, 0.2])
    menus = menus_that_load_lightly(tables, {"bytes": 16}, 0.02, 10)
    assert [1 in menus[layer] for layer in (0, 1, 3)] == [True, False, False]
    peaks = tables.totals(np.array(list(itertools.product(*menus))))[:, tables.columns[LOAD_PEAK]]
    assert peaks.max() <= tables.original()[LOAD_PEAK]


@pytest.mark.parametrize(
    ("size", "point_loss"),
    [
        pytest.param(128, 0.02, id="the original fits"),
        pytest.param(8, 0.02, id="16 times smaller may take twice the memory"),
        pytest.param(16, 1e-4, id="it would cost too much loss"),
        pytest.param(4, 0.02, id="no plan fits"),
    ],
)
def test_nothing_is_left_out(size, point_loss):
    assert menus_that_load_lightly(layers([4, 0.1, 3, 0.2]), {"bytes": size}, point_loss, 10) is None
