"""How much the losses of cuts that multiply layers' work count under a floor, beside those of all other options."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from graphpress.graph.graph import Graph
from graphpress.graph.tables import LOSS
from graphpress.planning.trial import Trial

FIRST_WEIGHT = 0.5  # hopeful, so that such a plan is measured once before they are ruled out
WEIGHTS = (0.1, 4.0)
MINOR = 0.25  # of a plan's loss; a smaller part says little about the weight


def _work_cuts(graph: Graph) -> list[int]:
    return [index for index, node in enumerate(graph.nodes) if node.multiplies]


def weighted(graph: Graph, weight: float) -> Graph:
    nodes = list(graph.nodes)
    for index in _work_cuts(graph):
        options = tuple(replace(option, loss=weight * option.loss) for option in nodes[index].options)
        nodes[index] = replace(nodes[index], options=options)
    return replace(graph, nodes=tuple(nodes))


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
