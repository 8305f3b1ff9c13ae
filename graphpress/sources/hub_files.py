"""The files beside the weights that Optimum, sentence-transformers and transformers.js load."""

from __future__ import annotations

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from graphpress.errors import InputError
from graphpress.sources.source import Source

COMPANIONS = (
    *("config.json", "generation_config.json", "*processor_config.json"),
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*.model"),
    *("modules.json", "config_sentence_transformers.json", "sentence_bert_config.json", "[0-9]*_*/config.json"),
    "[0-9]*_*/model.safetensors",  # of a further module, such as Dense
)
# transformers.js takes the second by default in a browser; it and the others take the first elsewhere.
MODEL_NAMES = ("onnx/model.onnx", "onnx/model_quantized.onnx")


def hub_files(source: Source) -> dict[str, bytes]:
    """By their paths in the folder. Older repositories lack tokenizer.json, which transformers.js needs."""
    assert source.hub
    found = _read(source.hub.folder) if source.hub.folder else {}
    parts: list[Any] = [] if "config.json" in found else list(source.hub.parts)
    if source.preprocessing.tokenizer and "tokenizer.json" not in found:
        with suppress(InputError):
            parts.append(source.preprocessing.tokenizer())
    with tempfile.TemporaryDirectory() as folder:
        for part in (part for part in parts if part is not None):
            part.save_pretrained(folder)
        return found | _read(Path(folder))


def _read(folder: Path) -> dict[str, bytes]:
    paths = (path for pattern in COMPANIONS for path in folder.glob(pattern) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
