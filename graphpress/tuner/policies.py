"""The reference policies. Each plays up to the point of submitting."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial

from graphpress.envs.compression import CompressionEnv
from graphpress.search.driver import run_search
from graphpress.search.methods import SearchConfig, find_method
from graphpress.tuner.heuristic import play_heuristic
from graphpress.tuner.player import Player
from graphpress.tuner.reward import reward_items
from graphpress.tuner.uniform import uniform_plans
from graphpress.util.parallel import single_threaded_torch

RANDOM_SPARSITIES = ("NONE", "NONE", "NONE", "10%", "LOW", "MEDIUM")


def _random(player: Player) -> None:
    model, choose = player.scenario.model, random.Random(player.scenario.seed).choice
    for block, run in model.layers.blocks.items():
        player.call("quantize_layer", block, choose(model.menu.listed or ["FP32"]))
        if model.layers.own_widths(run) and (sparsity := choose(RANDOM_SPARSITIES)) != "NONE":
            player.call("prune_layer", block, sparsity)


def _uniform(player: Player) -> None:
    """The best of all uniform plans, chosen with the graph in view."""
    model = player.scenario.model
    plans = uniform_plans(model)
    rewards = [sum(reward_items(player.scenario, model.figures_of(x)).values()) for x in model.totals(plans)]
    player.enter(plans[rewards.index(max(rewards))])


def _searched(method: str, player: Player) -> None:
    """The least loss within the cost limits is also the most reward, so the search methods run as they always do."""
    scenario = player.scenario
    env, config = CompressionEnv(scenario.model.tables, scenario.limits.costs), SearchConfig(seed=scenario.seed)
    with single_threaded_torch():
        found = run_search(searcher := find_method(method)(env, config), env, config.epochs)
    assert found.plan is not None
    player.remarks += [remark.partition(". ")[0].rstrip(".") + "." for remark in getattr(searcher, "remarks", ())]
    player.enter(found.plan)


POLICIES: dict[str, Callable[[Player], None]] = {
    "nothing": lambda player: None,
    "random": _random,
    "uniform": _uniform,
    "heuristic": play_heuristic,
    "ppo": partial(_searched, "ppo"),
    "exact": partial(_searched, "exact"),
}
