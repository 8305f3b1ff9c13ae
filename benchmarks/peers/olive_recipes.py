"""Olive's passes for a CPU, run as a workflow on the same ONNX file that the other peers get."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import olive.workflows
import onnx
import torch
from olive.data.registry import Registry

from .job import Job
from .onnxruntime_recipes import WEIGHTED
from .sessions import saturates

PREPROCESS = {"type": "OnnxQuantizationPreprocess", "skip_symbolic_shape": True}


def run(source: Path, target: Path, passes: list[dict[str, Any]], **more: Any) -> None:
    with TemporaryDirectory() as folder:
        workflow = {
            "input_model": {"type": "ONNXModel", "model_path": str(source)},
            "passes": {f"pass{number}": settings for number, settings in enumerate(passes)},
            "output_dir": f"{folder}/out",
            "cache_dir": f"{folder}/cache",
        }
        olive.workflows.run(workflow | more)
        [written] = Path(folder, "out").rglob("*.onnx")
        onnx.save(onnx.load(written), target)  # with its external data inside, so that the size counts it


def static(job: Job, source: Path, target: Path) -> None:
    @Registry.register_dataset()
    def calibration_samples() -> list[tuple[dict[str, torch.Tensor], Any]]:
        return [({name: torch.from_numpy(x[0]) for name, x in s.feeds.items()}, s.truth) for s in job.calibration]

    data = {"name": "calibration", "load_dataset_config": {"type": "calibration_samples"}}
    quantize = {"type": "OnnxStaticQuantization", "data_config": "calibration", "activation_type": "uint8"}
    quantize |= {"per_channel": True, "reduce_range": saturates()}
    quantize["prepare_qdq_config"] = False  # or Olive drops reduce_range, and its weights saturate
    run(source, target, [quantize], data_configs=[data])


def dynamic(job: Job, source: Path, target: Path) -> None:
    """An encoder of texts gets the fusions for BERT first."""
    fuse = {"type": "OrtTransformersOptimization", "model_type": "bert"}
    quantize = {
        "type": "OnnxDynamicQuantization",
        "op_types_to_quantize": [*WEIGHTED, "Attention", "EmbedLayerNormalization"],
        "per_channel": True,
        "reduce_range": saturates(),
        "quant_preprocess": False,
        "extra_options": {"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
    }
    run(source, target, [fuse if job.kind == "texts" else PREPROCESS, quantize])


def four_bits(job: Job, source: Path, target: Path) -> None:
    """k-quant for the products. It leaves the table alone, which is then rounded to the nearest level."""
    blocks = {"block_size": 32, "accuracy_level": 4}
    passes = [{"type": "OnnxKQuantQuantization", **blocks}, {"type": "OnnxBlockWiseRtnQuantization", **blocks}]
    run(source, target, [PREPROCESS, *passes])
