"""graph.json: reading it, also as people write it by hand, and writing it."""

from __future__ import annotations

import json
import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, ValidateAs

from graphpress.errors import InputError
from graphpress.graph.graph import COSTS, SIDES, WIDTH, Costs, Edge, Graph, Interaction, Node, Option
from graphpress.graph.stray_fields import check_stray_fields
from graphpress.graph.ties import tied_groups
from graphpress.util.json_file import read_as, read_json
from graphpress.util.json_model import TOP, Amount, Stored, Versioned, check_version, validated, wanted, whole_up_to

# Version 2 has ties and interactions, and 3 `multiplies`. A graph is written as the earliest that can hold it.
FORMAT_VERSION = 3
MAX_BYTES, MAX_NODES, MAX_OPTIONS, MAX_EDGES, MAX_AXES = 50_000_000, 20_000, 256, 200_000, 8
MAX_WIDTH_PAIRS = 1024  # of one layer: its input widths times its output widths
MAX_MULTIPLYING, MAX_FACTOR = 8, 1000  # widths whose factors meet in one layer, and each of those
MAX_COMBINATIONS = 30_000_000  # of the options that edges and widths couple; the search tabulates them all
MAX_INTERACTION_CELLS = 5_000_000
# The other columns of episodes.csv and comparison.csv.
NO_COSTS = ("format_version", "graph", "method", "seed", "round", "episode", "fits", "reward", "evaluations", "seconds")
Signed = Annotated[float, Field(gt=-1e30, lt=1e30), wanted("a finite number")]


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e30


class StoredCosts(Stored):
    """Any further field that holds an amount is a cost of the graph's own."""

    model_config = ConfigDict(extra="allow")
    bytes: Amount | None = None
    latency_ms: Amount | None = None
    macs: Amount | None = None
    memory_bytes: Amount | None = None

    def stated(self) -> Costs:
        costs = {key: cost for key in COSTS if (cost := getattr(self, key)) is not None}
        own = (self.model_extra or {}).items()
        return costs | {key: float(cost) for key, cost in own if _is_amount(cost) and key not in NO_COSTS}


class StoredScaling(Stored):
    inputs: StoredCosts | None = None
    outputs: StoredCosts | None = None
    both: StoredCosts | None = None


class StoredOption(StoredCosts):
    name: str
    loss: Amount
    domain: str = "float"
    keep: Annotated[float, Field(ge=0, le=1), wanted("a number from 0 to 1")] = 1.0
    scaling: StoredScaling | None = None
    multiplies: dict[str, dict[str, Amount]] = Field({})


OPTION_FIELDS = frozenset(StoredOption.model_fields)


def _option(stored: StoredOption) -> Option:
    costs, scaling = stored.stated(), {}
    if stored.scaling:
        scaling = {side: part.stated() for side in SIDES if (part := getattr(stored.scaling, side))}
        scaled = {key for part in scaling.values() for key in part if key in COSTS or key in costs}
        if any(sum(part.get(key, 0) for part in scaling.values()) > costs.get(key, 0) * 1.001 for key in scaled):
            raise ValueError("has 'scaling' parts that add up to more than its cost")
    domain = stored.domain.strip().lower() or "float"
    return Option(stored.name, stored.loss, costs, domain, stored.keep, scaling, stored.multiplies)


class StoredNode(Stored):
    model_config = ConfigDict(extra="allow")
    id: str
    op: str = ""
    # Each becomes an Option at once, as a model for every option of a large graph would double the memory.
    options: list[Annotated[Option, ValidateAs(StoredOption, _option)]] = Field(min_length=1, max_length=MAX_OPTIONS)
    shape: list[Annotated[int, whole_up_to(2**40)]] = Field([], max_length=MAX_AXES)
    inputs: dict[str, Amount] = Field({})
    outputs: dict[str, Amount] = Field({})


