"""Samples that come one after another, kept in a temporary file so that they can be read in any order."""

from __future__ import annotations

import hashlib
import math
import tempfile
import threading
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from graphpress.data.classes import numeric_labels
from graphpress.data.context import Context
from graphpress.data.inputs import batch_of, fit_sample
from graphpress.data.samples import Samples, draw, numbered
from graphpress.errors import InputError
from graphpress.util.arrays import Array, Feed

MAX_BYTES = 4e9  # of one split
MAX_LABEL_SIZE = 8192  # labels are held in memory; a larger one is an image or the like, which no metric reads
Place = tuple[int, np.dtype[Any], tuple[int, ...]]  # of an array in a file: offset, type and shape


@dataclass(frozen=True)
class Record:
    values: dict[str, Any]  # by input name
    place: str  # where the user finds it
    label: Any = None
    query: Any = None


class ArrayFile:
    """Arrays are read, not mapped, as the pages of a mapping would count as the process's memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._lock = file, threading.Lock()
        weakref.finalize(self, file.close)

    def read(self, place: Place) -> Array:
        offset, dtype, shape = place
        with self._lock:
            self.file.seek(offset)
            content = self.file.read(size := dtype.itemsize * math.prod(shape))
        if len(content) < size:
            raise InputError(f"{self.file.name} is truncated, or was changed during the run. Save it again.")
        return np.frombuffer(content, dtype).reshape(shape)


def temporary_file() -> ArrayFile:
    return ArrayFile(tempfile.TemporaryFile(prefix="graphpress-"))


def spool(records: Iterable[Record], context: Context, source: object, most: int) -> Samples:
    """Takes the first `most` records, or as many as MAX_BYTES allows."""
    store, content, batch = temporary_file(), hashlib.sha256(), batch_of(context.inputs)
    places: list[dict[str, Place]] = []
    labels, queries = list[Array](), list[object]()
    for record in records:
        places.append({})
        for name, array in fit_sample(record.values, context.inputs, source, record.place).items():
            places[-1][name] = store.file.tell(), array.dtype, array.shape
            content.update(repr((name, array.dtype, array.shape)).encode())
            content.update(raw := array.tobytes())
            store.file.write(raw)
        if places[-1].keys() != places[0].keys() or (batch > 1 and _shapes(places[-1]) != _shapes(places[0])):
            raise InputError(
                f"In {source}, {record.place} has {_shapes(places[-1])} and the first sample {_shapes(places[0])}. "
                "Give all the same inputs and, as the model fixes its batch, pad them to one shape."
            )
        labels += _usable(record.label)
        queries += [] if record.query is None else [record.query]
        if len(places) == most or store.file.tell() > MAX_BYTES:
            break
    if 0 < len(labels) < len(places):
        lacking = len(places) - len(labels)
        context.progress.warn(f"The labels of {source} were not used, as {lacking} sample(s) have none.")

    def read(row: int) -> Feed:
        return {name: store.read(place) for name, place in places[row].items()}

    groups = numbered(queries) if queries and len(queries) == len(places) else None
    known = numeric_labels(labels, context, source) if labels and len(labels) == len(places) else None
    return Samples(read, draw(len(places), most, context.seed, groups), batch, known, groups, content.hexdigest())


def _usable(label: Any) -> list[Array]:
    """Nothing for what no metric reads, such as a detector's targets."""
    try:
        array = np.array(label)
    except (ValueError, TypeError, RuntimeError):
        return []
    return [array] if array.dtype.kind in "biufUS" and array.size <= MAX_LABEL_SIZE else []


def _shapes(places: dict[str, Place]) -> dict[str, tuple[int, ...]]:
    return {name: place[2] for name, place in places.items()}
