"""Adding the changes that thin layers to a profile: what each one loses, and what it saves."""

from __future__ import annotations

from dataclasses import replace

from graphpress.profiling.change_losses import Assessed, Losses, Menu, cut_node, menus_of, with_cuts
from graphpress.profiling.precision import layer_option
from graphpress.profiling.profile import Profile
from graphpress.profiling.search_space import SearchSpace
from graphpress.profiling.structure_costs import approximation_costs, scaled_layers
from graphpress.techniques.evidence import Evidence
from graphpress.util.progress import Progress
from graphpress.workload.workload import Workload


def add_approximations(work: Workload, profile: Profile, space: SearchSpace, progress: Progress) -> Profile:
    """As further options of the layers' nodes, at several precisions each."""
    evidence = profile.evidence(work)
    with progress.clock.stage("approximations"):
        menus = menus_of(profile.techniques.of_layers, space, evidence)
    wanted = {i: [x for menu in menus if menu.site.layer == i for x in menu.changes] for i in evidence.moments}
    costs = approximation_costs(work, profile, space, wanted, progress)
    paying = {(index, setting.approximation) for index, setting in costs}
    menus = [replace(m, changes=[x for x in m.changes if (m.site.layer, x) in paying]) for m in menus]
    menus = [menu for menu in menus if menu.changes]
    losses = _losses(menus, profile, evidence, progress, "approximations", "approximations' losses")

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


def add_widths(work: Workload, profile: Profile, space: SearchSpace, progress: Progress) -> Profile:
    """As nodes of their own, which scale the costs of their layers."""
    evidence, techniques = profile.evidence(work), profile.techniques.of_widths
    if not (menus := with_cuts(menus_of(techniques, space, evidence))):
        return profile
    losses = _losses(menus, profile, evidence, progress, "ranking", "cuts' losses")
    groups = [(techniques[menu.changes[0].technique], menu.site) for menu in menus]
    profile = scaled_layers(work, profile, groups, progress)
    added = [cut_node(menu.site, losses[menu.site.id]) for menu in menus]
    graph = replace(profile.graph, nodes=(*profile.graph.nodes, *(node for node, _ in added)))
    return replace(profile, graph=graph, choices=[*profile.choices, *(choices for _, choices in added)])


def _losses(
    menus: list[Menu], profile: Profile, evidence: Evidence, progress: Progress, stage: str, timed_as: str
) -> Losses:
    assessed, prober = Assessed.of(menus, evidence, progress, stage), profile.findings.prober
    probes = assessed.probes(profile, evidence)
    feeds = prober.feeds_for(len(probes), progress.clock.allot(timed_as))
    return assessed.losses(prober.losses(probes, feeds, "losses of changes"))
