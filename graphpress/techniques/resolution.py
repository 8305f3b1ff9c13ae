"""A lower resolution: the image, or the feature map before a stage, is resized inside the graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import ClassVar

import numpy as np
from onnx import NodeProto, helper

from graphpress.errors import InputError
from graphpress.measure.runtime import as_bad_input, open_session
from graphpress.measure.stages import live_after
from graphpress.network.layers import Skipped
from graphpress.network.network import Network, attribute, copy_node, is_op, reads
from graphpress.network.renaming import rename
from graphpress.network.writer import Writer
from graphpress.techniques.evidence import Evidence
from graphpress.techniques.interface import Cut, Site, WorkTechnique
from graphpress.techniques.options import TechniqueOptions
from graphpress.util.arrays import Array
from graphpress.workload.workload import Workload

SITE, RESIZED = "resolution", "resized"
INPUT_SCALES, STAGE_SCALES = (0.93, 0.86, 0.82, 0.79, 0.71, 0.64, 0.57, 0.5), (0.86, 0.71)  # of each side
MAX_STAGES, MIN_SIDE = 3, 8
MAX_STEP = 8  # pixels; a budget that one size just misses should not force a much smaller one
# Resize rounds a side down, and 224 times the float nearest to 6/7 may be just under 192.
ROUNDS_UP = 1 + 1e-6
SHARPENING = 0.4  # a quarter makes up for the blur of linear interpolation at low frequencies; fine detail needs more
JUDGED_SAMPLES = 48
GLOBAL_POOLS = {"AveragePool": "GlobalAveragePool", "MaxPool": "GlobalMaxPool"}


@dataclass(frozen=True)
class Resize(Cut):
    technique: ClassVar[str] = "resolution"
    scale: float  # of each side
    stage: int  # 1 is the input of the first convolution, and each smaller feature map starts another


def resize(scale: Fraction, stage: int = 1) -> Resize:
    if scale == 1:
        return Resize("scale1", 1.0, 1.0, 1)
    return Resize(f"scale{scale}" + (f"@{stage}" if stage > 1 else ""), float(scale) ** 2, float(scale), stage)


class Resolution(WorkTechnique[Resize]):
    pattern = re.compile(r"scale([1-9]\d{0,3})(?:/([1-9]\d{0,3}))?(?:@([1-9]))?")
    example = "scale6/7"
    site_kind = "resolution"

    def __init__(self, work: Workload, options: TechniqueOptions) -> None:
        super().__init__(work, options)
        self._ran: dict[Resize, bool] = {}
        self._sharpened: dict[Resize, bool] = {}

    @cached_property
    def _convs(self) -> dict[int, NodeProto]:
        """Those over two axes, by layer."""
        network = self.model.network
        found = {
            i: x for i, x in enumerate(self.model.layers) if x.op == "Conv" and network.constants[x.weight].ndim == 4
        }
        return {index: network.nodes[x.positions[0]] for index, x in found.items() if x.kind == "conv"}

    def _side(self, name: str) -> int:
        return min(self.model.tensor_info.shapes[name][2:])

    @cached_property
    def _stages(self) -> list[str]:
        """For each size of feature map, the first tensor that a convolution reads and no path passes by."""
        network, info, stages = self.model.network, self.model.tensor_info, list[str]()
        pads = {node.output[0]: position for position, node in enumerate(network.nodes) if is_op(node, "Pad")}
        for index, conv in self._convs.items():
            position = pads.get(conv.input[0], self.model.layers[index].positions[0])  # a border is not resized
            name = network.nodes[position].input[0]
            if self._side(name) < MIN_SIDE or (stages and self._side(name) >= self._side(stages[-1])):
                continue
            made = {*network.inputs, *(x for node in network.nodes[:position] for x in node.output)}
            maps = [x for x in made & live_after(network, position) - info.static if len(info.shapes.get(x, ())) == 4]
            if maps == [name]:
                stages.append(name)
        return stages[:MAX_STAGES]

    @cached_property
    def sites(self) -> dict[str, Site]:
        if self.model.spill or not self._convs:
            return {}
        if not self._stages:
            return {SITE: Site(SITE, {}, {}, f"no feature map of {MIN_SIDE} pixels or more feeds all that follows")}
        following = self._following(self._stages[0])
        nodes, layers = self.model.network.nodes, self.model.layers
        multiplied = tuple(i for i, x in enumerate(layers) if nodes[x.positions[0]].output[0] in following)
        frozen = "" if self._offered else self._refusal(self._candidates()[0])
        return {SITE: Site(SITE, {}, {}, frozen, self.model.tensor_info.shapes[self._stages[0]][2:], multiplied)}

    def _candidates(self) -> list[Resize]:
        """A side is best a multiple of the strides still to come, or of half that, or later maps are rounded up."""
        cuts, sizes = [], {self._side(conv.output[0]) for conv in self._convs.values()}
        last = min(sizes - {1}, default=1)
        for stage, name in enumerate(self._stages, 1):
            side = self._side(name)
            step = 2 ** max(min(side // (2 * last), side // 12, MAX_STEP).bit_length() - 1, 0)
            sides = [step * round(side * scale / step) for scale in (INPUT_SCALES if stage == 1 else STAGE_SCALES)]
            cuts += [resize(Fraction(x, side), stage) for x in dict.fromkeys(sides) if x < side]
        return cuts

    @cached_property
    def _offered(self) -> list[Resize]:
        return [cut for cut in self._candidates() if not self._refusal(cut)]

    def _pools_all(self, node: NodeProto) -> bool:
        """Whether it leaves one value for each channel of a feature map."""
        info = self.model.tensor_info
        if not node.input or len(before := info.shapes.get(node.input[0], ())) != 4:
            return False
        if is_op(node, "ReduceMean", "ReduceMax"):
            axes = info.values.get(node.input[1], ()) if node.input[1:] else attribute(node, "axes", ())
            return sorted(int(axis) % 4 for axis in axes) in ([2, 3], [1, 2])
        if is_op(node, *GLOBAL_POOLS):
            whole = tuple(attribute(node, "kernel_shape")) == before[2:] and not any(attribute(node, "pads", ()))
            return whole and info.fixed_size and len(node.output) == 1
        return is_op(node, *GLOBAL_POOLS.values())

    def _following(self, start: str) -> set[str]:
        """The tensors that hold positions of this one: all that it leads to before they are pooled away."""
        found = {start}
        for node in self.model.network.nodes:
            if found.intersection(reads(node)) and not is_op(node, "Shape") and not self._pools_all(node):
                found.update(node.output)
        return found

    def _refusal(self, cut: Resize) -> str:
        """Why the network does not take it; empty if it does."""
        network, name = self.model.network, self._stages[cut.stage - 1]
        if outputs := self._following(name).intersection(network.outputs):
            return f"the output {min(outputs)!r} depends on positions, as no pooling of a whole map comes before it"
        side, cuts = self._side(name), [cut]
        if not self.model.tensor_info.fixed_size:
            # A free size can become any size. These two stay odd at every stride, whether that rounds up or down.
            cuts += [resize(Fraction(2 ** side.bit_length() + offset, side), cut.stage) for offset in (-1, 1)]
        for tried in cuts:
            if tried not in self._ran:
                self._ran[tried] = self._runs(tried)
            if not self._ran[tried]:
                return "the layers after it take only certain sizes"
        return ""

    def _runs(self, cut: Resize) -> bool:
        network, shapes = self.apply(self.model.network, [cut])[0], self.model.tensor_info.shapes
        try:
            with as_bad_input("", ""):
                session = open_session(network.to_model().SerializeToString(), lean=True, optimise=False)
                results = zip(network.outputs, session.run(None, self.model.feed), strict=True)
        except InputError:
            return False
        return all(x.shape == shapes[name] for name, x in results if name in shapes)

    def parse(self, site: Site, name: re.Match[str]) -> Resize:
        cut = resize(Fraction(int(name[1]), int(name[2] or 1)), int(name[3] or 1))
        if cut.scale == 1:
            return cut
        if cut.scale > 1 or (self._stages and cut.stage > len(self._stages)):
            raise InputError(
                f"{site.id!r} cannot take {name[0]}. Give a fraction below 1, and a stage up to {len(self._stages)}."
            )
        if refusal := site.frozen or self._refusal(cut):
            raise InputError(f"{site.id!r} cannot take {name[0]}: {refusal}. Leave it at scale1.")
        return cut

    def changes(self, site: Site, evidence: Evidence) -> list[Resize]:
        return [resize(Fraction(1)), *self._offered]

    def keeping(self, site: Site, share: float) -> Resize:
        return min([resize(Fraction(1)), *self._offered], key=lambda cut: abs(cut.keep - share))

    def losses(self, errors: Mapping[Resize, float], probed: Mapping[Resize, float]) -> dict[Resize, float]:
        """On a few samples, a lower scale may lose less by chance."""
        return {
            cut: max((loss for x, loss in probed.items() if x.stage == cut.stage and x.scale >= cut.scale), default=0.0)
            for cut in errors
        }

    def apply(self, network: Network, cuts: Sequence[Resize]) -> tuple[Network, dict[int, Array]]:
        return self._resized(network, cuts[0], sharpens=False), {}

    def teacher(self, network: Network, cuts: Sequence[Resize]) -> Network:
        """The original has no outputs at the new positions, and a fit to interpolated ones loses several times as
        much as no fit. So the teacher is resized too, but sharpened first: the layers behind the Resize then learn to
        undo its blur, as a cubic one would at several times its cost.
        """
        (cut,) = cuts
        if cut not in self._sharpened:
            self._sharpened[cut] = not self._sharpening_harms(cut)
        return self._resized(network, cut, self._sharpened[cut])

    def _sharpening_harms(self, cut: Resize) -> bool:
        """By more than one standard error, as it may where there is little detail to lose."""
        work, losses = self.work, []
        some = work.validation.first(work.validation.samples.feeds_for(JUDGED_SAMPLES)).samples
        for sharpens in (True, False):
            model = self._resized(self.model.network, cut, sharpens).to_model().SerializeToString()
            answers = work.serving.answers(work.open(model), some)
            losses.append(list(map(work.readings.loss, work.validation_answers, answers)))
        harm = np.array(losses[0]) - losses[1]
        return bool(harm.mean() > harm.std() / len(harm) ** 0.5)

    def _resized(self, network: Network, cut: Resize, sharpens: bool) -> Network:
        source = name = self._stages[cut.stage - 1]
        resized = RESIZED  # the same in the teacher, whatever names other cuts have taken
        while resized in self.model.network.names():
            resized += "_"
        writer, following = Writer(network.names()), self._following(name)
        if sharpens:
            detail = writer.op("Sub", name, writer.op("AveragePool", name, kernel_shape=[3, 3], pads=[1] * 4))
            source = writer.op("Add", name, writer.op("Mul", detail, writer.constant(np.float32(SHARPENING))))
        scales = np.array([1, 1, cut.scale * ROUNDS_UP, cut.scale * ROUNDS_UP], np.float32)
        writer.op("Resize", source, "", writer.constant(scales), output=resized, mode="linear")

        pools = {x.output[0] for x in self.model.network.nodes if self._pools_all(x) and x.input[0] in following}
        nodes = [_as_global(node) if node.output[0] in pools else copy_node(node) for node in network.nodes]
        first = next(position for position, node in enumerate(nodes) if name in reads(node))
        rename(nodes[first:], {name: resized})
        nodes[first:first] = writer.nodes
        return Network(nodes, network.constants | writer.constants, network.shell)

    def skipped(self) -> list[Skipped]:
        return [Skipped(site.id, 0, f"not lowered: {site.frozen}") for site in self.sites.values() if site.frozen]


def _as_global(pool: NodeProto) -> NodeProto:
    """A window that covered the original's whole map would not fit the smaller one."""
    if is_op(pool, *GLOBAL_POOLS):
        return helper.make_node(GLOBAL_POOLS[pool.op_type], pool.input, pool.output)
    return copy_node(pool)
