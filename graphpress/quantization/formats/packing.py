"""Storing codes of 2 to 7 bits in bytes, and the standard operators that unpack them.

Those operators read only constants, so ONNX Runtime runs them once, when it loads the model. It keeps their results
for a while, so a large weight joins neighbouring codes into words, which are looked up whole.

A word is cut into planes of 16, 8, 4, 2 and 1 bits, lowest first.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from graphpress.network.external import Keep
from graphpress.network.writer import Writer
from graphpress.quantization.planes import pack_plane, unpack_plane, write_flat, write_int32, write_runs, write_shaped
from graphpress.util.arrays import Array, row_major

# A table of words takes 150 bytes of nodes in the file, and up to half a megabyte while the model loads.
WORDS_FROM, LONG_WORDS_FROM = 2**18, 2**22  # codes in a weight
PART_CODES = LONG_WORDS_FROM  # that are unpacked together, where a weight has twice as many or more


@dataclass(frozen=True)
class Packed:
    bits: int
    shape: tuple[int, ...]
    arrays: tuple[Array, ...]  # the planes, unsigned; at 8 bits, the codes themselves
    codebook: Array  # int8: the value of each code

    @property
    def passing_bytes(self) -> int:
        size = math.prod(self.shape)
        _, count, layout = _layout(self.bits, size)
        return 0 if self.bits == 8 else 2 * size + count * (4 + 12 * (len(layout) - 1))

    def kept(self, keep: Keep) -> Packed:
        return replace(self, arrays=tuple(map(keep, self.arrays)))

    def integers(self) -> Array:
        return _unpack(self)

    def emit(self, writer: Writer) -> str:
        return writer.constant(self.integers()) if self.bits == 8 else _write_unpacking(writer, self)


@dataclass(frozen=True)
class PackedParts:
    """A large weight, whose parts can be unpacked in different stages of loading."""

    shape: tuple[int, ...]
    parts: tuple[Packed, ...]  # flat

    @property
    def arrays(self) -> tuple[Array, ...]:
        return tuple(array for part in self.parts for array in part.arrays)

    @property
    def passing_bytes(self) -> int:
        return sum(part.passing_bytes for part in self.parts) + math.prod(self.shape)

    def kept(self, keep: Keep) -> PackedParts:
        return replace(self, parts=tuple(part.kept(keep) for part in self.parts))

    def integers(self) -> Array:
        return np.concatenate([part.integers() for part in self.parts]).reshape(self.shape)

    def emit(self, writer: Writer) -> str:
        joined = writer.op("Concat", *(part.emit(writer) for part in self.parts), axis=0)
        return write_shaped(writer, joined, math.prod(self.shape), self.shape)


def _part_sizes(bits: int, size: int) -> list[int]:
    """The last part takes the remainder. Codes of 8 bits need no unpacking."""
    count = 1 if bits == 8 else max(size // PART_CODES, 1)
    return [PART_CODES] * (count - 1) + [size - PART_CODES * (count - 1)]


def _layout(bits: int, size: int) -> tuple[int, int, list[int]]:
    """The codes in a word, the number of words with their padding, and the bits of each plane."""
    joined = 1 if size < WORDS_FROM else 2 if bits >= 4 else 4
    joined *= 2 if joined * bits == 8 and size >= LONG_WORDS_FROM else 1
    return (
        joined,
        8 * -(-size // (8 * joined)),
        [plane_bits for plane_bits in (16, 8, 4, 2, 1) if joined * bits & plane_bits],
    )


def unpacking_bytes(bits: int, size: int) -> int:
    """Of the largest tensor on the way: a part's words as int32, or the int8 values."""
    return size if bits == 8 else max(size, 4 * _layout(bits, _part_sizes(bits, size)[-1])[1])


def _plane_type(plane_bits: int) -> type[np.unsignedinteger]:
    return np.uint16 if plane_bits == 16 else np.uint8


def pack(codes: Array, codebook: Array) -> Packed | PackedParts:
    bits, codes = (len(codebook) - 1).bit_length(), row_major(codes, np.uint8)
    if len(sizes := _part_sizes(bits, codes.size)) == 1:
        return _pack(codes, codebook, bits)
    parts = np.split(codes.reshape(-1), np.cumsum(sizes)[:-1])
    return PackedParts(codes.shape, tuple(_pack(part, codebook, bits) for part in parts))


