"""The size, quality, speed and cost of loading of each tool's files, on test samples that no tool was given."""

import hashlib
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphpress.measure.load_cost import load_cost

from .job import Sample
from .sessions import OnnxRuntime, OpenVino, Session, on_all_cores
from .tasks import Task

ROUNDS, MIN_SECONDS = 5, 10  # of timing; quick models get more rounds


def divergences(original: np.ndarray, other: np.ndarray) -> np.ndarray:
    """KL(original || other) in nats, for each row of logits."""
    p, q = (x - x.max(1, keepdims=True).astype(float) for x in (original, other))
    p, q = (x - np.log(np.exp(x).sum(1, keepdims=True)) for x in (p, q))
    return (np.exp(p) * (p - q)).sum(1)


class Judge:
    def __init__(self, task: Task, original: Sequence[Path], test: list[Sample]) -> None:
        self.task, self.test = task, test
        self._original_files = original
        sessions = list(map(OnnxRuntime, original))
        self._originals = on_all_cores(partial(task.logits, sessions), [sample.feeds for sample in test])

    def figures(self, files: Sequence[Path]) -> dict[str, Any]:
        sessions, logits = list(map(OnnxRuntime, files)), self._originals
        if files != self._original_files:
            logits = on_all_cores(partial(self.task.logits, sessions), [x.feeds for x in self.test], self._originals)
        if not all(np.isfinite(x).all() for x in logits):
            raise ValueError("its answers are not finite")
        part, whole = np.sum(on_all_cores(partial(self.task.count, sessions), self.test, self._originals, logits), 0)
        load = load_cost(*(path.read_bytes() for path in files))
        return {
            "bytes": sum(path.stat().st_size for path in files),
            "kl": float(np.concatenate(on_all_cores(divergences, self._originals, logits)).mean()),
            "figure": float(100 * part / whole),
            "answers": hashlib.sha256(np.concatenate(logits)).hexdigest()[:12],
            "load_s": round(load.seconds, 2),
            "load_peak_bytes": load.peak_bytes,
        }

    def speeds(self, files: Mapping[str, Sequence[Path]], openvino: Sequence[str]) -> dict[str, dict[str, float]]:
        """By tool and runtime, how many times faster than the original on ONNX Runtime. All take turns."""
        models: dict[tuple[str, str], list[Session]] = {("", ""): list(map(OnnxRuntime, self._original_files))}
        models |= {(tool, "speed"): list(map(OnnxRuntime, paths)) for tool, paths in files.items()}
        models |= {(tool, "openvino_speed"): [OpenVino(*files[tool], self._shapes())] for tool in openvino}
        feeds, original = self._median_sample()

        def seconds(sessions: list[Session]) -> float:
            if len(original) == 1:  # one call, for which it matters that the processor's caches hold the weights
                self.task.logits(sessions, feeds, original)
            start = time.perf_counter()
            self.task.logits(sessions, feeds, original)
            return time.perf_counter() - start

        rounds, end = [], time.monotonic() + MIN_SECONDS
        while len(rounds) < ROUNDS or time.monotonic() < end:
            first, *others = map(seconds, models.values())
            rounds.append([first / other for other in others])
        speeds: dict[str, dict[str, float]] = {tool: {} for tool in files}
        for (tool, field), speed in zip(list(models)[1:], np.median(rounds, 0).tolist(), strict=True):
            speeds[tool][field] = round(speed, 3)
        return speeds

    def _median_sample(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """By the length of the original's answer, and then by the size of the inputs."""
        pairs = [(sample.feeds, logits) for sample, logits in zip(self.test, self._originals, strict=True)]
        pairs.sort(key=lambda pair: (len(pair[1]), sum(x.size for x in pair[0].values())))
        return pairs[len(pairs) // 2]

    def _shapes(self) -> dict[str, list[int]]:
        shapes = {name: np.array([x.feeds[name].shape for x in self.test]) for name in self.test[0].feeds}
        return {name: np.where((x == x[0]).all(0), x[0], -1).tolist() for name, x in shapes.items()}
