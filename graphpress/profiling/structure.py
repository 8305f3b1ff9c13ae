"""Adding the techniques' changes to a profile: what each one loses, and what it saves."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphpress.graph.graph import COSTS, WIDTH, Interaction, Node
from graphpress.measure.probes import Probe
from graphpress.network.network import Network
from graphpress.profiling.precision import layer_option
from graphpress.profiling.prober import Prober
from graphpress.profiling.profile import Choice, Profile, option_for, short
from graphpress.profiling.search_space import SearchSpace
from graphpress.profiling.structure_costs import approximation_costs, scaled_layers
from graphpress.profiling.work_costs import work_factors
from graphpress.techniques.editor import Editor
from graphpress.techniques.evidence import Evidence
from graphpress.techniques.interface import Change, Cut, Site, Technique
from graphpress.util.clock import Allowance
from graphpress.util.parallel import parallel_map
from graphpress.util.progress import Progress, counted
from graphpress.workload.workload import Workload

PAIRED_BLOCKS, PROBED_AGAIN = 6, 5
LEAST_SAMPLES = 12  # for a probe of whole layers' work, however short the time

Losses = dict[str, dict[Any, float]]  # by site and change


@dataclass(frozen=True)
class Menu:
    technique: Technique[Any]
    site: Site
    changes: list[Any]


def add_approximations(work: Workload, profile: Profile, space: SearchSpace, progress: Progress) -> Profile:
    """As further options of the layers' nodes, at several precisions each."""
    evidence = profile.evidence(work)
    with progress.clock.stage("approximations"):
        menus = _menus(profile.techniques.of_layers, space, evidence)
    wanted = {i: [x for menu in menus if menu.site.layer == i for x in menu.changes] for i in evidence.moments}
    costs = approximation_costs(work, profile, space, wanted, progress)
    paying = {(index, setting.approximation) for index, setting in costs}
    menus = [replace(m, changes=[x for x in m.changes if (m.site.layer, x) in paying]) for m in menus]
    menus = [menu for menu in menus if menu.changes]
    losses, _ = _losses(menus, profile, evidence, progress, "approximations", "approximations' losses")

    nodes, choices = list(profile.graph.nodes), [list(some) for some in profile.choices]
    for (index, setting), amounts in costs.items():
        layer, change = work.model.layers[index], setting.approximation
        assert change
        # Each part is taken to lose as much to rounding as the whole layer did.
        parts = len(change.shapes(evidence.geometry(index)))
        rounding = profile.findings.sensitivities[index].losses(profile.rewriter.quantized[index], setting.precision)
        causes = {"weights": parts * rounding[0], "activations": parts * rounding[1]}
        causes[change.technique] = losses[layer.id][change]
        option, choice = layer_option(layer, setting, causes, amounts)
        nodes[index] = replace(nodes[index], options=(*nodes[index].options, option))
        choices[index].append(choice)
    return replace(profile, graph=replace(profile.graph, nodes=tuple(nodes)), choices=choices)


def add_cuts(work: Workload, profile: Profile, space: SearchSpace, progress: Progress) -> Profile:
    """As nodes of their own, which cost nothing and scale the costs of their layers."""
    evidence = profile.evidence(work)
    menus = _menus(profile.techniques.of_groups, space, evidence)
    menus = [menu for menu in menus if any(cut.keep < 1 for cut in menu.changes)]
    if not menus:
        return profile
    menus.sort(key=lambda menu: bool(menu.site.multiplied))
    losses, feeds = _losses(menus, profile, evidence, progress, "ranking", "cuts' losses")
    together = _pair_losses(menus, losses, profile, evidence, feeds)
    of_channels = [menu for menu in menus if not menu.site.multiplied]
    of_work = {menu.site.id: (menu.site, list(losses[menu.site.id])) for menu in menus if menu.site.multiplied}
    factors = work_factors(work, profile, list(of_work.values()), progress)
    if groups := [(profile.techniques.of_groups[menu.changes[0].technique], menu.site) for menu in of_channels]:
        profile = scaled_layers(work, profile, groups, progress)

    nodes, choices = list(profile.graph.nodes), list(profile.choices)
    for site in (menu.site for menu in menus):
        choices.append([Choice(cut, {cut.technique: loss}) for cut, loss in losses[site.id].items()])
        options = [option_for(choice, dict.fromkeys(COSTS, 0.0)) for choice in choices[-1]]
        options = [replace(option, multiplies=factors.get((site.id, option.name), {})) for option in options]
        nodes.append(Node(site.id, WIDTH, tuple(options), site.shape))
    graph = replace(profile.graph, nodes=tuple(nodes), interactions=_interactions(nodes, together))
    return replace(profile, graph=graph, choices=choices)


