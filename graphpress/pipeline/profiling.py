"""The whole profile: precision first, then the other techniques where they are asked for or needed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from graphpress.envs.witnesses import any_plan_fits
from graphpress.graph.budgets import resolve, with_latency_times
from graphpress.graph.graph import MEMORY, Graph
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.pipeline.fusing import should_fuse
from graphpress.pipeline.offers import Offers, make_offers
from graphpress.pipeline.profile import Meaning, Profile, Ranking
from graphpress.pipeline.profile_approximations import add_approximations
from graphpress.pipeline.profile_precision import Findings, profile_precision
from graphpress.pipeline.profile_pruning import add_widths
from graphpress.pipeline.profile_relevance import find_relevances
from graphpress.pipeline.repricing import resized, retimed, with_memory
from graphpress.pipeline.request import TECHNIQUES, Request
from graphpress.pipeline.within_budgets import LATENCY_AIM
from graphpress.pipeline.workload import Workload
from graphpress.store.memo import Memo
from graphpress.techniques.storage import Storage
from graphpress.techniques.targets import LAYOUT_BOUND
from graphpress.util.progress import Progress

Extension = Callable[[Workload, Profile, Findings, Offers, Progress], Profile]
STRUCTURE_TIME = 2.5  # the other profiles and one build take about this many times as long as the run so far


def make_profile(
    request: Request, work: Workload, cache: Memo, checkpoints: Memo, progress: Progress
) -> tuple[Profile, Findings]:
    offers = make_offers(request, work)  # first, so that a mistyped pin costs no time
    profile, findings = profile_precision(work, offers.grouped, cache, progress)
    checkpoints.depend_on(cache.lineage, work.table, work.deployment, request.pins)  # files may have been edited
    original_ms = checkpoints.step("timing", lambda: work.original_ms)
    speed = original_ms / work.stopwatch.original_ms  # of this run's machine against the cached profile's

    def deployed(profile: Profile) -> Profile:
        graph, storage = profile.graph, Storage(work.deployment.no_pack, work.deployment.size_as)
        profile = replace(profile, graph=replace(graph, original=graph.original | {"bytes": work.size_bytes}))
        with progress.clock.stage("sizes") if storage != Storage() else nullcontext():
            profile = profile if storage == Storage() else resized(profile, storage)
        profile = with_memory(profile, work.original_memory_bytes) if MEMORY in request.budgets else profile
        if work.table:
            return retimed(work, profile, findings.latencies, work.table)
        graph = profile.graph.slowed(speed)
        return replace(profile, graph=replace(graph, original=graph.original | {"latency_ms": original_ms}))

    def joins() -> bool:
        return _others_join(request, offers, deployed(profile), progress)

    if request.techniques is None and work.has_data and not work.spill and checkpoints.step("techniques", joins):
        saves_work = (offers.timed or "macs" in request.budgets) and work.deployment.target in (None, "x86")
        techniques = frozenset(TECHNIQUES).difference(() if saves_work else LAYOUT_BOUND)
        offers = replace(offers, techniques=techniques, timed=True)  # unasked, no MAC is saved at the price of time

    def extended(name: str, add: Extension) -> Profile:
        def parts() -> tuple[Graph, list[list[Meaning]], list[Ranking]]:
            more = add(work, profile, findings, offers, progress)
            return more.graph, more.meanings, more.rankings

        settings = replace(offers, techniques=frozenset()), sorted(offers.techniques)
        return Profile(profile.builder, *cache.step(name, parts, *settings), profile.relevances)

    if offers.wants("low-rank") or offers.wants("pruning"):
        found = cache.step("relevances", lambda: find_relevances(work, findings, progress))
        profile = replace(profile, relevances=found)
    if any(map(offers.wants, ("low-rank", "perforation", "sampling"))):
        profile = extended("approximations", add_approximations)
    if offers.wants("pruning"):
        profile = extended("widths", add_widths)
    checkpoints.depend_on(cache.lineage)
    profile, work.stopwatch.original_ms = deployed(profile), original_ms
    if work.deployment.ort_operators and checkpoints.step("fusing", lambda: should_fuse(work, profile.builder)):
        profile = replace(profile, builder=replace(profile.builder, fused=True))
        progress.note("Attention is fused, as MultiHeadAttention.")
    if request.predictor != "p1":
        findings.moments.clear()  # hundreds of megabytes that only further probes would need
    used = [name for name in TECHNIQUES if offers.wants(name)]
    source = {"model": request.input.name, "techniques": used, **profile.graph.provenance}
    return offers.apply(replace(profile, graph=replace(profile.graph, provenance=source)), work.deployment), findings


def _others_join(request: Request, offers: Offers, profile: Profile, progress: Progress) -> bool:
    """They make a run several times longer: they join if precision alone fails, or is strained and time allows."""
    plain = replace(offers, layers={i: p for i, p in offers.layers.items() if not p.approximation})
    graph = plain.apply(profile, request.deployment).graph
    budgets, tables = resolve(request.budgets, graph.original), Tables(graph)
    steered = (request.prune_range, request.ranking) != (Request.prune_range, Request.ranking)
    if steered or not any_plan_fits(tables, budgets):
        return True
    menus = [[option.name for option in node.options] for node in graph.nodes]
    narrow = np.array([[menu.index(name) if name in menu else 0 for menu in menus] for name in ("w3", "w4")])
    roomy = budgets.get("bytes", np.inf) >= tables.totals(narrow)[:, COLUMNS["bytes"]].mean()
    if budgets and roomy and any_plan_fits(tables, with_latency_times(budgets, LATENCY_AIM)):
        return False
    if progress.clock.left_s < STRUCTURE_TIME * progress.clock.worked_s:
        progress.warn("The time limit left no room for pruning and low rank, which may give more here.")
        return False
    return True
