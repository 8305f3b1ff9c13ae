"""Optional dependencies, imported when they are first needed."""

from __future__ import annotations

import importlib
from typing import Any

from graphpress.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {error.name or module}, which is not installed. "
            f"In a clone of graphpress, run: pip install '.[{extra}]'"
        ) from error
