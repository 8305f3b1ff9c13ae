"""What every reader of samples needs to know."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from graphpress.data.inputs import Input
from graphpress.data.options import DataOptions
from graphpress.util.arrays import Feed
from graphpress.util.progress import Progress


@dataclass(frozen=True)
class Preprocessing:
    """What a model brings along."""

    tokenizer: Callable[[], Any] | None = None  # loads it
    image: Callable[[Any], Feed] | None = None  # from a PIL image in RGB
    image_settings: str = ""  # all that `image` depends on
    classes: tuple[str, ...] = ()
    max_length: int | None = None  # in tokens


@dataclass
class Context:
    inputs: list[Input]
    options: DataOptions
    own: Preprocessing
    seed: int
    progress: Progress
    class_count: int | None = None  # where the model states it
    used: set[str] = field(default_factory=set)  # the options that some reader has heeded
    features: list[str] = field(default_factory=list)  # the columns of the first table, whose order the others follow
    tokenizer: Any = None  # once it is loaded
