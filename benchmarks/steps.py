"""Pieces of a benchmark that are kept once they are done, so that the same command goes on after an interruption."""

import csv
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from graphpress.util.parallel import cores
from graphpress.util.whole_file import whole_file

ROOT = Path(__file__).resolve().parents[1]
Step = Callable[[], Any]  # gives what JSON can hold


def save(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as file:
        file.write(json.dumps(value, indent=1).encode() + b"\n")


def kept(path: Path, step: Step) -> Any:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, step())
        print(f"{path.parent.name}: {path.stem}", flush=True)
    return json.loads(path.read_bytes())


def csv_of_command(words: list[str | Path], out: Path, file: str) -> list[dict[str, str]]:
    """Runs graphpress afresh, and gives the rows of a file that it writes."""
    shutil.rmtree(out, ignore_errors=True)
    command = [sys.executable, "-m", "graphpress", *words, "--out", out]
    subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    with (out / file).open(encoding="utf-8-sig") as rows:
        return list(csv.DictReader(rows))


def all_kept(folder: Path, steps: Mapping[str, Step]) -> dict[str, Any]:
    """One step on each core at a time, so these must not measure wall time."""
    with ProcessPoolExecutor(cores(), get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        results = pool.map(kept, [folder / f"{name}.json" for name in steps], steps.values())
        return dict(zip(steps, results, strict=True))
