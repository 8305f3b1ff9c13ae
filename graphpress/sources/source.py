"""A model as the user gave it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphpress.data.context import Preprocessing
from graphpress.data.inputs import Input
from graphpress.data.samples import Samples
from graphpress.network.onnx_file import OnnxFile


@dataclass(frozen=True)
class Hub:
    """Where a Hugging Face model's config and preprocessing come from."""

    folder: Path | None
    parts: tuple[Any, ...] = ()  # loaded, each with `save_pretrained`, for a model that came without a folder


@dataclass(frozen=True)
class Source:
    inputs: list[Input]
    onnx: Callable[[Samples], OnnxFile]  # an export is traced and checked on these samples
    exported: bool = True
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    metric: str | None = None  # where its config names the task
    class_count: int | None = None
    hub: Hub | None = None
