"""Measuring the models that plans give. Each plan is measured once."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import partial

from graphpress.building.builder import Builder, Finetuned
from graphpress.graph.graph import MEMORY, Costs
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.measure.answers import Answer
from graphpress.measure.macs import count_macs
from graphpress.measure.runtime import resident_bytes
from graphpress.measure.serving import answerer
from graphpress.measure.spread import Timing
from graphpress.metrics.quality import Quality
from graphpress.planning.other_sizes import OtherSizes
from graphpress.planning.trial import Measurement, Trial
from graphpress.run.services import Run
from graphpress.util.arrays import Array
from graphpress.util.parallel import cores
from graphpress.util.progress import counted
from graphpress.workload.scorer import Hopeless
from graphpress.workload.splits import Split

TIMING_SECONDS = 3.0
TASK_FEEDS = 16  # per core


class Evaluator:
    def __init__(self, builder: Builder, run: Run) -> None:
        self.builder, self.work, self.profile, self._run = builder, builder.work, builder.profile, run
        self.stopwatches = self.work.stopwatches.at(self.work.original_ms)
        self.measured: dict[bytes, tuple[Array, Measurement]] = {}  # by plan, as it is built without fine-tuning
        self._other_sizes = OtherSizes(self.work)
        self._losses: dict[bytes, float] = {}
        self._timing_s = run.clock.allot("rounds").part("timing").seconds(TIMING_SECONDS)

    def model(self, trial: Trial) -> bytes:
        return trial.finetuned or self.builder.build(trial.plan)

    def measure(self, plan: Array, label: str, hopeless: Hopeless | None = None) -> Measurement:
        def measured() -> Measurement:
            return self._measured(plan, self.builder.build(plan), label, hopeless)

        if (key := plan.tobytes()) not in self.measured:
            labels = [x.tolist() for x in self.work.validation.samples.truth.labels or ()]
            self.measured[key] = plan, self._run.checkpoints.leaf("measure", measured, key, labels)
        return self.measured[key][1]

    def finetuned(self, trial: Trial, seconds: float) -> tuple[Trial, float] | None:
        """The trial with its fine-tuned model, and the epochs that there was time for."""

        def attempt() -> tuple[Finetuned, Measurement] | None:
            tuned = self.builder.finetune(trial.plan, self.builder.options.finetune_epochs, seconds)
            return (tuned, self._measured(trial.plan, tuned.model, "measure the fine-tuned")) if tuned else None

        if not (found := self._run.checkpoints.leaf("finetune", attempt, trial.plan.tobytes())):
            return None
        tuned, measurement = found
        return replace(trial, measured=measurement, finetuned=tuned.model), tuned.epochs

    def measure_file(self, model: bytes, label: str) -> Measurement:
        """Of a model that no plan gave, on this machine, and only as it is served."""
        costs, timing = self._costs(None, model)
        scorer = replace(self.work.scorer, mixed=None, long=None)
        quality = scorer.quality(model, partial(self._answers, model, label)) if self.work.has_data else None
        return Measurement(costs, quality, timing)

    def timed_again(self, trial: Trial, seconds: float, number: int) -> Timing:
        model = self.model(trial)
        return self._run.checkpoints.leaf("check", lambda: self._timing(model, seconds), model, number)

    def loss(self, plan: Array) -> float:
        """On validation, for a search that measures every plan that it tries."""
        if (key := plan.tobytes()) not in self._losses:
            with self._run.progress.hidden():
                self._losses[key] = self._quality(self.builder.build(plan, checkpoint=False), "").loss.value
            if self._losses[key] > min(self._losses.values()):
                self.builder.forget(plan)  # there may be thousands
        return self._losses[key]

    def _measured(self, plan: Array, model: bytes, label: str, hopeless: Hopeless | None = None) -> Measurement:
        costs, timing = self._costs(plan, model)
        quality = self._quality(model, label, hopeless) if self.work.has_data else None
        if quality and self.profile.restructures(plan):
            with self._run.clock.stage("measure"):
                quality = self._other_sizes.checked(quality, model)
        return Measurement(costs, quality, timing)

    def _costs(self, plan: Array | None, model: bytes) -> tuple[Costs, Timing | None]:
        """All are measured, but for the latency on another device."""
        work, graph = self.work, self.profile.graph
        with self._run.clock.stage("measure"):
            size, macs = work.model.size_of(model, work.deployment.size_as), count_macs(model, work.model.feed)
            memory = {MEMORY: resident_bytes(model)} if MEMORY in graph.original else {}
            timing, ms = None, graph.original["latency_ms"]  # last, as scoring takes over its session
            if model != work.model.original and work.table and plan is not None:
                ms = float(Tables(graph).totals(plan)[COLUMNS["latency_ms"]])
            elif model != work.model.original:
                timing = self._timing(model, self._timing_s)
                ms = timing.ms
        return {"bytes": size, "latency_ms": ms, "macs": macs} | memory, timing

    def _timing(self, model: bytes, seconds: float) -> Timing:
        return self.stopwatches.budgeted.timing(model, seconds)

    def _quality(self, model: bytes, label: str, hopeless: Hopeless | None = None) -> Quality:
        if model == self.work.model.original:
            return self.work.scorer.of_original
        return self.work.scorer.quality(model, partial(self._answers, model, label), hopeless)

    def _answers(self, model: bytes, label: str, split: Split) -> list[Answer]:
        executor, batch = self._run.executor, split.serving.batch
        label = "  in large batches" if batch > self.work.serving.batch else label
        job = partial(answerer, model, self.work.stopwatch.runtime.scoring, split.serving)
        size = batch * -(-TASK_FEEDS * cores() // (batch * executor.count))
        with self._run.progress.stage("measure", len(split.samples), "samples", label) as bar, split.blamed():
            parts = executor.map(job, split.serving.tasks(split.samples, size))
            return list(counted(itertools.chain.from_iterable(parts), bar))
