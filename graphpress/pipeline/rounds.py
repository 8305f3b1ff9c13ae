"""One round: search the graph, build and measure each method's best plan, and correct the graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphpress.envs.compression import CompressionEnv, NoPlanFits
from graphpress.graph.budgets import cost_text
from graphpress.graph.graph import Costs
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.pipeline.bench import Bench
from graphpress.pipeline.predictors import OutputSum, shortlist
from graphpress.pipeline.refit import refit
from graphpress.pipeline.searches import Searches
from graphpress.pipeline.trial import Trial
from graphpress.util.arrays import Array
from graphpress.util.progress import Progress
from graphpress.util.run_folder import RunFolder

Menus = Sequence[Sequence[int]]  # by node, some of its options
SEARCH_TIME = 0.12  # the share of the time left that one round's searches may take
MEASURING_SEARCH_TIME = 0.8  # where they measure every plan


class Rounds:
    def __init__(
        self, bench: Bench, searches: Searches, folder: RunFolder, progress: Progress, predictor: OutputSum | str
    ) -> None:
        """`predictor` is P1, or the name of one of the others."""
        self.bench, self.tables, self.predictor = bench, Tables(bench.profile.graph), predictor
        self.trials: list[Trial] = []
        self.played = 0
        self.reserve_s = 0.0  # the time that the run needs after these rounds
        self._searches, self._folder, self._progress = searches, folder, progress
        self.longest_s = 0.0

    @property
    def time_for_another(self) -> bool:
        return not self.played or self._progress.clock.left_s > self.reserve_s + 1.1 * self.longest_s

    def restricted(self, menus: Menus) -> Tables:
        return Tables(self.tables.graph.restricted(menus))

    def play(self, aims: Costs, menus: Menus | None = None) -> list[Trial]:
        """Aims that no plan is predicted to meet are widened to the closest plan's costs: the measurement decides."""
        clock, start_s = self._progress.clock, self._progress.clock.worked_s
        self.played += 1
        tables = self.restricted(menus) if menus else self.tables
        try:
            env = self._searches.environment(tables, aims)
        except NoPlanFits as error:
            closest = tables.totals(error.closest)
            aims = {key: max(aim, float(closest[COLUMNS[key]])) for key, aim in aims.items()}
            env = self._searches.environment(tables, aims)

        def searched() -> list[dict[str, Any]]:
            trials = self._search(env, aims, menus or [range(count) for count in tables.counts])
            return [{key: x for key, x in vars(trial).items() if key != "tables"} for trial in trials]

        found = self.bench.checkpoints.leaf("search", searched, self.played, aims, list(self.bench.measured))
        if not clock.interrupted:
            self._folder.mark_log()
        trials = [
            self.measure(Trial(tables=self.tables, **fields)) for fields in found[: 1 if clock.interrupted else None]
        ]
        if trials:
            self.tables = Tables(refit(self.bench.profile, list(self.bench.measured.values())))
        self.longest_s = max(self.longest_s, clock.worked_s - start_s)
        return trials

    @property
    def spare_s(self) -> float:
        return max(self._progress.clock.left_s - self.reserve_s, 0)

    def _search(self, env: CompressionEnv, aims: Costs, menus: Menus) -> list[Trial]:
        """`env` has the options in `menus`; the trials' plans index all options."""
        searches, predictor = self._searches, self.predictor

        def in_full(plans: Array) -> Array:
            return np.stack([np.array(menu)[plans[..., node]] for node, menu in enumerate(menus)], -1)

        if isinstance(predictor, OutputSum):
            menus = [[menu[n] for n in short] for menu, short in zip(menus, shortlist(env), strict=True)]
            predictor.prepare(menus)
            env = searches.environment(self.restricted(menus), aims, lambda plans: predictor(in_full(plans)))
        elif predictor == "none":
            env = searches.environment(env.tables, aims, lambda plans: self._measured_losses(in_full(plans)))
        seconds = (MEASURING_SEARCH_TIME if predictor == "none" else SEARCH_TIME) * self.spare_s
        trials = searches.run(env, aims, self.played, seconds)
        full = [replace(trial, tables=self.tables, plan=in_full(trial.plan)) for trial in trials]
        if isinstance(predictor, OutputSum):
            return [replace(trial, prediction=float(predictor(trial.plan[None])[0])) for trial in full]
        return full

    def _measured_losses(self, plans: Array) -> Array:
        """Plans for which no time is left get NaN, which ranks last."""
        bench, losses = self.bench, np.full(len(plans), np.nan)
        for row, plan in enumerate(plans):
            if not row or self.spare_s > 0:
                losses[row] = bench.loss(plan)
        return losses

    def measure(self, trial: Trial) -> Trial:
        measured = self.bench.measure(trial.plan, f"measure {trial.method}'s plan")
        foreseen = {"latency_ms": " (predicted)"} if self.bench.work.table else {}
        figures = [cost_text(cost, amount) + foreseen.get(cost, "") for cost, amount in measured.costs.items()]
        scalars = {f"measured/{cost}": amount for cost, amount in measured.costs.items() if cost not in foreseen}
        if quality := measured.quality:
            figures.append(f"{quality.loss_name} {quality.loss.value:.4g} on validation")
            scalars["measured/loss"] = quality.loss.value
        self._progress.note(f"  measured: {', '.join(figures)}")
        if trial.evaluations:
            self._searches.log(trial.method, 0, scalars)
        self.trials.append(replace(trial, measured=measured))
        return self.trials[-1]
