"""Labels as class indices, from numbers or from names."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from graphpress.data.context import Context
from graphpress.data.numbers import is_number
from graphpress.data.text_file import open_text
from graphpress.errors import InputError
from graphpress.util.arrays import Array

CLASS_LISTS = ("classes.txt", "labels.txt", "synsets.txt")
MAX_BYTES = 20_000_000
UNLABELLED = -100  # of a token, as in PyTorch


def _key(name: str) -> str:
    """macOS gives the accents of folder names as characters of their own."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").strip("\"' \t").split())


def _class_lists(context: Context, near: object) -> Iterator[tuple[Sequence[str], object]]:
    """The names in the model's order, and where they are from; the best source first."""
    context.used.add("classes")
    given, count = context.options.classes, context.class_count
    folders = [folder for folder in (near, near.absolute().parent) if folder.is_dir()] if isinstance(near, Path) else []
    beside = [file for folder in folders for file in sorted(folder.iterdir()) if file.name.lower() in CLASS_LISTS]
    for path in [given] if given else beside:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than 20 MB, too large for a list of classes. Check the path.")
        with open_text(path) as file:
            names = [line.strip() for line in file if _key(line)]
        # One line too many or too few, such as a title, would shift every class after it.
        fault = f"{path} lists {len(names)} classes, and the model has {count}"
        if count in (None, len(names)):
            yield names, path
        elif given:
            raise InputError(f"{fault}. List each once, one a line, with no title.")
        else:
            context.progress.warn(f"{fault}, so that list was not used.")
    if not given:
        yield context.own.classes, "the model's config"


def _indices(classes: Sequence[str]) -> dict[str, int]:
    """A line such as 'n01440764 tench, Tinca tinca' also answers to its id and to each name, unless others do too."""
    parts, wholes = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for index, line in enumerate(classes):
        wholes[_key(line)].add(index)
        with_id = re.fullmatch(r"([a-z]?[0-9]+)[:.]?\s+(.*)", line)
        for name in re.split(r"[,;\t]", ",".join(with_id.groups()) if with_id else line):
            parts[_key(name)].add(index)
    return {name: min(indices) for name, indices in (parts | wholes).items() if len(indices) == 1}


def class_indices(names: Iterable[str], context: Context, source: object) -> dict[str, int] | None:
    """The index of each name; None, with a warning, where the model's order of classes cannot be known."""
    names = unknown = sorted(set(names))
    for classes, origin in _class_lists(context, source):
        known = _indices(classes)
        if not (unknown := [name for name in names if _key(name) not in known]):
            context.progress.note(f"Classes of {source}: numbered as in {origin}.")
            return {name: known[_key(name)] for name in names}
    if all(re.fullmatch(r"-?[0-9]{1,9}", name.strip()) for name in names):
        return {name: int(name) for name in names}
    stranger = min(unknown, key=is_number)  # among numbers, the one word is the fault
    if context.options.classes:
        raise InputError(
            f"{source} has the class {stranger!r}, which {context.options.classes} does not list, or lists twice. "
            "List every class there, one a line, in the order of the model's outputs."
        )
    keys = list(dict.fromkeys(map(_key, names)))
    keys = keys if len(keys) == len(names) else sorted(keys)  # a class in two spellings has no one place
    if len(keys) == context.class_count:
        context.progress.note(f"Classes of {source}: numbered in sorted order. --classes gives another.")
        places = {key: index for index, key in enumerate(keys)}
        return {name: places[_key(name)] for name in names}
    context.progress.warn(
        f"The labels of {source}, such as {stranger!r}, were not used, as their order in the model is not known. "
        "Give --classes FILE, with one name a line."
    )
    return None


def numeric_labels(labels: Sequence[Array], context: Context, source: object) -> Sequence[Array] | None:
    if all(label.dtype.kind in "biuf" for label in labels):
        return labels
    texts = [np.char.decode(x, "utf-8", "replace") if x.dtype.kind == "S" else x.astype(str) for x in labels]
    indices = class_indices((name for text in texts for name in text.reshape(-1).tolist() if name), context, source)
    if indices is None:
        return None
    return [
        np.array([indices.get(name, UNLABELLED) for name in x.reshape(-1).tolist()]).reshape(x.shape) for x in texts
    ]
