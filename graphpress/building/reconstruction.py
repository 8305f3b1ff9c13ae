"""Building a plan that prunes or approximates: one pass in graph order that refits and rounds each layer.

A layer is solved on the inputs that the compressed network really gives it, for the outputs of the original, so it
makes up for what the layers before it have lost. Activations' scales come last, from the finished network.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from graphpress.data.samples import Samples
from graphpress.measure.stages import Walker, live_after
from graphpress.network.layers import Layer
from graphpress.network.network import Network, is_op
from graphpress.network.patches import input_vectors, output_vectors, real_tokens
from graphpress.profiling.profile import Profile
from graphpress.quantization.activations import ActivationScale
from graphpress.quantization.formats.interface import LayerWeight, Precision, QuantizedWeights
from graphpress.quantization.rewriter import Rewriter
from graphpress.quantization.statistics import gather_statistics, rows_wanted
from graphpress.quantization.weights import quantize_layer
from graphpress.techniques.approximation import Geometry, Setting, Shape
from graphpress.techniques.editor import Edited, Editor, matrix_of
from graphpress.techniques.least_squares import Regression
from graphpress.util.arrays import Array
from graphpress.util.parallel import parallel_map
from graphpress.workload.model import Model
from graphpress.workload.workload import Workload

STATE_BYTES = 6e8  # for the original's activations; the compressed network's take at most as much again
SCALE_SAMPLES = 64
LEAST_SAMPLES, FREE_MACS = 128, 2e11  # a refit takes no fewer samples than these, nor than so many MACs pay for
ENOUGH_ROWS, SERVED_WEIGHTS = 3, 0.85  # beyond that, as many as give this share of the weights so many rows per input
MAX_CLIPPING = 16  # a scale may end up this much finer than the range seen while fitting
Settings = dict[int, Setting]


@dataclass(frozen=True)
class Fitted:
    done: Edited  # its constants are the weights as they will be restored
    quantized: dict[str, QuantizedWeights]  # by weight name


def refit_layers(
    work: Workload, profile: Profile, plan: Array, settings: Settings, feeds: Samples, tick: Callable[[], object]
) -> Fitted:
    """`tick` is called after each layer. Those that need no refit keep the profile's rounding."""
    cuts, feeds = profile.cuts(plan), feeds.split(_feeds_needed(work, feeds))[0]
    fitting = _Fitting(work, profile.techniques.teacher(cuts), *profile.techniques.apply(cuts), feeds)
    needing = _needing_refits(work.model, fitting.editor, settings)
    profile.rewriter.round_ahead({index: x.precision for index, x in settings.items() if index not in needing})
    quantized: dict[str, QuantizedWeights] = {}
    for index, layer in enumerate(work.model.layers):
        if index not in fitting.editor.layers:  # its block is dropped
            pass
        elif layer.refittable and index in needing and index not in profile.untouched:
            quantized |= fitting.fit(
                index, settings[index], profile.output_fishers.get(index), profile.rewriter.quantized[index].importance
            )
        else:
            quantized[layer.weight] = profile.rewriter.quantized[index]
            if settings[index].precision.quantized:
                weight = profile.rewriter.weight(index, settings[index].precision)
                fitting.editor.install(index, [weight.restored().astype(weight.original.dtype)], weight.stored.bias)
        tick()
    return Fitted(fitting.editor.finish(), quantized)


def _feeds_needed(work: Workload, feeds: Samples) -> int:
    """A layer gets a row from each position or token of a sample."""
    model, real_share = work.model, feeds.real_share
    least = max(feeds.feeds_for(LEAST_SAMPLES), FREE_MACS * work.serving.batch / (model.macs * real_share + 1))
    needs, sizes = [], []
    for layer in (layer for layer in model.layers if layer.refittable):
        weight, output = model.network.constants[layer.weight], model.network.nodes[layer.positions[0]].output[0]
        channels = weight.shape[layer.axis]
        rows = math.prod(model.tensor_info.shapes[output]) / channels / work.serving.batch
        needs.append(ENOUGH_ROWS * weight.size / channels / max(rows * real_share, 1))
        sizes.append(weight.size)
    needed = np.quantile(needs, SERVED_WEIGHTS, method="inverted_cdf", weights=sizes) if needs else 0
    return math.ceil(min(max(least, needed), len(feeds)))


