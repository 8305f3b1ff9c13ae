"""Samples from Python: arrays, texts, images, or any iterable of batches, a DataLoader included."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from graphpress.data.context import Context
from graphpress.data.pixels import image_steps, upright_rgb
from graphpress.data.samples import LABELS, QUERIES, Samples, draw
from graphpress.data.spool import Record, spool
from graphpress.data.tokens import text_record
from graphpress.errors import GraphpressError, InputError, first_line

LABEL_KEYS = (LABELS, "label", "target", "targets", "y")
QUERY_KEYS = (QUERIES, "query")
FORMS = "Give batches as dicts by input name, as tuples of the inputs and then labels, or as arrays, texts or images."


def read_batches(data: Any, context: Context, source: object, most: int) -> Samples:
    """Of an iterable, which may have no end, the first samples are taken; of arrays and lists, random ones."""
    if isinstance(data, Mapping) or _is_array(data) or _is_whole(data, context):
        return spool(_records(data, context, source, itertools.count(), most), context, source, most)
    numbers = itertools.count()
    records = (record for batch in _guarded(data, source) for record in _records(batch, context, source, numbers))
    return spool(records, context, source, most)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")


def _is_whole(data: Any, context: Context) -> bool:
    """Whether a list or tuple is all the samples at once, not a sequence of batches."""
    if not isinstance(data, list | tuple) or not data:
        return False
    if isinstance(data[0], str | Image.Image):
        return True
    pairs = all(isinstance(item, tuple) and [type(text) for text in item] == [str, str] for item in data)
    return pairs or (isinstance(data, tuple) and all(map(_is_array, data)) and len(data) <= len(context.inputs) + 1)


def _guarded(data: Iterable[Any], source: object) -> Iterator[Any]:
    try:
        yield from data
    except GraphpressError:
        raise
    except Exception as error:
        raise InputError(
            f"{source} failed to give a batch ({type(error).__name__}: {first_line(error)}). {FORMS}"
        ) from error


def _records(batch: Any, context: Context, source: object, numbers: Iterator[int], most: int = 0) -> Iterator[Record]:
    columns, labels, queries = _columns(batch, context, source)
    try:
        counts = {len(column) for column in (*columns.values(), labels, queries) if column is not None}
    except TypeError:
        raise InputError(f"{source} gives a value without a batch axis. {FORMS}") from None
    if len(counts) != 1:
        raise InputError(f"The parts of a batch of {source} differ in length: {sorted(counts)}. {FORMS}")
    count = counts.pop()
    for row in sorted(draw(count, most, context.seed).tolist()) if most else range(count):
        values, number = {name: _plain(column[row]) for name, column in columns.items()}, next(numbers)
        label, query = (None if column is None else _plain(column[row]) for column in (labels, queries))
        first, place = next(iter(values.values()), None), f"sample {row if most else number}"
        if isinstance(first, Image.Image):
            yield Record(image_steps(context)[0](upright_rgb(first)), place, label, query)
        elif isinstance(first, str) or (isinstance(first, tuple) and first and isinstance(first[0], str)):
            texts = list(first) if isinstance(first, tuple) else [x for x in values.values() if isinstance(x, str)]
            if len(texts) > 2:
                raise InputError(f"{source} gives {len(texts)} texts per sample. Give one, or a pair.")
            yield text_record(texts, context, place, label, texts[0] if query is None and texts[1:] else query)
        else:
            yield Record(values, place, label, query)


def _columns(batch: Any, context: Context, source: object) -> tuple[dict[str, Sequence[Any]], Any, Any]:
    """The inputs by name, the labels and the queries."""
    names = [item.name for item in context.inputs]
    if isinstance(batch, Mapping):
        others = {str(key).lower(): key for key in batch if key not in names}
        keys = [next((others[key] for key in known if key in others), None) for known in (LABEL_KEYS, QUERY_KEYS)]
        named = {key: batch[key] for key in names if key in batch} or {k: x for k, x in batch.items() if k not in keys}
        return named, batch.get(keys[0]), batch.get(keys[1])
    if isinstance(batch, str | Image.Image):
        return {names[0]: [batch]}, None, None
    if _is_array(batch):
        return {names[0]: batch.to_numpy() if hasattr(batch, "to_numpy") else batch}, None, None
    if not isinstance(batch, list | tuple) or not batch:
        raise InputError(f"{source} gives a {type(batch).__name__} as a batch. {FORMS}")
    if isinstance(batch[0], str | Image.Image) or (len(batch) != 2 and _is_texts(batch[0], 2)):
        return {names[0]: batch}, None, None
    if isinstance(batch[0], Mapping) and len(batch) == 2:
        return _columns(batch[0], context, source)[0], batch[1], None
    if _is_texts(batch[0], 2) and _is_texts(batch[1], 2):
        return {names[0]: batch}, None, None
    needed = 1 if _is_texts(batch[0]) else max(1, sum(not item.optional for item in context.inputs))
    if len(batch) not in (needed, needed + 1):
        raise InputError(f"{source} gives {len(batch)} values a batch, and the model takes {needed}. {FORMS}")
    return dict(zip(names, batch[:needed], strict=False)), batch[needed] if len(batch) > needed else None, None


def _is_texts(value: Any, count: int | None = None) -> bool:
    sized = isinstance(value, list | tuple) and len(value) == (count or len(value) or 1)
    return sized and all(isinstance(item, str) for item in value)


def _plain(value: Any) -> Any:
    """Tensors may need gradients, lie on a GPU, or have a type that NumPy lacks."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return np.asarray(value.float() if str(value.dtype) == "torch.bfloat16" else value)
