"""Samples as a server feeds them: in padded batches, or at a stated shape."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from graphpress.data.inputs import BatchAxes, Input
from graphpress.data.samples import SURVEYED, Samples, most_typical
from graphpress.deploy.options import MAX_BATCH, Deployment, parse_shape
from graphpress.errors import InputError
from graphpress.measure.answers import Answer, answers_of, trim
from graphpress.measure.runtime import Runtime, Session
from graphpress.network.patches import real_tokens
from graphpress.util.arrays import Array, Feed
from graphpress.util.parallel import parallel_map

SURVEYED_BATCHES = 15
MAX_VALUES = 2**28  # of one input of a batch
BESIDE_TOKENS = re.compile("mask|type|segment|position", re.IGNORECASE)  # in the names of a text's other inputs


@dataclass(frozen=True)
class Serving:
    batch: int = 1  # feeds that are run together
    length: int = 0  # to which masked sequences are padded, at the least
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # timed, by input, without the batch axis
    pad_token: int = field(default=0, compare=False)  # some models find the end of a text by it, not by the mask
    pads_left: bool = field(default=False, compare=False)
    tail: int = field(default=0, compare=False)  # of a chat, the tokens whose scores are kept
    padded: bool = True  # whether the answers at masked positions are left out
    axes: BatchAxes = field(default_factory=dict, compare=False)
    fed_back: Mapping[str, str] = field(default_factory=dict, compare=False)  # by state, the output that fills it

    def timed_feed(self, samples: Samples) -> Feed:
        """A batch of the median size. It is padded to its longest sample, so it is longer than a typical one."""
        if self.batch == 1:
            feed = self.joined([samples.typical])
        else:
            count = min(SURVEYED_BATCHES if real_tokens(samples.first) is not None else 1, len(samples) // self.batch)
            feeds = map(samples.__getitem__, itertools.cycle(range(len(samples))))
            batches = [self.joined(list(itertools.islice(feeds, self.batch))) for _ in range(count or 1)]
            feed = batches[most_typical(batches)]
        return {name: _resized(x, self.shapes.get(name, x.shape[1:])) for name, x in feed.items()}

    def answers(self, session: Session, feeds: Iterable[Feed]) -> list[Answer]:
        """One for each feed, shaped as if it had been run alone."""
        if self.fed_back:
            streams = parallel_map(partial(self._play, session), self.streams(feeds))
            return [answer for answers in streams for answer in answers]
        if self.batch == 1 and not self.length:
            return answers_of(session, feeds, self.padded, self.tail)
        free = [len(x.shape) > 1 and not isinstance(x.shape[1], int) for x in session.get_outputs()]

        def run(group: list[Feed]) -> list[Answer]:
            outputs, rows = session.run(None, joined := self.joined(group)), _batch_size(group[0], self.axes)
            # An output without a batch axis goes to each sample whole.
            batched = [len(group) > 1 and _has_rows(x, len(group)) for x in outputs]
            parts = [
                [x[n : n + rows] if split else x for x, split in zip(outputs, batched, strict=True)]
                for n in range(len(group))
            ]
            alone = [self._as_alone(part, free, feed, _length(joined)) for part, feed in zip(parts, group, strict=True)]
            masks = [real_tokens(feed) if self.padded else None for feed in group]
            return [trim(part, real, self.tail) for part, real in zip(alone, masks, strict=True)]

        return [answer for answers in parallel_map(run, groups_of(feeds, self.batch)) for answer in answers]

    def _as_alone(self, outputs: Answer, free: list[bool], feed: Feed, padded: int) -> Answer:
        """`free` says which outputs have a second axis that may be the length."""
        own = slice(padded - _length(feed), None) if self.pads_left else slice(_length(feed))
        return [
            x[:, own] if padded and may and x.shape[1] == padded else x for x, may in zip(outputs, free, strict=True)
        ]

    def streams(self, frames: Iterable[Feed]) -> Iterator[list[Feed]]:
        """A frame whose states are all zero starts one."""
        stream: list[Feed] = []
        for frame in frames:
            if stream and not any(frame[name].any() for name in self.fed_back):
                yield stream
                stream = []
            stream.append(frame)
        if stream:
            yield stream

    def _play(self, session: Session, stream: list[Feed]) -> list[Answer]:
        """The model is fed its own states, so that its errors build up as they will in use."""
        names, answers, states = [value.name for value in session.get_outputs()], [], Feed()
        for frame in stream:
            answers.append(session.run(None, frame | states))
            states = {name: answers[-1][names.index(output)] for name, output in self.fed_back.items()}
        return answers

    def tasks(self, feeds: Iterable[Feed], size: int) -> Iterator[list[Feed]]:
        """Parts that can be answered apart: whole streams, or else `size` feeds."""
        return self.streams(feeds) if self.fed_back else groups_of(feeds, size)

    def joined(self, feeds: Sequence[Feed]) -> Feed:
        length = max(self.length, *map(_length, feeds))
        padded = [_padded(feed, length, self.pad_token, self.pads_left) for feed in feeds]
        if ragged := [name for name in feeds[0] if len({feed[name].shape for feed in padded}) > 1]:
            raise InputError(
                f"The samples differ in the shape of {ragged[0]!r}, and no attention mask says what padding would be. "
                "Give them one shape, or drop --batch-size."
            )
        return {name: self._joined(name, [feed[name] for feed in padded]) for name in feeds[0]}

    def _joined(self, name: str, values: list[Array]) -> Array:
        if (axis := self.axes.get(name, 0)) is not None:
            return np.concatenate(values, axis)
        if not all(np.array_equal(x, values[0]) for x in values[1:]):
            raise InputError(f"The samples differ in {name!r}, which has one value for a batch. Drop --batch-size.")
        return values[0]


def _batch_size(feed: Feed, axes: BatchAxes) -> int:
    return next((x.shape[axis] for name, x in feed.items() if (axis := axes.get(name, 0)) is not None), 1)


def answerer(model: bytes, runtime: Runtime, serving: Serving) -> Callable[[list[Feed]], list[Answer]]:
    return partial(serving.answers, runtime.latest(model))


def groups_of(feeds: Iterable[Feed], size: int) -> Iterator[list[Feed]]:
    rest = iter(feeds)
    while group := list(itertools.islice(rest, size)):
        yield group


def _has_rows(output: Any, count: int) -> bool:
    if isinstance(output, np.ndarray):
        return bool(output.shape[:1] == (count,))
    return isinstance(output, list) and len(output) == count and isinstance(output[0], dict)  # of a ZipMap


def _length(feed: Feed) -> int:
    return 0 if (real := real_tokens(feed)) is None else int(real.shape[1])


def _token_input(feed: Feed, real: Array) -> str | None:
    """The name of the input that holds the tokens."""
    names = [name for name, x in feed.items() if x.shape == real.shape and x.dtype.kind in "iu"]
    return next((name for name in names if not BESIDE_TOKENS.search(name)), None)


def _padded(feed: Feed, length: int, pad_token: int, left: bool) -> Feed:
    if (real := real_tokens(feed)) is None:
        return feed
    padded, tokens = dict(feed), _token_input(feed, real)
    for name, x in feed.items():
        if x.size and x.shape[:2] == real.shape:
            spare = length - real.shape[1]
            widths = [(0, 0), (spare, 0) if left else (0, spare), *[(0, 0)] * (x.ndim - 2)]
            padded[name] = np.pad(x, widths, constant_values=pad_token if name == tokens else 0)
    return padded


def pad_token_of(samples: Samples, stated: int | None) -> int:
    """The token that the model's config states, or else the one that the samples are padded with, or else 0."""
    if stated is not None:
        return stated
    if real_tokens(samples.first) is None:
        return 0
    found: set[int] = set()
    for feed in samples.split(SURVEYED)[0]:
        if (real := real_tokens(feed)) is not None and (name := _token_input(feed, real)):
            found.update(feed[name][~real].tolist())
    return found.pop() if len(found) == 1 else 0


