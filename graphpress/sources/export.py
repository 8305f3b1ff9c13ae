"""Exporting a torch model to ONNX, and checking the export against it."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from graphpress.data.samples import Samples
from graphpress.errors import InputError, first_line
from graphpress.measure.runtime import open_session
from graphpress.network.external import Portable, array_of
from graphpress.network.network import is_op
from graphpress.network.onnx_file import OnnxFile, read_onnx
from graphpress.util.arrays import Array, Feed

OPSET = 18
CHECKED_FEEDS = 8
TOLERANCE = {"float16": 2e-2, "float32": 2e-3, "float64": 2e-3}  # of the output's scale; whole numbers must be equal
Call = Callable[[dict[str, Tensor]], Any]  # the source, on inputs by name


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """The exporters and transformers talk of their own workings, which the check of the export makes moot."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(level)


def named_outputs(result: Any, name: str = "output") -> dict[str, Tensor]:
    if isinstance(result, Tensor):
        return {name: result}
    items = result._asdict() if hasattr(result, "_asdict") else result
    if isinstance(items, list | tuple):
        items = {f"{name}_{number}": item for number, item in enumerate(items)}
    parts = (named_outputs(item, str(key)) for key, item in items.items()) if isinstance(items, Mapping) else ()
    return {key: tensor for part in parts for key, tensor in part.items()}


class _Flat(nn.Module):
    def __init__(self, model: nn.Module, call: Call, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.call, self.names = model, call, names
        self.training = False  # the tracer restores this mode on every submodule

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(named_outputs(self.call(dict(zip(self.names, inputs, strict=True)))).values())


def export_module(model: nn.Module, call: Call, samples: Samples, free: dict[str, dict[int, str]]) -> OnnxFile:
    return export_checked(model, call, samples.typical, list(samples.split(CHECKED_FEEDS)[0]), free)


def export_checked(
    model: nn.Module, call: Call, typical: Feed, feeds: list[Feed], free: dict[str, dict[int, str]]
) -> OnnxFile:
    """`model` is in eval mode. `free` names the inputs' axes beyond the batch that may vary.

    The tracer comes first, being several times quicker. The batch is left free if the export then still holds.
    """
    pair = {name: np.concatenate([x, x]) for name, x in typical.items()}
    try:
        outputs = list(_expected(call, typical))
    except Exception as error:
        raise InputError(
            f"The model fails on a sample ({type(error).__name__}: {first_line(error)}). Check their shapes and types."
        ) from error
    if not outputs:
        raise InputError("The model returns no tensor. Wrap it in a module that returns tensors, a tuple or a dict.")
    faults = []
    for batched in (True, False):
        example, checked = (pair, [*feeds, pair]) if batched else (typical, feeds)
        axes = {name: ({0: "batch"} if batched else {}) | free.get(name, {}) for name in example}
        for dynamo in (False, True)[: 1 + bool(importlib.util.find_spec("onnxscript"))]:
            try:
                file = _export(_Flat(model, call, list(example)), example, outputs, axes, dynamo)
                check_export(file, call, checked)
            except Exception as error:  # either exporter may fail in any way
                faults.append(first_line(error))
            else:
                return file
    newer = "" if importlib.util.find_spec("onnxscript") else ", or add the newer exporter: pip install '.[export]'"
    raise InputError(f"The model cannot be exported to ONNX: {faults[0]}. Export it yourself{newer}.")


def _export(flat: _Flat, example: Feed, outputs: list[str], axes: dict[str, dict[int, str]], dynamo: bool) -> OnnxFile:
    tensors = tuple(torch.tensor(x) for x in example.values())
    outputs = [f"{name}_output" if name in example else name for name in outputs]
    shapes: dict[str, Any] = {"dynamic_shapes": (tuple(axes.values()),)} if dynamo else {"dynamic_axes": axes}
    names: dict[str, Any] = {"input_names": list(example), "output_names": outputs, "opset_version": OPSET}
    return exported(lambda path: torch.onnx.export(flat, tensors, path, dynamo=dynamo, **names, **shapes))


def exported(write: Callable[[str], object]) -> OnnxFile:
    """`write` gets a path as a string, since the tracer writes external data only then."""
    folder = tempfile.TemporaryDirectory(prefix="graphpress-")
    with contextlib.ExitStack() as stack, silenced():
        write(str(path := Path(stack.enter_context(folder), "model.onnx")))
        if (file := _tidied(path)).large:
            stack.pop_all()
        return replace(file, folder=folder)


def _tidied(path: Path) -> OnnxFile:
    """With the size that it has once it is written. The exporter's notes hold local paths, and are dropped."""
    file = read_onnx(path)
    graph = file.model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.ClearField("metadata_props")
        item.ClearField("doc_string")
    _store_tables_once(graph)
    size = Portable.of(file.model.SerializeToString(), path.name).size_bytes if file.large else file.model.ByteSize()
    return replace(file, size_bytes=size)


def _store_tables_once(graph: onnx.GraphProto) -> None:
    """The tracer stores the transpose of a tied table as a second weight, which would inflate the original's size."""
    looked_up = {node.input[0] for node in graph.node if is_op(node, "Gather")}
    matrices = [x for x in graph.initializer if len(x.dims) == 2]
    for table in [x for x in matrices if x.name in looked_up]:
        for other in [x for x in matrices if x.name not in looked_up and x.dims == table.dims[::-1]]:
            if other.data_type == table.data_type and np.array_equal(array_of(other), array_of(table).T):
                graph.node.insert(0, onnx.helper.make_node("Transpose", [table.name], [other.name]))
                del graph.initializer[[x.name for x in graph.initializer].index(other.name)]
                matrices = [x for x in matrices if x is not other]


def _expected(call: Call, feed: Feed) -> dict[str, Tensor]:
    with torch.no_grad(), silenced():
        return named_outputs(call({name: torch.tensor(x) for name, x in feed.items()}))


def check_export(file: OnnxFile, call: Call, feeds: Sequence[Feed]) -> None:
    session = open_session(file.model.SerializeToString())
    for feed in feeds:
        found = session.run(None, {value.name: feed[value.name] for value in session.get_inputs()})
        for (name, tensor), answer in zip(_expected(call, feed).items(), found, strict=True):
            wanted = tensor.double().numpy()
            allowed = TOLERANCE.get(answer.dtype.name, 0) * _scale(wanted)
            if answer.shape != wanted.shape or not np.isclose(answer, wanted, 0, allowed, equal_nan=True).all():
                raise InputError(f"the export's output {name!r} differs from the model's own")


def _scale(output: Array) -> Array:
    """The largest value. With three axes it is that of a row or column, or boxes in pixels would hide the scores."""
    sizes = np.abs(np.where(np.isfinite(output), output, 0))
    largest = np.asarray(sizes.max(initial=1e-9))
    if output.ndim != 3 or min(output.shape[1:]) < 2:
        return largest
    return np.asarray(np.minimum(sizes.max(1, keepdims=True), sizes.max(2, keepdims=True)).clip(largest / 100))
