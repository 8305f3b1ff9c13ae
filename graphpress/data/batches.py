"""Samples from Python: arrays, texts, images, or any iterable of batches or samples, a DataLoader included."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from PIL import Image

from graphpress.data.columns import ID_NAMES, LABEL_NAMES, QUERY_NAMES
from graphpress.data.context import Context
from graphpress.data.inputs import required
from graphpress.data.pixels import image_steps, upright_rgb
from graphpress.data.samples import Samples, draw
from graphpress.data.spool import Record, spool
from graphpress.data.tokens import text_record
from graphpress.errors import GraphpressError, InputError, first_line

FORMS = "Give batches as dicts by input name, as tuples of the inputs and then labels, or as arrays, texts or images."
Raw = str | Image.Image  # what still needs preprocessing


@dataclass(frozen=True)
class _Batch:
    columns: dict[str, Any]
    labels: Any = None
    queries: Any = None


def read_batches(data: Any, context: Context, source: object, most: int) -> Samples:
    """Of an iterable, which may have no end, the first samples are taken; of arrays and data sets, random ones."""

    def records() -> Iterator[Record]:
        numbers = itertools.count()
        try:
            if _is_whole(data, context):
                yield from _records(data, context, source, numbers, most)
                return
            indexed = hasattr(data, "__getitem__") and not hasattr(data, "__iter__")  # as a torch Dataset is
            for batch in map(data.__getitem__, draw(len(data), most, context.seed).tolist()) if indexed else data:
                yield from _records(batch, context, source, numbers, single=indexed)
        except GraphpressError:
            raise
        except Exception as error:  # the user's own code runs here
            cause = f"{type(error).__name__}: {first_line(error)}"
            raise InputError(f"{source} failed to give a batch ({cause}). {FORMS}") from error

    return spool(records(), context, source, most)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _is_whole(data: Any, context: Context) -> bool:
    """Whether this is all the samples at once, not a sequence of batches."""
    if not isinstance(data, list | tuple) or not data:
        return isinstance(data, Mapping) or _is_array(data)
    if isinstance(data[0], Raw) or all(isinstance(item, tuple) and _is_texts(item, 2) for item in data):
        return True
    if len(data) == 2 and isinstance(data[0], list) and data[0] and isinstance(data[0][0], Raw):
        return isinstance(data, tuple) or not isinstance(data[1][0], Raw)
    if not _is_array(data[0]):
        return False
    if len(data) != 2 or len(required(context.inputs)) > 1:
        return len(required(context.inputs)) > 1
    # Two batches of one input look alike, and labels do not, except for those of tokens.
    first, second = (np.asarray(_plain(item[:1])) for item in data)
    return first.ndim != second.ndim or (
        isinstance(data, tuple) and (first.shape != second.shape or second.dtype.kind != "f")
    )


def _records(
    given: Any, context: Context, source: object, numbers: Iterator[int], most: int = 0, single: bool = False
) -> Iterator[Record]:
    batch = _as_batch(given, context, source)
    parts = [*batch.columns.values(), batch.labels, batch.queries]
    if single or (not most and _is_one_sample(batch, context)):
        parts = [None if part is None else [part] for part in parts]
    parts = [part.to_numpy() if hasattr(part, "to_numpy") else part for part in parts]  # pandas indexes by name
    if len(counts := {len(part) for part in parts if part is not None}) != 1:
        raise InputError(f"The parts of a batch of {source} differ in length: {sorted(counts)}. {FORMS}")
    count = counts.pop()
    for row in sorted(draw(count, most, context.seed).tolist()) if most else range(count):
        *values, label, query = (None if part is None else _plain(part[row]) for part in parts)
        place = f"sample {row if most else next(numbers)}"
        texts = [text for x in values for text in (x if isinstance(x, tuple | list) else [x]) if isinstance(text, str)]
        if images := [x for x in values if isinstance(x, Image.Image)]:
            yield Record(image_steps(context)[0](upright_rgb(images[0])), place, label, query)
        elif len(texts) > 2:
            raise InputError(f"{source} gives {len(texts)} texts per sample. Give one, or a pair.")
        elif texts:
            yield text_record(texts, context, place, label, texts[0] if query is None and texts[1:] else query)
        else:
            yield Record(dict(zip(batch.columns, values, strict=True)), place, label, query)


def _is_one_sample(batch: _Batch, context: Context) -> bool:
    """Whether the batch axis is missing, as in the items of a data set."""
    parts = [*batch.columns.values(), batch.labels]
    if any(isinstance(part, Raw | Number) or getattr(part, "ndim", None) == 0 for part in parts):
        return True
    wanted = next((item for item in context.inputs if item.name in batch.columns and item.dims), None)
    if not wanted:
        return False
    value, axes = batch.columns[wanted.name], 0
    while isinstance(value, list | tuple) and value:
        value, axes = value[0], axes + 1
    axes += getattr(value, "ndim", 0)
    return not isinstance(value, Raw) and axes == len(wanted.dims or ()) - 1 and (axes > 1 or wanted.size(1) != 1)


def _as_batch(batch: Any, context: Context, source: object) -> _Batch:
    names = [item.name for item in context.inputs]
    if isinstance(batch, Mapping):
        others = {str(key).lower(): key for key in batch if key not in names}
        keys = [next((others[key] for key in known if key in others), None) for known in (LABEL_NAMES, QUERY_NAMES)]
        rest = {key: batch[key] for name, key in others.items() if key not in keys and name not in ID_NAMES}
        return _Batch({key: batch[key] for key in names if key in batch} or rest, *map(batch.get, keys))
    if isinstance(batch, Raw) or _is_array(batch):
        return _Batch({names[0]: batch})
    if not isinstance(batch, list | tuple) or not batch:
        raise InputError(f"{source} gives a {type(batch).__name__} as a batch. {FORMS}")
    if len(batch) == 2 and isinstance(batch[0], Mapping):
        return _Batch(_as_batch(batch[0], context, source).columns, batch[1])
    if any(all(isinstance(item, kind) for item in batch) for kind in (str, Image.Image, Number)) or (
        isinstance(batch, list) and all(isinstance(item, tuple) and _is_texts(item, 2) for item in batch)
    ):
        return _Batch({names[0]: batch})
    needed = 1 if isinstance(batch[0], Raw) or _is_texts(batch[0]) else len(required(context.inputs))
    if len(batch) not in (needed, needed + 1):
        raise InputError(f"{source} gives {len(batch)} values a batch, and the model takes {needed}. {FORMS}")
    return _Batch(dict(zip(names, batch[:needed], strict=False)), *batch[needed:])


def _is_texts(value: Any, count: int | None = None) -> bool:
    sized = isinstance(value, list | tuple) and len(value) == (count or len(value) or 1)
    return sized and all(isinstance(item, str) for item in value)


def _plain(value: Any) -> Any:
    """Tensors may need gradients, lie on a GPU, or have a type that NumPy lacks."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return np.asarray(value.float() if str(value.dtype) == "torch.bfloat16" else value)