def _resized(x: Array, shape: tuple[int, ...]) -> Array:
    """Cut or repeated, which keeps every value valid."""
    for axis, size in enumerate(shape, 1):
        x = x if size == x.shape[axis] else x.take(np.arange(size), axis, mode="wrap")
    return x


def serving_for(deployment: Deployment, inputs: Sequence[Input], samples: Samples, pad_token: int | None) -> Serving:
    """`inputs` are those of the ONNX file, and `pad_token` is the one that its config states."""
    if samples.fed_back and (deployment.batch_size or deployment.shape):
        raise InputError("A stream is played and timed one frame at a time. Drop --batch-size and --shape.")
    serving = make_serving(deployment, inputs, samples.first, pad_token_of(samples, pad_token), samples.axes)
    return replace(serving, fed_back=samples.fed_back, pads_left=samples.pads_left, tail=samples.answer_tokens)


def make_serving(
    deployment: Deployment, inputs: Sequence[Input], sample: Feed, pad_token: int = 0, axes: BatchAxes | None = None
) -> Serving:
    axes = axes or {}
    batches, shapes, real = {deployment.batch_size} - {None}, dict[str, tuple[int, ...]](), real_tokens(sample)
    sequences = [name for name, x in sample.items() if real is not None and x.size and x.shape[:2] == real.shape]
    for text in deployment.shape:
        wanted, sizes = parse_shape(text)
        names = [
            name
            for name, x in sample.items()
            if wanted in (None, name) and x.size and x.ndim - len(sizes) in (0, 1) and name not in axes
        ]
        if not names:
            known = ", ".join(f"{name}={'x'.join(map(str, x.shape))}" for name, x in sample.items())
            raise InputError(f"--shape {text} fits no input. A sample has {known}; the first size may be left out.")
        rank = max(sample[name].ndim for name in names)  # a mask or a count beside them has no batch in these sizes
        for name in (name for name in names if sample[name].ndim == rank):
            if name in shapes:
                raise InputError(f"--shape gives {name!r} twice. Join the sizes of one shape with x, as in 8x128.")
            batches |= set(sizes[: len(sizes) - sample[name].ndim + 1])
            shapes[name] = sizes[len(sizes) - sample[name].ndim + 1 :]
    lengths = {shapes[name][0] for name in sequences if name in shapes}
    if len(batches) > 1 or len(lengths) > 1:
        raise InputError("--shape and --batch-size give more than one batch size or length. Make them agree.")
    if batches - {1} and all(axes.get(name, 0) is None for name in sample):
        raise InputError("No input of the model has a batch axis. Drop --batch-size.")
    length, fed = max(lengths, default=0), _batch_size(sample, axes)
    shapes = {name: (length, *sample[name].shape[2:]) for name in sequences if length} | shapes
    batch = batches.pop() if batches else None
    for item in (item for item in inputs if item.name in sample):
        sizes = (*sample[item.name].shape[:1], *shapes.get(item.name, sample[item.name].shape[1:]))
        sizes = tuple(batch or fed if axis == axes.get(item.name, 0) else size for axis, size in enumerate(sizes))
        if wrong := [axis for axis, size in enumerate(sizes) if item.size(axis) not in (None, size)]:
            raise InputError(
                f"The model fixes axis {wrong[0]} of {item.name!r} at {item.size(wrong[0])}, so it cannot run at "
                f"{sizes[wrong[0]]}. Export it with that axis free, or change --batch-size or --shape."
            )
        if (batch or shapes) and ((batch or fed) > MAX_BATCH or math.prod(sizes) > MAX_VALUES):
            raise InputError(
                f"A batch may have {MAX_BATCH} samples and {MAX_VALUES:,} values an input. Give a smaller one."
            )
    return Serving((batch or fed) // fed, length, shapes, pad_token, axes=axes)
