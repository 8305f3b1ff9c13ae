"""One round: search the graph, build and measure each method's best plan, and correct the graph."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphpress.envs.compression import CompressionEnv, NoPlanFits
from graphpress.graph.budgets import cost_text
from graphpress.graph.graph import Costs
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.measure.spread import margin
from graphpress.planning.correction import correct_graph
from graphpress.planning.evaluator import Evaluator
from graphpress.planning.load_peak import menus_that_load_lightly
from graphpress.planning.predictors import OutputSum, shortlist
from graphpress.planning.searches import Searches
from graphpress.planning.trial import Trial
from graphpress.profiling.costs import with_load_peak
from graphpress.run.services import Run
from graphpress.util.arrays import Array
from graphpress.workload.scorer import Hopeless

Menus = Sequence[Sequence[int]]  # by node, some of its options


class Rounds:
    def __init__(self, evaluator: Evaluator, searches: Searches, predictor: str, run: Run) -> None:
        self.evaluator, self.tables = evaluator, Tables(evaluator.profile.graph)
        self.allowance = run.clock.allot("rounds")  # each step that runs rounds sets its own
        self.predictor: OutputSum | str = predictor
        if predictor == "p1":
            self.predictor = OutputSum(evaluator, self.allowance.part("output changes"))
        self.hopeless: Hopeless | None = None
        self.trials: list[Trial] = []
        self.count = 0
        self.longest_s = 0.0
        self._searches, self._run, self.progress = searches, run, run.progress

    def outlasts_interrupt(self) -> bool:
        """Ctrl-C stops the run at once only when it has a measured plan to write."""
        if not self.trials:
            self.progress.note("Stopping once the best plan so far is built and measured. Ctrl-C again stops at once.")
        return not self.trials

    def measure_first(self, method: str, budgets: Costs) -> Trial:
        """The plan of each node's first option: the original, but for what is pinned."""
        return self.measure(Trial(method, 0, self.tables, budgets, np.zeros_like(self.tables.counts)))

    @property
    def time_for_another(self) -> bool:
        return not self.count or self.allowance.left_s > 1.1 * self.longest_s

    @property
    def is_additive(self) -> bool:
        """Whether the graph alone says what a round will find."""
        return self.predictor == "p2" and self._searches.follows_loss

    @property
    def margin(self) -> float:
        """The factor by which a search stays under a latency, from the spread of the timings so far."""
        return margin(statistics.median([trial.timing.spread for trial in self.trials if trial.timing] or [0.0]))

    def restricted(self, menus: Menus) -> Tables:
        return Tables(self.tables.graph.restricted(menus))

    def costs_of(self, plan: Array, costs: Sequence[str]) -> Costs:
        """As they are predicted now."""
        totals = self.tables.totals(plan)
        return {key: float(totals[COLUMNS[key]]) for key in costs}

    def run_round_at(self, plan: Array, costs: Sequence[str]) -> list[Trial]:
        """With some of a plan's costs as the budgets. Few other plans are as good within them, so it is a witness."""
        return self.run_round(self.costs_of(plan, costs), witness=plan)

    def run_round(self, search_budgets: Costs, menus: Menus | None = None, witness: Array | None = None) -> list[Trial]:
        """Budgets that no plan is predicted to meet are widened to the closest plan's: the measurement decides."""
        clock, start_s = self.progress.clock, self.progress.clock.worked_s
        self.count += 1
        if lighter := self.lighter(search_budgets, menus):
            menus, witness = lighter, None
        tables = self.restricted(menus) if menus else self.tables
        try:
            env = self._searches.environment(tables, search_budgets, witness=witness)
        except NoPlanFits as error:
            closest = tables.totals(error.closest)
            search_budgets = {key: max(aim, float(closest[COLUMNS[key]])) for key, aim in search_budgets.items()}
            env = self._searches.environment(tables, search_budgets)

        def searched() -> list[dict[str, Any]]:
            trials = self._search(env, search_budgets, menus or [range(count) for count in tables.counts])
            return [{key: x for key, x in vars(trial).items() if key != "tables"} for trial in trials]

        found = self._run.checkpoints.leaf(
            "search", searched, self.count, search_budgets, list(self.evaluator.measured)
        )
        if not clock.interrupted:
            self._run.folder.mark_logs()
        trials = [
            self.measure(Trial(tables=self.tables, **fields)) for fields in found[: 1 if clock.interrupted else None]
        ]
        if trials:
            self._correct()
        self.longest_s = max(self.longest_s, clock.worked_s - start_s)
        return trials

    def take_timings(self, checked: Sequence[Trial]) -> None:
        """Those of the last check replace the rounds' own."""
        timings = {trial.plan.tobytes(): trial.timing for trial in checked if trial.timing}
        for key, timing in timings.items():
            plan, measured = self.evaluator.measured[key]
            self.evaluator.measured[key] = plan, measured.retimed(timing)
        for number, trial in enumerate(self.trials):
            if trial.measured and (key := trial.plan.tobytes()) in timings:
                self.trials[number] = replace(trial, measured=trial.measured.retimed(timings[key]))
        self._correct()

    def _correct(self) -> None:
        self.tables = Tables(correct_graph(self.evaluator.profile, list(self.evaluator.measured.values())))

    def lighter(self, search_budgets: Costs, menus: Menus | None = None) -> Menus | None:
        """The menus, less what would take too much memory to load; None if nothing need be left out."""
        profile, work = self.evaluator.profile, self.evaluator.work
        if not profile.rewriter.staging_bytes or work.model.spill:  # it is small, or has only light options
            return None
        menus = menus or [range(count) for count in self.tables.counts]
        with self.progress.clock.stage("search"):
            tables = Tables(with_load_peak(replace(profile, graph=self.tables.graph)).restricted(menus))
            seconds = self.allowance.part("search").left_s / 4
            kept = menus_that_load_lightly(tables, search_budgets, work.point_loss, seconds)
        return kept and [[menu[n] for n in some] for menu, some in zip(menus, kept, strict=True)]

    def _search(self, env: CompressionEnv, search_budgets: Costs, menus: Menus) -> list[Trial]:
        """`env` has the options in `menus`; the trials' plans index all options."""
        searches, predictor = self._searches, self.predictor

        def in_full(plans: Array) -> Array:
            return np.stack([np.array(menu)[plans[..., node]] for node, menu in enumerate(menus)], -1)

        if isinstance(predictor, OutputSum):
            menus = [[menu[n] for n in short] for menu, short in zip(menus, shortlist(env), strict=True)]
            predictor.prepare(menus)
            env = searches.environment(self.restricted(menus), search_budgets, lambda plans: predictor(in_full(plans)))
        elif predictor == "none":
            env = searches.environment(env.tables, search_budgets, lambda plans: self._measured_losses(in_full(plans)))
        seconds = self.allowance.part("search that measures" if predictor == "none" else "search").left_s
        trials = searches.run(env, search_budgets, self.count, seconds)
        full = [replace(trial, tables=self.tables, plan=in_full(trial.plan)) for trial in trials]
        if isinstance(predictor, OutputSum):
            return [replace(trial, prediction=float(predictor(trial.plan[None])[0])) for trial in full]
        return full

    def _measured_losses(self, plans: Array) -> Array:
        """Plans for which no time is left get NaN, which ranks last."""
        evaluator, losses = self.evaluator, np.full(len(plans), np.nan)
        for row, plan in enumerate(plans):
            if not row or self.allowance.left_s > 0:
                losses[row] = evaluator.loss(plan)
        return losses

    def measure(self, trial: Trial) -> Trial:
        measured = self.evaluator.measure(trial.plan, f"measure {trial.method}'s plan", self.hopeless)
        foreseen = {"latency_ms": " (predicted)"} if self.evaluator.work.table else {}
        if measured.timing and not measured.timing.steady:
            foreseen = {"latency_ms": " (unsteady)"}
        figures = [cost_text(cost, amount) + foreseen.get(cost, "") for cost, amount in measured.costs.items()]
        scalars = {f"measured/{cost}": amount for cost, amount in measured.costs.items() if cost not in foreseen}
        if quality := measured.quality:
            figures.append(f"{quality.loss_name} {quality.loss.value:.4g} on validation")
            scalars["measured/loss"] = quality.loss.value
        self.progress.note(f"  measured: {', '.join(figures)}")
        if trial.evaluations:
            self._searches.log_measured(trial, scalars)
        self.trials.append(replace(trial, measured=measured))
        return self.trials[-1]
