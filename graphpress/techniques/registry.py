"""Every technique that changes a model's structure. A new one also gets its name in options.py."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from graphpress.network.layers import find_layers
from graphpress.network.network import Network
from graphpress.techniques.blocks import Blocks
from graphpress.techniques.filter_sampling import FilterSamplingTechnique
from graphpress.techniques.interface import Cut, GroupTechnique, LayerTechnique, Technique, WorkTechnique
from graphpress.techniques.low_rank import LowRankTechnique
from graphpress.techniques.options import TechniqueOptions
from graphpress.techniques.perforation import PerforationTechnique
from graphpress.techniques.pruning.technique import Pruning
from graphpress.techniques.resolution import Resolution
from graphpress.techniques.tokens.technique import Tokens
from graphpress.util.arrays import Array
from graphpress.workload.model import Model
from graphpress.workload.workload import Workload

REGISTRY: dict[str, type[Technique[Any]]] = {
    "pruning": Pruning,  # first, as it finds nodes by their positions in the original
    "low-rank": LowRankTechnique,
    "perforation": PerforationTechnique,
    "sampling": FilterSamplingTechnique,
    "blocks": Blocks,
    "resolution": Resolution,
    "tokens": Tokens,
}


class Techniques:
    """The registry's techniques for one model."""

    def __init__(self, work: Workload, options: TechniqueOptions) -> None:
        self.options, self._model = options, work.model
        self.by_name = {name: technique(work, options) for name, technique in REGISTRY.items()}
        self.of_layers = {name: x for name, x in self.by_name.items() if isinstance(x, LayerTechnique)}
        self.of_groups = {name: x for name, x in self.by_name.items() if isinstance(x, GroupTechnique)}
        self.of_work = {name: x for name, x in self.of_groups.items() if isinstance(x, WorkTechnique)}
        self.of_widths = {name: x for name, x in self.of_groups.items() if name not in self.of_work}

    def __repr__(self) -> str:
        return f"Techniques({self.options})"  # a part of cached steps' keys

    def apply_last(self, cuts: Sequence[Cut], network: Network) -> Network:
        """For the cuts that are not refitted."""
        for cut in cuts:
            network, _ = self.of_groups[cut.technique].apply(network, [cut])
        return network

    def apply(self, cuts: Sequence[Cut]) -> tuple[Network, dict[int, Array]]:
        """The original after these cuts, and which output channels stay of each layer that they touch."""
        network, channels = self._model.network, dict[int, Array]()
        for name, technique in self.of_groups.items():
            if own := [cut for cut in cuts if cut.technique == name]:
                network, kept = technique.apply(network, own)
                channels |= kept
        return network, channels

    def teacher(self, cuts: Sequence[Cut]) -> Model:
        """The model whose layers' outputs a plan with these cuts is refitted to."""
        network = self._model.network
        for name, technique in self.of_work.items():
            if own := [cut for cut in cuts if cut.technique == name]:
                network = technique.teacher(network, own)
        if network is self._model.network:
            return self._model
        by_weight = {layer.weight: layer for layer in find_layers(network)[0]}
        return replace(self._model, network=network, layers=[by_weight[x.weight] for x in self._model.layers])
