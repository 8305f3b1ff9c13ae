"""A run on a model: profile, play rounds, then check and write the best model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from graphpress.errors import BudgetError
from graphpress.graph.budgets import miss_text, resolve
from graphpress.graph.graph import Costs
from graphpress.graph.json_form import graph_text
from graphpress.measure.quality import Quality
from graphpress.measure.runtime import open_session
from graphpress.pipeline.profile import make_profile
from graphpress.pipeline.request import Request
from graphpress.pipeline.rounds import Rounds
from graphpress.pipeline.searches import Searches
from graphpress.pipeline.trial import NO_UNIFORM_PLAN, Measurement, Outcome, Trial, overshoot
from graphpress.pipeline.within_budgets import play_within_budgets, rank, with_noise
from graphpress.pipeline.within_drop import joint_cost, play_within_drop
from graphpress.pipeline.workload import Workload, load_workload
from graphpress.util.progress import Progress
from graphpress.util.run_folder import RunFolder

DEFAULT_DROP = 1.0
NEAR_MISS = 2.0  # a model further out than this is of no use to keep
TEST_TIME = 0.15  # share of the time left after profiling
LAST_CHECKS = 3


def run_on_model(request: Request, folder: RunFolder, searches: Searches, progress: Progress) -> Outcome:
    work = load_workload(request, progress)
    profile = make_profile(work, progress)
    original, clock = profile.graph.original, progress.clock
    graph = replace(profile.graph, provenance={"model": request.input.name, **profile.graph.provenance})
    folder.write("graph.json", graph_text(graph))  # the profile is worth having even if the run stops here

    test_feeds = clock.affordable(TEST_TIME, 2 * work.feed_seconds, len(work.test.samples), 32) if work.test else 0
    reserve_s = 2 * test_feeds * work.feed_seconds + 1 + min(12 + work.size_bytes / 3e7, 0.08 * clock.left_s)
    rounds = Rounds(work, replace(profile, graph=graph), searches, progress, reserve_s)
    budgets, max_drop = resolve(request.budgets, original), request.max_drop
    if budgets:
        play_within_budgets(rounds, budgets)
        candidates = ranking = rank(rounds.trials, budgets, max_drop)
        if not candidates:
            raise BudgetError(NO_UNIFORM_PLAN)
    else:
        max_drop = DEFAULT_DROP if max_drop is None else max_drop
        accepted = play_within_drop(rounds, max_drop, request.minimize)
        ranking = accepted + sorted((t for t in rounds.trials if t not in accepted), key=lambda trial: trial.loss)
        candidates = [
            t for t in accepted if joint_cost(t.costs, request.minimize) < joint_cost(original, request.minimize)
        ]
        candidates = candidates[:1] or [_unchanged(rounds, max_drop, progress)]

    with progress.stage("check", 1, "file", "last check") as bar:
        best, model = _last_check(rounds, candidates, budgets)
        bar.update()
    miss = _miss(best, budgets, max_drop, original)
    test = None if miss or not work.test else _on_test(work, model, test_feeds, max_drop, progress)
    if not miss:
        folder.write("model.onnx", model)
    elif overshoot(best.costs, budgets) <= NEAR_MISS:
        miss += f", or take {folder.write('closest.onnx', model)}"
    if best.costs["latency_ms"] > 1.05 * original["latency_ms"]:
        progress.warn("The result is slower than the original on this machine. --max-latency 1 forbids that.")
    layer_notes = {layer.id: layer.note for layer in work.layers if layer.note}
    return Outcome(best, ranking, original, budgets, max_drop, miss and miss + ".", test, work.skipped, layer_notes)


def _unchanged(rounds: Rounds, max_drop: float, progress: Progress) -> Trial:
    progress.warn(f"No cheaper model held --max-drop {max_drop:g} on validation, so model.onnx is the original.")
    work, samples = rounds.work, rounds.work.validation.samples
    quality = work.metric.compare(
        work.validation_answers, work.validation_answers, samples.row_labels, len(samples.rows)
    )
    plan, measured = np.zeros(len(work.layers), np.int64), Measurement(rounds.profile.graph.original, quality)
    return Trial("none", 0, rounds.tables, {}, plan, measured=measured)


def _last_check(rounds: Rounds, candidates: list[Trial], budgets: Costs) -> tuple[Trial, bytes]:
    """Costs are measured afresh on the bytes to be written, since a plan may have won on a lucky timing."""
    checked = []
    for trial in candidates[:LAST_CHECKS]:
        assert trial.measured
        model = rounds.build(trial.plan)
        checked.append((replace(trial, measured=replace(trial.measured, costs=rounds.costs_of(model, 2))), model))
        if overshoot(checked[-1][0].costs, with_noise(budgets)) <= 1 or overshoot(trial.costs, with_noise(budgets)) > 1:
            break
    return min(checked, key=lambda pair: overshoot(pair[0].costs, with_noise(budgets)))


def _miss(best: Trial, budgets: Costs, max_drop: float | None, original: Costs) -> str:
    assert best.measured
    if overshoot(best.costs, with_noise(budgets)) > 1:
        return f"The budget cannot be met: {miss_text(best.costs, budgets, original, 'measured')}"
    quality = best.measured.quality
    if max_drop is not None and quality.drop.value > max_drop + 1e-9:
        return (
            f"--max-drop {max_drop:g} cannot be met within the other budgets: the best plan's drop is "
            f"{quality.drop.value:.3g} ({quality.drop_name}, measured on validation). Raise one of the budgets"
        )
    return ""


def _on_test(work: Workload, model: bytes, feeds: int, max_drop: float | None, progress: Progress) -> Quality:
    """Called once, after every choice has been made."""
    assert work.test
    test = work.test.first(feeds)
    if feeds < len(work.test.samples):
        progress.warn(f"The time limit left room for {len(test.samples.rows)} of the test samples only.")
    before = test.answers(work.session, progress, "test", "original on test")
    after = test.answers(open_session(model), progress, "test", "result on test")
    quality = work.metric.compare(before, after, test.samples.row_labels, len(test.samples.rows))
    if max_drop is not None and quality.drop.value > max_drop + 1e-9:
        progress.warn(
            f"On test the drop is {quality.drop.value:.3g}, above --max-drop {max_drop:g}, which held on validation. "
            "More validation samples make the two agree better."
        )
    return quality
