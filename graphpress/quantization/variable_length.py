"""A variable-length code for a weight's integers, and the standard operators that decode it when the model loads.

A few neighbours in a channel make a word, and a dictionary holds the words that occur, the commonest first. It is cut
into classes whose sizes are powers of two. A word is stored as its class, in a fixed number of bits, and its place in
the class, in as many bits as the class needs. The running sum of those lengths then says where each place lies in the
stream, so that all words are decoded at once: ONNX Runtime would not fold a loop.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from graphpress.network.external import Keep
from graphpress.network.writer import Writer
from graphpress.quantization import planes
from graphpress.util.arrays import Array, row_major

MAX_WORD = 8  # weights
# OpenVINO computes with int32 in float32, so no number on the way may pass 2**24.
MAX_LENGTH, WINDOW = 16, 3  # bits of the longest place, and the bytes that hold it wherever it starts
PART_WORDS = 2**18  # that are decoded together; this also bounds the memory of one step
WORD_BITS = 0.15  # what a word counts for beside its size, as each takes time and memory to decode
# By a class's bits: a word's best entropy over log2 of the number of weights, and the bits a weight that it suits.
LAYOUTS = {4: (0.33, 1.0, math.inf), 2: (0.22, 0.0, 1.4)}
LOAD_BYTES = 68  # of all the tensors on the way, for each word


@dataclass(frozen=True)
class Layout:
    word: int  # weights
    class_bits: int


@dataclass(frozen=True)
class VariableLength:
    shape: tuple[int, ...]
    axis: int  # of the channels, which come first in the order of the words
    dictionary: Array  # int8 (words, weights)
    lengths: Array  # uint8 (classes,): the bits of a place in each
    classes: tuple[Array, ...]  # uint8, for each part: a plane
    places: tuple[Array, ...]  # uint8, for each part: lowest bits first, with room for a window at the end

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.dictionary, *self.classes, *self.places

    @property
    def class_bits(self) -> int:
        return (len(self.lengths) - 1).bit_length()

    @property
    def channels_first(self) -> tuple[int, ...]:
        return self.shape[self.axis], *self.shape[: self.axis], *self.shape[self.axis + 1 :]

    @property
    def passing_bytes(self) -> int:
        return sum(map(self.passing_bytes_of, self.classes))

    def passing_bytes_of(self, plane: Array) -> int:
        return int(len(plane) * 8 // self.class_bits * (LOAD_BYTES + 3 * self.dictionary.shape[1]))

    def kept(self, keep: Keep) -> VariableLength:
        return replace(self, classes=tuple(map(keep, self.classes)), places=tuple(map(keep, self.places)))

    def integers(self) -> Array:
        words = [self.dictionary.take(_ranks(self, *part), 0) for part in zip(self.classes, self.places, strict=True)]
        flat = np.concatenate(words).reshape(-1)[: math.prod(self.shape)]
        return row_major(np.moveaxis(flat.reshape(self.channels_first), 0, self.axis), np.int8)

    def emit(self, writer: Writer) -> str:
        return _write_decoder(writer, self)


class Census:
    """How often each word of a layout occurs, and so how large the code would be."""

    def __init__(self, integers: Array, layout: Layout) -> None:
        """integers: int8, channels first."""
        self.layout, self._keys = layout, _keys(integers, layout)
        self._sorted, counts = np.unique(self._keys, return_counts=True)
        self._commonest = np.argsort(-counts, kind="stable")
        self._lengths, place_bits = _best_lengths(counts[self._commonest], 2**layout.class_bits)
        spare_bits = 8 * WINDOW * math.ceil(len(self._keys) / PART_WORDS)
        bits = len(self._keys) * layout.class_bits + place_bits + spare_bits
        self.nbytes: float = bits / 8 + len(counts) * layout.word  # no less than the code's; infinite if there is none

    @property
    def cost(self) -> float:
        return self.nbytes + WORD_BITS / 8 * len(self._keys)

    def encode(self, shape: tuple[int, ...], axis: int) -> VariableLength:
        rank_of = np.argsort(self._commonest)
        starts = _starts(self._lengths)
        class_of = np.searchsorted(starts, rank_of, "right") - 1
        place_of = rank_of - starts[class_of]
        classes, places = [], []
        for start in range(0, len(self._keys), PART_WORDS):
            words = np.searchsorted(self._sorted, self._keys[start : start + PART_WORDS])
            classes.append(planes.pack_plane(class_of.astype(np.uint8)[words], self.layout.class_bits))
            places.append(_stream(place_of[words], self._lengths[class_of][words]))
        dictionary = self._sorted[self._commonest].view(np.int8).reshape(len(rank_of), -1)[:, : self.layout.word]
        return VariableLength(shape, axis, dictionary.copy(), self._lengths, tuple(classes), tuple(places))


def best_census(integers: Array, bits: float) -> Census:
    """Of the layout that costs least, for integers of about `bits` each."""
    found = min((Census(integers, layout) for layout in _layouts(integers.size, bits)), key=lambda census: census.cost)
    return found if math.isfinite(found.nbytes) else Census(integers, Layout(1, 4))


def waste(size: int, rate: float) -> float:
    """About how many bits a weight the code takes beyond the entropy, as measured on bell-shaped integers."""
    return 0.03 + 45 / math.sqrt(size) + 0.07 * min(max(2.2 - rate, 0), 1.3)


def _layouts(size: int, bits: float) -> list[Layout]:
    """Longer words waste less on their classes and need a larger dictionary, which a larger weight can afford."""
    layouts = []
    for class_bits, (share, lowest, highest) in LAYOUTS.items():
        if lowest <= bits <= highest:
            word = share * math.log2(size + 1) / max(bits, 0.1)
            layouts += [Layout(min(max(x, 1), MAX_WORD), class_bits) for x in (math.floor(word), math.ceil(word))]
    return list(dict.fromkeys(layouts))


def blank_code(shape: tuple[int, ...], axis: int, bits: float) -> VariableLength:
    """Of the given size and with no fewer nodes than a real one, but taking no memory. It decodes to zeros."""
    size = math.prod(shape)
    word = int(np.clip(5 / bits + 1, 2, MAX_WORD))
    class_bits = 4 if word * bits > 4 else 2
    words = _word_count(size, Layout(word, class_bits))
    counts = [min(PART_WORDS, words - start) for start in range(0, words, PART_WORDS)]
    stream = max(int((size * bits - words * class_bits - 8 * word) / 8 / len(counts)), WINDOW)
    classes = tuple(np.broadcast_to(np.uint8(0), count * class_bits // 8) for count in counts)
    places = (np.broadcast_to(np.uint8(0), stream),) * len(counts)
    return VariableLength(shape, axis, np.zeros((1, word), np.int8), np.zeros(2**class_bits, np.uint8), classes, places)


def _word_count(size: int, layout: Layout) -> int:
    """With the padding that fills the last byte of classes."""
    per_byte = 8 // layout.class_bits
    return per_byte * math.ceil(size / (per_byte * layout.word))


def _keys(integers: Array, layout: Layout) -> Array:
    """Each word's bytes as one number."""
    count = _word_count(integers.size, layout)
    words = np.pad(integers.reshape(-1), (0, count * layout.word - integers.size)).reshape(count, -1)
    keys = np.zeros((count, 4 if layout.word <= 4 else 8), np.int8)
    for place in range(layout.word):
        keys[:, place] = words[:, place]
    return keys.view(f"u{keys.shape[1]}")[:, 0]


