"""Whether a model's padding can be skipped, and at which lengths it is then timed."""

from __future__ import annotations

import itertools
from contextlib import suppress

import numpy as np

from graphpress.errors import InputError
from graphpress.measure.padding import is_close
from graphpress.measure.runtime import Session
from graphpress.measure.serving import Serving
from graphpress.measure.timing import Stopwatches
from graphpress.network.patches import mask_input
from graphpress.network.trimming import trimmed, used_length
from graphpress.util.arrays import Feed
from graphpress.workload.splits import Split

TRIED_SAMPLES = 3
SHORT_LENGTHS = (1, 3)  # a window over the tokens, or a reshape into blocks, fails on such texts
TOLERANCE = 1e-4  # of an output's largest value


def trimmable_inputs(session: Session, split: Split, serving: Serving) -> tuple[str, ...]:
    """The mask and the other inputs by token, if they end in padding and all outputs are the same without it."""
    timed = serving.timed_feed(split.samples)
    if (mask := mask_input(timed)) is None or used_length(timed[mask] != 0) >= timed[mask].shape[1]:
        return ()
    shape = timed[mask].shape
    inputs = (mask, *(name for name, x in timed.items() if name != mask and x.shape[:2] == shape))
    shortened = [timed | {mask: timed[mask] * (np.arange(shape[1]) < length)} for length in SHORT_LENGTHS]
    feeds = [timed, *shortened, *itertools.islice(split.samples, TRIED_SAMPLES)]
    with suppress(InputError), split.blamed():  # the length may be fixed
        if all(_same_answers(session, feed, trimmed(feed, inputs)) for feed in feeds):
            return inputs
    return ()


def _same_answers(session: Session, feed: Feed, other: Feed) -> bool:
    """Integers alone, such as labels, could agree by chance."""
    pairs = list(zip(session.run(None, feed), session.run(None, other), strict=True))
    if not all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x, _ in pairs):
        return False
    has_floats = any(x.dtype.kind == "f" for x, _ in pairs)
    return has_floats and all(is_close(x.astype(float), y.astype(float), TOLERANCE) for x, y in pairs)


def with_both_lengths(stopwatches: Stopwatches, mask: str, real_counts: bool) -> Stopwatches:
    """Shapes and MACs are those of a text that fills the length, and so is the latency, unless `real_counts`.

    The latency that does not count is reported beside the one that does.
    """
    real = stopwatches.whole
    full = real.fed(real.feed | {mask: np.ones_like(real.feed[mask])})
    return Stopwatches(full, real, {"full": full}) if real_counts else Stopwatches(full, full, {"real": real})
