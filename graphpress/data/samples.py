"""A split of the samples. They stay on disk, and each is read when it is fed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphpress.data.chats import Replying
from graphpress.data.inputs import BatchAxes
from graphpress.network.parts import ANSWER
from graphpress.network.patches import real_tokens
from graphpress.network.trimming import used_length
from graphpress.util.arrays import Array, Feed

LABELS, QUERIES = "labels", "queries"
SURVEYED = 64  # feeds, for what is typical of a split


@dataclass(frozen=True)
class GroundTruth:
    """What is known of the samples of a split, beside their inputs."""

    count: int
    labels: Sequence[Array] | None = None  # per sample: a class index, a row of numbers, or a class per real token
    queries: Array | None = None  # samples with the same number are ranked against each other
    answer_tokens: int = field(default=0, kw_only=True)  # of a chat: the last tokens of a sample, which alone count
    transcripts: Sequence[str | None] | None = None  # what is said in each recording, where that is known


@dataclass(frozen=True)
class Samples:
    """Samples are fed one at a time, so that no answer depends on its neighbours, unless the model fixes its batch."""

    read: Callable[[int], Feed]  # one sample without its batch axis; threads may call it at once
    rows: Array  # the samples that belong to this split; a multiple of the batch
    batch: int = 1
    labels: Sequence[Array] | None = None  # by row, as are the queries
    queries: Array | None = None
    content: str = ""  # a digest of what `read` gives
    padded: bool = True  # whether an attention mask, if there is one, marks padding; a run checks that
    unpadded: bool = False  # whether each feed ends at its last real token
    replying: Replying | None = None  # if they are prompts, which the original has yet to answer
    answer_tokens: int = 0  # once it has, only so many of each sample's last tokens are judged
    pads_left: bool = False  # whether padding goes before the text
    worth: int = 1  # how many samples one counts for, where a stage wants a certain number
    class_names: tuple[str, ...] = ()  # in the model's order, where a list of them numbered the labels
    order_guessed: bool = False  # whether class names were numbered in sorted order, for want of a list
    scale_guessed: bool = False  # whether they are images of which nothing states how the pixels are scaled
    axes: BatchAxes = field(default_factory=dict)
    fed_back: Mapping[str, str] = field(default_factory=dict)  # of a streaming model, the output that fills each state
    transcripts: Sequence[str | None] | None = None  # by row

    def __len__(self) -> int:
        """The number of feeds."""
        return len(self.rows) // self.batch

    def __iter__(self) -> Iterator[Feed]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Feed:
        samples = list(map(self.read, self.rows.reshape(-1, self.batch)[number].tolist()))
        feed = {name: _stacked([x[name] for x in samples], self.axes.get(name, 0)) for name in samples[0]}
        if self.unpadded and (real := real_tokens(feed)) is not None:
            length = used_length(real)
            return {name: x[:, :length].copy() if x.shape[:2] == real.shape else x for name, x in feed.items()}
        return feed

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal where the feeds are."""
        return self.content, self.rows.tolist(), self.batch, self.padded, self.unpadded

    def real_tokens(self, feed: Feed) -> Array | None:
        return real_tokens(feed) if self.padded else None

    def _masks(self) -> list[Array]:
        if self.real_tokens(self.first) is None:
            return []
        feeds = replace(self, unpadded=False).split(SURVEYED)[0]
        return [mask for mask in map(real_tokens, feeds) if mask is not None]

    @property
    def real_share(self) -> float:
        """Of the tokens; 1 where there is no attention mask."""
        return float(np.mean([mask.mean() for mask in self._masks()] or 1))

    @property
    def real_length(self) -> float:
        """The mean number of real tokens in a sample; infinite where there is no attention mask."""
        return float(np.mean([mask.sum(1).mean() for mask in self._masks()] or math.inf))

    @property
    def first(self) -> Feed:
        return self[0]

    @property
    def typical(self) -> Feed:
        """The feed that latency and MACs are measured on."""
        return self[most_typical(self.split(SURVEYED)[0])]

    @property
    def truth(self) -> GroundTruth:
        labels = None if self.labels is None else [self._real(self.labels[row], row) for row in self.rows.tolist()]
        said = self.transcripts and [self.transcripts[row] for row in self.rows.tolist()]
        queries = None if self.queries is None else self.queries[self.rows]
        return GroundTruth(len(self.rows), labels, queries, said, answer_tokens=self.answer_tokens)

    def _real(self, label: Array, row: int) -> Array:
        """A label per token loses the padded ones, as the answers do."""
        real = self.real_tokens({name: x[None] for name, x in self.read(row).items()}) if label.ndim == 1 else None
        return label[real[0]] if real is not None and len(label) == real.size else label

    def feeds_for(self, samples: float) -> int:
        return math.ceil(samples / (self.batch * self.worth))

    def split(self, feeds: int) -> tuple[Samples, Samples]:
        """The first `feeds` feeds, and the rest."""
        head, tail = np.split(self.rows, [feeds * self.batch])
        return replace(self, rows=head), replace(self, rows=tail)


def most_typical(feeds: Iterable[Feed]) -> int:
    """The number of a feed of the median size. Of padded texts, it is the one nearest to the mean real length."""
    sizes, lengths = np.array([(_size(feed), _used_length(feed)) for feed in feeds]).T
    alike = np.flatnonzero(sizes == np.sort(sizes)[len(sizes) // 2])
    return int(alike[np.abs(lengths[alike] - lengths[alike].mean()).argmin()])


def _used_length(feed: Feed) -> int:
    return 0 if (real := real_tokens(feed)) is None else used_length(real)


def _size(feed: Feed) -> int:
    """An encoder-decoder's time goes by the tokens of its answer."""
    return feed[ANSWER].size if ANSWER in feed else sum(x.size for x in feed.values())


def _stacked(values: list[Array], axis: int | None) -> Array:
    """Without a batch axis, the first sample's value holds for its batch."""
    return values[0].copy() if axis is None else np.stack(values, axis)


def draw(count: int, most: int, seed: int, queries: Array | None = None) -> Array:
    """Up to `most` rows in a random order, with those of one query together.

    Files are often sorted by class, and every stage that has no time for all samples takes the first ones.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(count)
    if queries is not None:
        rows = rows[np.argsort(rng.permutation(queries.max(initial=0) + 1)[queries[rows]], kind="stable")]
    return rows[:most]


def numbered(values: Sequence[object] | Array) -> Array:
    """A number for each distinct value."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(str(value), len(numbers)) for value in values], np.int64)
