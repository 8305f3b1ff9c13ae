"""The rows of a CSV or TSV file as spreadsheets and people save it."""

from __future__ import annotations

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphpress.data.numbers import is_number
from graphpress.data.text_file import open_text
from graphpress.errors import InputError

DELIMITERS = "\t;,|"  # on a tie the first wins, as texts and decimal commas hold the later ones
SPACED = {"delimiter": " ", "skipinitialspace": True, "quoting": csv.QUOTE_NONE}
SURVEYED = 200  # rows
Row = tuple[int, list[str]]  # its line, and its cells


@dataclass(frozen=True)
class Delimited:
    path: Path
    dialect: dict[str, Any]
    header: list[str]  # the columns' numbers, from 1, where the file names none
    named: bool
    first_line: int

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        for line, cells in _rows(self.path, self.dialect):
            if line < self.first_line or (self.named and cells[: len(self.header)] == self.header):
                continue  # files that were joined repeat their header
            if len(cells) < len(self.header) or any(cells[len(self.header) :]):
                raise InputError(
                    f"Line {line} of {self.path} has {len(cells)} column(s), and the others {len(self.header)}. "
                    "Put quotes around a value that holds the separator, or remove the line."
                )
            yield line, dict(zip(self.header, cells, strict=False))


def _rows(path: Path, dialect: dict[str, Any]) -> Iterator[Row]:
    """Without the empty ones."""
    with open_text(path, newline="") as file:
        reader = csv.reader(file, strict=True, **dialect)
        try:
            for cells in reader:
                if any(cells := [cell.strip() for cell in cells]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise InputError(
                f"Line {reader.line_num} of {path} cannot be read: {error}. Check its quotes, or use JSON Lines."
            ) from error


def _survey(path: Path, dialect: dict[str, Any]) -> tuple[float, int]:
    """The share of the first rows that have the usual number of cells, and that number."""
    widths = Counter[int]()
    try:
        widths.update(len(cells) for _, cells in itertools.islice(_rows(path, dialect), SURVEYED))
    except InputError:
        return 0.0, 1
    width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
    return count / max(widths.total(), 1), width


def _dialect(path: Path) -> dict[str, Any]:
    plain = {"delimiter": "\t", "quoting": csv.QUOTE_NONE}  # data sets write quotes in a TSV file as they come
    dialects: list[dict[str, Any]] = [{"delimiter": d, "skipinitialspace": d != "\t"} for d in DELIMITERS]
    surveys = [(dialect, *_survey(path, dialect)) for dialect in (dialects[0], plain, *dialects[1:])]
    several = [(dialect, share, width) for dialect, share, width in surveys if width > 1 and share >= 0.5]
    if not several and _is_number_grid(path):
        return SPACED
    if not several:
        return plain if path.suffix.lower() == ".tsv" else dialects[2 if surveys[3][1] > 0.99 else 0]
    best = max(share for _, share, _ in several)
    dialect, _, width = next(survey for survey in several if survey[1] >= 0.9 * best)
    if dialect["delimiter"] == "\t" and dialect is not plain:
        try:
            # A quote that opens one text and another that ends a later one would swallow the rows between.
            rows = (cells for _, cells in _rows(path, dialect))
            quoted = all(len(cells) <= width and not any("\n" in x and "\t" in x for x in cells) for cells in rows)
        except InputError:
            quoted = False
        return dialect if quoted else plain
    return dialect


def _is_number_grid(path: Path) -> bool:
    """As np.savetxt writes one: numbers with spaces between them, perhaps below a header."""
    rows = [cells for _, cells in itertools.islice(_rows(path, SPACED), SURVEYED)]
    return any(cells[1:] for cells in rows[-1:]) and all(is_number(x) for cells in rows[1:] for x in cells if x)


def read_delimited(path: Path, known: set[str]) -> Delimited:
    """`known` holds the names, in lower case, by which a header is recognised for sure."""
    dialect = _dialect(path)
    rows = list(itertools.islice(_rows(path, dialect), SURVEYED))
    if not rows:
        raise InputError(f"{path} holds no rows. Give a few hundred samples.")
    # Spreadsheets pad all rows to the widest, so only the cells up to the last filled one count.
    filled = [max(n for n, cell in enumerate(cells, 1) if cell) for _, cells in rows]
    usual = Counter(filled).most_common(1)[0][0]
    full = [n for n, width in enumerate(filled) if width >= usual]
    titled = [n for n in full[:10] if any(column_key(cell) in known for cell in rows[n][1])]
    line, cells = rows[start := (titled or full)[0]]
    cells, below = cells[: filled[start]], [row for _, row in rows[start + 1 : start + 20] if len(row) >= usual]
    numeric = [n for n in range(usual) if below and all(is_number(row[n]) for row in below)]
    counted = cells[-usual:] == list(map(str, range(usual))) and usual > 2  # a data frame without names
    if not (
        titled
        or counted
        or any(not is_number(cells[n]) for n in numeric)
        or (not numeric and usual > 1 and _short(cells, below))
    ):
        return Delimited(path, dialect, [str(n) for n in range(1, usual + 1)], False, line)
    if repeated := [name for name, count in Counter(cells).items() if count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}. Give each its own name.")
    return Delimited(path, dialect, cells, True, line + 1)


def _short(cells: list[str], below: list[list[str]]) -> bool:
    """Above columns of text, names are single words that do not come again."""
    return all(" " not in cell and all(row[n : n + 1] != [cell] for row in below) for n, cell in enumerate(cells))


def column_key(name: str) -> str:
    return "_".join(name.casefold().replace("-", " ").split())
