"""A model as the user gave it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphpress.data.context import Preprocessing
from graphpress.data.inputs import Input
from graphpress.data.samples import Samples
from graphpress.network.decoder import cache_inputs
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

    @property
    def task(self) -> str | None:
        """The metric that is known without running the model."""
        return "language" if cache_inputs(item.name for item in self.inputs) else self.metric


def class_count(scores: int) -> int | None:
    """One score tells two classes apart; 0 stands for a number that is not known."""
    return 2 if scores == 1 else scores or None
