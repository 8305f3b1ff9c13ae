"""The terms of a plan's totals that depend on several nodes: conversions, widths and interactions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphpress.graph.graph import SIDES, Graph
from graphpress.util.arrays import Array

LOSS = 0  # the last axis of a table holds the loss, then the costs


@dataclass(frozen=True)
class Factor:
    """Options that a term cannot tell apart share a class, so a conversion needs only a cell per pair of domains."""

    nodes: tuple[int, ...]
    classes: tuple[Array, ...]  # per node, the class of each of its options
    table: Array  # (classes of each node..., columns)

    def by_option(self) -> Array:
        """(options of each node..., columns)."""
        table: Array = self.table[np.ix_(*self.classes)]
        return table

    def regrouped(self, nodes: Sequence[int], menus: Sequence[Array]) -> Factor:
        """Over other nodes: option n of `nodes[axis]` is the old option `menus[axis][n]`. A node may come twice."""
        classes = [of_option[menu] for of_option, menu in zip(self.classes, menus, strict=True)]
        distinct = list(dict.fromkeys(nodes))
        if len(distinct) == len(nodes):
            return Factor(tuple(nodes), tuple(classes), self.table)
        shapes = ([-1 if other == node else 1 for other in distinct] for node in nodes)
        cells = tuple(of_option.reshape(shape) for of_option, shape in zip(classes, shapes, strict=True))
        return dense_factor(tuple(distinct), self.table[cells])


def dense_factor(nodes: tuple[int, ...], table: Array) -> Factor:
    return Factor(nodes, tuple(map(np.arange, table.shape[:-1])), table)


def couplings_of(graph: Graph, own: list[Array], columns: dict[str, int]) -> list[Factor]:
    """`own` is each node's table by itself."""
    widths: list[Factor] = []
    for layer, table in enumerate(own):
        factors = _width_factors(graph, layer, columns)
        widths += factors
        for factor in [dense_factor((layer,), table), *factors] if graph.multiplied_by[layer] else ():
            widths += _multiplied(graph, factor, columns)
    return [*_conversions(graph, columns), *widths, *_interactions(graph, columns)]


def _conversions(graph: Graph, columns: dict[str, int]) -> Iterator[Factor]:
    edges = [edge for edge in graph.edges if edge.conversion_ms and edge.src != edge.dst]
    domains = {
        end: np.unique([option.domain for option in graph.nodes[end].options], return_inverse=True)
        for end in {end for edge in edges for end in (edge.src, edge.dst)}
    }
    for edge in edges:
        (sources, of_source), (targets, of_target) = domains[edge.src], domains[edge.dst]
        table = np.zeros((len(sources), len(targets), 1 + len(columns)))
        table[..., columns["latency_ms"]] = edge.conversion_ms * (sources[:, None] != targets)
        yield Factor((edge.src, edge.dst), (of_source, of_target), table)


def _interactions(graph: Graph, columns: dict[str, int]) -> Iterator[Factor]:
    for interaction in graph.interactions:
        table = np.zeros((len(interaction.loss), len(interaction.loss[0]), 1 + len(columns)))
        table[..., LOSS] = interaction.loss
        yield dense_factor(interaction.nodes, table)


def _multiplied(graph: Graph, term: Factor, columns: dict[str, int]) -> Iterator[Factor]:
    """What the widths' factors a, b, ... add to a dense term t of a layer: t * (a - 1), then t * a * (b - 1), ...

    A factor on the time alone cannot tell apart options of one kernel, so its table has far fewer rows than t.
    """
    layer, keys = graph.nodes[term.nodes[0]].id, ("loss", *columns)
    nodes, classes, product = term.nodes, term.classes[1:], np.ones(len(keys))
    for width in graph.multiplied_by[term.nodes[0]]:
        stated = [option.multiplies.get(layer, {}) for option in graph.nodes[width].options]
        factors, of_option = _distinct(np.array([[some.get(key, 1.0) for key in keys] for some in stated]))
        rows, of_row = _distinct(term.table * (factors != 1).any(0))
        change, product = product[..., None, :] * (factors - 1), product[..., None, :] * factors
        nodes, classes = (*nodes, width), (*classes, of_option)
        table = rows.reshape(*rows.shape[:-1], *[1] * (change.ndim - 1), -1) * change
        if table.any():
            factor = Factor(nodes, (of_row, *classes), table)
            yield factor.regrouped(nodes, [np.arange(len(x)) for x in factor.classes])  # a width may come twice


def _distinct(table: Array) -> tuple[Array, Array]:
    """Its different rows in their order, and which of them each row is."""
    seen: dict[bytes, int] = {}
    classes = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in table])
    return table[np.unique(classes, return_index=True)[1]], classes


def _width_factors(graph: Graph, layer: int, columns: dict[str, int]) -> list[Factor]:
    """With shares i and o of the inputs and outputs removed, a cost falls by inputs*i + outputs*o + both*(i + o - i*o).

    i and o are sums over widths, so that is one term per width and one per pair of an input and an output width.
    """
    node = graph.nodes[layer]
    if not (node.inputs or node.outputs):
        return []
    inputs, outputs, both = (
        np.array([[0.0, *(option.scaling.get(side, {}).get(key, 0.0) for key in columns)] for option in node.options])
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
    return [dense_factor((layer, *key), table) for key, table in tables.items()]
