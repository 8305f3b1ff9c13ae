"""Random programs, for --nodes and for pretraining."""

from __future__ import annotations

import random

from graphpress.errors import InputError
from graphpress.placement.device import Device
from graphpress.placement.program import Flow, Instruction, Program
from graphpress.placement.rules import Rules

ATTEMPTS = 50
UNROLLED = 0.3  # of flows, that repeat the one before and so share its variables
WITH_VARIABLE, REUSED = 0.35, 0.4  # of instructions, and of their variables


def random_program(nodes: int, device: Device, seed: int) -> Program:
    """A few flows of instructions with one or two operands, in which `Rules` finds no contradiction on this device."""
    rng = random.Random(seed)
    for attempt in range(ATTEMPTS):
        program = _draw(rng, nodes, device, 1 - attempt / (ATTEMPTS - 1))
        try:
            Rules(program, device)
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
            starts = rng.randint(1, max(min(device.tiles // count, (size + 1) // 2), 1))
            successors = _edges(rng, size, starts, rng.uniform(0, 0.6) * ties)
            flows.append([Instruction(_variables(rng, names, ties), tuple(after)) for after in successors])
        nodes -= len(flows[-1])
    return Program(flows)


def _edges(rng: random.Random, size: int, starts: int, sharing: float) -> list[list[int]]:
    """Mostly an instruction consumes the oldest unused results; with the chance `sharing`, it reads a recent one too."""
    successors: list[list[int]] = [[] for _ in range(size)]
    for node in range(starts, size):
        unused = [other for other in range(node) if not successors[other]]
        recent = [other for other in range(max(node - starts - 4, 0), node) if len(successors[other]) < 3]
        operands = {
            rng.choice(recent if rng.random() < sharing else unused[:3]) for _ in range(rng.choice([1, 2, 2, 2]))
        }
        for operand in operands:
            successors[operand].append(node)
    return successors


def _variables(rng: random.Random, names: list[str], ties: float) -> tuple[str, ...]:
    if rng.random() >= WITH_VARIABLE:
        return ()
    if names and rng.random() < REUSED * ties:
        return (rng.choice(names),)
    names.append(f"v{len(names)}")
    return (names[-1],)
