"""Labels as class indices, from numbers or from names."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from graphpress.data.context import Context
from graphpress.data.numbers import is_number
from graphpress.data.text_file import read_lines
from graphpress.errors import InputError
from graphpress.util.arrays import Array

CLASS_LISTS = ("classes.txt", "labels.txt", "synsets.txt")
MAX_BYTES = 20_000_000
UNLABELLED = -100  # of a token, as in PyTorch
NUMBER, NAME = r"(?P<number>[0-9]{1,9}(\.[0-9]+)?([eE]\+?0?[0-9])?)", r"(?P<name>.*?[^\W\d].*?)"
NUMBERED = (
    re.compile(rf"""[{{"' ]*{NUMBER}["']?(?P<mark>\s*[,;:=|\t]\s*|[.)]?\s+){NAME}[,}}]?"""),
    re.compile(rf"""[{{ ]*{NAME}(?P<mark>\s*[,;:=|\t]\s*|\s+)"?{NUMBER}"?[,}}]?"""),
)
MAX_LINE = 500  # characters that are searched for a number


def _key(name: str) -> str:
    """macOS gives the accents of folder names as characters of their own."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").strip("\"' \t").split())


def _class_lists(context: Context, near: object) -> Iterator[tuple[Sequence[str], object]]:
    """The names in the model's order, and where they are from; the best source first."""
    context.used.add("classes")
    context.require_file("classes")
    given, count = context.options.classes, context.class_count
    folders = [folder for folder in (near, near.absolute().parent) if folder.is_dir()] if isinstance(near, Path) else []
    beside = [file for folder in folders for file in sorted(folder.iterdir()) if file.name.lower() in CLASS_LISTS]
    for path in [given] if given else beside:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than 20 MB, too large for a list of classes. Check the path.")
        lines = [line.strip() for line in read_lines(path, context.encoding) if _key(line).strip("{},;")]
        names = _in_order(lines, path)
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


def _in_order(lines: list[str], path: Path) -> list[str]:
    """Where each line numbers its class, from 0 or 1, the numbers give the order, and a title may stand above."""
    for pattern, body in itertools.product(NUMBERED, (lines, lines[1:])):
        matches = [match for line in body if (match := pattern.fullmatch(line[:MAX_LINE]))]
        if len(body) < 2 or len(matches) < len(body) or len({match["name"] for match in matches}) < len(body) / 2 + 1:
            continue
        numbers = [float(match["number"]) for match in matches]
        if sorted(numbers) in (list(range(len(body))), list(range(1, len(body) + 1))):
            return [line for _, line in sorted(zip(numbers, body, strict=True))]
        if numbers != sorted(set(numbers)) and all(match["mark"].strip(" ") for match in matches):
            raise InputError(
                f"The numbers in {path} are not in the order of its lines, and skip or repeat some. "
                "Number the classes from 0, or list only their names, in the model's order."
            )
    return lines


def _indices(classes: Sequence[str]) -> dict[str, int]:
    """A line such as 'n01440764 tench, Tinca tinca' also answers to its id and to each name, unless others do too."""
    parts, wholes = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for index, line in enumerate(classes):
        wholes[_key(line)].add(index)
        with_id = re.fullmatch(r"([a-z]?[0-9]+)[:.]?\s+(.*)", line)
        for name in re.split(r"[,;\t]", ",".join(with_id.groups()) if with_id else line):
            parts[_key(name)].add(index)
        for match in filter(None, (pattern.fullmatch(line[:MAX_LINE]) for pattern in NUMBERED)):
            parts[_key(match["name"])].add(index)
    return {name: min(indices) for name, indices in (parts | wholes).items() if len(indices) == 1}


def class_indices(names: Iterable[str], context: Context, source: object) -> dict[str, int] | None:
    """The index of each name; None, with a warning, where the model's order of classes cannot be known."""
    names = unknown = sorted(set(names))
    for classes, origin in _class_lists(context, source):
        known = _indices(classes)
        if not (unknown := [name for name in names if _key(name) not in known]):
            context.progress.note(f"Classes of {source}: numbered as in {origin}.")
            context.class_names = tuple(classes)
            return {name: known[_key(name)] for name in names}
    if all(re.fullmatch(r"-?[0-9]{1,9}", name.strip()) for name in names):
        if isinstance(source, Path) and source.is_dir() and names != sorted(names, key=int):
            context.guessed.add("order")  # torchvision's ImageFolder puts 10 before 2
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
        context.guessed.add("order")
        places = {key: index for index, key in enumerate(keys)}
        return {name: places[_key(name)] for name in names}
    context.progress.note(f"Classes of {source}: nothing gives the number of {stranger!r}.")
    context.progress.warn(
        f"The labels of {source} were not used, as their order in the model is not known. "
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
