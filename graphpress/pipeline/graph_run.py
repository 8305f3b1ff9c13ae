"""A run on a JSON graph: one search per method, with every figure a prediction."""

from __future__ import annotations

from graphpress.envs.compression import NoPlanFits
from graphpress.errors import BudgetError, InputError
from graphpress.graph.budgets import Budget, miss_text, resolve
from graphpress.graph.json_form import read_graph
from graphpress.graph.tables import Tables
from graphpress.pipeline.request import Request
from graphpress.pipeline.searches import Searches
from graphpress.pipeline.trial import NO_UNIFORM_PLAN, Outcome, Trial
from graphpress.util.progress import Progress

DEFAULT_BUDGETS = {"bytes": Budget(0.25, relative=True)}


def run_on_graph(request: Request, searches: Searches, progress: Progress) -> Outcome:
    with progress.clock.stage("read"):
        tables = Tables(read_graph(request.input))
    given = {"--data": request.data, "--val": request.val, "--test": request.test, "--max-drop": request.max_drop}
    given |= {"--threads": request.threads if request.threads > 1 else None}
    if flags := [flag for flag, value in given.items() if value is not None] + ["--minimize"] * (
        len(request.minimize) == 1
    ):
        raise InputError(
            f"{flags[0]} needs a model, and {request.input} is a JSON graph, on which nothing can be measured. "
            "Leave the flag out, or give the ONNX file as --input."
        )
    original = tables.original()
    budgets = resolve(request.budgets or DEFAULT_BUDGETS, original)
    try:
        env = searches.environment(tables, budgets)
    except NoPlanFits as error:
        closest = Trial("none", 0, tables, budgets, error.closest).costs
        raise BudgetError(f"The budget cannot be met: {miss_text(closest, budgets, original, 'predicted')}.") from None
    trials = searches.run(env, budgets, 1, 0.9 * progress.clock.left_s - 1)
    if not trials:
        raise BudgetError(NO_UNIFORM_PLAN)
    trials.sort(key=lambda trial: trial.loss)
    return Outcome(trials[0], trials, original, budgets)
