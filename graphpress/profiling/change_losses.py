"""The changes that the techniques offer at each site, and what each one loses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from graphpress.graph.graph import COSTS, WIDTH, Node
from graphpress.measure.probes import Probe
from graphpress.network.network import Network
from graphpress.profiling.profile import Choice, Profile, option_for
from graphpress.profiling.search_space import SearchSpace
from graphpress.techniques.editor import Editor
from graphpress.techniques.evidence import Evidence
from graphpress.techniques.interface import Change, Cut, Site, Technique
from graphpress.util.parallel import parallel_map
from graphpress.util.progress import Progress, counted

Losses = dict[str, dict[Any, float]]  # by site and change


@dataclass(frozen=True)
class Menu:
    technique: Technique[Any]
    site: Site
    changes: list[Any]


def menus_of(techniques: Mapping[str, Technique[Any]], space: SearchSpace, evidence: Evidence) -> list[Menu]:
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


def with_cuts(menus: list[Menu]) -> list[Menu]:
    """Those that leave a choice."""
    return [menu for menu in menus if any(cut.keep < 1 for cut in menu.changes)]


@dataclass(frozen=True)
class Assessed:
    """Every change has an error, and a few probes say how much loss an error brings."""

    menus: list[Menu]
    errors: list[dict[Any, float]]  # by menu and change

    @classmethod
    def of(cls, menus: list[Menu], evidence: Evidence, progress: Progress, stage: str) -> Assessed:
        with progress.stage(stage, len(menus), "sites") as bar:
            errors = parallel_map(lambda menu: menu.technique.assess(menu.site, menu.changes, evidence), menus, 4)
            return cls(menus, list(counted(errors, bar)))

    def probes(self, profile: Profile, evidence: Evidence) -> list[Probe]:
        return [
            change_probe(profile, evidence, menu.site.id, change)
            for menu, errors in zip(self.menus, self.errors, strict=True)
            for change in menu.technique.to_probe(errors)
        ]

    def losses(self, measured: Mapping[Hashable, float]) -> Losses:
        """`measured` are the losses of the probes."""
        losses: Losses = defaultdict(dict)
        for menu, errors in zip(self.menus, self.errors, strict=True):
            probed = {change: measured[menu.site.id, change] for change in menu.technique.to_probe(errors)}
            losses[menu.site.id] |= menu.technique.losses(errors, probed)
        return losses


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


def cut_node(site: Site, losses: Mapping[Cut, float]) -> tuple[Node, list[Choice]]:
    """It costs nothing itself."""
    choices = [Choice(cut, {cut.technique: loss}) for cut, loss in losses.items()]
    options = tuple(option_for(choice, dict.fromkeys(COSTS, 0.0)) for choice in choices)
    return Node(site.id, WIDTH, options, site.shape), choices
