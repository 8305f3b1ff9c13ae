"""Laying a data flow out in columns, each of which can be drawn by itself, so that they wrap like words in a line."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

MAX_STACKED = 5  # nodes in a column
MAX_PASSING = 40  # outputs on their way past a column


@dataclass(frozen=True)
class Column:
    nodes: list[int]  # from the top
    passing: list[int]  # below them, the earlier nodes whose outputs a later column reads


@dataclass(frozen=True)
class Layout:
    columns: list[Column]
    sources: list[list[int]]  # per node; each is a node of the column before, or passes that column
    hidden: int  # edges that close a cycle, or found no room


def lay_out(count: int, edges: Iterable[tuple[int, int]]) -> Layout:
    distinct = sorted(set(edges))
    places = _places(count, distinct)
    sources: list[list[int]] = [[] for _ in range(count)]
    last_read: dict[int, int] = {}
    for source, target in distinct:
        sources[target].append(source)
        last_read[source] = max(last_read.get(source, 0), places[target])
    members: list[list[int]] = [[] for _ in range(max(places, default=-1) + 1)]
    for node, place in enumerate(places):
        members[place].append(node)

    columns, before = [], dict[int, int]()  # the rows of the column before
    for place, nodes in enumerate(members):
        for node in nodes:
            sources[node] = [source for source in sources[node] if source in before]
        nodes.sort(key=lambda node: min((before[source] for source in sources[node]), default=len(before)))
        columns.append(Column(nodes, [node for node in before if last_read.get(node, 0) > place][:MAX_PASSING]))
        before = {node: row for row, node in enumerate(nodes + columns[-1].passing)}
    return Layout(columns, sources, len(distinct) - sum(map(len, sources)))


def _places(count: int, edges: list[tuple[int, int]]) -> list[int]:
    """Each node's column: the first with room after all its sources. A cycle is entered at its first node."""
    followers: list[list[int]] = [[] for _ in range(count)]
    waiting, earliest, places = [0] * count, [0] * count, [-1] * count
    for source, target in edges:
        if source != target:
            followers[source].append(target)
            waiting[target] += 1
    ready, filled = [node for node in range(count) if not waiting[node]], Counter[int]()
    unplaced, first_open = (node for node in range(count) if places[node] < 0), 0
    for _ in range(count):
        node = heapq.heappop(ready) if ready else next(unplaced)
        # A node without sources, such as a table of positions, stands where the flow has got to.
        place = earliest[node] or first_open
        while filled[place] == MAX_STACKED:
            place += 1
        places[node], first_open = place, max(first_open, place)
        filled[place] += 1
        for follower in followers[node]:
            earliest[follower] = max(earliest[follower], place + 1)
            waiting[follower] -= 1
            if not waiting[follower] and places[follower] < 0:
                heapq.heappush(ready, follower)
    return places
