"""The flags of `graphpress tune`. Nothing heavy is imported, so --help is quick."""

from __future__ import annotations

from pathlib import Path

from graphpress.cli.parsing import Parser, ranged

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


def _make_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Tune a network through six tools, on its profiled graph.", allow_abbrev=False)
    subparsers = parser.add_subparsers(dest="mode", required=True)
    adders = {
        mode: subparsers.add_parser(mode, help=text, description=text, allow_abbrev=False).add_argument
        for mode, text in MODES.items()
    }
    play, serve, evaluate = adders.values()
    play("--input", metavar="GRAPH", help="a graph.json, or the name of a shipped graph (chosen by the seed)")
    play("--difficulty", type=str.lower, choices=DIFFICULTIES, default="medium", help="(%(default)s)")
    play("--server", metavar="URL", help="play on a server; --input is then the name of one of its graphs")
    for add in (serve, evaluate):
        add("--input", nargs="+", default=[], metavar="GRAPH", help="files, folders or shipped names (all shipped)")
    serve("--host", default="127.0.0.1", help="there is no authentication, so widen it with care (%(default)s)")
    serve("--port", type=ranged(int, 0, 65535), default=8000, help="0 takes any free one (%(default)s)")
    evaluate("--difficulty", nargs="+", type=str.lower, choices=DIFFICULTIES, help="(all)")
    evaluate("--policy", nargs="+", type=str.lower, choices=POLICY_NAMES, default=POLICY_NAMES, help="(all)")
    evaluate("--seeds", type=ranged(int, 1, 1000), default=1, metavar="N", help="seeds per scenario (%(default)s)")
    for add in (play, evaluate):
        add("--seed", type=ranged(int, 0, 2**31), default=0, metavar="N", help="varies the limits (%(default)s)")
        add("--out", type=Path, metavar="DIR", help="the run's folder (runs/<date>-<name>)")
        add("--overwrite", action="store_true", help="replace an earlier run in that folder")
    for add in adders.values():
        add("--debug", action="store_true", help="print tracebacks")
    return parser
