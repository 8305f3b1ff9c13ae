"""mapping.json, and the checker that replays it. The checker shares no code with the masks, bounds or solver."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from graphpress.placement.device import Device, Slot
from graphpress.placement.program import Program

LABEL = "instruction ID#"


class BrokenRule(Exception):
    pass


@dataclass(frozen=True)
class Schedule:
    slots: list[Slot]
    starts: list[int]
    cycles: int  # the greatest ready time
    critical_path: list[int]  # from a flow start to a node that ends last; each waits for the one before it


def mapping_document(slots: Sequence[Slot], device: Device) -> dict[str, Any]:
    labels = {slot: f"{LABEL}{node}" for node, slot in enumerate(slots)}
    rows = [[labels.get(Slot(tile, spoke), "") for spoke in range(device.spokes)] for tile in range(device.tiles)]
    return {
        "num_tiles": device.tiles,
        "num_spokes": [device.spokes] * device.tiles,
        "mappings": [{"tile_id": tile, "spoke_map": row} for tile, row in enumerate(rows)],
    }


def replay(program: Program, device: Device, mapping: dict[str, Any]) -> Schedule:
    """Raises BrokenRule."""
    slots = _slots(program, device, mapping)
    _check_tiles(program, device, slots)
    starts = [slot.spoke for slot in slots]
    awaited: dict[int, int] = {}
    for node in program.in_flow_order:
        arrivals = [
            (starts[producer] + device.depth + device.transfer(abs(slots[producer].tile - slots[node].tile)), producer)
            for producer in program.producers[node]
        ]
        if arrivals:
            starts[node], awaited[node] = max(arrivals)
        if starts[node] % device.spokes != slots[node].spoke:
            raise BrokenRule(f"timing: node {node} starts at cycle {starts[node]}, not on spoke {slots[node].spoke}")
    path = [starts.index(max(starts))]
    while path[-1] in awaited:
        path.append(awaited[path[-1]])
    return Schedule(slots, starts, max(starts) + device.depth, path[::-1])


def _slots(program: Program, device: Device, mapping: dict[str, Any]) -> list[Slot]:
    placed = sorted(
        (int(label.removeprefix(LABEL)), Slot(row["tile_id"], spoke))
        for row in mapping["mappings"]
        for spoke, label in enumerate(row["spoke_map"])
        if label
    )
    slots = [slot for _, slot in placed]
    if [node for node, _ in placed] != list(range(len(program))) or len(set(slots)) < len(slots):
        raise BrokenRule("occupancy: each node needs one slot of its own")
    if not all(0 <= slot.tile < device.tiles and slot.spoke < device.spokes for slot in slots):
        raise BrokenRule("occupancy: a slot lies outside the device")
    return slots


def _check_tiles(program: Program, device: Device, slots: list[Slot]) -> None:
    producers, variables = [set(nodes) for nodes in program.producers], [set(names) for names in program.variables]
    for a, b in itertools.combinations(range(len(program)), 2):
        together = slots[a].tile == slots[b].tile
        if device.sibling_rule and together and producers[a] & producers[b]:
            raise BrokenRule(f"sibling: nodes {a} and {b} share a producer and a tile")
        if device.flow_rule and together and not producers[a] and not producers[b]:
            raise BrokenRule(f"sync flow: the flow starts {a} and {b} share a tile")
        if device.memory_rule and not together and variables[a] & variables[b]:
            raise BrokenRule(f"tile memory: nodes {a} and {b} share a variable but no tile")