def _needing_refits(model: Model, editor: Editor, settings: Settings) -> set[int]:
    """The layers from the first that is dropped, pruned or approximated on, and one that alone reads a new tensor.

    Rounding is all that the others could make up for, and on few samples that loses more than it gains.
    """
    nodes, known, new = editor.piece().nodes, model.network.names(), set[str]()
    weighted = {layer.positions[0]: index for index, layer in editor.layers.items()}
    for position, node in enumerate(nodes):
        if position not in weighted and (new.intersection(node.input) or known.isdisjoint(node.output)):
            new.update(node.output)
    readers = [index for position, index in weighted.items() if new.intersection(nodes[position].input)]
    dense = {i: nodes[x.positions[0]].input[0] for i, x in editor.layers.items() if x.kind == "dense"}
    counts = Counter(dense.values())
    sharing = [index for index, name in dense.items() if counts[name] > 1]  # only a refit gives them one smoothing
    changed = [
        index
        for index, layer in enumerate(model.layers)
        if index not in editor.layers
        or settings[index].approximation
        or editor.weight(index).shape != model.network.constants[layer.weight].shape
    ]
    first = min(changed + sharing + (readers if len(readers) > 1 else []), default=len(model.layers))
    return {*readers, *range(first, len(model.layers))}


def assemble(fitted: Fitted, settings: Settings, feeds: Samples, like: Rewriter) -> bytes:
    """The model is stored, fused and finished as `like` does it."""
    done, some = fitted.done, feeds.split(feeds.feeds_for(SCALE_SAMPLES))[0]
    seen = gather_statistics(done.network, done.layers, done.flow, some, [1] * len(some), with_moments=False)
    rewriter = done.rewriter(fitted.quantized, seen.activation_scales)
    rewriter = replace(rewriter, storage=like.storage, fused=like.fused, last_edit=like.last_edit)
    return rewriter.build({part: settings[i].precision for part, i in enumerate(done.origins)})


