"""The flags that choose and set the search methods."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from graphpress.cli.parsing import ranged, spellings
from graphpress.errors import InputError
from graphpress.models.config import NNMODES, PPOConfig
from graphpress.search.methods import METHODS, SearchConfig


def add_search_flags(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("search").add_argument
    if command == "compare":
        add("--method", nargs="+", action="extend", metavar="NAME", help=f"some of {', '.join(METHODS)}, or all (sa)")
    add(
        "--epochs",
        type=ranged(int, 0),
        default=SearchConfig.epochs,
        metavar="N",
        help="plans scored per search (%(default)s)",
    )
    add("--seed", type=ranged(int, 0, 2**32 - 1), default=0, metavar="N", help="(%(default)s)")
    _add_agent_flags(parser.add_argument_group("the PPO agent").add_argument)


def _add_agent_flags(add: Callable[..., object]) -> None:
    """These have no default here, so that giving one to another method can be refused."""

    def flag(name: str, meaning: str, **options: Any) -> None:
        default = getattr(PPOConfig, name)
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default or "none"
        add(*spellings(name), default=argparse.SUPPRESS, help=f"{meaning} ({shown})", **{"metavar": "X", **options})

    flag("nnmode", f"the encoder: {', '.join(NNMODES)}", choices=NNMODES, metavar="MODE")
    flag("model", "the policy.npz of an earlier run, to start from", type=_policy_path, metavar="FILE")
    flag("graph_feat_size", "width of a node's embedding, a multiple of 4", type=ranged(int, 4, 4096))
    flag("emb_size", "width of the actor and the critic", type=ranged(int, 1, 4096))
    flag("update_timestep", "episodes between updates", type=ranged(int, 2, 10_000))
    flag("K_epochs", "gradient steps per update", type=ranged(int, 1))
    flag("eps_clip", "clipping range", type=ranged(float, 0, 1, exclusive=True))
    flag("gamma", "discount", type=ranged(float, 0, 1))
    flag("lr", "learning rate", type=ranged(float, 0, 1))
    flag("betas", "Adam's betas", type=ranged(float, 0, 0.999999), nargs=2)
    flag("loss_entropy_c", "weight of the entropy bonus", type=ranged(float, 0, 1e6))
    flag("loss_value_c", "weight of the value loss", type=ranged(float, 0, 1e6))


def _policy_path(text: str) -> Path | None:
    return None if text.lower() == "none" else Path(text)


def search_config(arguments: argparse.Namespace) -> SearchConfig:
    given, methods = vars(arguments), _methods(arguments)
    agent = {item.name: given[item.name] for item in fields(PPOConfig) if item.name in given}
    if agent and "ppo" not in methods:
        raise InputError(
            f"--{next(iter(agent))} sets the PPO agent, which does not run. Add ppo to --method, or drop the flag."
        )
    if agent.get("graph_feat_size", 4) % 4:
        raise InputError("--graph_feat_size is shared among four attention heads. Give a multiple of 4.")
    if "betas" in agent:
        agent["betas"] = tuple(agent["betas"])
    return SearchConfig(arguments.epochs, arguments.seed, PPOConfig(**agent), methods)


def _methods(arguments: argparse.Namespace) -> tuple[str, ...]:
    if "method" not in arguments:
        return ("ppo",)
    names = [name for words in arguments.method or ["sa"] for name in words.lower().split(",") if name]
    if not names or (set(names) - {*METHODS, "all"}):
        raise InputError(
            f"--method {' '.join(arguments.method)} is not known. Choose from {', '.join(METHODS)}, or all."
        )
    return tuple(METHODS if "all" in names else dict.fromkeys(names))
