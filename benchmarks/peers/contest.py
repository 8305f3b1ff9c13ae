"""All rows of one model: the peers, then graphpress at their costs, then one timing of every file."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import onnx

from .judging import Judge, latencies
from .matching import next_run
from .recipes import RECIPES
from .rows import GRAPHPRESS, ORIGINAL, Row, read_rows
from .task import Task
from .tools import run_graphpress, run_peer

EIGHTH = "graphpress-eighth"
TOOLS = [*RECIPES, EIGHTH, GRAPHPRESS]


@dataclass
class Contest:
    task: Task
    folder: Path
    judge: Judge
    time_limit_s: float
    timeout_s: float

    def run(self, tools: Collection[str], retry: bool) -> None:
        """Adds the rows of `tools` that the folder lacks."""
        Row(ORIGINAL, ORIGINAL, latency=1, **self.judge.figures(self.task.model)).save(self.folder)
        for row in read_rows(self.folder):
            if retry and row.failure and (GRAPHPRESS if row.made_for else row.name) in tools:
                (self.folder / f"{row.name}.json").unlink()
            elif row.file and row.samples != self.judge.samples:
                self.record(row)

        missing = set(tools) - {row.name for row in read_rows(self.folder)}
        for name, recipe in RECIPES.items():
            if name in missing and recipe.suits(onnx.load(self.task.model)):
                self.record(run_peer(name, self.task, self.folder, self.timeout_s))
        if EIGHTH in missing:
            self.compress(Row(EIGHTH, "graphpress at an eighth", budgets={"size": 0.125}))
        self.time(read_rows(self.folder))

        added = False
        while GRAPHPRESS in tools and (wanted := next_run(read_rows(self.folder))):
            peers, budgets = wanted
            row = Row(f"{GRAPHPRESS}-{peers[0]}", f"graphpress at {RECIPES[peers[0]].title}")
            row.budgets, row.made_for, added = budgets, peers, True
            self.compress(row)
            self.time([row])
        if added:
            self.time(read_rows(self.folder))

    def compress(self, row: Row) -> None:
        run_graphpress(row, self.task, self.folder, self.time_limit_s, self.timeout_s)
        self.record(row)

    def record(self, row: Row) -> None:
        row.save(self.folder)  # so that an interruption of the judging does not lose the tool's work
        if row.file:
            try:
                vars(row).update(self.judge.figures(self.folder / row.file))
            except Exception as error:  # ONNX Runtime's errors have no narrower base
                row.file, row.test_kl, row.failure = "", None, f"its file does not run: {str(error)[:200]}"
            row.save(self.folder)
        outcome = row.failure or f"size {row.size:.3f}, KL {row.validation_kl:.4f} on validation"
        print(f"{self.folder.name}, {row.title}: {row.seconds:.0f} s, {outcome}", flush=True)

    def time(self, rows: list[Row]) -> None:
        if rows := [row for row in rows if row.file]:
            files = [self.folder / row.file for row in rows]
            for row, latency in zip(rows, latencies(self.task.model, files, self.judge.validation[0]), strict=True):
                row.latency = latency
                row.save(self.folder)
