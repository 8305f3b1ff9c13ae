"""Reading a small npz file from anywhere: nothing is unpickled, and nothing is unpacked beyond a limit."""

from __future__ import annotations

import zipfile
from pathlib import Path

from numpy.lib.format import read_array

from graphpress.errors import first_line
from graphpress.util.arrays import Array

MAX_ARRAYS = 10_000


def read_arrays(path: Path, max_bytes: int) -> dict[str, Array]:
    """Raises ValueError with the cause, for the caller to complete."""
    too_large = f"it holds more than {max_bytes // 10**6} MB or {MAX_ARRAYS} arrays, which is the limit"
    if path.stat().st_size > max_bytes:
        raise ValueError(too_large)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) > MAX_ARRAYS or sum(member.file_size for member in members) > max_bytes:
                raise ValueError(too_large)
            return {member.filename.removesuffix(".npy"): _array(archive, member) for member in members}
    except Exception as error:  # zipfile, zlib and NumPy's header parser share no narrower base
        raise ValueError(first_line(error)) from error


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    # zipfile stops at a member's declared size only for these two.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is not compressed as NumPy does it")
    with archive.open(member) as stream:
        return read_array(stream, allow_pickle=False)
