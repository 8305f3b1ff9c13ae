"""The fewest cycles, by OR-Tools' CP-SAT. Needs the `exact` extra."""

from __future__ import annotations

import math
import signal
from contextlib import suppress
from typing import Any, NamedTuple

from graphpress.placement.bounds import Bounds
from graphpress.placement.device import Slot
from graphpress.placement.rules import Rules
from graphpress.util.extras import import_extra
from graphpress.util.parallel import cores

PORTFOLIO = 8  # the cores for CP-SAT's mix of searches; sharing fewer, they lose to one search without an LP


class Solution(NamedTuple):
    slots: list[Slot] | None  # None if it found none
    bound: float  # no placement takes fewer cycles; infinite if there is none


def load_cp_sat() -> Any:
    return import_extra("ortools.sat.python.cp_model", "exact", "--method exact on a program")


def solve(rules: Rules, bounds: Bounds, seconds: float, seed: int) -> Solution:
    cp_sat = load_cp_sat()
    model, solver = cp_sat.CpModel(), cp_sat.CpSolver()
    slots = _constrain(model, rules, bounds)
    solver.parameters.max_time_in_seconds = max(seconds, 0.0)
    solver.parameters.random_seed, solver.parameters.linearization_level = seed % 2**31, 0
    solver.parameters.num_workers = cores() if cores() >= PORTFOLIO else 1
    status = solver.solve(model)
    with suppress(ValueError, TypeError):  # outside the main thread, or where the handler is not Python's
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))  # CP-SAT leaves Ctrl-C to kill the process
    if status == cp_sat.INFEASIBLE:
        return Solution(None, math.inf)
    if status not in (cp_sat.OPTIMAL, cp_sat.FEASIBLE):
        return Solution(None, max(bounds.cycles, round(solver.best_objective_bound)))
    found = [Slot(*divmod(solver.value(slot), rules.device.spokes)) for slot in slots]
    return Solution(found, round(solver.best_objective_bound))


def _constrain(model: Any, rules: Rules, bounds: Bounds) -> list[Any]:
    """Returns each node's slot, as tile * spokes + spoke."""
    program, device = rules.program, rules.device
    transfers = [device.transfer(distance) for distance in range(device.tiles)]
    latest = (device.spokes - 1 + bounds.edges.max(0) * (device.depth + transfers[-1])).clip(bounds.heads).tolist()
    homes = [model.new_int_var(0, device.tiles - 1, "") for _ in rules.groups]
    tiles = [homes[group] for group in rules.group_of]
    starts = [model.new_int_var(head, last, "") for head, last in zip(bounds.heads.tolist(), latest, strict=True)]
    cycles = model.new_int_var(bounds.cycles, max(latest) + int(bounds.tails.max()), "")

    def transfer(a: int, b: int) -> Any:
        distance = model.new_int_var(0, device.tiles - 1, "")
        model.add_abs_equality(distance, tiles[a] - tiles[b])
        if transfers == list(range(device.tiles)):
            return distance
        model.add_element(distance, transfers, slower := model.new_int_var(0, transfers[-1], ""))
        model.add(slower >= distance)
        return slower

    slots = []
    for node, producers in enumerate(program.producers):
        if producers:
            model.add_max_equality(starts[node], [starts[p] + device.depth + transfer(p, node) for p in producers])
        model.add_modulo_equality(spoke := model.new_int_var(0, device.spokes - 1, ""), starts[node], device.spokes)
        slots.append(model.new_int_var(0, device.tiles * device.spokes - 1, ""))
        model.add(slots[-1] == tiles[node] * device.spokes + spoke)
        model.add(cycles >= starts[node] + int(bounds.tails[node]))
    model.add_all_different(slots)
    for spread in rules.spreads:
        model.add_all_different([tiles[node] for node in spread.nodes])
    model.add(2 * homes[0] < device.tiles)  # a placement's mirror image is as good
    model.minimize(cycles)
    return slots
