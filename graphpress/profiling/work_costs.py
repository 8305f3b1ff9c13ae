"""What a cut does to the work of whole layers, from a mock-up of the network that it gives."""

from __future__ import annotations

from collections.abc import Sequence

from graphpress.graph.graph import COSTS, Costs
from graphpress.profiling.latency import QUICKEST, timed_plan
from graphpress.profiling.mockup import Mockup
from graphpress.profiling.profile import Profile, short
from graphpress.techniques.interface import Cut, Site
from graphpress.util.progress import Progress, counted
from graphpress.workload.workload import Workload

MOST = 10.0  # of a factor; the time of a tiny layer is mostly noise
Effect = tuple[Costs, dict[str, dict[str, float]]]  # a cut's own costs, and its option's `multiplies`


def work_effects(
    work: Workload, profile: Profile, menus: Sequence[tuple[Site, Sequence[Cut]]], progress: Progress
) -> dict[tuple[str, str], Effect]:
    """By the site's id and the cut's name. A cut that keeps nothing needs no measuring."""
    layers, cuts = work.model.layers, [(site, cut) for site, some in menus for cut in some]
    effects: dict[tuple[str, str], Effect] = {
        (site.id, cut.name): ({}, {layers[index].id: dict.fromkeys(("loss", *COSTS), 0.0) for index in site.multiplied})
        for site, cut in cuts
        if not cut.keep
    }
    timed = [(site, cut) for site, cut in cuts if 0 < cut.keep < 1]
    if not timed:
        return effects
    seconds = progress.clock.allot("cuts' costs").seconds(min(0.7, 0.05 * work.stopwatch.original_ms), 2 * len(timed))
    # Only the quickest kernels are timed: a plan that gives up positions for speed has taken those long before.
    int8 = timed_plan(layers, QUICKEST)

    def measured(some: list[Cut]) -> tuple[dict[int, tuple[float, float]], dict[int, float], float]:
        mockup = Mockup(work, profile.rewriter.activation_scales, profile.techniques.apply(some)[0], {})
        return mockup.work(), *mockup.times(int8, seconds)

    with progress.stage("latency", len(timed), "models", "cuts' costs") as bar:
        whole, all_ms, fixed_ms = measured([])
        for site, cut in counted(timed, bar):
            left, ms, ahead_ms = measured([cut])
            # Layers that the cut leaves alone show how much the machine's speed has drifted since.
            changed = [i for i in site.multiplied if left[i] != whole[i]]
            same_ms = [sum(x for i, x in some.items() if i not in changed) for some in (all_ms, ms)]
            drift = same_ms[1] / same_ms[0] if same_ms[0] > 0.5 * sum(all_ms.values()) and same_ms[1] else 1.0
            multiplies = {
                layers[i].id: {
                    "latency_ms": short(min(ms[i] / drift / all_ms[i], MOST) if all_ms[i] else 1.0),
                    "macs": left[i][0] / whole[i][0] if whole[i][0] else 1.0,
                }
                for i in changed
            }
            effects[site.id, cut.name] = {"latency_ms": short(max(ahead_ms - fixed_ms, 0.0))}, multiplies
    return effects
