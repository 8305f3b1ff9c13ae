"""Decoding the weights in several stages, so that loading takes a fraction of the memory.

ONNX Runtime folds constants in up to ten passes over the graph, and frees what it no longer needs only between them.
Left alone, it decodes every weight in the first. So each decoder waits for a gate: a 1 that is found to be constant
one pass later than the gate before it. The gate is an If around a Dropout. One pass puts the branch in the If's place,
and only the next can remove the Dropout, which is never folded. On any runtime the gates change no value.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from graphpress.network.network import Network, copy_node, walk
from graphpress.network.writer import Writer

STAGES = 8  # the other passes are left for what follows from the weights being constants
STAGED_FROM = 2**21  # weights in a model; a smaller one loads in a few dozen megabytes anyway
GATES_BYTES, WAIT_BYTES = 1700, 34  # no less than the gates add to a file, and each tensor that waits for one


def in_stages(network: Network, deferred: Mapping[str, int]) -> Network:
    """`deferred` has the tensors that decoders start from, in order, with the bytes that are computed from each."""
    total = sum(deferred.values())
    befores = itertools.accumulate(deferred.values(), initial=0)
    stages = {
        name: min(STAGES * (before + size // 2) // (total or 1), STAGES - 1)
        for (name, size), before in zip(deferred.items(), befores, strict=False)
    }
    stages = {name: stage for name, stage in stages.items() if stage}
    if not stages:
        return network
    writer = Writer(network.names())
    gates = _write_gates(writer, set(stages.values()))
    waiting: dict[str, str] = {}
    for node in network.nodes:
        if not stages.keys().isdisjoint(node.input):
            node = copy_node(node)
            for slot, name in enumerate(node.input):
                if name in stages and name not in waiting:
                    waiting[name] = writer.op("Expand", name, gates[stages[name]])
                node.input[slot] = waiting.get(name, name)
        writer.add(node)
    return replace(network, nodes=writer.nodes, constants=network.constants | writer.constants)


def is_staged(nodes: Iterable[NodeProto]) -> bool:
    return any([inner.op_type for inner in walk([node])] == ["If", "Dropout", "Dropout"] for node in nodes)


def _write_gates(writer: Writer, stages: set[int]) -> dict[int, str]:
    """For each stage, the shape [1]."""
    gates, one = {}, writer.constant(np.ones(1, np.float32))
    for stage in sorted(stages):
        branches = {name: _branch(writer) for name in ("then_branch", "else_branch")}
        one = writer.op("If", writer.op("Cast", one, to=TensorProto.BOOL), **branches)
        gates[stage] = writer.op("Cast", one, to=TensorProto.INT64)
    return gates


def _branch(writer: Writer) -> GraphProto:
    """It has a 1 of its own, as OpenVINO cannot load a branch that reads a constant of the outer graph."""
    one = numpy_helper.from_array(np.ones(1, np.float32), writer.fresh())
    result = helper.make_tensor_value_info(writer.fresh(), TensorProto.FLOAT, [1])
    return helper.make_graph([helper.make_node("Dropout", [one.name], [result.name])], "g", [], [result], [one])
