"""Whether a run needs techniques beyond precision, which make it several times longer."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphpress.envs.compression import CompressionEnv, NoPlanFits
from graphpress.envs.feasible_plans import any_plan_fits
from graphpress.graph.budgets import resolve, with_latency_times
from graphpress.graph.graph import Costs
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.measure.spread import margin
from graphpress.planning.options import GoalOptions
from graphpress.profiling.profile import Profile
from graphpress.profiling.profiler import with_deployed_costs
from graphpress.profiling.search_space import SearchSpace
from graphpress.run.services import Run
from graphpress.techniques.options import TechniqueOptions
from graphpress.techniques.redundancy import is_redundant, least_thinning_loss
from graphpress.workload.workload import Workload

STRUCTURE_TIME = 2.5  # the other profiles and one build take about this many times as long as the run so far
TWO_ROUNDS_TIME = 4.0  # and with a second build, which a thinned plan often needs to meet a latency
HOPEFULNESS = 4.5  # pruning ResNet-56 loses this many times the least that thinning could, and ResNet-18 more
LOW_RATE, LOW_WIDTHS = "w1.75", ("w3", "w4")  # below this rate, or the mean of these widths, rounding is strained


def wants_structure(profile: Profile, work: Workload, space: SearchSpace, goal: GoalOptions, run: Run) -> bool:
    """They join, unless the user has named the techniques, if precision alone fails, or is strained and time allows.

    With no budget at all, they join if a cheap look finds much that can go for free.
    """

    def needed() -> bool:
        plain = replace(space, pins={node: pin for node, pin in space.pins.items() if not pin.change})
        graph = plain.apply(with_deployed_costs(profile, work, space, run), work.deployment).graph
        limits, tables = resolve(goal.budgets, graph.original), Tables(graph)
        seconds = run.clock.allot("rounds").part("search").left_s
        if space.available.options != TechniqueOptions() or not any_plan_fits(tables, limits, seconds):
            return True
        if limits and _is_roomy(tables, limits) and any_plan_fits(tables, _with_margin(limits), seconds):
            return False
        if goal.is_default and not is_redundant(profile.evidence(work), work.point_loss):
            return False
        if not _has_time(run, STRUCTURE_TIME):
            run.progress.warn("The time limit left no room for pruning and low rank, which may give more here.")
            return False
        return True

    return space.may_grow and run.checkpoints.leaf("techniques", needed, run.cache.lineage, space.pins)


def fewer_positions_suffice(profile: Profile, work: Workload, space: SearchSpace, goal: GoalOptions, run: Run) -> bool:
    """Whether a lower resolution or fewer tokens meet the budgets at less loss than any thinning of the layers could.

    `profile` has those cuts. Pruning and the approximations take several times as long to profile and to build, so
    under a short time limit any loss will do.
    """
    lowers = any(0 < option.keep < 1 for node in profile.graph.nodes for option in node.options)
    if not lowers or not goal.budgets or any(pin.change for pin in space.pins.values()):
        return False

    def suffice() -> bool:
        graph = space.apply(with_deployed_costs(profile, work, space, run), work.deployment).graph
        limits, tables = resolve(goal.budgets, graph.original), Tables(graph)
        if not _is_roomy(tables, limits):
            return False
        try:
            seconds = run.clock.allot("rounds").part("search").left_s
            plan = CompressionEnv(tables, _with_margin(limits), seconds=seconds).prices.reference
        except NoPlanFits:
            return False
        own_loss = sum(x.options[n].loss for x, n in zip(graph.nodes, plan, strict=True) if x.multiplies)
        macs = [node.options[0].costs["macs"] for node in profile.graph.nodes]
        saved_macs = graph.original["macs"] - tables.totals(plan)[COLUMNS["macs"]]
        if saved_macs <= 0:
            return False
        if not _has_time(run, TWO_ROUNDS_TIME):
            return True
        with run.clock.stage("ranking"):
            least = least_thinning_loss(profile.evidence(work), macs, float(saved_macs))
        return own_loss < HOPEFULNESS * least

    return run.checkpoints.leaf("positions", suffice, run.cache.lineage, space.pins)


def _has_time(run: Run, times: float) -> bool:
    return run.clock.left_s >= times * run.clock.worked_s


def _with_margin(limits: Costs) -> Costs:
    return with_latency_times(limits, 1 / margin(0))


def _is_roomy(tables: Tables, limits: Costs) -> bool:
    """Whether rounding meets the size without strain."""
    menus = [[option.name for option in node.options] for node in tables.graph.nodes]
    narrow = np.array([[_first_of(menu, LOW_RATE, width) for menu in menus] for width in LOW_WIDTHS])
    return bool(limits.get("bytes", np.inf) >= tables.totals(narrow)[:, COLUMNS["bytes"]].mean())


def _first_of(menu: list[str], *names: str) -> int:
    return next((menu.index(name) for name in names if name in menu), 0)
