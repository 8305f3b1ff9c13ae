"""--set and --keep on a JSON graph: a pinned node loses its other options."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from graphpress.errors import InputError
from graphpress.graph.graph import WIDTH, Graph, Node
from graphpress.graph.setting_name import read_keep
from graphpress.graph.tables import Tables
from graphpress.graph.ties import tied_groups
from graphpress.profiling.options import Pin


def pinned(graph: Graph, pins: Sequence[Pin]) -> Graph:
    """A later pin overrides an earlier one. A budget given as a fraction still refers to the unpinned original."""
    if not pins:
        return graph
    chosen: dict[int, int] = {}
    for pin in pins:
        matched = _matches(graph, pin.pattern)
        chosen |= _kept(graph, matched) if pin.setting is None else _set(graph, matched, pin.setting)
    menus = [[chosen[n]] if n in chosen else range(len(node.options)) for n, node in enumerate(graph.nodes)]
    graph = replace(graph.restricted(menus), original=Tables(graph).original())
    try:
        tied_groups(graph)
    except InputError as error:
        raise InputError(f"With --set and --keep, {error}. Pin its nodes alike, or only one of them.") from None
    return graph


def _matches(graph: Graph, pattern: str) -> list[int]:
    ids = [node.id for node in graph.nodes]
    if pattern in ids:
        return [ids.index(pattern)]
    if found := [index for index, name in enumerate(ids) if fnmatchcase(name, pattern)]:
        return found
    raise InputError(
        f"The graph has no node that matches {pattern!r}. Its nodes have ids such as "
        f"{', '.join(map(repr, ids[:2]))}. * matches any text."
    )


def _kept(graph: Graph, matched: list[int]) -> dict[int, int]:
    """A layer stays as it is only if its widths stay whole."""
    widths = [width for index in matched for width in (*graph.nodes[index].inputs, *graph.nodes[index].outputs)]
    return dict.fromkeys([*matched, *widths], 0)


def _set(graph: Graph, matched: list[int], setting: str) -> dict[int, int]:
    """A pattern that matches both layers and widths means those of the two that know the setting."""
    options = {index: _option(graph.nodes[index], setting) for index in matched}
    kinds = {graph.nodes[index].op == WIDTH for index, option in options.items() if option is not None}
    chosen = {}
    for index, option in options.items():
        node = graph.nodes[index]
        if option is not None:
            chosen[index] = option
        elif not kinds or (node.op == WIDTH) in kinds:
            names = ", ".join(option.name for option in node.options[:12])
            more = ", ..." if len(node.options) > 12 else ""
            raise InputError(
                f"{node.id!r} has no option {setting!r}. Choose from {names}{more}, or narrow the pattern."
            )
    return chosen


def _option(node: Node, setting: str) -> int | None:
    """`setting` is in lower case. As on a model, keep50% is the width's option that comes closest."""
    named = [index for index, option in enumerate(node.options) if option.name.strip().lower() == setting]
    if len(named) > 1:
        raise InputError(f"{node.id!r} has options that differ from {setting!r} only in letter case. Rename one.")
    if named:
        return named[0]
    units, in_per_cent = read_keep(setting) or (0, False)
    if node.op != WIDTH or node.multiplies or not in_per_cent or not 0 < units <= 100:
        return None
    return min(range(len(node.options)), key=lambda index: abs(node.options[index].keep - units / 100))
