"""A graph as arrays, for scoring many plans at once. A plan holds the index of an option for each node.

The nodes of a tie are one node here, so no plan can break it. Without ties, nodes and options are the graph's own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from graphpress.graph.elimination import Schedule, plan_elimination
from graphpress.graph.factors import LOSS, Factor, couplings_of, dense_factor
from graphpress.graph.graph import COSTS, Costs, Graph
from graphpress.graph.ties import tied_groups
from graphpress.util.arrays import Array

__all__ = ["COLUMNS", "LOSS", "SEEN", "Factor", "Tables"]

COLUMNS = {key: 1 + index for index, key in enumerate(COSTS)}  # a graph's own costs follow these
SEEN = 3  # the costs that the agent has features for; memory, the last, it sees together with size
FEW_NUMBERS = 40_000  # that are quicker to gather and sum than to take from a sparse product


class _Sum:
    """The sum of some tables, each at the cell that a plan's options select."""

    def __init__(self, factors: Sequence[Factor], cell_shape: tuple[int, ...]) -> None:
        """The tables' last axes are `cell_shape`, and those before them belong to the factors' nodes."""
        self._shape, size = cell_shape, math.prod(cell_shape)
        cells = [factor.table.reshape(-1, size) for factor in factors]
        self._cells = np.concatenate([np.empty((0, size)), *cells])
        self._starts = np.cumsum([0, *map(len, cells)])[:-1]
        shape = max((len(factor.nodes) for factor in factors), default=1), len(factors)
        self._members, self._strides, self._firsts = np.zeros((3, *shape), np.int64)
        classes, firsts, length = [np.zeros(0, np.int64)], dict[bytes, int](), 0
        for column, factor in enumerate(factors):
            for row, (node, of_option) in enumerate(zip(factor.nodes, factor.classes, strict=True)):
                if (key := of_option.tobytes()) not in firsts:
                    firsts[key], length = length, length + len(of_option)
                    classes.append(of_option)
                self._members[row, column], self._firsts[row, column] = node, firsts[key]
                self._strides[row, column] = math.prod(factor.table.shape[row + 1 : len(factor.nodes)])
            # A row that this factor does not use reads its first node again, with a stride of 0.
            self._members[len(factor.nodes) :, column] = factor.nodes[0]
            self._firsts[len(factor.nodes) :, column] = self._firsts[0, column]
        self._classes = np.concatenate(classes)

    def __call__(self, plans: Array) -> Array:
        """plans: (..., nodes). Returns (..., *cell_shape)."""
        classes = self._classes.take(self._firsts + plans[..., self._members])
        cells, terms = self._starts + (classes * self._strides).sum(-2), len(self._starts)
        if cells.size * self._cells.shape[1] <= FEW_NUMBERS:
            sums = np.ones(terms) @ self._cells.take(cells, axis=0)
        else:
            parts = np.ones(cells.size), cells.ravel(), np.arange(0, cells.size + 1, terms)
            sums = sparse.csr_array(parts, (cells.size // terms, len(self._cells))) @ self._cells
        summed: Array = sums.reshape(*plans.shape[:-1], *self._shape)
        return summed


class Tables:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.groups = graph, tied_groups(graph)
        self.columns = {key: 1 + index for index, key in enumerate(dict.fromkeys([*COSTS, *graph.costs]))}
        self.counts = np.array([len(group.names) for group in self.groups])
        self.fixed = np.array([0.0, *(graph.fixed.get(key, 0.0) for key in self.columns)])
        self.own = [
            np.array([[option.loss, *(option.costs.get(key, 0.0) for key in self.columns)] for option in node.options])
            for node in graph.nodes
        ]
        self.couplings = couplings_of(graph, self.own, self.columns)
        firsts = [table[0] for table in self.own] + [x.table[tuple(c[0] for c in x.classes)] for x in self.couplings]
        self._uncompressed = self.fixed + np.sum(firsts, 0)  # which a tie may rule out
        # Per node of the graph: its node here, and its own index of each of that node's options.
        self.group_of, self._menus = np.arange(len(graph.nodes)), [np.arange(len(table)) for table in self.own]
        if graph.ties:
            self._join_ties()
        self.factors = [dense_factor((node,), table) for node, table in enumerate(self.own)] + self.couplings
        self._total = _Sum(self.factors, self.fixed.shape)

    def _join_ties(self) -> None:
        for index, group in enumerate(self.groups):
            for member in group.members:
                by_name = {option.name: n for n, option in enumerate(self.graph.nodes[member].options)}
                self.group_of[member], self._menus[member] = index, np.array([by_name[x] for x in group.names])
        self.own = [np.sum([self.own[m][self._menus[m]] for m in group.members], 0) for group in self.groups]
        factors = [
            factor.regrouped([int(self.group_of[n]) for n in factor.nodes], [self._menus[n] for n in factor.nodes])
            for factor in self.couplings
        ]
        self.couplings = [factor for factor in factors if len(factor.nodes) > 1]
        for factor in factors:
            if len(factor.nodes) == 1:
                self.own[factor.nodes[0]] += factor.by_option()

    @cached_property
    def _around(self) -> list[list[tuple[_Sum, Array | slice]]]:
        """Per node, its couplings as tables over the other nodes, with all its own options in each cell.

        A large table has only their classes there, and comes with the class of each option.
        """
        around: list[dict[tuple[int, ...], list[Factor]]] = [defaultdict(list) for _ in self.own]
        for factor in self.couplings:
            for axis, node in enumerate(factor.nodes):
                others, classes = (items[:axis] + items[axis + 1 :] for items in (factor.nodes, factor.classes))
                table = np.moveaxis(factor.table, axis, -2)
                own = factor.classes[axis]
                if np.array_equal(own, np.arange(table.shape[-2])):
                    own = own[:0]
                elif table[..., 0, :].size * len(own) <= FEW_NUMBERS:
                    table, own = table[..., own, :], own[:0]
                around[node][table.shape[-2], *own.tolist()].append(Factor(others, classes, table))  # type: ignore[arg-type]
        return [
            [(_Sum(x, (count, len(self.fixed))), np.array(own) if own else slice(None)) for (count, *own), x in some]
            for some in map(dict.items, around)
        ]

    @cached_property
    def elimination(self) -> Schedule | None:
        return plan_elimination(self.factors, self.counts)

    @cached_property
    def neighbours(self) -> list[list[int]]:
        """Per node, the others that share a coupling with it."""
        found: list[set[int]] = [set() for _ in self.own]
        for factor in self.couplings:
            for node in factor.nodes:
                found[node].update(factor.nodes)
        return [sorted(others - {node}) for node, others in enumerate(found)]

    @cached_property
    def widths(self) -> list[int]:
        layers = zip(self.graph.nodes, self.graph.multiplied_by, strict=True)
        return sorted({int(self.group_of[n]) for node, more in layers for n in (*node.inputs, *node.outputs, *more)})

    @cached_property
    def alone(self) -> list[Array]:
        """What each option costs by itself. A width has no cost of its own, so it gets what it adds to its layers."""
        alone = list(self.own)
        for width in self.widths:
            effects = self.local(width, np.zeros(len(self.own), np.int64))
            alone[width] = effects - effects.min(0).clip(max=0)
        return alone

    @cached_property
    def domains(self) -> list[Array]:
        """Per node, that of each option; of a tie, its first member's."""
        firsts = (group.members[0] for group in self.groups)
        return [np.array([option.domain for option in self.graph.nodes[m].options])[self._menus[m]] for m in firsts]

    def totals(self, plans: Array) -> Array:
        """plans: (..., nodes). Returns (..., columns)."""
        totals: Array = self.fixed + self._total(plans)
        return totals

    def local(self, node: int, plans: Array) -> Array:
        """(..., options, columns): all that depends on the node's option, with the others as in `plans`."""
        local = self.own[node]
        if not self._around[node]:
            return np.broadcast_to(local, (*plans.shape[:-1], *local.shape))
        for summed, classes in self._around[node]:
            local = local + summed(plans)[..., classes, :]
        return local

    def costs(self, totals: Array) -> Costs:
        """One row of `totals`, by name."""
        return {key: float(totals[self.columns[key]]) for key in self.graph.costs}

    def original(self) -> Costs:
        """What a budget given as a fraction is a fraction of."""
        return {key: self.graph.original.get(key, cost) for key, cost in self.costs(self._uncompressed).items()}

    def untied(self, plans: Array) -> Array:
        """(..., nodes of the graph): the index of the option of each."""
        if not self.graph.ties:
            return plans
        return np.stack([menu[plans[..., node]] for node, menu in zip(self.group_of, self._menus, strict=True)], -1)

    def settings(self, plan: Array) -> dict[str, str]:
        """For each node of the graph, by id, the name of its option."""
        pairs = zip(self.graph.nodes, self.untied(plan), strict=True)
        return {node.id: node.options[option].name for node, option in pairs}

    def restricted(self, menus: Sequence[Sequence[int]]) -> Tables:
        """With only these options of each node."""
        pairs = zip(self.group_of.tolist(), self._menus, strict=True)
        return Tables(self.graph.restricted([menu[list(menus[node])].tolist() for node, menu in pairs]))
