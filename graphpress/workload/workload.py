"""A model with its samples, and the means to time and score what is built from it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphpress.data.samples import Samples
from graphpress.deploy.latency_table import LatencyTable
from graphpress.deploy.options import Deployment
from graphpress.families.registry import family_of
from graphpress.measure.answers import Answer
from graphpress.measure.runtime import Session
from graphpress.measure.serving import Serving
from graphpress.measure.timing import Stopwatch, Stopwatches
from graphpress.metrics.metric import Answers
from graphpress.metrics.readings import Readings
from graphpress.workload.batching import Bundler
from graphpress.workload.model import Model
from graphpress.workload.scorer import Scorer
from graphpress.workload.splits import Split

MADE_UP_POINT_LOSS = 0.01  # the relative squared error of a classifier's scores at such a drop
BUILT_WEIGHTS, BUILT_LAYERS = 2e7, 120  # per second


@dataclass(frozen=True, eq=False)
class Workload:
    model: Model
    deployment: Deployment
    table: LatencyTable | None
    # A cached profile was timed when the original took the stopwatches' time. It takes `original_ms` now.
    stopwatches: Stopwatches
    original_ms: float
    feed_seconds: float  # what one more feed adds to a pass of the original over many
    has_data: bool  # if not, the samples are made up, and say nothing of quality
    calibration: Split
    probed: Samples  # of the calibration samples, those for probes
    trained: Samples  # and those that weights may be fitted to; others, where there are enough
    test: Split | None
    scorer: Scorer  # on validation
    full_length: int = 0  # tokens, where the model takes far more than its samples have

    @property
    def readings(self) -> Readings:
        return self.scorer.criterion.readings

    @property
    def is_observed(self) -> bool:
        """Whether its layers' inputs and gradients are looked at. A large model's made-up ones are not worth it."""
        return self.has_data or not self.model.spill

    @property
    def decodes_by_ort_operators(self) -> bool:
        """If so, they are likely to be its quickest kernels."""
        return self.deployment.ort_operators and family_of(self.model.feed).memory_bound

    @property
    def point_loss(self) -> float:
        """The loss at a drop of about one point."""
        return self.readings.main.point_loss if self.has_data else MADE_UP_POINT_LOSS

    @property
    def validation(self) -> Split:
        return self.scorer.reference.split

    @property
    def validation_answers(self) -> list[Answer]:
        """The original's."""
        return self.scorer.reference.answers

    @property
    def stopwatch(self) -> Stopwatch:
        return self.stopwatches.budgeted

    @property
    def serving(self) -> Serving:
        return self.validation.serving

    @cached_property
    def bundler(self) -> Bundler:
        return Bundler(self.model.session, self.calibration, self.has_data, self.full_length)

    @cached_property
    def calibration_feed_seconds(self) -> float:
        """Shorter feeds save their share of the arithmetic, but not the time to read the weights."""
        samples = self.calibration.samples
        return self.feed_seconds * (0.3 + 0.7 * samples.real_share if samples.unpadded else 1)

    @property
    def build_seconds(self) -> float:
        """About how long it takes to write a plan's model and to load it."""
        return self.model.weight_count / BUILT_WEIGHTS + len(self.model.layers) / BUILT_LAYERS

    def open(self, built: bytes) -> Session:
        """For scoring."""
        return self.stopwatch.runtime.scoring.latest(built)

    def validation_loss(self, answers: Answers) -> float:
        """Of the answers to its first samples."""
        return float(np.mean(list(map(self.readings.loss, self.validation_answers, answers))))
