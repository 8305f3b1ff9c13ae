"""NNCF's post-training quantisation of ONNX models, with its defaults but for the remedy against saturation."""

import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx

from .job import Job, Sample
from .sessions import OnnxRuntime, class_scores, saturates

MAX_DROP = 0.01  # of top-1 accuracy on validation


def nncf_without_telemetry() -> ModuleType:
    """NNCF sends only through openvino_telemetry, and uses a dummy if that does not import or NNCF_CI is set.

    See nncf/telemetry/wrapper.py. The documented `opt_in_out --opt_out` would change the user's own settings.
    """
    sys.modules["openvino_telemetry"] = None  # makes its import fail
    import nncf
    from nncf.telemetry.wrapper import NNCFTelemetryStub, telemetry

    if not isinstance(telemetry, NNCFTelemetryStub):
        raise RuntimeError("This NNCF keeps its telemetry on. Install the version in benchmarks/requirements.txt.")
    return nncf


def accuracy(model: onnx.ModelProto, samples: Iterable[Sample]) -> tuple[float, list[float]]:
    """Top-1 accuracy, and each sample's part in it, which spares NNCF a pass when it ranks layers."""
    feeds, labels = zip(*((sample.feeds, sample.truth) for sample in samples), strict=True)
    right = class_scores(model.SerializeToString(), feeds).argmax(1) == np.array(labels)
    return float(right.mean()), right.astype(float).tolist()


def with_accuracy_control(job: Job, source: Path, target: Path) -> None:
    nncf, names = nncf_without_telemetry(), OnnxRuntime(source).shapes
    calibration, validation = (
        nncf.Dataset(samples, lambda sample: {name: sample.feeds[name] for name in names})
        for samples in (job.calibration, job.validation)
    )
    overflow_fix = nncf.OverflowFix.ENABLE if saturates() else None
    model = nncf.quantize_with_accuracy_control(
        onnx.load(source),
        calibration,
        validation_dataset=validation,
        validation_fn=accuracy,
        max_drop=MAX_DROP,
        drop_type=nncf.DropType.ABSOLUTE,
        subset_size=len(job.calibration),
        advanced_quantization_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=overflow_fix),
    )
    onnx.save(model, target)
