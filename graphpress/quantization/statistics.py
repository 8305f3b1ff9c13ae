"""One pass over the calibration samples that keeps only sums: no activation outlives its sample."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from graphpress.measure.runtime import open_session
from graphpress.measure.stages import Stage
from graphpress.network.flow import Flow
from graphpress.network.layers import Layer
from graphpress.network.network import Network, reads, sort_and_prune
from graphpress.network.patches import input_vectors, real_tokens
from graphpress.network.trained_scales import trained_scales
from graphpress.quantization.activations import ActivationScale, Histogram
from graphpress.quantization.moments import Moments
from graphpress.util.arrays import Array, Feed
from graphpress.util.parallel import parallel_map

ROWS_PER_INPUT = 5  # rows of a covariance's estimate per column; more hardly lowers the error on new data
MIN_ROWS, MIN_FEEDS = 8192, 8
CHUNK_SAMPLES, CHUNK_FEEDS = 32, 8  # at the least, per update of the sums
CHUNK_BYTES = 3e8  # of input vectors, at which an update comes sooner
HISTOGRAM_VALUES = 2**21  # per tensor, over all samples


@dataclass
class Statistics:
    moments: dict[int, Moments]  # per conv or dense layer
    activation_scales: dict[str, ActivationScale]  # per tensor that an int8 region quantises


def rows_wanted(inputs: int) -> int:
    return max(MIN_ROWS, ROWS_PER_INPUT * inputs)


def gather_statistics(
    network: Network,
    layers: list[Layer],
    flow: Flow,
    feeds: Iterable[Feed],
    sizes: Sequence[int],
    with_moments: bool = True,
    padded: bool = True,
) -> Statistics:
    """`sizes` says how many samples each feed stands for, which decides how much is taken from it."""
    watched = _with_moments(layers) if with_moments else {}
    in_int8 = flow.int8_tensors(network)
    names = _names(network, watched, in_int8)
    if not names:
        return Statistics({}, {})
    needed = replace(network, nodes=sort_and_prune(network.nodes, names))  # a language model's head is half its work
    session = open_session(needed.to_model(outputs=names).SerializeToString())

    def tensors_of(number: int, feed: Feed) -> Feed:
        return dict(zip(names, session.run(None, feed), strict=True))

    statistics = _summed(network, watched, in_int8, tensors_of, feeds, sizes, padded)
    scales = statistics.activation_scales
    scales |= {name: scales[source] for name, source in flow.scale_sources(network).items()}
    return statistics


def gather_in_parts(
    network: Network,
    layers: list[Layer],
    flow: Flow,
    feeds: Sequence[Feed],
    sizes: Sequence[int],
    most_bytes: float,
    with_moments: bool,
    padded: bool = True,
) -> Iterator[tuple[list[int], Statistics]]:
    """A few layers at a time, with their moments and the activations' scales so far.

    `most_bytes` limits a part's weights with their covariances, and again the activations that wait for the next part.
    """
    parts: list[list[int]] = []
    used = math.inf
    for index, layer in enumerate(layers):
        weight = network.constants[layer.weight]
        size = weight.nbytes
        if layer.kind in ("conv", "dense"):
            size += 4 * layer.groups * (weight.size // weight.shape[layer.axis]) ** 2
        used += size
        if used > most_bytes:
            parts.append([])
            used = size
        parts[-1].append(index)
    cuts = [0, *(layers[part[0]].positions[0] for part in parts[1:]), len(network.nodes)]
    states = list(feeds)
    scales: dict[str, ActivationScale] = {}
    sources = flow.scale_sources(network)
    all_in_int8 = flow.int8_tensors(network)

    def through(part: list[int], start: int, stop: int) -> Statistics:
        piece = Network(network.nodes[start:stop], network.constants, network.shell)
        at_hand = {name for node in piece.nodes for name in node.output} | states[0].keys()
        watched = {i: x for i, x in _with_moments(layers).items() if with_moments and i in part}
        in_int8 = [name for name in all_in_int8 if name in at_hand and name not in scales]
        later = {name for node in network.nodes[stop:] for name in reads(node)}
        stage = Stage(piece, later | set(_names(network, watched, in_int8)), states[0])
        state_bytes = sum(getattr(x, "nbytes", 0) for name, x in stage.run(states[0]).items() if name in later)
        del states[max(MIN_FEEDS, int(most_bytes / (state_bytes + 1))) :]

        def tensors_of(number: int, _: Feed) -> Feed:
            tensors = stage.run(states[number])
            states[number] = {name: x for name, x in tensors.items() if name in later}
            return tensors

        return _summed(network, watched, in_int8, tensors_of, feeds[: len(states)], sizes[: len(states)], padded)

    for part, start, stop in zip(parts, cuts, cuts[1:], strict=False):
        statistics = through(part, start, stop)
        scales |= statistics.activation_scales
        scales |= {name: scales[source] for name, source in sources.items() if source in scales}
        yield part, Statistics(statistics.moments, scales)
        statistics.moments.clear()


def _with_moments(layers: list[Layer]) -> dict[int, Layer]:
    return {index: layer for index, layer in enumerate(layers) if layer.kind in ("conv", "dense")}


def _names(network: Network, watched: dict[int, Layer], in_int8: list[str]) -> list[str]:
    return list(dict.fromkeys([*(network.nodes[x.positions[0]].input[0] for x in watched.values()), *in_int8]))


def _summed(
    network: Network,
    watched: dict[int, Layer],
    in_int8: list[str],
    tensors_of: Callable[[int, Feed], Feed],
    feeds: Iterable[Feed],
    sizes: Sequence[int],
    padded: bool,
) -> Statistics:
    count = sum(sizes)
    nodes = {index: network.nodes[layer.positions[0]] for index, layer in watched.items()}
    shapes = {index: network.constants[layer.weight].shape for index, layer in watched.items()}
    inputs = {index: math.prod(shapes[index]) // shapes[index][layer.axis] for index, layer in watched.items()}
    moments = {index: Moments(layer.groups, inputs[index]) for index, layer in watched.items()}

    # Dense layers that read one tensor, as queries, keys and values do, share their vectors.
    firsts = {nodes[index].input[0]: index for index, layer in reversed(watched.items()) if layer.kind == "dense"}

    def reduce(item: tuple[int, Feed]) -> dict[int | str, Array]:
        rng, real = np.random.default_rng(item[0]), real_tokens(item[1]) if padded else None
        tensors, share = tensors_of(*item), sizes[item[0]] / count
        vectors: dict[int | str, Array] = {}
        for index, layer in watched.items():
            node = nodes[index]
            if layer.kind == "dense" and firsts[node.input[0]] != index:
                vectors[index] = vectors[firsts[node.input[0]]]
                continue
            # Half the patches do for rounding, which damps the covariance; a refit takes them all.
            rows = math.ceil(share * rows_wanted(inputs[index]) / (2 if layer.kind == "conv" else 1))
            vectors[index], _ = input_vectors(layer, node, shapes[index][2:], tensors[node.input[0]], real, rows, rng)
        for name in in_int8:
            vectors[name] = _some_values(tensors[name], int(share * HISTOGRAM_VALUES), rng)
        return vectors

    histograms = {name: Histogram() for name in in_int8}
    chunk: list[dict[int | str, Array]] = []
    sums: dict[int | str, Moments | Histogram] = {**moments, **histograms}  # type: ignore[dict-item]

    def update(key: int | str) -> None:
        sums[key].add(np.concatenate([values.pop(key) for values in chunk]))

    vector_bytes = sum(4 * x.groups * inputs[index] * rows_wanted(inputs[index]) for index, x in watched.items())
    for some in _chunks(feeds, sizes, count * CHUNK_BYTES / (vector_bytes + 1)):
        chunk = list(parallel_map(reduce, some))
        list(parallel_map(update, sums))
    trained = trained_scales(network)
    scales = {
        name: ActivationScale(*trained[name]) if name in trained else x.best_scale() for name, x in histograms.items()
    }
    return Statistics(moments, scales)


def _chunks(feeds: Iterable[Feed], sizes: Sequence[int], most_samples: float) -> Iterator[list[tuple[int, Feed]]]:
    """Of numbered feeds."""
    chunk = []
    for item in enumerate(feeds):
        chunk.append(item)
        samples = sum(sizes[number] for number, _ in chunk)
        if (len(chunk) >= CHUNK_FEEDS and samples >= CHUNK_SAMPLES) or (len(chunk) >= 2 and samples >= most_samples):
            yield chunk
            chunk = []
    if chunk:
        yield chunk


def _some_values(tensor: Array, count: int, rng: np.random.Generator) -> Array:
    values = tensor.reshape(-1)
    stride = max(1, values.size // max(count, 1))
    while math.gcd(stride, values.size or 1) > 1:  # or some columns and channels would be seen more than others
        stride += 1
    return values[rng.integers(stride) :: stride].copy()
