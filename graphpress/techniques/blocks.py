"""Dropping the branch of a residual sum: a block of convolutions, an attention or a feed-forward layer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from graphpress.measure.runtime import open_session
from graphpress.network.network import Network, is_op, reads, sort_and_prune
from graphpress.network.patches import without_padding
from graphpress.network.renaming import alias
from graphpress.techniques.editor import Editor
from graphpress.techniques.evidence import Evidence
from graphpress.techniques.interface import Cut, Site, WorkTechnique
from graphpress.util.arrays import Array

WHOLE, DROPPED = "whole", "dropped"
MEAN_SAMPLES = 8


@dataclass(frozen=True)
class Drop(Cut):
    technique: ClassVar[str] = "blocks"
    total: str  # the output of the residual sum


@dataclass(frozen=True)
class Block:
    position: int  # of the sum
    slot: int  # of the branch among its inputs
    layers: tuple[int, ...]  # that only the branch needs


class Blocks(WorkTechnique[Drop]):
    pattern = re.compile(f"{WHOLE}|{DROPPED}")
    example = DROPPED
    site_kind = "block"

    @cached_property
    def _blocks(self) -> dict[str, Block]:
        """By the output of their sum."""
        network, layers, shapes = self.model.network, self.model.layers, self.model.tensor_info.shapes
        makers = {name: position for position, node in enumerate(network.nodes) for name in node.output}
        readers, blocks = network.readers(), {}
        for position, node in enumerate(network.nodes):
            if not is_op(node, "Add") or len({shapes.get(name) for name in (*node.input, *node.output)}) > 1:
                continue
            slot = int(makers.get(node.input[1], -1) > makers.get(node.input[0], -1))
            branch, shortcut = node.input[slot], node.input[1 - slot]
            if readers[branch] != [position] or branch not in makers or shortcut in self.model.tensor_info.static:
                continue
            inside = _needed_only_for(network, readers, makers, makers[branch])
            gone = tuple(index for index, layer in enumerate(layers) if inside.issuperset(layer.positions))
            starts_at_shortcut = not inside.isdisjoint(readers[shortcut])
            if gone and starts_at_shortcut and all(layers[index].refittable for index in gone):
                blocks[node.output[0]] = Block(position, slot, gone)
        return blocks

    @cached_property
    def sites(self) -> dict[str, Site]:
        sites: dict[str, Site] = {}
        # An encoder-decoder is cut into its files at tensors that a dropped block may take with it.
        for block in () if self.model.spill or self.model.generates else self._blocks.values():
            name = f"{self.model.layers[block.layers[-1]].id}:block"
            if name not in sites and len(block.layers) < len(self.model.layers):
                sites[name] = Site(name, {}, {}, multiplied=block.layers, positions=(block.position,))
        return sites

    def keeping(self, site: Site, share: float) -> Drop:
        total = self.model.network.nodes[site.positions[0]].output[0]
        return Drop(WHOLE, 1.0, total) if share >= 0.5 else Drop(DROPPED, 0.0, total)

    def parse(self, site: Site, name: re.Match[str]) -> Drop:
        return self.keeping(site, float(name[0] == WHOLE))

    def changes(self, site: Site, evidence: Evidence) -> list[Drop]:
        return [self.keeping(site, 1), self.keeping(site, 0)]

    @cached_property
    def _means(self) -> dict[str, Array]:
        """By block, the mean of each channel of its branch."""
        network, samples, means = self.model.network, self.work.probed, dict[str, list[Array]]()
        branches = [network.nodes[block.position].input[block.slot] for block in self._blocks.values()]
        session = open_session(network.to_model(outputs=branches).SerializeToString(), lean=True)
        for feed in samples.split(samples.feeds_for(MEAN_SAMPLES))[0]:
            for (total, block), x in zip(self._blocks.items(), session.run(None, feed), strict=True):
                if self.model.layers[block.layers[-1]].kind == "conv":
                    mean = x.mean((0, *range(2, x.ndim)), keepdims=True)
                else:
                    mean = without_padding(x, samples.real_tokens(feed)).reshape(-1, x.shape[-1]).mean(0)
                means.setdefault(total, []).append(mean)
        # A last axis that follows the length of the input has no mean by channel.
        return {
            total: np.mean(some, 0) if len({x.shape for x in some}) == 1 else np.zeros((), some[0].dtype)
            for total, some in means.items()
        }

    def sketch(self, editor: Editor, site: Site, change: Drop, evidence: Evidence) -> None:
        """The branch gives its mean, which is the least that refitting the later layers takes up."""
        block = self._blocks[change.total]
        editor.fix_input(block.position, block.slot, self._means[change.total])

    def apply(self, network: Network, cuts: Sequence[Drop]) -> tuple[Network, dict[int, Array]]:
        """An alias takes the place of each sum, so that later layers find their residual under its name."""
        totals, nodes, copied = {cut.total for cut in cuts}, [], set[str]()
        clamped: set[str] = set()  # known not to be negative
        for node in network.nodes:
            if node.output[0] in totals:
                shortcut = node.input[1 - self._blocks[node.output[0]].slot]
                node = alias(shortcut, node.output[0])
            elif is_op(node, "Relu") and node.input[0] in copied & clamped:  # it would not run in int8
                node = alias(node.input[0], node.output[0])
            if is_op(node, "Identity"):
                copied.add(node.output[0])
            if is_op(node, "Relu") or (is_op(node, "Identity", "MaxPool") and node.input[0] in clamped):
                clamped.add(node.output[0])
            nodes.append(node)
        return replace(network, nodes=sort_and_prune(nodes, network.outputs)), {}


def _needed_only_for(network: Network, readers: dict[str, list[int]], makers: dict[str, int], last: int) -> set[int]:
    """The positions of that node, and of those whose results nothing else needs."""
    inside, waiting = {last}, [last]
    while waiting:
        for position in {makers[name] for name in reads(network.nodes[waiting.pop()]) if name in makers} - inside:
            if all(inside.issuperset(readers[name]) for name in network.nodes[position].output):
                inside.add(position)
                waiting.append(position)
    return inside