class StoredEdge(Stored):
    model_config = ConfigDict(extra="allow")
    src: str
    dst: str
    conversion_ms: Amount = 0.0
    ops: list[str] = Field([], max_length=MAX_NODES, fail_fast=True)


class StoredInteraction(Stored):
    model_config = ConfigDict(extra="allow")
    nodes: list[str] = Field(min_length=2, max_length=2)
    loss: list[Annotated[list[Signed], Field(fail_fast=True)]] = Field(fail_fast=True)


class StoredGraph(Versioned):
    model_config = ConfigDict(extra="allow")
    nodes: list[StoredNode] = Field(min_length=1, max_length=MAX_NODES, fail_fast=True)
    edges: list[StoredEdge] = Field([], max_length=MAX_EDGES)
    fixed: StoredCosts = StoredCosts()
    original: StoredCosts = StoredCosts()
    provenance: dict[str, Any] = Field({})
    ties: list[Annotated[list[str], Field(min_length=2, fail_fast=True)]] = Field([], fail_fast=True)
    interactions: list[StoredInteraction] = Field([], max_length=MAX_EDGES, fail_fast=True)


def read_graph(path: Path) -> Graph:
    return graph_from(read_json(path, MAX_BYTES), path)


def graph_from(document: Any, source: Path | str) -> Graph:
    with read_as(source, "graph"):
        check_version(document, FORMAT_VERSION)
        if isinstance(document, dict) and "settings" in document and "nodes" not in document:
            raise InputError("it is a plan, which goes to --plan, with its model as --input")
        stored = validated(StoredGraph, document)
        graph = _graph(stored)
        _check_stray_fields(stored, document["nodes"], graph.costs)
        return graph


def _graph(stored: StoredGraph) -> Graph:
    _unique([node.id for node in stored.nodes], "the node id")
    indices = {node.id: index for index, node in enumerate(stored.nodes)}
    widths = {node.id: indices[node.id] for node in stored.nodes if node.op.strip().lower() == WIDTH.lower()}
    nodes = tuple(_node(node, widths) for node in stored.nodes)
    edges = tuple(_edge(edge, indices, place) for place, edge in enumerate(stored.edges, 1))
    ties = tuple(_indices(tie, indices, f"tie {place}") for place, tie in enumerate(stored.ties, 1))
    pairs = tuple(_interaction(pair, nodes, indices, place) for place, pair in enumerate(stored.interactions, 1))
    graph = Graph(nodes, edges, stored.fixed.stated(), stored.original.stated(), stored.provenance, ties, pairs)
    _check_multiplies(graph)
    _check_combinations(graph)
    tied_groups(graph)
    return graph


def _check_stray_fields(stored: StoredGraph, nodes: list[dict[str, Any]], costs: tuple[str, ...]) -> None:
    """`nodes` are as in the file. Among an option's fields, a number is a cost, whatever its name."""
    known = {*COSTS, *costs}
    check_stray_fields(stored.model_extra or (), TOP, known)
    for what, items in (("edge", stored.edges), ("interaction", stored.interactions)):
        for place, item in enumerate(items, 1):
            check_stray_fields(item.model_extra or (), f"{what} {place}", known)
    for name in ("fixed", "original"):
        amounts = getattr(stored, name).model_extra
        check_stray_fields((key for key in amounts if key not in costs), repr(name), ())
        if wrong := [key for key in costs if not _is_amount(amounts.get(key, 0))]:
            raise InputError(f"{wrong[0]!r} of {name!r} must be a finite number of 0 or more")
    for node, written in zip(stored.nodes, nodes, strict=True):
        check_stray_fields(node.model_extra or (), f"node {node.id!r}", known)
        for option, fields in zip(node.options, written["options"], strict=True):
            if stray := fields.keys() - OPTION_FIELDS - option.costs.keys():
                stated = sorted(key for key in stray if fields[key] is not None)
                check_stray_fields(stated, f"option {option.name!r} of node {node.id!r}", ())


