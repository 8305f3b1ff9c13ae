"""Quality and latency of ONNX files on stock ONNX Runtime. Nothing here uses graphpress."""

import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from .task import Feeds, Task, one_by_one

ROUNDS = 30
MIN_SECONDS = 3  # of timing; small models get more rounds


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def answers(model: bytes, samples: Sequence[Feeds]) -> np.ndarray:
    """Logits [samples, classes]. Dynamic quantisation takes its ranges from the whole batch, so each runs alone."""
    session = open_session(model)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.concatenate(list(pool.map(lambda sample: session.run(None, sample)[0], samples)))


def saturates() -> bool:
    """Whether this processor adds pairs of uint8 x int8 products in 16 bits, as x86 without VNNI does."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (uint8[4, 64] x, int8[64, 16] w) => (int32[4, 16] y)'
        "{ y = MatMulInteger(x, w) }"
    )
    feeds = {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)}
    return bool((open_session(model.SerializeToString()).run(None, feeds)[0] != 64 * 255 * 127).any())


def mean_kl(original: np.ndarray, other: np.ndarray) -> float:
    """KL(original || other) in nats, from logits [samples, classes]."""
    p, q = (x - np.logaddexp.reduce(x, 1, keepdims=True) for x in (original.astype(float), other.astype(float)))
    return float((np.exp(p) * (p - q)).sum(1).mean())


def latencies(original: Path, files: Sequence[Path], sample: Feeds) -> list[float]:
    """Each file's time over the original's: the median over rounds in which every model takes its turn."""
    contents = [path.read_bytes() for path in files]
    distinct = list(dict.fromkeys(contents))  # equal files get one figure
    sessions = [open_session(model) for model in (original.read_bytes(), *distinct)]

    def seconds(session: onnxruntime.InferenceSession) -> float:
        session.run(None, sample)  # brings its weights back into the processor's caches
        start = time.perf_counter()
        session.run(None, sample)
        return time.perf_counter() - start

    ratios, end = [], time.monotonic() + MIN_SECONDS
    while len(ratios) < ROUNDS or time.monotonic() < end:
        first, *others = map(seconds, sessions)
        ratios.append([other / first for other in others])
    medians = np.median(ratios, 0).tolist()
    return [medians[distinct.index(model)] for model in contents]


class Judge:
    """Keeps logits in `store` by the file's content, for reruns and for tools that write the same file."""

    def __init__(self, task: Task, store: Path, most_validation: int | None, most_test: int | None) -> None:
        self.original, self.store = task.model, store
        self.validation = one_by_one(task.inputs("val", most_validation))
        self.test = one_by_one(task.inputs("test", most_test))
        self.labels = task.labels("test", most_test)
        self.samples = [len(self.validation), len(self.test)]
        store.mkdir(parents=True, exist_ok=True)

    def logits(self, file: Path) -> list[np.ndarray]:
        """On validation and on test."""
        model = file.read_bytes()
        path = self.store / f"{hashlib.sha256(model).hexdigest()[:16]}-{len(self.validation)}-{len(self.test)}.npy"
        if not path.exists():
            draft = self.store / "draft.npy"
            np.save(draft, answers(model, self.validation + self.test))
            draft.replace(path)
        return np.split(np.load(path), [len(self.validation)])

    def figures(self, file: Path) -> dict[str, object]:
        """Fields of the file's row."""
        (expected_validation, expected), (validation, test) = self.logits(self.original), self.logits(file)
        if not (np.isfinite(validation).all() and np.isfinite(test).all()):
            raise ValueError("its answers are not finite")
        return {
            "size": file.stat().st_size / self.original.stat().st_size,
            "validation_kl": mean_kl(expected_validation, validation),
            "test_kl": mean_kl(expected, test),
            "accuracy": 100 * float(np.mean(test.argmax(1) == self.labels)),
            "agreement": 100 * float(np.mean(test.argmax(1) == expected.argmax(1))),
            "samples": self.samples,
        }
