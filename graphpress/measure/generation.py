"""An encoder and a decoder as their user runs them: the two files, and one call of the decoder for each token."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphpress.families.encoder_decoder import Decoding
from graphpress.measure.runtime import Kernel, Runtime, Session, profiled_kernels
from graphpress.network.parts import (
    ANSWER,
    BRANCH,
    CROSS,
    ENCODER_MASK,
    ENCODER_STATES,
    HIDDEN,
    IDS,
    LOGITS,
    MASK,
    POSITIONS,
    TOKENS,
    Parts,
    past_of,
    split,
)
from graphpress.util.arrays import Array, Feed
from graphpress.util.ort_import import ort


class Decoder:
    """Some answers under way, with their cache."""

    def __init__(self, session: Session, encoded: Sequence[Array]) -> None:
        """`encoded` are the encoder's states, each with a batch of one."""
        self._session, self.length = session, 0
        self._inputs, self._outputs = ([x.name for x in some] for some in (session.get_inputs(), session.get_outputs()))
        longest = max(x.shape[1] for x in encoded)
        self._feed: Feed = {
            ENCODER_STATES: np.concatenate([np.pad(x, [(0, 0), (0, longest - x.shape[1]), (0, 0)]) for x in encoded]),
            ENCODER_MASK: np.array([np.arange(longest) < x.shape[1] for x in encoded], np.int64),
        }
        for x in session.get_inputs():
            if x.name.startswith("past_key_values."):
                self._feed[x.name] = np.zeros((len(encoded), x.shape[1], 0, x.shape[3]), np.float32)

    def feed_for(self, tokens: Array) -> Feed:
        positions = self.length + np.arange(tokens.shape[1])
        feed = self._feed | {IDS: tokens, BRANCH: np.array([self.length > 0]), POSITIONS: positions}
        return {name: feed[name] for name in self._inputs}

    def advance(self, tokens: Array) -> Array:
        """The logits after each of these (answers, tokens)."""
        outputs = dict(zip(self._outputs, self._session.run(None, self.feed_for(tokens)), strict=True))
        for name, x in outputs.items():
            if past_of(name) in self._feed and not (self.length and CROSS.fullmatch(name)):
                self._feed[past_of(name)] = x
        self.length += tokens.shape[1]
        return np.asarray(outputs[LOGITS])

    def keep(self, answers: list[int]) -> None:
        self._feed = {name: x[answers] for name, x in self._feed.items()}

    def rewind(self, length: int) -> None:
        self._feed |= {name: x[:, :, :length] for name, x in self._feed.items() if ".decoder." in name}
        self.length = length


