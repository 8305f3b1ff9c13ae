"""How far the user's model lets calibration samples be joined."""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from graphpress.data.bundles import Bundles, room_for
from graphpress.data.long_texts import joined_text
from graphpress.data.samples import Samples
from graphpress.errors import InputError
from graphpress.families.interface import TextFamily
from graphpress.families.registry import family_of
from graphpress.measure.runtime import Session
from graphpress.metrics.metric import Output
from graphpress.network.patches import real_tokens
from graphpress.util.arrays import Array
from graphpress.workload.full_length import texts_per_length
from graphpress.workload.splits import Split

LONG_SHARE = 0.25  # of the samples, which are joined into texts of the full length
LONGEST_TEXT = 1024  # tokens; the memory of attention grows with the square of this


class Bundler:
    def __init__(self, session: Session, calibration: Split, has_data: bool, full_length: int = 0) -> None:
        self._full_length = full_length
        self._session, self._split, self._has_data = session, calibration, has_data
        self._family = family_of(calibration.samples.first)

    def side_by_side(self, samples: Samples) -> Bundles:
        return Bundles.of(samples, room_for(samples.first) > 1 and self._takes_batches)

    def for_fitting(self, samples: Samples) -> Bundles:
        """Rounding pushes its errors to where the samples never go, so a model of text must see late positions too."""
        if isinstance(self._family, TextFamily) and self._windows > 1:
            return Bundles.lengthened(samples, self._windows, self._family.join)
        if self._full_length and len(samples) > 1:
            short = self.side_by_side(samples.split(math.ceil((1 - LONG_SHARE) * len(samples)))[0])
            count = texts_per_length(samples, self._full_length)
            return short.with_texts(samples, count, partial(joined_text, length=self._full_length))
        return self.side_by_side(samples)

    @cached_property
    def _takes_batches(self) -> bool:
        """Whether two feeds that are joined get the answers that they get apart."""
        if self._split.samples.axes:  # bundles are joined along the first axis
            return False
        feed = self._split.samples.first
        with suppress(InputError, ValueError, TypeError), self._split.blamed():
            together = self._session.run(None, {name: np.concatenate([x, x]) for name, x in feed.items()})
            alone = self._session.run(None, feed)
            outputs = [Output(index, value.name) for index, value in enumerate(self._session.get_outputs())]
            return all(_is_twice(output.of(together), output.of(alone)) for output in outputs)
        return False

    @cached_property
    def _windows(self) -> int:
        """The most that a language model takes as one text."""
        samples = self._split.samples
        if not self._has_data or not isinstance(self._family, TextFamily) or samples.real_share < 1:
            return 1
        lengths = [0 if (real := real_tokens(feed)) is None else real.shape[1] for feed in samples]
        count, longest = min(lengths) and LONGEST_TEXT // max(lengths), samples[int(np.argmax(lengths))]
        while count > 1:
            with suppress(InputError), self._split.blamed():
                self._session.run(None, self._family.join([longest] * count))
                return count
            count //= 2
        return 1


def _is_twice(found: Array, alone: Array) -> bool:
    wanted = np.concatenate([alone, alone])
    if found.shape != wanted.shape or wanted.dtype.kind != "f":
        return np.array_equal(found, wanted)
    return bool(np.allclose(found, wanted, 0, 1e-3 * np.abs(wanted).max(initial=0)))
