"""How the rounds towards a quality choose their next aim."""

from types import SimpleNamespace

import numpy as np
import pytest

from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.metrics.quality import Bound, Estimate, Quality
from graphpress.planning.trial import Measurement, Trial
from graphpress.planning.within_drop import ROUNDS, WithinDrop

TABLES = Tables(Graph((Node("n", "Conv", (Option("w7", 0.01, {"bytes": 1}),)),), ()))


def trial(loss, drop):
    figures = Estimate(loss, loss, loss), "points", Estimate(drop, drop, drop), Bound(drop, drop)
    quality = Quality(75, "ranking", "error", *figures, False, ("y",), drop)
    return Trial("any", 1, TABLES, {}, np.zeros(1, int), measured=Measurement({"bytes": 1}, quality))


@pytest.mark.parametrize("max_drop", [None, 1.0])
def test_a_drop_that_stays_just_above_the_limit_does_not_use_up_the_rounds(max_drop):
    """As that of a reranker does, whose irrelevant passages are all but tied."""
    goal, rounds = WithinDrop({}, {}, max_drop, minimize=("bytes",)), SimpleNamespace(tables=TABLES, trials=[])
    loss = 1e-3
    for _ in range(ROUNDS - 1):
        rounds.trials.append(trial(loss, 1.1 if loss > 2e-5 else 0.9))
        loss = goal._next_loss(rounds, loss)
    assert goal._accepted(rounds)
