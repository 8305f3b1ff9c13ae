"""A model of some hundred megabytes, whose weights lie in files while a run works on it.

Each session of it would otherwise copy them three times. Unlike a large model, it is written in one piece.
"""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path

import onnx

from graphpress.network.external import Spill, array_of, release_pages, tensor_of
from graphpress.network.onnx_file import OnnxFile

MAPPED_BYTES = 2**27  # from which it pays
MAPPED_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)


def mapped(file: OnnxFile) -> OnnxFile:
    """The weights of `file.model` are taken out of it."""
    if file.large or file.store or file.size_bytes < MAPPED_BYTES:
        return file
    folder = tempfile.TemporaryDirectory(prefix="graphpress-")
    store = Spill(Path(folder.name))
    for tensor in file.model.graph.initializer:
        if tensor.data_type in MAPPED_TYPES:
            tensor.CopyFrom(tensor_of(store(array_of(tensor)), tensor.name))
    # A message never gives memory back, so the model is read anew.
    return replace(file, model=onnx.load_from_string(file.model.SerializeToString()), folder=folder, store=store)


def in_one_piece(model: onnx.ModelProto) -> bytes:
    """With the weights that it links to. The model is changed."""
    for tensor in (tensor for tensor in model.graph.initializer if tensor.external_data):
        tensor.raw_data = array_of(tensor).tobytes()
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        release_pages()
    return bytes(model.SerializeToString())


def without_locations(content: bytes) -> bytes:
    """The same for the same model, wherever its weights lie: their checksums remain."""
    model = onnx.load_from_string(content)
    for entry in (x for tensor in model.graph.initializer for x in tensor.external_data if x.key == "location"):
        entry.value = ""
    return bytes(model.SerializeToString())
