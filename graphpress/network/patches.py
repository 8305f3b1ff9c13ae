"""The input vectors of a layer: rows for a dense layer, patches for a convolution."""

from __future__ import annotations

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from graphpress.network.network import attribute
from graphpress.util.arrays import Array, Feed


def conv_patches(
    node: onnx.NodeProto, x: Array, kernel: tuple[int, ...], count: int, rng: np.random.Generator
) -> Array:
    """Up to `count` random patches of x, as (patches, channels * kernel size), in the order of the Conv's weight."""
    rank = len(kernel)
    strides, dilations = attribute(node, "strides", [1] * rank), attribute(node, "dilations", [1] * rank)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    pads = _pads(node, x.shape[2:], spans, strides)
    # Channels last, so that each tap of a patch is one run of memory.
    padded = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *pads, (0, 0)]) if np.any(pads) else np.moveaxis(x, 1, -1)
    windows = sliding_window_view(padded, spans, axis=tuple(range(1, rank + 1)))  # type: ignore[call-overload]
    steps = (1, *strides, 1, *dilations)
    windows = windows[tuple(slice(None, None, step) for step in steps)]  # (batch, *positions, channels, *kernel)
    positions = windows.shape[: rank + 1]
    chosen = _some(int(np.prod(positions)), count, rng)
    patches: Array = windows[np.unravel_index(chosen, positions)].reshape(len(chosen), -1)
    return patches


def _pads(node: onnx.NodeProto, sizes: tuple[int, ...], spans: list[int], strides: list[int]) -> list[tuple[int, int]]:
    mode = attribute(node, "auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        pads = attribute(node, "pads", [0] * 2 * len(sizes))
        return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))
    totals = [max(0, (-(-n // s) - 1) * s + span - n) for n, span, s in zip(sizes, spans, strides, strict=True)]
    return [(t // 2, t - t // 2) if mode == b"SAME_UPPER" else (t - t // 2, t // 2) for t in totals]


def dense_rows(x: Array, real: Array | None, count: int, rng: np.random.Generator) -> Array:
    """Up to `count` random rows of x, leaving out padded tokens."""
    rows = without_padding(x, real).reshape(-1, x.shape[-1])
    return rows[_some(len(rows), count, rng)]


def _some(total: int, count: int, rng: np.random.Generator) -> Array:
    return np.arange(total) if total <= count else np.sort(rng.choice(total, count, replace=False))


def real_tokens(feed: Feed) -> Array | None:
    """The (batch, length) attention mask as booleans, if the feed has one in the usual form: ones mark real tokens."""
    for name, array in feed.items():
        if "mask" in name.lower() and array.ndim == 2 and array.dtype.kind in "iu" and np.isin(array, (0, 1)).all():
            return array.astype(bool) if array.any() else None
    return None


def without_padding(x: Array, real: Array | None) -> Array:
    """A tensor with an entry per token loses the padded ones, and its two leading axes become one."""
    if real is not None and x.ndim > 2 and x.shape[:2] == real.shape:
        return x[real]
    if real is not None and x.ndim == 2 and len(x) == real.size:
        return x[real.reshape(-1)]
    return x
