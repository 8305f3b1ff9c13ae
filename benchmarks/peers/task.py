"""What every tool is given: a folder with model.onnx, and calib.npz, val.npz and test.npz of inputs and `labels`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

Feeds = dict[str, np.ndarray]
FILES = ("model.onnx", "calib.npz", "val.npz", "test.npz")


@dataclass(frozen=True)
class Task:
    folder: Path
    calibration_samples: int = 300  # for the peers' ranges and statistics; NNCF's default
    epochs: int = 5  # of the fine-tuning after Torch-Pruning

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    def inputs(self, split: str, most: int | None = None) -> Feeds:
        with np.load(self.folder / f"{split}.npz") as arrays:
            return {name: arrays[name][:most].copy() for name in arrays if name != "labels"}

    def labels(self, split: str, most: int | None = None) -> np.ndarray:
        with np.load(self.folder / f"{split}.npz") as arrays:
            return arrays["labels"][:most]

    def calibration(self) -> list[Feeds]:
        return one_by_one(self.inputs("calib", self.calibration_samples))


def one_by_one(inputs: Feeds) -> list[Feeds]:
    """Batches of one sample."""
    return [dict(zip(inputs, (x[None] for x in sample), strict=True)) for sample in zip(*inputs.values(), strict=True)]


def count(model: onnx.ModelProto, operator: str) -> int:
    return sum(node.op_type == operator for node in model.graph.node)


def is_transformer(model: onnx.ModelProto) -> bool:
    return count(model, "MatMul") > count(model, "Conv") and count(model, "Softmax") > 1


def is_resnet56(model: onnx.ModelProto) -> bool:
    """The CIFAR network, with its batch norms folded and shortcuts that pad with zeros."""
    return [count(model, operator) for operator in ("Conv", "Pad", "Gemm", "BatchNormalization")] == [55, 2, 1, 0]
