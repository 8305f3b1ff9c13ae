"""From a model and samples to the graph of its layers' precisions."""

from __future__ import annotations

from graphpress.graph.graph import Costs, Edge, Graph, Node, Option
from graphpress.graph.setting_name import SUFFIXES
from graphpress.measure.macs import macs_by_layer, uncounted_ops
from graphpress.network.flow import trace_flow
from graphpress.network.layers import Layer
from graphpress.profiling import latency
from graphpress.profiling.calibration import round_layers
from graphpress.profiling.estimates import PASSES
from graphpress.profiling.importance import with_rates
from graphpress.profiling.option_bytes import option_bytes
from graphpress.profiling.prober import Prober
from graphpress.profiling.profile import Choice, Findings, Profile, option_for, short
from graphpress.profiling.rounding_losses import find_rounding_losses
from graphpress.profiling.search_space import SearchSpace
from graphpress.profiling.sensitivity import Sensitivity, sensitivities
from graphpress.quantization.formats.interface import Precision
from graphpress.quantization.formats.per_channel import WEIGHT_PROBE, quickest
from graphpress.quantization.rewriter import Rewriter
from graphpress.run.services import Run
from graphpress.techniques.approximation import Setting
from graphpress.util import provenance
from graphpress.util.arrays import Array
from graphpress.util.progress import Progress
from graphpress.workload.workload import Workload

MAX_FITTING_SAMPLES = 1024
TIMING_SECONDS = 0.8  # of each model that the kernels are timed in
ANCHOR_MACS, MIN_ANCHOR_SAMPLES = 2e11, 96


def profile_precision(work: Workload, space: SearchSpace, run: Run) -> Profile:
    cache, progress = run.cache, run.progress
    flow = trace_flow(work.model.network, work.model.layers)
    fitting = work.trained.split(work.trained.feeds_for(MAX_FITTING_SAMPLES))[0]
    rounded = round_layers(work, flow, fitting, space.grouped, bool(space.pins), run)
    statistics, total_macs = rounded.statistics, work.model.macs
    rewriter = Rewriter(
        work.model.network,
        work.model.layers,
        flow,
        rounded.quantized,
        statistics.activation_scales,
        spill=work.model.spill,
        tensor_info=work.model.tensor_info,
    )
    prober = Prober(work, work.probed, total_macs / work.serving.batch, run)
    found, prober.scale, probed, squares = cache.step(
        "sensitivity", lambda: _sensitivities(work, rewriter, prober, progress), work.readings
    )
    if rounded.has_rates:
        rewriter = with_rates(rewriter, squares, fitting if work.has_data else None, run)
    macs, latencies, sizes, fixed_bytes = cache.step("costs", lambda: _costs(work, rewriter, progress))

    original = {"bytes": work.model.size_bytes, "latency_ms": work.stopwatch.original_ms, "macs": total_macs}
    nodes, choices = [], []
    for index, layer in enumerate(work.model.layers):
        pairs = []
        for precision in rewriter.precisions_of(index):
            ms = latencies.by_kernel[index, precision.kernel(layer)]
            costs = {"bytes": sizes[index, precision], "latency_ms": short(ms), "macs": macs.get(index, 0)}
            if stem := rewriter.stem(index, precision):
                costs["macs"] = stem.macs(costs["macs"])
            of_weights, of_activations = found[index].losses(rewriter.quantized[index], precision)
            losses = {"weights": of_weights, "activations": of_activations}
            pairs.append(layer_option(layer, Setting(precision), losses, costs))
        shape = layer.channels_first(work.model.network.constants[layer.weight].shape)
        nodes.append(Node(layer.id, layer.op, tuple(option for option, _ in pairs), shape))
        choices.append([choice for _, choice in pairs])
    ops = flow.ops_after(work.model.network, work.model.layers)
    edges = tuple(Edge(*x, short(latencies.conversion_ms.get(x, 0.0)), ops[x[0]]) for x in sorted(flow.edges))
    fixed_bytes += work.model.branching_bytes
    fixed = {"bytes": fixed_bytes, "latency_ms": short(latencies.fixed_ms), "macs": macs.get(None, 0)}
    graph = Graph(tuple(nodes), edges, fixed, original, _provenance(work, rounded.samples, probed))
    findings = Findings(fitting, statistics.moments, found, latencies, prober)
    return Profile(rewriter, findings, space.available, graph, choices)