def _best_lengths(counts: Array, classes: int) -> tuple[Array, float]:
    """The lengths that give the fewest bits for the places of words with these falling counts, and that number."""
    total = np.r_[0, counts.cumsum()]
    lengths = np.arange(min(MAX_LENGTH, len(counts).bit_length()) + 1)[:, None]
    ends = np.minimum(np.arange(len(total)) + 2**lengths, len(counts))  # of a class, by its length and its start
    own_bits = lengths * (total[ends] - total)
    rest_bits = np.r_[np.full(len(counts), np.inf), 0]  # by the first word that the later classes must hold
    choices = []
    for _ in range(classes):
        bits = own_bits + rest_bits[ends]
        choices.append(bits.argmin(0))
        rest_bits = bits.min(0)
    best, start = [], 0
    for choice in reversed(choices):
        best.append(choice[start])
        start = ends[best[-1], start]
    return np.array(best, np.uint8), float(rest_bits[0])


def _starts(lengths: Array) -> Array:
    sizes = 2 ** lengths.astype(np.int64)
    return np.asarray(sizes.cumsum() - sizes)


def _stream(places: Array, lengths: Array) -> Array:
    ends = lengths.cumsum(dtype=np.int64)
    offsets = ends - lengths
    # No two places share a bit, so a sum joins those that start in one byte. It reaches into the next bytes.
    sums = np.bincount(offsets >> 3, places << (offsets & 7), ends[-1] // 8 + WINDOW).astype(np.int64)
    stream = sums.astype(np.uint8)
    for byte in range(1, WINDOW):
        stream[byte:] |= (sums[:-byte] >> 8 * byte).astype(np.uint8)
    return stream


def _ranks(code: VariableLength, plane: Array, stream: Array) -> Array:
    classes = planes.unpack_plane(plane, code.class_bits)
    lengths = code.lengths.astype(np.int32).take(classes)
    offsets = lengths.cumsum(dtype=np.int32) - lengths
    windows = np.correlate(stream, 256 ** np.arange(WINDOW, dtype=np.int32))
    places = windows.take(offsets >> 3) >> (offsets & 7) & (1 << lengths) - 1
    return np.asarray(_starts(code.lengths).take(classes) + places)


def _write_decoder(writer: Writer, code: VariableLength) -> str:
    dictionary = writer.constant(code.dictionary)
    lengths = planes.write_int32(writer, writer.constant(code.lengths))
    sizes = writer.op("Gather", _write_powers(writer), lengths)
    starts = writer.op("CumSum", sizes, writer.shared(np.int32(0)), exclusive=1)
    parts, words = [], 0
    for plane, stream in zip(code.classes, code.places, strict=True):
        count = len(plane) * 8 // code.class_bits
        windows = _write_windows(writer, writer.deferred(writer.constant(stream), 0))
        packed = writer.deferred(writer.constant(plane), code.passing_bytes_of(plane))
        classes = planes.write_int32(
            writer, planes.write_flat(writer, planes.write_runs(writer, packed, code.class_bits))
        )
        places = _write_places(writer, windows, *(writer.op("GatherElements", x, classes) for x in (lengths, sizes)))
        ranks = writer.op("Add", writer.op("GatherElements", starts, classes), places)
        parts.append(writer.op("Gather", dictionary, ranks))
        words += count
    integers = writer.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
    integers = planes.write_shaped(writer, integers, words * code.dictionary.shape[1], code.channels_first)
    if not code.axis:
        return integers
    order = [*range(1, code.axis + 1), 0, *range(code.axis + 1, len(code.shape))]
    return writer.op("Transpose", integers, perm=order)


def _write_powers(writer: Writer) -> str:
    return writer.shared(2 ** np.arange(MAX_LENGTH + 1, dtype=np.int32))


def _write_windows(writer: Writer, stream: str) -> str:
    """For each byte, the number that it makes with the next ones."""
    whole, windows = planes.write_int32(writer, stream), ""
    for byte in reversed(range(WINDOW)):
        start, end = (writer.shared(np.array([x])) for x in (byte, byte + 1 - WINDOW or 2**30))
        part = writer.op("Slice", whole, start, end)
        windows = writer.op("Add", writer.op("Mul", windows, writer.shared(np.int32(256))), part) if windows else part
    return windows


def _write_places(writer: Writer, windows: str, lengths: str, sizes: str) -> str:
    """A shift is a division here, as BitShift takes no signed numbers and Gather no unsigned ones."""
    offsets = writer.op("CumSum", lengths, writer.shared(np.int32(0)), exclusive=1)
    found = writer.op("GatherElements", windows, writer.op("Div", offsets, writer.shared(np.int32(8))))
    shifts = writer.op("BitwiseAnd", offsets, writer.shared(np.int32(7)))
    divisors = writer.op("GatherElements", _write_powers(writer), shifts)
    return writer.op("Mod", writer.op("Div", found, divisors), sizes)
