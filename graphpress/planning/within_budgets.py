"""The rounds of a run with budgets on size, latency or MACs: the least measured loss within them."""

from __future__ import annotations

from graphpress.envs.feasible_plans import any_plan_fits
from graphpress.errors import BudgetError
from graphpress.graph.budgets import with_latency_times, with_noise
from graphpress.graph.graph import WIDTH, Costs
from graphpress.graph.tables import COLUMNS
from graphpress.planning.goal import Goal
from graphpress.planning.loop import Menus, Rounds
from graphpress.planning.speed import aim_towards_int8, latency_aim, loss_per_ms
from graphpress.planning.trial import NO_UNIFORM_PLAN, Trial, overshoot
from graphpress.planning.work_cuts import least_loss, menus_with_fewer_positions

ROUNDS = 3
MAX_ROUNDS = 7  # while no plan has met the budgets
INEXACT_SIZE_AIM = 0.997  # a refit may add input gains, external data adds its entries, and downloads are predicted
FIRST_DOWNLOAD_AIM = 0.96  # a first prediction may be 3% low, and compressing one model can take a minute
WORTH_A_ROUND = 0.9  # of the best loss so far, which the corrected graph must promise
NOISY_LOSS = 2.0  # a plan that needs the allowance for noise wins only with this many times less loss
ROOMY_SHARES = (0.9, 0.95)  # of a latency, which a search aims at if that costs little
LOSS_FOR_ROOM = 1.03  # times the least loss
HOPELESS = 1.2  # no correction of the graph brings a plan this far out inside


class WithinBudgets(Goal):
    def search(self, rounds: Rounds) -> list[Trial]:
        price = 0.0
        with rounds.progress.clock.abandonable():
            if "latency_ms" not in self.budgets:
                price = loss_per_ms(rounds.evaluator.work, _least_loss(rounds, self.budgets))
            _search_within_budgets(rounds, self.budgets, self.max_drop, price)
        if not rounds.trials:
            raise KeyboardInterrupt if rounds.progress.clock.interrupted else BudgetError(NO_UNIFORM_PLAN)
        return rank(rounds.trials, self.budgets, self.max_drop, price)


def rank(trials: list[Trial], budgets: Costs, max_drop: float | None, price: float = 0.0) -> list[Trial]:
    """Best first: plans inside every budget and its noise by their loss, then the nearest misses.

    `price` is the loss that a millisecond is worth.
    """

    def key(trial: Trial) -> tuple[float, bool, float, bool]:
        over = overshoot(trial.costs, budgets) > 1
        # The noise of a timing must not outweigh a loss, so the graph's figure counts.
        time_loss = price * float(trials[-1].tables.totals(trial.plan)[COLUMNS["latency_ms"]]) if price else 0.0
        loss = trial.loss + (trial.quality.loss_elsewhere if trial.quality else 0.0)
        return (
            max(overshoot(trial.costs, with_noise(budgets)), 1),
            not trial.holds(max_drop),
            loss * (NOISY_LOSS if over else 1) + time_loss,
            over,
        )

    return sorted(trials, key=key)


def _least_loss(rounds: Rounds, budgets: Costs, menus: Menus | None = None) -> float:
    tables = rounds.restricted(menus) if menus else rounds.tables
    return least_loss(tables, budgets, rounds.allowance.part("search").left_s)


def _unasked_latency(rounds: Rounds, budgets: Costs, price: float) -> float | None:
    """Without samples, no measurement would show that more loss does harm."""
    aims = [latency_aim(rounds.tables, budgets, price)]
    if rounds.evaluator.work.has_data:
        aims.append(aim_towards_int8(rounds.tables, budgets, _least_loss(rounds, budgets)))
    return min(filter(None, aims), default=None)


def _try_rounding_alone(rounds: Rounds, budgets: Costs, aims: Costs) -> None:
    """Near INT8's speed, the last few percent can only be pruned away, at many times the loss of rounding.

    Neither the search's margin nor an error of the prediction is worth that, and such a plan is quick to build.
    """
    if "latency_ms" not in budgets or not all(menus := rounds.evaluator.profile.rounding_menus()):
        return
    tables, margin = rounds.restricted(menus), rounds.margin
    seconds = rounds.allowance.part("search").left_s
    may_fit = any_plan_fits(tables, with_latency_times(aims, margin**3), seconds)
    if may_fit and not any_plan_fits(tables, with_latency_times(aims, margin**-2), seconds):
        rounds.run_round(with_latency_times(aims, 1 / margin), menus)


