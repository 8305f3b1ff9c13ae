"""What the search may choose from: the techniques in use, and the nodes that the user has pinned."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

from graphpress.deploy.options import Deployment
from graphpress.errors import InputError
from graphpress.families.registry import family_of
from graphpress.graph.setting_name import SUFFIXES, Compute, split_setting
from graphpress.network.layers import Layer
from graphpress.profiling.options import Pin, SpaceOptions
from graphpress.profiling.profile import Profile
from graphpress.profiling.targets import objection
from graphpress.quantization.formats.floats import original_precision
from graphpress.quantization.formats.interface import Precision
from graphpress.quantization.formats.registry import parse_precision, precisions_for
from graphpress.techniques.approximation import Approximation, Setting
from graphpress.techniques.interface import Change, Cut, Technique
from graphpress.techniques.registry import REGISTRY, Techniques
from graphpress.util.arrays import Array
from graphpress.workload.model import Model
from graphpress.workload.workload import Workload


@dataclass(frozen=True)
class NodePin:
    change: Change | None
    precision: Precision | None = None  # of a layer; None leaves it to the search
    untouched: bool = field(default=False, compare=False)  # not even refitted

    @property
    def needs_data(self) -> bool:
        if isinstance(self.change, Cut):
            return self.change.keep < 1
        return bool(self.change or (self.precision and self.precision.compute == "static"))


@dataclass(frozen=True)
class SearchSpace:
    techniques: frozenset[str]
    pins: dict[str, NodePin]  # by the node's id
    available: Techniques  # all, whether in use or not
    timed: bool  # whether latency is limited or minimised
    computes: tuple[Compute, ...]  # that the search may choose
    grouped: bool  # whether dense layers may have a scale per group of inputs
    large: bool  # whether the model is, so that a weight which is restored to floats takes too much memory
    budgeted: frozenset[str] = field(repr=False)  # the costs that have budgets; no part of a cached step's key
    may_grow: bool = field(repr=False)  # whether the user has left the techniques to the run

    def grown(self, deployment: Deployment, is_default: bool = False) -> SearchSpace:
        """With all techniques that can pay here. Unasked, no MAC is saved at the price of time.

        Whole layers and positions are given up only for a speed that the user has asked for.
        """
        saves_work = self.timed or "macs" in self.budgeted
        on_x86 = saves_work and deployment.target in (None, "x86")
        names = {name for name, technique in REGISTRY.items() if on_x86 or not technique.for_speed}
        if is_default or not saves_work:
            names -= self.available.of_work.keys()
        return replace(self, techniques=frozenset({"precision", *names}), timed=True)

    def without_thinning(self) -> SearchSpace:
        return replace(self, techniques=self.techniques & {"precision", *self.available.of_work})

    @property
    def cache_key(self) -> tuple[object, ...]:
        """A set's repr has no fixed order."""
        return replace(self, techniques=frozenset()), sorted(self.techniques)

    def wants(self, technique: str) -> bool:
        pinned = {pin.change.technique for pin in self.pins.values() if pin.change}
        return technique in self.techniques | pinned

    def in_use(self) -> list[Technique[Any]]:
        return [technique for name, technique in self.available.by_name.items() if self.wants(name)]

    def apply(self, profile: Profile, deployment: Deployment) -> Profile:
        layers, menus = profile.rewriter.layers, [list(range(len(choices))) for choices in profile.choices]
        for index, layer in enumerate(layers):
            weight = profile.rewriter.network.constants[layer.weight]
            menus[index] = self._allowed(layer, weight, [x.setting for x in profile.choices[index]], deployment)
        untouched = {i for i, layer in enumerate(layers) if layer.id in self.pins and self.pins[layer.id].untouched}
        uncompressed = {node.id: node.options[0].costs for node in profile.graph.nodes}
        return replace(profile.restricted(menus), untouched=untouched, uncompressed=uncompressed)

    def _allowed(self, layer: Layer, weight: Array, settings: list[Setting], deployment: Deployment) -> list[int]:
        pin = self.pins.get(layer.id)
        menu = [n for n, setting in enumerate(settings) if self._allows(pin, setting, settings[0].precision)]
        if not menu:
            raise InputError(
                f"{layer.id!r} cannot take the setting that it is pinned to. Choose from its options in graph.json."
            )
        reasons = {n: objection(deployment, layer, settings[n]) for n in menu}
        if all(reasons.values()):
            raise InputError(f"{layer.id!r} cannot take its setting: {reasons[menu[0]]}. Give it another.")
        menu = [n for n in menu if not reasons[n]]
        menu = [n for n in menu if settings[n].precision.is_restored_once(layer, weight)] or menu
        int8 = [n for n in menu if settings[n].precision.compute != "float"]
        if self.large and int8 and not pin:
            return [n for n in menu if n == 0 or n in int8]
        return menu

    def _allows(self, pin: NodePin | None, setting: Setting, original: Precision) -> bool:
        if pin and setting.approximation != pin.change:
            return False
        if pin and pin.precision:
            return setting.precision == pin.precision
        any_precision = bool(pin) or "precision" in self.techniques
        return setting.precision.compute in self.computes and (any_precision or setting.precision == original)


