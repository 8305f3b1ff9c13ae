"""From a model and samples to a graph whose every number was measured."""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphpress.compress.build import Builder, Settings
from graphpress.compress.settings import Setting
from graphpress.compress.variants import Variants, make_variants
from graphpress.graph.graph import Edge, Graph, Node, Option
from graphpress.measure import latency
from graphpress.measure.macs import UNCOUNTED_OPS, macs_by_layer
from graphpress.measure.quality import answers_of
from graphpress.measure.sensitivity import Sensitivity, probes_of, run_probes, sensitivities
from graphpress.measure.statistics import Statistics, gather_statistics
from graphpress.network.flow import trace_flow
from graphpress.network.network import walk
from graphpress.pipeline.workload import Workload
from graphpress.util import provenance
from graphpress.util.arrays import Array
from graphpress.util.parallel import parallel_map
from graphpress.util.progress import Progress, counted

MAX_CALIBRATION_FEEDS = 1024
MIN_PROBE_FEEDS, MAX_PROBE_FEEDS = 32, 128
PROBE_MACS = 1e12  # between those bounds, the probes get about this much work
ROUNDING_WORKERS = 4  # each holds a few copies of a covariance
ROUNDING_FLOPS = 2e10  # per second; only to foresee whether a time limit leaves room for a layer's sweep


@dataclass(frozen=True)
class Profile:
    builder: Builder
    graph: Graph  # node i is layer i, and its options follow `builder.settings_of(i)`
    sensitivities: list[Sensitivity]

    def settings(self, plan: Array) -> Settings:
        return {index: self.builder.settings_of(index)[option] for index, option in enumerate(plan)}


def make_profile(work: Workload, progress: Progress) -> Profile:
    flow, clock, calibration = trace_flow(work.network, work.layers), progress.clock, work.calibration.samples
    # The probes get samples that the rounding has not been fitted to, where there are enough.
    spare = min(MAX_PROBE_FEEDS, max(MIN_PROBE_FEEDS, len(calibration) - 512))
    probing, rest = calibration.split(spare)
    fitting = rest if len(rest) >= 3 * spare else calibration
    fitting = fitting.split(clock.affordable(0.2, 3 * work.feed_seconds, MAX_CALIBRATION_FEEDS, 16))[0]
    with progress.stage("statistics", len(fitting), "samples") as bar, work.calibration.blamed():
        statistics = gather_statistics(work.network, work.layers, flow, counted(fitting, bar), len(fitting))
    builder = Builder(work.network, work.layers, flow, _round(work, statistics, progress), statistics.grids)

    with progress.stage("latency", latency.STEPS + 1, "models") as bar:
        macs = macs_by_layer(builder.draft({}), work.stopwatch.feed)
        bar.update()
        profiler = latency.LatencyProfiler(builder, work.stopwatch, min(1.2, 0.015 * clock.left_s))
        latencies = profiler.run(statistics.elements, bar.update)
    if uncounted := sorted({node.op_type for node in walk(work.network.nodes)} & set(UNCOUNTED_OPS)):
        progress.warn(f"The MACs of {', '.join(uncounted)} nodes are not counted.")

    probes = sum(len(probes_of(builder, index)) for index in range(len(work.layers)))
    wanted = max(MIN_PROBE_FEEDS, int(PROBE_MACS / (probes * sum(macs.values()) + 1)))
    feeds = list(probing.split(clock.affordable(0.4, 0.6 * probes * work.feed_seconds, wanted, 2))[0])
    with progress.stage("sensitivity", probes, "probes") as bar, work.calibration.blamed():
        probed = list(counted(run_probes(builder, work.metric, feeds, answers_of(work.session, feeds)), bar))
    found = sensitivities(builder, probed)

    sizes, fixed_bytes = _option_bytes(builder)
    nodes = tuple(_node(builder, i, found[i], sizes, latencies, macs.get(i, 0)) for i in range(len(work.layers)))
    edges = tuple(Edge(*ends, _short(latencies.conversion_ms.get(ends, 0.0))) for ends in sorted(flow.edges))
    fixed = {"bytes": fixed_bytes, "latency_ms": _short(latencies.fixed_ms), "macs": macs.get(None, 0)}
    original = {"bytes": work.size_bytes, "latency_ms": work.stopwatch.original_ms, "macs": sum(macs.values())}
    source = {
        "loss": "KL divergence" if work.metric.scores else "relative squared error",
        "calibration_samples": len(fitting.rows),
        "probe_samples": len(feeds) * calibration.batch,
        "input_shapes": {name: x.shape for name, x in work.stopwatch.feed.items()},
        "threads": work.stopwatch.threads,
        "machine": provenance.machine(),
        "versions": provenance.versions(),
    }
    return Profile(builder, Graph(nodes, edges, fixed, original, source), found)


