"""Telling the kinds of --input apart, before anything heavy is imported."""

from __future__ import annotations

import re
from pathlib import Path

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
FILE_SUFFIXES = (".onnx", ".json", ".pt2", ".pt", ".pth", ".npz", ".ort", ".bin", ".safetensors")


def is_hub_model(path: Path) -> bool:
    """A folder in Hugging Face's format, or a name such as microsoft/resnet-50 that is no path here."""
    if path.exists():
        return (path / "config.json").is_file()
    return bool(HUB_NAME.fullmatch(path.as_posix())) and path.suffix.lower() not in FILE_SUFFIXES


def is_graph_folder(path: Path) -> bool:
    return path.is_dir() and not is_hub_model(path)
