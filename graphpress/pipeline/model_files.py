"""The end of a run on a model: its files, the models of the front, and the figures on test."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphpress.building.temperature import factor_of
from graphpress.deploy.needs import needs_of
from graphpress.graph.budgets import Budget
from graphpress.measure.load_cost import load_cost
from graphpress.metrics.quality import DEAD, Quality
from graphpress.network.external import DATA_SUFFIX, Portable
from graphpress.network.parts import split
from graphpress.pipeline.examples import SHOWN, examples_of
from graphpress.pipeline.plan_file import plan_document
from graphpress.pipeline.request import Request
from graphpress.pipeline.result import FrontModel, Outcome
from graphpress.planning.evaluator import Evaluator
from graphpress.planning.front import search_front
from graphpress.planning.loop import Rounds
from graphpress.planning.predictors import OutputSum
from graphpress.planning.testing import Tester
from graphpress.planning.trial import Trial, overshoot
from graphpress.run.folder import CLOSEST, FRONT, HUB, MODEL, RunFolder
from graphpress.run.services import Run
from graphpress.sources.hub_files import JS_DATA_SUFFIX, MODEL_NAMES, for_transformers_js
from graphpress.util import provenance
from graphpress.workload.model import Model
from graphpress.workload.workload import Workload

NEAR_MISS = 2.0  # a model further out than this is of no use to keep
PHASE_SECONDS = 3.0


def write_model(model: Model, folder: RunFolder, name: str, content: bytes, suffix: str = DATA_SUFFIX) -> Path:
    """An encoder-decoder becomes a folder of that name, without the suffix."""
    if model.generates:
        name = name.removesuffix(".onnx")
        *_, last = (folder.write(f"{name}/{file}", x) for file, x in (model.hub_files | split(content).files).items())
        return last.parent
    if model.spill:
        portable = Portable.of(content, Path(name).name, suffix)
        content = portable.model
        folder.write(name + suffix, portable.weights())
    return folder.write(name, content)


def _write_hub_folder(model: Model, folder: RunFolder, content: bytes) -> None:
    for name, companion in for_transformers_js(model.hub_files, bool(model.spill)).items():
        folder.write(f"{HUB}/{name}", companion)
    if model.generates:
        for name, part in split(content).files.items():
            for copy in (name, name.replace(".onnx", "_quantized.onnx")):  # as MODEL_NAMES are
                folder.write(f"{HUB}/onnx/{copy}", part)
        return
    for name in MODEL_NAMES:
        write_model(model, folder, f"{HUB}/{name}", content, JS_DATA_SUFFIX)


def write_results(request: Request, outcome: Outcome, rounds: Rounds, run: Run) -> Outcome:
    """Returns the outcome with all that result.json says of the model."""
    work, best = rounds.evaluator.work, outcome.best
    content = work.model.whole(rounds.evaluator.model(best))
    outcome = _described(request, outcome, rounds.evaluator, content)
    if miss := outcome.goal.verdict(best):
        outcome = replace(outcome, miss=f"{miss}{_remedies(request, outcome, work, content, run)}.")
    else:
        if work.model.hub_files:
            _write_hub_folder(work.model, run.folder, content)
        if not work.model.generates:
            write_model(work.model, run.folder, MODEL, content)
        outcome = replace(outcome, file=f"{HUB}/" if work.model.generates else MODEL)
        examples_s = work.build_seconds + SHOWN * work.feed_seconds
        if request.command and best.quality and run.clock.allot("closing").left_s >= examples_s:
            outcome = replace(outcome, examples=examples_of(work, content, best.quality.worst))
        if not work.table:
            seconds = run.clock.allot("closing").part("phases").seconds(PHASE_SECONDS)
            outcome = replace(outcome, phases=rounds.evaluator.stopwatches.phase_ms(content, seconds))
        if outcome.int8:
            with run.clock.stage("INT8"):
                outcome = replace(outcome, load=load_cost(*work.model.files_of(content)))
        outcome = _with_front_and_test(request, outcome, rounds, content, run)
    if isinstance(rounds.predictor, OutputSum):
        run.folder.write("p1.npz", rounds.predictor.file_bytes())
    _warn_of_latency(work, outcome, run)
    return outcome


def _plan(request: Request, trial: Trial, budgets: dict[str, Budget], max_drop: float | None) -> dict[str, Any]:
    """It asks for fine-tuning only if its model had it."""
    return plan_document(request if trial.finetuned else request.changed(finetune_epochs=0.0), trial, budgets, max_drop)


def _described(request: Request, outcome: Outcome, evaluator: Evaluator, content: bytes) -> Outcome:
    work, profile, best = evaluator.work, evaluator.profile, outcome.best
    shapes = {name: x.shape for name, x in work.stopwatch.feed.items()}
    return replace(
        outcome,
        plan=_plan(request, best, request.goal.budgets, request.goal.max_drop),
        needs=needs_of(content),
        file_bytes=work.model.size_of(content),
        finetuning=outcome.finetuning if (best.plan == outcome.trials[0].plan).all() else None,
        logit_factor=factor_of(content) if profile.restructures(best.plan) else None,
        device={"name": work.table.device, "threads": work.table.threads} if work.table else None,
        timed_shapes=work.table.input_shapes if work.table else shapes,
        skipped=work.model.skipped + profile.skipped,
        layer_notes={layer.id: layer.note for layer in work.model.layers if layer.note},
        uncompressed=profile.uncompressed,
    )


def _remedies(request: Request, outcome: Outcome, work: Workload, content: bytes, run: Run) -> str:
    """A near miss is kept."""
    text = ""
    if request.space.techniques is None and outcome.best.graph.provenance["techniques"] == ["precision"]:
        text += f", or add {'--techniques all' if work.has_data else '--data'}"
    if overshoot(outcome.best.costs, outcome.goal.budgets) <= NEAR_MISS:
        text += f", or take {write_model(work.model, run.folder, CLOSEST, content)}"
    return text


def _with_front_and_test(request: Request, outcome: Outcome, rounds: Rounds, content: bytes, run: Run) -> Outcome:
    front, test, options = [], None, request.goal
    with run.clock.abandonable():
        wanted = options.pareto and not run.clock.interrupted
        trials = search_front(rounds, outcome.best, options.pareto, options.minimize) if wanted else []
        tester = Tester(rounds.evaluator.work, run, 1 + len(trials))
        for number, trial in enumerate(trials, 1):
            name, other = f"{FRONT}/{number}.onnx", rounds.evaluator.work.model.whole(rounds.evaluator.model(trial))
            name = f"{FRONT}/{write_model(rounds.evaluator.work.model, run.folder, name, other).name}"
            run.folder.write(f"{FRONT}/{number}.json", json.dumps(_plan(request, trial, {}, None), indent=1) + "\n")
            front.append(FrontModel(name, trial, tester.quality(other)))
        test = tester.quality(content)
    if test:
        _warn_of_test(test, options.max_drop, run)
    later = [trial for trial in rounds.trials if trial not in outcome.trials]
    return replace(outcome, trials=outcome.trials + later, test=test, front=front)


def _warn_of_test(test: Quality, max_drop: float | None, run: Run) -> None:
    if max_drop is not None and test.drop.value > max_drop + 1e-9:
        run.progress.warn(
            f"On test the drop is {test.drop.value:.3g}, above --max-drop {max_drop:g}, which held on "
            "validation. More validation samples make the two agree better."
        )
    if test.dead:
        run.progress.warn(f"On test the result is of no use: {DEAD}. Check that validation is like test.")


def _warn_of_latency(work: Workload, outcome: Outcome, run: Run) -> None:
    if outcome.best.timing and not outcome.best.timing.steady:
        run.progress.warn("The machine was too busy to time the result. `graphpress measure` times it again.")
    elif (ratio := outcome.best.costs["latency_ms"] / outcome.goal.original["latency_ms"]) > 1:
        place = f"as predicted for {work.table.device}" if work.table else "on this machine"
        run.progress.warn(
            f"The result is {ratio - 1:.1%} slower than the original, {place}. --max-latency limits that."
        )
    if (target := work.deployment.target) not in (None, provenance.architecture()) and not work.table:
        run.progress.warn(
            f"Latency is that of this machine, not of {target}. --latency-table brings a device's own times."
        )
