"""How much the losses of cuts that multiply layers' work count, beside those of all other options."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import replace

from graphpress.envs.compression import CompressionEnv, NoPlanFits
from graphpress.graph.graph import Costs, Graph
from graphpress.graph.tables import LOSS, Tables
from graphpress.planning.trial import Trial

FIRST_WEIGHT = 0.5  # hopeful, so that such a plan is measured once before they are ruled out
WEIGHTS = (0.1, 4.0)
MINOR = 0.25  # of a plan's loss; a smaller part says little about the weight
# On ResNet-18, a resolution that is built loses 0.7 times what its probe does, and many small cuts twice their sum.
UNMEASURED_WEIGHT = 1 / 3
WORTH_MEASURING = 1.5  # times the least loss of all plans


def _work_cuts(graph: Graph) -> list[int]:
    return [index for index, node in enumerate(graph.nodes) if node.multiplies]


def weighted(graph: Graph, weight: float, only: Collection[int] = ()) -> Graph:
    nodes = list(graph.nodes)
    for index in only or _work_cuts(graph):
        options = tuple(replace(option, loss=weight * option.loss) for option in nodes[index].options)
        nodes[index] = replace(nodes[index], options=options)
    return replace(graph, nodes=tuple(nodes))


def menus_with_fewer_positions(tables: Tables, budgets: Costs, seconds: float) -> list[list[int]] | None:
    """All options, but only the most promising resolution or count of tokens. None if there is no such one.

    Its loss is one measurement, and its rivals' a sum of many. A run may have time for only one build, and so no chance
    to learn that such sums are too low.
    """
    graph = tables.graph
    menus = [list(range(len(node.options))) for node in graph.nodes]
    lowering = [
        (option.loss, index, number)
        for index in _work_cuts(graph)
        for number, option in enumerate(graph.nodes[index].options)
        if 0 < option.keep < 1 and len(menus[index]) > 1
    ]
    if not lowering:
        return None
    hopeful, seconds = weighted(graph, UNMEASURED_WEIGHT, {index for _, index, _ in lowering}), seconds / len(lowering)
    best, least = None, WORTH_MEASURING * least_loss(tables, budgets, seconds)
    # Each is tried by itself. At the prices of all together, one can look best that is too slow without further cuts.
    for own_loss, index, number in sorted(lowering):
        if UNMEASURED_WEIGHT * own_loss < least < math.inf:
            forced = [[number] if node == index else menu for node, menu in enumerate(menus)]
            if (loss := least_loss(Tables(hopeful.restricted(forced)), budgets, seconds)) < least:
                best, least = forced, loss
    return best


def least_loss(tables: Tables, budgets: Costs, seconds: float) -> float:
    """As predicted; infinite where no plan fits."""
    try:
        return CompressionEnv(tables, budgets, seconds=seconds).prices.level
    except NoPlanFits:
        return math.inf


def share_of_work_cuts(trial: Trial) -> float:
    """Of its predicted loss."""
    graph = trial.graph
    theirs = sum(graph.nodes[index].options[trial.plan[index]].loss for index in _work_cuts(graph))
    return min(theirs / float(trial.tables.totals(trial.plan)[LOSS]), 1.0) if theirs else 0.0


def fitted_weight(trials: Sequence[tuple[float, float, float]]) -> float:
    """From each trial's loss, its drop in any unit, and the part of that loss which these cuts cause.

    A trial with such cuts gives the weight at which it has the loss that the others would have at its drop.
    """
    plain = [(loss, drop) for loss, drop, part in trials if part < MINOR and loss > 0 and drop > 0]
    found = []
    for loss, drop, part in trials:
        if plain and part >= MINOR and loss > 0 and drop > 0:
            near_loss, near_drop = min(plain, key=lambda x: abs(math.log(x[1] / drop)))
            equal_loss = near_loss * drop / near_drop
            found.append(min(max(1 - (1 - equal_loss / loss) / part, WEIGHTS[0]), WEIGHTS[1]))
    return statistics.geometric_mean(found) if found else FIRST_WEIGHT
