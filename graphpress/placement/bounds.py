"""Lower bounds on time that hold for every legal placement."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphpress.placement.device import Device
from graphpress.placement.program import Program
from graphpress.util.arrays import Array

NO_PATH = -(10**6)


class Bounds:
    def __init__(self, program: Program, device: Device) -> None:
        self._program, self._device = program, device
        self.edges = self._longest_paths()  # (from, to): the most edges on a path; negative without a path
        self.heads = self._heads()  # no node starts earlier
        self.tails = self._tails()  # cycles from a node's start to the end of its last descendant
        self.cycles = int((self.heads + self.tails).max())

    def path_cycles(self, edges: Array | int, distance: Array | int = 0) -> Array:
        """From start to start, along so many edges and across so many tiles. A long path cannot stay on one tile."""
        cycles: Array = edges * self._device.depth + np.maximum(distance, edges // self._device.run)
        return cycles

    def _longest_paths(self) -> Array:
        edges = np.full((len(self._program),) * 2, NO_PATH, np.int32)
        for node in reversed(self._program.in_flow_order):
            edges[node] = edges[self._program.successors[node]].max(0, initial=NO_PATH) + 1
            edges[node, node] = 0
        return edges

    def _heads(self) -> Array:
        program, device = self._program, self._device
        heads = np.zeros(len(program), np.int32)
        for node in program.in_flow_order:
            if producers := program.producers[node]:
                edges = np.sort(self.edges[program.flow_starts, node])[::-1]
                edges = edges[edges > 0]
                from_starts = self.path_cycles(edges, _fanned(len(edges)) * device.flow_rule)
                heads[node] = max(from_starts.max(), heads[producers].max() + device.depth)
        return heads

    def _tails(self) -> Array:
        """tails[node, k] holds when the k nodes before it ran back to back on its tile."""
        program, device = self._program, self._device
        tails = np.zeros((len(program), device.run + 1), np.int32)
        tails[:, -1] = -NO_PATH
        for node in reversed(program.in_flow_order):
            after = tails[program.successors[node]]
            staying_or_moving = np.minimum(after[:, 1:], after[:, :1] + 1).max(0, initial=0)
            transfers: Iterable[int] = map(device.transfer, (_fanned(len(after)) * device.sibling_rule).tolist())
            spread = max(map(sum, zip(sorted(after[:, 0], reverse=True), transfers, strict=True)), default=0)
            tails[node, :-1] = device.depth + np.maximum(staying_or_moving, spread)
        return tails[:, 0]


def _fanned(count: int) -> Array:
    """The least distances of so many different tiles from one tile of a line: 0, 1, 1, 2, 2, ..."""
    return (np.arange(count) + 1) // 2
