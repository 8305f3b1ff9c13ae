"""The content of plan.json and result.json. The closing table and report.html are drawn from the latter."""

from __future__ import annotations

import math
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphpress.envs.feasible_plans import limits_of
from graphpress.envs.integer_program import least_loss
from graphpress.envs.pricing import cheapest_plans
from graphpress.graph.graph import Costs
from graphpress.graph.tables import LOSS
from graphpress.measure.spread import Timing
from graphpress.pipeline import plan_file
from graphpress.pipeline.request import Request
from graphpress.planning.goal import Goal
from graphpress.planning.trial import Trial
from graphpress.util import provenance
from graphpress.util.aggregates import PROVEN, Bound, gap
from graphpress.util.progress import Progress

if TYPE_CHECKING:  # a search on a graph needs no ONNX
    from graphpress.measure.load_cost import LoadCost
    from graphpress.metrics.quality import Quality
    from graphpress.network.layers import Skipped
    from graphpress.pipeline.examples import Example
    from graphpress.planning.int8 import Int8
    from graphpress.planning.steps import Finetuning

RESULT_FORMAT_VERSION = 1
FRONT_PRICES = np.geomspace(1e-3, 1e3, 37)  # as multiples of the plan's loss over its cost
BOUND_SECONDS = {"model": 0.5, "graph": 3.0}
MAX_FRONT_NODES = 2000  # beyond this, the sweep would add seconds to a run


@dataclass(frozen=True)
class FrontModel:
    file: str
    trial: Trial
    test: Quality | None


@dataclass(frozen=True)
class Outcome:
    """How a run ended."""

    best: Trial
    trials: list[Trial]  # best first
    goal: Goal
    finetuning: Finetuning | None = None
    miss: str = ""  # why the run failed; empty if every budget holds
    test: Quality | None = None
    plan: dict[str, Any] | None = None  # the content of plan.json, for a model
    front: list[FrontModel] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    uncompressed: dict[str, Costs] = field(default_factory=dict)  # by node id, where that is not its first option
    layer_notes: dict[str, str] = field(default_factory=dict)  # why a layer cannot compute in int8
    file: str | None = None  # the name of the model in the run's folder; that of a folder ends with a slash
    file_bytes: int | None = None
    needs: dict[str, Any] | None = None  # of a runtime
    device: dict[str, Any] | None = None  # for which latency is predicted
    timed_shapes: dict[str, tuple[int, ...]] | None = None
    logit_factor: float | None = None
    phases: dict[str, dict[str, float]] = field(default_factory=dict)  # of a language model, ms before and after
    int8: Int8 | None = None
    examples: list[Example] = field(default_factory=list)  # for the terminal alone
    load: LoadCost | None = None  # of the result, where it is set beside INT8


def plan_document(request: Request, outcome: Outcome) -> dict[str, Any]:
    return outcome.plan or plan_file.plan_document(request, outcome.best, request.goal.budgets, None)


