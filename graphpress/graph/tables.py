"""A graph as arrays, for scoring many plans at once. A plan holds the index of an option for each node."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphpress.graph.graph import COSTS, SIDES, Costs, Edge, Graph, Node
from graphpress.util.arrays import Array

LOSS = 0  # the last axis of a table holds the loss, then COSTS
COLUMNS = {key: 1 + index for index, key in enumerate(COSTS)}
SEEN = 3  # the costs that the agent has features for; memory, the last, it sees together with size


@dataclass(frozen=True)
class Factor:
    """A term of the totals that depends on the options of a few nodes."""

    nodes: tuple[int, ...]
    table: Array  # (options of each node..., 1 + len(COSTS))


class Tables:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.counts = np.array([len(node.options) for node in graph.nodes])
        self.own = [_own_table(node) for node in graph.nodes]
        self.couplings = [_conversion(graph, e) for e in graph.edges if e.conversion_ms and e.src != e.dst]
        self.couplings += [factor for index in range(len(graph.nodes)) for factor in _width_factors(graph, index)]
        self.fixed = np.array([0.0, *(graph.fixed.get(key, 0.0) for key in COSTS)])
        # Per node, each coupling that it is in: the other nodes, and the table with its own axis after theirs.
        self._around: list[list[tuple[list[int], Array]]] = [[] for _ in graph.nodes]
        for factor in self.couplings:
            for axis, node in enumerate(factor.nodes):
                others = [other for other in factor.nodes if other != node]
                self._around[node].append((others, np.ascontiguousarray(np.moveaxis(factor.table, axis, -2))))
        self.factors = [Factor((node,), table) for node, table in enumerate(self.own)] + self.couplings
        self._flatten()
        # What each option costs by itself. A width has no cost of its own, so it gets what it adds to its layers.
        self.alone = list(self.own)
        for width in {index for node in graph.nodes for index in (*node.inputs, *node.outputs)}:
            effects = self.local(width, np.zeros(len(self.own), np.int64))
            self.alone[width] = effects - effects.min(0).clip(max=0)

    def _flatten(self) -> None:
        """All tables in one array, so that `totals` is a single look-up."""
        cells = [factor.table.reshape(-1, len(self.fixed)) for factor in self.factors]
        self._cells, self._starts = np.concatenate(cells), np.cumsum([0, *map(len, cells[:-1])])
        shape = max(len(factor.nodes) for factor in self.factors), len(cells)
        self._members, self._strides = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        for column, factor in enumerate(self.factors):
            for row, node in enumerate(factor.nodes):
                self._members[row, column] = node
                self._strides[row, column] = np.prod(factor.table.shape[row + 1 : -1])

    def totals(self, plans: Array) -> Array:
        """plans: (..., nodes). Returns (..., 1 + len(COSTS))."""
        cells = self._starts + (plans[..., self._members] * self._strides).sum(-2)
        totals: Array = self.fixed + np.ones(len(self._starts)) @ self._cells.take(cells, axis=0)
        return totals

    def local(self, node: int, plans: Array) -> Array:
        """(..., options, 1 + len(COSTS)): all that depends on the node's option, with the others as in `plans`."""
        terms = np.broadcast_to(self.own[node], (*plans.shape[:-1], *self.own[node].shape))
        for others, table in self._around[node]:
            terms = terms + table[tuple(plans[..., other] for other in others)]
        return terms

    def original(self) -> Costs:
        """What a budget given as a fraction is a fraction of."""
        totals = self.totals(np.zeros(len(self.counts), np.int64))
        return {key: self.graph.original.get(key, float(totals[COLUMNS[key]])) for key in self.graph.costs}


def _own_table(node: Node) -> Array:
    return np.array([[option.loss, *(option.costs.get(key, 0.0) for key in COSTS)] for option in node.options])


def _conversion(graph: Graph, edge: Edge) -> Factor:
    sources, targets = (np.array([o.domain for o in graph.nodes[end].options]) for end in (edge.src, edge.dst))
    table = np.zeros((len(sources), len(targets), 1 + len(COSTS)))
    table[..., COLUMNS["latency_ms"]] = edge.conversion_ms * (sources[:, None] != targets)
    return Factor((edge.src, edge.dst), table)


def _width_factors(graph: Graph, layer: int) -> list[Factor]:
    """With shares i and o of the inputs and outputs removed, a cost falls by inputs*i + outputs*o + both*(i + o - i*o).

    i and o are sums over widths, so that is one term per width and one per pair of an input and an output width.
    """
    node = graph.nodes[layer]
    if not (node.inputs or node.outputs):
        return []
    inputs, outputs, both = (
        np.array([[0.0, *(option.scaling.get(side, {}).get(key, 0.0) for key in COSTS)] for option in node.options])
        for side in SIDES
    )
    terms = [([a, b], both * (p * q)) for a, p in node.inputs.items() for b, q in node.outputs.items() if both.any()]
    terms += [([a], -(inputs + both) * p) for a, p in node.inputs.items()]
    terms += [([b], -(outputs + both) * q) for b, q in node.outputs.items()]
    tables: dict[tuple[int, ...], Array] = {}
    for widths, amounts in terms:
        # Fewer, larger tables are quicker to look up, so a term joins any table that has all its widths.
        key = next((key for key in tables if set(widths) <= set(key)), tuple(sorted(set(widths))))
        term = amounts.reshape(len(amounts), *[1] * len(key), -1)
        for width in widths:
            removed = 1 - np.array([option.keep for option in graph.nodes[width].options])
            term = term * removed.reshape(1, *(-1 if other == width else 1 for other in key), 1)
        tables[key] = tables.get(key, 0) + term
    return [Factor((layer, *key), table) for key, table in tables.items()]
