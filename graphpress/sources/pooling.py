"""How an embedder turns its tokens into one vector, as a sentence-transformers folder states it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphpress.errors import InputError, first_line
from graphpress.network.onnx_file import OnnxFile
from graphpress.util.json_file import read_json

if TYPE_CHECKING:
    from torch import Tensor

MAX_BYTES = 1_000_000
FLAG = "pooling_mode_"
MODES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "lasttoken"}


@dataclass(frozen=True)
class Pooling:
    output: str
    mode: str = "mean"  # or "own", for the pooler of an image model
    normalised: bool = False
    max_length: int | None = None

    def __call__(self, result: Any, mask: Tensor | None) -> Tensor:
        states = result.last_hidden_state
        if mask is None:
            own = getattr(result, "pooler_output", None)
            pooled = states[:, 0] if own is None else own.flatten(1)
        elif self.mode == "mean":
            weights = mask[..., None].to(states.dtype)
            pooled = (states * weights).sum(1) / weights.sum(1).clamp_min(1)
        elif self.mode == "max":
            pooled = states.masked_fill(mask[..., None] == 0, -1e9).amax(1)
        elif self.mode == "lasttoken":
            counts = mask.cumsum(1)
            pooled = (states * ((counts == counts[:, -1:]) & (mask > 0))[..., None].to(states.dtype)).sum(1)
        else:
            pooled = states[:, 0]
        vectors: Tensor = pooled / pooled.norm(dim=1, keepdim=True).clamp_min(1e-12) if self.normalised else pooled
        return vectors


def read_pooling(folder: Path | None, text: bool) -> Pooling:
    if not text:
        return Pooling("image_embedding", "own")
    if not folder or not (folder / "modules.json").is_file():
        return Pooling("sentence_embedding")
    modules, modes = _stated(folder)
    others = [*(modules - {"Transformer", "Pooling", "Normalize"}), *modes[1:]]
    if unknown := others + [mode for mode in modes if mode not in MODES.values()]:
        raise InputError(f"{folder} pools with {unknown[0]}, which cannot be exported here. Give its ONNX export.")
    limits = folder / "sentence_bert_config.json"
    settings: Any = read_json(limits, MAX_BYTES) if limits.is_file() else {}
    return Pooling("sentence_embedding", modes[0], "Normalize" in modules, settings.get("max_seq_length"))


def stated_metric(folder: Path, file: OnnxFile) -> str | None:
    """For a ready export that leaves the pooling to its user."""
    unpooled = {value.name for value in file.model.graph.output} <= {"last_hidden_state", "pooler_output"}
    stated = unpooled and (folder / "modules.json").is_file()
    return "embeddings-cls" if stated and _stated(folder)[1] == ["cls"] else None


def _stated(folder: Path) -> tuple[set[str], list[str]]:
    """The kinds of modules, and the modes of pooling."""
    listed: Any = read_json(folder / "modules.json", MAX_BYTES)
    try:
        paths = {item["type"].rpartition(".")[2]: item["path"] for item in listed}
        config: Any = read_json(folder / paths["Pooling"] / "config.json", MAX_BYTES) if "Pooling" in paths else {}
        flagged = [key.removeprefix(FLAG) for key, on in config.items() if key.startswith(FLAG) and on]
    except (TypeError, KeyError, AttributeError, FileNotFoundError) as error:
        raise InputError(
            f"The pooling that {folder / 'modules.json'} lists cannot be read ({first_line(error)}). "
            "Copy or save the whole folder again."
        ) from error
    return set(paths), [MODES.get(key, key) for key in flagged] or [config.get("pooling_mode", "mean")]
