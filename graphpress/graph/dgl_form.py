"""The DGL graph that the agent reads. Its features are ratios, so one policy suits networks of any size."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphpress.graph.graph import WIDTH, Graph, Interaction
from graphpress.graph.tables import COLUMNS, LOSS, SEEN, Tables
from graphpress.util.arrays import Array
from graphpress.util.dgl_import import load_dgl

OP_GROUPS = (("Conv", "ConvTranspose"), ("Gemm", "MatMul"), ("Gather",), (WIDTH,))
BETWEEN = {  # operators between two layers
    "joining": ("Add", "Mul", "Concat", "MatMul"),
    "activation": ("Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "Erf", "Gelu", "HardSwish", "Softmax"),
    "pooling": ("MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean"),
    "norm": ("LayerNormalization", "BatchNormalization", "InstanceNormalization", "GroupNormalization"),
}
EDGE_FEATURES = ("flow", "conversion", *BETWEEN, "width", "interaction", "mean", "size", "correlation")


def node_features(tables: Tables) -> Array:
    """(nodes, features): operator, shape, cost, sensitivity and place in the data flow."""
    nodes, count = [tables.graph.nodes[group.members[0]] for group in tables.groups], len(tables.own)
    operator = [[node.op in group for group in OP_GROUPS] for node in nodes]
    shape = np.log1p(
        [[math.prod(node.shape[part]) for part in (slice(1), slice(1, 2), slice(2, None))] for node in nodes]
    )
    original = np.array([table[0, 1 : 1 + SEEN] for table in tables.alone])
    cheapest = np.array([table[:, 1 : 1 + SEEN].min(0) for table in tables.alone])
    losses = np.array([[np.median(table[:, LOSS]), table[:, LOSS].max()] for table in tables.alone])
    fan_out, fan_in, conversion = np.zeros((3, count))
    for edge in tables.graph.edges:
        src, dst = tables.group_of[[edge.src, edge.dst]]
        fan_out[src] += 1
        fan_in[dst] += 1
        conversion[[src, dst]] += edge.conversion_ms
    mean_ms = original[:, COLUMNS["latency_ms"] - 1].mean()
    flow = [np.arange(count) / count, np.log1p(fan_in), np.log1p(fan_out), np.log1p(conversion / (mean_ms or 1))]
    savings = 1 - np.divide(cheapest, original, out=np.ones_like(original), where=original > 0)
    return np.column_stack([operator, shape / 4, _log_share(original), savings, _log_share(losses), *flow])


def _log_share(values: Array) -> Array:
    """Each value against the mean of its column."""
    shares: Array = np.log((values.clip(0) + 1e-30) / (values.clip(0).mean(0) + 1e-30)).clip(-8, 8) / 2
    return shares


def to_dgl(tables: Tables, more_features: Array, unit: float, sizes: Array | None = None) -> Any:
    """Edges follow the data flow, also through widths; then come the interactions. `unit` is a typical loss.

    A node's features are `node_features`, then `more_features`. Its typical loss is `unit` times its size, which is
    1 unless `sizes` says more.
    """
    import torch

    sizes = np.ones(len(tables.own)) if sizes is None else sizes
    pairs, features = _edges(tables, unit * sizes[tables.group_of])
    ends = torch.from_numpy(tables.group_of[np.array(pairs, np.int64).reshape(-1, 2)])
    graph = load_dgl().graph((ends[:, 0].clone(), ends[:, 1].clone()), num_nodes=len(tables.own))
    graph.ndata["features"] = torch.from_numpy(np.column_stack([node_features(tables), more_features])).float()
    graph.ndata["size"] = torch.from_numpy(sizes).float()
    graph.edata["features"] = torch.from_numpy(features).float()
    graph.edata["correlation"] = graph.edata["features"][:, EDGE_FEATURES.index("correlation")].sinh() / 2
    return graph


def _edges(tables: Tables, units: Array) -> tuple[list[tuple[int, int]], Array]:
    """The ends, as nodes of the JSON graph, and the features (edges, EDGE_FEATURES)."""
    graph = tables.graph
    mean_ms = np.mean([table[0, COLUMNS["latency_ms"]] for table in tables.own]) or 1
    edges: list[tuple[tuple[int, int], dict[str, float]]] = []
    for edge in graph.edges:
        between = {name: math.log1p(sum(op in group for op in edge.ops)) for name, group in BETWEEN.items()}
        edges.append(
            ((edge.src, edge.dst), between | {"flow": 1, "conversion": np.log1p(edge.conversion_ms / mean_ms)})
        )
    for index, node in enumerate(graph.nodes):
        edges += [((width, index), {"width": share}) for width, share in node.inputs.items()]
        edges += [((index, width), {"width": share}) for width, share in node.outputs.items()]
        edges += [((width, index), {"width": 1.0}) for width in graph.multiplied_by[index]]
    for pair in graph.interactions:
        edges.append((pair.nodes, _interaction_features(graph, pair, units[list(pair.nodes)])))
    features = np.array([[values.get(name, 0.0) for name in EDGE_FEATURES] for _, values in edges])
    return [ends for ends, _ in edges], features.reshape(-1, len(EDGE_FEATURES))


def _interaction_features(graph: Graph, pair: Interaction, units: Array) -> dict[str, float]:
    """Its mean and size, and the mean over the two nodes' own losses, as a correlation of their errors would be."""
    own = [np.array([option.loss for option in graph.nodes[node].options]) for node in pair.nodes]
    rows, columns = map(_near, own, units)
    unit = math.sqrt(units.prod())
    mean, size = rows @ np.array(pair.loss) @ columns, rows @ np.abs(pair.loss) @ columns
    alone = (rows @ np.sqrt(own[0].clip(0))) * (columns @ np.sqrt(own[1].clip(0)))
    ratios = {"mean": 2 * mean / unit, "size": 2 * size / unit, "correlation": mean / (alone + 1e-6 * unit)}
    return {"interaction": 1} | {name: float(np.arcsinh(x).clip(-4, 4)) for name, x in ratios.items()}


def _near(losses: Array, unit: float) -> Array:
    """Weights that sum to 1 and favour the options of a typical loss. A plain mean would show only the worst ones."""
    ratios = losses.clip(1e-9 * unit) / unit
    weights: Array = np.minimum(ratios, 1 / ratios) ** 2
    return weights / float(weights.sum())