def _menus(techniques: Mapping[str, Technique[Any]], space: SearchSpace, evidence: Evidence) -> list[Menu]:
    menus = []
    for name in filter(space.wants, techniques):
        technique = techniques[name]
        for site in technique.sites.values():
            if site.frozen or not site.inputs.keys() <= evidence.moments.keys():
                continue
            pin = space.pins.get(site.id)
            if pin and pin.change and pin.change.technique == name:
                menus.append(Menu(technique, site, [pin.change]))
            elif not pin and name in space.techniques:
                menus.append(Menu(technique, site, technique.changes(site, evidence)))
    return menus


def _losses(
    menus: list[Menu], profile: Profile, evidence: Evidence, progress: Progress, stage: str, timed_as: str
) -> tuple[Losses, int]:
    """Every change gets an error, and a few probes say how much loss an error brings.

    Also returns the feeds on which cuts of whole layers' work were probed.
    """
    with progress.stage(stage, len(menus), "sites") as bar:
        assessed = parallel_map(lambda menu: menu.technique.assess(menu.site, menu.changes, evidence), menus, 4)
        errors = list(counted(assessed, bar))
    found = [(m, some, m.technique.to_probe(some)) for m, some in zip(menus, errors, strict=True)]
    probes = [(m.site, change_probe(profile, evidence, m.site.id, x)) for m, _, probed in found for x in probed]
    prober = profile.findings.prober
    feeds = prober.feeds_for(len(probes), progress.clock.allot(timed_as))
    measured = prober.losses([x for site, x in probes if not site.multiplied], feeds, "losses of changes")
    # One such probe can decide a plan, where the errors of many small ones even out.
    feeds = max(feeds, evidence.samples.feeds_for(LEAST_SAMPLES))
    measured |= prober.losses([x for site, x in probes if site.multiplied], feeds, "losses of changes")
    lowering = [x for site, x in probes if site.multiplied and not site.positions]
    measured |= _probed_again(lowering, measured, prober, feeds, progress.clock.allot(timed_as))
    losses: Losses = defaultdict(dict)
    for menu, by_change, probed in found:
        losses[menu.site.id] |= menu.technique.losses(by_change, {x: measured[menu.site.id, x] for x in probed})
    return losses, feeds


def _probed_again(
    probes: list[Probe], losses: dict[Hashable, float], prober: Prober, feeds: int, allowance: Allowance
) -> dict[Hashable, float]:
    """A plan takes one resolution, and a few samples rank them badly. So those that lose least get more samples."""
    best = sorted(probes, key=lambda probe: losses[probe.key])[:PROBED_AGAIN]
    more = prober.feeds_for(len(best), allowance) if best else 0
    return prober.losses(best, more, "losses of changes") if more >= 1.5 * feeds else {}


def change_probe(profile: Profile, evidence: Evidence, site_id: str, change: Change) -> Probe:
    technique, model = profile.techniques.by_name[change.technique], evidence.model
    site = technique.sites[site_id]

    def piece(span: range) -> Network:
        editor = Editor(model.network, model.layers, model.tensor_info)
        technique.sketch(editor, site, change, evidence)
        return editor.piece(span)

    def whole(_: range) -> Network:
        assert isinstance(change, Cut)
        editor = Editor(profile.techniques.apply([change])[0], model.layers, model.tensor_info)
        technique.sketch(editor, site, change, evidence)
        return editor.piece()

    positions = [*site.positions, *(x for index in site.inputs for x in model.layers[index].all_positions)]
    if positions:
        return Probe((site_id, change), positions, piece)
    return Probe((site_id, change), range(len(model.network.nodes)), whole)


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
