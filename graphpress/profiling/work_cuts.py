"""The nodes whose cuts multiply the work of whole layers: blocks, the resolution and the tokens."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphpress.graph.graph import Interaction, Node
from graphpress.measure.probes import Probe
from graphpress.network.network import Network
from graphpress.profiling.change_losses import Assessed, Losses, Menu, cut_node, menus_of, with_cuts
from graphpress.profiling.prober import Prober
from graphpress.profiling.profile import Choice, Profile, short
from graphpress.profiling.search_space import SearchSpace
from graphpress.profiling.work_costs import work_factors
from graphpress.run.services import Run
from graphpress.techniques.editor import Editor
from graphpress.techniques.evidence import Evidence
from graphpress.util.clock import Allowance
from graphpress.util.progress import Progress
from graphpress.workload.workload import Workload

PAIRED_BLOCKS, PROBED_AGAIN = 6, 5
LEAST_SAMPLES = 12  # however short the time: one such probe can decide a plan, where many small ones even out


@dataclass(frozen=True)
class WorkCuts:
    """They depend on no other technique's options, so they are found first, and are the graph's last nodes."""

    nodes: list[Node] = field(default_factory=list)
    choices: list[list[Choice]] = field(default_factory=list)
    together: dict[Hashable, float] = field(default_factory=dict)  # by two blocks' ids, the loss without both

    def added_to(self, profile: Profile) -> Profile:
        if not self.nodes:
            return profile
        nodes = [*profile.graph.nodes, *self.nodes]
        graph = replace(profile.graph, nodes=tuple(nodes), interactions=_interactions(nodes, self.together))
        return replace(profile, graph=graph, choices=[*profile.choices, *self.choices])


def find_work_cuts(profile: Profile, work: Workload, space: SearchSpace, run: Run) -> WorkCuts:
    if not any(map(space.wants, space.available.of_work)):
        return WorkCuts()
    return run.cache.step("work cuts", lambda: _measured(work, profile, space, run.progress), *space.cache_key)


def _measured(work: Workload, profile: Profile, space: SearchSpace, progress: Progress) -> WorkCuts:
    evidence, prober = profile.evidence(work), profile.findings.prober
    if not (menus := with_cuts(menus_of(profile.techniques.of_work, space, evidence))):
        return WorkCuts()
    assessed = Assessed.of(menus, evidence, progress, "ranking")
    probes = assessed.probes(profile, evidence)
    feeds = prober.feeds_for(len(probes), progress.clock.allot("work cuts' losses"))
    feeds = max(feeds, evidence.samples.feeds_for(LEAST_SAMPLES))
    measured = prober.losses(probes, feeds, "losses of changes")
    lowering = [probe for probe in probes if len(probe.positions) == len(work.model.network.nodes)]
    measured |= _probed_again(lowering, measured, prober, feeds, progress.clock.allot("work cuts' losses"))
    losses = assessed.losses(measured)
    together = _pair_losses(menus, losses, profile, evidence, feeds)
    factors = work_factors(work, profile, [(menu.site, list(losses[menu.site.id])) for menu in menus], progress)

    nodes, choices = [], []
    for menu in menus:
        node, own = cut_node(menu.site, losses[menu.site.id])
        options = tuple(replace(x, multiplies=factors.get((node.id, x.name), {})) for x in node.options)
        nodes.append(replace(node, options=options))
        choices.append(own)
    return WorkCuts(nodes, choices, together)


def _probed_again(
    probes: list[Probe], losses: dict[Hashable, float], prober: Prober, feeds: int, allowance: Allowance
) -> dict[Hashable, float]:
    """A plan takes one resolution, and a few samples rank them badly. So those that lose least get more samples."""
    best = sorted(probes, key=lambda probe: losses[probe.key])[:PROBED_AGAIN]
    more = prober.feeds_for(len(best), allowance) if best else 0
    return prober.losses(best, more, "losses of changes") if more >= 1.5 * feeds else {}


def _pair_probe(evidence: Evidence, menus: Sequence[Menu]) -> Probe:
    """With the last change of each."""

    def piece(span: range) -> Network:
        editor = Editor(evidence.model.network, evidence.model.layers, evidence.model.tensor_info)
        for menu in menus:
            menu.technique.sketch(editor, menu.site, menu.changes[-1], evidence)
        return editor.piece(span)

    return Probe(tuple(menu.site.id for menu in menus), [x for menu in menus for x in menu.site.positions], piece)


def _pair_losses(
    menus: list[Menu], losses: Losses, profile: Profile, evidence: Evidence, feeds: int
) -> dict[Hashable, float]:
    """By the ids of two blocks, the loss when both are dropped. One often stands in for its neighbour.

    Only the blocks that lose least are likely to go, so each of those is tried with the next.
    """
    blocks = [menu for menu in menus if not menu.changes[-1].keep]
    cheapest = sorted(blocks, key=lambda menu: losses[menu.site.id][menu.changes[-1]])[:PAIRED_BLOCKS]
    pairs = itertools.pairwise(sorted(cheapest, key=lambda menu: menu.site.positions))
    probes = [_pair_probe(evidence, pair) for pair in pairs]
    return profile.findings.prober.losses(probes, feeds, "losses of pairs")


def _interactions(nodes: list[Node], together: dict[Hashable, float]) -> tuple[Interaction, ...]:
    """What a pair loses beyond its two losses. A few samples cannot show that it loses less."""
    indices, found = {node.id: index for index, node in enumerate(nodes)}, []
    for ids, loss in together.items():
        assert isinstance(ids, tuple)
        first, second = (nodes[indices[name]] for name in ids)
        table = np.zeros((len(first.options), len(second.options)))
        table[-1, -1] = short(loss - first.options[-1].loss - second.options[-1].loss)
        if table[-1, -1] > 0:
            found.append(Interaction((indices[first.id], indices[second.id]), table.tolist()))
    return tuple(found)
