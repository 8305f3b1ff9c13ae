"""A run on a model, from top to bottom."""

from __future__ import annotations

from contextlib import closing
from functools import partial

from graphpress.building.builder import Builder
from graphpress.errors import InputError
from graphpress.graph.json_form import graph_text
from graphpress.measure.runtime import make_room
from graphpress.pipeline.forecast import announce
from graphpress.pipeline.model_files import write_model, write_results
from graphpress.pipeline.plan_file import fitted_to_model
from graphpress.pipeline.request import Request
from graphpress.pipeline.result import Outcome
from graphpress.planning.evaluator import Evaluator
from graphpress.planning.int8 import measure_int8
from graphpress.planning.loop import Rounds
from graphpress.planning.options import DEFAULT_BUDGETS
from graphpress.planning.searches import Searches
from graphpress.planning.steps import choose_plan, make_goal
from graphpress.planning.structure import fewer_positions_suffice, wants_structure
from graphpress.profiling.precision import profile_precision
from graphpress.profiling.profile import Profile
from graphpress.profiling.profiler import add_structure, finish_profile
from graphpress.profiling.search_space import make_search_space
from graphpress.profiling.work_cuts import find_work_cuts
from graphpress.run.folder import EXPORTED
from graphpress.run.services import Run
from graphpress.util.time_plan import STRUCTURE
from graphpress.workload.loading import Demands, load_workload
from graphpress.workload.workload import Workload


def compress(asked: Request, searches: Searches, run: Run) -> Outcome:
    request = _with_default_budgets(asked)
    beside_int8 = asked.goal.is_default and not asked.plan
    _expect_stages(request, beside_int8, run)
    work = load_request(request, run)
    if request.plan:
        request = fitted_to_model(request, work.model, run.progress)
    profile = profile_request(request, work, run)
    with closing(Builder(work, profile, request.finetuning, run, bool(request.goal.budgets))) as builder:
        evaluator = Evaluator(builder, run)
        int8 = measure_int8(evaluator, run) if beside_int8 else None
        goal = make_goal(request.goal, work, profile, bool(request.plan), int8)
        rounds = Rounds(evaluator, searches, request.goal.predictor, run)
        compares_plans = request.goal.pareto > 0 or len(request.search.methods) > 1
        with run.clock.interruptible(rounds.outlasts_interrupt):
            best, ranking, finetuning = choose_plan(goal, rounds, not compares_plans, run)
            return write_results(request, Outcome(best, ranking, goal, finetuning, int8=int8), rounds, run)


def _expect_stages(request: Request, beside_int8: bool, run: Run) -> None:
    wanted = {"INT8": beside_int8, "finetuning": request.finetuning.finetune_epochs, "front": request.goal.pareto}
    run.clock.expect(*(stage for stage, is_wanted in wanted.items() if is_wanted))
    if (request.space.techniques or set()) - {"precision"}:
        run.clock.expect(*STRUCTURE)


def _with_default_budgets(request: Request) -> Request:
    """With samples, a run needs no budget: it aims at a quality."""
    if request.inputs.data:
        return request
    if flag := request.flag_that_needs("data"):
        raise InputError(f"{flag} needs samples, without which the layers are only rounded. Add --data, or drop it.")
    if request.plan or request.goal.budgets:
        return request
    if request.deployment.no_pack:
        raise InputError("Plain int8 cannot meet the default, a quarter of the size. Add --max-size 0.27, or so.")
    return request.changed(budgets=DEFAULT_BUDGETS)


def load_request(request: Request, run: Run) -> Workload:
    flag = request.flag_that_needs("a small model")
    refusal = f"so it is only rounded, and cannot take {flag}. Drop it" if flag else ""
    has_floor = request.goal.max_drop is not None
    for_speed = has_floor or "latency_ms" in request.goal.budgets
    demands = Demands(refusal, has_floor, partial(announce, request, run), for_speed)
    work = load_workload(request.inputs, request.deployment, run, demands)
    if work.test:
        run.clock.expect("test")
    if not request.plan and work.scorer.criterion.advice and (has_floor or not request.goal.budgets):
        run.progress.warn(work.scorer.criterion.advice)
    return work


def profile_request(request: Request, work: Workload, run: Run) -> Profile:
    goal = request.goal
    space = make_search_space(request.space, work, goal.budgets, goal.minimize)  # first, as a pin may be mistyped
    profile = profile_precision(work, space, run)
    if grows := wants_structure(profile, work, space, goal, run):
        run.clock.expect(*STRUCTURE)
        space = space.grown(work.deployment, goal.is_default)
    work_cuts = find_work_cuts(profile, work, space, run)
    if grows and fewer_positions_suffice(work_cuts.added_to(profile), work, space, goal, run):
        space = space.without_thinning()
    profile = finish_profile(work_cuts.added_to(add_structure(profile, work, space, run)), work, space, run)
    run.folder.write("graph.json", graph_text(profile.graph))  # it is worth having even if the run stops here
    if work.model.exported:
        make_room()  # it takes three copies of the weights
        write_model(work.model, run.folder, EXPORTED, work.model.whole(work.model.original))
    return profile if goal.predictor == "p1" else profile.without_moments()
