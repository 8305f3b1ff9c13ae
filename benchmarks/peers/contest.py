"""All rows of one model: graphpress, then the peers on its float export, then one timing of every file."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.constants import HF_HOME

from ..steps import ROOT, kept
from .cases import Case
from .job import Job
from .judging import Judge
from .tasks import Task

ORIGINAL, GRAPHPRESS = "original", "graphpress"
TIMEOUT_S = 1800
Row = dict[str, Any]


def timed_process(words: Sequence[object], out: Path, **variables: str) -> Row:
    """Runs Python in the folder above `out`. Its output goes to a log beside `out`."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    command, log = [sys.executable, "-u", *map(str, words)], out.with_suffix(".log")
    settings = {"cwd": out.parent, "env": {**os.environ, "PYTHONPATH": str(ROOT), **variables}, "timeout": TIMEOUT_S}
    start, failure = time.monotonic(), ""
    with log.open("wb") as output:
        try:
            if code := subprocess.call(command, stdout=output, stderr=output, **settings):
                failure = f"exit code {code}"
        except subprocess.TimeoutExpired:
            failure = f"not finished in {TIMEOUT_S} s"
    return {"seconds": round(time.monotonic() - start, 1), "failure": failure}


@dataclass(frozen=True)
class Contest:
    case: Case
    task: Task
    folder: Path

    def draw_samples(self, source: Path) -> None:
        """The test samples lie apart from those that the tools are given."""
        given, held_out = self.folder / self.case.data, self.folder / "held_out"
        for folder in (given, held_out):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        for split, count in zip(("calib", "val", "test"), self.case.counts, strict=True):
            self.task.copy(source, split, count, held_out if split == "test" else given)
        if (source / self.case.model).is_file():
            shutil.copyfile(source / self.case.model, self.folder / self.case.model)

    def run_graphpress(self, tool: str, seed: int) -> Row:
        with tempfile.TemporaryDirectory() as empty:
            words = ["-m", *self.case.command, "--seed", seed, "--out", tool]
            row = timed_process(words, self.folder / tool, XDG_CACHE_HOME=empty, HF_HOME=HF_HOME)
        if row["failure"]:
            raise SystemExit(f"graphpress ended with {row['failure']}. See {self.folder / tool}.log")
        paragraphs = (self.folder / f"{tool}.log").read_text(encoding="utf-8").split("\n\n")
        closing = [text for text in paragraphs[1:] if "(measured). " in text or text.startswith("Beside")]
        method = json.loads((self.folder / tool / "result.json").read_bytes())["method"]
        return row | {"method": method, "closing": closing}

    def run_peer(self, tool: str) -> Row:
        splits = (self.task.read(self.folder / self.case.data, split) for split in ("calib", "val"))
        with tempfile.NamedTemporaryFile() as job:
            Path(job.name).write_bytes(pickle.dumps(Job(self.task.kind, *splits)))
            words = ["-m", f"{__package__}.recipes", tool, job.name, tool, *self.files(ORIGINAL)]
            return timed_process(words, self.folder / tool)

    def files(self, tool: str) -> list[Path]:
        if tool == ORIGINAL:
            run = self.folder / f"{GRAPHPRESS}-0"
            places = self.folder / self.case.model, run / "exported.onnx"
            return [x for x in places if x.is_file()] or [run / "exported" / name for name in self.task.files]
        if not tool.startswith(GRAPHPRESS):
            return [self.folder / tool / path.name for path in self.files(ORIGINAL)]
        inside = "huggingface_model/onnx" if len(self.task.files) > 1 else ""
        return [self.folder / tool / inside / name for name in self.task.files]

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.task, self.files(ORIGINAL), self.task.read(self.folder / "held_out", "test"))

    def judged(self, tool: str) -> Row:
        try:
            return self.judge.figures(self.files(tool))
        except Exception as error:  # ONNX Runtime's errors have no narrower base
            print(f"{tool}: {error}")
            return {"failure": "its file does not run"}

    def speeds(self, tools: list[str]) -> dict[str, Row]:
        """NNCF is made for OpenVINO, so its file is timed there too, beside the original and ours."""
        on_openvino = [x for x in tools if x in (ORIGINAL, "nncf") or x.startswith(GRAPHPRESS)] * ("nncf" in tools)
        return self.judge.speeds({tool: self.files(tool) for tool in tools}, on_openvino)


def measure(case: Case, samples: Path, folder: Path) -> dict[str, Row]:
    """By tool. No download counts in a time."""
    if not case.model.endswith(".onnx"):
        snapshot_download(case.model, allow_patterns=["*.json", "*.txt", "*.model", "*.jinja", "model.safetensors"])
    contest = Contest(case, case.task(case.model), folder)
    kept(folder / "samples.json", partial(contest.draw_samples, samples / case.task.source))
    runs = {f"{GRAPHPRESS}-{n}": partial(contest.run_graphpress, f"{GRAPHPRESS}-{n}", n) for n in range(case.seeds)}
    runs |= {tool: partial(contest.run_peer, tool) for tool in case.peers}
    rows = {ORIGINAL: {"failure": ""}} | {tool: kept(folder / f"{tool}.json", run) for tool, run in runs.items()}
    for tool in [tool for tool, row in rows.items() if not row["failure"]]:
        rows[tool] |= kept(folder / f"{tool}-figures.json", partial(contest.judged, tool))
    working = [tool for tool, row in rows.items() if not row["failure"]]
    speeds = kept(folder / f"speeds-of-{len(working)}.json", partial(contest.speeds, working))
    return {tool: row | speeds.get(tool, {}) for tool, row in rows.items()}
