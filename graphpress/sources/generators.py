"""What the sources of encoder-decoders share, and the folder that Optimum exports. Nothing here imports torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from graphpress.data.context import Preprocessing
from graphpress.data.inputs import Input, empty_states, inputs_of
from graphpress.data.samples import Samples
from graphpress.errors import InputError
from graphpress.families.encoder_decoder import Decoding, decoding_of
from graphpress.measure.generation import Decoder, Generating
from graphpress.measure.padding import is_close
from graphpress.measure.runtime import as_bad_input, open_session
from graphpress.network.joining import REMEDY, branch_of, join, take_own_batch, with_causal_masks
from graphpress.network.onnx_file import OnnxFile, read_onnx
from graphpress.network.onnx_limits import MAX_BYTES
from graphpress.network.parts import ANSWER, ATTENDED, DECODER, ENCODER, IDS, LOGITS, MASK, Parts, split
from graphpress.network.tied_tables import store_tables_once
from graphpress.sources.hub_files import config_in
from graphpress.sources.sound import sound_steps, tokenizer_in
from graphpress.sources.source import MAX_CONFIG_BYTES, Hub, Source
from graphpress.util.json_file import read_json

TOO_LARGE = (
    "The encoder and the decoder take over 2 GB together, which is the limit for such a pair. Give a smaller one."
)
CHECKED_TOKENS = 5


def generator_source(
    inputs: list[Input],
    export: Callable[[Sequence[Samples]], OnnxFile],
    hub: Hub,
    config: Mapping[str, Any],
    generation: Mapping[str, Any],
    trusted: bool,
) -> Source:
    """`inputs` are the encoder's, which is all that samples hold."""
    sound = sound_steps(hub.folder, inputs, trusted) if inputs[0].name != IDS else None
    positions = config.get("max_position_embeddings")
    own = Preprocessing(
        lambda: tokenizer_in(hub.folder, trusted), max_length=positions, sound=sound, writes_answers=True
    )
    hears = bool(sound) and own.tokenizer is not None and own.tokenizer() is not None
    decoding = decoding_of(config, generation, hears)
    return Source(
        inputs, export, preprocessing=own, metric="words" if hears else "language", hub=hub, decoding=decoding
    )


def joined_file(model: onnx.ModelProto) -> OnnxFile:
    parts = split(model)
    return OnnxFile(model, sum(map(len, parts.files.values())), parts=parts)


def parts_folder(folder: Path) -> Path | None:
    """Where in a model's folder the two files lie, if they do."""
    return next((path for path in (folder / "onnx", folder) if (path / ENCODER).is_file()), None)


def read_parts(folder: Path) -> tuple[OnnxFile, OnnxFile]:
    if not (found := parts_folder(folder)) or not (found / DECODER).is_file():
        raise InputError(f"{folder} lacks {DECODER if found else ENCODER}. {REMEDY}.")
    encoder, decoder = read_onnx(found / ENCODER), read_onnx(found / DECODER)
    if encoder.size_bytes + decoder.size_bytes > MAX_BYTES:
        raise InputError(TOO_LARGE)
    return encoder, decoder


def folder_source(folder: Path, trusted: bool = False) -> Source:
    encoder, decoder = read_parts(folder)
    if not (config := config_in(folder)):
        raise InputError(f"{folder} has no config.json, which says how an answer starts. Copy the whole folder.")
    path = folder / "generation_config.json"
    generation = read_json(path, MAX_CONFIG_BYTES) if path.is_file() else {}
    if not isinstance(generation, dict):
        raise InputError(f"{path} holds no JSON object. Copy or save the whole folder again.")

    def export(splits: Sequence[Samples]) -> OnnxFile:
        assert source.decoding
        parts = Parts(encoder.model.SerializeToString(), decoder.model.SerializeToString())
        model = _joined(encoder.model, decoder.model, parts, source.decoding, splits[0])
        return OnnxFile(model, encoder.size_bytes + decoder.size_bytes, parts=parts)

    source = generator_source(inputs_of(encoder.model), export, Hub(folder), config, generation, trusted)
    return replace(source, exported=False)


def _joined(
    encoder: onnx.ModelProto, decoder: onnx.ModelProto, parts: Parts, decoding: Decoding, samples: Samples
) -> onnx.ModelProto:
    """It must give, for several tokens at once, what the files give for one after another."""
    first, step = branch_of(decoder, cached=False), branch_of(decoder, cached=True)
    take_own_batch(first)
    store_tables_once(step.graph)
    plain = join(encoder, first, step)
    feed = {name: x[:1] for name, x in samples.first.items() if name != MASK}
    tokens = np.array([[decoding.prompt[0][0], *range(1, CHECKED_TOKENS)]])
    with as_bad_input("The encoder or the decoder fails on a sample", "Check that both are of one export."):
        generation = Generating(decoding=decoding).open(parts)
        decoded = Decoder(generation.decoder, [generation.encode(feed)])
        wanted = np.concatenate([decoded.advance(token) for token in np.split(tokens, CHECKED_TOKENS, 1)], 1)
    feed |= {ANSWER: tokens, ATTENDED: np.ones(next(iter(feed.values())).shape[:2], np.int64)}
    feed |= {name: x[None] for name, x in empty_states(inputs_of(plain)).items()}

    def agrees(model: onnx.ModelProto) -> bool:
        with as_bad_input("The decoder's branch with a cache takes only one token at a time", f"{REMEDY}."):
            session = open_session(model.SerializeToString())
            return is_close(wanted, session.run([LOGITS], {x.name: feed[x.name] for x in session.get_inputs()})[0])

    if agrees(plain):
        return plain
    if agrees(masked := join(encoder, first, with_causal_masks(step))):
        return masked
    raise InputError(f"The decoder gives other answers for several tokens at once than for one at a time. {REMEDY}.")
