"""Each layer's time under each of its kernels, and the cost of passing between float and int8.

Layers are timed inside whole models, by ONNX Runtime's profiler, since a layer timed alone would find its weights in
the cache and pay for layout changes that a network does not. Weights are unpacked at load, so only the kernel matters.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from graphpress.measure.attribution import Tagged
from graphpress.measure.runtime import trace_kernels
from graphpress.measure.timing import Stopwatch, machine_is_busy
from graphpress.network.flow import Flow
from graphpress.network.layers import Layer
from graphpress.network.tensor_info import TensorInfo
from graphpress.quantization.formats.floats import FP32
from graphpress.quantization.formats.interface import FLOAT_KERNEL, Precision
from graphpress.quantization.formats.per_channel import computes_of, per_channel, quickest
from graphpress.quantization.rewriter import Precisions, Rewriter
from graphpress.quantization.stored import Storage
from graphpress.util.clock import Allowance

Key = TypeVar("Key")
TIMED = (per_channel(4, "static"), per_channel(4, "dynamic"), per_channel(8, "static"), per_channel(8, "dynamic"))
QUICKEST = TIMED[1]
UNTIMED = 1.2
UNTIMED_CONVERSION_MS = 1e-6  # of one value, with its change of layout: a guess
CONVERTING_OPS = ("QuantizeLinear", "DequantizeLinear", "Transpose", "ReorderInput", "ReorderOutput", "Sum")
WARM_UP, MIN_RUNS, MAX_RUNS = 1, 4, 15
LEAST_PASSES = 3 * (WARM_UP + MIN_RUNS + 6)  # float, int8 and their mix are each traced, and timed in three pairs
STEPS = len(TIMED) + 2  # of progress: the original, each of TIMED, and the rest


def find_same_shape_layers(rewriter: Rewriter, tensor_info: TensorInfo) -> list[int]:
    """For each layer, the first one whose nodes do the same work on the same shapes."""
    work: list[list[object]] = [[x.kind, x.positions[0] in rewriter.one_token.positions] for x in rewriter.layers]
    for node, owner in zip(rewriter.network.nodes, rewriter.flow.owners, strict=True):
        if owner is not None and node.output[0] not in tensor_info.values:  # computed shapes take no time
            work[owner].append((node.op_type, *(tensor_info.shapes.get(name) for name in (*node.input, *node.output))))
    firsts: dict[object, int] = {}
    return [firsts.setdefault(tuple(items), index) for index, items in enumerate(work)]


def pooled(times: Mapping[tuple[int, Key], float], same_shape_layers: list[int]) -> dict[tuple[int, Key], float]:
    """Layers of one shape share the median of their times. A search would otherwise favour lucky timings."""
    groups: dict[tuple[int, Key], list[float]] = defaultdict(list)
    for (index, key), ms in times.items():
        groups[same_shape_layers[index], key].append(ms)
    return {(index, key): float(np.median(groups[same_shape_layers[index], key])) for index, key in times}


def edge_values(flow: Flow, tensor_info: TensorInfo) -> dict[tuple[int, int], int]:
    """How many values each edge converts if its ends differ."""
    return {edge: sum(math.prod(tensor_info.shapes[name]) for name in names) for edge, names in flow.edges.items()}


def alternating(layers: list[Layer], sizes: dict[tuple[int, int], int]) -> tuple[set[int], int]:
    """Every other convolution, and the number of values converted if only these run in int8."""

    def crossing(int8: set[int]) -> int:
        return sum(size for (a, b), size in sizes.items() if (a in int8) != (b in int8))

    int8 = set([index for index, layer in enumerate(layers) if layer.kind == "conv"][::2])
    if any(sizes.values()) and not crossing(int8):
        int8 = {max(sizes, key=sizes.__getitem__)[0]}
    return int8, crossing(int8)


@dataclass
class Latencies:
    by_kernel: dict[tuple[int, str], float] = field(default_factory=dict)  # ms, per layer and kernel
    fixed_ms: float = 0.0  # of the nodes ahead of all layers
    conversion_ms: dict[tuple[int, int], float] = field(default_factory=dict)  # per edge
    same_shape_layers: list[int] = field(default_factory=list)


class LatencyProfiler:
    def __init__(self, rewriter: Rewriter, stopwatch: Stopwatch, seconds: float) -> None:
        """`seconds` is the time to spend on each model."""
        self._rewriter = replace(rewriter.with_stand_ins(), storage=Storage(no_pack=True))  # the same kernels, sooner
        self._stopwatch, self._seconds = stopwatch, seconds
        self._converting_ms: list[float] = []  # per timed model
        self.latencies = Latencies()
        self._busy = False  # if so, it takes more runs to see each kernel undisturbed
        self._hurried = False  # if so, a model runs only once after its warm-up, and that trace is its timing too
        self._traced_ms = 0.0  # of the last model

    def run(
        self, tensor_info: TensorInfo, tick: Callable[[], object], allowance: Allowance, own_first: bool = False
    ) -> Latencies:
        """`tick` is called after each of STEPS. With `own_first`, ONNX Runtime's own operators are all timed."""
        self._busy = machine_is_busy(self._stopwatch.runtime.threads)
        self._hurried = not allowance.fits(LEAST_PASSES * self._stopwatch.original_ms / 1e3)
        self.latencies.same_shape_layers = find_same_shape_layers(self._rewriter, tensor_info)
        plans = kernel_plans(self._rewriter)
        certain = [FP32, QUICKEST, *(x for x in plans if own_first and not x.format.standard)]
        ordered = [*map(plans.pop, certain), *plans.values()]
        for number, plan in enumerate(allowance.within(ordered, least=len(certain))):
            self._time_kernels(plan)
            if number <= len(TIMED):
                tick()
        self._assume_slow(ordered)
        self.latencies.by_kernel = pooled(self.latencies.by_kernel, self.latencies.same_shape_layers)
        self._time_conversions(tensor_info)
        tick()
        return self.latencies

    def _time_kernels(self, precisions: Precisions) -> None:
        known = self.latencies.by_kernel
        keys = [(index, precision.kernel(self._rewriter.layers[index])) for index, precision in precisions.items()]
        if all(key in known for key in keys):
            return
        model, by_owner = self._trace(precisions)
        # Pooled before they are scaled, or a kernel that had to wait would take its time from all the others.
        alike = pooled({key: by_owner[key[0]] for key in keys}, self.latencies.same_shape_layers)
        by_owner |= {index: ms for (index, _), ms in alike.items()}
        # The profiler has its own overhead and the machine's speed drifts, so its times serve only as shares.
        familiar = [key for key in keys if key in known]
        traced = sum(by_owner[index] for index, _ in familiar)
        if traced > 0.7 * sum(by_owner.values()):
            scale = sum(known[key] for key in familiar) / traced
        else:
            scale = self._latency_ms(model) / (sum(by_owner.values()) or 1)
        if not known:
            self.latencies.fixed_ms = scale * by_owner[None]
        for key in keys:
            known.setdefault(key, scale * by_owner[key[0]])

    def _assume_slow(self, plans: list[dict[int, Precision]]) -> None:
        """A kernel that there was no time for is taken to be slower than the layer's others."""
        known = self.latencies.by_kernel
        for index, layer in enumerate(self._rewriter.layers):
            keys = [(index, plan[index].kernel(layer)) for plan in plans]
            slowest = max(known[key] for key in keys if key in known)
            known.update({key: UNTIMED * slowest for key in keys if key not in known})

    def _time_conversions(self, tensor_info: TensorInfo) -> None:
        """Every other convolution runs in int8; the extra time is spread over the tensors converted."""
        layers, found = self._rewriter.layers, self.latencies
        sizes = edge_values(self._rewriter.flow, tensor_info)
        int8, crossing = alternating(layers, sizes)
        if not crossing:
            return
        if self._hurried:
            found.conversion_ms = {edge: UNTIMED_CONVERSION_MS * size for edge, size in sizes.items()}
            return
        model, _ = self._trace(dict.fromkeys(int8, TIMED[0]))
        kernels = [TIMED[0].kernel(layer) if index in int8 else FLOAT_KERNEL for index, layer in enumerate(layers)]
        own_ms = found.fixed_ms + sum(found.by_kernel[key] for key in enumerate(kernels))
        # The first figure also holds fusions that were lost; the second is less open to noise.
        beyond_ms = self._latency_ms(model) - own_ms
        extra_ms = max(beyond_ms, self._converting_ms[-1] - max(self._converting_ms[:2]), 0.0)
        found.conversion_ms = {edge: extra_ms * size / crossing for edge, size in sizes.items()}

    def layer_ms(self, precisions: Precisions) -> dict[int | None, float]:
        """Each layer's part of the model's paired latency."""
        model, by_owner = self._trace(precisions)
        scale = self._latency_ms(model) / (sum(by_owner.values()) or 1)
        return {owner: scale * ms for owner, ms in by_owner.items()}

    def _latency_ms(self, model: bytes) -> float:
        return self._traced_ms if self._hurried else self._stopwatch.latency_ms(model, 0.6 * self._seconds)

    def _trace(self, precisions: Precisions) -> tuple[bytes, dict[int | None, float]]:
        """The model, and the least time of each layer's nodes in it."""
        tagged, stopwatch = Tagged(self._rewriter.draft(precisions)), self._stopwatch
        wanted = (1200 if self._busy else 400) * self._seconds / stopwatch.original_ms
        runs = 1 if self._hurried else int(np.clip(wanted, MIN_RUNS, MAX_RUNS))
        traces = trace_kernels(tagged.model, stopwatch.feed, WARM_UP + runs, stopwatch.runtime)[WARM_UP:]
        self._traced_ms = min(sum(kernel.ms for kernel in trace) for trace in traces)
        converting_ms = [sum(kernel.ms for kernel in trace if kernel.op in CONVERTING_OPS) for trace in traces]
        self._converting_ms.append(min(converting_ms))
        sums = [tagged.sums(trace, lambda kernel: kernel.ms) for trace in traces]
        owners = [None, *range(len(self._rewriter.layers))]
        # Other work on the machine only ever adds to a kernel's time.
        return tagged.model, {owner: min(run.get(owner, 0.0) for run in sums) for owner in owners}