def result_document(request: Request, outcome: Outcome, folder: Path, progress: Progress) -> dict[str, Any]:
    best, search, clock = outcome.best, request.search, progress.clock
    quality, stated = best.quality, best.graph.provenance.get("loss")
    additive = not search.reward and not request.departs("predictor")
    agent = asdict(search.ppo) | {"model": search.ppo.model and str(search.ppo.model)}
    return {
        "format_version": RESULT_FORMAT_VERSION,
        "command": request.command,
        "input": str(request.inputs.input),
        "folder": str(folder),
        "method": best.method,
        "seed": search.seed,
        "epochs": search.epochs,
        "reward": search.reward,
        "ppo": agent if "ppo" in request.search.methods else None,
        "threads": request.deployment.threads,
        "deployment": plan_file.deployment_document(request.deployment),
        "device": outcome.device,
        "timed_shapes": outcome.timed_shapes,
        "needs": outcome.needs,
        "phases": outcome.phases,
        "finetuning": outcome.finetuning and asdict(outcome.finetuning),
        "logit_factor": outcome.logit_factor,
        "file": outcome.file,
        "file_bytes": outcome.file_bytes,
        "budgets": outcome.goal.budgets,
        "max_drop": outcome.goal.max_drop,
        "miss": outcome.miss or None,
        "warnings": progress.warnings,
        "source": "measured" if best.measured else "predicted",
        "original": outcome.goal.original,
        "costs": best.costs,
        "timing": timing_document(best.timing),
        "load": outcome.load and asdict(outcome.load),
        "int8": outcome.int8 and _int8(outcome.int8),
        "loss_name": quality.loss_name if quality else stated if isinstance(stated, str) else "loss",
        "predicted_loss": best.predicted_loss,
        "predicted_costs": best.predicted_costs,
        "aims": best.search_budgets,
        "bound": _bound(outcome, clock.left_s / 10) if additive else None,
        "attention": _attention(outcome),
        "validation": quality and asdict(quality),
        "test": outcome.test and asdict(outcome.test),
        "techniques": best.graph.provenance.get("techniques"),
        "predictor": _predictor(request, outcome),
        "front": [
            {"file": item.file, **_trial(item.trial, outcome), "test": item.test and asdict(item.test)}
            for item in outcome.front
        ],
        "predicted_front": {} if request.plan else {key: _predicted_front(best, key) for key in best.predicted_costs},
        "layers": _layers(outcome),
        "edges": [[edge.src, edge.dst] for edge in best.graph.edges],
        "skipped": [asdict(item) for item in outcome.skipped],
        "kept": _trial(best, outcome),
        "methods": {method: _best_of(method, outcome) for method in request.search.methods},
        "trials": [_trial(trial, outcome) for trial in sorted(outcome.trials, key=lambda trial: trial.round)],
        "seconds": {"total": clock.elapsed_s, **clock.stage_seconds},
        "reused": progress.reused,
        "interrupted": clock.interrupted,
        "peak_memory_bytes": provenance.peak_memory_bytes(),
        "commit": provenance.commit(),
        "versions": provenance.versions(),
        "machine": provenance.machine(),
    }


def timing_document(timing: Timing | None) -> dict[str, Any] | None:
    if not timing:
        return None
    return {"spread": timing.spread if math.isfinite(timing.spread) else None, "steady": timing.steady}


def _int8(int8: Int8) -> dict[str, Any]:
    quality = int8.measured.quality
    return {
        "recipe": int8.recipe,
        "reduce_range": int8.reduce_range,
        "costs": int8.measured.costs,
        "timing": timing_document(int8.measured.timing),
        "load": int8.load and asdict(int8.load),
        "validation": quality and asdict(quality),
    }


def _predicted_front(best: Trial, cost: str) -> list[list[float]]:
    """Pairs of cost and loss, cheapest first, from a sweep of the price of that cost alone."""
    tables = best.tables
    if len(tables.counts) > MAX_FRONT_NODES or not best.predicted_costs[cost]:
        return []
    weights = np.zeros((len(FRONT_PRICES), len(tables.fixed)))
    scale = abs(best.predicted_loss) or max(float(table[:, LOSS].mean()) for table in tables.own)
    column = tables.columns[cost]
    weights[:, LOSS], weights[:, column] = 1, FRONT_PRICES * scale / max(best.predicted_costs[cost], 1e-30)
    points = np.unique(tables.totals(cheapest_plans(tables, weights))[:, [column, LOSS]], axis=0)
    front: list[list[float]] = points[points[:, 1] <= np.minimum.accumulate(points[:, 1])].tolist()
    return front if len(front) > 1 else []


