"""Measures everything that the manual shows, and writes its tables and plots. Run it on an idle machine.

    python -m benchmarks --samples FOLDER

docs/benchmarks.md says what FOLDER holds and which packages the peers need. After an interruption, the same command
goes on. The rows end up in benchmarks/rows.
"""

import argparse
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from graphpress.store.step_cache import digest
from graphpress.util import provenance

from . import agent_learning, methods, placement, tuner
from .manual import ROWS, write_manual
from .peers import contest
from .peers.cases import CASES
from .steps import ROOT, save

SEARCHES = {"agent": agent_learning, "methods": methods, "placement": placement, "tuner": tuner}


def git(*words: str) -> str:
    return subprocess.check_output(["git", "-C", ROOT, *words], text=True).strip()


def origin() -> dict[str, Any]:
    """The revision is the last commit that changed the product."""
    product = "--", "graphpress", "input_graphs"
    if git("status", "--porcelain", *product):
        raise SystemExit("The product has changes that are not committed, so its figures would have no revision.")
    revision = git("log", "-1", "--format=%h", "--abbrev=7", *product)
    return {"revision": revision, "machine": provenance.machine(), "versions": provenance.versions()}


def parse() -> argparse.Namespace:
    names = [*CASES, *SEARCHES]
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    add = parser.add_argument
    add("--samples", type=Path, metavar="FOLDER")
    add("--work", type=Path, default=ROOT / "runs" / "benchmarks", metavar="FOLDER", help="keeps the finished steps")
    add("--only", nargs="*", choices=names, default=names, help="measure these parts; with none, only write the manual")
    flags = parser.parse_args()
    for case in (CASES[name] for name in flags.only if name in CASES):
        if not flags.samples or not (flags.samples / case.task.source).is_dir():
            parser.error(f"{case.title} needs --samples, with the folder {case.task.source} in it")
    return flags


def main() -> None:
    flags = parse()
    parts: dict[str, Callable[[Path], Any]] = {name: module.measure for name, module in SEARCHES.items()}
    parts |= {name: partial(contest.measure, case, flags.samples) for name, case in CASES.items()}
    for name in flags.only:
        here = origin()
        folder = flags.work.resolve() / f"{here['revision']}-{digest(here)[:6]}" / name
        save(ROWS / f"{name}.json", {"origin": here, "rows": parts[name](folder)})
    write_manual()


if __name__ == "__main__":
    main()
