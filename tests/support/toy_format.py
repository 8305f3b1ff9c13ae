"""A weight format in one file: each weight is -1, 0 or 1 times its channel's scale, and a byte holds five."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from onnx import TensorProto

from graphpress.quantization.formats.interface import Precision
from graphpress.quantization.formats.per_channel import PerChannel, computes_of
from graphpress.quantization.gptq import Rounding, output_variance, storable

POWERS = 3 ** np.arange(5, dtype=np.int32)
BITS = 8 / len(POWERS)


@dataclass(frozen=True)
class BaseThree:
    shape: tuple
    arrays: tuple

    @classmethod
    def of(cls, digits):
        padded = np.pad(digits.reshape(-1), (0, -digits.size % len(POWERS)))
        return cls(digits.shape, ((padded.reshape(-1, len(POWERS)) @ POWERS).astype(np.uint8)[:, None],))

    @property
    def passing_bytes(self):
        return 18 * math.prod(self.shape)

    def kept(self, keep):
        return replace(self, arrays=tuple(map(keep, self.arrays)))

    def integers(self):
        digits = (self.arrays[0] // POWERS % 3).reshape(-1)[: math.prod(self.shape)]
        return (digits - 1).astype(np.int8).reshape(self.shape)

    def emit(self, writer):
        def sizes(*values):
            return writer.constant(np.array(values, np.int64))

        words = writer.op("Cast", writer.constant(self.arrays[0]), to=TensorProto.INT32)
        digits = writer.op("Mod", writer.op("Div", words, writer.shared(POWERS)), writer.shared(np.int32(3)))
        digits = writer.op("Slice", writer.op("Reshape", digits, sizes(-1)), sizes(0), sizes(math.prod(self.shape)))
        integers = writer.op("Gather", writer.shared(np.array([-1, 0, 1], np.int8)), digits)
        return writer.op("Reshape", integers, sizes(*self.shape))


class Ternary(PerChannel):
    def precisions(self, layer, weight):
        return [Precision(self, BITS, compute) for compute in computes_of(layer)]

    def parse(self, name):
        return Precision(self, BITS, name.compute) if name.bits == BITS else None

    def quantize(self, matrix, precisions):
        wanted = matrix.values.abs().amax(2).flatten()
        shares, top = storable(wanted if matrix.least_scales is None else wanted.maximum(matrix.least_scales))
        scales = (shares.float() * top).view(len(matrix.values), -1, 1)
        integers = (matrix.values / scales).round().clamp(-1, 1)
        error = output_variance(matrix.values - integers * scales, matrix.variance)
        rounding = Rounding((integers + 1).to(torch.uint8), torch.arange(-1.0, 2.0), shares, top, error)
        return {precisions[0]: matrix.quantized(rounding, lambda digits, _: BaseThree.of(digits))}

    def blank_codes(self, layer, shape, precision):
        return BaseThree.of(np.ones(shape, np.uint8))
