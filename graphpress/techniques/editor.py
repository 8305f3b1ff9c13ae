"""A pruned network whose layers get new weights, and perhaps new nodes, one at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from onnx import NodeProto
from torch import Tensor

from graphpress.network.flow import Flow, trace_flow
from graphpress.network.layers import Layer, find_layers
from graphpress.network.network import Network, copy_node
from graphpress.network.renaming import without_aliases
from graphpress.network.tensor_info import TensorInfo
from graphpress.network.writer import Writer
from graphpress.quantization.activations import ActivationScale
from graphpress.quantization.formats.interface import QuantizedWeights
from graphpress.quantization.rewriter import Rewriter
from graphpress.techniques.approximation import Approximation, Geometry, Shape
from graphpress.util.arrays import Array


def geometry_of(network: Network, layer: Layer, tensor_info: TensorInfo) -> Geometry:
    node, shape = network.nodes[layer.positions[0]], network.constants[layer.weight].shape
    kernel = shape[2:] if layer.kind == "conv" else None
    sizes = None
    if kernel and tensor_info.fixed_size:
        sizes = tensor_info.shapes[node.input[0]][2:], tensor_info.shapes[node.output[0]][2:]
    return Geometry(node, layer.groups, shape[layer.axis], shape[1 - layer.axis], kernel, sizes, bool(layer.bias))


def matrix_of(layer: Layer, weight: Array) -> Tensor:
    """A copy, as (groups, channels per group, inputs per channel)."""
    return torch.as_tensor(np.array(layer.matrix(weight), order="C"))


@dataclass(frozen=True)
class Edited:
    network: Network
    layers: list[Layer]
    flow: Flow
    origins: list[int]  # for each layer, the original layer that it is a part of
    tensor_info: TensorInfo  # of the original

    def rewriter(self, quantized: Mapping[str, QuantizedWeights], scales: dict[str, ActivationScale]) -> Rewriter:
        """`quantized` is by weight name. Convolutions take their input scales from `scales`."""
        fitted = [
            replace(quantized[layer.weight], input_scale=scales[self.network.nodes[layer.positions[0]].input[0]])
            if layer.kind == "conv"
            else quantized[layer.weight]
            for layer in self.layers
        ]
        return Rewriter(self.network, self.layers, self.flow, fitted, scales, tensor_info=self.tensor_info)


class Editor:
    def __init__(self, network: Network, originals: Sequence[Layer], tensor_info: TensorInfo) -> None:
        """`network` may be pruned already; it is not changed. `layers[i]` is `originals[i]`, unless that is gone."""
        self._network = Network([copy_node(node) for node in network.nodes], network.constants, network.shell)
        self._tensor_info, self._writer = tensor_info, Writer(network.names())
        self._writer.constants |= network.constants
        self._nodes: list[list[NodeProto]] = [[node] for node in self._network.nodes]
        by_weight = {layer.weight: layer for layer in find_layers(network, min_weights=0)[0]}
        self.layers = {index: by_weight[x.weight] for index, x in enumerate(originals) if x.weight in by_weight}
        self._origins = {layer.weight: index for index, layer in enumerate(originals)}
        self._made_for: dict[str, str] = {}  # per tensor of an approximation, the weight of its last part

    def geometry(self, index: int) -> Geometry:
        return geometry_of(self._network, self.layers[index], self._tensor_info)

    def weight(self, index: int) -> Array:
        return self._writer.constants[self.layers[index].weight]

    def shapes(self, index: int, approximation: Approximation | None) -> list[Shape]:
        """Of the weights that `install` takes."""
        return approximation.shapes(self.geometry(index)) if approximation else [self.weight(index).shape]

    def install_matrices(
        self, index: int, matrices: Sequence[Tensor], bias: Array | None, approximation: Approximation | None = None
    ) -> None:
        pairs = zip(matrices, self.shapes(index, approximation), strict=True)
        weights = [self.layers[index].from_matrix(matrix.numpy(force=True), shape) for matrix, shape in pairs]
        self.install(index, weights, bias, approximation)

    def install(
        self, index: int, weights: Sequence[Array], bias: Array | None = None, change: Approximation | None = None
    ) -> list[str]:
        """Give a layer its weights, one per part of its approximation, and a new bias. Returns the weights' names."""
        layer, writer = self.layers[index], self._writer
        if layer.bias and bias is not None:  # under a new name, as another layer may share the old one
            self._network.nodes[layer.bias.position].input[layer.bias.slot] = writer.constant(bias)
        if change is None:
            writer.constants[layer.weight] = np.ascontiguousarray(weights[0])
            return [layer.weight]
        names = [writer.constant(np.ascontiguousarray(weight)) for weight in weights]
        start = len(writer.nodes)
        change.write(writer, self.geometry(index), names)
        self._nodes[layer.positions[0]] = writer.nodes[start:]
        self._origins |= dict.fromkeys(names, index)
        self._made_for |= {node.output[0]: names[-1] for node in writer.nodes[start:]}
        return names

    def fix_input(self, position: int, slot: int, value: Array) -> None:
        self._network.nodes[position].input[slot] = self._writer.constant(value)

    def piece(self, span: range | None = None) -> Network:
        """The present state of the nodes that stood at these positions."""
        lists = self._nodes if span is None else self._nodes[span.start : span.stop]
        return Network([node for nodes in lists for node in nodes], self._writer.constants, self._network.shell)

    def finish(self) -> Edited:
        network = without_aliases(self.piece())
        layers = [layer for layer in find_layers(network, min_weights=0)[0] if layer.weight in self._origins]
        flow, indices = trace_flow(network, layers), {layer.weight: index for index, layer in enumerate(layers)}
        for position, node in enumerate(network.nodes):  # nodes that prepare a layer's input are that layer's cost
            if node.output[0] in self._made_for and not indices.keys() & node.input:
                flow.owners[position] = indices[self._made_for[node.output[0]]]
        return Edited(network, layers, flow, [self._origins[layer.weight] for layer in layers], self._tensor_info)
