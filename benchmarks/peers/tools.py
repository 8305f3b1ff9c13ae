"""Runs a tool in a process of its own, and gives its row, not yet judged."""

import json
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .recipes import RECIPES
from .rows import GRAPHPRESS, Row
from .task import Task

ROOT = Path(__file__).resolve().parents[2]
BUDGET_MISSED = 3  # graphpress's exit code


def execute(row: Row, words: list[object], folder: Path, timeout_s: float, **variables: str) -> int | None:
    """Runs Python, and notes its time and any failure in the row. Gives the exit code, or None after a timeout."""
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": search_path, **variables}
    log, start = folder / f"{row.name}.log", time.monotonic()
    with log.open("wb") as output:
        try:
            command = [sys.executable, "-u", *map(str, words)]
            code = subprocess.call(command, stdout=output, stderr=output, env=environment, timeout=timeout_s)
        except subprocess.TimeoutExpired:
            code, row.failure = None, f"not finished in {timeout_s:g} s"
    row.seconds = time.monotonic() - start
    if code:
        last_line = log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
        row.failure = f"exit {code}: {last_line[:200]}"
    return code


def emptied(folder: Path) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def run_peer(name: str, task: Task, folder: Path, timeout_s: float) -> Row:
    row, out = Row(name, RECIPES[name].title), emptied(folder / name)
    words = ["-m", f"{__package__}.recipes", name, task.folder, task.calibration_samples, task.epochs, out]
    if execute(row, words, folder, timeout_s) == 0:
        vars(row).update(json.loads((out / "fields.json").read_bytes()), file=f"{name}/model.onnx")
    return row


def run_graphpress(row: Row, task: Task, folder: Path, time_limit_s: float, timeout_s: float) -> None:
    """Fills in a row that has its name and budgets. The model's runs share a cache that nothing else has used."""
    out, cache = emptied(folder / row.name), folder.resolve() / "cache"
    row.cold = not any((cache / GRAPHPRESS).glob("*"))
    words = ["-m", GRAPHPRESS, "train", "--input", task.model, "--out", out, "--time-limit", time_limit_s, "--quiet"]
    words += ["--data", task.folder / "calib.npz", "--val", task.folder / "val.npz"]
    for name, budget in row.budgets.items():
        words += [f"--max-{name}", math.floor(budget * 1e6) / 1e6]
    code = execute(row, words, folder, time_limit_s + timeout_s, XDG_CACHE_HOME=str(cache))
    if code == BUDGET_MISSED:
        row.failure = "cannot meet the budgets"
    file = {0: "model.onnx", BUDGET_MISSED: "closest.onnx"}.get(code)
    if file and (out / file).exists():
        result = json.loads((out / "result.json").read_bytes())
        row.file, row.macs = f"{row.name}/{file}", result["costs"]["macs"] / result["original"]["macs"]
