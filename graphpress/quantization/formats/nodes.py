"""The nodes that stand for a layer whose weight is int8 values times scales, under each kind of compute."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from onnx import NodeProto, TensorProto, helper

from graphpress.network.writer import Writer
from graphpress.quantization.formats.interface import LayerWeight
from graphpress.quantization.stored import QuantizedWeight

Step = Callable[[Writer, str, LayerWeight], str]  # writes the nodes from one tensor to the next
SCALING_BYTES = 5  # of the tensors on the way from an integer to a float weight


def _floats(writer: Writer, name: str) -> str:
    return writer.op("Cast", name, to=TensorProto.FLOAT)


def write_integers(writer: Writer, weight: LayerWeight) -> str:
    """As int8 or, where the kernel needs that, as uint8 with 128 for zero."""
    codes = weight.codes

    def write() -> str:
        if weight.precision.unsigned:
            return writer.constant(codes.integers().view(np.uint8) ^ np.uint8(128))
        return writer.constant(codes.integers()) if writer.is_plain(codes) else codes.emit(writer)

    return writer.once(codes, write)


def write_weight_zero(writer: Writer, weight: LayerWeight) -> str:
    return writer.shared(np.uint8(128) if weight.precision.unsigned else np.int8(0))


def write_scales(writer: Writer, stored: QuantizedWeight, shape: tuple[int, ...] = (-1,), factor: float = 1.0) -> str:
    shares = writer.once(stored.shares, lambda: _floats(writer, writer.constant(stored.shares.reshape(shape))))
    return writer.op("Mul", shares, writer.constant(np.float32(stored.top_scale * factor)))


def write_float_weight(writer: Writer, weight: LayerWeight, write_scaling: Step) -> str:
    """Restore the weight under its own name, for all its uses.

    Cast and Mul are folded when the model loads. DequantizeLinear would not be, and would run on every call.
    """
    integers = writer.deferred(write_integers(writer, weight), SCALING_BYTES * weight.original.size)
    restored = write_scaling(writer, _floats(writer, integers), weight)
    smoothing_scales = weight.quantized.smoothing_scales
    if smoothing_scales is not None:
        restored = writer.op("Mul", restored, _floats(writer, writer.constant(smoothing_scales[:, None])))
    if weight.original.dtype != np.float32:
        writer.op("Cast", restored, to=helper.np_dtype_to_tensor_dtype(weight.original.dtype))
    writer.nodes[-1].output[0] = weight.layer.weight
    return weight.layer.weight


def write_table(writer: Writer, node: NodeProto, weight: LayerWeight) -> None:
    """Rows are gathered first and scaled afterwards, so the table stays int8 in memory."""
    indices = node.input[1]
    rows = _floats(writer, writer.op("Gather", write_integers(writer, weight), indices))
    rows = writer.op("Mul", rows, writer.op("Gather", write_scales(writer, weight.stored, (-1, 1)), indices))
    if weight.quantized.mean_row is not None:
        writer.op("Add", rows, _floats(writer, writer.constant(weight.quantized.mean_row)))
    writer.nodes[-1].output[0] = node.output[0]


def write_tied_table(writer: Writer, node: NodeProto, weight: LayerWeight) -> None:
    """A look-up in a dense layer's own integers and scales, which the file then holds once."""
    indices = node.input[1]
    table = writer.op("Transpose", write_integers(writer, weight))
    rows = _floats(writer, writer.op("Gather", table, indices))
    if weight.precision.unsigned:
        rows = writer.op("Sub", rows, writer.shared(np.float32(128)))
    scales = write_scales(writer, weight.stored, (1, -1) if weight.precision.compute == "float" else (-1,))
    scales = writer.op("Reshape", scales, writer.shared(np.array([-1, 1], np.int64)))
    rows = writer.op("Mul", rows, writer.op("Gather", scales, indices))
    if weight.quantized.smoothing_scales is not None:
        writer.op("Mul", rows, _floats(writer, writer.constant(weight.quantized.smoothing_scales)))
    writer.nodes[-1].output[0] = node.output[0]


def write_int8_dense(writer: Writer, node: NodeProto, weight: LayerWeight, write_product: Step) -> None:
    """Float in, float out. A Gemm's bias is added here; a MatMul's stays with its own Add."""
    x = node.input[0]
    smoothing = weight.quantized.smoothing_scales
    if smoothing is not None:  # where layers share them, ONNX Runtime merges their products
        x = writer.op("Mul", x, writer.once(smoothing, lambda: _floats(writer, writer.constant(smoothing))))
    y = write_product(writer, x, weight)
    if len(node.input) > 2 and node.input[2]:
        writer.op("Add", y, node.input[2])
    writer.nodes[-1].output[0] = node.output[0]


def write_int8_product(writer: Writer, x: str, weight: LayerWeight) -> str:
    if weight.precision.compute == "dynamic":
        codes, scale, zero = writer.fresh(), writer.fresh(), writer.fresh()
        writer.add(helper.make_node("DynamicQuantizeLinear", [x], [codes, scale, zero]))
        scales = writer.op("Mul", scale, write_scales(writer, weight.stored))
    else:
        assert weight.quantized.input_scale
        scale, zero = weight.quantized.input_scale.emit(writer)
        codes = writer.op("QuantizeLinear", x, scale, zero)
        scales = write_scales(writer, weight.stored, factor=weight.quantized.input_scale.scale)
    sums = writer.op("MatMulInteger", codes, write_integers(writer, weight), zero, write_weight_zero(writer, weight))
    return writer.op("Mul", _floats(writer, sums), scales)


def write_int8_conv_operands(writer: Writer, weight: LayerWeight) -> list[str]:
    """The weight and the bias behind DequantizeLinear nodes, which ONNX Runtime fuses with the Conv."""
    stored = weight.stored
    scales = write_scales(writer, stored)
    zeros = writer.op("Expand", write_weight_zero(writer, weight), writer.op("Shape", scales))
    integers = write_integers(writer, weight)
    if weight.stem:
        integers = weight.stem.write_weight(writer, integers)
    operands = [writer.op("DequantizeLinear", integers, scales, zeros, axis=0)]
    if stored.bias is not None:
        assert weight.quantized.input_scale
        input_scale = np.float32(weight.quantized.input_scale.scale)
        steps = np.rint(stored.bias.astype(np.float64) / (stored.scales() * input_scale))
        codes = writer.constant(steps.clip(-(2**31), 2**31 - 1).astype(np.int32))
        bias_scales = writer.op("Mul", scales, writer.constant(input_scale))
        operands.append(writer.op("DequantizeLinear", codes, bias_scales, axis=0))
    return operands
