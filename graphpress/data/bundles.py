"""Feeds that are joined: small ones into batches, which saves most calls, or windows of text into longer ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphpress.data.samples import Samples
from graphpress.network.patches import real_tokens
from graphpress.util.arrays import Feed

MAX_FEEDS, MAX_VALUES, MAX_TOKENS = 16, 2**15, 256  # of one bundle


@dataclass(frozen=True)
class Bundles:
    samples: Samples
    members: list[list[int]]  # the numbers of each bundle's feeds
    join: Callable[[list[Feed]], Feed] | None = None  # for windows of text, which follow one another
    unjoined: int = 0  # the feeds ahead of this number are side by side all the same

    @classmethod
    def of(cls, samples: Samples, join: bool) -> Bundles:
        """In the order of their first feeds."""
        if not join:
            return cls(samples, [[number] for number in range(len(samples))])
        members, filling = list[list[int]](), dict[object, list[int]]()
        for number, feed in enumerate(samples):
            key = tuple(x.shape for x in feed.values())
            if key not in filling or len(filling[key]) >= room_for(feed):
                filling[key] = []
                members.append(filling[key])
            filling[key].append(number)
        return cls(samples, members)

    @classmethod
    def lengthened(cls, samples: Samples, most: int, join: Callable[[list[Feed]], Feed]) -> Bundles:
        """Of `most` windows, then half as many and so on down to one, in turn."""
        members, numbers = list[list[int]](), iter(range(len(samples)))
        while some := list(itertools.islice(numbers, most >> len(members) % most.bit_length())):
            members.append(some)
        return cls(samples, members, join)

    def with_texts(self, samples: Samples, count: int, join: Callable[[list[Feed]], Feed]) -> Bundles:
        """`samples` go on where these end. Every `count` of the further ones are one text, spread among the rest."""
        starts = range(len(self.samples), len(samples), count)
        members = list(self.members)
        for place, start in enumerate(starts):
            members.insert(place * (len(self) // len(starts) + 1), list(range(start, min(start + count, len(samples)))))
        return Bundles(samples, members, join, len(self.samples))

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Feed]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Feed:
        first, *others = map(self.samples.__getitem__, self.members[number])
        if self.join and self.members[number][0] >= self.unjoined:
            return self.join([first, *others])
        if not others:
            return first
        return {name: np.concatenate([x, *(feed[name] for feed in others)]) for name, x in first.items()}

    def first(self, feeds: int) -> Bundles:
        """As many bundles as hold this many feeds, and at least one."""
        count = np.searchsorted(np.cumsum(self.sizes), feeds, "right")
        return replace(self, members=self.members[: max(int(count), 1)])

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.members))


def room_for(feed: Feed) -> int:
    tokens = 1 if (real := real_tokens(feed)) is None else real.size
    return min(MAX_FEEDS, MAX_VALUES // max(1, sum(x.size for x in feed.values())), MAX_TOKENS // tokens)
