"""The input vectors of a layer: rows for a dense layer, patches for a convolution."""

from __future__ import annotations

import numpy as np
import onnx

from graphpress.network.layers import Layer
from graphpress.network.network import attribute
from graphpress.util.arrays import Array, Feed


def conv_patches(
    node: onnx.NodeProto, x: Array, kernel: tuple[int, ...], count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Up to `count` random patches, as (patches, channels * kernel size) in the weight's order, and their places."""
    rank, channels = len(kernel), x.shape[1]
    strides, dilations = attribute(node, "strides", [1] * rank), attribute(node, "dilations", [1] * rank)
    pads = conv_pads(node, x.shape[2:], kernel)
    if np.any(pads):
        x = np.pad(x, [(0, 0), (0, 0), *pads])
    spans = (np.array(kernel) - 1) * dilations + 1
    sizes = (x.shape[2:] - spans) // strides + 1
    places = _some(len(x) * int(sizes.prod()), count, rng)
    sample, *corner = np.unravel_index(places, (len(x), *sizes))
    starts = np.ravel_multi_index((sample, 0, *(np.array(corner).T * strides).T), x.shape)
    channel, *tap = np.indices((channels, *kernel)).reshape(rank + 1, -1)
    offsets = np.ravel_multi_index((0, channel, *(np.array(tap).T * dilations).T), x.shape)
    return x.reshape(-1).take(starts[:, None] + offsets, mode="clip"), places


def conv_pads(node: onnx.NodeProto, sizes: tuple[int, ...], kernel: tuple[int, ...]) -> list[tuple[int, int]]:
    """Before and after, for each spatial axis."""
    rank, mode = len(kernel), attribute(node, "auto_pad", b"NOTSET")
    if not mode.startswith(b"SAME"):
        pads = attribute(node, "pads", [0] * 2 * rank)
        return list(zip(pads[:rank], pads[rank:], strict=True))
    strides, dilations = attribute(node, "strides", [1] * rank), attribute(node, "dilations", [1] * rank)
    axes = zip(sizes, kernel, strides, dilations, strict=True)
    totals = [
        max(0, (-(-size // stride) - 1) * stride + (k - 1) * dilation + 1 - size) for size, k, stride, dilation in axes
    ]
    return [(t // 2, t - t // 2) if mode == b"SAME_UPPER" else (t - t // 2, t // 2) for t in totals]


def dense_rows(x: Array, real: Array | None, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Up to `count` random rows of x, leaving out padded tokens, and their places."""
    rows = x.reshape(-1, x.shape[-1])
    places = without_padding(np.arange(len(rows)).reshape(*x.shape[:-1], 1), real).reshape(-1)
    places = places[_some(len(places), count, rng)]
    return rows[places], places


def input_vectors(
    layer: Layer,
    node: onnx.NodeProto,
    kernel: tuple[int, ...],
    x: Array,
    real: Array | None,
    rows: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """About `rows` finite vectors, as (vectors, groups, inputs), and their places."""
    # A dense layer's int8 range comes from these too, so it takes more.
    vectors, places = (
        conv_patches(node, x, kernel, rows, rng) if layer.kind == "conv" else dense_rows(x, real, 2 * rows, rng)
    )
    if not np.isfinite(vectors.sum()):
        finite = np.isfinite(vectors).all(1)
        vectors, places = vectors[finite], places[finite]
    return vectors.reshape(len(vectors), layer.groups, vectors.shape[1] // layer.groups), places


def output_vectors(layer: Layer, y: Array, places: Array) -> Array:
    """(places, channels): the layer's output, or any tensor of its shape, at the places of its input vectors."""
    moved = np.moveaxis(y, 1, -1) if layer.kind == "conv" else np.atleast_2d(y)
    vectors: Array = moved[np.unravel_index(places, moved.shape[:-1])]
    return vectors


def _some(total: int, count: int, rng: np.random.Generator) -> Array:
    return np.arange(total) if total <= count else np.sort(rng.choice(total, count, replace=False))


def mask_input(feed: Feed) -> str | None:
    """The name of the (batch, length) attention mask, if the feed has one in the usual form: ones mark real tokens."""
    for name, array in feed.items():  # only 0 and 1 vanish in the shift
        if "mask" in name.lower() and array.ndim == 2 and array.dtype.kind in "iu" and not (array >> 1).any():
            return name if array.any() else None
    return None


def real_tokens(feed: Feed) -> Array | None:
    """That mask as booleans."""
    return None if (name := mask_input(feed)) is None else feed[name].astype(bool)


def without_padding(x: Array, real: Array | None) -> Array:
    """A tensor with an entry per token loses the padded ones, and its two leading axes become one."""
    if real is not None and x.ndim > 2 and x.shape[:2] == real.shape:
        return x[real]
    if real is not None and x.ndim == 2 and len(x) == real.size:
        return x[real.reshape(-1)]
    return x
