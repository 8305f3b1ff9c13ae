"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable

from graphpress.util.text import printable

# Where the decimal mark is a comma, spreadsheets start a new cell at each semicolon. Some take full-width signs too.
FORMULA = re.compile(r'(\A|;)(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A name that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return buffer.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return FORMULA.sub(r"\1'", printable(cell).replace("\n", " "))
