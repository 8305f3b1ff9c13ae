"""How an embedder turns its tokens into one vector, as a sentence-transformers folder states it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphpress.errors import InputError
from graphpress.util.json_file import read_json

MAX_BYTES = 1_000_000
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
            pooled = (
                states[:, 0]
                if getattr(result, "pooler_output", None) is None or self.mode == "cls"
                else result.pooler_output.flatten(1)
            )
        elif self.mode == "mean":
            pooled = (states * mask[..., None].to(states.dtype)).sum(1) / mask.sum(1, keepdim=True).to(
                states.dtype
            ).clamp_min(1)
        elif self.mode == "max":
            pooled = states.masked_fill(mask[..., None] == 0, -1e9).amax(1)
        elif self.mode == "lasttoken":
            counts = mask.cumsum(1)
            pooled = (states * ((counts == counts[:, -1:]) & (mask > 0))[..., None].to(states.dtype)).sum(1)
        else:
            pooled = states[:, 0]
        return torch.nn.functional.normalize(pooled, dim=1) if self.normalised else pooled


def read_pooling(folder: Path, text: bool) -> Pooling:
    if not text:
        return Pooling("image_embedding", "own")
    if not (folder / "modules.json").is_file():
        return Pooling("sentence_embedding")
    listed: Any = read_json(folder / "modules.json", MAX_BYTES)
    modules = {item["type"].rpartition(".")[2]: item["path"] for item in listed}
    config: Any = read_json(folder / modules["Pooling"] / "config.json", MAX_BYTES) if "Pooling" in modules else {}
    flagged = [
        key.removeprefix("pooling_mode_") for key, on in config.items() if key.startswith("pooling_mode_") and on
    ]
    modes = [MODES.get(key, key) for key in flagged] or [config.get("pooling_mode", "mean")]
    others = [*(modules.keys() - {"Transformer", "Pooling", "Normalize"}), *modes[1:]]
    if unknown := others + [mode for mode in modes if mode not in MODES.values()]:
        raise InputError(f"{folder} pools with {unknown[0]}, which cannot be exported here. Give its ONNX export.")
    limits = folder / "sentence_bert_config.json"
    settings: Any = read_json(limits, MAX_BYTES) if limits.is_file() else {}
    return Pooling("sentence_embedding", modes[0], "Normalize" in modules, settings.get("max_seq_length"))
