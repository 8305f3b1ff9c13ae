"""A model as the user gave it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from graphpress.data.context import Preprocessing
from graphpress.data.inputs import Input
from graphpress.data.samples import Samples
from graphpress.families.encoder_decoder import Decoding
from graphpress.families.registry import family_of
from graphpress.network.onnx_file import OnnxFile
from graphpress.util.json_file import read_json

MAX_CONFIG_BYTES = 20_000_000  # it may name thousands of classes


@dataclass(frozen=True)
class Hub:
    """Where a Hugging Face model's config and preprocessing come from."""

    folder: Path | None
    parts: tuple[Any, ...] = ()  # loaded, the config first, each with `save_pretrained`, for a model with no folder


@dataclass(frozen=True)
class Source:
    inputs: list[Input]
    export: Callable[[Sequence[Samples]], OnnxFile] | None  # it holds the weights, so a run drops it after its use
    exported: bool = True
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    metric: str | None = None  # where its config names the task
    class_count: int | None = None
    hub: Hub | None = None
    decoding: Decoding | None = None  # of an encoder-decoder, whose `inputs` are the encoder's

    def onnx(self, *splits: Samples) -> OnnxFile:
        """An export is traced on the first split and checked on all. The last, validation, is checked most."""
        assert self.export
        return self.export(splits)

    @property
    def task(self) -> str | None:
        """The metric that is known without running the model."""
        return family_of(item.name for item in self.inputs).metric or self.metric

    @property
    def pad_token(self) -> int | None:
        """As its config states it."""
        if not self.hub:
            return None
        stated: Any = None
        if self.hub.parts:
            stated = getattr(self.hub.parts[0], "pad_token_id", None)
        elif self.hub.folder and (self.hub.folder / "config.json").is_file():
            config = read_json(self.hub.folder / "config.json", MAX_CONFIG_BYTES)
            stated = config.get("pad_token_id") if isinstance(config, dict) else None
        return stated if isinstance(stated, int) and stated >= 0 else None


def class_count(scores: int) -> int | None:
    """One score tells two classes apart; 0 stands for a number that is not known."""
    return 2 if scores == 1 else scores or None
