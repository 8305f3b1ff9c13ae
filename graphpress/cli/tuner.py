"""The flags of `graphpress tune`. Nothing heavy is imported, so --help is quick."""

from __future__ import annotations

from pathlib import Path

from graphpress.cli.parsing import Parser, ranged

MEANING = "Let a person or a language model tune a profiled graph through tools."
DIFFICULTIES = ("easy", "medium", "hard")
POLICY_NAMES = ("nothing", "random", "uniform", "heuristic", "ppo", "exact")
MODES = {
    "play": "Tune a network by hand, in the terminal.",
    "serve": "Serve the tools to OpenEnv clients.",
    "evaluate": "Play the reference policies, and write their metrics and traces.",
}


def tune(words: list[str], prog: str) -> None:
    arguments = _make_parser(prog).parse_args(words or ["--help"])
    from graphpress.cli import tuner_modes

    getattr(tuner_modes, arguments.mode)(arguments)


def _some_of(names: tuple[str, ...]) -> str:
    return f"some of {', '.join(names)} (default: all of them)"


def _make_parser(prog: str) -> Parser:
    parser = Parser(prog, description=MEANING, allow_abbrev=False)
    subparsers = parser.add_subparsers(title="modes", dest="mode", metavar="MODE", required=True)
    adders = {
        mode: subparsers.add_parser(mode, help=text, description=text, allow_abbrev=False).add_argument
        for mode, text in MODES.items()
    }
    play, serve, evaluate = adders.values()
    play("--input", metavar="GRAPH", help="a graph.json, or a shipped graph's name (default: chosen by the seed)")
    play("--difficulty", type=str.lower, choices=DIFFICULTIES, default="medium", help="of the limits (default: medium)")
    play("--server", metavar="URL", help="play on a server; --input is then the name of one of its graphs")
    for add in (serve, evaluate):
        add("--input", nargs="+", default=[], metavar="GRAPH", help="files, folders or shipped names (default: all)")
    serve("--host", default="127.0.0.1", help="widen with care: there is no authentication (default: %(default)s)")
    serve("--port", type=ranged(int, 0, 65535), default=8000, help="0 takes any free one (default: %(default)s)")
    evaluate(
        "--difficulty", nargs="+", type=str.lower, choices=DIFFICULTIES, metavar="TIER", help=_some_of(DIFFICULTIES)
    )
    evaluate(
        "--policy",
        nargs="+",
        type=str.lower,
        choices=POLICY_NAMES,
        default=POLICY_NAMES,
        metavar="NAME",
        help=_some_of(POLICY_NAMES),
    )
    evaluate("--seeds", type=ranged(int, 1, 1000), default=1, metavar="N", help="per graph and tier (default: 1)")
    for add in (play, evaluate):
        add("--seed", type=ranged(int, 0, 2**31), default=0, metavar="N", help="varies the limits (default: 0)")
        add("--out", type=Path, metavar="DIR", help="the run's folder (default: runs/<date>-<name>)")
        add("--overwrite", action="store_true", help="replace an earlier run in --out")
    for add in adders.values():
        add("--debug", action="store_true", help="print tracebacks")
    return parser
