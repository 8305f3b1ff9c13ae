"""What a cut does to the work of whole layers, from a mock-up of the network that it gives."""

from __future__ import annotations

from collections.abc import Sequence

from graphpress.graph.graph import COSTS
from graphpress.profiling.latency import QUICKEST, timed_plan
from graphpress.profiling.mockup import Mockup
from graphpress.profiling.profile import Profile, short
from graphpress.techniques.interface import Cut, Site
from graphpress.util.progress import Progress, counted
from graphpress.workload.workload import Workload

LEAST_EFFICIENCY = -10.0
WHOLE_TIMINGS = 3  # the uncut network is timed so much longer, as its error is in every factor

Multiplies = dict[str, dict[str, float]]  # of an option


def work_factors(
    work: Workload, profile: Profile, menus: Sequence[tuple[Site, Sequence[Cut]]], progress: Progress
) -> dict[tuple[str, str], Multiplies]:
    """By the site's id and the cut's name. A cut that keeps nothing needs no measuring."""
    layers, cuts = work.model.layers, [(site, cut) for site, some in menus for cut in some]
    factors = {
        (site.id, cut.name): {layers[index].id: dict.fromkeys(("loss", *COSTS), 0.0) for index in site.multiplied}
        for site, cut in cuts
        if not cut.keep
    }
    timed = [(site, cut) for site, cut in cuts if 0 < cut.keep < 1]
    if not timed:
        return factors
    wanted_s = min(0.7, 0.02 * work.stopwatch.original_ms)
    seconds = progress.clock.allot("work cuts' costs").seconds(wanted_s, 2 * (len(timed) + WHOLE_TIMINGS))
    # Only the quickest kernels are timed: a plan that gives up positions for speed has taken those long before.
    int8 = timed_plan(layers, QUICKEST)
    layer_ms = {i: profile.findings.latencies.by_kernel[i, x.kernel(layers[i])] for i, x in int8.items()}

    def measured(some: list[Cut], seconds: float) -> tuple[dict[int, float], float]:
        mockup = Mockup(work, profile.rewriter.activation_scales, profile.techniques.apply(some)[0], {})
        return mockup.layer_macs(), mockup.latency_ms(int8, seconds)

    with progress.stage("latency", len(timed), "models", "cuts' costs") as bar:
        whole_macs, whole_ms = measured([], WHOLE_TIMINGS * seconds)
        profiled_ms = profile.findings.latencies.fixed_ms + sum(layer_ms.values())
        for site, cut in counted(timed, bar):
            macs, ms = measured([cut], seconds)
            kept = {i: macs[i] / whole_macs[i] for i in site.multiplied if 0 < whole_macs[i] != macs[i]}
            times = time_factors(kept, layer_ms, profiled_ms * (1 - ms / whole_ms))
            factors[site.id, cut.name] = {layers[i].id: {"latency_ms": times[i], "macs": kept[i]} for i in kept}
    return factors


def time_factors(kept: dict[int, float], layer_ms: dict[int, float], saved_ms: float) -> dict[int, float]:
    """The time that the whole model saves, shared out by the MACs that each layer saves.

    Single layers' timings are too noisy for that. Resizing and merging take their time out of the saving. No layer
    saves more of its time than of its MACs, or the search would favour lucky timings.
    """
    most_ms = sum(layer_ms[index] * (1 - share) for index, share in kept.items())
    efficiency = min(max(saved_ms / most_ms, LEAST_EFFICIENCY), 1.0) if most_ms > 0 else 1.0
    return {index: short(1 - efficiency * (1 - share)) for index, share in kept.items()}