def _unique(names: list[str], what: str) -> None:
    if not all(map(str.strip, names)):
        raise InputError(f"{what} number {[name.strip() for name in names].index('') + 1} is empty")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{what} {repeated[0]!r} appears more than once")


def _check_multiplies(graph: Graph) -> None:
    layers = {node.id: node for node in graph.nodes if node.op != WIDTH}
    multiplying = [(node, option) for node in graph.nodes for option in node.options if option.multiplies]
    for node, option in multiplying:
        what = f"'multiplies' of option {option.name!r} of node {node.id!r}"
        if node.op != WIDTH:
            raise InputError(f"{what} belongs only to a node whose op is {WIDTH!r}")
        for layer, factors in option.multiplies.items():
            if layer not in layers:
                raise InputError(f"{what} names {layer!r}, which is no layer")
            if unknown := factors.keys() - {"loss", *COSTS, *graph.costs}:
                raise InputError(f"{what} has a factor on {min(unknown)!r}, which is neither 'loss' nor a cost")
            if max(factors.values(), default=0) > MAX_FACTOR:
                raise InputError(f"{what} has a factor above {MAX_FACTOR:,}")
    for node, widths in zip(graph.nodes, graph.multiplied_by, strict=True):
        if len(widths) > MAX_MULTIPLYING:
            raise InputError(f"{len(widths)} widths multiply node {node.id!r}, and the limit is {MAX_MULTIPLYING}")


def _kinds_of_option(node: Node, keys: set[str]) -> int:
    """How many differ in these figures."""
    parts = ((x.costs | {"loss": x.loss}, *(x.scaling.get(side, {}) for side in SIDES)) for x in node.options)
    return len({tuple(part.get(key, 0) for part in some for key in keys) for some in parts})


def _check_combinations(graph: Graph) -> None:
    counts = [len(node.options) for node in graph.nodes]
    domains = [len({option.domain for option in node.options}) for node in graph.nodes]
    converting = (edge for edge in graph.edges if edge.conversion_ms)
    total = sum(max(counts[e.src] * domains[e.dst], domains[e.src] * counts[e.dst]) for e in converting)
    for node, multiplying in zip(graph.nodes, graph.multiplied_by, strict=True):
        if (pairs := max(len(node.inputs), 1) * max(len(node.outputs), 1)) > MAX_WIDTH_PAIRS:
            raise InputError(f"node {node.id!r} has {pairs} pairs of widths, and the limit is {MAX_WIDTH_PAIRS}")
        inputs, outputs = (sum(counts[width] for width in side) or 1 for side in (node.inputs, node.outputs))
        combined = inputs * outputs
        total += len(node.options) * combined
        for width, keys in multiplying.items():
            combined *= counts[width]
            total += _kinds_of_option(node, keys) * combined
    cells = sum(len(pair.loss) * len(pair.loss[0]) for pair in graph.interactions)
    room = (1 + len(COSTS)) / (1 + len({*COSTS, *graph.costs}))  # each cost of its own makes every table larger
    if total > (limit := int(room * MAX_COMBINATIONS)):
        raise InputError(f"its edges and widths couple {total:,} combinations of options, and the limit is {limit:,}")
    if cells > (limit := int(room * MAX_INTERACTION_CELLS)):
        raise InputError(f"its interactions have {cells:,} cells, and the limit is {limit:,}")


def _node(node: StoredNode, widths: dict[str, int]) -> Node:
    what = f"node {node.id!r}"
    options = tuple(node.options)
    _unique([option.name for option in options], f"in {what}, the option name")
    sides = []
    for side, shares in (("'inputs'", node.inputs), ("'outputs'", node.outputs)):
        if unknown := [name for name in shares if name not in widths or node.id in widths]:
            raise InputError(
                f"{side} of {what} names {unknown[0]!r}; only a layer can name a node, and its op must be {WIDTH!r}"
            )
        if sum(shares.values()) > 1 + 1e-6:
            raise InputError(f"the shares in {side} of {what} add up to more than 1")
        sides.append({widths[name]: share for name, share in shares.items()})
    return Node(node.id, WIDTH if node.id in widths else node.op.strip(), options, tuple(node.shape), *sides)


