"""Samples from CSV, TSV, JSON Lines and plain text. A file is read twice: to count its rows, and to take some."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphpress.data.columns import KNOWN_NAMES, Roles, assign_roles
from graphpress.data.context import Context
from graphpress.data.delimited import SURVEYED, column_key, read_delimited
from graphpress.data.inputs import Input
from graphpress.data.numbers import decimal_marks, is_number, parse_number
from graphpress.data.samples import Samples, draw, numbered
from graphpress.data.spool import Record, spool
from graphpress.data.text_file import open_text
from graphpress.data.tokens import takes_text, text_record
from graphpress.errors import InputError, first_line

MAX_BYTES, MAX_JSON_BYTES = 2e9, 2e8  # a JSON list is read at once
TOTALS = ("total", "totals", "grand_total", "sum", "summe", "gesamt")  # as spreadsheets head a last row
Rows = Callable[[], Iterator[tuple[str, dict[str, Any]]]]  # each row's place, and its values by column


def read_table(path: Path, context: Context, most: int) -> Samples:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than 2 GB, the limit for a table. Give a part of it.")
    rows = _rows_of(path, context)
    if not (first := next(rows(), None)):
        raise InputError(f"{path} holds no samples. Give a few hundred.")
    roles, marks, queries = assign_roles(path, first[1], context), set[str](), []
    numeric = [*itertools.chain(*roles.features.values()), roles.label]
    context.progress.note(f"Columns of {path}: {roles}.")
    for count, (_, row) in enumerate(rows(), 1):
        queries += [hash(str(row.get(roles.query)))] if roles.query else []
        if not marks or count <= SURVEYED:
            marks |= decimal_marks(cell for name in numeric if isinstance(cell := row.get(name or ""), str))
    if count > 1 and len(row) > 1 and column_key(str(next(iter(row.values())))).rstrip(":") in TOTALS:
        context.progress.warn(f"The last row of {path} holds totals, and was left out.")
        count -= 1
    wanted = set(draw(count, most, context.seed, numbered(queries[:count]) if queries else None).tolist())
    taken = (pair for number, pair in enumerate(rows()) if number in wanted)
    records = (_record(row, roles, marks, context, f"{place} of {path}") for place, row in taken)
    return spool(filter(None, records), context, path, most)


def _rows_of(path: Path, context: Context) -> Rows:
    with open_text(path) as file:
        head = file.read(4096).lstrip()
    if "\0" in head:
        raise InputError(f"{path} holds NUL bytes, and is no npz or npy file. Save it as one, or as UTF-8 text.")
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (head.startswith('{"') and suffix not in (".csv", ".tsv")):
        return lambda: _json_rows(path)
    options = context.options
    named = [*(options.columns or ()), options.label_column, options.query_column]
    known = KNOWN_NAMES | {column_key(name) for name in named if name and not name.isdecimal()}
    first = head.partition("\n")[0].split("\t")
    tabbed = len(first) > 1 and any(column_key(cell) in known for cell in first)  # a spreadsheet's .txt
    whole_numbers = all(item.dtype is not None and item.dtype.kind == "i" for item in context.inputs)
    prose = takes_text(context) or (whole_numbers and not re.search("[0-9]", head.rstrip().rpartition("\n")[2]))
    if prose and suffix not in (".csv", ".tsv") and not tabbed and not any(named):
        return lambda: ((place, {"text": line}) for place, line in _lines(path))
    table = read_delimited(path, known | {column_key(item.name) for item in context.inputs})
    return lambda: ((f"line {line}", row) for line, row in table)


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    with open_text(path) as file:
        yield from ((f"line {number}", line.strip()) for number, line in enumerate(file, 1) if line.strip())


def _json_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """One value a line, or one list of them."""

    def parsed(text: str, place: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON in {place}: {first_line(error)}. Mend it there.") from error

    first = [line for _, line in itertools.islice(_lines(path), 2)]
    values = ((place, parsed(line, place)) for place, line in _lines(path))
    if first and first[0].startswith("[") and not (first[1:] and first[0].endswith("]")):
        if path.stat().st_size > MAX_JSON_BYTES:
            raise InputError(f"{path} is one JSON list of more than 200 MB, the limit. Save it as JSON Lines.")
        with open_text(path) as file:
            values = ((f"item {n}", value) for n, value in enumerate(parsed(file.read(), "its list"), 1))
    for place, value in values:
        yield place, value if isinstance(value, dict) else {"text" if isinstance(value, str) else "features": value}


def _record(row: dict[str, Any], roles: Roles, marks: set[str], context: Context, place: str) -> Record | None:
    """None for a row without text."""

    def cell(name: str) -> Any:
        if name not in row:
            raise InputError(f"There is no {name!r} in {place}. Give every sample the same fields.")
        return row[name]

    def number(name: str) -> Any:
        try:
            return parse_number(value, marks) if isinstance(value := cell(name), str) else value
        except ValueError as error:
            raise InputError(
                f"In {place}, {row[name][:40]!r} in column {name!r} {error}. Write numbers as 1234.5, "
                "or name the columns of the features with --columns."
            ) from None

    label, query = row.get(roles.label or ""), row.get(roles.query) if roles.query else None
    label = None if label == "" or not roles.label else label
    if roles.label and isinstance(label, str) and is_number(label) and not context.options.classes:
        label = number(roles.label)
    if not roles.texts:
        inputs = {item.name: item for item in context.inputs}
        values = {name: _shaped(list(map(number, names)), inputs[name]) for name, names in roles.features.items()}
        return Record(values, place, label, query)
    texts = [list(map(str, x)) if isinstance(x, list) else "" if x is None else str(x) for x in map(cell, roles.texts)]
    if len({type(text) for text in texts}) > 1:
        raise InputError(f"In {place}, one text of the pair is split into words and the other is not. Make them alike.")
    return text_record(texts, context, place, label, query) if any(texts) else None


def _shaped(values: list[Any], wanted: Input) -> Any:
    """A flat row fills an input of any fixed shape."""
    if len(values) == 1 and isinstance(values[0], list):
        return values[0]
    sizes = [wanted.size(axis) or -1 for axis in range(1, len(wanted.dims or "nf"))]
    try:
        return np.reshape(values, sizes)
    except ValueError:
        return values