class Generation:
    """It stands in for a session of the joined graph, and gives its first two outputs."""

    def __init__(self, encoder: Session, decoder: Session, decoding: Decoding, speaks: bool = False) -> None:
        """Unless it `speaks`, it only follows the answer that it is fed."""
        self.encoder, self.decoder, self.decoding, self._speaks = encoder, decoder, decoding, speaks

    def get_outputs(self) -> list[Any]:
        return [SimpleNamespace(name=name, shape=[]) for name in (LOGITS, TOKENS)]

    def _encoder_feed(self, feed: Feed) -> Feed:
        names = [x.name for x in self.encoder.get_inputs()]
        values = next(feed[name] for name in names if name != MASK)
        feed = {MASK: np.ones(values.shape[:2], np.int64)} | feed
        return {name: feed[name] for name in names}

    def encode(self, feed: Feed) -> Array:
        return np.asarray(self.encoder.run([HIDDEN], self._encoder_feed(feed))[0])

    def whole_calls(self, feed: Feed) -> tuple[Feed, Feed]:
        """What the encoder is fed, and the decoder if it gets the whole answer at once."""
        return self._encoder_feed(feed), Decoder(self.decoder, [self.encode(feed)]).feed_for(feed[ANSWER])

    def run(self, names: list[str] | None, feed: Feed) -> list[Array]:
        """The logits along the fed answer, and the answer that the model gives by itself."""
        decoder, given, start = Decoder(self.decoder, [self.encode(feed)]), feed[ANSWER], len(self.decoding.prompt)
        steps = np.split(given, range(start, given.shape[1]), axis=1)
        logits = np.concatenate([decoder.advance(tokens) for tokens in steps], 1)
        outputs = {LOGITS: logits, TOKENS: self._own(decoder, given[0].tolist(), logits[0]) if self._speaks else given}
        return [outputs[name] for name in names or outputs]

    def _own(self, decoder: Decoder, given: list[int], logits: Array) -> Array:
        """It needs calls of its own only from where it leaves the given answer."""
        chosen = [self.decoding.choose(row, place) for place, row in enumerate(logits, 1)]
        same = next((place for place in range(1, len(given)) if chosen[place - 1] != given[place]), len(given))
        decoder.rewind(same)
        return self._completed(decoder, [given[:same]], logits[None, same - 1])[0][None]

    def generate(self, feeds: Sequence[Feed]) -> list[Array]:
        """The tokens of each answer, with the prompt and without the one that ends it."""
        encoded = list(map(self.encode, feeds))
        takes_padding = any(x.name == ENCODER_MASK for x in self.decoder.get_inputs())
        takes_batches = not isinstance(next(x for x in self.decoder.get_inputs() if x.name == IDS).shape[0], int)
        together = takes_batches and (takes_padding or len({x.shape for x in encoded}) == 1)
        answers = []
        for some in [encoded] if together else [[x] for x in encoded]:
            decoder, starts = Decoder(self.decoder, some), [[self.decoding.prompt[0][0]] for _ in some]
            answers += self._completed(decoder, starts, decoder.advance(np.array(starts))[:, -1])
        return answers

    def _completed(self, decoder: Decoder, answers: list[list[int]], logits: Array) -> list[Array]:
        """`logits` are those after the last token of each answer."""
        rules, open_answers = self.decoding, answers
        while decoder.length < rules.limit:
            chosen = [rules.choose(row, decoder.length) for row in logits]
            in_prompt = decoder.length < len(rules.prompt)
            going = [n for n, token in enumerate(chosen) if in_prompt or token not in rules.stops]
            if not going:
                break
            if len(going) < len(chosen):
                decoder.keep(going)
            for n in going:
                open_answers[n].append(chosen[n])
            open_answers = [open_answers[n] for n in going]
            logits = decoder.advance(np.array([tokens[-1:] for tokens in open_answers]))[:, -1]
        return [np.array(tokens, np.int64) for tokens in answers]


@dataclass(frozen=True)
class Generating(Runtime):
    """It opens a joined graph as the two files that it would be written as."""

    decoding: Decoding = field(kw_only=True)
    speaks: bool = field(default=False, kw_only=True)  # whether scoring needs each model's own answer

    @property
    def scoring(self) -> Generating:
        return replace(self, threads=1, repeatable=True)

    @property
    def plain(self) -> Runtime:
        return Runtime(self.threads, self.provider)

    def open(self, model: bytes | Parts, options: ort.SessionOptions | None = None) -> Generation:
        parts = model if isinstance(model, Parts) else split(model)
        encoder, decoder = (self.plain.open(content, options) for content in (parts.encoder, parts.decoder))
        return Generation(encoder, decoder, self.decoding, self.repeatable and self.speaks)

    def latest(self, model: bytes) -> Generation:
        """Scoring and timing need different ones, as only scoring speaks."""
        return self.open(model)

    def trace(self, model: bytes, feed: Feed, runs: int, options: ort.SessionOptions) -> list[list[Kernel]]:
        """The first token after the prompt stands for all, whose events would be too many."""
        parts, given, start = split(model), feed[ANSWER], len(self.decoding.prompt)
        encoder = self.plain.open(parts.encoder, options)
        options.profile_file_prefix += "-decoder"
        generation = Generation(encoder, self.plain.open(parts.decoder, options), self.decoding)
        for _ in range(runs):
            decoder = Decoder(generation.decoder, [generation.encode(feed)])
            decoder.advance(given[:, :start])
            decoder.advance(given[:, -1:])
        encoded, decoded = profiled_kernels(encoder), profiled_kernels(generation.decoder)
        tokens = given.shape[1] - start
        later = [[replace(kernel, ms=tokens * kernel.ms) for kernel in trace] for trace in decoded[1::2]]
        traces = zip(encoded, decoded[::2], later, strict=True)
        # The time of an If is that of the kernels in its branch, which have events of their own.
        return [[kernel for call in calls for kernel in call if kernel.op != "If"] for calls in traces]
