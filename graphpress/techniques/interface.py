"""What a technique must provide. A technique offers changes at sites, and each site is one node of the graph.

A `LayerTechnique` changes single layers: its changes are approximations, which the profile pairs with precisions.
A `GroupTechnique` has sites that are nodes of their own: its changes are cuts, each of which keeps a share of the
channels of several layers. A `WorkTechnique` is one whose cuts multiply the work of whole layers instead: by a share
of the positions, or by nothing for a block that is dropped.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Generic, TypeVar

from graphpress.errors import InputError
from graphpress.network.layers import Skipped
from graphpress.network.network import Network
from graphpress.quantization.moments import MAX_INPUTS
from graphpress.techniques.approximation import Approximation
from graphpress.techniques.editor import Editor, geometry_of
from graphpress.techniques.evidence import Evidence
from graphpress.techniques.least_squares import squared_error
from graphpress.techniques.options import TechniqueOptions
from graphpress.util.arrays import Array
from graphpress.workload.workload import Workload


@dataclass(frozen=True)
class Site:
    id: str  # of its node
    inputs: dict[int, float]  # per layer, the share of its input channels that the site covers
    outputs: dict[int, float]
    frozen: str = ""  # why nothing can be changed here
    shape: tuple[int, ...] = ()  # of a node of its own
    multiplied: tuple[int, ...] = ()  # the layers whose whole costs its cuts change
    positions: tuple[int, ...] = ()  # of such a site, the nodes that `sketch` edits, if it needs no `apply` before it

    @property
    def layer(self) -> int:
        """Of a site that is one layer."""
        (index,) = self.inputs
        return index


@dataclass(frozen=True)
class Cut:
    technique: ClassVar[str]
    refitted: ClassVar[bool] = True  # if not, it is made last, in the network that is rounded already
    name: str
    keep: float  # the share of the site that stays


Change = Approximation | Cut
AnyChange = TypeVar("AnyChange", bound=Change)
AnyApproximation = TypeVar("AnyApproximation", bound=Approximation)
AnyCut = TypeVar("AnyCut", bound=Cut)


class Technique(ABC, Generic[AnyChange]):
    """Made once for a run's model. Changes are frozen dataclasses, as the cache stores them."""

    pattern: ClassVar[re.Pattern[str]]  # of its changes' names
    example: ClassVar[str]  # of a setting, for messages
    uses_output_fisher: ClassVar[bool] = False
    for_speed: ClassVar[bool] = False  # it exists to save time, and its saving depends on x86's blocked float layout

    def __init__(self, work: Workload, options: TechniqueOptions) -> None:
        self.work, self.model, self.options = work, work.model, options

    @cached_property
    @abstractmethod
    def sites(self) -> dict[str, Site]:
        """By id, with the frozen ones."""

    @abstractmethod
    def parse(self, site: Site, name: re.Match[str]) -> AnyChange:
        """Raises InputError if the site cannot take that change."""

    @abstractmethod
    def changes(self, site: Site, evidence: Evidence) -> list[AnyChange]:
        """Those to offer to the search."""

    @abstractmethod
    def assess(self, site: Site, changes: Sequence[AnyChange], evidence: Evidence) -> dict[AnyChange, float]:
        """Each change, with any details now worked out, and its error in a unit of the technique's own."""

    @abstractmethod
    def sketch(self, editor: Editor, site: Site, change: AnyChange, evidence: Evidence) -> None:
        """For a probe, edit the layers of `site.inputs` so that they act as they would after the change."""

    def to_probe(self, errors: Mapping[AnyChange, float]) -> list[AnyChange]:
        """The few changes of a site whose loss is measured."""
        return [sorted(errors, key=errors.__getitem__)[len(errors) // 2]]

    def losses(self, errors: Mapping[AnyChange, float], probed: Mapping[AnyChange, float]) -> dict[AnyChange, float]:
        """Of all changes of a site, from the measured ones."""
        ((middle, loss),) = probed.items()
        return {change: loss * error / (errors[middle] or 1) for change, error in errors.items()}

    def skipped(self) -> list[Skipped]:
        """What the run should list as left alone."""
        return []


class LayerTechnique(Technique[AnyApproximation]):
    """Its approximations know how they are written and fitted, so it needs only `changes`."""

    approximation: type[AnyApproximation]  # its fields are the groups of `pattern`, in order

    @cached_property
    def sites(self) -> dict[str, Site]:
        return {x.id: Site(x.id, {i: 1.0}, {i: 1.0}, self._frozen(i)) for i, x in enumerate(self.model.layers)}

    def _frozen(self, index: int) -> str:
        layer = self.model.layers[index]
        if self.model.spill:
            return "a model over 2 GB is only rounded"
        if not layer.refittable:
            return layer.note or "it is a table"
        weight = self.model.network.constants[layer.weight]
        return "it has too many inputs" if weight.size // weight.shape[layer.axis] > MAX_INPUTS else ""

    def parse(self, site: Site, name: re.Match[str]) -> AnyApproximation:
        change = self.approximation(*(int(text) if text.isdigit() else text for text in name.groups()))
        layer = self.model.layers[site.layer]
        refusal = site.frozen or change.refusal(geometry_of(self.model.network, layer, self.model.tensor_info))
        if refusal:
            raise InputError(f"{site.id!r} cannot take {name[0]}: {refusal}. Give it another setting, such as w8.")
        return change

    def assess(
        self, site: Site, changes: Sequence[AnyApproximation], evidence: Evidence
    ) -> dict[AnyApproximation, float]:
        """The squared error of the layer's output."""
        index = site.layer
        layer, weight, covariance = evidence.geometry(index), evidence.weight(index), evidence.covariance(index)
        rows = evidence.moments[index].rows
        return {x: squared_error(weight - x.sketch(layer, weight, covariance, rows)[1], covariance) for x in changes}

    def sketch(self, editor: Editor, site: Site, change: AnyApproximation, evidence: Evidence) -> None:
        index = site.layer
        layer, weight = evidence.geometry(index), evidence.weight(index)
        parts, whole = change.sketch(layer, weight, evidence.covariance(index), evidence.moments[index].rows)
        editor.install_matrices(index, parts, evidence.shifted_bias(index, weight - whole), change)


class GroupTechnique(Technique[AnyCut]):
    site_kind: ClassVar[str]  # the word for a site in messages

    @abstractmethod
    def keeping(self, site: Site, share: float) -> AnyCut:
        """A cut that keeps about this share, and all at 1. It serves for timing, so it need not be the best."""

    @abstractmethod
    def apply(self, network: Network, cuts: Sequence[AnyCut]) -> tuple[Network, dict[int, Array]]:
        """A new network, to be refitted, and by layer which of its output channels stay.

        Weights and tensors keep their names. Techniques are applied in the order of the registry.
        """


class WorkTechnique(GroupTechnique[AnyCut]):
    """It needs only `apply`: the profile runs the network that each cut gives, and weighs and times its layers.

    A site names the layers that it can affect in `multiplied`, and covers no channels. The search's tables grow with
    the product of the cuts of all sites that reach one layer. So a choice that reaches all later layers, as a
    resolution does, is best one site whose cuts are whole schedules. Their losses are then measured whole, too.
    """

    def teacher(self, network: Network, cuts: Sequence[AnyCut]) -> Network:
        """The network whose layers' outputs are refitted to. It keeps the original's layers and tensors' names."""
        return network

    def assess(self, site: Site, changes: Sequence[AnyCut], evidence: Evidence) -> dict[AnyCut, float]:
        return {cut: 1 - cut.keep for cut in changes}

    def to_probe(self, errors: Mapping[AnyCut, float]) -> list[AnyCut]:
        return [cut for cut in errors if cut.keep < 1]

    def losses(self, errors: Mapping[AnyCut, float], probed: Mapping[AnyCut, float]) -> dict[AnyCut, float]:
        return {cut: probed.get(cut, 0.0) for cut in errors}

    def sketch(self, editor: Editor, site: Site, change: AnyCut, evidence: Evidence) -> None:
        """The editor holds the network after `apply`, which is probed as it is."""
