"""The steps from a profile to the plan that is kept: search, fine-tune, and check once more."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from graphpress.graph.budgets import LATENCY_NOISE, cost_text, resolve
from graphpress.measure.spread import Timing
from graphpress.planning.at_int8_speed import AtInt8Speed
from graphpress.planning.evaluator import Evaluator
from graphpress.planning.goal import Goal
from graphpress.planning.int8 import Int8
from graphpress.planning.loop import Rounds
from graphpress.planning.options import GoalOptions
from graphpress.planning.trial import Trial, overshoot
from graphpress.planning.within_budgets import WithinBudgets, may_go_on
from graphpress.planning.within_drop import WithinDrop
from graphpress.profiling.profile import Profile
from graphpress.run.services import Run
from graphpress.workload.workload import Workload

LAST_CHECKS = 3  # plans that are tried, and timings of each
CHECK_SECONDS = 5.0


@dataclass(frozen=True)
class Finetuning:
    epochs: float
    loss_before: float
    loss_after: float
    kept: bool


def make_goal(options: GoalOptions, work: Workload, profile: Profile, replay: bool, int8: Int8 | None) -> Goal:
    original = profile.graph.original
    limits = original, resolve(options.budgets, original), options.max_drop, bool(work.table)
    if replay:
        return Goal(*limits)
    if options.budgets:
        return WithinBudgets(*limits)
    return AtInt8Speed(*limits, options.minimize, int8) if options.is_default else WithinDrop(*limits, options.minimize)


def choose_plan(
    goal: Goal, rounds: Rounds, stops_early: bool, run: Run
) -> tuple[Trial, list[Trial], Finetuning | None]:
    """The plan to write, and the ranking that it is from. If it fitted only by a lucky timing, the rounds go on."""
    while True:
        ranking, finetuning = finetune_best(search_rounds(goal, rounds, stops_early, run), goal, rounds, run)
        checked = last_checks(ranking, goal, rounds.evaluator, run)
        best = min(checked, key=goal.overshoot, default=ranking[0])
        was_lucky = goal.overshoot(ranking[0]) <= 1 < goal.overshoot(best) and best.timing and best.timing.steady
        if not (was_lucky and isinstance(goal, WithinBudgets) and may_go_on(rounds)):
            return best, ranking, finetuning
        run.progress.note(f"  measured again: {cost_text('latency_ms', best.costs['latency_ms'])}, over the budget")
        rounds.take_timings(checked)


def search_rounds(goal: Goal, rounds: Rounds, stops_early: bool, run: Run) -> list[Trial]:
    """Best first. If it `stops_early`, a plan that is clearly too bad is not scored on all of validation."""
    rounds.allowance = run.clock.allot("rounds")
    rounds.hopeless = goal.hopeless if stops_early and isinstance(goal, WithinDrop) else None
    return goal.search(rounds)


def finetune_best(ranking: list[Trial], goal: Goal, rounds: Rounds, run: Run) -> tuple[list[Trial], Finetuning | None]:
    """The fine-tuned model takes its plan's place if it is better, and breaks no limit that the plan kept."""
    evaluator, before = rounds.evaluator, ranking[0]
    wanted = evaluator.builder.options.finetune_epochs
    with run.clock.abandonable():
        if not wanted or run.clock.interrupted or evaluator.model(before) == evaluator.work.model.original:
            return ranking, None
        left_s = run.clock.allot("finetuning").left_s
        # Refitting, rounding and measuring take somewhat longer than they do in a round.
        seconds = max(left_s - 1.3 * rounds.longest_s, 0.2 * left_s)
        if not (found := evaluator.finetuned(before, seconds)):
            return ranking, None
        after, epochs = found
        # The kernels are the same, so the latency is left to the last check.
        limits = {cost: max(limit, before.costs[cost]) for cost, limit in goal.budgets.items() if cost != "latency_ms"}
        keeps_limits = overshoot(after.costs, limits) <= 1 and after.holds(goal.max_drop) >= before.holds(goal.max_drop)
        figures = Finetuning(epochs, before.loss, after.loss, after.loss < before.loss and keeps_limits)
        if epochs < 0.99 * wanted:
            run.progress.warn(f"The time limit left room for only {epochs:.3g} epochs of fine-tuning.")
        if not figures.kept:
            cause = "did not lower the loss on validation" if after.loss >= before.loss else "broke a budget"
            run.progress.warn(f"Fine-tuning {cause}, so the model from before it was kept.")
            after = before
        rounds.trials = [
            replace(x, measured=after.measured, finetuned=after.finetuned) if (x.plan == before.plan).all() else x
            for x in rounds.trials
        ]
        tuned = next(x for x in rounds.trials if (x.method, x.round) == (before.method, before.round))
        return [tuned, *(trial for trial in ranking if (trial.plan != before.plan).any())], figures
    return ranking, None


def last_checks(ranking: list[Trial], goal: Goal, evaluator: Evaluator, run: Run) -> list[Trial]:
    """Latency is measured afresh on the bytes to be written, since a plan may have won on a lucky timing."""
    checked: list[Trial] = []
    chose_nothing = len(ranking) == 1 and "latency_ms" not in goal.budgets
    stands = chose_nothing and (timing := ranking[0].timing) and timing.steady
    with run.clock.abandonable(), run.progress.stage("check", 1, "file", "last check") as bar:
        for trial in () if stands or run.clock.interrupted else ranking[:LAST_CHECKS]:
            checked.append(_checked(trial, goal, evaluator, run))
            if goal.overshoot(checked[-1]) <= 1 or goal.overshoot(trial) > 1:
                break
        bar.update()
    return checked


def _checked(trial: Trial, goal: Goal, evaluator: Evaluator, run: Run) -> Trial:
    """One check that fails decides nothing. Then the middle one of three counts, of those that are steady."""
    measured, budget_ms = trial.measured, goal.budgets.get("latency_ms", math.inf)
    if not measured or not measured.timing:
        return trial
    allowance = run.clock.allot("closing")
    if "latency_ms" not in goal.budgets and allowance.part("last check").left_s < _least_check_s(evaluator.work):
        return trial

    def timed(number: int) -> Timing:
        return evaluator.timed_again(trial, allowance.part("last check").seconds(CHECK_SECONDS), number)

    timing = timed(0)
    if goal.overshoot(trial) <= 1 and (not timing.steady or timing.ms > LATENCY_NOISE * budget_ms):
        timings = [timing, *map(timed, range(1, LAST_CHECKS))]
        timings = sorted([x for x in timings if x.steady] or timings, key=lambda x: x.ms)
        timing = timings[len(timings) // 2]
    return replace(trial, measured=measured.retimed(timing))


def _least_check_s(work: Workload) -> float:
    """A build, and three pairs of runs."""
    return work.build_seconds + 6 * work.original_ms / 1e3