def _try_fewer_positions(rounds: Rounds, aims: Costs) -> None:
    seconds = rounds.allowance.part("search").left_s
    if rounds.time_for_another and (menus := menus_with_fewer_positions(rounds.tables, aims, seconds)):
        rounds.run_round(_with_room(rounds, aims, menus), menus)


def _with_room(rounds: Rounds, aims: Costs, menus: Menus | None = None) -> Costs:
    """A search would spend the last of the latency on tiny gains, and risk a miss for them."""
    if "latency_ms" not in aims:
        return aims
    most = LOSS_FOR_ROOM * _least_loss(rounds, aims, menus)
    roomy = (with_latency_times(aims, share) for share in ROOMY_SHARES)
    return next((x for x in roomy if _least_loss(rounds, x, menus) < most), aims)


def may_go_on(rounds: Rounds) -> bool:
    """Of a run that would otherwise fail. It may also spend the time that is kept for its closing checks."""
    return rounds.count < MAX_ROUNDS and rounds.progress.clock.left_s > rounds.longest_s


def _has_time(rounds: Rounds, budgets: Costs) -> bool:
    if any(overshoot(trial.costs, with_noise(budgets)) <= 1 for trial in rounds.trials):
        return rounds.time_for_another
    return rounds.time_for_another or may_go_on(rounds)


def _search_within_budgets(rounds: Rounds, budgets: Costs, max_drop: float | None, price: float) -> None:
    work, aims = rounds.evaluator.work, dict(budgets)
    refits = any(node.op == WIDTH for node in rounds.tables.graph.nodes)
    if "bytes" in aims and (refits or work.model.spill or work.deployment.size_as != "file"):
        aims["bytes"] *= INEXACT_SIZE_AIM
    learns = rounds.predictor != "none" and work.has_data  # whether a measurement corrects the losses
    if refits and not rounds.count:
        _try_rounding_alone(rounds, budgets, aims)
        _try_fewer_positions(rounds, with_latency_times(aims, 1 / rounds.margin))
    first = rounds.count
    while rounds.count < MAX_ROUNDS and _has_time(rounds, budgets):
        known, is_first = len(rounds.evaluator.measured), rounds.count == first
        # Pruned latencies are interpolated, and there may be time for only one build.
        asked = with_latency_times(aims, rounds.margin ** (-2 if refits and is_first else -1))
        asked = _with_room(rounds, asked)
        if is_first and "bytes" in asked and work.deployment.size_as != "file":
            asked["bytes"] *= FIRST_DOWNLOAD_AIM
        # Speed that no budget asks for must not be what spoils the model.
        gives_up_speed = price > 0 and not is_first and not any(trial.holds(max_drop) for trial in rounds.trials)
        price = 0.0 if gives_up_speed else price
        if price and (aim := _unasked_latency(rounds, asked, price)):
            asked["latency_ms"] = aim
        losses = [trial.loss for trial in rounds.trials if overshoot(trial.costs, budgets) <= 1]
        can_tell = losses and not is_first and rounds.is_additive and not gives_up_speed
        if can_tell and _least_loss(rounds, asked, rounds.lighter(asked)) > WORTH_A_ROUND * min(losses):
            return
        trials = rounds.run_round(asked)
        least = min((overshoot(trial.costs, budgets) for trial in rounds.trials), default=0.0)
        widened = any(trial.search_budgets != asked for trial in trials)
        nothing_new = len(rounds.evaluator.measured) == known
        if not trials or (widened and (least > HOPELESS or nothing_new)):
            return
        if least <= 1 and (rounds.count - first >= (ROUNDS if learns else 1) or nothing_new):
            return
        # The correction takes up most of a miss; this keeps the next from being a near one.
        for key, limit in budgets.items():
            if min(trial.costs[key] for trial in trials) > limit:
                aims[key] *= rounds.margin ** (-1 / 3) if key == "latency_ms" else 1 - 2e-4
