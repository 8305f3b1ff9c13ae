"""Cutting off the padding at the end of a batch of texts inside the graph, so that no layer computes it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from graphpress.network.writer import Writer
from graphpress.util.arrays import Array, Feed

LEAST_TOKENS = 2  # an axis of 1 would broadcast or be squeezed


def used_length(real: Array) -> int:
    """Of a (batch, length) mask, up to the last real token. A text without any keeps the whole length."""
    return max(real.shape[1] - int(real[:, ::-1].argmax(1).min()), LEAST_TOKENS)


def trimmed(feed: Feed, inputs: Sequence[str]) -> Feed:
    """What the nodes of `write_trimming` hand on."""
    length = used_length(feed[inputs[0]] != 0)
    return feed | {name: feed[name][:, :length].copy() for name in inputs}


def write_trimming(writer: Writer, inputs: Sequence[str]) -> dict[str, str]:
    """`inputs` are the mask, then the others that have an entry for each token. Returns their new names."""
    zero, one, least = (writer.shared(np.array([x], np.int64)) for x in (0, 1, LEAST_TOKENS))
    real = writer.op("Cast", writer.op("Cast", inputs[0], to=TensorProto.BOOL), to=TensorProto.FLOAT)
    lasts = writer.op("ArgMax", real, axis=1, keepdims=0, select_last_index=1)
    length = writer.op("ReduceMax", writer.op("Concat", writer.op("Add", lasts, one), least, axis=0))
    return {name: writer.op("Slice", name, zero, length, one) for name in inputs}
