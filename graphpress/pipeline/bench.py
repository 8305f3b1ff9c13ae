"""Building plans and measuring the models. Each plan is built and measured once."""

from __future__ import annotations

import hashlib
import tempfile
from dataclasses import replace
from pathlib import Path

from graphpress.data.samples import Samples
from graphpress.deploy.sizes import encoded_bytes
from graphpress.graph.graph import Costs
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.measure.macs import count_macs
from graphpress.metrics.quality import Quality
from graphpress.pipeline.profile import Profile
from graphpress.pipeline.rebuild import rebuild
from graphpress.pipeline.trial import Measurement
from graphpress.pipeline.workload import Workload
from graphpress.store.memo import Memo
from graphpress.util.arrays import Array
from graphpress.util.progress import Progress

TIMING_SECONDS = 4.0
FITTING_TIME = 0.2  # the share of the time left, after profiling, for one build that refits
FITTING_PASSES = 4  # what such a build costs, in passes of the original over its samples


class Bench:
    def __init__(
        self, work: Workload, profile: Profile, fitting: Samples, checkpoints: Memo, progress: Progress
    ) -> None:
        self.work, self.profile, self.checkpoints, self._progress = work, profile, checkpoints, progress
        count = progress.clock.affordable(
            FITTING_TIME, FITTING_PASSES * work.calibration_feed_seconds, len(fitting), fitting.feeds_for(16)
        )
        self._fitting = fitting.split(count)[0]
        self._folder = tempfile.TemporaryDirectory(prefix="graphpress-")  # refitted models, which are slow to make
        self._built: dict[bytes, Path] = {}
        self._losses: dict[bytes, float] = {}
        self.measured: dict[bytes, tuple[Array, Measurement]] = {}

    def close(self) -> None:
        self._folder.cleanup()

    def build(self, plan: Array, checkpoint: bool = True) -> bytes:
        builder, settings = self.profile.builder, self.profile.settings(plan)
        if not self.profile.removed(plan) and not any(setting.approximation for setting in settings.values()):
            unchanged = all(setting == builder.settings_of(index)[0] for index, setting in settings.items())
            with self._progress.clock.stage("build"):
                return self.work.original if unchanged else builder.build(settings)

        def refitted() -> bytes:
            with self._progress.stage("build", len(builder.layers), "layers", "refit and build") as bar:
                return rebuild(self.work, self.profile, plan, self._fitting, bar.update)

        if (key := plan.tobytes()) not in self._built:
            model = self.checkpoints.leaf("build", refitted, key) if checkpoint else refitted()
            self._built[key] = Path(self._folder.name, hashlib.sha256(key).hexdigest())
            self._built[key].write_bytes(model)
        return self._built[key].read_bytes()

    def latency_ms(self, model: bytes, patience: float = 1.0) -> float:
        stopwatch, seconds = self.work.stopwatch, patience * min(TIMING_SECONDS, 0.02 * self._progress.clock.left_s)
        return stopwatch.original_ms if model == self.work.original else stopwatch.latency_ms(model, seconds)

    def _costs(self, plan: Array, model: bytes) -> Costs:
        """All are measured, but for the latency on another device."""
        work, macs = self.work, count_macs(model, self.work.stopwatch.feed)
        if model == work.original:
            size = len(model) if work.deployment.size_as == "file" else work.size_bytes
            return self.profile.graph.original | {"bytes": size, "macs": macs}
        ms = Tables(self.profile.graph).totals(plan)[COLUMNS["latency_ms"]] if work.table else self.latency_ms(model)
        return {"bytes": encoded_bytes(model, work.deployment.size_as), "latency_ms": float(ms), "macs": macs}

    def validate(self, model: bytes, label: str) -> Quality:
        work = self.work
        answers = work.validation.answers(work.open(model), self._progress, "measure", label)
        return work.judge.quality(work.validation_answers, answers, work.validation.samples.truth)

    def loss(self, plan: Array) -> float:
        """On validation, for a search that measures every plan that it tries."""
        if (key := plan.tobytes()) not in self._losses:
            with self._progress.hidden():
                self._losses[key] = self.validate(self.build(plan, checkpoint=False), "").loss.value
            if key in self._built and self._losses[key] > min(self._losses.values()):
                self._built.pop(key).unlink()  # there may be thousands
        return self._losses[key]

    def measure(self, plan: Array, label: str) -> Measurement:
        def measured() -> Measurement:
            model = self.build(plan)
            with self._progress.clock.stage("measure"):
                costs = self._costs(plan, model)
            return Measurement(costs, self.validate(model, label) if self.work.has_data else None)

        if (key := plan.tobytes()) not in self.measured:
            labels = [x.tolist() for x in self.work.validation.samples.truth.labels or ()]
            self.measured[key] = plan, self.checkpoints.leaf("measure", measured, key, labels)
        return self.measured[key][1]

    def timed_again(self, model: bytes, measurement: Measurement) -> Measurement:
        if self.work.table:
            return measurement
        ms = self.checkpoints.leaf("check", lambda: self.latency_ms(model, patience=2), model)
        return replace(measurement, costs=measurement.costs | {"latency_ms": ms})