def layer_option(layer: Layer, setting: Setting, losses: dict[str, float], costs: Costs) -> tuple[Option, Choice]:
    # A dense layer takes and gives floats whatever its kernel, so it converts nothing for its neighbours.
    domain = "int8" if layer.kind == "conv" and setting.precision.compute == "static" else "float"
    choice = Choice(setting, losses)
    return option_for(choice, costs, domain), choice


def _costs(
    work: Workload, rewriter: Rewriter, progress: Progress
) -> tuple[dict[int | None, float], latency.Latencies, dict[tuple[int, Precision], int], int]:
    """MACs by layer, latencies, bytes by option, and the bytes that no option changes."""
    allowance = progress.clock.allot("latency")
    with progress.stage("latency", latency.STEPS + 1, "models") as bar:
        macs = macs_by_layer(rewriter.draft({}), work.model.feed)
        sizes, fixed_bytes = option_bytes(rewriter)
        bar.update()
        seconds = allowance.seconds(TIMING_SECONDS, latency.STEPS)
        profiler = latency.LatencyProfiler(rewriter, work.stopwatch, seconds)
        latencies = profiler.run(work.model.tensor_info, bar.update, allowance, work.decodes_by_ort_operators)
    if uncounted := uncounted_ops(work.model.network.nodes):
        progress.warn(f"The MACs of {uncounted} nodes are not counted.")
    return macs, latencies, sizes, fixed_bytes


def _sensitivities(
    work: Workload, rewriter: Rewriter, prober: Prober, progress: Progress
) -> tuple[list[Sensitivity], float, dict[str, int], dict[int, Array]]:
    """With the scale of the probes' losses, how the losses were found, and the squared gradients by channel."""
    if not work.is_observed or not _has_time_for_a_pass(work, progress):  # the loss is each weight's relative error
        relative = [Sensitivity(1 / (x.signal or 1), dict.fromkeys(SUFFIXES, 0.0)) for x in rewriter.quantized]
        return relative, 1.0, {}, {}
    found = find_rounding_losses(work, rewriter, prober, progress)
    scale = 1.0
    if work.has_data:
        scale = _anchor(work, rewriter, sensitivities(rewriter, found.losses), prober.feed_macs, progress)
    scaled = sensitivities(rewriter, {key: scale * loss for key, loss in found.losses.items()})
    return scaled, scale, {"probe_samples": found.samples, "probed_losses": found.probed}, found.squares


def _has_time_for_a_pass(work: Workload, progress: Progress) -> bool:
    """The first gradient or probe cannot be cut short, and one very large sample can take the stage's whole time."""
    if not (fits := progress.clock.allot("sensitivity").fits(PASSES * work.calibration_feed_seconds)):
        progress.warn("For lack of time, all layers were taken to be equally sensitive. Raise --time-limit.")
    return fits


def _anchor(work: Workload, rewriter: Rewriter, found: list[Sensitivity], macs: float, progress: Progress) -> float:
    """The real loss of one whole plan over the sum of its layers' losses.

    It is taken on validation, since a model is far surer of the training samples that calibration often uses.
    """
    precisions = {index: quickest(layer, int(WEIGHT_PROBE.bits)) for index, layer in enumerate(work.model.layers)}
    samples = work.validation.samples
    wanted = min(len(samples), max(samples.feeds_for(MIN_ANCHOR_SAMPLES), int(ANCHOR_MACS / (macs + 1))))
    allowance, least = progress.clock.allot("anchor"), min(wanted, samples.feeds_for(16))
    if not allowance.fits(work.build_seconds + least * work.feed_seconds):  # the first round sets the scale instead
        return 1.0
    split = work.validation.first(allowance.count(work.feed_seconds, wanted, least))
    answers = split.answers(work.open(rewriter.build(precisions)), progress, "sensitivity", "scale of the losses")
    real = work.validation_loss(answers)
    predicted = sum(sum(found[index].losses(rewriter.quantized[index], s)) for index, s in precisions.items())
    return real / predicted if real and predicted else 1.0


def _loss_name(work: Workload) -> str:
    if work.has_data:
        return work.readings.loss_name
    return "relative squared error " + ("on made-up inputs" if work.is_observed else "of the weights")


def _provenance(work: Workload, calibration_samples: int, probed: dict[str, int]) -> dict[str, object]:
    return {
        "loss": _loss_name(work),
        "calibration_samples": calibration_samples,
        **probed,
        "input_shapes": {name: x.shape for name, x in work.stopwatch.feed.items()},
        "threads": work.stopwatch.runtime.threads,
        "machine": provenance.machine(),
        "versions": provenance.versions(),
    }