def kernel_plans(rewriter: Rewriter) -> dict[Precision, dict[int, Precision]]:
    """Plans that between them run every kernel of every layer: the original, those of TIMED, and what they miss."""
    plans = {FP32: {index: rewriter.original(index) for index in range(len(rewriter.layers))}}
    plans |= {wanted: timed_plan(rewriter.layers, wanted) for wanted in TIMED}
    for index, layer in enumerate(rewriter.layers):
        covered = {plans[wanted][index].kernel(layer) for wanted in (FP32, *TIMED)}
        for precision in rewriter.precisions_of(index):
            if precision.kernel(layer) not in covered:  # layers that lack this kernel are quick too
                plans.setdefault(precision, dict(plans[QUICKEST]))[index] = precision
    return plans


def timed_precision(layer: Layer, wanted: Precision) -> Precision:
    """The wanted precision, or the layer's quickest one if it has no such kernel."""
    return wanted if wanted.compute in computes_of(layer) else quickest(layer, 4)


def timed_plan(layers: list[Layer], wanted: Precision) -> dict[int, Precision]:
    return {index: timed_precision(layer, wanted) for index, layer in enumerate(layers)}


def timed_as(precision: Precision) -> Precision:
    """The precision that is quickest to unpack among those with the same kernel, for a resizable format."""
    if precision.compute == "float":
        return FP32
    return per_channel(8 if precision.unsigned else 4, precision.compute)
