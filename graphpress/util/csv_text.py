"""CSV that is safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable

from graphpress.util.text import printable


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """A name that a spreadsheet would run as a formula gets a leading apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_inert, row) for row in rows)
    return buffer.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = cell if cell.isprintable() else printable(cell).replace("\n", " ")
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
