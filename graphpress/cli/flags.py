"""The flags of `train` and `compare`, and the request that they make. Nothing heavy is imported, so --help is quick."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from graphpress.cli.data_flags import add_data_flags, data_options
from graphpress.cli.parsing import Parser, ranged, spellings
from graphpress.cli.placement_flags import add_placement_flags
from graphpress.cli.search_flags import add_search_flags, search_config
from graphpress.cli.task_flags import (
    SAMPLE_FORMATS,
    add_budget_flags,
    add_deployment_flags,
    add_metric_flag,
    add_trust_flag,
    budgets_of,
    deployment_of,
)
from graphpress.errors import InputError
from graphpress.graph.budgets import parse_budget
from graphpress.models.config import PPOConfig
from graphpress.pipeline.request import PREDICTORS, RANKINGS, TECHNIQUES, Pin, Request
from graphpress.search.methods import SearchConfig

COMMANDS = {
    "train": "Compress a model, or search a JSON graph, with the PPO agent.",
    "compare": "The same task with other search methods, alone or side by side.",
}
MINIMIZED = {"size": ("bytes",), "latency": ("latency_ms",)}


def make_parser(command: str, prog: str) -> Parser:
    usage = "%(prog)s [--input MODEL --data SAMPLES | --input GRAPH.json] [budgets] [options]"
    parser = Parser(prog, usage, COMMANDS[command] + " Without --input, runs a small example.", allow_abbrev=False)

    add = parser.add_argument_group("input").add_argument
    add(
        "--input",
        type=Path,
        metavar="MODEL",
        help="an ONNX or torch.export file, a Hugging Face name or folder, a JSON graph, or a folder of graphs",
    )
    add("--data", type=Path, metavar="SAMPLES", help=f"to calibrate on: {SAMPLE_FORMATS}")
    add("--val", type=Path, metavar="SAMPLES", help="to choose between plans (default: a quarter of --data)")
    add("--test", type=Path, metavar="SAMPLES", help="to report on, once, at the end")
    add_metric_flag(add)
    add_trust_flag(add)

    add = parser.add_argument_group("budgets", "With none: --max-drop 1, or --max-size 0.25 without data.").add_argument
    add_budget_flags(add)
    add("--minimize", choices=MINIMIZED, help="what --max-drop alone lowers (default: both)")

    add_deployment_flags(parser.add_argument_group("where the model will run").add_argument)
    _add_technique_flags(parser.add_argument_group("techniques").add_argument)

    add = parser.add_argument_group("run").add_argument
    add(
        "--time-limit",
        type=ranged(float, 0, exclusive=True),
        default=math.inf,
        metavar="S",
        help="seconds for the whole run",
    )
    add("--device", type=_device, default=Request.device, help="cuda or cuda:N does torch's work on a GPU (cpu)")
    add("--workers", type=ranged(int, 1, 4096), metavar="N", help="processes for probes, measurements and comparisons")
    add("--ray", metavar="ADDRESS", help="put those workers on a Ray cluster")
    add("--pareto", type=ranged(int, 1, 50), default=0, metavar="N", help="also write up to N models along the front")
    add("--plan", type=Path, metavar="FILE", help="rebuild the model of a plan.json, without a search")
    add("--out", type=Path, metavar="DIR", help="the run's folder (runs/<date>-<name>)")
    add("--overwrite", action="store_true", help="replace an earlier run in that folder")
    add("--resume", metavar="DIR", help="continue a run that was interrupted or killed")
    add(
        "--cache-size",
        dest="cache_bytes",
        type=_cache_size,
        default=Request.cache_bytes,
        metavar="SIZE",
        help="of the cache of profiles; 0 turns it off (10GB)",
    )
    add(
        *spellings("log_interval"),
        type=ranged(int, 1),
        default=Request.log_interval,
        metavar="N",
        help="plans per TensorBoard point (%(default)s)",
    )
    add("--quiet", action="store_true", help="no progress, TensorBoard events or policy file")
    add("--debug", action="store_true", help="print the graph, and tracebacks")
    add_data_flags(parser)
    add_search_flags(parser, command)
    add_placement_flags(parser)
    return parser


def _add_technique_flags(add: Callable[..., object]) -> None:
    add(
        "--techniques",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"some of {', '.join(TECHNIQUES)}, or all (precision, and the others where the budgets need them)",
    )
    pins = {"dest": "pins", "action": "append", "default": []}
    add(
        "--keep",
        type=lambda text: Pin(text, None),
        metavar="PATTERN",
        help="leave the matching layers as they are",
        **pins,
    )
    add("--set", type=_pin, metavar="PATTERN=SETTING", help="pin layers or widths, as in '*head*=w8'", **pins)
    add(
        "--prune-range",
        type=ranged(float, 0, 1),
        nargs=2,
        default=Request.prune_range,
        metavar=("LEAST", "MOST"),
        help="the share of a width to remove (0 0.95)",
    )
    add("--ranking", choices=RANKINGS, default=RANKINGS[0], help="which channels go first (%(default)s)")
    add(
        "--finetune-epochs",
        type=ranged(float, 0, 1e6),
        default=0.0,
        metavar="N",
        help="distil the original into the result, for N passes over --data; needs no labels (0)",
    )
    add(
        "--trial-finetune-epochs",
        type=ranged(float, 0, 1e6),
        default=0.0,
        metavar="N",
        help="the same for every plan, before it is measured (0)",
    )
    add(
        "--predictor",
        type=str.lower,
        choices=PREDICTORS,
        default=PREDICTORS[0],
        help="how the search scores a plan: a sum of losses, a sum of output changes, or by building it (%(default)s)",
    )


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is none of cpu, cuda and cuda:N")
    return text.lower()


def _cache_size(text: str) -> float:
    with suppress(InputError):
        if not (size := parse_budget("bytes", text)).relative:
            return size.amount
    if text.strip().lower() not in ("0", "0b", "0gb"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a size such as 10GB nor 0")
    return 0.0


def _pin(text: str) -> Pin:
    pattern, _, setting = text.rpartition("=")
    if not pattern or not setting.strip():
        raise argparse.ArgumentTypeError(f"{text!r} is not PATTERN=SETTING")
    return Pin(pattern, setting.strip().lower())


def _techniques(words: list[str] | None) -> frozenset[str] | None:
    names = frozenset(name for word in words or () for name in word.lower().replace("_", "-").split(",") if name)
    if unknown := names - {*TECHNIQUES, "all"}:
        raise InputError(f"--techniques {min(unknown)} is not known. Choose from {', '.join(TECHNIQUES)}, or all.")
    return frozenset(TECHNIQUES) if "all" in names else names or None


def _refuse_idle_flags(request: Request) -> None:
    """A flag that would do nothing is refused, not ignored."""
    pruning = {
        "--prune-range": request.prune_range != Request.prune_range,
        "--ranking": request.ranking != Request.ranking,
    }
    searching = {"--techniques": request.techniques, "--pareto": request.pareto, **pruning}
    searching |= {
        "--predictor": request.predictor != Request.predictor,
        "--minimize": request.minimize != Request.minimize,
        "A flag of the search methods": replace(request.search, seed=0, ppo=SearchConfig().ppo) != SearchConfig()
        or replace(request.search.ppo, pretrained=False) != PPOConfig(pretrained=False),
    }
    if request.plan and (flag := next(filter(searching.get, searching), None)):
        raise InputError(f"{flag} steers a search, and --plan replaces the search. Drop one of them.")
    cuts = any((pin.setting or "").startswith("keep") for pin in request.pins)
    if "pruning" not in (request.techniques or TECHNIQUES) and not cuts and any(pruning.values()):
        raise InputError(f"{next(filter(pruning.get, pruning))} needs pruning among --techniques. Add it there.")
    if request.budgets and request.minimize != Request.minimize and not request.pareto:
        raise InputError("--minimize goes with --max-drop alone: within other budgets, the loss is minimised. Drop it.")
    if request.deployment.latency_table and request.threads > 1:
        raise InputError("--latency-table has its own number of threads. Give --threads to time_probes.py instead.")
    if request.prune_range[0] > request.prune_range[1]:
        raise InputError("--prune-range takes the least share first, then the most. Swap them.")


def make_request(arguments: argparse.Namespace, command_line: str) -> Request:
    """Without --input, the request's input is the empty path, which the example fills in."""
    given = vars(arguments)
    if not arguments.input and (arguments.data or arguments.val or arguments.test):
        raise InputError("Samples were given but no model. Add --input MODEL.onnx.")
    copied: tuple[str, ...] = ("data", "val", "test", "max_drop", "threads", "ranking", "predictor", "pareto", "plan")
    copied += ("out", "overwrite", "log_interval", "quiet", "debug", "metric", "trust_input", "cache_bytes")
    copied += ("finetune_epochs", "trial_finetune_epochs", "device", "workers", "ray")
    request = Request(
        arguments.input or Path(),
        data_options=data_options(arguments),
        budgets=budgets_of(arguments),
        deployment=deployment_of(arguments),
        minimize=MINIMIZED.get(arguments.minimize, Request.minimize),
        search=search_config(arguments),
        techniques=_techniques(arguments.techniques),
        pins=tuple(arguments.pins),
        prune_range=tuple(arguments.prune_range),
        time_limit_s=arguments.time_limit,
        command=command_line,
        **{name: given[name] for name in copied},
    )
    _refuse_idle_flags(request)
    return request
