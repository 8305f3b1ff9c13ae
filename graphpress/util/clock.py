"""The run's time limit, and the time that each stage took."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self, limit_s: float = math.inf) -> None:
        self._start, self._limit_s = time.monotonic(), limit_s
        self.stage_seconds: dict[str, float] = defaultdict(float)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start

    @property
    def left_s(self) -> float:
        return max(self._limit_s - self.elapsed_s, 0.0)

    def affordable(self, share: float, seconds_each: float, wanted: int, least: int) -> int:
        """How many of `wanted` items fit into a share of the time that is left, but no fewer than `least`."""
        return int(min(wanted, max(least, share * self.left_s / max(seconds_each, 1e-9))))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        finally:
            self.stage_seconds[name] += time.monotonic() - start
