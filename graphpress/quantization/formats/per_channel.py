"""A codebook of int8 values for the layer, and a scale for each output channel.

The kernels see only int8 values and scales. So a format that rounds or codes them in another way derives from this
one, and keeps its nodes.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import numpy as np
from onnx import NodeProto

from graphpress.graph.setting_name import Compute, PrecisionName
from graphpress.network.layers import Layer
from graphpress.network.network import is_op
from graphpress.network.writer import Writer
from graphpress.quantization.formats import nodes
from graphpress.quantization.formats.interface import FLOAT_KERNEL, LayerWeight, Precision, WeightFormat, WeightMatrix
from graphpress.quantization.formats.packing import pack, pack_blank, unpacking_bytes
from graphpress.quantization.gptq import foresee_rounding, round_weight
from graphpress.quantization.stored import Codes, Price, QuantizedWeight, Storage, sample_of
from graphpress.util.arrays import Array

BITS = (8, 7, 6, 5, 4, 3, 2)
LIGHT_BITS = (8, 4, 3, 2)  # the others take twice the original's memory, or more, to unpack


class PerChannel(WeightFormat):
    def precisions(self, layer: Layer, weight: Array) -> list[Precision]:
        return [Precision(self, bits, compute) for compute in computes_of(layer) for bits in BITS]

    def parse(self, name: PrecisionName) -> Precision | None:
        if not isinstance(name.bits, int) or name.bits not in BITS or name.group or name.compute == "blockwise":
            return None
        return Precision(self, int(name.bits), name.compute)

    def refusal(self, layer: Layer, weight: Array, precision: Precision, whole: bool) -> str:
        if precision.compute in computes_of(layer):
            return ""
        return layer.note or f"a {layer.op} has no such kernel"

    def is_light(self, precision: Precision) -> bool:
        return precision.bits in LIGHT_BITS

    def restoring_bytes(self, layer: Layer, weight: Array, precision: Precision) -> int:
        if precision.kernel(layer) == FLOAT_KERNEL:
            return 4 * weight.size
        return unpacking_bytes(math.ceil(precision.bits), weight.size)

    def quantize(self, matrix: WeightMatrix, precisions: Sequence[Precision]) -> dict[Precision, QuantizedWeight]:
        all_bits = [int(precision.bits) for precision in precisions]
        roundings = round_weight(matrix.values, matrix.factors, all_bits, matrix.least_scales)
        return {Precision(self, bits): matrix.quantized(rounding, pack) for bits, rounding in roundings.items()}

    def price(self, matrix: WeightMatrix, precisions: Sequence[Precision]) -> dict[Precision, Price]:
        """From the histograms of some channels, which also choose the levels. Only its own precisions are priced."""
        all_bits = [int(x.bits) for x in precisions if x.format == PerChannel()]
        foreseen = foresee_rounding(matrix.values, matrix.factors, all_bits, matrix.least_scales) if all_bits else {}
        samples = {bits: sample_of(integers.numpy(force=True)) for bits, (_, integers) in foreseen.items()}
        return {
            Precision(self, bits): Price(error, samples[bits], matrix.values.numel() / samples[bits].size)
            for bits, (error, _) in foreseen.items()
        }

    def same_nodes(self, precision: Precision) -> Hashable:
        return precision if precision.group else (self, precision.compute, precision.unsigned)

    def blank(self, layer: Layer, weight: Array, precision: Precision) -> QuantizedWeight:
        channels = weight.shape[layer.axis]
        codes = self.blank_codes(layer, weight.shape, precision)
        bias = np.zeros(channels, np.float32) if layer.bias else None
        return QuantizedWeight(0.0, codes, np.ones(channels, np.float16), 1e-3, bias)

    def blank_codes(self, layer: Layer, shape: tuple[int, ...], precision: Precision) -> Codes:
        return pack_blank(shape, int(precision.bits))

    def restore(self, weight: LayerWeight) -> Array:
        restored: Array = weight.codes.integers() * self.scales(weight)
        smoothing_scales, mean_row = weight.quantized.smoothing_scales, weight.quantized.mean_row
        if smoothing_scales is not None:
            restored *= smoothing_scales[:, None]
        return restored if mean_row is None else restored + mean_row

    def scales(self, weight: LayerWeight) -> Array:
        """In a shape that broadcasts to the weight's."""
        return weight.stored.scales().reshape(_channel_shape(weight))

    def emit(self, writer: Writer, node: NodeProto, weight: LayerWeight) -> bool:
        layer = weight.layer
        if layer.lookup and is_op(node, "Transpose", "Gather"):
            if is_op(node, "Gather"):
                nodes.write_tied_table(writer, node, weight)
        elif layer.kind == "table":
            nodes.write_table(writer, node, weight)
        elif weight.precision.compute == "float":
            writer.once(weight, lambda: nodes.write_float_weight(writer, weight, self.emit_scaling))
            return False
        elif layer.kind == "conv":
            node.input[1:] = nodes.write_int8_conv_operands(writer, weight)
            return False
        else:
            nodes.write_int8_dense(writer, node, weight, self.emit_product)
        return True

    def emit_scaling(self, writer: Writer, integers: str, weight: LayerWeight) -> str:
        """Multiply the integers, which are cast to floats already, by their scales."""
        return writer.op("Mul", integers, nodes.write_scales(writer, weight.stored, _channel_shape(weight)))

    def emit_product(self, writer: Writer, x: str, weight: LayerWeight) -> str:
        """Multiply a dense layer's input by the weight, in int8."""
        return nodes.write_int8_product(writer, x, weight)

    def kernel(self, layer: Layer, precision: Precision) -> str:
        if precision.compute != "float":
            return f"{precision.compute} {'unsigned' if precision.unsigned else 'signed'}"
        return "rows" if layer.kind == "table" else FLOAT_KERNEL

    def stored_arrays(self, weight: LayerWeight, storage: Storage) -> tuple[Array, ...]:
        return (weight.codes.integers(),) if storage.is_plain(weight.codes) else weight.codes.arrays

    def resident_bytes(self, weight: LayerWeight) -> float:
        """Codes are unpacked at load: to int8 where the kernel reads that, and otherwise to floats."""
        tied_table = weight.original.size if weight.layer.lookup else 0
        if weight.precision.kernel(weight.layer) == FLOAT_KERNEL:
            return weight.original.nbytes + tied_table
        return weight.original.size + 4 * weight.stored.shares.size + tied_table

    def passing_bytes(self, weight: LayerWeight, storage: Storage) -> float:
        decoding = weight.codes.passing_bytes if storage == Storage() else 0
        is_float = weight.precision.kernel(weight.layer) == FLOAT_KERNEL
        return decoding + is_float * nodes.SCALING_BYTES * weight.original.size


def per_channel(bits: int, compute: Compute = "float") -> Precision:
    """Every layer has these, so they are what probes and timings use."""
    return Precision(PerChannel(), bits, compute)


WEIGHT_PROBE = per_channel(4)  # stands out from float noise, yet its loss still grows as the error does


def computes_of(layer: Layer) -> tuple[Compute, ...]:
    """The quickest is last. A convolution has no dynamic one: ConvInteger keeps no tensor in int8 between layers."""
    if layer.kind == "dense":
        return "float", "static", "dynamic"
    return ("float", "static") if layer.kind == "conv" else ("float",)


def quickest(layer: Layer, bits: int) -> Precision:
    return per_channel(bits, computes_of(layer)[-1])


def _channel_shape(weight: LayerWeight) -> tuple[int, ...]:
    return tuple(-1 if axis == weight.layer.axis else 1 for axis in range(weight.original.ndim))
