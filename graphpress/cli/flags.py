"""The flags of `train` and `compare`, and the request that they make. Nothing heavy is imported, so --help is quick."""

from __future__ import annotations

import argparse
import math
from pathlib import Path

from graphpress.cli.parsing import Parser, ranged, spellings
from graphpress.cli.search_flags import add_search_flags, search_config
from graphpress.errors import InputError
from graphpress.graph.budgets import EXAMPLES, FLAGS, parse_budget
from graphpress.pipeline.request import Request

COMMANDS = {
    "train": "Compress a model, or search a JSON graph, with the PPO agent.",
    "compare": "The same task with other search methods, alone or side by side.",
}
MINIMIZED = {"size": ("bytes",), "latency": ("latency_ms",)}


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
        type=ranged(float, 0, 100),
        metavar="POINTS",
        help="accuracy points; without labels, the per cent of top-1 answers changed, or of relative error",
    )
    add("--minimize", choices=MINIMIZED, help="what --max-drop alone lowers (default: both)")
    add("--threads", type=ranged(int, 1, 1024), default=1, metavar="N", help="threads that latency is timed on (1)")

    add = parser.add_argument_group("run").add_argument
    add(
        "--time-limit",
        type=ranged(float, 0, exclusive=True),
        default=math.inf,
        metavar="S",
        help="seconds for the whole run",
    )
    add("--out", type=Path, metavar="DIR", help="the run's folder (runs/<date>-<name>)")
    add("--overwrite", action="store_true", help="replace an earlier run in that folder")
    add(
        *spellings("log_interval"),
        type=ranged(int, 1),
        default=Request.log_interval,
        metavar="N",
        help="plans per TensorBoard point (%(default)s)",
    )
    add("--quiet", action="store_true", help="no progress, TensorBoard events or policy file")
    add("--debug", action="store_true", help="print the graph, and tracebacks")
    add_search_flags(parser, command)
    return parser


def make_request(arguments: argparse.Namespace, command_line: str) -> Request:
    """Without --input, the request's input is the empty path, which the example fills in."""
    given = vars(arguments)
    budgets = {cost: parse_budget(cost, given[cost]) for cost in FLAGS if given[cost] is not None}
    if budgets and arguments.minimize:
        raise InputError(
            "--minimize goes with --max-drop alone: within other budgets the loss is minimised. Drop one or the other."
        )
    if not arguments.input and (arguments.data or arguments.val or arguments.test):
        raise InputError("Samples were given but no model. Add --input MODEL.onnx.")
    copied = ("data", "val", "test", "max_drop", "threads", "out", "overwrite", "log_interval", "quiet", "debug")
    return Request(
        arguments.input or Path(),
        budgets=budgets,
        minimize=MINIMIZED.get(arguments.minimize, Request.minimize),
        search=search_config(arguments),
        time_limit_s=arguments.time_limit,
        command=command_line,
        **{name: given[name] for name in copied},
    )
