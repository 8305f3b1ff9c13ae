"""The search methods by name. Each is imported when it is asked for, so that the command line starts quickly."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from graphpress.models.config import PPOConfig

if TYPE_CHECKING:
    from graphpress.envs.interface import Environment, Searcher


@dataclass(frozen=True)
class SearchConfig:
    epochs: int = 2000  # plans scored
    seed: int = 0
    ppo: PPOConfig = field(default_factory=PPOConfig)
    methods: tuple[str, ...] = ("ppo",)


def _ppo(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.models.ppo import PPO

    return PPO(env, config.seed, config.ppo)


def _annealing(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.annealing import Annealing

    return Annealing(env, config.seed, config.epochs)


def _cma(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.cma import CMA

    return CMA(env, config.seed, config.epochs)


def _random(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.random_search import RandomSearch

    return RandomSearch(env, config.seed)


def _uniform(env: Environment, config: SearchConfig) -> Searcher:
    from graphpress.baselines.uniform import Uniform

    return Uniform(env)


METHODS: dict[str, Callable[[Environment, SearchConfig], Searcher]] = {
    "ppo": _ppo,
    "sa": _annealing,
    "cma": _cma,
    "random": _random,
    "uniform": _uniform,
}
