"""Labels as class indices, from numbers or from names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from graphpress.data.context import Context
from graphpress.data.text_file import open_text
from graphpress.errors import InputError
from graphpress.util.arrays import Array

CLASS_LISTS = ("classes.txt", "labels.txt", "synsets.txt")
MAX_BYTES = 20_000_000
UNLABELLED = -100  # of a token, as in PyTorch


def _key(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _class_list(context: Context, near: Path | None) -> tuple[Sequence[str], object]:
    """The names in the model's order, and where they are from."""
    context.used.add("classes")
    folders = [folder for folder in (near, near.absolute().parent) if folder.is_dir()] if near else []
    beside = (file for folder in folders for file in sorted(folder.iterdir()) if file.name.lower() in CLASS_LISTS)
    if not (path := context.options.classes or next(beside, None)):
        return context.own.classes, "the model's config"
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than 20 MB, too large for a list of classes. Check the path.")
    with open_text(path) as file:
        return [line.strip() for line in file if line.strip()], path


def _indices(classes: Sequence[str]) -> dict[str, int]:
    """A line such as 'n01440764 tench, Tinca tinca' also answers to its first word and to each of its parts."""
    found: dict[str, set[int]] = {}
    for index, line in enumerate(classes):
        for name in (*line.split()[:1], *re.split(r"[,;\t]", line)):
            found.setdefault(_key(name), set()).add(index)
    parts = {name: min(indices) for name, indices in found.items() if len(indices) == 1}
    return parts | {_key(line): index for index, line in enumerate(classes)}


def class_indices(names: Iterable[str], context: Context, source: object) -> dict[str, int] | None:
    """The index of each name; None, with a warning, where the model's order of classes cannot be known."""
    names = sorted(set(names))
    classes, origin = _class_list(context, source if isinstance(source, Path) else None)
    known = _indices(classes)
    if not (unknown := [name for name in names if _key(name) not in known]):
        context.progress.note(f"Classes of {source}: numbered as in {origin}.")
        return {name: known[_key(name)] for name in names}
    if context.options.classes:
        raise InputError(
            f"{source} has the class {unknown[0]!r}, which {origin} does not list. "
            "List every class there, one a line, in the order of the model's outputs."
        )
    if all(re.fullmatch(r"-?[0-9]{1,9}", name.strip()) for name in names):
        return {name: int(name) for name in names}
    if len(names) == context.class_count:
        context.progress.note(f"Classes of {source}: numbered in sorted order. --classes gives another.")
        return {name: index for index, name in enumerate(names)}
    context.progress.warn(
        f"The labels of {source}, such as {unknown[0]!r}, were not used, as their order in the model is not known. "
        "Give --classes FILE, with one name a line."
    )
    return None


def numeric_labels(labels: Sequence[Array], context: Context, source: object) -> Sequence[Array] | None:
    if all(label.dtype.kind in "biuf" for label in labels):
        return labels
    texts = [label.astype(str) for label in labels]
    indices = class_indices((name for text in texts for name in text.reshape(-1).tolist() if name), context, source)
    if indices is None:
        return None
    return [
        np.array([indices.get(name, UNLABELLED) for name in x.reshape(-1).tolist()]).reshape(x.shape) for x in texts
    ]
