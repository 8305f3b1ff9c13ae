"""Work on constants that depends on the inputs only through sizes which the model fixes.

A traced ViT resizes its position table to the size of the image on every call, though it takes one size only. Such
sizes become constants here, and the work is then folded. Only the declared shapes count, never those of the samples.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import NodeProto, shape_inference

from graphpress.network.evaluation import evaluate, is_pure
from graphpress.network.network import SMALL, Names, Network, attribute, is_op, skeleton_of, sort_and_prune
from graphpress.util.arrays import Array

FREE = -1  # in place of a size


def fix_sizes(network: Network) -> None:
    """Other nodes keep their computed shapes, which follow by themselves when channels are pruned."""
    nodes, from_sizes = _work_on_constants(network)
    wanted = sorted({name for node in nodes for name in node.input if name in from_sizes})
    known, names = _fixed_values(network, wanted), Names(network.names())
    fixed = {name: names.fresh() for name in wanted if name in known}
    network.constants |= {new: known[name] for name, new in fixed.items()}
    for node in nodes:
        node.input[:] = [fixed.get(name, name) for name in node.input]
    network.nodes = sort_and_prune(network.nodes, network.outputs)


def _work_on_constants(network: Network) -> tuple[list[NodeProto], set[str]]:
    """The nodes that work on a large constant or make a range, and the tensors that are computed from sizes alone."""
    unfed, from_sizes = {"", *network.constants}, set[str]()
    large = {name for name, x in network.constants.items() if x.size > SMALL}
    nodes = []
    for node in network.nodes:
        if is_op(node, "Shape"):
            from_sizes.update(node.output)
        elif not is_pure(node) or not unfed.issuperset(node.input):
            continue
        elif is_op(node, "Range") or large.intersection(node.input):
            large.update(node.output)
            nodes.append(node)
        elif from_sizes.intersection(node.input):
            from_sizes.update(node.output)
        unfed.update(node.output)
    return nodes, from_sizes


def _fixed_values(network: Network, wanted: list[str]) -> dict[str, Array]:
    """Each round of shape inference gives values, from which the next one may infer further shapes."""
    part = replace(network, nodes=sort_and_prune(network.nodes, wanted), constants=dict(network.constants))
    while part.nodes and (found := _next_values(part)):
        part.constants |= found
        rest = [node for node in part.nodes if not found.keys() >= set(node.output)]
        part.nodes = sort_and_prune(rest, wanted)
    return part.constants


def _next_values(part: Network) -> dict[str, Array]:
    shapes = inferred_shapes(part)
    sizes = {
        node.output[0]: shapes[node.input[0]][attribute(node, "start", 0) : attribute(node, "end")]
        for node in part.nodes
        if is_op(node, "Shape") and node.input[0] in shapes
    }
    small = {name: x for name, x in part.constants.items() if x.size <= SMALL}
    picks = [
        node
        for node in part.nodes
        if is_op(node, "Gather", "Slice") and node.input[0] in sizes and small.keys() >= {*node.input[1:]} - {""}
    ]
    sizes |= evaluate(picks, small | sizes, part.shell, [node.output[0] for node in picks])
    found = {name: x for name, x in sizes.items() if (x != FREE).all()}

    known, nodes = {"", *small, *found}, []
    for node in part.nodes:
        if is_pure(node) and known.issuperset(node.input) and known.isdisjoint(node.output):
            known.update(node.output)
            nodes.append(node)
    values = evaluate(nodes, small | found, part.shell, [node.output[0] for node in nodes if len(node.output) == 1])
    return found | {name: x for name, x in values.items() if x.size <= SMALL}


def inferred_shapes(part: Network) -> dict[str, Array]:
    skeleton = skeleton_of(part)
    del skeleton.graph.output[:]  # their declared shapes are often wrong
    del skeleton.graph.initializer[: len(part.shell.graph.initializer)]  # a caller may feed other values for these
    for dim in (dim for value in skeleton.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_value <= 0:  # axes of one name need not be of one size
            dim.Clear()
    try:
        graph = shape_inference.infer_shapes(skeleton, data_prop=True).graph
    except shape_inference.InferenceError:
        return {}
    shapes = {name: np.array(x.shape, np.int64) for name, x in part.constants.items()}
    for value in (*graph.input, *graph.value_info):
        if value.type.tensor_type.HasField("shape"):
            dims = value.type.tensor_type.shape.dim
            shapes[value.name] = np.array([dim.dim_value if dim.dim_value > 0 else FREE for dim in dims], np.int64)
    return shapes
