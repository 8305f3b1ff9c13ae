"""One contract for every search method."""

import numpy as np
import pytest
from problems import budgets_around, fits, random_graph

from graphpress.envs.compression import CompressionEnv
from graphpress.envs.interface import Scores
from graphpress.graph.tables import Tables
from graphpress.search.driver import run_search
from graphpress.search.methods import METHODS, SearchConfig

SEARCHING = [name for name in METHODS if name != "uniform"]


def environment(nodes=15, most_options=5, slack=1.0):
    tables = Tables(random_graph(1, nodes, most_options))
    budgets = budgets_around(tables, 1, slack=slack)
    return CompressionEnv(tables, budgets), budgets


def search(method, env, epochs=130, seed=0, **options):
    return run_search(METHODS[method](env, SearchConfig(epochs, seed)), env, epochs, **options)


@pytest.mark.parametrize("method", SEARCHING)
def test_the_same_seed_gives_the_same_search_within_the_budgets(method):
    env, budgets = environment()
    logs = [[], [], []]
    runs = [
        search(method, env, seed=s, listener=lambda *x, log=log: log.append(x))
        for s, log in zip((0, 0, 1), logs, strict=True)
    ]
    assert logs[0] == logs[1] != logs[2]
    assert all(fits(env.tables, run.plan, budgets) and run.evaluations == 130 for run in runs)
    assert {"best/loss", "best/bytes", "best/latency_ms", "batch/reward"} <= logs[0][-1][1].keys()


@pytest.mark.parametrize("method", METHODS)
def test_a_single_choice_is_returned(method):
    assert search(method, environment(3, most_options=1)[0]).plan.tolist() == [0, 0, 0]


@pytest.mark.parametrize("method", SEARCHING)
def test_no_time_and_no_epochs_still_give_a_plan(method):
    env, budgets = environment()
    assert search(method, env, epochs=0).evaluations == 1
    hurried = search(method, env, epochs=10**6, seconds=0)
    assert hurried.evaluations < 100
    assert fits(env.tables, hurried.plan, budgets)


@pytest.mark.parametrize("method", SEARCHING)
def test_plans_that_score_nan_are_never_kept(method):
    env, _ = environment()
    honest, rng = env.score, np.random.default_rng(0)

    def score(plans):
        scores, broken = honest(plans), np.where(rng.random(len(plans)) < 0.3, np.nan, 0)
        return Scores(scores.loss + broken, scores.reward + broken, scores.costs)

    env.score = score
    found = search(method, env)
    assert found.loss == pytest.approx(honest(found.plan[None]).loss[0])


@pytest.mark.parametrize("method", ["ppo", "sa", "cma"])
def test_searching_beats_uniform_and_random_plans(method):
    env, _ = environment(30, slack=1.1)
    assert search(method, env, 1000).loss < min(search(rival, env, 1000).loss for rival in ("uniform", "random"))