class _Fitting:
    def __init__(
        self, work: Workload, model: Model, network: Network, channels: dict[int, Array], feeds: Samples
    ) -> None:
        """`network` is `model` after the plan's cuts, and `channels` says which outputs of its layers stay."""
        self._model, self._network, self._kept = model, network, channels
        self._bundles = work.bundler.for_fitting(feeds)
        texts = list(self._bundles) if feeds.real_tokens(feeds.first) is not None else []  # small, and slow to join
        self._masks = list(map(real_tokens, texts))
        self.editor = Editor(self._network, model.layers, model.tensor_info)
        self._original, self._compressed = Walker(texts or self._bundles), Walker(texts or self._bundles)
        self._original_at = self._compressed_at = 0
        self._siblings: dict[str, QuantizedWeights] = {}  # by input, of the first whole dense layer that rounds it
        self._readers = model.network.readers()
        # Early layers have large activations and many positions each, so they get by with fewer samples.
        sizes = [1 + self._state_bytes(layer.positions[0]) // work.serving.batch for layer in model.layers]
        self._counts = [max(4, int(STATE_BYTES / size)) for size in np.maximum.accumulate(sizes[::-1])[::-1]]

    def _state_bytes(self, position: int) -> int:
        network, tensor_info = self._model.network, self._model.tensor_info
        made = {name for node in network.nodes[: position + 1] for name in node.output} - tensor_info.static
        values = sum(math.prod(tensor_info.shapes.get(name, ())) for name in made & live_after(network, position))
        return 4 * values

    def _advance(self, index: int) -> None:
        """The compressed network up to the layer, and the original just past it."""
        network, stop = self._model.network, self._model.layers[index].positions[0] + 1
        piece = Network(network.nodes[self._original_at : stop], network.constants, network.shell)
        self._original.advance(piece, live_after(network, stop))
        self._original_at, stop = stop, self.editor.layers[index].positions[0]
        self._compressed.advance(self.editor.piece(range(self._compressed_at, stop)), live_after(self._network, stop))
        self._compressed_at = stop
        for walker in (self._original, self._compressed):
            walker.grow(len(self._bundles.first(self._counts[index])))

    def _residual(self, layer: Layer) -> str | None:
        """The tensor that the layer's output is added to, if both networks have computed it already."""
        nodes = self._model.network.nodes
        output = nodes[layer.all_positions[-1]].output[0]
        (reader, *others), shapes = self._readers[output], self._model.tensor_info.shapes
        if others or reader < 0 or not is_op(nodes[reader], "Add"):
            return None
        other = next(name for name in nodes[reader].input if name != output)
        known = other in self._original.states[0] and other in self._compressed.states[0]
        return other if known and shapes[other] == shapes[output] else None

    def _samples(self, index: int, geometry: Geometry, channels: Array) -> tuple[Tensor, Tensor]:
        """Inputs (rows, groups, inputs) and wanted outputs (rows, groups, channels)."""
        layer, original, node = self.editor.layers[index], self._model.layers[index], geometry.node
        residual, kept = self._residual(original), slice(None) if channels.all() else channels  # a slice copies nothing
        sizes = self._bundles.first(self._counts[index]).sizes
        per_feed = rows_wanted(geometry.inputs) / sum(sizes)

        def vectors(sample: int) -> tuple[Array, Array]:
            before, now = self._original.states[sample], self._compressed.states[sample]
            real, rng = self._masks[sample] if self._masks else None, np.random.default_rng((index, sample))
            rows = math.ceil(sizes[sample] * per_feed)
            x, places = input_vectors(layer, node, geometry.kernel or (), now[node.input[0]], real, rows, rng)
            y = output_vectors(layer, before[node.output[0]], places)[:, kept]
            if residual:
                wanted, found = (output_vectors(layer, state[residual], places) for state in (before, now))
                y += wanted[:, kept] - found
            return x, y

        x, y = (np.concatenate(parts) for parts in zip(*parallel_map(vectors, range(len(sizes))), strict=True))
        if original.bias and len(original.all_positions) > 1:  # a later node adds it
            y += self._model.network.constants[original.bias.name][channels]
        return torch.as_tensor(x), torch.as_tensor(y).nan_to_num_(0, 0, 0).view(len(y), layer.groups, -1)

    def fit(
        self, index: int, setting: Setting, output_fisher: Tensor | None, importance: Array | None
    ) -> dict[str, QuantizedWeights]:
        """Refit, round and install one layer. Returns the quantised weights of its parts, by weight name."""
        self._advance(index)
        layer, geometry, item = self.editor.layers[index], self.editor.geometry(index), setting.approximation
        shapes = self.editor.shapes(index, item)
        parts: list[tuple[Array, Array | None, QuantizedWeights]] = []
        shares = layer.kind == "dense" and not item and setting.precision.compute != "float"
        channels = self._kept.get(index, np.ones(geometry.channels, bool))
        sibling = self._siblings.get(geometry.node.input[0]) if shares else None

        def store(inputs: Regression, matrix: Tensor, bias: Tensor | None) -> Tensor:
            weights = importance[channels] if importance is not None and len(parts) == len(shapes) - 1 else None
            parts.append(_round(layer, shapes[len(parts)], setting.precision, inputs, matrix, bias, sibling, weights))
            return torch.as_tensor(np.ascontiguousarray(layer.matrix(parts[-1][0])))

        x, y = self._samples(index, geometry, channels)
        inputs, prior = Regression(x), matrix_of(layer, self.editor.weight(index))
        if item and output_fisher is not None:
            kept = torch.as_tensor(channels)
            geometry = replace(geometry, output_fisher=output_fisher[kept][:, kept])
        if item:
            item.fit(geometry, inputs, y, prior, store)
        else:
            store(inputs, *inputs.solve(y, prior, geometry.has_bias))
        if shares:
            self._siblings.setdefault(geometry.node.input[0], parts[0][2])
        names = self.editor.install(index, [weight for weight, _, _ in parts], parts[-1][1], item)
        return {name: quantized for name, (_, _, quantized) in zip(names, parts, strict=True)}


def _round(
    layer: Layer,
    shape: Shape,
    precision: Precision,
    inputs: Regression,
    matrix: Tensor,
    bias: Tensor | None,
    sibling: QuantizedWeights | None,
    importance: Array | None,
) -> tuple[Array, Array | None, QuantizedWeights]:
    """The weight and bias as they will be stored, and what holds them."""
    weight = layer.from_matrix(matrix.numpy(force=True), shape)
    offsets = None if bias is None else bias.numpy(force=True)
    if not precision.quantized:
        return weight, offsets, QuantizedWeights({}, importance=importance)
    seen = ActivationScale.covering(float(inputs.moments.low.min()), float(inputs.moments.high.max()))
    finest = replace(seen, scale=seen.scale / MAX_CLIPPING)
    quantized = quantize_layer(
        layer, weight, offsets, inputs.moments, finest, [precision], sibling=sibling, importance=importance
    )
    return LayerWeight(layer, weight, precision, quantized).restored(), quantized.of(precision).bias, quantized
