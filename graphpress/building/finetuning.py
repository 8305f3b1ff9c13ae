"""Building a plan with fine-tuning.

A gradient that moves a rounded weight to another level undoes the rounding's compensation. So weights are trained
while they are floats, which pays where pruning has lost something, and only their scales once they are rounded.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from graphpress.building.reconstruction import Fitted, assemble, refit_layers
from graphpress.building.temperature import loss_with_temperature, with_temperature
from graphpress.data.samples import Samples
from graphpress.gradients.distilling import DistillationConfig, Parameter, distil
from graphpress.measure.runtime import Session
from graphpress.metrics.language import Language
from graphpress.metrics.metric import Answers
from graphpress.network.layers import Layer
from graphpress.network.network import Network, is_op
from graphpress.profiling.profile import Profile
from graphpress.quantization.formats.floats import FP32
from graphpress.quantization.formats.interface import LayerWeight, Precision, QuantizedWeights
from graphpress.quantization.formats.per_channel import quickest
from graphpress.quantization.statistics import gather_statistics
from graphpress.quantization.weights import quantize_layer
from graphpress.techniques.editor import Editor
from graphpress.util.arrays import Array
from graphpress.util.parallel import parallel_map
from graphpress.workload.workload import Workload

# Adam's largest steps, as shares of a constant's own size.
WEIGHT_STEP, VECTOR_STEP, SCALE_STEP = 3e-3, 1e-3, 6e-3
FLOAT_SHARE = 0.8  # of the epochs and the time, where both kinds of training are done
STRUCTURAL_SHARE = 0.3  # of the loss; below it, training in float wins back less than rounding afresh then loses
SOFTENING = 4.0  # beyond the probes' temperature; close to matching the logits
ROUNDING_SAMPLES = 512
# On few samples, much of what training changes is noise, whose loss falls with the square of the share that is kept.
SHARES = (1.0, 0.6, 0.3, 0.0)
CHOOSING_TIME, MIN_FEEDS, MAX_FEEDS = 0.15, 64, 1024  # for validation to choose among them
TEACHER_FEEDS, TEACHER_LOSS = 256, 0.08  # the share of the plan's loss that the teacher's own may have
AFFINE_SLOTS = dict.fromkeys(("LayerNormalization", "InstanceNormalization", "BatchNormalization"), (1, 2))
AFFINE_SLOTS |= dict.fromkeys(("Add", "Mul"), (0, 1))


def finetune(
    work: Workload, profile: Profile, plan: Array, fitting: Samples, config: DistillationConfig, refitted: Fitted | None
) -> bytes:
    """`refitted` is the plan as it was built without fine-tuning, if that is at hand."""
    settings = profile.settings(plan)
    trained = [i for i, x in enumerate(work.model.layers) if x.refittable and i not in profile.untouched]
    rounded = {index: settings[index].precision for index in trained if settings[index].precision.quantized}
    restructures = profile.restructures(plan)
    judge = partial(loss_with_temperature, work) if restructures else work.validation_loss
    if restructures and (not rounded or profile.structural_share(plan) > STRUCTURAL_SHARE):
        floats = settings | {index: replace(settings[index], precision=FP32) for index in rounded}
        fitted = refit_layers(work, profile, plan, floats, fitting, lambda: None)
        share = FLOAT_SHARE if rounded else 1
        # All weights together would overfit a few hundred confident answers. Scales and biases alone do not.
        temperature = config.temperature * (1 if isinstance(work.readings.main, Language) else SOFTENING)
        first = replace(_part_of(config, share), temperature=temperature, rough=True)
        fitted = _trained(work, fitted, trained, {}, replace(first, teacher=_quick_teacher(work, profile, plan)), judge)
        fitted = _rounded(work, fitted, rounded, fitting)
        config = _part_of(config, 1 - share)
    elif restructures:
        fitted = refitted or refit_layers(work, profile, plan, settings, fitting, lambda: None)
    else:
        fitted = _as_profiled(work, profile, plan)
    if config.epochs:
        fitted = _trained(work, fitted, trained, rounded, config, judge)
    model = assemble(fitted, settings, fitting, profile.rewriter_for(plan))
    return with_temperature(work, model) if restructures else model


def _quick_teacher(work: Workload, profile: Profile, plan: Array) -> Session:
    """The original takes nearly half the time of a step. In int8 it is three times as quick, and often close enough."""
    precisions = {index: quickest(layer, 7) for index, layer in enumerate(work.model.layers)}
    session = work.open(profile.rewriter.build(precisions))
    answers = work.serving.answers(session, work.validation.first(TEACHER_FEEDS).samples)
    lost = sum(node.options[option].loss for node, option in zip(profile.graph.nodes, plan, strict=True))
    return session if work.validation_loss(answers) < TEACHER_LOSS * lost else work.model.session


def _answers(work: Workload, network: Network, some: Samples) -> Answers:
    return work.serving.answers(work.open(network.to_model().SerializeToString()), some)


def _part_of(config: DistillationConfig, share: float) -> DistillationConfig:
    return replace(config, epochs=share * config.epochs, seconds=share * config.seconds)


def _as_profiled(work: Workload, profile: Profile, plan: Array) -> Fitted:
    editor = Editor(work.model.network, work.model.layers, work.model.tensor_info)
    profile.rewriter.round_ahead({index: setting.precision for index, setting in profile.settings(plan).items()})
    for index, setting in profile.settings(plan).items():
        if setting.precision.quantized:
            weight = profile.rewriter.weight(index, setting.precision)
            editor.install(index, [weight.restored().astype(weight.original.dtype)], weight.stored.bias)
        else:
            bias = work.model.layers[index].bias
            editor.install(index, [editor.weight(index)], work.model.network.constants[bias.name] if bias else None)
    names = [layer.weight for layer in work.model.layers]
    return Fitted(editor.finish(), dict(zip(names, profile.rewriter.quantized, strict=True)))


def _channel_sizes(layer: Layer, weight: Array) -> Array:
    sizes = np.sqrt(np.square(weight).mean(tuple(a for a in range(weight.ndim) if a != layer.axis), keepdims=True))
    return np.asarray(sizes + 0.1 * sizes.mean())


def _vectors(network: Network) -> list[str]:
    """Biases and the scales of normalisations."""
    names = [
        name
        for node in network.nodes
        if is_op(node, *AFFINE_SLOTS)
        for slot, name in enumerate(node.input)
        if slot in AFFINE_SLOTS[node.op_type] and name in network.constants
    ]
    arrays = {name: network.constants[name] for name in names}
    return [
        n for n, x in arrays.items() if x.dtype == np.float32 and x.ndim == 1 and x.size > 4 and np.abs(x).max() < 1e3
    ]


def _trained(
    work: Workload,
    fitted: Fitted,
    trained: list[int],
    rounded: dict[int, Precision],
    config: DistillationConfig,
    judge: Callable[[Answers], float],
) -> Fitted:
    """`trained` and `rounded`, which gives the precisions, are by the original's layers."""
    done, constants = fitted.done, fitted.done.network.constants
    vectors = dict.fromkeys(_vectors(done.network), True)
    parameters = {}
    for layer, origin in zip(done.layers, done.origins, strict=True):
        if layer.bias:
            vectors[layer.bias.name] = origin in trained
        if origin in trained:
            sizes = _channel_sizes(layer, constants[layer.weight])
            steps = np.full_like(sizes, SCALE_STEP) if origin in rounded else WEIGHT_STEP * sizes
            parameters[layer.weight] = Parameter(constants[layer.weight], steps, origin in rounded)
    for name in filter(vectors.get, vectors):
        size = np.sqrt(np.square(constants[name]).mean())
        parameters[name] = Parameter(constants[name], np.asarray(VECTOR_STEP * size))
    learnt = distil(done.network, parameters, replace(config, seconds=(1 - CHOOSING_TIME) * config.seconds))

    def partly(share: float) -> dict[str, Array]:
        return {n: share * x + (1 - share) * (1 if parameters[n].gain else constants[n]) for n, x in learnt.items()}

    def with_values(values: dict[str, Array]) -> Network:
        changed = {name: x * constants[name] if parameters[name].gain else x for name, x in values.items()}
        return replace(done.network, constants=constants | changed)

    feeds = max(MIN_FEEDS, CHOOSING_TIME * config.seconds / (len(SHARES) * work.feed_seconds))
    some = work.validation.first(int(min(feeds, MAX_FEEDS))).samples
    found = partly(min(SHARES, key=lambda share: judge(_answers(work, with_values(partly(share)), some))))
    network = with_values(found)
    quantized = dict(fitted.quantized)
    for layer, origin in zip(done.layers, done.origins, strict=True):
        if origin in rounded:
            bias = network.constants[layer.bias.name] if layer.bias else None
            quantized[layer.weight] = quantized[layer.weight].rescaled(rounded[origin], found[layer.weight], bias)
    return Fitted(replace(done, network=network), quantized)


