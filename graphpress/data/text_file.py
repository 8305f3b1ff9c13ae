"""Text files in the encodings that people save them in."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import charset_normalizer

from graphpress.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # among more, a short file is often taken for the wrong one
HEAD_BYTES = 2**22


@contextmanager
def open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    with path.open("rb") as binary:
        head = binary.read(HEAD_BYTES)
    head = head[: head.rfind(b"\n")] if len(head) == HEAD_BYTES else head  # not within a character
    match = charset_normalizer.from_bytes(
        head, cp_isolation=ENCODINGS, threshold=1.0, preemptive_behaviour=False
    ).best()
    try:
        if match is None:
            raise UnicodeError
        with path.open(encoding=match.encoding.replace("utf_8", "utf_8_sig"), newline=newline) as file:
            yield file
    except UnicodeError:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.") from None
