"""The search methods by name. Each is imported when it is asked for, so that the command line starts quickly."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from graphpress.baselines.config import CONFIGS, PLACEMENT_DEFAULTS
from graphpress.models.config import NNMODES, PPOConfig
from graphpress.util.plugins import is_plugin, load_plugin
from graphpress.workers.executor import IN_PROCESS, Executor

if TYPE_CHECKING:
    from graphpress.envs.interface import Environment, Searcher

NEVERGRAD = "ng:"
COMPRESSION_ONLY = ("uniform", "prices")


@dataclass(frozen=True)
class SearchConfig:
    epochs: int = 2000  # plans scored
    seed: int = 0
    ppo: PPOConfig = field(default_factory=PPOConfig)
    methods: tuple[str, ...] = ("ppo",)
    params: dict[str, dict[str, Any]] = field(default_factory=dict)  # by key of CONFIGS, what differs from the default
    reward: str | None = None
    seeds: int | None = None  # of a comparison run
    seconds: float = math.inf  # of one search; the driver enforces it, but cannot interrupt a solver
    executor: Executor | None = None  # for the perturbations of es

    def of(self, method: str) -> Any:
        return CONFIGS[method](**self.params.get(method, {}))


def for_placement(config: SearchConfig) -> SearchConfig:
    """With the parameters that suit placement, where the user has set none."""
    params = {name: PLACEMENT_DEFAULTS.get(name, {}) | config.params.get(name, {}) for name in CONFIGS}
    return replace(config, params={name: values for name, values in params.items() if values})


def _ppo(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.models.ppo import PPO

    return PPO(env, config.seed, config.ppo)


def _cold_ppo(env: Environment, config: SearchConfig, nnmode: str = "") -> Searcher:
    cold = replace(config.ppo, nnmode=nnmode or config.ppo.nnmode, model=None, pretrained=False)
    return _ppo(env, replace(config, ppo=cold))


def _annealing(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.annealing import Annealing

    return Annealing(env, config.seed, config.epochs, config.of("sa"))


def _black_box(env: Environment, config: SearchConfig, name: str = "") -> Searcher:
    from graphpress.baselines.black_box import BlackBox

    return BlackBox(env, config.seed, config.epochs, config.of("ng" if name else "cma"), name)


def _random(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.random_search import RandomSearch

    return RandomSearch(env, config.seed)


def _uniform(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.uniform import Uniform

    return Uniform(env)


def _greedy(env: Any, config: SearchConfig) -> Searcher:
    from graphpress.baselines.descent import Descent
    from graphpress.baselines.greedy import Greedy
    from graphpress.envs.placement import PlacementEnv

    return (Descent if isinstance(env, PlacementEnv) else Greedy)(env, config.of("greedy"))


def _prices(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.prices import TunedPrices

    return TunedPrices(env, config.seed, config.of("prices"))


def _exact(env: Any, config: SearchConfig) -> Searcher:
    from graphpress.baselines.exact import Exact
    from graphpress.baselines.exact_placement import ExactPlacement
    from graphpress.envs.placement import PlacementEnv

    seconds = min(config.seconds, config.of("exact").seconds)
    return ExactPlacement(env, config.seed, seconds) if isinstance(env, PlacementEnv) else Exact(env, seconds)


def _ddpg(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.ddpg import DDPG

    return DDPG(env, config.seed, config.of("ddpg"))


def _es(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.evolution import EvolutionStrategies

    return EvolutionStrategies(env, config.seed, config.of("es"), config.ppo, config.executor or IN_PROCESS)


METHODS: dict[str, Callable[[Environment, SearchConfig], Searcher]] = {
    "ppo": _ppo,
    "ppo-cold": _cold_ppo,
    "sa": _annealing,
    "cma": _black_box,
    "random": _random,
    "uniform": _uniform,
    "greedy": _greedy,
    "prices": _prices,
    "exact": _exact,
    "ddpg": _ddpg,
    "es": _es,
}


def find_method(name: str) -> Callable[[Environment, SearchConfig], Searcher]:
    """Beyond METHODS: an nnmode (cold PPO with it), ng:<a nevergrad optimiser>, or file.py:Class."""
    if is_plugin(name):
        plugin = load_plugin(name)
        return lambda env, config: plugin(env, config.seed)
    if name.startswith(NEVERGRAD):
        from graphpress.baselines.black_box import find_optimiser

        find_optimiser(name.removeprefix(NEVERGRAD))  # a wrong name fails now, not after the profiling
        return partial(_black_box, name=name.removeprefix(NEVERGRAD))
    return partial(_cold_ppo, nnmode=name) if name in NNMODES else METHODS[name]
