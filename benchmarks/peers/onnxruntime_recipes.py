"""ONNX Runtime's own quantisers: https://onnxruntime.ai/docs/performance/model-optimizations/quantization.html"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process

from .job import Feeds, Job
from .sessions import OnnxRuntime, saturates

# In a transformer. Its convolutions would become several times slower under dynamic scales.
WEIGHTED = ["MatMul", "Gather"]


class Samples(CalibrationDataReader):
    def __init__(self, job: Job, model: Path) -> None:
        names = OnnxRuntime(model).shapes
        self.remaining = ({name: sample.feeds[name] for name in names} for sample in job.calibration)

    def get_next(self) -> Feeds | None:
        return next(self.remaining, None)


@contextmanager
def preprocessed(job: Job, source: Path) -> Iterator[Path]:
    """This also folds the transpose of a tied table, without which the output layer would stay in float.

    The symbolic shapes of a cache take minutes to infer, and change no answer.
    """
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            quant_pre_process(source, path, auto_merge=True, skip_symbolic_shape=job.kind == "generator")
        except Exception as error:  # symbolic inference raises bare exceptions for shapes that it cannot follow
            print(f"Pre-processing without symbolic shapes, after {error!r}")
            quant_pre_process(source, path, skip_symbolic_shape=True)
        yield path


def static(job: Job, source: Path, target: Path) -> None:
    scope = {}
    if job.kind == "texts":
        # Residual sums and the products' outputs hold outliers that eight bits cannot span.
        options = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]}
        scope = {"op_types_to_quantize": [*WEIGHTED, "Gemm"], "extra_options": options}
    with preprocessed(job, source) as model:
        quantize_static(
            model,
            target,
            Samples(job, model),
            quant_format=QuantFormat.QDQ,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            reduce_range=saturates(),
            **scope,
        )


def dynamic(job: Job, source: Path, target: Path) -> None:
    options = {"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT}
    with preprocessed(job, source) as model:
        quantize_dynamic(model, target, WEIGHTED, per_channel=True, reduce_range=saturates(), extra_options=options)


def four_bits(job: Job, source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # needs onnx-ir

    with preprocessed(job, source) as path:
        model = onnx.load(path)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, accuracy_level=4, op_types_to_quantize=tuple(WEIGHTED))
    quantizer.process()
    onnx.save(quantizer.model.model, target)
