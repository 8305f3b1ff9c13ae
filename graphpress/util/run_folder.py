"""The folder of one run. Its files appear whole or not at all."""

from __future__ import annotations

import datetime
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from graphpress.errors import BudgetError, GraphpressError, InputError
from graphpress.util.clock import Clock
from graphpress.util.whole_file import whole_file

EVENTS, EPISODES, FRONT, HUB = "tensorboard", "episodes.csv", "pareto", "huggingface_model"
MODEL = "model.onnx"
UNFINISHED, COMMAND, LOCK, LOG_BYTES = ".unfinished", "command.json", "lock", "log_bytes"
COMMAND_FORMAT_VERSION = 1
RUN_FILES = (
    *(name + suffix for name in ("exported.onnx", MODEL, "closest.onnx") for suffix in ("", ".data")),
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
    HUB,
)


class RunFolder:
    """An earlier run goes only at the first write, so bad input costs none."""

    def __init__(self, path: Path | None, overwrite: bool, inputs: Iterable[Path], resume: bool = False) -> None:
        self.path = path or _fresh_path()
        self.unfinished = self.path / UNFINISHED
        self._opened, self._resume = False, resume
        nearest = next(folder for folder in (self.path, *self.path.absolute().parents) if folder.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(
                f"The run cannot be written to {self.path}: {nearest} is no writable folder. Change --out."
            )
        earlier = [self.path / name for name in (*RUN_FILES, UNFINISHED) if (self.path / name).exists()]
        if clash := {file for file in inputs if any(file.resolve().is_relative_to(old.resolve()) for old in earlier)}:
            raise InputError(f"The run would replace its own input, {clash.pop()}. Give another --out.")
        if earlier and not overwrite and not resume:
            remedy = f"Continue it with --resume {self.path}, give" if self.unfinished.exists() else "Give"
            raise InputError(
                f"{self.path} already holds {earlier[0].name}. {remedy} another --out, or add --overwrite."
            )

    @contextmanager
    def running(self, words: Sequence[str], clock: Clock) -> Iterator[None]:
        """Keeps what --resume needs while the run lasts, and afterwards if it was cut short."""
        from filelock import FileLock, Timeout  # late, as --help reads this module

        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.unfinished.mkdir(parents=True, exist_ok=True)
        try:
            (lock := FileLock(self.unfinished / LOCK)).acquire(blocking=False)
        except Timeout:
            raise InputError(f"Another run is writing to {self.path}. Wait for it, or give another --out.") from None
        finished = False
        try:
            if not self._resume:
                for old in set(self.unfinished.iterdir()) - {self.unfinished / LOCK}:
                    old.unlink()
            for old in self.unfinished.glob("weights-*"):  # of a large model, where the run was killed
                old.unlink()
            if words and not self._resume:
                command = {"format_version": COMMAND_FORMAT_VERSION, "words": list(words), "folder": str(Path.cwd())}
                with whole_file(self.unfinished / COMMAND) as file:
                    file.write(json.dumps(command, indent=1).encode())
            yield
            finished = not clock.interrupted
        except GraphpressError as error:  # the same command would fail again, unless its files had gone astray
            finished = isinstance(error, BudgetError) or not self._resume
            raise
        finally:
            lock.release()
            if finished or not words:
                shutil.rmtree(self.unfinished, ignore_errors=True)
                for folder in made:
                    with suppress(OSError):  # only if it is empty
                        folder.rmdir()

    def open(self) -> Path:
        if not self._opened:
            self.path.mkdir(parents=True, exist_ok=True)
            mark = self.unfinished / LOG_BYTES
            logged = int(mark.read_bytes()) if self._resume and mark.is_file() else 0
            for file in (*(self.path / name for name in RUN_FILES), *self.path.glob(".*.????????.partial")):
                if logged and file.name == EPISODES and file.is_file():
                    os.truncate(file, logged)  # a search that was cut short starts again
                elif logged and file.name == EVENTS:
                    continue
                elif file.name in (EVENTS, FRONT, HUB) and file.is_dir():
                    shutil.rmtree(file)
                else:
                    file.unlink(missing_ok=True)
            self._opened = True
        return self.path

    def mark_log(self) -> None:
        """The episodes so far belong to finished searches."""
        if (log := self.open() / EPISODES).is_file() and self.unfinished.is_dir():
            with whole_file(self.unfinished / LOG_BYTES) as file:
                file.write(b"%d" % log.stat().st_size)

    def write(self, name: str, content: bytes | str | Iterator[bytes]) -> Path:
        (target := self.open() / name).parent.mkdir(parents=True, exist_ok=True)
        with whole_file(target) as file:
            data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
            for piece in [data] if isinstance(data, bytes) else data:
                file.write(piece)
        return target


def _fresh_path() -> Path:
    import coolname

    while (path := Path("runs", f"{datetime.date.today()}-{coolname.generate_slug(2)}")).exists():
        pass
    return path
