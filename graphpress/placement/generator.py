"""Random programs, for --nodes."""

from __future__ import annotations

import random

from graphpress.errors import InputError
from graphpress.placement.device import Device
from graphpress.placement.program import Flow, Instruction, Program
from graphpress.placement.rules import Rules

ATTEMPTS = 50
MAX_STARTS, WIDEST = 8, 6  # nodes in the first layer of a flow, and in a later one
FROM_FURTHER_UP = 0.25  # of second operands
UNROLLED = 0.5  # of flows, that repeat the one before and so share its variables
FULLEST = 0.7  # of a tile, that one group takes; the timing rule seldom lets a group fill its tile
WITH_VARIABLE, REUSED = 0.35, 0.4  # of instructions, and of their variables


def random_program(nodes: int, device: Device, seed: int) -> Program:
    """A few flows of instructions with one or two operands, in which `Rules` finds no contradiction on this device."""
    rng = random.Random(seed)
    for attempt in range(ATTEMPTS):
        program = _draw(rng, nodes, device, 1 - attempt / (ATTEMPTS - 1))
        try:
            if max(map(len, Rules(program, device).groups)) <= max(FULLEST * device.spokes, 1):
                return program
        except InputError as error:
            reason = error
    raise InputError(f"--nodes {nodes} does not fit the device: {reason}.")


def _draw(rng: random.Random, nodes: int, device: Device, ties: float) -> Program:
    """With less of `ties`, from 1 to 0, fewer nodes share a variable or a producer."""
    count = rng.randint(1 + nodes // 30, 1 + nodes // 8)
    count = max(min(count, device.tiles // 2, nodes), 1)
    flows: list[Flow] = []
    names: list[str] = []
    for later in reversed(range(count)):
        if flows and len(flows[-1]) + later < nodes and later and rng.random() < UNROLLED * ties:
            flows.append(flows[-1])
        else:
            size = min(max(round(nodes / (later + 1) * rng.uniform(0.6, 1.4)), 1), nodes - later) if later else nodes
            starts = rng.randint(1, max(min(device.tiles // count, (size + 1) // 2, MAX_STARTS), 1))
            successors = _edges(rng, size, starts, ties)
            flows.append([Instruction(_variables(rng, names, ties), tuple(after)) for after in successors])
        nodes -= len(flows[-1])
    return Program(flows)


def _edges(rng: random.Random, size: int, starts: int, ties: float) -> list[list[int]]:
    """Layers, each from half to twice as wide as the one before, whose least used results they read."""
    successors: list[list[int]] = [[] for _ in range(size)]
    widest, sharing = 1 + round(ties * rng.randint(1, WIDEST - 1)), ties * rng.uniform(0, 0.7)
    layer = range(starts)
    while layer.stop < size:
        least = (len(layer) + 1) // 2
        width = rng.triangular(least, most := max(min(2 * len(layer), widest), least), most)
        following = range(layer.stop, min(layer.stop + round(width), size))
        for node in following:
            operands = sorted(layer, key=lambda other: (len(successors[other]), rng.random()))
            spare = sum(not successors[other] for other in layer) > following.stop - node
            if not spare and layer.start and rng.random() < FROM_FURTHER_UP:
                operands.insert(1, rng.randrange(layer.start))
            for operand in operands[: 1 + (spare or rng.random() < sharing)]:
                successors[operand].append(node)
        layer = following
    return successors


def _variables(rng: random.Random, names: list[str], ties: float) -> tuple[str, ...]:
    if rng.random() >= WITH_VARIABLE:
        return ()
    if names and rng.random() < REUSED * ties:
        return (rng.choice(names),)
    names.append(f"v{len(names)}")
    return (names[-1],)
