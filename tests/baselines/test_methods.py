"""One contract for every search method."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphpress.baselines.config import DDPGConfig
from graphpress.baselines.ddpg import DDPG
from graphpress.envs.compression import CompressionEnv
from graphpress.envs.interface import Scores
from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.search.driver import run_search
from graphpress.search.methods import METHODS
from graphpress.search.options import SearchConfig
from tests.support.problems import budgets_around, fits, least_loss, pruning_graph, random_graph

SEARCHING = [name for name in METHODS if name != "uniform"]
SEEDED = [name for name in SEARCHING if name not in ("greedy", "exact")]


def environment(nodes=15, most_options=5, slack=1.0):
    tables = Tables(random_graph(1, nodes, most_options))
    budgets = budgets_around(tables, 1, slack=slack)
    return CompressionEnv(tables, budgets), budgets


def search(method, env, epochs=130, seed=0, **options):
    return run_search(METHODS[method](env, SearchConfig(epochs, seed)), env, epochs, **options)


@pytest.mark.parametrize("method", SEEDED)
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
    assert hurried.evaluations <= 100  # one batch
    assert fits(env.tables, hurried.plan, budgets)


@pytest.mark.parametrize("method", SEEDED)
def test_plans_that_score_nan_are_never_kept(method):
    env, _ = environment()
    honest, rng = env.score, np.random.default_rng(0)

    def score(plans):
        scores, broken = honest(plans), np.where(rng.random(len(plans)) < 0.3, np.nan, 0)
        return Scores(scores.loss + broken, scores.reward + broken, scores.figures)

    env.score = score
    found = search(method, env)
    assert found.loss == pytest.approx(honest(found.plan[None]).loss[0])


@pytest.mark.parametrize("method", ["ppo", "sa", "cma", "greedy", "prices", "es"])
@pytest.mark.slow
def test_searching_beats_uniform_and_random_plans(method):
    env, _ = environment(30, slack=1.1)
    assert search(method, env, 1000).loss < min(search(rival, env, 1000).loss for rival in ("uniform", "random"))


@pytest.mark.parametrize("method", SEARCHING)
def test_widths_and_a_predictor_whose_losses_interact(method):
    tables = Tables(pruning_graph(3, 6))
    budgets = budgets_around(tables, 3)

    def predictor(plans):
        return tables.totals(plans)[:, 0] * (1 + (plans > 0).mean(1))

    first, again = (search(method, CompressionEnv(tables, budgets, predictor), 110) for _ in range(2))
    assert fits(tables, first.plan, budgets)
    assert first.loss == again.loss == pytest.approx(predictor(first.plan[None])[0])


@settings(max_examples=30)
@given(st.integers(0, 10_000), st.sampled_from([random_graph, pruning_graph]))
def test_exact_equals_enumeration(seed, make):
    tables = Tables(make(seed, 4))
    budgets = budgets_around(tables, seed, slack=1.001)
    assert search("exact", CompressionEnv(tables, budgets)).loss == pytest.approx(least_loss(tables, budgets), rel=2e-4)


def test_ppo_learns_what_the_tables_miss():
    options = Option("a", 1.0, {"bytes": 1}), Option("b", 1.2, {"bytes": 1})
    tables = Tables(Graph(tuple(Node(f"n{index}", "Conv", options) for index in range(6)), ()))

    def predictor(plans):  # the first two nodes must not both take the option that the tables prefer
        return tables.totals(plans)[:, 0] + 3 * (plans[:, :2] == 0).all(1)

    env = CompressionEnv(tables, {"bytes": 6}, predictor)
    agent = METHODS["ppo-cold"](env, SearchConfig())
    assert predictor(agent.ask(1)) == 9
    run_search(agent, env, 2000)
    agent.move_to(env)  # it forgets its best plan, so this too is the policy's own episode from nothing
    assert predictor(agent.ask(1)) < 6.5


def test_ppo_tries_an_option_that_the_tables_all_but_rule_out():
    env, budgets = environment(10)
    tables, node, favourite = env.tables, env.order[0], search("ppo-cold", env, 0).plan

    def predictor(plans):
        return tables.totals(plans)[:, 0] + 1000 * (plans[:, node] == favourite[node])

    assert search("ppo-cold", CompressionEnv(tables, budgets, predictor), 300).loss < 1000


def test_ddpg_heats_up_without_learning_then_improves_as_its_noise_decays():
    env, log = environment(6)[0], []
    agent = DDPG(env, 0, DDPGConfig(heat_up=60, noise=0.5, noise_decay=0.99, actor_lr=1e-3))
    run_search(agent, env, 500, listener=lambda _, scalars: log.append(scalars))
    assert ["ddpg/noise" in scalars for scalars in log[:4]] == [False, False, False, True]
    assert log[3]["ddpg/noise"] == pytest.approx(0.5 * 0.99**20)
    assert log[-1]["batch/loss"] < min(scalars["batch/loss"] for scalars in log[:3])
