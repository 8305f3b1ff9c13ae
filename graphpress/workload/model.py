"""The original model: its session, its network and its layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from graphpress.deploy.sizes import encoded_bytes
from graphpress.errors import InputError
from graphpress.families.registry import family_of
from graphpress.measure.macs import count_macs
from graphpress.measure.runtime import Drawing, EvictableSession, Runtime, Session, as_bad_input, resident_bytes
from graphpress.measure.tensor_info import gather_tensor_info
from graphpress.metrics.outputs import OutputInfo
from graphpress.network.external import Portable, Spill
from graphpress.network.layers import Layer, Skipped, find_layers, weight_shapes
from graphpress.network.mapped import in_one_piece
from graphpress.network.network import Network
from graphpress.network.parts import split
from graphpress.network.tensor_info import TensorInfo
from graphpress.run.folder import MODEL
from graphpress.util.arrays import Feed


@dataclass(frozen=True)
class Model:
    name: str
    original: bytes  # the user's model, in one piece unless it is large
    spill: Spill | None  # of a large model, and only of that
    export_folder: object  # it holds a large export's weights as long as this lives
    size_bytes: int  # in the encoding that budgets count
    exported: bool  # whether the user gave it in another form
    hub_files: dict[str, bytes]  # what goes with a Hugging Face model
    session: Session
    outputs: OutputInfo
    network: Network
    layers: list[Layer]
    skipped: list[Skipped]
    feed: Feed  # a typical one, at which shapes are taken
    store: Spill | None = None  # for its arrays, if it is large or mapped. `original` then links to its weights
    trimmable: tuple[str, ...] = ()  # see TensorInfo

    def whole(self, built: bytes) -> bytes:
        """As it is written, and as other processes can load it. Only a large model stays in its files."""
        return in_one_piece(onnx.load_from_string(built)) if self.store and not self.spill else built

    @property
    def weight_shapes(self) -> dict[str, str]:
        return weight_shapes(self.network, self.layers)

    @cached_property
    def tensor_info(self) -> TensorInfo:
        seen = gather_tensor_info(self.network, self.feed, [layer.weight for layer in self.layers])
        return replace(seen, trimmable=self.trimmable)

    @cached_property
    def macs(self) -> int:
        return count_macs(self.original, self.feed)

    @property
    def weight_count(self) -> int:
        return sum(self.network.constants[layer.weight].size for layer in self.layers)

    @cached_property
    def original_memory_bytes(self) -> int:
        return resident_bytes(self.original)

    def size_of(self, built: bytes, encoding: str = "file") -> int:
        """Of a model that was built from this one, as it would be written."""
        built = self.whole(built) if built == self.original else built
        if self.spill:
            return Portable.of(built, MODEL).size_bytes
        return sum(encoded_bytes(content, encoding) for content in self.files_of(built))

    @property
    def generates(self) -> bool:
        """Whether it is the joined graph of an encoder and a decoder."""
        return family_of(self.network.inputs).generates

    def files_of(self, built: bytes) -> list[bytes]:
        return list(split(built).files.values()) if self.generates else [built]

    @cached_property
    def branching_bytes(self) -> int:
        """What the files of an encoder-decoder hold beyond their joined graph."""
        if not self.generates:
            return 0
        weights = {layer.weight for layer in self.layers}
        constants = {name: x for name, x in self.network.constants.items() if name not in weights}
        bare = replace(self.network, constants=constants).to_model()
        for node in bare.graph.node:
            node.ClearField("name")
        return sum(map(len, split(bare).files.values())) - int(bare.ByteSize())


def open_original(path: Path, content: bytes, runtime: Runtime, large: bool = False) -> Session:
    with as_bad_input(f"ONNX Runtime cannot load {path}", "Export the model again, or upgrade onnxruntime."):
        return EvictableSession(content, runtime) if large else runtime.open(content)


def session_to_time(path: Path, content: bytes, scoring: Session, runtime: Runtime, large: bool = False) -> Session:
    """The session that scores, unless that runs the model in another way than its user will."""
    if runtime.threads == 1 and not isinstance(scoring, Drawing):
        return scoring
    return open_original(path, content, runtime, large)


def refuse_nan_weights(path: Path, network: Network, outputs: Sequence[object]) -> None:
    """Only where they reach the outputs, for which the samples would otherwise be blamed."""

    def has_nan(x: object) -> bool:
        return isinstance(x, np.ndarray) and x.dtype.kind == "f" and bool(np.isnan(x).any())

    if not any(map(has_nan, outputs)):
        return
    for name, weight in network.constants.items():
        if has_nan(weight) and weight.size > 1:  # a single NaN is a marker, as for a missing value
            raise InputError(
                f"{path} holds NaN in the weight {name!r}, and so do its answers. Its training has diverged, or the "
                "file is damaged. Export an earlier checkpoint."
            )


def compressible_layers(path: Path, network: Network) -> tuple[list[Layer], list[Skipped]]:
    layers, skipped = find_layers(network)
    if not layers:
        reasons = "".join(f" {item.name}: {item.reason}." for item in skipped[:3])
        raise InputError(
            f"{path} has no Conv, Gemm, MatMul or embedding weight that can be compressed.{reasons} "
            "Give a float model that has such layers."
        )
    return layers, skipped
