"""A folder of entries, named by their keys. It may be shared: an entry appears whole, and any may vanish."""

from __future__ import annotations

import os
import re
import sys
import time
from contextlib import suppress
from pathlib import Path

ENTRY = re.compile(r"\.?[a-z]+-[0-9a-f]{32}\.npz(\.\w+\.partial)?")  # nothing else in the folder is ever removed
ABANDONED_S = 3600  # a partial file this old belongs to a run that was killed


def cache_folder() -> Path:
    if root := os.environ.get("XDG_CACHE_HOME") or (os.environ.get("LOCALAPPDATA") if os.name == "nt" else ""):
        return Path(root, "graphpress")
    return Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "graphpress"


def entries(folder: Path) -> list[tuple[Path, os.stat_result]]:
    """The one that was used longest ago comes first."""
    found = []
    for path in folder.glob("*"):
        with suppress(OSError):
            found += [(path, path.stat())] if ENTRY.fullmatch(path.name) else []
    return sorted(found, key=lambda pair: pair[1].st_mtime_ns)


def shrink(folder: Path, most_bytes: float) -> None:
    found = entries(folder)
    total = sum(status.st_size for path, status in found if path.suffix == ".npz")
    for path, status in found:
        whole = path.suffix == ".npz"
        if total > most_bytes if whole else not most_bytes or time.time() - status.st_mtime > ABANDONED_S:
            with suppress(OSError):  # another run has removed it or, on Windows, is reading it
                path.unlink()
            total -= status.st_size * whole
