"""The content of plan.json and result.json. The closing table and report.html are drawn from the latter."""

from __future__ import annotations

import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Any

from graphpress.pipeline import plan_file
from graphpress.pipeline.request import Request
from graphpress.pipeline.trial import Outcome, Trial, overshoot
from graphpress.util import provenance
from graphpress.util.progress import Progress

RESULT_FORMAT_VERSION = 1


def plan_document(request: Request, outcome: Outcome) -> dict[str, Any]:
    return outcome.plan or plan_file.plan_document(request, outcome.best, request.budgets, None)


def result_document(request: Request, outcome: Outcome, folder: Path, progress: Progress) -> dict[str, Any]:
    best, search, clock = outcome.best, request.search, progress.clock
    agent = asdict(search.ppo) | {"model": search.ppo.model and str(search.ppo.model)}
    return {
        "format_version": RESULT_FORMAT_VERSION,
        "command": request.command,
        "input": str(request.input),
        "folder": str(folder),
        "method": best.method,
        "seed": search.seed,
        "epochs": search.epochs,
        "ppo": agent if "ppo" in request.search.methods else None,
        "threads": request.threads,
        "budgets": outcome.budgets,
        "max_drop": outcome.max_drop,
        "miss": outcome.miss or None,
        "warnings": progress.warnings,
        "source": "measured" if best.measured else "predicted",
        "original": outcome.original,
        "costs": best.costs,
        "predicted_loss": best.predicted_loss,
        "aims": best.aims,
        "validation": best.quality and asdict(best.quality),
        "test": outcome.test and asdict(outcome.test),
        "techniques": best.graph.provenance.get("techniques"),
        "predictor": _predictor(request, outcome),
        "front": [
            {"file": item.file, **_trial(item.trial, outcome), "test": item.test and asdict(item.test)}
            for item in outcome.front
        ],
        "layers": _layers(outcome),
        "skipped": [asdict(item) for item in outcome.skipped],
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


def _predictor(request: Request, outcome: Outcome) -> dict[str, Any]:
    """Each plan was predicted before it was measured, so these are errors on plans that the predictor had not seen."""
    fresh = {
        t.plan.tobytes(): t for t in sorted(outcome.trials, key=lambda t: -t.round) if t.quality and t.loss
    }.values()
    errors = {
        "loss": [t.predicted_loss / t.loss for t in fresh if request.predictor != "none"],
        "latency_ms": [t.predicted_costs["latency_ms"] / t.costs["latency_ms"] for t in fresh],
    }
    medians = {key: statistics.median(abs(ratio - 1) for ratio in ratios) for key, ratios in errors.items() if ratios}
    return {"name": request.predictor, "plans": len(fresh), "median_relative_error": medians}


def _layers(outcome: Outcome) -> list[dict[str, Any]]:
    rows = []
    graph, plan = outcome.best.graph, outcome.best.plan.tolist()
    for index, (node, choice) in enumerate(zip(graph.nodes, plan, strict=True)):
        option = node.options[choice]
        head = {"id": node.id, "op": node.op, "shape": node.shape, "setting": option.name}
        predicted = {"loss": option.loss, **graph.costs_of(index, plan)}
        rows.append(
            head
            | {
                "original": outcome.uncompressed.get(node.id, node.options[0].costs),
                "predicted": predicted,
                "note": outcome.layer_notes.get(node.id),
            }
        )
    return rows


def _fits(trial: Trial, outcome: Outcome) -> bool:
    return overshoot(trial.costs, outcome.budgets) <= 1 + 1e-9 and trial.holds(outcome.max_drop)


def _trial(trial: Trial, outcome: Outcome) -> dict[str, Any]:
    measured = trial.measured and {
        "loss": trial.loss,
        "drop": trial.quality and trial.quality.drop.value,
        **trial.costs,
    }
    return {
        "method": trial.method,
        "round": trial.round,
        "evaluations": trial.evaluations,
        "seconds": trial.seconds,
        "predicted": {"loss": trial.predicted_loss, **trial.predicted_costs},
        "measured": measured,
        "fits": _fits(trial, outcome),
    }


def _best_of(method: str, outcome: Outcome) -> dict[str, Any] | None:
    """The method's entry in the comparison: the kept plan if it is its own, else its first in the run's ranking."""
    trial = next((trial for trial in (outcome.best, *outcome.trials) if trial.method == method), None)
    if trial is None:
        return None
    return _trial(trial, outcome) | ({"fits": not outcome.miss} if trial is outcome.best else {})
