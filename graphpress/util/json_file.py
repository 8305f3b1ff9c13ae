"""Reading JSON that a person may have edited. The checks raise half a sentence, for the caller to complete."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, TypeVar

from graphpress.errors import InputError

Kind = TypeVar("Kind")
KIND_NAMES: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


def read_json(path: Path, max_bytes: int) -> object:
    if path.stat().st_size > max_bytes:
        raise InputError(
            f"{path} is larger than {max_bytes // 10**6} MB, the limit for this kind of file. Check the path."
        )
    try:
        return json.loads(path.read_bytes())  # from bytes, json accepts a byte order mark and UTF-16
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Mend it at that place.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON ({error}). Save it as plain UTF-8 JSON.") from error


def expect(value: object, kind: type[Kind], what: str) -> Kind:
    if not isinstance(value, kind):
        raise InputError(f"{what} {'is missing' if value is None else f'must be {KIND_NAMES[kind]}'}")
    return value


def number(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1e30:
        found = "is missing" if value is None else f"must be a finite number of 0 or more, not {json.dumps(value)[:40]}"
        raise InputError(f"{what} {found}")
    return float(value)


def fields_of(value: object, known: tuple[str, ...], what: str) -> dict[str, Any]:
    """Other fields are allowed, but one that differs from ours only in case or spaces would be lost in silence."""
    fields = expect(value, dict, what)
    spellings = {name.lower(): name for name in known}
    for key in fields:
        if (name := spellings.get(key.strip().lower(), key)) != key:
            raise InputError(f"{what} has the field {key!r}, which must be spelled {name!r}")
    return fields
