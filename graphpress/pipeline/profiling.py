"""The whole profile: precision first, then the other techniques where they are asked for or needed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphpress.envs.witnesses import find_witnesses, usage
from graphpress.graph.budgets import resolve
from graphpress.graph.graph import COSTS, Graph
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.pipeline.offers import make_offers
from graphpress.pipeline.profile import Profile
from graphpress.pipeline.profile_approximations import add_approximations
from graphpress.pipeline.profile_precision import Findings, profile_precision
from graphpress.pipeline.profile_pruning import add_widths
from graphpress.pipeline.request import TECHNIQUES, Request
from graphpress.pipeline.workload import Workload
from graphpress.util.progress import Progress


def make_profile(request: Request, work: Workload, progress: Progress) -> tuple[Profile, Findings]:
    offers = make_offers(request, work)  # first, so that a mistyped pin costs no time
    profile, findings = profile_precision(work, progress)
    if request.techniques is None and _needs_structure(request, profile.graph):
        saves_work = offers.timed or "macs" in request.budgets
        techniques = frozenset(TECHNIQUES) - (set() if saves_work else {"perforation", "sampling"})
        offers = replace(offers, techniques=techniques, timed=True)  # unasked, no MAC is saved at the price of time
    if any(map(offers.wants, ("low-rank", "perforation", "sampling"))):
        profile = add_approximations(work, profile, findings, offers, progress)
    if offers.wants("pruning"):
        profile = add_widths(work, profile, findings, offers, progress)
    if request.predictor != "p1":
        findings.moments.clear()  # hundreds of megabytes that only further probes would need
    used = [name for name in TECHNIQUES if offers.wants(name)]
    source = {"model": request.input.name, "techniques": used, **profile.graph.provenance}
    return offers.apply(replace(profile, graph=replace(profile.graph, provenance=source))), findings


def _needs_structure(request: Request, graph: Graph) -> bool:
    """The other techniques make a run several times longer, so they stay out if the budgets hold at 3.5 bits."""
    budgets, tables = resolve(request.budgets, graph.original), Tables(graph)
    menus = [[option.name for option in node.options] for node in graph.nodes]
    sizes = tables.totals(np.array([[menu.index(name) for menu in menus] for name in ("w3", "w4")]))[
        :, COLUMNS["bytes"]
    ]
    if not budgets or budgets.get("bytes", np.inf) < sizes.mean():
        return True
    limits = np.array([np.inf, *(budgets.get(key, np.inf) + 1e-9 for key in COSTS)])
    return bool(usage(tables, limits, find_witnesses(tables, limits)[0]) > 1)
