"""Text for people to read."""

from __future__ import annotations

import itertools
import os
import re
import sys
from collections.abc import Sequence

AMOUNT = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)")  # a number and its unit, in lower case
BYTE_UNITS = {"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
MAX_FILE_NAME = 150  # bytes


def printable(text: str) -> str:
    """Names from a user's file must not be able to steer the terminal, or to hide or reorder text on a page."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def show(text: str) -> None:
    """Prints it, whatever the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # a reader such as `head` has had enough; Python would flush once more at its exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tail(name: str, most: int) -> str:
    """Exporters' names differ at their ends."""
    return name if len(name) <= most else "..." + name[3 - most :]


class Names:
    """Hands out names that differ from each other, even to a file system that ignores case."""

    def __init__(self, form: str = "{} ({})") -> None:
        """`form` joins a name that is taken with a number."""
        self._form, self._taken = form, set[str]()

    def new(self, name: str) -> str:
        numbered = (self._form.format(name, number) for number in itertools.count(2))
        free = next(x for x in itertools.chain([name], numbered) if x.lower() not in self._taken)
        self._taken.add(free.lower())
        return free


class FileNames(Names):
    """For any text, a short name that a file can have."""

    def __init__(self) -> None:
        super().__init__("{}_{}")

    def new(self, name: str) -> str:
        plain = re.sub(r"[^\w.=-]|^\.|\.$", "_", name)
        return super().new(plain.encode()[-MAX_FILE_NAME:].decode(errors="ignore") or "_")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The first row is the header."""
    cells = [[printable(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