def _rounded(work: Workload, fitted: Fitted, rounded: dict[int, Precision], fitting: Samples) -> Fitted:
    if not rounded:
        return fitted
    done, some = fitted.done, fitting.split(fitting.feeds_for(ROUNDING_SAMPLES))[0]
    bundles = work.bundler.for_fitting(some)
    statistics = gather_statistics(done.network, done.layers, done.flow, bundles, bundles.sizes, padded=some.padded)
    constants, quantized = dict(done.network.constants), dict(fitted.quantized)
    readers: dict[str, list[int]] = {}  # by input
    for part, origin in enumerate(done.origins):
        if origin in rounded:
            readers.setdefault(done.network.nodes[done.layers[part].positions[0]].input[0], []).append(part)

    def round_readers(name: str) -> None:
        scale, moments = statistics.activation_scales.get(name), statistics.moments
        in_int8: QuantizedWeights | None = None  # of the last reader that rounds this input
        for part in readers[name]:
            layer, precision = done.layers[part], rounded[done.origins[part]]
            weight, bias = constants[layer.weight], constants[layer.bias.name] if layer.bias else None
            sibling = None if precision.compute == "float" else in_int8
            made = quantize_layer(
                layer,
                weight,
                bias,
                moments.pop(part),
                scale,
                [precision],
                True,
                sibling,
                quantized[layer.weight].importance,
            )
            if precision.compute != "float":
                in_int8 = made
            quantized[layer.weight] = made
            constants[layer.weight] = LayerWeight(layer, weight, precision, made).restored()
            corrected = made.of(precision).bias
            if layer.bias and corrected is not None:
                constants[layer.bias.name] = corrected

    list(parallel_map(round_readers, readers, 4))
    return Fitted(replace(done, network=replace(done.network, constants=constants)), quantized)
