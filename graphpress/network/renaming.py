"""New names for tensors, at any depth of subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from onnx import GraphProto, NodeProto, helper

from graphpress.network.network import Names, Network, copy_node, is_op, subgraphs, walk

ALIAS = "graphpress alias"


def rename(nodes: Iterable[NodeProto], new: Mapping[str, str]) -> None:
    """In place, wherever the nodes and their subgraphs read or make these tensors."""
    for node in walk(nodes):
        node.input[:] = [new.get(name, name) for name in node.input]
        node.output[:] = [new.get(name, name) for name in node.output]
        for graph in subgraphs(node):
            _rename_declarations(graph, new)


def _rename_declarations(graph: GraphProto, new: Mapping[str, str]) -> None:
    del graph.value_info[:]  # runtimes infer these again
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = new.get(value.name, value.name)


def alias(source: str, name: str) -> NodeProto:
    """A node that keeps a tensor's name alive until `without_aliases`."""
    return helper.make_node("Identity", [source], [name], doc_string=ALIAS)


def without_aliases(network: Network) -> Network:
    """Their readers read the source instead, as an Identity would end a run of nodes in int8."""
    nodes, sources = [], dict[str, str]()
    for node in network.nodes:
        if sources:
            node = copy_node(node)
            rename([node], sources)
        if is_op(node, "Identity") and node.doc_string == ALIAS and node.output[0] not in network.outputs:
            sources[node.output[0]] = node.input[0]
        else:
            nodes.append(node)
    return Network(nodes, network.constants, network.shell)


def make_names_unique(network: Network) -> None:
    """Two branches may use one name for different tensors."""
    names = Names(network.names())
    seen = {*network.constants, *network.inputs, *(name for node in network.nodes for name in node.output)}
    for graph in (graph for node in walk(network.nodes) for graph in subgraphs(node)):
        own = [value.name for value in (*graph.input, *graph.initializer)]
        own += [name for node in graph.node for name in node.output if name]
        new = {name: names.fresh() for name in own if name in seen}
        _rename_declarations(graph, new)
        rename(graph.node, new)
        seen.update(own)
