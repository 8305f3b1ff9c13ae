"""How the rounds weigh a resolution against other options: by its drop under a floor, and hopefully at first."""

from types import SimpleNamespace

import numpy as np
import pytest

from graphpress.graph.graph import WIDTH, Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.metrics.quality import Bound, Estimate, Quality
from graphpress.planning.trial import Measurement, Trial
from graphpress.planning.within_drop import WithinDrop
from graphpress.planning.work_cuts import FIRST_WEIGHT, fitted_weight, menus_with_fewer_positions

MINIMIZED = ("bytes", "latency_ms")


def test_the_weight_makes_equal_drops_equal_losses():
    rounded = 0.03, 1.0, 0.0
    assert fitted_weight([rounded]) == FIRST_WEIGHT
    assert fitted_weight([rounded, (0.06, 2.0, 0.5)]) == pytest.approx(1)
    assert fitted_weight([rounded, (0.15, 1.5, 0.8)]) == pytest.approx(0.125)  # 0.03 + 0.125 * 0.12 = 1.5 * 0.03


@pytest.mark.parametrize(("drop", "setting"), [(1.5, "scale6/7"), (6.0, "scale1")])
def test_a_floor_takes_a_resolution_by_its_drop_whatever_its_divergence(drop, setting):
    free = dict.fromkeys(MINIMIZED, 0.0)
    layer = Option("fp32", 0, dict.fromkeys(MINIMIZED, 8.0)), Option("w7a8", 0.03, dict.fromkeys(MINIMIZED, 2.0))
    sizes = Option("scale1", 0, free), Option("scale6/7", 0.12, free, multiplies={"conv": {"latency_ms": 0.7}})
    tables = Tables(Graph((Node("conv", "Conv", layer), Node("resolution", WIDTH, sizes)), ()))

    def trial(plan, drop):
        loss, *costs = tables.totals(np.array(plan))
        figures = Estimate(loss, loss, loss), "points", Estimate(drop, drop, drop), Bound(drop, drop)
        quality = Quality(1000, "classes", "KL", *figures, False, ("y",), 1.0)
        return Trial(
            "any",
            1,
            tables,
            {},
            np.array(plan),
            measured=Measurement(dict(zip(MINIMIZED, costs, strict=False)), quality),
        )

    rounds = SimpleNamespace(tables=tables, trials=[trial([1, 0], 1.0), trial([1, 1], drop)], costs_of=lambda *_: {})
    goal = WithinDrop(tables.original(), {}, 2.0, minimize=MINIMIZED)
    plan, _ = goal._aims(rounds, goal._next_loss(rounds, 0.05))
    assert tables.settings(plan) == {"conv": "w7a8", "resolution": setting}


@pytest.mark.parametrize(("ms", "menus"), [(7.5, [[0, 1, 2], [1]]), (9.5, None), (1, None)])
def test_a_resolution_is_measured_first_where_it_comes_near_the_best_prediction(ms, menus):
    layer = [Option(f"cut{n}", x, {"latency_ms": t}) for n, (x, t) in enumerate([(0.01, 10), (0.02, 9), (0.09, 7)])]
    sizes = [
        Option(f"scale{keep}", loss, {"latency_ms": 0}, keep=keep, multiplies={"conv": {"latency_ms": keep}})
        for keep, loss in ((1, 0), (0.75, 0.18), (0.5, 0.9))
    ]
    tables = Tables(Graph((Node("conv", "Conv", tuple(layer)), Node("resolution", WIDTH, tuple(sizes))), ()))
    assert menus_with_fewer_positions(tables, {"latency_ms": ms}, 10) == menus


def test_the_resolution_that_is_measured_first_meets_the_budget_without_a_ruinous_cut():
    layer = Option("w7a8", 0.01, {"latency_ms": 10}), Option("ruin", 4, {"latency_ms": 8})
    sizes = [
        Option(f"scale{keep}", loss, {"latency_ms": 0}, keep=keep, multiplies={"conv": {"latency_ms": keep}})
        for keep, loss in ((1, 0), (0.89, 0.02), (0.76, 0.2), (0.5, 0.9))
    ]
    tables = Tables(Graph((Node("conv", "Conv", layer), Node("resolution", WIDTH, tuple(sizes))), ()))
    assert menus_with_fewer_positions(tables, {"latency_ms": 7.9}, 10) == [[0, 1], [2]]
