"""The folder of one run. Its files appear whole or not at all."""

from __future__ import annotations

import datetime
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import coolname

from graphpress.errors import InputError

EVENTS, EPISODES, FRONT = "tensorboard", "episodes.csv", "pareto"
RUN_FILES = (
    "model.onnx",
    "closest.onnx",
    "plan.json",
    "graph.json",
    "mapping.json",
    "program_ir.json",
    "result.json",
    "report.html",
    "policy.npz",
    "p1.npz",
    "comparison.txt",
    "comparison.csv",
    "comparison.png",
    EPISODES,
    EVENTS,
    FRONT,
)


class RunFolder:
    """Nothing is created or removed before the first write, so bad input leaves no trace and costs no earlier run."""

    def __init__(self, path: Path | None, overwrite: bool, inputs: Iterable[Path]) -> None:
        self.path = path or _fresh_path()
        self._opened = False
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(
                f"The run cannot be written to {self.path}: {nearest} is no writable folder. Change --out."
            )
        earlier = [self.path / name for name in RUN_FILES if (self.path / name).exists()]
        if clash := {file for file in inputs if any(file.resolve().is_relative_to(old.resolve()) for old in earlier)}:
            raise InputError(f"The run would replace its own input, {clash.pop()}. Give another --out.")
        if earlier and not overwrite:
            raise InputError(f"{self.path} already holds {earlier[0].name}. Give another --out, or add --overwrite.")

    def open(self) -> Path:
        if not self._opened:
            self.path.mkdir(parents=True, exist_ok=True)
            for file in (self.path / name for name in RUN_FILES):
                if file.name in (EVENTS, FRONT) and file.is_dir():
                    shutil.rmtree(file)
                else:
                    file.unlink(missing_ok=True)
            self._opened = True
        return self.path

    def write(self, name: str, content: bytes | str) -> Path:
        target = self.open() / name
        partial = target.with_name(f".{target.name}.partial")
        target.parent.mkdir(exist_ok=True)
        try:
            partial.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _fresh_path() -> Path:
    while (path := Path("runs", f"{datetime.date.today()}-{coolname.generate_slug(2)}")).exists():
        pass
    return path
