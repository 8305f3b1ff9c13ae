"""The parameters of each method, which --param sets. This module imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

EXACT_TIME = "Its time is the lesser of --param exact.seconds and its share of --time-limit."


def _number(default: float, least: float, most: float = 1e9) -> Any:
    return field(default=default, metadata={"range": (least, most)})


def _choice(*choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class AnnealingConfig:
    first_temperature: float = _number(0.03, 1e-9)  # as a share of the mean loss per node
    last_temperature: float = _number(0.001, 1e-9)
    changes: int = _number(4, 1, 1000)  # the most nodes that one move changes
    shortlist: int = _number(3, 1, 32)  # of allowed moves; the one that leaves least of the budget unspent is scored
    batch: int = _number(1, 1, 10_000)  # moves scored together; the best of them is the candidate


@dataclass(frozen=True)
class NevergradConfig:
    step: float = _number(0.4, 1e-6, 100)  # the first step size, in rungs
    rank_step: float = _number(0.3, 1e-6, 100)  # and in ranks within a rung
    population: int = _number(20, 4, 10_000)


@dataclass(frozen=True)
class GreedyConfig:
    batch: int = _number(10, 1, 10_000)  # swaps scored before the best of them is taken


@dataclass(frozen=True)
class PricesConfig:
    population: int = _number(100, 4, 10_000)
    spread: float = _number(0.3, 1e-6, 10)  # of the logarithm of a price, at first


@dataclass(frozen=True)
class ExactConfig:
    seconds: float = _number(60.0, 0)


@dataclass(frozen=True)
class DDPGConfig:
    heat_up: int = _number(100, 0)  # episodes of random actions, without learning
    noise: float = _number(0.15, 0, 10)
    noise_decay: float = _number(0.999, 0, 1)  # per episode after the heat-up
    width: int = _number(64, 1, 4096)  # of the hidden layers
    updates: int = _number(1, 1)  # per episode
    actor_lr: float = _number(3e-4, 0, 1)
    critic_lr: float = _number(1e-3, 0, 1)


@dataclass(frozen=True)
class ESConfig:
    estimator: str = _choice("antithetic", "forward")
    directions: int = _number(25, 1, 10_000)  # per step
    top: int = _number(0, 0)  # directions kept; 0 is all
    sigma: float = _number(0.1, 1e-9, 100)
    normalize: str = _choice("yes", "no")
    optimizer: str = _choice("adam", "momentum")
    lr: float = _number(0.02, 0, 100)
    momentum: float = _number(0.9, 0, 0.999)  # also Adam's first beta
    checkpoints: str = ""  # a folder for iteration<step>.npz and best.npz
    start_step: int = _number(0, 0)  # go on from this step's checkpoint


CONFIGS: dict[str, Any] = {
    "sa": AnnealingConfig,
    "cma": NevergradConfig,
    "ng": NevergradConfig,
    "greedy": GreedyConfig,
    "prices": PricesConfig,
    "exact": ExactConfig,
    "ddpg": DDPGConfig,
    "es": ESConfig,
}

# Placement plays a batch of plans in little more time than one, and its losses move in whole cycles.
PLACEMENT_DEFAULTS: dict[str, dict[str, Any]] = {
    "sa": {"batch": 25, "first_temperature": 3.0, "last_temperature": 0.3, "changes": 6},
    "cma": {"population": 50},
    "ng": {"population": 50},
    "greedy": {"batch": 50},
}
