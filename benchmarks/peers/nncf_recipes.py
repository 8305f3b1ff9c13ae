"""NNCF's post-training quantisation of ONNX models, with its defaults but for the remedy against saturation."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx

from .judging import answers, saturates
from .task import Feeds, Task, is_transformer, one_by_one

MAX_DROP = 0.01  # of top-1 accuracy on validation


def nncf_without_telemetry() -> ModuleType:
    """NNCF sends only through openvino_telemetry, and uses a dummy if that does not import or NNCF_CI is set.

    See nncf/telemetry/wrapper.py. The documented `opt_in_out --opt_out` would change the user's own settings.
    """
    os.environ["NNCF_CI"] = "1"
    sys.modules["openvino_telemetry"] = None  # makes its import fail
    import nncf
    from nncf.telemetry.wrapper import NNCFTelemetryStub, telemetry

    if not isinstance(telemetry, NNCFTelemetryStub):
        raise RuntimeError("This NNCF keeps its telemetry on. Install the version in requirements.txt.")
    return nncf


def arguments(nncf: ModuleType, task: Task, parameters: str) -> dict[str, object]:
    model, samples = onnx.load(task.model), task.calibration()
    advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE if saturates() else None)
    return {
        "model": model,
        parameters: advanced,
        "calibration_dataset": nncf.Dataset(samples),
        "subset_size": len(samples),
        "model_type": nncf.ModelType.TRANSFORMER if is_transformer(model) else None,
    }


def plain(task: Task, out: Path) -> None:
    nncf = nncf_without_telemetry()
    onnx.save(nncf.quantize(**arguments(nncf, task, "advanced_parameters")), out)


def accuracy(model: onnx.ModelProto, labelled: Iterable[tuple[Feeds, int]]) -> tuple[float, list[float]]:
    """Top-1 accuracy, and each sample's part in it, which spares NNCF a pass when it ranks layers."""
    samples, labels = zip(*labelled, strict=True)
    right = answers(model.SerializeToString(), samples).argmax(1) == np.array(labels)
    return float(right.mean()), right.astype(float).tolist()


def with_accuracy_control(task: Task, out: Path) -> None:
    nncf = nncf_without_telemetry()
    labelled = list(zip(one_by_one(task.inputs("val")), task.labels("val"), strict=True))
    model = nncf.quantize_with_accuracy_control(
        **arguments(nncf, task, "advanced_quantization_parameters"),
        validation_dataset=nncf.Dataset(labelled, lambda pair: pair[0]),
        validation_fn=accuracy,
        max_drop=MAX_DROP,
        drop_type=nncf.DropType.ABSOLUTE,
    )
    onnx.save(model, out)
