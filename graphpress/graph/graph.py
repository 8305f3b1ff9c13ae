"""The profiled problem: a loss and costs for each option of each node, and what neighbours add to them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

MEMORY = "memory_bytes"  # of the weights, once the model is loaded
COSTS = ("bytes", "latency_ms", "macs", MEMORY)  # a JSON graph may state more, under names of its own
SIDES = ("inputs", "outputs", "both")
WIDTH = "Width"  # the op of a node that is no layer, but shrinks some: coupled channels, a resolution or a block
Costs = dict[str, float]


@dataclass(frozen=True)
class Option:
    name: str
    loss: float
    costs: Costs
    domain: str = "float"
    keep: float = 1.0  # of a width: the share of its channels that stay
    # Of a layer, by SIDES: the part of `costs` that is proportional to the share kept of its inputs, of its outputs,
    # or to the product of both.
    scaling: dict[str, Costs] = field(default_factory=dict)
    # Of a width, by the id of a layer: the factors on that layer's costs, and on its "loss". Those left out are 1.
    multiplies: dict[str, dict[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Node:
    id: str
    op: str
    options: tuple[Option, ...]  # the first is the uncompressed one
    shape: tuple[int, ...] = ()  # of the weight, output channels first
    inputs: dict[int, float] = field(default_factory=dict)  # per width node, its share of the layer's input channels
    outputs: dict[int, float] = field(default_factory=dict)

    @property
    def multiplies(self) -> bool:
        """Whether it is a width of positions or of a whole block, and not of channels."""
        return any(option.multiplies for option in self.options)


@dataclass(frozen=True)
class Edge:
    src: int
    dst: int
    conversion_ms: float = 0.0  # paid when the domains of the two ends differ
    ops: tuple[str, ...] = ()  # the operators that lie between the two layers


@dataclass(frozen=True)
class Interaction:
    """A loss that two nodes cause only together."""

    nodes: tuple[int, int]
    loss: Sequence[Sequence[float]]  # a row for each option of the first, a column for each of the second; any sign

    def restricted(self, menus: Sequence[Sequence[int]]) -> Interaction:
        rows, columns = (menus[node] for node in self.nodes)
        return replace(self, loss=tuple(tuple(self.loss[row][column] for column in columns) for row in rows))


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...]
    fixed: Costs = field(default_factory=dict)  # what no option changes
    original: Costs = field(default_factory=dict)  # measured on the user's file, where the first options' sum differs
    provenance: dict[str, Any] = field(default_factory=dict)
    ties: tuple[tuple[int, ...], ...] = ()  # the nodes of each take the option of the same name
    interactions: tuple[Interaction, ...] = ()

    @cached_property
    def costs(self) -> tuple[str, ...]:
        """The costs that every option states: some of COSTS, then the graph's own."""
        keys = dict.fromkeys([*COSTS, *sorted(self.nodes[0].options[0].costs)]) if self.nodes else COSTS
        return tuple(key for key in keys if all(key in o.costs for node in self.nodes for o in node.options))

    @cached_property
    def multiplied_by(self) -> list[dict[int, set[str]]]:
        """Per layer, the widths that multiply some of its figures, and which. Those that multiply most go first."""
        found: dict[str, dict[int, set[str]]] = {node.id: {} for node in self.nodes}
        for width, node in enumerate(self.nodes):
            for layer, factors in (item for option in node.options for item in option.multiplies.items()):
                found[layer].setdefault(width, set()).update(factors)
        return [dict(sorted(found[node.id].items(), key=lambda item: -len(item[1]))) for node in self.nodes]

    def restricted(self, menus: Sequence[Sequence[int]]) -> Graph:
        """With only these options of each node."""
        pairs = zip(self.nodes, menus, strict=True)
        nodes = tuple(replace(node, options=tuple(node.options[index] for index in menu)) for node, menu in pairs)
        return replace(self, nodes=nodes, interactions=tuple(x.restricted(menus) for x in self.interactions))

    def slowed(self, factor: float) -> Graph:
        """With every latency multiplied by `factor`."""

        def scaled(costs: Costs) -> Costs:
            return {key: float(f"{x * factor:.6g}") if key == "latency_ms" else x for key, x in costs.items()}

        def option(old: Option) -> Option:
            return replace(old, costs=scaled(old.costs), scaling={side: scaled(x) for side, x in old.scaling.items()})

        nodes = tuple(replace(node, options=tuple(map(option, node.options))) for node in self.nodes)
        edges = tuple(replace(e, conversion_ms=float(f"{e.conversion_ms * factor:.6g}")) for e in self.edges)
        return replace(self, nodes=nodes, edges=edges, fixed=scaled(self.fixed), original=scaled(self.original))

    def multipliers(self, index: int, plan: Sequence[int]) -> dict[str, float]:
        """By SIDES, the share of a layer that the plan's widths leave."""
        inputs, outputs = (
            1 - sum(share * (1 - self.nodes[width].options[plan[width]].keep) for width, share in side.items())
            for side in (self.nodes[index].inputs, self.nodes[index].outputs)
        )
        return dict(zip(SIDES, (inputs, outputs, inputs * outputs), strict=True))

    def factor(self, index: int, plan: Sequence[int], key: str) -> float:
        """What the plan's widths multiply a layer's cost, or its "loss", by."""
        chosen = (self.nodes[width].options[plan[width]] for width in self.multiplied_by[index])
        return math.prod(option.multiplies.get(self.nodes[index].id, {}).get(key, 1.0) for option in chosen)

    def costs_of(self, index: int, plan: Sequence[int]) -> Costs:
        """Of one node, at the plan's widths."""
        option, left = self.nodes[index].options[plan[index]], self.multipliers(index, plan)
        parts = option.scaling.items()
        costs = {key: x - sum(p.get(key, 0) * (1 - left[side]) for side, p in parts) for key, x in option.costs.items()}
        return {key: x * self.factor(index, plan, key) for key, x in costs.items()}
