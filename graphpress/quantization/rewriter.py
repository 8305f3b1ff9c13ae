"""Rewriting a network for a plan. The original network is never changed."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import onnx

from graphpress.network.external import Spill
from graphpress.network.flow import Flow, fuses_wrongly, operands
from graphpress.network.fuse_attention import fuse_attention
from graphpress.network.layers import Layer
from graphpress.network.load_stages import GATES_BYTES, STAGED_FROM, WAIT_BYTES, in_stages
from graphpress.network.mapped import in_one_piece
from graphpress.network.network import Network, copy_node, is_op, reads, walk
from graphpress.network.one_token import OneToken, find_one_token
from graphpress.network.renaming import rename
from graphpress.network.stems import Stem, find_stem
from graphpress.network.tensor_info import TensorInfo
from graphpress.network.trained_scales import MOVING_OPS, REQUANTISED_OPS, shields
from graphpress.network.trimming import write_trimming
from graphpress.network.writer import Draft, Writer, constant_bytes
from graphpress.quantization.activations import ActivationScale
from graphpress.quantization.formats.floats import original_precision
from graphpress.quantization.formats.interface import LayerWeight, Precision, QuantizedWeights
from graphpress.quantization.formats.per_channel import WEIGHT_PROBE
from graphpress.quantization.formats.registry import precisions_for
from graphpress.quantization.stored import Storage
from graphpress.quantization.variable_length import PART_WORDS
from graphpress.quantization.weights import ROUNDING_WORKERS, matrix_again, round_matrix
from graphpress.util.parallel import parallel_map

Precisions = Mapping[int, Precision]  # by layer index; a layer that is left out stays as it is

# Before it looks for REQUANTISED_OPS, ONNX Runtime removes nodes that change nothing, and merges a Pad into the Conv
# or the pooling behind it.
VANISHING_OPS = ("Cast", "Expand", "Pad")
NEUTRAL_OPERANDS = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


@dataclass(frozen=True)
class Rewriter:
    network: Network
    layers: list[Layer]
    flow: Flow
    quantized: list[QuantizedWeights]
    activation_scales: dict[str, ActivationScale]
    storage: Storage = field(default_factory=Storage)
    spill: Spill | None = None  # for a large model
    tensor_info: TensorInfo | None = None  # of the original; without them, no work is left out or fused
    fused: bool = False  # whether attention is
    last_edit: Callable[[Network], Network] | None = None  # of the rounded network; attention is then not fused

    @cached_property
    def one_token(self) -> OneToken:
        in_int8 = {position for region in self.flow.regions.values() for position in region}
        return find_one_token(self.network, self.tensor_info, in_int8) if self.tensor_info else OneToken()

    @cached_property
    def shields(self) -> dict[int, int]:
        """By the position of each copy that shields a layer from the model's own DequantizeLinear, the layer's."""
        copies, nodes = shields(self.network), self.network.nodes
        readers = self.network.readers() if copies else {}
        return {n: readers[name][0] for n, node in enumerate(nodes) if (name := node.output[0]) in copies}

    @cached_property
    def weight_names(self) -> set[str]:
        return {layer.weight for layer in self.layers}

    @cached_property
    def _stems(self) -> dict[int, Stem | None]:
        convs = {i: self.network.nodes[x.positions[0]] for i, x in enumerate(self.layers) if x.kind == "conv"}
        return {index: find_stem(self.network, conv) for index, conv in convs.items()}

    def stem(self, index: int, precision: Precision) -> Stem | None:
        """The kernel that such a form suits takes only signed weights."""
        return self._stems.get(index) if precision.compute == "static" and not precision.unsigned else None

    def original(self, index: int) -> Precision:
        return original_precision(self.network.constants[self.layers[index].weight])

    def precisions_of(self, index: int) -> list[Precision]:
        """Those for which the layer was quantised or priced, after the original."""
        layer = self.layers[index]
        original, *others = precisions_for(layer, self.network.constants[layer.weight])
        return [original, *(x for x in others if self.quantized[index].offers(x))]

    def weight(self, index: int, precision: Precision) -> LayerWeight:
        """A weight that has only a price is rounded now, and kept."""
        layer, quantized, constants = self.layers[index], self.quantized[index], self.network.constants
        if quantized.lacks(precision):
            bias = constants[layer.bias.name] if layer.bias else None
            matrix = matrix_again(layer, constants[layer.weight], bias, quantized)
            quantized.by_precision.update(round_matrix(matrix, [precision]))
        return LayerWeight(layer, constants[layer.weight], precision, quantized, self.stem(index, precision))

    def round_ahead(self, precisions: Precisions) -> None:
        """On all cores, the largest first."""
        lacking = [item for item in precisions.items() if self.quantized[item[0]].lacks(item[1])]
        lacking.sort(key=lambda item: -self.network.constants[self.layers[item[0]].weight].size)
        if lacking:
            list(parallel_map(lambda item: self.weight(*item), lacking, ROUNDING_WORKERS, ahead=len(lacking)))

    def with_stand_ins(self) -> Rewriter:
        """For weighing and timing: where a precision has only a price, its nodes get WEIGHT_PROBE's integers."""

        def filled(x: QuantizedWeights) -> QuantizedWeights:
            stand_ins = dict.fromkeys(x.prices, x.by_precision[WEIGHT_PROBE])
            return replace(x, by_precision=x.by_precision | stand_ins, prices={})

        return replace(self, quantized=list(map(filled, self.quantized)))

    @cached_property
    def staging_bytes(self) -> int:
        """No less than the stages of loading add to a file; 0 if it loads in one."""
        sizes = [self.network.constants[layer.weight].size for layer in self.layers]
        if sum(sizes) < STAGED_FROM:
            return 0
        return GATES_BYTES + WAIT_BYTES * sum(4 + size // PART_WORDS for size in sizes)

    def touched(self, index: int) -> list[int]:
        """The positions of the nodes that the layer's precision can change."""
        return sorted({*self.layers[index].all_positions, *self.flow.regions.get(index, ())})

    def draft(self, precisions: Precisions, span: range | None = None) -> Draft:
        """The rewritten nodes of `span`, or of the whole network. Tensors that others read keep their names.

        Only the whole network leaves out the tokens that nothing reads, as a span must hand on what the original does.
        """
        self.round_ahead(precisions)
        changed = {index: self.weight(index, x) for index, x in precisions.items() if x != self.original(index)}
        rewrite = _Rewrite(self, changed, self.one_token if span is None else OneToken())
        if span is None and self.tensor_info and self.tensor_info.trimmable:
            rewrite.trimmed = write_trimming(rewrite.writer, self.tensor_info.trimmable)
        span = range(len(self.network.nodes)) if span is None else span
        for position in span:
            if (reader := self.shields.get(position, -1)) in rewrite.int8 and reader in span:
                shield = self.network.nodes[position]
                rewrite.rounded[shield.output[0]] = shield.input[0]
            else:
                rewrite.write(position)
        return rewrite.finish()

    def build(self, precisions: Precisions) -> bytes:
        draft = self.draft(precisions)
        network = draft.network
        if self.last_edit:
            network = self.last_edit(network)
        elif self.fused and self.tensor_info:
            network = fuse_attention(network, self.tensor_info)
        if self.staging_bytes:
            network = in_stages(network, draft.deferred)
        return bytes(network.to_model().SerializeToString()) if self.spill else in_one_piece(network.to_model())


class _Rewrite:
    def __init__(self, rewriter: Rewriter, weights: dict[int, LayerWeight], one_token: OneToken) -> None:
        self.rewriter, self.weights, self.one_token = rewriter, weights, one_token
        self.writer = Writer(rewriter.network.names(), rewriter.storage.is_plain, rewriter.spill or np.asarray)
        self.changed = {x.layer.weight: index for index, x in weights.items()}
        self.biases = {x.layer.bias.position: x for x in weights.values() if x.layer.bias}
        self.lookups = {position: index for index, x in weights.items() for position in x.layer.lookup}
        static = [index for index, x in weights.items() if x.precision.compute == "static"]
        self.int8 = {position for index in static for position in rewriter.flow.regions.get(index, ())}
        self.rounded: dict[str, str] = {}  # per tensor, the name of its value after a Q/DQ pair
        self.dequantised: set[str] = set()
        self.pooled: set[str] = set()  # in float
        self.trimmed: dict[str, str] = {}  # per input, its name without the padding

    def write(self, position: int) -> None:
        rewriter, writer = self.rewriter, self.writer
        node = copy_node(rewriter.network.nodes[position])
        writer.owner = rewriter.flow.owners[position]
        if self.trimmed:
            rename([node], self.trimmed)
        for inner in walk([node]):
            if rewriter.weight_names.isdisjoint(inner.input):  # only a layer's name, its id, is worth its room
                inner.ClearField("name")
        for slot, name in enumerate(node.input):
            if (position, name) in self.one_token.entries:
                node.input[slot] = _write_token(writer, name, self.one_token.entries[position, name])
        layers = [self.changed[name] for name in reads(node) if name in self.changed]
        if position in self.int8:
            self._write_in_int8(node, layers)
            return
        if position in self.biases:
            self._correct_bias(node, self.biases[position])
        if position in self.lookups:
            layers = [self.lookups[position]]
        if any(self._emit(node, index) for index in layers):
            return
        if self._hands_on_codes(node):
            self.dequantised.add(node.output[0])
        elif (is_op(node, *REQUANTISED_OPS) or fuses_wrongly(node)) and node.input[0] in self.dequantised:
            node.input[0] = writer.op("Sum", node.input[0])  # a copy that no pass looks through
        if is_op(node, "MaxPool") or (is_op(node, *MOVING_OPS) and node.input[0] in self.pooled):
            self.pooled.add(node.output[0])
        writer.add(node)

    def _emit(self, node: onnx.NodeProto, index: int) -> bool:
        """Whether the layer's format has replaced the node."""
        weight, node_owner = self.weights[index], self.writer.owner
        self.writer.owner = index
        replaced = weight.precision.format.emit(self.writer, node, weight)
        self.writer.owner = node_owner
        return replaced

    def _hands_on_codes(self, node: onnx.NodeProto) -> bool:
        """Whether ONNX Runtime may come to feed the node's readers straight from a DequantizeLinear."""
        if is_op(node, *MOVING_OPS, *VANISHING_OPS):
            return node.input[0] in self.dequantised
        if not is_op(node, *NEUTRAL_OPERANDS) or self.dequantised.isdisjoint(node.input):
            return False
        constants, neutral = self.rewriter.network.constants, NEUTRAL_OPERANDS[node.op_type]
        return any(name in constants and (constants[name] == neutral).all() for name in node.input)

    def _correct_bias(self, node: onnx.NodeProto, weight: LayerWeight) -> None:
        if weight.layer.bias and weight.stored.bias is not None:
            node.input[weight.layer.bias.slot] = self.writer.constant(weight.stored.bias)

    def _write_in_int8(self, node: onnx.NodeProto, layers: list[int]) -> None:
        writer, clamped = self.writer, self.rewriter.flow.clamped
        if layers and (stem := self.weights[layers[0]].stem):
            node.input[0] = self._round(stem.write_input(writer, node.input[0]), node.input[0])
            stem.adapt(node)
        else:
            self._round_operands(node)
        for index in layers:
            self._emit(node, index)
        results = {writer.fresh(): name for name in node.output if name not in clamped}
        if results:
            node.output[:] = results
        writer.add(node)
        for unrounded, name in results.items():
            self.rounded[name] = self._round(unrounded, name, output=name)
            self.dequantised.add(name)

    def _round_operands(self, node: onnx.NodeProto) -> None:
        for slot, name in enumerate(operands(node)):
            if name not in self.rewriter.flow.clamped and name not in self.rounded:
                # ONNX Runtime would quantise ahead of the pooling, and pool bytes in a layout that is 20 times slower.
                copied = self.writer.op("Sum", name) if name in self.pooled else name
                self.rounded[name] = self._round(copied, name)
            node.input[slot] = self.rounded.get(name, name)

    def _round(self, source: str, tensor: str, output: str = "") -> str:
        """A Q/DQ pair with the scale of the original's `tensor`."""
        scale, zero = self.rewriter.activation_scales[tensor].emit(self.writer)
        codes = self.writer.op("QuantizeLinear", source, scale, zero)
        return self.writer.op("DequantizeLinear", codes, scale, zero, output=output)

    def finish(self) -> Draft:
        writer, original = self.writer, self.rewriter.network
        kept = {name: array for name, array in original.constants.items() if name not in self.changed}
        weights = {layer.weight: index for index, layer in enumerate(self.rewriter.layers)}
        layer_bytes, counted = writer.new_bytes, set[str]()
        for node, owner in zip(writer.nodes, writer.owners, strict=True):
            for name in (kept.keys() & reads(node)) - counted:
                layer_bytes[weights.get(name, owner)] += constant_bytes(name, kept[name])
                counted.add(name)
        network = Network(writer.nodes, kept | writer.constants, original.shell)
        for domain in {node.domain for node in writer.nodes} - {"", *(x.domain for x in original.shell.opset_import)}:
            network.shell = copy.deepcopy(network.shell)
            network.shell.opset_import.add(domain=domain, version=1)
        return Draft(network, writer.owners, layer_bytes, writer.shared_bytes, writer.load_bytes)


def _write_token(writer: Writer, name: str, token: int) -> str:
    """The first (0) or the last (-1) token of a sequence, which keeps its axis."""
    bounds = (writer.shared(np.array([x], np.int64)) for x in (token, token + 1 or 2**62, 1))
    return writer.op("Slice", name, *bounds)
