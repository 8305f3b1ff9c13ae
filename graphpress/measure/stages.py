"""Running a network piece by piece, on the tensors that pass between the pieces."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import ValueInfoProto, helper

from graphpress.data.bundles import Bundles
from graphpress.measure.runtime import Drawing, open_session
from graphpress.network.draws import DRAW, draw_of
from graphpress.network.network import Network, is_op, reads
from graphpress.util.arrays import Feed
from graphpress.util.parallel import parallel_map


def live_after(network: Network, position: int) -> set[str]:
    """The tensors that the nodes from `position` on, or the caller, still need."""
    return {name for node in network.nodes[position:] for name in reads(node)} | set(network.outputs)


class Stage:
    def __init__(self, piece: Network, live: set[str], example: Feed) -> None:
        """`example` holds each tensor that the piece reads from earlier ones. Only `live` tensors are handed on."""
        made = {name for node in piece.nodes for name in node.output}
        wanted = dict.fromkeys(name for node in piece.nodes for name in reads(node))
        self._inputs = [name for name in wanted if name not in made and name in example]
        self._live, self._outputs = live, sorted((made & live) - piece.constants.keys())
        sizes = _sizes_of_resizes(piece)
        declared = [_declaration(name, example[name], name in sizes) for name in self._inputs]
        self._session = (
            open_session(piece.to_model(declared, self._outputs).SerializeToString(), lean=True)
            if self._outputs
            else None
        )

    def run(self, tensors: Feed) -> Feed:
        draw = {DRAW: draw_of(tensors)}  # it goes along, so that later stages draw as the whole model would
        feed = {name: tensors[name] for name in self._inputs}
        if isinstance(self._session, Drawing):
            feed |= draw
        results = self._session.run(None, feed) if self._session else []
        kept = {name: x for name, x in tensors.items() if name in self._live}
        return kept | draw | dict(zip(self._outputs, results, strict=True))


def _sizes_of_resizes(piece: Network) -> set[str]:
    """With the parts that they are joined from. ONNX Runtime loads no Resize whose sizes have an unknown length."""
    found: set[str] = set()
    for node in reversed(piece.nodes):
        if is_op(node, "Resize"):
            found.update(node.input[3:])
        elif is_op(node, "Concat", "Cast", "Slice") and node.output[0] in found:
            found.update(node.input)
    return found


def _declaration(name: str, value: Any, fixed: bool) -> ValueInfoProto:
    if isinstance(value, np.ndarray):
        shape = value.shape if fixed else [None] * value.ndim
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
    dtype = value[0].dtype if value else np.dtype(np.float32)
    return helper.make_tensor_sequence_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)


class Walker:
    """Samples on their way through a network. More can join later, when the tensors have become smaller."""

    def __init__(self, bundles: Bundles | list[Feed]) -> None:
        self._bundles, self._stages = bundles, list[Stage]()
        self.states = [bundles[0]]

    def advance(self, piece: Network, live: set[str]) -> None:
        self._stages.append(stage := Stage(piece, live, self.states[0]))
        for sample, tensors in enumerate(parallel_map(stage.run, self.states)):
            self.states[sample] = tensors

    def grow(self, count: int) -> None:
        self.states += parallel_map(self._catch_up, range(len(self.states), count))

    def _catch_up(self, number: int) -> Feed:
        tensors = self._bundles[number]
        for stage in self._stages:
            tensors = stage.run(tensors)
        return tensors
