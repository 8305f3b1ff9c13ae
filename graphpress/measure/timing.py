"""Latency against the original, in paired runs, so that a machine's changing speed cancels out."""

from __future__ import annotations

import time
from dataclasses import dataclass

import numpy as np

from graphpress.measure.runtime import PLAIN, Runtime, Session
from graphpress.util.arrays import Feed

MIN_PAIRS, MAX_PAIRS = 5, 300


class Stopwatch:
    def __init__(self, original: Session, feed: Feed, runtime: Runtime = PLAIN) -> None:
        self.feed, self.runtime = feed, runtime
        self._original = original
        start, times = time.monotonic(), list[float]()
        while len(times) < MIN_PAIRS or (len(times) < MAX_PAIRS and time.monotonic() - start < 0.5):
            times.append(self._time_ms(self._original))
        self.original_ms = float(np.median(times))

    def _time_ms(self, session: Session) -> float:
        session.run(None, self.feed)  # the other model has just pushed this one out of the caches
        start = time.perf_counter()
        session.run(None, self.feed)
        return 1e3 * (time.perf_counter() - start)

    def latency_ms(self, model: bytes, seconds: float) -> float:
        """The median ratio to the original's time, multiplied by `original_ms`."""
        session, ratios = self.runtime.open(model), list[float]()
        start = time.monotonic()
        while len(ratios) < MIN_PAIRS or (len(ratios) < MAX_PAIRS and time.monotonic() - start < seconds):
            ratios.append(self._time_ms(session) / self._time_ms(self._original))
        return float(np.median(ratios)) * self.original_ms


@dataclass(frozen=True)
class Stopwatches:
    whole: Stopwatch  # of a whole sample, from which shapes and MACs are taken too
    budgeted: Stopwatch  # the same, or that of a language model's token
    phases: dict[str, Stopwatch]  # of a language model

    def phase_ms(self, model: bytes, seconds: float) -> dict[str, dict[str, float]]:
        return {
            name: {"original": x.original_ms, "result": x.latency_ms(model, seconds)} for name, x in self.phases.items()
        }
