"""Samples from an npz file, checked against the model's inputs."""

from __future__ import annotations

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from graphpress.errors import InputError, first_line
from graphpress.network.patches import real_tokens
from graphpress.util.arrays import Array, Feed

LABELS = "labels"


@dataclass(frozen=True)
class Samples:
    """Samples are fed one at a time, so that no answer depends on its neighbours, unless the model fixes its batch."""

    arrays: Feed
    labels: Array | None
    batch: int
    rows: Array  # the rows of the arrays that belong to this split; a multiple of the batch
    unpadded: bool = False  # whether each feed ends at its last real token

    def __len__(self) -> int:
        """The number of feeds."""
        return len(self.rows) // self.batch

    def __iter__(self) -> Iterator[Feed]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Feed:
        rows = self.rows.reshape(-1, self.batch)[number]
        feed = {name: array[rows] for name, array in self.arrays.items()}
        if self.unpadded and (real := real_tokens(feed)) is not None:
            length = max(int(np.flatnonzero(real.any(0))[-1]) + 1, 2)  # an axis of 1 would broadcast or be squeezed
            return {name: x[:, :length].copy() if x.shape[:2] == real.shape else x for name, x in feed.items()}
        return feed

    @property
    def real_share(self) -> float:
        """Of the tokens of the first feeds; 1 where there is no attention mask."""
        masks = (real_tokens(feed) for feed in replace(self, unpadded=False).split(64)[0])
        return float(np.mean([1.0 if mask is None else mask.mean() for mask in masks]))

    @property
    def first(self) -> Feed:
        return self[0]

    @property
    def row_labels(self) -> Array | None:
        return None if self.labels is None else self.labels[self.rows]

    def feeds_for(self, samples: float) -> int:
        return math.ceil(samples / self.batch)

    def split(self, feeds: int) -> tuple[Samples, Samples]:
        """The first `feeds` feeds, and the rest."""
        head, tail = np.split(self.rows, [feeds * self.batch])
        return replace(self, rows=head), replace(self, rows=tail)

    def shuffled(self, seed: int) -> Samples:
        """Files are often sorted by class, and every stage that has no time for all samples takes the first ones."""
        return replace(self, rows=np.random.default_rng(seed).permutation(self.rows))


def read_samples(path: Path, inputs: Sequence[onnx.ValueInfoProto]) -> Samples:
    stored = _read_npz(path)
    if missing := [value.name for value in inputs if value.name not in stored]:
        wanted = ", ".join(f"{value.name!r}: ..." for value in inputs)
        raise InputError(
            f"{path} has no array named {missing[0]!r}; it holds {', '.join(map(repr, stored)) or 'nothing'}. "
            f"Save an array per model input, by name: np.savez(file, **{{{wanted}}})."
        )
    arrays = {value.name: _fit(path, value, stored[value.name]) for value in inputs}
    labels = next((array for name, array in stored.items() if name.lower() == LABELS and name not in arrays), None)
    named = arrays if labels is None else {**arrays, LABELS: np.atleast_1d(labels)}
    counts = {name: len(array) for name, array in named.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"The arrays of {path} differ in length: {counts}. Give each one row per sample.")
    batch = max((dims[0] for dims in map(_dims, inputs) if dims and isinstance(dims[0], int)), default=1)
    count = min(counts.values(), default=0)
    if count < batch:
        raise InputError(f"{path} holds {count} samples and the model takes {batch} at once. Save a few hundred.")
    return Samples(arrays, labels, batch, np.arange(count - count % batch))


def _read_npz(path: Path) -> Feed:
    if not path.is_file():
        raise InputError(
            f"{path} {'is not a file' if path.exists() else 'does not exist'}. Give an npz file of samples."
        )
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is not an npz file, or is truncated. Save the samples with np.savez(file, name=array)."
        )
    try:
        with np.load(path, allow_pickle=False) as file:
            return {name: array for name in file.files if isinstance(array := file[name], np.ndarray)}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). Save it again, as numeric arrays of samples of one shape."
        ) from error


def _dims(value: onnx.ValueInfoProto) -> list[int | str] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in value.type.tensor_type.shape.dim]


def _fit(path: Path, value: onnx.ValueInfoProto, array: Array) -> Array:
    """The array in the input's type, or an error where that would change its meaning."""
    where, dims = f"Array {value.name!r} of {path}", _dims(value)
    if not value.type.HasField("tensor_type") or dims == []:
        raise InputError(f"Input {value.name!r} is not a tensor with a batch axis. Export the model with it fixed.")
    if dims and array.ndim == len(dims) + 1 and array.shape[1] == 1:  # a stack of batches of one
        array = array[:, 0]
    fixed = [(axis, size) for axis, size in enumerate(dims or []) if axis and isinstance(size, int)]
    if not array.ndim or (dims and array.ndim != len(dims)) or any(array.shape[axis] != size for axis, size in fixed):
        wanted = ", ".join(map(str, ["samples", *(dims or [])[1:]]))
        raise InputError(f"{where} has shape {array.shape}, but the model wants ({wanted}). Reshape or transpose it.")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{where} holds {array.dtype} values, not numbers. Save it as the model is fed.")
    dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
    if array.dtype == np.uint8 and dtype.kind == "f" and array.ndim > 3 and array.max(initial=0) > 1:
        raise InputError(
            f"{where} holds raw uint8 pixels, but the model wants {dtype}. Apply the model's own preprocessing and "
            f"save the result as {dtype}."
        )
    with np.errstate(all="ignore"):
        fitted = array.astype(dtype, copy=False)
    for row, (before, after) in enumerate(zip(array, fitted, strict=True)):
        if not (np.isfinite(before).all() and np.isfinite(after).all()):
            raise InputError(f"{where} holds NaN or infinity in sample {row}. Mend or remove that sample.")
        if dtype.kind != "f" and (before != after).any():
            raise InputError(f"{where} has values in sample {row} that are not {dtype}. Save it as the model is fed.")
    return fitted
