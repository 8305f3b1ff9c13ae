"""A run on a model: profile, play rounds, then check and write the best model."""

from __future__ import annotations

import json
from contextlib import closing
from dataclasses import replace

import numpy as np

from graphpress.errors import BudgetError, InputError
from graphpress.graph.budgets import miss_text, resolve
from graphpress.graph.graph import Costs
from graphpress.graph.json_form import graph_text
from graphpress.measure.quality import Answer, Quality
from graphpress.measure.runtime import open_session
from graphpress.network.layers import Skipped
from graphpress.pipeline.bench import Bench
from graphpress.pipeline.front import play_front
from graphpress.pipeline.plan_file import check_architecture, plan_document
from graphpress.pipeline.predictors import OutputSum
from graphpress.pipeline.profiling import make_profile
from graphpress.pipeline.request import Request
from graphpress.pipeline.rounds import Rounds
from graphpress.pipeline.searches import Searches
from graphpress.pipeline.trial import NO_UNIFORM_PLAN, FrontModel, Outcome, Trial, overshoot
from graphpress.pipeline.within_budgets import play_within_budgets, rank, with_noise
from graphpress.pipeline.within_drop import joint_cost, play_within_drop
from graphpress.pipeline.workload import MIN_SAMPLES, Workload, load_workload
from graphpress.util.progress import Progress
from graphpress.util.run_folder import FRONT, RunFolder

DEFAULT_DROP = 1.0
NEAR_MISS = 2.0  # a model further out than this is of no use to keep
TEST_TIME = 0.15  # share of the time left after profiling
LAST_CHECKS = 3


def run_on_model(request: Request, folder: RunFolder, searches: Searches, progress: Progress) -> Outcome:
    work = load_workload(request, progress)
    if request.plan:
        check_architecture(request, work.network, work.layers)
    elif not request.budgets and request.max_drop is None:
        request = replace(request, max_drop=DEFAULT_DROP)
    profile, findings = make_profile(request, work, progress)
    folder.write("graph.json", graph_text(profile.graph))  # the profile is worth having even if the run stops here
    with closing(Bench(work, profile, findings.fitting, progress)) as bench:
        rounds = Rounds(
            bench, searches, progress, OutputSum(bench, findings) if request.predictor == "p1" else request.predictor
        )
        outcome = _search_and_write(request, rounds, folder, progress)
    if isinstance(rounds.predictor, OutputSum):
        folder.write("p1.npz", rounds.predictor.file_bytes())
    if outcome.best.costs["latency_ms"] > 1.05 * outcome.original["latency_ms"]:
        progress.warn("The result is slower than the original on this machine. --max-latency 1 forbids that.")
    notes = {layer.id: layer.note for layer in work.layers if layer.note}
    pruning = "pruning" in profile.graph.provenance["techniques"]
    frozen = [
        Skipped(w.id, 0, f"not pruned: {w.frozen}") for w in (work.coupling.widths if pruning else ()) if w.frozen
    ]
    return replace(outcome, skipped=work.skipped + frozen, layer_notes=notes, uncompressed=profile.uncompressed)


def _search_and_write(request: Request, rounds: Rounds, folder: RunFolder, progress: Progress) -> Outcome:
    bench, clock, work = rounds.bench, progress.clock, rounds.bench.work
    original = bench.profile.graph.original
    budgets, tester = resolve(request.budgets, original), _Tester(work, progress, 2 + request.pareto)
    closing_s = tester.seconds + 1 + min(10 + work.size_bytes / 3e7, 0.06 * clock.left_s)
    rounds.reserve_s = closing_s + (0.5 * min(clock.left_s - closing_s, 1e9) if request.pareto else 0)
    ranking = _play(request, rounds, budgets, progress)
    with progress.stage("check", 1, "file", "last check") as bar:
        best, model = _last_check(bench, ranking, budgets)
        bar.update()
    outcome = Outcome(
        best, ranking, original, budgets, request.max_drop, _miss(best, budgets, request.max_drop, original)
    )
    outcome = replace(outcome, plan=plan_document(request, best, request.budgets, request.max_drop))
    if outcome.miss:
        kept = overshoot(best.costs, budgets) <= NEAR_MISS and folder.write("closest.onnx", model)
        untried = request.techniques is None and bench.profile.graph.provenance["techniques"] == ["precision"]
        remedies = ", or add --techniques all" * untried + (f", or take {kept}" if kept else "")
        return replace(outcome, miss=f"{outcome.miss}{remedies}.")
    folder.write("model.onnx", model)
    rounds.reserve_s = closing_s
    front = []
    for number, trial in enumerate(
        play_front(rounds, best, request.pareto, request.minimize) if request.pareto else (), 1
    ):
        folder.write(name := f"{FRONT}/{number}.onnx", content := bench.build(trial.plan))
        folder.write(f"{FRONT}/{number}.json", json.dumps(plan_document(request, trial, {}, None), indent=1) + "\n")
        front.append(FrontModel(name, trial, tester.quality(content)))
    test = tester.quality(model)
    if test and request.max_drop is not None and test.drop.value > request.max_drop + 1e-9:
        progress.warn(
            f"On test the drop is {test.drop.value:.3g}, above --max-drop {request.max_drop:g}, which held on "
            "validation. More validation samples make the two agree better."
        )
    return replace(outcome, trials=ranking + [t for t in rounds.trials if t not in ranking], test=test, front=front)


