"""A run on a JSON graph: one search per method, with every figure a prediction."""

from __future__ import annotations

from pathlib import Path

from graphpress.envs.compression import CompressionEnv, NoPlanFits
from graphpress.errors import BudgetError, InputError
from graphpress.graph.budgets import miss_text, resolve
from graphpress.graph.json_form import read_graph
from graphpress.graph.tables import Tables
from graphpress.pipeline.graph_pins import pinned
from graphpress.pipeline.input_kinds import is_program
from graphpress.pipeline.request import Request
from graphpress.pipeline.result import Outcome
from graphpress.planning.goal import Goal
from graphpress.planning.options import DEFAULT_BUDGETS
from graphpress.planning.searches import Searches
from graphpress.planning.trial import NO_UNIFORM_PLAN, Trial
from graphpress.run.services import Run
from graphpress.search.environments import Environments
from graphpress.util.progress import Progress

CLOSING_S = 2e-4  # for each node: its attention, and its part of the files


def read_tables(request: Request, path: Path) -> Tables:
    tables = Tables(pinned(read_graph(path), request.space.pins))
    if flag := request.flag_that_needs("a model"):
        raise InputError(
            f"{flag} needs a model, and {path} is a JSON graph, on which nothing can be measured. "
            "Leave the flag out, or give the ONNX file as --input."
        )
    return tables


def without_programs(files: list[Path], progress: Progress) -> list[Path]:
    """A folder may hold the inputs of both tasks."""
    graphs = [path for path in files if not is_program(path)]
    if left_out := len(files) - len(graphs):
        progress.note(f"Left out {left_out} dataflow program(s). To take those instead, add --device-topology.")
    return graphs


def environment_within(request: Request, tables: Tables, searches: Environments, path: Path) -> CompressionEnv:
    original = tables.original()
    budgets = resolve(request.goal.budgets or DEFAULT_BUDGETS, original)
    try:
        return searches.environment(tables, budgets)
    except NoPlanFits as error:
        missed = miss_text(Trial("none", 0, tables, budgets, error.closest).costs, budgets, original, "predicted")
        raise BudgetError(f"The budget cannot be met on {path.name}: {missed}.") from None


def run_on_graph(request: Request, searches: Searches, run: Run) -> Outcome:
    with run.clock.stage("read"):
        tables = read_tables(request, request.inputs.input)
    env = environment_within(request, tables, searches, request.inputs.input)
    trials = searches.run(env, env.budgets, 1, 0.9 * run.clock.left_s - 1 - CLOSING_S * len(tables.own))
    if not trials:
        raise BudgetError(NO_UNIFORM_PLAN)
    return Outcome(trials[0], trials, Goal(tables.original(), env.budgets))
