"""Samples from a folder of images, flat or with a folder per class. An image is decoded when it is fed."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

import numpy as np

from graphpress.data.classes import class_indices
from graphpress.data.context import Context
from graphpress.data.inputs import batch_of, fit_sample
from graphpress.data.pixels import image_steps, open_image
from graphpress.data.samples import Samples, draw
from graphpress.errors import InputError
from graphpress.util.arrays import Feed
from graphpress.util.parallel import parallel_map

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif", ".ppm", ".pgm", ".avif")
UNREAD = (".heic", ".heif", ".jxl", ".dng", ".dcm")
LITTER = (".", "__MACOSX", "@eaDir")  # hidden files, and the thumbnails that archivers and file servers leave


def _files(folder: Path) -> list[Path]:
    found, seen = list[Path](), set[str]()
    for root, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(root)) in seen:  # a link that leads back
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(LITTER))
        found += (Path(root, name) for name in files if not name.startswith(LITTER))
    return sorted(found)


def read_images(folder: Path, context: Context, most: int) -> Samples:
    files = _files(folder)
    if unread := [path for path in files if path.suffix.lower() in UNREAD]:
        context.progress.warn(f"{len(unread)} image(s) such as {unread[0]} were left out. Convert them to JPEG or PNG.")
    if not (everything := [path for path in files if path.suffix.lower() in SUFFIXES]):
        raise InputError(
            f"{folder} holds no JPEG, PNG, BMP, WebP, TIFF, GIF, PPM or AVIF image, and no split named calib, train "
            "or val. Convert the images, or name the file of samples itself."
        )
    filed = [path for path in everything if path.parent != folder]
    if by_class := len(filed) > len(everything) / 2:
        if loose := len(everything) - len(filed):
            context.progress.warn(f"{loose} image(s) of {folder} lie outside the classes' folders, and were left out.")
        everything = filed
    paths = [everything[row] for row in draw(len(everything), most, context.seed)]
    (steps, settings), labels = image_steps(context), None
    if by_class and (indices := class_indices((_class_of(path, folder) for path in everything), context, folder)):
        labels = [np.array(indices[_class_of(path, folder)]) for path in paths]

    def read(row: int) -> Feed:
        return fit_sample(steps(open_image(paths[row])), context.inputs, folder, str(paths[row]))

    content = hashlib.sha256(settings.encode())
    for part in parallel_map(_checked_digest, paths):
        content.update(part)
    return Samples(read, np.arange(len(paths)), batch_of(context.inputs), labels, None, content.hexdigest())


def _class_of(path: Path, folder: Path) -> str:
    return path.relative_to(folder).parts[0]


def _checked_digest(path: Path) -> bytes:
    """A damaged image must not wait for the end of the run."""
    open_image(path, rough=True)
    return hashlib.sha256(path.read_bytes()).digest()
