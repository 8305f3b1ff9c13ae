"""The steps of a profile: precision first, then the other techniques, and last the costs as they will count."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from graphpress.graph.graph import MEMORY, Graph
from graphpress.profiling.costs import resized, retimed, with_memory
from graphpress.profiling.fusion_check import should_fuse
from graphpress.profiling.output_fisher import find_output_fishers
from graphpress.profiling.profile import Choice, Profile
from graphpress.profiling.search_space import SearchSpace
from graphpress.profiling.structure import add_approximations, add_widths
from graphpress.quantization.stored import Storage
from graphpress.run.services import Run
from graphpress.util.progress import Progress
from graphpress.workload.workload import Workload

Extension = Callable[[Workload, Profile, SearchSpace, Progress], Profile]


def add_structure(profile: Profile, work: Workload, space: SearchSpace, run: Run) -> Profile:
    """The options of the search space's techniques that thin layers: approximations and widths."""

    def extended(name: str, add: Extension) -> Profile:
        def parts() -> tuple[Graph, list[list[Choice]]]:
            more = add(work, profile, space, run.progress)
            return more.graph, more.choices

        graph, choices = run.cache.step(name, parts, *space.cache_key)
        return replace(profile, graph=graph, choices=choices)

    if any(technique.uses_output_fisher for technique in space.in_use()):
        found = run.cache.step("fisher", lambda: find_output_fishers(work, profile.findings, run.progress))
        profile = replace(profile, output_fishers=found)
    if any(map(space.wants, space.available.of_layers)):
        profile = extended("approximations", add_approximations)
    if any(map(space.wants, space.available.of_widths)):
        profile = extended("widths", add_widths)
    return profile


def with_deployed_costs(profile: Profile, work: Workload, space: SearchSpace, run: Run) -> Profile:
    """Sizes in the encoding that counts, and times of this run's machine or of the table's device."""
    graph, storage = profile.graph, Storage(work.deployment.no_pack, work.deployment.size_as)
    profile = replace(profile, graph=replace(graph, original=graph.original | {"bytes": work.model.size_bytes}))
    if storage != Storage():
        with run.clock.stage("sizes"):
            profile = resized(profile, storage)
    if MEMORY in space.budgeted:
        profile = with_memory(profile, work.model.original_memory_bytes)
    if work.table:
        return retimed(work, profile, profile.findings.latencies, work.table)
    graph = profile.graph.slowed(work.original_ms / work.stopwatch.original_ms)
    return replace(profile, graph=replace(graph, original=graph.original | {"latency_ms": work.original_ms}))


def finish_profile(profile: Profile, work: Workload, space: SearchSpace, run: Run) -> Profile:
    """As the search gets it: with the deployed costs, and only the options that the search space allows."""
    run.checkpoints.depend_on(run.cache.lineage, space.pins)
    profile = with_deployed_costs(profile, work, space, run)
    if work.deployment.ort_operators and run.checkpoints.step("fusing", lambda: should_fuse(work, profile.rewriter)):
        profile = replace(profile, rewriter=replace(profile.rewriter, fused=True))
        run.progress.note("Attention is fused, as MultiHeadAttention.")
    used = [name for name in ("precision", *space.available.by_name) if space.wants(name)]
    source = {"model": work.model.name, "techniques": used, **profile.graph.provenance}
    profile = replace(profile, skipped=[x for technique in space.in_use() for x in technique.skipped()])
    return space.apply(replace(profile, graph=replace(profile.graph, provenance=source)), work.deployment)
