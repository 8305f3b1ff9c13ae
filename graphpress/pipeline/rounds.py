"""One round: search the graph, build and measure each method's best plan, and correct the graph."""

from __future__ import annotations

from dataclasses import replace

from graphpress.envs.compression import NoPlanFits
from graphpress.graph.budgets import cost_text
from graphpress.graph.graph import Costs
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.measure.macs import count_macs
from graphpress.measure.runtime import open_session
from graphpress.pipeline.profile import Profile
from graphpress.pipeline.refit import refit
from graphpress.pipeline.searches import Searches
from graphpress.pipeline.trial import Measurement, Trial
from graphpress.pipeline.workload import Workload
from graphpress.util.arrays import Array
from graphpress.util.progress import Progress

SEARCH_TIME = 0.2  # the share of the time left that one round's searches may take
TIMING_SECONDS = 3.0


class Rounds:
    def __init__(
        self, work: Workload, profile: Profile, searches: Searches, progress: Progress, reserve_s: float
    ) -> None:
        """`reserve_s` is the time that the run needs after its last round."""
        self.work, self.profile, self.tables = work, profile, Tables(profile.graph)
        self.trials: list[Trial] = []
        self.played = 0
        self._searches, self._progress, self._reserve_s = searches, progress, reserve_s
        self._measured: dict[bytes, tuple[Array, Measurement]] = {}
        self._longest_s = 0.0

    @property
    def plans_measured(self) -> int:
        return len(self._measured)

    @property
    def time_for_another(self) -> bool:
        return not self.played or self._progress.clock.left_s > self._reserve_s + 1.1 * self._longest_s

    def play(self, aims: Costs) -> list[Trial]:
        """Aims that no plan is predicted to meet are widened to the closest plan's costs: the measurement decides."""
        clock, start_s = self._progress.clock, self._progress.clock.elapsed_s
        self.played += 1
        try:
            env = self._searches.environment(self.tables, aims)
        except NoPlanFits as error:
            closest = self.tables.totals(error.closest)
            aims = {key: max(aim, float(closest[COLUMNS[key]])) for key, aim in aims.items()}
            env = self._searches.environment(self.tables, aims)
        found = self._searches.run(env, aims, self.played, SEARCH_TIME * max(clock.left_s - self._reserve_s, 0))
        trials = [replace(trial, measured=self._measure(trial)) for trial in found]
        self.trials += trials
        if trials:
            self.tables = Tables(refit(self.profile, list(self._measured.values())))
        self._longest_s = max(self._longest_s, clock.elapsed_s - start_s)
        return trials

    def build(self, plan: Array) -> bytes:
        return self.profile.builder.build(self.profile.settings(plan)) if plan.any() else self.work.original

    def costs_of(self, model: bytes, patience: float = 1.0) -> Costs:
        stopwatch = self.work.stopwatch
        seconds = patience * min(TIMING_SECONDS, 0.02 * self._progress.clock.left_s)
        latency_ms = stopwatch.original_ms if model == self.work.original else stopwatch.latency_ms(model, seconds)
        return {"bytes": len(model), "latency_ms": latency_ms, "macs": count_macs(model, stopwatch.feed)}

    def _measure(self, trial: Trial) -> Measurement:
        if (key := trial.plan.tobytes()) not in self._measured:
            work, samples = self.work, self.work.validation.samples
            with self._progress.clock.stage("measure"):
                model = self.build(trial.plan)
                costs, session = self.costs_of(model), open_session(model)
            answers = work.validation.answers(session, self._progress, "measure", f"measure {trial.method}'s plan")
            quality = work.metric.compare(work.validation_answers, answers, samples.row_labels, len(samples.rows))
            self._measured[key] = trial.plan, Measurement(costs, quality)
            figures = ", ".join(cost_text(cost, costs[cost]) for cost in ("bytes", "latency_ms"))
            self._progress.note(f"  measured: {figures}, {quality.loss_name} {quality.loss.value:.4g} on validation")
        measurement = self._measured[key][1]
        scalars = {f"measured/{cost}": amount for cost, amount in measurement.costs.items()}
        self._searches.log(trial.method, 0, scalars | {"measured/loss": measurement.quality.loss.value})
        return measurement
