"""A profile's costs as they count where the model will run: another device's times, or a download's bytes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphpress.deploy.latency_table import LatencyTable
from graphpress.deploy.sizes import encoded_bytes
from graphpress.graph.graph import MEMORY, Graph, Option
from graphpress.network.layers import Layer
from graphpress.network.load_stages import STAGES
from graphpress.profiling.latency import Latencies, edge_values, pooled
from graphpress.profiling.option_bytes import option_bytes, sized_weight
from graphpress.profiling.profile import Profile, short
from graphpress.quantization.formats.interface import LayerWeight, Precision
from graphpress.quantization.formats.per_channel import per_channel
from graphpress.quantization.rewriter import Rewriter
from graphpress.quantization.stored import Storage
from graphpress.techniques.approximation import Setting
from graphpress.util.parallel import parallel_map
from graphpress.workload.workload import Workload

MIN_CODES = 64  # smaller arrays of bytes are tables and zero points
LOAD_PEAK = "load_peak_bytes"
# Bytes of that peak for each that stays in memory, and for each that a decoder computes and drops. ONNX Runtime copies
# weights to lay them out for its kernels. From eight files of ResNet-18 and DistilBERT, rounded up for the decoders.
HELD, HELD_FOR_CONV, HELD_OF_PASSING = 1.4, 3.3, 1.45 / STAGES

Prices = Callable[[int, Precision], tuple[float, float]]  # of a whole layer: as profiled, and as deployed


def _repriced(profile: Profile, cost: str, prices: Prices, source: str = "") -> Graph:
    """Approximations and pruned widths keep their ratio to the plain layer at the same precision.

    A new cost takes those ratios from the `source` cost.
    """
    source = source or cost

    def option(index: int, old: Option, setting: Setting) -> Option:
        before, after = prices(index, setting.precision)
        factor = after / before if before else 0.0
        amount = old.costs[source] * factor if setting.approximation else after
        scaling = {side: part | {cost: short(part.get(source, 0) * factor)} for side, part in old.scaling.items()}
        return replace(
            old, costs=old.costs | {cost: round(amount, 7 if cost == "latency_ms" else None)}, scaling=scaling
        )

    nodes = list(profile.graph.nodes)
    for index, node in enumerate(nodes[: len(profile.rewriter.layers)]):
        pairs = zip(node.options, profile.choices[index], strict=True)
        nodes[index] = replace(node, options=tuple(option(index, old, choice.setting) for old, choice in pairs))
    return replace(profile.graph, nodes=tuple(nodes))


def retimed(work: Workload, profile: Profile, here: Latencies, table: LatencyTable) -> Profile:
    layers, rewriter = work.model.layers, profile.rewriter
    offered = {
        (index, x.kernel(layer))
        for index, layer in enumerate(layers)
        for x in rewriter.precisions_of(index)
        if x.format.standard or work.deployment.ort_operators
    }
    timed = {(i, kernel): table.ms(layers[i].id, kernel) for i, kernel in here.by_kernel if (i, kernel) in offered}
    there = here.by_kernel | pooled(timed, here.same_shape_layers)

    def prices(index: int, precision: Precision) -> tuple[float, float]:
        key = index, precision.kernel(layers[index])
        return here.by_kernel[key], there[key]

    graph = _repriced(profile, "latency_ms", prices)
    values = edge_values(rewriter.flow, work.model.tensor_info)
    per_value = table.conversion_ms_per_million / 1e6
    graph = replace(
        graph,
        edges=tuple(replace(e, conversion_ms=short(per_value * values[e.src, e.dst])) for e in graph.edges),
        fixed=graph.fixed | {"latency_ms": table.fixed_ms},
        original=graph.original | {"latency_ms": table.original_ms},
        provenance=graph.provenance | {"device": table.device, "threads": table.threads},
    )
    return replace(profile, graph=graph)


def resized(profile: Profile, storage: Storage) -> Profile:
    rewriter = replace(profile.rewriter, storage=storage)
    profiled, _ = option_bytes(profile.rewriter)
    stored, fixed_bytes = option_bytes(rewriter)
    share = _share(rewriter)

    def download(key: tuple[int, Precision]) -> float:
        weight = sized_weight(rewriter, *key)
        if price := weight.quantized.prices.get(weight.precision.stored):
            codes = weight.original.size if storage.encoding == "file" else price.times * storage.weigh(price.sample)
            return codes + share * (stored[key] - weight.original.size)
        arrays = weight.precision.format.stored_arrays(weight, storage)
        return storage.weigh(*arrays) + share * (stored[key] - sum(x.nbytes for x in arrays))

    sizes = dict(zip(stored, parallel_map(download, stored), strict=True))
    graph = _repriced(profile, "bytes", lambda *key: (profiled[key], sizes[key]))
    notes = {"size_as": storage.encoding, "packed": not storage.no_pack}
    fixed = graph.fixed | {"bytes": round(share * fixed_bytes)}
    return replace(profile, rewriter=rewriter, graph=replace(graph, fixed=fixed, provenance=graph.provenance | notes))


def with_memory(profile: Profile, original_bytes: int) -> Profile:
    """Adds what each option's weight, scales and bias take once the model has loaded."""

    def memory_bytes(weight: LayerWeight) -> float:
        bias_bytes = 4 * weight.original.shape[weight.layer.axis] if weight.layer.bias else 0
        return weight.precision.format.resident_bytes(weight) + bias_bytes

    graph = _with_cost(profile, MEMORY, memory_bytes)
    fixed, original = graph.fixed | {MEMORY: graph.fixed["bytes"]}, graph.original | {MEMORY: original_bytes}
    return replace(profile, graph=replace(graph, fixed=fixed, original=original))


