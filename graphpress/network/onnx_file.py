"""Reading an ONNX file with its external data, and naming what is wrong when that fails."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from graphpress.errors import InputError, first_line
from graphpress.network.network import subgraphs, walk

MAX_BYTES = 2_000_000_000  # protobuf holds 2 GiB, and the model is held as one message
OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, not the model itself. Run `git lfs pull` to fetch the model",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint or an npz. Give an ONNX file (torch.onnx.export)",
    b"\x89HDF": "an HDF5 file, such as a Keras model. Export it to ONNX first",
    b"\x80": "a pickle, which is never loaded. Export the model to ONNX first",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"<": "a web page or XML, perhaps from a failed download. Fetch the model again",
}


@dataclass(frozen=True)
class OnnxFile:
    model: onnx.ModelProto  # with the external data loaded
    size_bytes: int  # of the file and of the external data that it names


def read_onnx(path: Path) -> OnnxFile:
    _check_size(path, path.stat().st_size)
    content = path.read_bytes()
    for magic, meaning in OTHER_FORMATS.items():
        if content.startswith(magic):
            raise InputError(f"{path} is {meaning}.")
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise InputError(
            f"{path} is neither a valid ONNX model nor a JSON graph. If it is a model, it is truncated or damaged: "
            "download or export it again."
        )
    external = [tensor for tensor in _tensors(model) if external_data_helper.uses_external_data(tensor)]
    files = {_external_file(path, tensor) for tensor in external}
    size_bytes = len(content) + sum(file.stat().st_size for file in files)
    _check_size(path, size_bytes)
    for tensor in external:
        _load_external(path, tensor)
    return OnnxFile(model, size_bytes)


def _check_size(path: Path, size_bytes: int) -> None:
    if size_bytes > MAX_BYTES:
        raise InputError(
            f"{path} holds {size_bytes / 1e9:.1f} GB and the limit is 2 GB. Compress its parts one by one."
        )


def _tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from model.graph.initializer
    for node in walk([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        yield from (item.t for item in node.attribute if item.HasField("t"))
        for graph in subgraphs(node):
            yield from graph.initializer


def _external_file(path: Path, tensor: onnx.TensorProto) -> Path:
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    # Judged by name, not by where links lead: model caches keep their files as links into a store.
    if Path(location).anchor or ".." in Path(location).parts:
        raise InputError(
            f"{path} keeps weights in {location!r}, outside its own folder, which is not allowed. "
            "Save the model again with its external data beside it."
        )
    file = path.parent / location
    if not file.is_file():
        raise InputError(
            f"{path} keeps its weights in {location!r}, which is missing. Copy that file beside the model."
        )
    return file


def _load_external(path: Path, tensor: onnx.TensorProto) -> None:
    file, entries = _external_file(path, tensor), {entry.key: entry.value for entry in tensor.external_data}
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", file.stat().st_size - offset))
        if not 0 <= offset <= offset + length <= file.stat().st_size:
            raise ValueError(f"it ends before tensor {tensor.name!r} does")
        with file.open("rb") as stream:
            stream.seek(offset)
            tensor.raw_data = stream.read(length)
    except ValueError as error:
        raise InputError(f"{file} is truncated or damaged: {first_line(error)}. Copy it again.") from error
    del tensor.external_data[:]
    tensor.ClearField("data_location")