def _play(request: Request, rounds: Rounds, budgets: Costs, progress: Progress) -> list[Trial]:
    """The trials, best first."""
    first = Trial("replay" if request.plan else "none", 0, rounds.tables, budgets, np.zeros_like(rounds.tables.counts))
    if request.plan:
        return [rounds.measure(first)]
    if budgets:
        play_within_budgets(rounds, budgets)
        if not rounds.trials:
            raise BudgetError(NO_UNIFORM_PLAN)
        return rank(rounds.trials, budgets, request.max_drop)
    assert request.max_drop is not None
    ceiling = joint_cost(rounds.bench.profile.graph.original, request.minimize)
    accepted = play_within_drop(rounds, request.max_drop, request.minimize)
    accepted = [trial for trial in accepted if joint_cost(trial.costs, request.minimize) < ceiling]
    if not accepted:
        forced = request.prune_range[0] or any(pin.setting for pin in request.pins)
        result = "changes only what the flags force" if forced else "is the original"
        progress.warn(f"No cheaper model held --max-drop {request.max_drop:g} on validation, so the result {result}.")
        accepted = [rounds.measure(first)]
    return accepted + sorted((trial for trial in rounds.trials if trial not in accepted), key=lambda trial: trial.loss)


def _last_check(bench: Bench, ranking: list[Trial], budgets: Costs) -> tuple[Trial, bytes]:
    """Latency is measured afresh on the bytes to be written, since a plan may have won on a lucky timing."""
    checked, allowed = [], with_noise(budgets)
    for trial in ranking[:LAST_CHECKS]:
        assert trial.measured
        model = bench.build(trial.plan)
        checked.append((replace(trial, measured=bench.timed_again(model, trial.measured)), model))
        if overshoot(checked[-1][0].costs, allowed) <= 1 or overshoot(trial.costs, allowed) > 1:
            break
    return min(checked, key=lambda pair: overshoot(pair[0].costs, allowed))


def _miss(best: Trial, budgets: Costs, max_drop: float | None, original: Costs) -> str:
    assert best.measured
    if overshoot(best.costs, with_noise(budgets)) > 1:
        return f"The budget cannot be met: {miss_text(best.costs, budgets, original, 'measured')}"
    quality = best.measured.quality
    if max_drop is not None and quality.drop.value > max_drop + 1e-9:
        return (
            f"--max-drop {max_drop:g} cannot be met within the other limits: the best plan's drop is "
            f"{quality.drop.value:.3g} ({quality.drop_name}, measured on validation). Raise one of the budgets"
        )
    return ""


class _Tester:
    """The test split is read only after every choice has been made, and once per model."""

    def __init__(self, work: Workload, progress: Progress, passes: int) -> None:
        self._work, self._progress, self._split, self.seconds = work, progress, work.test, 0.0
        self._originals: list[Answer] = []
        self._known: dict[bytes, Quality] = {}
        if work.test:
            feeds = progress.clock.affordable(
                TEST_TIME, passes * work.feed_seconds, len(work.test.samples), work.test.samples.feeds_for(MIN_SAMPLES)
            )
            self._split, self.seconds = work.test.first(feeds), feeds * passes * work.feed_seconds
            if feeds < len(work.test.samples):
                progress.warn(f"The time limit left room for only {len(self._split.samples.rows)} test samples.")

    def quality(self, model: bytes) -> Quality | None:
        work, split = self._work, self._split
        if split and model not in self._known:
            try:
                self._originals = self._originals or split.answers(
                    work.session, self._progress, "test", "original on test"
                )
            except InputError as error:  # too late to refuse the run, and no reason to lose its model
                self._progress.warn(f"{error} Quality is reported from validation.")
                self._split = None
                return None
            answers = split.answers(open_session(model), self._progress, "test", "result on test")
            self._known[model] = work.metric.compare(
                self._originals, answers, split.samples.row_labels, len(split.samples.rows)
            )
        return self._known.get(model)
