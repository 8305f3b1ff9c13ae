"""The Streaming Engine and the rules in force (Chang et al., arXiv 2205.13675). This module imports nothing heavy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

MAX_TILES, MAX_SPOKES, MAX_SLOTS, MAX_DEPTH = 128, 64, 1024, 100


class Slot(NamedTuple):
    tile: int
    spoke: int


@dataclass(frozen=True)
class Device:
    tiles: int = 16  # on a line
    spokes: int = 6  # time slots per tile; an instruction that starts at cycle c takes spoke c mod spokes
    depth: int = 3  # cycles from an instruction's start to its result
    sibling_rule: bool = True  # nodes that share a producer are on different tiles
    memory_rule: bool = True  # nodes that share a variable are on one tile
    flow_rule: bool = True  # flow starts are on different tiles
    pass_timing: bool = False  # each hop after the first costs a cycle
    cross_connections: bool = True  # links that reach two tiles away; without them, pass timing is implied

    def transfer(self, distance: int) -> int:
        """The cycles that a result takes to reach a tile so far away."""
        hops = math.ceil(distance / 2) if self.cross_connections else distance
        return distance + max(hops - 1, 0) * (self.pass_timing or not self.cross_connections)

    @property
    def run(self) -> int:
        """The longest chain that can go back to back on one tile: one more node would need the first one's spoke."""
        return self.spokes // math.gcd(self.spokes, self.depth)
