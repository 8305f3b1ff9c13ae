"""The flags of `train` and `compare`, and the request that they make. Nothing heavy is imported, so --help is quick."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, NoReturn

from graphpress.errors import InputError
from graphpress.graph.budgets import EXAMPLES, FLAGS, parse_budget
from graphpress.models.config import NNMODES, PPOConfig
from graphpress.pipeline.request import Request
from graphpress.search.methods import METHODS, SearchConfig

COMMANDS = {
    "train": "Compress a model, or search a JSON graph, with the PPO agent.",
    "compare": "The same task with other search methods, alone or side by side.",
}
MINIMIZED = {"size": ("bytes",), "latency": ("latency_ms",)}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def _ranged(kind: type[float], least: float, most: float = 1e18, exclusive: bool = False) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most or (exclusive and value == least):
            bounds = f"{'above' if exclusive else 'from'} {least:g}" + f" up to {most:.10g}" * (most < 1e18)
            raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number {bounds}")
        return value

    return parse


def make_parser(command: str, prog: str) -> Parser:
    usage = "%(prog)s [--input MODEL.onnx --data SAMPLES.npz | --input GRAPH.json] [budgets] [options]"
    parser = Parser(prog, usage, COMMANDS[command] + " Without --input, runs a small example.", allow_abbrev=False)

    add = parser.add_argument_group("input").add_argument
    add("--input", type=Path, metavar="FILE", help="an ONNX model or a JSON graph")
    add(
        "--data",
        type=Path,
        metavar="NPZ",
        help="samples to calibrate on: an array per model input, and optionally labels",
    )
    add("--val", type=Path, metavar="NPZ", help="samples to choose between plans (default: a quarter of --data)")
    add("--test", type=Path, metavar="NPZ", help="samples to report on, once, at the end")

    add = parser.add_argument_group("budgets", "With none: --max-drop 1, or --max-size 0.25 for a graph.").add_argument
    for cost, flag in FLAGS.items():
        add(
            flag,
            dest=cost,
            metavar="LIMIT",
            help=f"a fraction of the original's, such as 0.25, or such as {EXAMPLES[cost]}",
        )
    add(
        "--max-drop",
        type=_ranged(float, 0, 100),
        metavar="POINTS",
        help="accuracy points; without labels, the per cent of top-1 answers changed, or of relative error",
    )
    add("--minimize", choices=MINIMIZED, help="what --max-drop alone lowers (default: both)")
    add("--threads", type=_ranged(int, 1, 1024), default=1, metavar="N", help="threads that latency is timed on (1)")

    add = parser.add_argument_group("run").add_argument
    if command == "compare":
        add("--method", nargs="+", action="extend", metavar="NAME", help=f"some of {', '.join(METHODS)}, or all (sa)")
    add(
        "--epochs",
        type=_ranged(int, 0),
        default=SearchConfig.epochs,
        metavar="N",
        help="plans scored per search (%(default)s)",
    )
    add(
        "--time-limit",
        type=_ranged(float, 0, exclusive=True),
        default=math.inf,
        metavar="S",
        help="seconds for the whole run",
    )
    add("--seed", type=_ranged(int, 0, 2**32 - 1), default=0, metavar="N", help="(%(default)s)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (runs/<date>-<name>)")
    add("--overwrite", action="store_true", help="replace an earlier run in that folder")
    add(
        *_spellings("log_interval"),
        type=_ranged(int, 1),
        default=Request.log_interval,
        metavar="N",
        help="plans per TensorBoard point (%(default)s)",
    )
    add("--quiet", action="store_true", help="no progress, TensorBoard events or policy file")
    add("--debug", action="store_true", help="print the graph, and tracebacks")
    _add_agent_flags(parser.add_argument_group("the PPO agent").add_argument)
    return parser


def _spellings(name: str) -> list[str]:
    return [
        f"--{spelling}" for spelling in dict.fromkeys([name, name.replace("_", "-"), name.replace("_", "-").lower()])
    ]


def _add_agent_flags(add: Callable[..., object]) -> None:
    """These have no default here, so that giving one to another method can be refused."""

    def flag(name: str, meaning: str, **options: Any) -> None:
        default = getattr(PPOConfig, name)
        shown = " ".join(map(str, default)) if isinstance(default, tuple) else default or "none"
        add(*_spellings(name), default=argparse.SUPPRESS, help=f"{meaning} ({shown})", **{"metavar": "X", **options})

    flag("nnmode", f"the encoder: {', '.join(NNMODES)}", choices=NNMODES, metavar="MODE")
    flag("model", "the policy.npz of an earlier run, to start from", type=_policy_path, metavar="FILE")
    flag("graph_feat_size", "width of a node's embedding, a multiple of 4", type=_ranged(int, 4, 4096))
    flag("emb_size", "width of the actor and the critic", type=_ranged(int, 1, 4096))
    flag("update_timestep", "episodes between updates", type=_ranged(int, 2, 10_000))
    flag("K_epochs", "gradient steps per update", type=_ranged(int, 1))
    flag("eps_clip", "clipping range", type=_ranged(float, 0, 1, exclusive=True))
    flag("gamma", "discount", type=_ranged(float, 0, 1))
    flag("lr", "learning rate", type=_ranged(float, 0, 1))
    flag("betas", "Adam's betas", type=_ranged(float, 0, 0.999999), nargs=2)
    flag("loss_entropy_c", "weight of the entropy bonus", type=_ranged(float, 0, 1e6))
    flag("loss_value_c", "weight of the value loss", type=_ranged(float, 0, 1e6))


def _policy_path(text: str) -> Path | None:
    return None if text.lower() == "none" else Path(text)


def make_request(arguments: argparse.Namespace, command_line: str) -> Request:
    """Without --input, the request's input is the empty path, which the example fills in."""
    given, methods = vars(arguments), _methods(arguments)
    agent = {item.name: given[item.name] for item in fields(PPOConfig) if item.name in given}
    if agent and "ppo" not in methods:
        raise InputError(
            f"--{next(iter(agent))} sets the PPO agent, which does not run. Add ppo to --method, or drop the flag."
        )
    if agent.get("graph_feat_size", 4) % 4:
        raise InputError("--graph_feat_size is shared among four attention heads. Give a multiple of 4.")
    budgets = {cost: parse_budget(cost, given[cost]) for cost in FLAGS if given[cost] is not None}
    if budgets and arguments.minimize:
        raise InputError(
            "--minimize goes with --max-drop alone: within other budgets the loss is minimised. Drop one or the other."
        )
    if not arguments.input and (arguments.data or arguments.val or arguments.test):
        raise InputError("Samples were given but no model. Add --input MODEL.onnx.")
    if "betas" in agent:
        agent["betas"] = tuple(agent["betas"])
    copied = ("data", "val", "test", "max_drop", "threads", "out", "overwrite", "log_interval", "quiet", "debug")
    return Request(
        arguments.input or Path(),
        budgets=budgets,
        minimize=MINIMIZED.get(arguments.minimize, Request.minimize),
        methods=methods,
        search=SearchConfig(arguments.epochs, arguments.seed, PPOConfig(**agent)),
        time_limit_s=arguments.time_limit,
        command=command_line,
        **{name: given[name] for name in copied},
    )


def _methods(arguments: argparse.Namespace) -> tuple[str, ...]:
    if "method" not in arguments:
        return ("ppo",)
    names = [name for words in arguments.method or ["sa"] for name in words.lower().split(",") if name]
    if not names or (set(names) - {*METHODS, "all"}):
        raise InputError(
            f"--method {' '.join(arguments.method)} is not known. Choose from {', '.join(METHODS)}, or all."
        )
    return tuple(METHODS if "all" in names else dict.fromkeys(names))