def with_load_peak(profile: Profile) -> Graph:
    """Adds each option's part of the peak of memory while the file loads."""

    def held(layer: Layer, resident_bytes: float) -> float:
        return resident_bytes * (HELD_FOR_CONV if layer.kind == "conv" else HELD)

    def peak_bytes(weight: LayerWeight) -> float:
        weight_format = weight.precision.format
        passing = weight_format.passing_bytes(weight, profile.rewriter.storage)
        return held(weight.layer, weight_format.resident_bytes(weight)) + HELD_OF_PASSING * passing

    graph, constants = _with_cost(profile, LOAD_PEAK, peak_bytes), profile.rewriter.network.constants
    original = sum(held(layer, constants[layer.weight].nbytes) for layer in profile.rewriter.layers)
    return replace(graph, original=graph.original | {LOAD_PEAK: original})


def _with_cost(profile: Profile, cost: str, of_weight: Callable[[LayerWeight], float]) -> Graph:
    """A new cost, which approximations and widths lower as they lower the size."""
    stored = {
        (index, choice.value): option.costs["bytes"]
        for index, node in enumerate(profile.graph.nodes)
        for choice, option in zip(profile.choices[index], node.options, strict=True)
    }

    def prices(index: int, precision: Precision) -> tuple[float, float]:
        return stored.get((index, Setting(precision)), 0), of_weight(sized_weight(profile.rewriter, index, precision))

    graph, layers = _repriced(profile, cost, prices, "bytes"), len(profile.rewriter.layers)
    widths = [
        replace(node, options=tuple(replace(option, costs=option.costs | {cost: 0}) for option in node.options))
        for node in graph.nodes[layers:]
    ]
    return replace(graph, nodes=(*graph.nodes[:layers], *widths))


def _share(rewriter: Rewriter) -> float:
    """What compression leaves of all but the weights' codes: nodes, names, scales and biases."""
    network = rewriter.with_stand_ins().draft(dict.fromkeys(range(len(rewriter.layers)), per_channel(8))).network
    network.constants = {name: x for name, x in network.constants.items() if x.itemsize > 1 or x.size < MIN_CODES}
    rest = network.to_model().SerializeToString()
    return encoded_bytes(rest, rewriter.storage.encoding) / len(rest)
