"""The run's time limit, and the time that each stage took."""

from __future__ import annotations

import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from graphpress.util.time_plan import LEAST_S, LEAST_SHARE, OPTIONAL, PARTS, WEIGHTS

Item = TypeVar("Item")


class Clock:
    def __init__(self, limit_s: float = math.inf) -> None:
        self._start, self.limit_s = time.monotonic(), limit_s
        self.stage_seconds: dict[str, float] = defaultdict(float)
        self.cuts = 0  # how often work was cut down to fit the limit
        self.saved_s = 0.0  # what the work that was read back once took
        self.interrupted = False
        self._expected = set(WEIGHTS) - OPTIONAL

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start

    @property
    def worked_s(self) -> float:
        """What the run so far would have taken from scratch, from which further work is foreseen."""
        return self.elapsed_s + self.saved_s

    @property
    def left_s(self) -> float:
        return 0.0 if self.interrupted else max(self.limit_s - self.elapsed_s, 0.0)

    def expect(self, *stages: str) -> None:
        """Keep time for stages that not every run has."""
        self._expected.update(stages)

    def allot(self, *stages: str) -> Allowance:
        """The time of a stage of the time plan that starts now, or of several that run as one."""
        order = list(WEIGHTS)
        later = order[max(map(order.index, stages)) + 1 :]
        own = sum(WEIGHTS[stage] for stage in stages)
        rest = sum(WEIGHTS[stage] for stage in later if stage in self._expected)
        least_s = min(LEAST_S, LEAST_SHARE * self.limit_s)
        return Allowance(self, self.elapsed_s + max(self.left_s * own / (own + rest), least_s))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.stage_seconds[name] += time.monotonic() - start

    @contextmanager
    def abandonable(self) -> Iterator[None]:
        """Work that the run can end without."""
        try:
            yield
        except KeyboardInterrupt:
            self.interrupted = True

    @contextmanager
    def interruptible(self, goes_on: Callable[[], bool]) -> Iterator[None]:
        """Ctrl-C uses up the time. It also raises KeyboardInterrupt, unless it is the first and `goes_on()`."""

        def handle(*_: object) -> None:
            again, self.interrupted = self.interrupted, True
            if again or not goes_on():
                raise KeyboardInterrupt

        ours = threading.current_thread() is threading.main_thread()
        ours = ours and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if ours:
            signal.signal(signal.SIGINT, handle)
        try:
            yield
        finally:
            if ours:
                signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass(frozen=True)
class Allowance:
    """The time that a stage may take. Work that is cut down to it is counted in the clock's `cuts`."""

    clock: Clock
    end_s: float

    @property
    def left_s(self) -> float:
        return 0.0 if self.clock.interrupted else max(self.end_s - self.clock.elapsed_s, 0.0)

    def part(self, name: str) -> Allowance:
        return Allowance(self.clock, self.clock.elapsed_s + PARTS[name] * self.left_s)

    def count(self, seconds_each: float, wanted: int, least: int) -> int:
        """How many of `wanted` items fit, but no fewer than `least`."""
        count = int(min(wanted, max(least, self.left_s / max(seconds_each, 1e-9))))
        self.clock.cuts += count < wanted
        return count

    def seconds(self, wanted_s: float, times: int = 1) -> float:
        """The seconds that are wanted for each of several pieces of work, or less if they do not fit."""
        seconds = min(wanted_s, self.left_s / max(times, 1))
        self.clock.cuts += seconds < wanted_s
        return seconds

    def fits(self, seconds: float) -> bool:
        """Whether there is time for work that can only be done whole."""
        return self.seconds(seconds) == seconds

    def within(self, items: Iterable[Item], least: int = 1) -> Iterator[Item]:
        """The items until the time is up, but no fewer than `least`. It holds where a count was foreseen wrongly."""
        for number, item in enumerate(items):
            if number >= least and self.clock.elapsed_s > self.end_s:
                self.clock.cuts += 1
                return
            yield item
