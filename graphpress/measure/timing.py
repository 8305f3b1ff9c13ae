"""Latency against the original, in paired runs, so that a machine's changing speed cancels out.

On one thread, a run's time is that thread's CPU time, which does not pass while other programs have the core.
"""

from __future__ import annotations

import copy
import hashlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from graphpress.measure.runtime import CPU, PLAIN, EvictableSession, Runtime, Session
from graphpress.measure.spread import UNSTEADY, Timing
from graphpress.util.arrays import Feed
from graphpress.util.parallel import cores, parallel_map

MIN_PAIRS, ENOUGH_PAIRS, MAX_PAIRS = 5, 15, 300
SETTLED = 0.004  # a spread at which ENOUGH_PAIRS end a timing early
PATIENCE = 3  # an unsteady timing goes on for this many times its seconds
LONG_RUN_MS = 250  # beside which it does not matter what the caches held before
IDLE_SHARE, LOAD_SECONDS = 0.7, 0.06  # a thread on an idle machine runs for more of the time that it is watched


class Stopwatch:
    def __init__(self, original: Session, feed: Feed, runtime: Runtime = PLAIN) -> None:
        self.feed, self.runtime = feed, runtime
        self._original, self._warms_up = original, True
        self._on_cpu_time = runtime.threads == 1 and runtime.provider == CPU and _cpu_time_is_fine()
        self._warms_up = self._time_ms(original) < LONG_RUN_MS
        self.original_ms = self._alone(original, 0.5).ms

    def at(self, original_ms: float) -> Stopwatch:
        """The same, in the unit in which the original takes this long."""
        other = copy.copy(self)
        other.original_ms = original_ms
        return other

    def fed(self, feed: Feed) -> Stopwatch:
        """The same, for another feed of these shapes."""
        other = copy.copy(self)
        other.feed = feed
        return other

    def _alone(self, session: Session, seconds: float) -> Timing:
        return _median(lambda: self._time_ms(session), seconds)

    def _time_ms(self, session: Session) -> float:
        if self._warms_up:  # the other model has just pushed this one out of the caches
            session.run(None, self.feed)
        now = time.thread_time if self._on_cpu_time else time.perf_counter
        start = now()
        session.run(None, self.feed)
        return 1e3 * (now() - start)

    def latency_ms(self, model: bytes, seconds: float) -> float:
        return self._ratio(model, seconds).ms * self.original_ms

    def timing(self, model: bytes, seconds: float) -> Timing:
        """With its spread, which is unknown if other work can have distorted it."""
        ratio, busy = self._ratio(model, seconds), machine_is_busy(self.runtime.threads)
        distorted = busy and not self._on_cpu_time
        return Timing(ratio.ms * self.original_ms, math.inf if distorted else ratio.spread, busy)

    def _ratio(self, model: bytes, seconds: float) -> Timing:
        """In units of the original's time."""
        if isinstance(self._original, EvictableSession):  # the two do not fit in memory, so one follows the other
            ours, theirs = self._alone(self.runtime.open(model), seconds / 2), self._alone(self._original, seconds / 2)
            return Timing(ours.ms / theirs.ms, math.hypot(ours.spread, theirs.spread))
        session = self.runtime.latest(model)
        return _median(lambda: self._time_ms(session) / self._time_ms(self._original), seconds)


def _median(measure: Callable[[], float], seconds: float) -> Timing:
    values: list[float] = []
    start = time.monotonic()
    while True:
        values.append(measure())
        taken_s = time.monotonic() - start
        if len(values) < (MIN_PAIRS if taken_s < PATIENCE * seconds else 3):
            continue
        timing = _timing_of(values)
        settled = len(values) >= ENOUGH_PAIRS and timing.spread < SETTLED
        if settled or len(values) >= MAX_PAIRS or taken_s > seconds * (PATIENCE if timing.spread > UNSTEADY else 1):
            return timing


def _timing_of(values: list[float]) -> Timing:
    """For normal noise, a median's standard error is 1.86 median absolute deviations over the root of the count."""
    median = float(np.median(values))
    deviation = float(np.median(np.abs(np.array(values) - median)))
    return Timing(median, 1.96 * 1.86 * deviation / math.sqrt(len(values) - 1) / median)


@cache
def _cpu_time_is_fine() -> bool:
    """On Windows, and in some sandboxes, it moves in ticks of 10 ms or more."""
    start = time.thread_time()
    while (now := time.thread_time()) == start:
        pass
    return now - start < 1e-4


def machine_is_busy(threads: int) -> bool:
    """Whether that many threads, all working, have to wait for other programs. The best of three tries counts."""
    block = bytes(2**18)

    def share_of_time(_: int) -> float:
        start, worked = time.perf_counter(), time.thread_time()
        while time.perf_counter() - start < LOAD_SECONDS:
            hashlib.sha256(block)  # other threads run meanwhile
        return (time.thread_time() - worked) / (time.perf_counter() - start)

    count = min(threads, cores())
    return all(np.mean(list(parallel_map(share_of_time, range(count)))) < IDLE_SHARE for _ in range(3))


@dataclass(frozen=True)
class Stopwatches:
    whole: Stopwatch  # of a whole sample, from which shapes and MACs are taken too
    budgeted: Stopwatch  # the same, or that of a language model's token
    phases: dict[str, Stopwatch]  # of a language model, or at the other length where padding is skipped

    def at(self, original_ms: float) -> Stopwatches:
        """With the budgeted one in that unit."""
        budgeted = self.budgeted.at(original_ms)
        phases = {name: budgeted if x is self.budgeted else x for name, x in self.phases.items()}
        return Stopwatches(budgeted if self.whole is self.budgeted else self.whole, budgeted, phases)

    def phase_ms(self, model: bytes, seconds: float) -> dict[str, dict[str, float]]:
        return {
            name: {"original": x.original_ms, "result": x.latency_ms(model, seconds)} for name, x in self.phases.items()
        }