def make_search_space(
    options: SpaceOptions, work: Workload, budgets: Collection[str], minimize: Collection[str]
) -> SearchSpace:
    model, techniques = work.model, Techniques(work, options.for_techniques())
    pins: dict[str, NodePin] = {}
    for pin in options.pins:
        found = _kept(pin, model, techniques) if pin.setting is None else _parse(pin, pin.setting, model, techniques)
        # A later pin overrides an earlier one, but one that says the same leaves a kept layer untouched.
        pins |= {node: wanted for node, wanted in found.items() if wanted.untouched or wanted != pins.get(node)}
    if not work.has_data:
        if any(pin.needs_data for pin in pins.values()):
            raise InputError("Settings that prune, approximate or end in a8 are fitted to samples. Add --data.")
        pins = {node: pin for node, pin in pins.items() if not pin.change}
    # A static scale needs the range of real inputs.
    computes = tuple(compute for compute in SUFFIXES if work.has_data or compute != "static")
    grouped = work.deployment.ort_operators or (family_of(model.feed).memory_bound and not model.spill)
    grouped = grouped or any(pin.precision and pin.precision.format.optional for pin in pins.values())
    return SearchSpace(
        techniques=options.techniques or frozenset({"precision"}),
        pins=pins,
        available=techniques,
        timed="latency_ms" in (budgets or minimize),
        computes=computes,
        grouped=grouped,
        large=bool(model.spill),
        budgeted=frozenset(budgets),
        may_grow=options.techniques is None and work.has_data and not model.spill,
    )


def _matches(pin: Pin, ids: list[str], kind: str) -> list[int]:
    found = [n for n, name in enumerate(ids) if name == pin.pattern]
    if not found and not pin.literal:
        found = [n for n, name in enumerate(ids) if fnmatchcase(name, pin.pattern)]
    if found:
        return found
    examples = f"Its {kind}s have names such as {', '.join(map(repr, ids[:2]))}" if ids else f"It has no {kind}s"
    remedy = "A plan fits only the architecture that it was made for" if pin.literal else "* matches any text"
    raise InputError(
        f"The model has no {kind} {'named' if pin.literal else 'that matches'} {pin.pattern!r}. {examples}. {remedy}."
    )


def _kept(pin: Pin, model: Model, techniques: Techniques) -> dict[str, NodePin]:
    """The layers stay as they are, and so the groups that they belong to stay whole."""
    pins = {}
    for index in _matches(pin, [layer.id for layer in model.layers], "layer"):
        layer = model.layers[index]
        pins[layer.id] = NodePin(None, original_precision(model.network.constants[layer.weight]), untouched=True)
        for technique in techniques.of_groups.values():
            sites = [site for site in technique.sites.values() if index in (*site.inputs, *site.outputs)]
            sites += [site for site in technique.sites.values() if index in site.multiplied and not site.frozen]
            pins |= {site.id: NodePin(technique.keeping(site, 1.0)) for site in sites}
    return pins


def _parse(pin: Pin, setting: str, model: Model, techniques: Techniques) -> dict[str, NodePin]:
    for group in techniques.of_groups.values():
        if name := group.pattern.fullmatch(setting):
            sites = list(group.sites.values())
            matched = [sites[n] for n in _matches(pin, list(group.sites), group.site_kind)]
            free = [site for site in matched if not site.frozen]  # a wildcard means those that can be cut
            return {site.id: NodePin(group.parse(site, name)) for site in free or matched}
    layers = [model.layers[n] for n in _matches(pin, [layer.id for layer in model.layers], "layer")]
    return {layer.id: _layer_pin(setting, layer, model, techniques) for layer in layers}


def _layer_pin(setting: str, layer: Layer, model: Model, techniques: Techniques) -> NodePin:
    structure, rest = split_setting(setting)
    precision = parse_precision(rest, precisions_for(layer, model.network.constants[layer.weight]))
    structure = structure if precision else setting
    approximation: Approximation | None = None
    for technique in techniques.of_layers.values():
        if name := technique.pattern.fullmatch(structure):
            approximation = technique.parse(technique.sites[layer.id], name)
    if not approximation and (structure or not precision):
        examples = ", ".join(technique.example for technique in REGISTRY.values())
        raise InputError(f"{setting!r} is not a setting. Settings look like fp32, w4, w4a8, {examples}.")
    if precision:
        refusal = precision.refusal(layer, model.network.constants[layer.weight], whole=not approximation)
        if not refusal and approximation and not approximation.int8 and precision.compute != "float":
            refusal = f"{approximation.technique} computes in float"
        if refusal:
            raise InputError(f"{layer.id!r} cannot take {setting}: {refusal}. Give it another setting, such as w8.")
    return NodePin(approximation, precision)
