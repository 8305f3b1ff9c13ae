"""Widths that multiply the figures of whole layers, as a resolution or a dropped block does."""

import json
from dataclasses import replace

import numpy as np
import pytest

from graphpress.envs.compression import CompressionEnv
from graphpress.envs.integer_program import solve
from graphpress.envs.pricing import cheapest_plans
from graphpress.errors import InputError
from graphpress.graph import tables as tables_module
from graphpress.graph.graph import WIDTH, Node, Option
from graphpress.graph.json_form import graph_from, graph_text
from graphpress.graph.tables import LOSS, Tables
from tests.support.problems import all_plans, budgets_around, fits, least_loss, pruning_graph


def multiplied_graph(seed, layers=4):
    """With a block of two layers, a resolution for all, and a width of channels that also has a factor."""
    graph, rng = pruning_graph(seed, layers), np.random.default_rng(seed)
    ids, free = [node.id for node in graph.nodes[:layers]], dict.fromkeys(graph.costs, 0.0)
    nothing = dict.fromkeys(("loss", *graph.costs), 0.0)
    block = Option("all", 0, free), Option("none", 0.3, free, keep=0, multiplies=dict.fromkeys(ids[:2], nothing))
    sizes = [
        Option(
            f"size{n}", 0.1 * n, free, multiplies={x: {"latency_ms": rng.uniform(0.5, 1), "macs": 0.7**n} for x in ids}
        )
        for n in (1, 2)
    ]
    *others, width = graph.nodes
    last = replace(width.options[-1], multiplies=dict.fromkeys(ids, {"macs": 0.9}))  # noqa: RUF024
    width = replace(width, options=(*width.options[:-1], last))
    more = Node("block", WIDTH, block), Node("size", WIDTH, (Option("full", 0, free), *sizes))
    return replace(graph, nodes=(*others, width, *more))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("few_numbers", [0, tables_module.FEW_NUMBERS])
def test_totals_and_single_changes_equal_a_plain_product(seed, few_numbers, monkeypatch):
    monkeypatch.setattr(tables_module, "FEW_NUMBERS", few_numbers)
    graph = multiplied_graph(seed)
    tables = Tables(graph)
    bare = [replace(x, options=tuple(replace(o, multiplies={}) for o in x.options)) for x in graph.nodes]
    without = replace(graph, nodes=tuple(bare))
    for plan in np.random.default_rng(seed).integers(tables.counts, size=(8, len(tables.counts))):
        chosen = [node.options[n] for node, n in zip(graph.nodes, plan, strict=True)]
        expected = Tables(without).totals(plan)
        for index, node in enumerate(graph.nodes):
            figures = {"loss": chosen[index].loss} | without.costs_of(index, plan)
            for key, amount in figures.items():
                factor = np.prod([option.multiplies.get(node.id, {}).get(key, 1) for option in chosen])
                expected[tables.columns.get(key, LOSS)] += amount * (factor - 1)
                assert key == "loss" or graph.costs_of(index, plan)[key] == pytest.approx(amount * factor)
        np.testing.assert_allclose(tables.totals(plan), expected, atol=1e-6)
        for node, count in enumerate(tables.counts):
            changed = np.where(np.arange(len(plan)) == node, np.arange(count)[:, None], plan)
            local = tables.local(node, plan)
            np.testing.assert_allclose(local - local[plan[node]], tables.totals(changed) - expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_masks_keep_the_budgets_and_solvers_find_the_optimum(seed):
    tables, rng = Tables(multiplied_graph(seed, 3)), np.random.default_rng(seed)
    budgets = budgets_around(tables, seed, ["latency_ms", "macs"])
    env = CompressionEnv(tables, budgets)
    assert fits(tables, env.decode(rng.random((24, len(tables.counts), tables.counts.max()))), budgets).all()
    best = solve(tables, env.limits, 20, 1.0).plan
    assert tables.totals(best)[LOSS] == pytest.approx(least_loss(tables, budgets), rel=1e-3)
    values = tables.totals(all_plans(tables)) @ env.prices.weights
    cheapest = cheapest_plans(tables, env.prices.weights[None])[0]
    assert tables.totals(cheapest) @ env.prices.weights == pytest.approx(values.min())


def test_it_is_written_as_version_3_and_read_back():
    graph = multiplied_graph(0)
    document = json.loads(graph_text(graph))
    assert (document["format_version"], json.loads(graph_text(pruning_graph(0)))["format_version"]) == (3, 1)
    assert graph_from(document, "graph.json").nodes == graph.nodes


@pytest.mark.parametrize(
    ("node", "multiplies", "message"),
    [
        (0, {"LAYER": {"macs": 0.5}}, "only to a node whose op"),
        (-1, {"absent": {"macs": 0.5}}, "which is no layer"),
        (-1, {"block": {"macs": 0.5}}, "which is no layer"),
        (-1, {"LAYER": {"latency": 0.5}}, "neither 'loss' nor a cost"),
        (-1, {"LAYER": {"macs": -1}}, "0 or more"),
        (-1, {"LAYER": {"macs": 1e20}}, "a factor above"),
        (-1, {"LAYER": 0.5}, "multiplies"),
    ],
)
def test_a_wrong_factor_is_refused(node, multiplies, message):
    document = json.loads(graph_text(multiplied_graph(0)))
    first = document["nodes"][0]["id"]
    document["nodes"][node]["options"][0]["multiplies"] = {k.replace("LAYER", first): x for k, x in multiplies.items()}
    with pytest.raises(InputError, match=message):
        graph_from(document, "graph.json")
