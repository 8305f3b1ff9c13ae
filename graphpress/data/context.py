"""What every reader of samples needs to know."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from graphpress.data.chats import Replying
from graphpress.data.images.config import ImageSteps
from graphpress.data.inputs import Input
from graphpress.data.options import DataOptions
from graphpress.errors import InputError
from graphpress.families.interface import Family
from graphpress.families.registry import family_of
from graphpress.util.arrays import Array, Feed
from graphpress.util.progress import Progress


@dataclass(frozen=True)
class SoundSteps:
    rate: int  # in Hz
    seconds: int  # to which a recording is cut
    features: Callable[[Array], Feed]  # from one channel at that rate


@dataclass(frozen=True)
class Preprocessing:
    """What a model brings along."""

    tokenizer: Callable[[], Any] | None = None  # loads it
    image: Callable[[Any], Feed] | None = None  # from a PIL image in RGB
    image_settings: str = ""  # all that `image` depends on: a JSON list that starts with its processor's settings
    classes: tuple[str, ...] = ()
    sound: SoundSteps | None = None
    writes_answers: bool = False  # whether it takes one text and writes another, which a table may hold too
    max_length: int | None = None  # in tokens
    image_steps: Callable[[], ImageSteps | None] | None = None  # reads them, for where `image` does not serve
    finds_spans: bool = False  # whether it answers a question with a span of its context
    wrap_tokenizer: Callable[[Any], Any] | None = None  # adds what is done to a text first, to any tokenizer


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
    replying: Replying | None = None  # if the split being read is prompts
    guessed: set[str] = field(default_factory=set)  # of the split being read: its `order` of classes, its `scale`
    class_names: tuple[str, ...] = ()  # the list by which named labels were numbered
    missing: dict[str, str] = field(default_factory=dict)  # by option, why the file that a plan names is not at hand

    @property
    def encoding(self) -> str | None:
        """For whoever is about to read a text file."""
        self.used.add("encoding")
        return self.options.encoding

    def require_file(self, option: str) -> None:
        if option in self.missing:
            raise InputError(self.missing[option])

    @property
    def family(self) -> Family:
        return family_of(item.name for item in self.inputs)
