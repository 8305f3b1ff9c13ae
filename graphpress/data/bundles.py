"""Small feeds of one shape, joined. Where only sums over the samples count, that saves most of the calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphpress.data.samples import Samples
from graphpress.network.patches import real_tokens
from graphpress.util.arrays import Feed

MOST_FEEDS, MOST_VALUES, MOST_TOKENS = 16, 2**15, 256  # of one bundle


@dataclass(frozen=True)
class Bundles:
    samples: Samples
    members: list[list[int]]  # the numbers of each bundle's feeds

    @classmethod
    def of(cls, samples: Samples, join: bool) -> Bundles:
        """In the order of their first feeds."""
        if not join or _room(samples.first) < 2:
            return cls(samples, [[number] for number in range(len(samples))])
        members, filling = list[list[int]](), dict[object, list[int]]()
        for number, feed in enumerate(samples):
            key = tuple(x.shape for x in feed.values())
            if key not in filling or len(filling[key]) >= _room(feed):
                filling[key] = []
                members.append(filling[key])
            filling[key].append(number)
        return cls(samples, members)

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Feed]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, number: int) -> Feed:
        first, *others = map(self.samples.__getitem__, self.members[number])
        return {name: np.concatenate([x, *(feed[name] for feed in others)]) for name, x in first.items()}

    def first(self, feeds: int) -> Bundles:
        """As many bundles as hold this many feeds, and at least one."""
        count = np.searchsorted(np.cumsum([len(some) for some in self.members]), feeds, "right")
        return replace(self, members=self.members[: max(int(count), 1)])

    def shares(self) -> list[float]:
        """Each bundle's, of all feeds."""
        total = sum(map(len, self.members))
        return [len(some) / total for some in self.members]


def _room(feed: Feed) -> int:
    tokens = 1 if (real := real_tokens(feed)) is None else real.size
    return min(MOST_FEEDS, MOST_VALUES // max(1, sum(x.size for x in feed.values())), MOST_TOKENS // tokens)
