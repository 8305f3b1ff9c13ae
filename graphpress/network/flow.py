"""How data flows between layers.

Every node without a weight belongs to the nearest layer upstream, its owner, and follows that layer into int8 where
it can. So each cost has one layer to carry it, and a conversion happens only on an edge between two layers.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import onnx

from graphpress.network.layers import Layer
from graphpress.network.network import Network, attribute, is_op, reads

# ONNX Runtime fuses these with the QuantizeLinear and DequantizeLinear nodes around them.
RESCALING_OPS = ("Add", "Mul", "Concat", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
SELECTING_OPS = ("MaxPool", "Split")  # their outputs keep the scale of their input
CLAMPING_OPS = ("Relu", "Clip")  # the QuantizeLinear after them does their work


@dataclass(frozen=True)
class Flow:
    owners: list[int | None]  # per node, the index of its layer; None ahead of all layers
    regions: dict[int, list[int]]  # per conv layer, the nodes that run in int8 when it does
    clamped: set[str]  # tensors inside regions that go straight to a clamp, and so are not rounded
    edges: dict[tuple[int, int], set[str]]  # per pair of layers, the tensors that pass from region to region

    def ops_after(self, network: Network, layers: list[Layer]) -> list[tuple[str, ...]]:
        """Per layer, the kinds of operator that its output passes on the way to other layers."""
        found: list[dict[str, None]] = [{} for _ in layers]
        for position, (node, owner) in enumerate(zip(network.nodes, self.owners, strict=True)):
            if owner is not None and position not in layers[owner].positions:
                found[owner][node.op_type] = None
        return list(map(tuple, found))

    def int8_tensors(self, network: Network) -> list[str]:
        """The tensors that may be rounded to uint8."""
        nodes = [network.nodes[position] for region in self.regions.values() for position in region]
        names = [name for node in nodes for name in (*operands(node), *node.output)]
        return [name for name in dict.fromkeys(names) if name not in self.clamped]

    def scale_sources(self, network: Network) -> dict[str, str]:
        """For the output of each selecting node, the tensor whose scale it keeps."""
        sources: dict[str, str] = {}
        for position in sorted(position for region in self.regions.values() for position in region):
            if is_op(node := network.nodes[position], *SELECTING_OPS):
                sources |= dict.fromkeys(node.output, sources.get(node.input[0], node.input[0]))
        return sources


def operands(node: onnx.NodeProto) -> list[str]:
    """The inputs of a region's node that are activations."""
    return list(node.input if is_op(node, *RESCALING_OPS) else node.input[:1])


def fuses_wrongly(node: onnx.NodeProto) -> bool:
    """Whether ONNX Runtime's int8 kernel, which it takes between a Q/DQ pair, would not compute what the node does.

    QLinearAveragePool counts the cells by which a window overhangs, and does not load with any `dilations`.
    QLinearSoftmax rounds the inverse of its output's scale.
    """
    if is_op(node, "AveragePool"):
        return bool(attribute(node, "ceil_mode", 0) or attribute(node, "dilations", []))
    return is_op(node, "Softmax")


def trace_flow(network: Network, layers: list[Layer]) -> Flow:
    owners = _find_owners(network, layers)
    regions, clamped = _find_regions(network, layers, owners)
    in_region = {position for region in regions.values() for position in region}
    producer = {name: position for position, node in enumerate(network.nodes) for name in node.output}
    edges: dict[tuple[int, int], set[str]] = {}
    for position, node in enumerate(network.nodes):
        for name in filter(producer.__contains__, reads(node)):
            source, target = owners[producer[name]], owners[position]
            if source is not None and target is not None and source != target:
                tensors = edges.setdefault((source, target), set())
                if position in in_region and producer[name] in in_region:
                    tensors.add(name)
    return Flow(owners, regions, clamped, edges)


def _find_owners(network: Network, layers: list[Layer]) -> list[int | None]:
    anchors = {position: index for index, layer in enumerate(layers) for position in layer.positions}
    latest: dict[str, int] = {}  # per tensor, the last node with a weight that it depends on
    owners = []
    for position, node in enumerate(network.nodes):
        anchor = position if position in anchors else max((latest.get(name, -1) for name in reads(node)), default=-1)
        latest |= dict.fromkeys(node.output, anchor)
        owners.append(anchors.get(anchor))
    return owners


def _find_regions(
    network: Network, layers: list[Layer], owners: list[int | None]
) -> tuple[dict[int, list[int]], set[str]]:
    readers = network.readers()
    convs = {layer.positions[0] for layer in layers if layer.kind == "conv"}
    # Nodes that no convolution follows stay in float: a model's head is cheap, and often mixes scales.
    feeds_conv = set(convs)
    for position, node in reversed(list(enumerate(network.nodes))):
        if _runs_in_int8(network, node) and any(p in feeds_conv for name in node.output for p in readers[name]):
            feeds_conv.add(position)

    regions: dict[int, list[int]] = defaultdict(list)
    made: dict[str, tuple[int, onnx.NodeProto]] = {}  # per tensor of a region, its layer and its node
    clamped = set()
    for position, (node, owner) in enumerate(zip(network.nodes, owners, strict=True)):
        if owner is None:
            continue
        sources = [made[name][1] for name in operands(node) if name in made and made[name][0] == owner]
        if is_op(node, *CLAMPING_OPS):
            joins = bool(sources) and _runs_in_int8(network, node) and len(readers[node.input[0]]) == 1
            if joins := joins and is_op(sources[0], "Conv", *RESCALING_OPS):
                clamped.add(node.input[0])
        else:
            joins = position in convs or (bool(sources) and position in feeds_conv)
        if joins:
            regions[owner].append(position)
            made |= dict.fromkeys(node.output, (owner, node))
    return dict(regions), clamped


def _runs_in_int8(network: Network, node: onnx.NodeProto) -> bool:
    if is_op(node, "Resize"):  # only one that shrinks, as a lower resolution does
        scales = network.constants.get(node.input[2]) if len(node.input) == 3 else None
        return scales is not None and bool((scales <= 1).all()) and attribute(node, "mode") == b"linear"
    if not is_op(node, *RESCALING_OPS, *SELECTING_OPS, *CLAMPING_OPS) or fuses_wrongly(node):
        return False
    if is_op(node, "MaxPool") and len(node.output) > 1:
        return False
    activations = operands(node)
    return all((name in network.constants) != (name in activations) for name in node.input if name)
