"""ONNX Runtime's own quantisers: https://onnxruntime.ai/docs/performance/model-optimizations/quantization.html"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantFormat, QuantType, quantize_dynamic, quantize_static
from onnxruntime.quantization.shape_inference import quant_pre_process

from .judging import saturates
from .task import Feeds, Task, is_transformer


class Samples(CalibrationDataReader):
    def __init__(self, task: Task) -> None:
        self.remaining = iter(task.calibration())

    def get_next(self) -> Feeds | None:
        return next(self.remaining, None)


@contextmanager
def preprocessed(task: Task) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        try:
            quant_pre_process(task.model, path, auto_merge=True)
        except Exception as error:  # symbolic inference raises bare exceptions for shapes that it cannot follow
            print(f"Pre-processing without symbolic shapes, after {error!r}")
            quant_pre_process(task.model, path, skip_symbolic_shape=True)
        yield path


def static(task: Task, out: Path, weights: QuantType = QuantType.QInt8) -> None:
    scope = {}
    if is_transformer(onnx.load(task.model)):
        # Residual sums and the products' outputs hold outliers that eight bits cannot span.
        options = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]}
        scope = {"op_types_to_quantize": ["MatMul", "Gemm", "Gather"], "extra_options": options}
    with preprocessed(task) as model:
        quantize_static(
            model,
            out,
            Samples(task),
            quant_format=QuantFormat.QDQ,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            weight_type=weights,
            reduce_range=weights == QuantType.QInt8 and saturates(),
            **scope,
        )


def dynamic(task: Task, out: Path) -> None:
    with preprocessed(task) as model:
        quantize_dynamic(model, out, per_channel=True, reduce_range=saturates(), weight_type=QuantType.QInt8)


def four_bits(task: Task, out: Path) -> None:
    if not is_transformer(onnx.load(task.model)):
        static(task, out, QuantType.QInt4)  # the block quantiser leaves convolutions alone
        return
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer  # needs onnx-ir

    with preprocessed(task) as path:
        model = onnx.load(path)
    quantizer = MatMulNBitsQuantizer(model, block_size=32, accuracy_level=4, op_types_to_quantize=("MatMul", "Gather"))
    quantizer.process()
    onnx.save(quantizer.model.model, out)