def _pack(codes: Array, codebook: Array, bits: int) -> Packed:
    if bits == 8:
        return Packed(bits, codes.shape, (codes,), codebook)
    joined, count, layout = _layout(bits, codes.size)
    padded = np.pad(codes.reshape(-1), (0, joined * count - codes.size))
    rest = np.zeros(count, np.uint16)
    for place in range(joined):
        rest |= padded[place::joined].astype(np.uint16) << np.uint16(bits * place)
    planes = []
    for plane_bits in layout:
        planes.append(pack_plane((rest & np.uint16(2**plane_bits - 1)).astype(_plane_type(plane_bits)), plane_bits))
        rest >>= np.uint16(plane_bits % 16)
    return Packed(bits, codes.shape, tuple(planes), codebook)


def _unpack(packed: Packed) -> Array:
    if packed.bits == 8:
        return np.asarray(packed.arrays[0] ^ np.uint8(128)).view(np.int8)  # its codebook is every integer, in order
    size = math.prod(packed.shape)
    joined, count, layout = _layout(packed.bits, size)
    words, offset = np.zeros(count, np.uint16), 0
    for plane_bits, plane in zip(layout, packed.arrays, strict=True):
        words |= unpack_plane(plane, plane_bits).astype(np.uint16) << np.uint16(offset)
        offset += plane_bits
    codes = np.arange(2**offset)[:, None] >> packed.bits * np.arange(joined) & 2**packed.bits - 1
    integers: Array = packed.codebook[codes].take(words, 0).reshape(-1)[:size].reshape(packed.shape)
    return integers


def pack_blank(shape: tuple[int, ...], bits: int) -> Packed | PackedParts:
    """As large as a packed weight of this shape, but taking no memory."""
    if len(sizes := _part_sizes(bits, math.prod(shape))) == 1:
        return _blank(shape, bits)
    return PackedParts(shape, tuple(_blank((size,), bits) for size in sizes))


def _blank(shape: tuple[int, ...], bits: int) -> Packed:
    _, count, layout = _layout(bits, math.prod(shape))
    planes = [np.broadcast_to(_plane_type(plane_bits)(1), count * min(plane_bits, 8) // 8) for plane_bits in layout]
    arrays = (np.broadcast_to(np.uint8(1), shape),) if bits == 8 else tuple(planes)
    return Packed(bits, shape, arrays, np.ones(2**bits, np.int8))


def _write_unpacking(writer: Writer, packed: Packed) -> str:
    size = math.prod(packed.shape)
    joined, count, layout = _layout(packed.bits, size)
    names = [writer.deferred(writer.constant(plane), packed.passing_bytes // len(layout)) for plane in packed.arrays]
    planes = list(zip(layout, names, strict=True))
    table = writer.constant(packed.codebook)
    if joined == 1:
        words = write_int32(writer, _write_narrow_planes(writer, planes, flat=False))
    else:
        words = write_int32(writer, names[0])
        table = writer.op("Gather", table, _write_codes_of_words(writer, packed.bits, joined))
        if planes[1:]:
            high = write_int32(writer, _write_narrow_planes(writer, planes[1:], flat=True))
            words = writer.op("Add", words, writer.op("Mul", high, writer.shared(np.int32(256))))
    return write_shaped(writer, writer.op("Gather", table, words), joined * count, packed.shape)


def _write_narrow_planes(writer: Writer, planes: list[tuple[int, str]], flat: bool) -> str:
    whole, offset = "", 0
    for plane_bits, plane in planes:
        part = write_runs(writer, plane, plane_bits)
        part = write_flat(writer, part) if flat or len(planes) > 1 else part
        if whole:
            part = writer.op("BitShift", part, writer.shared(np.uint8(offset)), direction="LEFT")
            part = writer.op("BitwiseOr", whole, part)
        whole, offset = part, offset + plane_bits
    return whole


def _write_codes_of_words(writer: Writer, bits: int, joined: int) -> str:
    """(2 ** (bits * joined), joined)"""
    words = writer.op("Range", *(writer.shared(np.int32(x)) for x in (0, 2 ** (bits * joined), 1)))
    words = writer.op("Reshape", words, writer.shared(np.array([-1, 1], np.int64)))
    codes = writer.op("Div", words, writer.shared(np.int32(1) << bits * np.arange(joined, dtype=np.int32)))
    return writer.op("Mod", codes, writer.shared(np.int32(2**bits)))