def _bound(outcome: Outcome, spare_s: float) -> dict[str, Any] | None:
    """On the loss, within the aims of the plan's search. With widths, a quick bound says next to nothing."""
    best, tables = outcome.best, outcome.best.tables
    loss, bound = float(tables.totals(best.plan)[LOSS]), None
    # On a model, a round may have searched only some of the options, so what `exact` proved there does not carry over.
    if not best.measured and (proven := [x.bound for x in outcome.trials if x.bound is not None]):
        bound = Bound(proven[0], bool(gap(loss, proven[0]) <= PROVEN))
    elif best.evaluations and not tables.widths and len(tables.counts) <= MAX_FRONT_NODES:
        seconds = min(BOUND_SECONDS["model" if best.measured else "graph"], spare_s)
        bound = least_loss(tables, limits_of(tables, best.search_budgets), seconds, abs(loss) or 1)
    if not bound:
        return None
    share = float(gap(loss, least := min(bound.value, loss)))  # the solver stops a little short
    return {"value": least, "reached": bound.reached, "gap": share if math.isfinite(share) else None}


def _attention(outcome: Outcome) -> dict[str, Any] | None:
    """Of an agent that searched the result's graph. A tie stands at its first node."""
    best = outcome.best
    if not (trial := next((x for x in (best, *outcome.trials) if x.attention and x.round == best.round), None)):
        return None
    firsts = [group.members[0] for group in trial.tables.groups]
    return {"method": trial.method, "edges": [[firsts[a], firsts[b], share] for a, b, share in trial.attention]}


def _predictor(request: Request, outcome: Outcome) -> dict[str, Any]:
    """Each plan was predicted before it was measured, so these are errors on plans that the predictor had not seen."""
    fresh = {t.plan.tobytes(): t for t in sorted(outcome.trials, key=lambda t: -t.round) if t.measured}.values()
    errors = {
        "loss": [t.predicted_loss / t.loss for t in fresh if t.quality and t.loss and request.goal.predictor != "none"],
        "latency_ms": [t.predicted_costs["latency_ms"] / t.costs["latency_ms"] for t in fresh if not outcome.device],
    }
    medians = {key: statistics.median(abs(ratio - 1) for ratio in ratios) for key, ratios in errors.items() if ratios}
    return {"name": request.goal.predictor, "plans": len(fresh), "median_relative_error": medians}


def _layers(outcome: Outcome) -> list[dict[str, Any]]:
    rows = []
    graph, plan = outcome.best.graph, outcome.best.tables.untied(outcome.best.plan).tolist()
    for index, (node, choice) in enumerate(zip(graph.nodes, plan, strict=True)):
        option = node.options[choice]
        head = {"id": node.id, "op": node.op, "shape": node.shape, "setting": option.name}
        predicted = {"loss": option.loss * graph.factor(index, plan, "loss"), **graph.costs_of(index, plan)}
        rows.append(
            head
            | {
                "original": outcome.uncompressed.get(node.id, node.options[0].costs),
                "predicted": predicted,
                "keep": option.keep,
                "outputs_kept": graph.multipliers(index, plan)["outputs"],
                "note": outcome.layer_notes.get(node.id),
            }
        )
    return rows


def _curve(trial: Trial) -> list[list[float]]:
    return [list(step) for step in trial.curve if all(map(math.isfinite, step))]


def _trial(trial: Trial, outcome: Outcome) -> dict[str, Any]:
    quality = trial.quality
    figures = {"loss": quality and quality.loss.value, "drop": quality and quality.drop.value}
    return {
        "method": trial.method,
        "round": trial.round,
        "evaluations": trial.evaluations,
        "seconds": trial.seconds,
        "predicted": {"loss": trial.predicted_loss, **trial.predicted_costs},
        "measured": trial.measured and {**figures, **trial.costs},
        "aims": trial.search_budgets,
        "curve": _curve(trial),
        "means": [list(step) for step in trial.means],
        "fits": not outcome.goal.verdict(trial),
    }


def _best_of(method: str, outcome: Outcome) -> dict[str, Any] | None:
    """The method's entry in the comparison: the kept plan if it is its own, else its first in the run's ranking."""
    trial = next((trial for trial in (outcome.best, *outcome.trials) if trial.method == method), None)
    return _trial(trial, outcome) if trial else None
