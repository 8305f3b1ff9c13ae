"""Storing codes of 2 to 7 bits in bytes, and the standard operators that unpack them.

Those operators read only constants, so ONNX Runtime runs them once, when it loads the model.
A code is cut into planes of 4, 2 and 1 bits, lowest first. A plane of w bits is cut into 8 / w runs of equal length,
and byte i holds element i of each run.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from graphpress.techniques.writer import Writer
from graphpress.util.arrays import Array


@dataclass(frozen=True)
class Packed:
    bits: int
    shape: tuple[int, ...]
    planes: tuple[Array, ...]  # uint8; at 8 bits, the codes themselves
    table: Array  # int8: the level of each code


def _plane_widths(bits: int) -> list[int]:
    return [width for width in (4, 2, 1) if bits & width]


def pack(codes: Array, table: Array, bits: int) -> Packed:
    if bits == 8:
        return Packed(bits, codes.shape, (np.ascontiguousarray(codes),), table)
    rest = np.pad(codes.reshape(-1), (0, -codes.size % 8))
    planes = []
    for width in _plane_widths(bits):
        runs = (rest & np.uint8(2**width - 1)).reshape(8 // width, -1)
        planes.append(np.bitwise_or.reduce(runs << np.arange(0, 8, width, dtype=np.uint8)[:, None]))
        rest >>= np.uint8(width)
    return Packed(bits, codes.shape, tuple(planes), table)


def unpack(packed: Packed) -> Array:
    """The int8 levels."""
    codes, offset = packed.planes[0], 0
    for width, plane in zip(_plane_widths(packed.bits), packed.planes, strict=False):
        part = ((plane >> np.arange(0, 8, width, dtype=np.uint8)[:, None]) & np.uint8(2**width - 1)).reshape(-1)
        codes, offset = codes | (part << np.uint8(offset)) if offset else part, offset + width
    levels: Array = packed.table[codes.reshape(-1)[: math.prod(packed.shape)].reshape(packed.shape)]
    return levels


def blank(shape: tuple[int, ...], bits: int) -> Packed:
    """As large as a packed weight of this shape, but taking no memory."""
    sizes: list[tuple[int, ...]] = [(-(-math.prod(shape) // 8) * width,) for width in _plane_widths(bits)] or [shape]
    return Packed(bits, shape, tuple(np.broadcast_to(np.uint8(1), size) for size in sizes), np.ones(2**bits, np.int8))


def write_levels(writer: Writer, packed: Packed, unsigned: bool = False) -> str:
    """The weight's levels as an int8 tensor or, for 8 bits where `unsigned` asks, as uint8 with 128 for zero."""
    return writer.once(packed, lambda: _write_levels(writer, packed, unsigned))


def _write_levels(writer: Writer, packed: Packed, unsigned: bool) -> str:
    if packed.bits == 8:
        return writer.constant(packed.planes[0] if unsigned else (packed.planes[0] ^ np.uint8(128)).view(np.int8))
    if writer.is_plain(packed):
        return writer.constant(unpack(packed))
    widths, size = _plane_widths(packed.bits), math.prod(packed.shape)
    codes, offset = "", 0
    for width, plane in zip(widths, packed.planes, strict=True):
        shifts = writer.shared(np.arange(0, 8, width, dtype=np.uint8)[:, None])
        part = writer.op("BitShift", writer.constant(plane), shifts, direction="RIGHT")
        part = writer.op("BitwiseAnd", part, writer.shared(np.uint8(2**width - 1)))
        if len(widths) > 1 or size % 8:
            part = writer.op("Reshape", part, writer.shared(np.array([-1], np.int64)))
        if codes:
            part = writer.op("BitShift", part, writer.shared(np.uint8(offset)), direction="LEFT")
            part = writer.op("BitwiseOr", codes, part)
        codes, offset = part, offset + width
    if size % 8:
        start, end = writer.shared(np.array([0], np.int64)), writer.constant(np.array([size], np.int64))
        codes = writer.op("Slice", codes, start, end)
    levels = writer.op("Gather", writer.constant(packed.table), writer.op("Cast", codes, to=TensorProto.INT32))
    return writer.op("Reshape", levels, writer.constant(np.array(packed.shape, np.int64)))
