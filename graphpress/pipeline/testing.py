"""The test split, which is read only after every choice has been made, and once per model."""

from __future__ import annotations

from functools import cached_property

from graphpress.errors import InputError
from graphpress.measure.answers import Answer
from graphpress.metrics.quality import Quality
from graphpress.pipeline.workload import MIN_SAMPLES, Workload
from graphpress.store.memo import Memo
from graphpress.util.progress import Progress

TEST_TIME = 0.15  # share of the time left after profiling


class Tester:
    def __init__(self, work: Workload, checkpoints: Memo, progress: Progress, passes: int) -> None:
        self._work, self._checkpoints, self._progress = work, checkpoints, progress
        self._split, self.seconds = work.test, 0.0
        self._known: dict[bytes, Quality] = {}
        if work.test:
            samples, seconds = work.test.samples, passes * work.feed_seconds
            feeds = progress.clock.affordable(TEST_TIME, seconds, len(samples), samples.feeds_for(MIN_SAMPLES))
            self._split, self.seconds = work.test.first(feeds), feeds * seconds
            if feeds < len(samples):
                progress.warn(f"The time limit left room for only {len(self._split.samples.rows)} test samples.")

    def _answers(self, model: bytes | None) -> list[Answer]:
        """Of the original, where there is no `model`."""
        split, label = self._split, f"{'result' if model else 'original'} on test"
        assert split

        def answers() -> list[Answer]:
            return split.answers(self._work.open(model) if model else self._work.session, self._progress, "test", label)

        return self._checkpoints.leaf("test", answers, split.samples.identity, model)

    @cached_property
    def _originals(self) -> list[Answer]:
        return self._answers(None)

    def quality(self, model: bytes) -> Quality | None:
        if self._split and model not in self._known and not self._progress.clock.interrupted:
            try:
                truth = self._split.samples.truth
                self._known[model] = self._work.judge.quality(self._originals, self._answers(model), truth)
            except InputError as error:  # too late to refuse the run, and no reason to lose its model
                self._progress.warn(f"{error} Quality is reported from validation.")
                self._split = None
        return self._known.get(model)
