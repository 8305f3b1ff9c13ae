"""Text files in the encodings that people save them in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer

from graphpress.errors import InputError

# The first that fits is taken. By likelihood, numbers with one minus sign in UTF-8 pass for Windows-1252.
ENCODINGS = ["utf_8", "utf_32", "utf_16", "cp1252"]
HEAD_BYTES = 2**22


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    with path.open("rb") as binary:
        head = binary.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES and b"\0" not in head:  # UTF-8 must not be cut within a character
        head = head[: head.rfind(b"\n")]
    matches = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=100, preemptive_behaviour=False)
    fitting = {name for match in matches for name in match.could_be_from_charset}
    encoding = next(filter(fitting.__contains__, ENCODINGS), "utf_8").replace("utf_8", "utf_8_sig")
    try:
        with path.open(encoding=encoding, newline=newline) as file:
            yield file
    except UnicodeError:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from None
