"""A convolution of an image, in a form that gives the same sums and suits ONNX Runtime's quickest int8 kernel.

On x86 that kernel reads four channels at a time, so three colours fall back on a general product. With an even stride,
each square of pixels becomes one position with more channels. Otherwise a fourth channel of zeros is added.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, helper

from graphpress.network.fixed_shapes import FREE, inferred_shapes
from graphpress.network.network import Network, attribute, sort_and_prune
from graphpress.network.patches import conv_pads
from graphpress.network.writer import Writer

INPUTS_AT_ONCE, OUTPUTS_AT_ONCE = 4, 8  # channels, in that kernel
COLOURS = 3
MAX_KERNEL = 7  # the rows of a wider one are long enough for the general product


@dataclass(frozen=True)
class Stem:
    shape: tuple[int, ...]  # of the weight: outputs, inputs, rows, columns
    square: int = 1  # the side of the squares of pixels; 1 for a channel of zeros instead
    margins: tuple[int, ...] = (0, 0, 0, 0)  # the zeros that make the kernel whole squares: above, left, below, right
    pads: tuple[int, ...] = ()  # of the convolution over squares

    @property
    def _kernel(self) -> list[int]:
        """In squares."""
        return [(self.shape[2 + axis] + sum(self.margins[axis::2])) // self.square for axis in range(2)]

    @property
    def _channels(self) -> int:
        return self.shape[1] * self.square**2 if self.square > 1 else INPUTS_AT_ONCE

    def macs(self, plain_macs: float) -> int:
        """The zeros are multiplied too."""
        return round(plain_macs * self._channels * math.prod(self._kernel) / math.prod(self.shape[1:]))

    def write_input(self, writer: Writer, image: str) -> str:
        if self.square == 1:
            return _with_fourth_channel(writer, image)
        return writer.op("SpaceToDepth", image, blocksize=self.square)

    def write_weight(self, writer: Writer, integers: str) -> str:
        """These nodes are folded at load, so the file holds no more weights than before."""
        if self.square == 1:
            return _with_fourth_channel(writer, integers)
        (outputs, inputs, *_), (rows, columns), side = self.shape, self._kernel, self.square
        padded = writer.op("Pad", integers, _ints(writer, 0, 0, *self.margins[:2], 0, 0, *self.margins[2:]))
        squares = writer.op("Reshape", padded, _ints(writer, outputs, inputs, rows, side, columns, side))
        ordered = writer.op("Transpose", squares, perm=(0, 3, 5, 1, 2, 4))  # as SpaceToDepth orders the channels
        return writer.op("Reshape", ordered, _ints(writer, outputs, self._channels, rows, columns))

    def adapt(self, conv: NodeProto) -> None:
        if self.square > 1:
            del conv.attribute[:]
            conv.attribute.append(helper.make_attribute("pads", self.pads))


def find_stem(network: Network, conv: NodeProto) -> Stem | None:
    """None for a convolution that would not gain."""
    shape = network.constants[conv.input[1]].shape
    if len(shape) != 4 or shape[1] >= INPUTS_AT_ONCE or shape[0] % OUTPUTS_AT_ONCE or max(shape[2:]) > MAX_KERNEL:
        return None
    if attribute(conv, "group", 1) > 1 or max(attribute(conv, "dilations", [1])) > 1:
        return None
    stride, other_stride = attribute(conv, "strides", [1, 1])
    if stride == other_stride and stride % 2 == 0 and stride <= min(shape[2:]):
        sizes = _fixed_sizes(network, conv.input[0])
        if sizes and not any(size % stride for size in sizes):
            return _in_squares(shape, stride, sizes, conv_pads(conv, sizes, shape[2:]))
    return Stem(shape) if shape[1] == COLOURS else None


def _in_squares(shape: tuple[int, ...], side: int, sizes: tuple[int, ...], pads: list[tuple[int, int]]) -> Stem:
    margins, new_pads = [0] * 4, [0] * 4
    for axis, (size, kernel, (before, after)) in enumerate(zip(sizes, shape[2:], pads, strict=True)):
        margins[axis] = -before % side
        margins[axis + 2] = -(margins[axis] + kernel) % side
        outputs = (before + size + after - kernel) // side + 1
        squares_read = outputs - 1 + math.ceil((margins[axis] + kernel) / side)
        new_pads[axis] = math.ceil(before / side)
        new_pads[axis + 2] = squares_read - new_pads[axis] - size // side
    return Stem(shape, side, tuple(margins), tuple(new_pads))


def _fixed_sizes(network: Network, image: str) -> tuple[int, ...]:
    """Its height and width, if no input can change them."""
    ahead = Network(sort_and_prune(network.nodes, [image]), network.constants, network.shell)
    sizes = tuple(inferred_shapes(ahead).get(image, np.array([], int))[2:].tolist())
    return () if FREE in sizes else sizes


def _with_fourth_channel(writer: Writer, name: str) -> str:
    return writer.op("Pad", name, _ints(writer, 0, 0, 0, 0, 0, INPUTS_AT_ONCE - COLOURS, 0, 0))


def _ints(writer: Writer, *values: int) -> str:
    return writer.shared(np.array(values, np.int64))
