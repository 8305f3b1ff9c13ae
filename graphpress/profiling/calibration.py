"""Every layer's quantised weights, from statistics on the calibration samples."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from graphpress.data.bundles import Bundles
from graphpress.data.samples import Samples
from graphpress.measure.runtime import make_room
from graphpress.network.flow import Flow
from graphpress.quantization.activations import ActivationScale
from graphpress.quantization.formats.interface import Precision, QuantizedWeights
from graphpress.quantization.formats.registry import precisions_for
from graphpress.quantization.moments import MAX_INPUTS
from graphpress.quantization.statistics import Statistics, gather_in_parts, gather_statistics
from graphpress.quantization.weights import ROUNDING_WORKERS, price_layer, quantize_layer
from graphpress.run.services import Run
from graphpress.util.arrays import Feed
from graphpress.util.clock import Allowance
from graphpress.util.device import CPU, current_device
from graphpress.util.parallel import cores, parallel_map
from graphpress.util.progress import counted
from graphpress.workload.workload import Workload

STATISTICS_SAMPLES, STATISTICS_TOKENS, STATISTICS_MACS = 256, 16_384, 4e11  # whichever takes the most samples
MIN_SAMPLES, MIN_LARGE_SAMPLES = 16, 2  # however short the time
OVERRUN = 0.1  # of a time limit, which MIN_SAMPLES may take
TIMING_SCALE = ActivationScale(0.1, 128)  # without data, static int8 is still timed, though never offered
MADE_UP_DOUBT = 0.1  # of the variance of real inputs, which is taken to lie where made-up ones show none
ROUNDING_FLOPS = 2e10  # per second; only to foresee whether a time limit leaves room for a layer's sweep
LAYER_SECONDS, PLAIN_WEIGHTS = 0.02, 8e6  # the same without a sweep: for any layer, and weights per second
PART_SHARE, ROUNDING_SHARE = 0.2, 0.75  # of a large model's size: for one part, and for the layers being rounded
COPIES = 7  # of its weight and of its covariance, while a layer is rounded


@dataclass(frozen=True)
class Rounded:
    quantized: list[QuantizedWeights]
    statistics: Statistics  # a large model keeps no moments
    samples: int  # that the statistics saw
    has_rates: bool = False  # whether there is time to offer them


def round_layers(work: Workload, flow: Flow, fitting: Samples, grouped: bool, pinned: bool, run: Run) -> Rounded:
    """Where settings are `pinned`, every precision is made, however short the time."""
    unpadded, spill = work.calibration.samples.unpadded, work.model.spill
    run.cache.depend_on(work.decodes_by_ort_operators)
    if spill:
        make_room()
        found = run.cache.step("rounding", lambda: _in_parts(work, flow, fitting, grouped, run), unpadded, grouped)
        return replace(found, quantized=[quantized.kept(spill) for quantized in found.quantized])
    network, layers = work.model.network, work.model.layers

    def gathered() -> Rounded:
        allowance = run.clock.allot("statistics")
        bundles, count = _samples(work, fitting, allowance)
        least, seen = _least_feeds(work, fitting, allowance), 0

        def fed() -> Iterator[Feed]:
            nonlocal seen
            for number in allowance.within(range(len(bundles)), len(bundles.first(least))):
                seen += bundles.sizes[number] * fitting.batch
                yield bundles[number]

        with run.progress.stage("statistics", len(bundles), "batches") as bar, work.calibration.blamed():
            feeds = counted(fed(), bar)
            found = gather_statistics(network, layers, flow, feeds, bundles.sizes, True, fitting.padded)
        if not work.has_data:
            list(parallel_map(lambda moments: moments.hedge(MADE_UP_DOUBT), found.moments.values()))
        return Rounded([], found, min(count, seen))

    def rounded() -> tuple[list[QuantizedWeights], bool]:
        with run.progress.stage("rounding", len(layers), "layers") as bar:
            rounder = _Rounder(work, grouped, run, run.clock.allot("rounding"))
            if not pinned:
                rounder.narrow_if_hurried()
            quantized = list(counted(rounder.run(range(len(layers)), first.statistics, ROUNDING_WORKERS), bar))
        rounder.warn()
        return quantized, not rounder.narrow

    first = run.cache.step("statistics", gathered, unpadded)
    if work.model.store:
        for moments in first.statistics.moments.values():
            moments.finish(work.model.store)
        make_room()
    needs_its_own = pinned and math.isfinite(run.clock.limit_s)  # another hurried run's may lack its precisions
    quantized, has_rates = run.cache.step("rounding", rounded, grouped, needs_its_own)
    return replace(first, quantized=quantized, has_rates=has_rates)


def _samples(work: Workload, fitting: Samples, allowance: Allowance) -> tuple[Bundles, int]:
    """Those for the statistics, and how many of them are real."""
    macs = work.model.macs
    samples = max(STATISTICS_SAMPLES, STATISTICS_TOKENS * fitting.worth / fitting.real_length)
    wanted = min(len(fitting), max(fitting.feeds_for(samples), int(STATISTICS_MACS * work.serving.batch / (macs + 1))))
    feeds = allowance.count(2 * work.calibration_feed_seconds, wanted, _least_feeds(work, fitting, allowance))
    some = fitting.split(feeds)[0]
    return work.bundler.for_fitting(some), len(some.rows) if work.has_data else 0


def _least_feeds(work: Workload, fitting: Samples, allowance: Allowance) -> int:
    """Samples that take very long are large, so a few of them already give many rows."""
    affordable = OVERRUN * allowance.clock.limit_s / (2 * work.calibration_feed_seconds)
    return int(min(max(affordable, fitting.feeds_for(MIN_LARGE_SAMPLES)), fitting.feeds_for(MIN_SAMPLES)))


def _in_parts(work: Workload, flow: Flow, fitting: Samples, grouped: bool, run: Run) -> Rounded:
    network, layers, progress = work.model.network, work.model.layers, run.progress
    bundles, count = _samples(work, fitting, run.clock.allot("statistics"))
    rounder = _Rounder(work, grouped, run, run.clock.allot("statistics", "rounding"))
    limit = PART_SHARE * work.model.size_bytes
    parts = gather_in_parts(network, layers, flow, list(bundles), bundles.sizes, limit, work.has_data, fitting.padded)
    quantized: list[QuantizedWeights] = []
    with progress.stage("rounding", len(layers), "layers", "statistics, rounding") as bar, work.calibration.blamed():
        for part, statistics in parts:
            make_room()
            workers = int(ROUNDING_SHARE * work.model.size_bytes / max(map(rounder.working_bytes, part)))
            quantized += counted(rounder.run(part, statistics, max(1, min(workers, ROUNDING_WORKERS))), bar)
    rounder.warn()
    return Rounded(quantized, Statistics({}, statistics.activation_scales), count)


def _caller() -> Callable[[Callable[[], QuantizedWeights]], QuantizedWeights]:
    return operator.call


@dataclass
class _Rounder:
    work: Workload
    grouped: bool
    services: Run
    allowance: Allowance
    hurried: set[int] = field(default_factory=set)
    narrow: bool = False  # whether only the precisions that are quick to make and to load are offered

    def narrow_if_hurried(self) -> None:
        weights = [self._sizes(index)[0] for index in range(len(self.work.model.layers))]
        seconds = LAYER_SECONDS * len(weights) + max(sum(weights) / cores(), *weights) / PLAIN_WEIGHTS
        self.narrow = not self.allowance.fits(seconds)
        if self.narrow:
            self.services.progress.warn("For lack of time, rates and 5 to 7 bits were not offered. Raise --time-limit.")

    def _sizes(self, index: int) -> tuple[int, int]:
        """The number of the layer's weights, and of a channel's inputs."""
        layer = self.work.model.layers[index]
        weight = self.work.model.network.constants[layer.weight]
        return weight.size, weight.size // weight.shape[layer.axis]

    def working_bytes(self, index: int) -> int:
        weights, inputs = self._sizes(index)
        covariance = self.work.model.layers[index].groups * min(inputs, MAX_INPUTS) ** 2 if self.work.is_observed else 0
        return 4 * COPIES * (weights + covariance)

    def run(self, indices: Sequence[int], statistics: Statistics, workers: int) -> Iterator[QuantizedWeights]:
        task, executor = partial(self._task, statistics=statistics), self.services.executor
        # A layer takes one core, so a few workers would be slower than this process's own threads.
        if executor.count >= max(2, min(workers, cores())) and current_device() == CPU:
            return executor.map(_caller, map(task, indices))
        made = parallel_map(lambda index: task(index)(), indices, workers)
        store = self.work.model.store
        return (x.kept(store) for x in made) if store else made

    def _task(self, index: int, statistics: Statistics) -> Callable[[], QuantizedWeights]:
        work, network, layer = self.work, self.work.model.network, self.work.model.layers[index]
        weight, bias = network.constants[layer.weight], network.constants[layer.bias.name] if layer.bias else None
        weights, inputs = self._sizes(index)
        flops = inputs * (2 * weights + layer.groups * inputs**2)
        compensate = flops / ROUNDING_FLOPS < self.allowance.left_s
        if not compensate and index in statistics.moments:
            self.hurried.add(index)
        scale = statistics.activation_scales.get(network.nodes[layer.positions[0]].input[0])
        if scale is None and not work.has_data:
            scale = TIMING_SCALE
        precisions = [x for x in precisions_for(layer, weight) if self._is_offered(x)]
        moments = statistics.moments.get(index)
        # A large model cannot keep what a later rounding needs.
        return partial(
            quantize_layer if work.model.spill else price_layer,
            layer,
            weight,
            bias,
            moments,
            scale,
            precisions,
            compensate,
        )

    def _is_offered(self, precision: Precision) -> bool:
        if precision.format.optional and not self.grouped:
            return False
        if precision.format.is_for_decoding(precision) and not self.work.decodes_by_ort_operators:
            return False
        return not (self.work.model.spill or self.narrow) or precision.format.is_light(precision)

    def warn(self) -> None:
        if self.hurried:
            self.services.progress.clock.cuts += 1
            self.services.progress.warn(
                f"For lack of time, {len(self.hurried)} layers got no error compensation. Raise --time-limit."
            )
