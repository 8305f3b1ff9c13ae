"""One pass over the calibration samples that keeps only sums: no activation outlives its sample."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from graphpress.measure.runtime import open_session
from graphpress.network.flow import Flow
from graphpress.network.layers import Layer
from graphpress.network.network import Network
from graphpress.network.patches import input_vectors, real_tokens
from graphpress.techniques.grids import Grid, Histogram
from graphpress.techniques.moments import Moments
from graphpress.util.arrays import Array, Feed
from graphpress.util.parallel import parallel_map

ROWS_PER_INPUT = 5  # rows of a covariance's estimate per column; more hardly lowers the error on new data
MIN_ROWS = 8192
CHUNK = 32  # feeds per update of the sums
HISTOGRAM_VALUES = 2**21  # per tensor, over all samples


@dataclass
class Statistics:
    moments: dict[int, Moments]  # per conv or dense layer
    grids: dict[str, Grid]  # per tensor that an int8 region quantises


def rows_wanted(inputs: int) -> int:
    return max(MIN_ROWS, ROWS_PER_INPUT * inputs)


def gather_statistics(
    network: Network, layers: list[Layer], flow: Flow, feeds: Iterable[Feed], count: int, with_moments: bool = True
) -> Statistics:
    """`count` is the number of feeds to expect; it decides how much is taken from each."""
    watched = {index: layer for index, layer in enumerate(layers) if with_moments and layer.kind in ("conv", "dense")}
    nodes = {index: network.nodes[layer.positions[0]] for index, layer in watched.items()}
    shapes = {index: network.constants[layer.weight].shape for index, layer in watched.items()}
    inputs = {index: math.prod(shapes[index]) // shapes[index][layer.axis] for index, layer in watched.items()}
    gridded = flow.gridded(network)
    names = list(dict.fromkeys([*(node.input[0] for node in nodes.values()), *gridded]))
    statistics = Statistics({index: Moments(layer.groups, inputs[index]) for index, layer in watched.items()}, {})
    if not names:
        return statistics
    session = open_session(network.to_model(outputs=names).SerializeToString())

    def reduce(item: tuple[int, Feed]) -> dict[int | str, Array]:
        rng, real = np.random.default_rng(item[0]), real_tokens(item[1])
        tensors = dict(zip(names, session.run(None, item[1]), strict=True))
        vectors: dict[int | str, Array] = {}
        for index, layer in watched.items():
            # Half the patches do for rounding, which damps the covariance; a refit takes them all.
            node, rows = nodes[index], -(-rows_wanted(inputs[index]) // (count * (1 + (layer.kind == "conv"))))
            vectors[index], _ = input_vectors(layer, node, shapes[index][2:], tensors[node.input[0]], real, rows, rng)
        for name in gridded:
            vectors[name] = _some_values(tensors[name], HISTOGRAM_VALUES // count, rng)
        return vectors

    histograms = {name: Histogram() for name in gridded}
    numbered, chunk = enumerate(feeds), list[dict[int | str, Array]]()
    sums: dict[int | str, Moments | Histogram] = {**statistics.moments, **histograms}  # type: ignore[dict-item]

    def update(key: int | str) -> None:
        sums[key].add(np.concatenate([values.pop(key) for values in chunk]))

    while chunk := list(parallel_map(reduce, itertools.islice(numbered, CHUNK))):
        list(parallel_map(update, sums))
    statistics.grids = {name: histogram.grid() for name, histogram in histograms.items()}
    statistics.grids |= {name: statistics.grids[source] for name, source in flow.grid_sources(network).items()}
    return statistics


def _some_values(tensor: Array, count: int, rng: np.random.Generator) -> Array:
    values = tensor.reshape(-1)
    stride = max(1, values.size // max(count, 1))
    while math.gcd(stride, values.size or 1) > 1:  # or some columns and channels would be seen more than others
        stride += 1
    return values[rng.integers(stride) :: stride].copy()