def _round(work: Workload, statistics: Statistics, progress: Progress) -> list[Variants]:
    network, clock, hurried = work.network, progress.clock, []
    spare_s = 0.5 * clock.left_s if math.isfinite(clock.left_s) else 0

    def variants_of(index: int) -> Variants:
        layer = work.layers[index]
        weight = network.constants[layer.weight]
        inputs = weight.size // weight.shape[layer.axis]
        flops = inputs * (7 * weight.size + layer.groups * inputs**2)
        compensate = clock.left_s - flops / ROUNDING_FLOPS > spare_s
        if not compensate and index in statistics.moments:
            hurried.append(layer)
        grid = statistics.grids.get(network.nodes[layer.positions[0]].input[0])
        return make_variants(network, layer, statistics.moments.pop(index, None), grid, compensate)

    with progress.stage("rounding", len(work.layers), "layers") as bar:
        variants = list(counted(parallel_map(variants_of, range(len(work.layers)), ROUNDING_WORKERS), bar))
    if hurried:
        progress.warn(
            f"{len(hurried)} layers were rounded without error compensation, for lack of time. Raise --time-limit."
        )
    return variants


def _option_bytes(builder: Builder) -> tuple[dict[tuple[int, Setting], int], int]:
    """What each layer adds to the file under each setting, when its neighbours have the same; and the rest."""
    choices = [builder.settings_of(index) for index in range(len(builder.layers))]
    sizes, shared, unowned = {}, {}, 0
    for setting in dict.fromkeys(setting for settings in choices for setting in settings):
        able = [index for index, settings in enumerate(choices) if setting in settings]
        draft = builder.draft(dict.fromkeys(able, setting))
        sizes |= {(index, setting): draft.layer_bytes[index] for index in able}
        shared |= draft.shared_bytes
        unowned = draft.layer_bytes[None]
    return sizes, builder.network.shell.ByteSize() + unowned + sum(shared.values())


def weight_error(variants: Variants, setting: Setting) -> float:
    if setting.bits <= 8:
        return variants.by_bits[setting.bits].error
    return variants.half_error or 0.0 if setting.bits == 16 else 0.0


def _node(
    builder: Builder,
    index: int,
    sensitivity: Sensitivity,
    sizes: dict[tuple[int, Setting], int],
    latencies: latency.Latencies,
    macs: float,
) -> Node:
    layer, options = builder.layers[index], []
    for setting in builder.settings_of(index):
        loss = sensitivity.per_error * weight_error(builder.variants[index], setting)
        ms = latencies.by_kernel[index, latency.kernel_of(layer, setting)]
        costs = {"bytes": sizes[index, setting], "latency_ms": _short(ms), "macs": macs}
        # A dense layer takes and gives floats whatever its kernel, so it converts nothing for its neighbours.
        domain = "int8" if layer.kind == "conv" and setting.compute == "static" else "float"
        options.append(Option(setting.name, _short(loss + sensitivity.activations[setting.compute]), costs, domain))
    shape = builder.network.constants[layer.weight].shape
    return Node(layer.id, layer.op, tuple(options), (shape[layer.axis], *shape[: layer.axis], *shape[layer.axis + 1 :]))


def _short(value: float) -> float:
    return float(f"{value:.5g}")