def _indices(ids: list[str], indices: dict[str, int], what: str) -> tuple[int, ...]:
    if unknown := [name for name in ids if name not in indices]:
        raise InputError(f"{what} names the node {unknown[0]!r}, which does not exist")
    return tuple(indices[name] for name in ids)


def _edge(edge: StoredEdge, indices: dict[str, int], place: int) -> Edge:
    src, dst = _indices([edge.src, edge.dst], indices, f"edge {place}")
    return Edge(src, dst, edge.conversion_ms, tuple(edge.ops))


def _interaction(pair: StoredInteraction, nodes: tuple[Node, ...], indices: dict[str, int], place: int) -> Interaction:
    what = f"interaction {place}"
    first, second = _indices(pair.nodes, indices, what)
    if first == second:
        raise InputError(f"{what} names {pair.nodes[0]!r} twice; add its loss to that node's options instead")
    rows, columns = len(nodes[first].options), len(nodes[second].options)
    if len(pair.loss) != rows or any(len(row) != columns for row in pair.loss):
        raise InputError(
            f"'loss' of {what} must have {rows} rows, one for each option of {pair.nodes[0]!r}, and in each "
            f"{columns} numbers, one for each option of {pair.nodes[1]!r}"
        )
    return Interaction((first, second), tuple(map(tuple, pair.loss)))


def graph_text(graph: Graph) -> str:
    """One option, edge, tie or interaction a line, so that the file can be read and edited."""

    def block(items: list[str], indent: str) -> str:
        return "[" + ",".join(f"\n{indent}{item}" for item in items) + "]"

    def node_text(node: Node) -> str:
        extras = {"shape": node.shape} | {
            side: {graph.nodes[width].id: share for width, share in shares.items()}
            for side, shares in (("inputs", node.inputs), ("outputs", node.outputs))
        }
        head = json.dumps({"id": node.id, "op": node.op} | {key: value for key, value in extras.items() if value})
        options = list(map(_option_fields, node.options))
        return f'{head[:-1]}, "options": {block(list(map(json.dumps, options)), "    ")}}}'

    ids = [node.id for node in graph.nodes]
    edges = [
        {"src": ids[e.src], "dst": ids[e.dst], "conversion_ms": e.conversion_ms} | ({"ops": e.ops} if e.ops else {})
        for e in graph.edges
    ]
    ties = [[ids[node] for node in tie] for tie in graph.ties]
    interactions = [
        {"nodes": [ids[node] for node in pair.nodes], "loss": [list(map(float, row)) for row in pair.loss]}
        for pair in graph.interactions
    ]
    parts = {
        "format_version": str(3 if any(graph.multiplied_by) else 2 if ties or interactions else 1),
        "provenance": json.dumps(graph.provenance),
        "original": json.dumps(_whole(graph.original)),
        "fixed": json.dumps(_whole(graph.fixed)),
        "nodes": block(list(map(node_text, graph.nodes)), "  "),
        "edges": block(list(map(json.dumps, edges)), "  "),
    }
    for key, items in (("ties", ties), ("interactions", interactions)):
        if items:
            parts[key] = block(list(map(json.dumps, items)), "  ")
    return "{" + ",\n ".join(f'"{key}": {text}' for key, text in parts.items()) + "}\n"


def _option_fields(option: Option) -> dict[str, Any]:
    fields = {"name": option.name, "loss": option.loss, **_whole(option.costs), "domain": option.domain}
    scaling = {side: _whole(costs) for side, costs in option.scaling.items()}
    optional = {"scaling": scaling, "multiplies": option.multiplies}
    return fields | ({"keep": option.keep} if option.keep < 1 else {}) | {key: x for key, x in optional.items() if x}


def _whole(costs: Costs) -> dict[str, float]:
    return {key: int(value) if value == math.floor(value) else value for key, value in costs.items()}
