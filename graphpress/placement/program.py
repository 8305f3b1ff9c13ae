"""A dataflow program: a node per instruction, and an edge from each producer to its successors."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from graphpress.errors import InputError

MAX_NAMED = 12


class Instruction(NamedTuple):
    variables: tuple[str, ...]  # in tile memory
    successors: tuple[int, ...]  # positions in the same flow


Flow = Sequence[Instruction]


@dataclass(frozen=True)
class Program:
    """Nodes are numbered from 0, in the order of the flows."""

    flows: Sequence[Flow]

    def __len__(self) -> int:
        return len(self.variables)

    @cached_property
    def variables(self) -> list[tuple[str, ...]]:
        return [instruction.variables for flow in self.flows for instruction in flow]

    @cached_property
    def flow_of(self) -> list[int]:
        return [number for number, flow in enumerate(self.flows) for _ in flow]

    @cached_property
    def successors(self) -> list[list[int]]:
        successors: list[list[int]] = []
        for flow in self.flows:
            first = len(successors)
            successors += [sorted({first + position for position in item.successors}) for item in flow]
        return successors

    @cached_property
    def producers(self) -> list[list[int]]:
        producers: list[list[int]] = [[] for _ in self.successors]
        for node, successors in enumerate(self.successors):
            for successor in successors:
                producers[successor].append(node)
        return producers

    @cached_property
    def flow_starts(self) -> list[int]:
        return [node for node, producers in enumerate(self.producers) if not producers]

    @cached_property
    def in_flow_order(self) -> list[int]:
        """Every node after its producers. Raises InputError, with half a sentence, on a cycle."""
        try:
            return list(graphlib.TopologicalSorter(dict(enumerate(self.producers))).static_order())
        except graphlib.CycleError as error:
            cycle = [str(node) for node in error.args[1]]
            shown = cycle if len(cycle) <= MAX_NAMED else [*cycle[: MAX_NAMED - 2], "...", cycle[-1]]
            raise InputError(
                f"nodes {' -> '.join(shown)} form a cycle, and by the timing rule a node starts after its producers. "
                "Remove one of these Successors"
            ) from None


def listed(items: Iterable[object]) -> str:
    """As in '1, 2 and 5'."""
    words = [str(item) for item in items]
    if len(words) > MAX_NAMED:
        words[MAX_NAMED - 1 :] = [f"{len(words) - MAX_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
