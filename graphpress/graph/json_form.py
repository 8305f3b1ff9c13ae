"""graph.json: reading it, also as people write it by hand, and writing it."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from graphpress.errors import InputError
from graphpress.graph.graph import COSTS, SIDES, WIDTH, Costs, Edge, Graph, Node, Option

FORMAT_VERSION = 1
MAX_BYTES, MAX_NODES, MAX_OPTIONS = 200_000_000, 20_000, 256
Kind = TypeVar("Kind")
KIND_NAMES = {dict: "an object", list: "a list", str: "a string"}


def looks_like_json(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(4096)
    return head.decode(json.detect_encoding(head), errors="ignore").lstrip().startswith(("{", "["))


def read_graph(path: Path) -> Graph:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_BYTES // 10**6} MB, the limit for a JSON graph. Offer fewer options."
        )
    try:
        document = json.loads(path.read_bytes())  # from bytes, json accepts a byte order mark and UTF-16
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Mend it at that place.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Save it as plain UTF-8 JSON.") from error
    try:
        return _graph(document)
    except InputError as error:
        raise InputError(
            f"{path} is not a usable graph: {error}. The format is described in docs/formats.md."
        ) from None


def _expect(value: object, kind: type[Kind], what: str) -> Kind:
    if not isinstance(value, kind):
        raise InputError(f"{what} {'is missing' if value is None else f'must be {KIND_NAMES[kind]}'}")
    return value


def _number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e30:
        found = "is missing" if value is None else f"must be a finite number of 0 or more, not {json.dumps(value)[:40]}"
        raise InputError(f"{what} {found}")
    return float(value)


def _fields(value: object, known: tuple[str, ...], what: str) -> dict[str, Any]:
    """Other fields are allowed, but one that differs from ours only in case or spaces would be lost in silence."""
    fields = _expect(value, dict, what)
    for key in fields:
        if key not in known and key.strip().lower() in known:
            raise InputError(f"{what} has the field {key!r}, which must be spelled {key.strip().lower()!r}")
    return fields


def _costs(fields: dict[str, Any], what: str) -> Costs:
    return {key: _number(fields[key], f"{key!r} of {what}") for key in COSTS if key in fields}


def _unique(names: list[str], what: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{what} {repeated[0]!r} appears more than once")


def _graph(document: object) -> Graph:
    top = _fields(document, ("format_version", "nodes", "edges", "fixed", "original", "provenance"), "the top level")
    if _number(top.get("format_version", 1), "'format_version'") > FORMAT_VERSION:
        raise InputError(f"it has format version {top['format_version']}, which needs a newer graphpress")
    items = _expect(top.get("nodes"), list, "'nodes'")
    if not 0 < len(items) <= MAX_NODES:
        raise InputError(f"it has {len(items)} nodes, and must have 1 to {MAX_NODES}")
    nodes = tuple(_node(item, f"node {number}") for number, item in enumerate(items, 1))
    _unique([node.id for node in nodes], "the node id")
    indices = {node.id: index for index, node in enumerate(nodes)}
    widths = {node.id: indices[node.id] for node in nodes if node.op == WIDTH}
    nodes = tuple(_with_widths(node, item, widths) for node, item in zip(nodes, items, strict=True))
    links = _expect(top.get("edges", []), list, "'edges'")
    edges = tuple(_edge(item, indices, f"edge {number}") for number, item in enumerate(links, 1))
    fixed, original = (_costs(_fields(top.get(key, {}), COSTS, repr(key)), repr(key)) for key in ("fixed", "original"))
    return Graph(nodes, edges, fixed, original, _expect(top.get("provenance", {}), dict, "'provenance'"))


def _node(item: object, what: str) -> Node:
    fields = _fields(item, ("id", "op", "options", "shape", "inputs", "outputs"), what)
    identity = _expect(fields.get("id"), str, f"'id' of {what}")
    what = f"node {identity!r}"
    items = _expect(fields.get("options"), list, f"'options' of {what}")
    if not 0 < len(items) <= MAX_OPTIONS:
        raise InputError(f"{what} has {len(items)} options, and must have 1 to {MAX_OPTIONS}")
    options = tuple(_option(option, f"option {number} of {what}") for number, option in enumerate(items, 1))
    _unique([option.name for option in options], f"in {what}, the option")
    sizes = _expect(fields.get("shape", []), list, f"'shape' of {what}")
    shape = tuple(int(_number(size, f"'shape' of {what}")) for size in sizes)
    return Node(identity, _expect(fields.get("op", ""), str, f"'op' of {what}"), options, shape)


def _with_widths(node: Node, fields: dict[str, Any], widths: dict[str, int]) -> Node:
    sides = []
    for side in ("inputs", "outputs"):
        what = f"{side!r} of node {node.id!r}"
        shares = _expect(fields.get(side, {}), dict, what)
        if unknown := [name for name in shares if name not in widths or node.op == WIDTH]:
            raise InputError(f"{what} names {unknown[0]!r}; only a layer can name a node, and its op must be {WIDTH!r}")
        sides.append({widths[name]: _number(share, what) for name, share in shares.items()})
        if sum(sides[-1].values()) > 1 + 1e-6:
            raise InputError(f"the shares in {what} add up to more than 1")
    return replace(node, inputs=sides[0], outputs=sides[1])


def _option(item: object, what: str) -> Option:
    fields = _fields(item, ("name", "loss", "domain", "keep", "scaling", *COSTS), what)
    name, loss = _expect(fields.get("name"), str, f"'name' of {what}"), _number(fields.get("loss"), f"'loss' of {what}")
    costs, keep = _costs(fields, what), _number(fields.get("keep", 1), f"'keep' of {what}")
    parts, where = _fields(fields.get("scaling", {}), SIDES, f"'scaling' of {what}"), f"'scaling' of {what}"
    scaling = {side: _costs(_fields(parts[side], COSTS, where), where) for side in SIDES if side in parts}
    if keep > 1 or any(sum(p.get(key, 0) for p in scaling.values()) > costs.get(key, 0) * 1.001 for key in COSTS):
        raise InputError(f"{what} has a 'keep' above 1, or 'scaling' parts that add up to more than its cost")
    return Option(name, loss, costs, _expect(fields.get("domain", "float"), str, f"'domain' of {what}"), keep, scaling)


def _edge(item: object, indices: dict[str, int], what: str) -> Edge:
    fields = _fields(item, ("src", "dst", "conversion_ms"), what)
    ends = [_expect(fields.get(key), str, f"{key!r} of {what}") for key in ("src", "dst")]
    if unknown := [end for end in ends if end not in indices]:
        raise InputError(f"{what} names the node {unknown[0]!r}, which does not exist")
    conversion_ms = _number(fields.get("conversion_ms", 0), f"'conversion_ms' of {what}")
    return Edge(indices[ends[0]], indices[ends[1]], conversion_ms)


def graph_text(graph: Graph) -> str:
    """One option or edge a line, so that the file can be read and edited."""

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
    edges = [{"src": ids[e.src], "dst": ids[e.dst], "conversion_ms": e.conversion_ms} for e in graph.edges]
    parts = {
        "format_version": str(FORMAT_VERSION),
        "provenance": json.dumps(graph.provenance),
        "original": json.dumps(_whole(graph.original)),
        "fixed": json.dumps(_whole(graph.fixed)),
        "nodes": block(list(map(node_text, graph.nodes)), "  "),
        "edges": block(list(map(json.dumps, edges)), "  "),
    }
    return "{" + ",\n ".join(f'"{key}": {text}' for key, text in parts.items()) + "}\n"


def _option_fields(option: Option) -> dict[str, Any]:
    fields = {"name": option.name, "loss": option.loss, **_whole(option.costs), "domain": option.domain}
    scaling = {side: _whole(costs) for side, costs in option.scaling.items()}
    return fields | ({"keep": option.keep} if option.keep < 1 else {}) | ({"scaling": scaling} if scaling else {})


def _whole(costs: Costs) -> dict[str, float]:
    return {key: int(value) if value == math.floor(value) else value for key, value in costs.items()}
