"""Running files on stock runtimes, on one thread each."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from .job import Feeds

Session = Callable[[Feeds], Feeds]  # it takes the inputs that it knows


class OnnxRuntime:
    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self.shapes = {x.name: x.shape for x in self._session.get_inputs()}
        self._outputs = [x.name for x in self._session.get_outputs()]

    def __call__(self, feeds: Feeds) -> Feeds:
        taken = {name: feeds[name] for name in self.shapes}
        return dict(zip(self._outputs, self._session.run(None, taken), strict=True))


class OpenVino:
    def __init__(self, model: Path, shapes: dict[str, list[int]]) -> None:
        """It is quicker with the `shapes` that all samples share, where -1 stands for a size that varies."""
        import openvino

        core = openvino.Core()
        network = core.read_model(model)
        self._inputs = [x.any_name for x in network.inputs]
        network.reshape({name: shapes[name] for name in self._inputs})
        settings = {"INFERENCE_NUM_THREADS": 1, "PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        self._model = core.compile_model(network, "CPU", settings)

    def __call__(self, feeds: Feeds) -> Feeds:
        return {"logits": self._model({name: feeds[name] for name in self._inputs})[0]}


def on_all_cores(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(function, *arguments))


def class_scores(model: bytes, samples: Iterable[Feeds]) -> np.ndarray:
    """(samples, classes). Dynamic quantisation takes its ranges from the whole batch, so each sample runs alone."""
    return np.concatenate([outputs["logits"] for outputs in on_all_cores(OnnxRuntime(model), samples)])


def saturates() -> bool:
    """Whether this processor adds pairs of uint8 x int8 products in 16 bits, as x86 without VNNI does."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (uint8[4, 64] x, int8[64, 16] w) => (int32[4, 16] y)'
        "{ y = MatMulInteger(x, w) }"
    )
    feeds = {"x": np.full((4, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)}
    return bool((OnnxRuntime(model.SerializeToString())(feeds)["y"] != 64 * 255 * 127).any())
