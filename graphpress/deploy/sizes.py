"""The bytes that a download takes."""

from __future__ import annotations

import gzip
from functools import lru_cache

from graphpress.util.extras import import_extra

PIECES = 4
# gzip's window takes this long to fill, and brotli at its best quality does a megabyte a second at most.
SAMPLE_BYTES = {"gzip": 2**16, "brotli": 2**14}
ORIGINAL_SAMPLE_BYTES = 2**22


def encoded_bytes(content: bytes, encoding: str) -> int:
    """At the highest level of gzip or brotli, as for files that are compressed once and served often."""
    if encoding == "gzip":
        return len(gzip.compress(content, 9, mtime=0))
    if encoding == "brotli":
        return len(import_extra("brotli", "brotli", "--size-as brotli").compress(content, quality=11))
    return len(content)


def estimated_bytes(content: memoryview, encoding: str, sample_bytes: int = 0) -> int:
    """From pieces that are spread over the content; exact where it is no larger than the sample."""
    if encoding == "file" or not content:
        return len(content)
    count = 16 * PIECES if sample_bytes else PIECES
    sample_bytes, step = sample_bytes or SAMPLE_BYTES[encoding], len(content) // count
    if len(content) <= sample_bytes:
        return _of_sample(bytes(content), encoding)
    starts = (n * step - n * step % 4 for n in range(count))  # floats keep their alignment
    sample = b"".join(content[start : start + sample_bytes // count] for start in starts)
    return round(_of_sample(sample, encoding) * len(content) / len(sample))


@lru_cache(1024)
def _of_sample(sample: bytes, encoding: str) -> int:
    return encoded_bytes(sample, encoding)


def original_bytes(model: bytes, file_bytes: int, encoding: str) -> int:
    """A float model is large, and compresses about equally well throughout, so a sample of it is enough."""
    return file_bytes if encoding == "file" else estimated_bytes(memoryview(model), encoding, ORIGINAL_SAMPLE_BYTES)
