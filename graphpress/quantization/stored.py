"""What is kept of a quantised weight, and how it goes into the file."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from graphpress.deploy.sizes import estimated_bytes
from graphpress.network.external import Keep
from graphpress.network.writer import Writer
from graphpress.quantization.variable_length import VariableLength
from graphpress.util.arrays import Array

PLAIN_GAIN = 0.98  # a plain weight is larger on disk and slower to compress, so it must save this much of a download
SAMPLE_WEIGHTS = 2**14


class Codes(Protocol):
    """A weight's integers in a code of any length. It is a dataclass, so that the cache can hold it."""

    @property
    def arrays(self) -> tuple[Array, ...]:
        """Those that the file holds."""

    @property
    def passing_bytes(self) -> int:
        """Of all the tensors that `emit`'s nodes compute."""

    def kept(self, keep: Keep) -> Codes:
        """With its arrays passed through `keep`."""

    def integers(self) -> Array:
        """int8, in the shape of the weight."""

    def emit(self, writer: Writer) -> str:
        """Write nodes that compute `integers()` from constants alone, and return the name of their result."""


@dataclass(frozen=True)
class QuantizedWeight:
    """weight ~ integers * scales. A weight that stays in floats has only its error."""

    error: float  # the expected squared error of the layer's output
    codes: Codes | None = None
    # float16; a scale is its share of `top_scale`. (channels,), or (groups of inputs, channels)
    shares: Array = field(default_factory=lambda: np.ones(0, np.float16))
    top_scale: float = 1.0
    bias: Array | None = None  # corrected for the mean error of this rounding

    def scales(self) -> Array:
        return self.shares.astype(np.float32) * np.float32(self.top_scale)

    def kept(self, keep: Keep) -> QuantizedWeight:
        return replace(self, codes=self.codes.kept(keep), shares=keep(self.shares)) if self.codes else self


@dataclass(frozen=True)
class Price:
    """What is foreseen of a weight that has not been rounded yet. Its size in a file is that of its blank."""

    error: float
    sample: Array  # int8: integers such as the weight will have
    times: float  # the weight compresses as so many of these samples do


def sample_of(integers: Array) -> Array:
    """Some of each channel's, which are on the last axis."""
    rows = integers.reshape(-1, integers.shape[-1])
    return np.ascontiguousarray(rows[:, : max(1, SAMPLE_WEIGHTS // len(rows))], np.int8)


@dataclass(frozen=True)
class Storage:
    """Whether codes are stored as they are or as plain int8, and what they then weigh."""

    no_pack: bool = False
    encoding: str = "file"  # in which sizes count

    def weigh(self, *arrays: Array) -> int:
        flat = (np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in arrays)
        return sum(estimated_bytes(x.data, self.encoding) for x in flat)

    def is_plain(self, codes: Codes) -> bool:
        """Packing splits a code of 3, 5, 6 or 7 bits into planes, which hides its distribution from a compressor."""
        if self.no_pack or self.encoding == "file":
            return self.no_pack
        if isinstance(codes, VariableLength):  # the compressor does the same work, and leaves nothing to decode
            return True
        return self.weigh(codes.integers()) < PLAIN_GAIN * self.weigh(*codes.arrays)
