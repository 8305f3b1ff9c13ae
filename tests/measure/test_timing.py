import math
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.measure import timing
from graphpress.measure.runtime import Runtime
from graphpress.measure.spread import Timing, margin
from graphpress.planning.evaluator import Evaluator
from graphpress.planning.goal import Goal
from graphpress.planning.steps import last_checks
from graphpress.planning.trial import Measurement, Trial
from graphpress.report.summary import summary_text
from graphpress.util.clock import Clock
from graphpress.util.progress import Progress
from tests.support.commands import compress
from tests.support.problems import residual_cnn

GOAL = Goal({"latency_ms": 20.0}, {"latency_ms": 10.0})


def timed(found):
    tables = Tables(Graph((Node("n", "Conv", (Option("only", 0, {"latency_ms": 9}),)),), ()))
    return Trial("ppo", 1, tables, {}, np.zeros(1, int), measured=Measurement({"latency_ms": found.ms}, None, found))


@pytest.mark.skipif(not timing._cpu_time_is_fine(), reason="needs a fine CPU clock")
def test_time_in_which_a_model_waits_for_the_core_does_not_count():
    waiting = SimpleNamespace(run=lambda *_: time.sleep(0.02))
    assert timing.Stopwatch(waiting, {}).original_ms < 10


def test_the_spread_covers_the_true_median_in_most_timings():
    rng = np.random.default_rng(0)
    found = [timing._timing_of(list(rng.normal(2, 0.2, 30))) for _ in range(200)]
    assert 0.88 < np.mean([abs(x.ms - 2) < x.spread * x.ms for x in found]) < 0.99


def test_the_margin_grows_with_the_spread():
    assert margin(0) == pytest.approx(1.03)
    assert margin(0.04) == pytest.approx(1.05)
    assert margin(math.inf) < 1.2


@pytest.mark.parametrize(
    ("found", "words"),
    [
        (Timing(9, 0.02), ""),
        (Timing(5, 0.3), ""),
        (Timing(9, 0.3), "cannot be checked"),
        (Timing(1, math.inf, busy=True), "cannot be checked"),
        (Timing(12, 0.02, busy=True), "not busy"),
    ],
)
def test_a_budget_holds_only_on_a_timing_that_settles_it(found, words):
    verdict = GOAL.verdict(timed(found))
    assert words in verdict
    assert bool(verdict) == bool(words) == ("busy" in verdict)


@pytest.mark.parametrize(("checks", "kept_ms"), [([9.8], 9.8), ([14, 9.7, 9.9], 9.9), ([14, 9.7, 13], 13)])
def test_one_noisy_check_does_not_fail_a_run(checks, kept_ms):
    evaluator = SimpleNamespace(timed_again=lambda trial, seconds, number: Timing(checks[number]))
    run = SimpleNamespace(clock=(clock := Clock()), progress=Progress(clock, quiet=True))
    (checked,) = last_checks([timed(Timing(9.5))], GOAL, evaluator, run)
    assert checked.costs["latency_ms"] == kept_ms


@pytest.mark.slow
def test_a_plan_that_fitted_by_a_lucky_timing_is_followed_by_another_round(cnn_files, tmp_path, monkeypatch):
    lucky = set()

    def timed_again(evaluator, trial, *_):
        if not lucky:
            lucky.update(evaluator.measured)
        return Timing(evaluator.work.original_ms * (2.2 if trial.plan.tobytes() in lucky else 1.9))

    monkeypatch.setattr(Evaluator, "_timing", lambda evaluator, *_: Timing(1.9 * evaluator.work.original_ms))
    monkeypatch.setattr(Evaluator, "timed_again", timed_again)
    code, result = compress(cnn_files, tmp_path, "--max-latency", 2, "--max-size", 0.2, "--techniques", "all")
    assert code == 0
    assert result["costs"]["latency_ms"] == pytest.approx(1.9 * result["original"]["latency_ms"])


@pytest.mark.slow
def test_several_threads_on_a_busy_machine_are_never_reported_as_measured(cnn_files, tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "IDLE_SHARE", 2)  # no thread runs for that much of the time
    monkeypatch.setattr(timing, "LOAD_SECONDS", 0.001)
    net, runtime = residual_cnn(), replace(Runtime(), threads=2)
    model = net.model.SerializeToString()
    assert not timing.Stopwatch(runtime.open(model), net.feeds[0], runtime).timing(model, 0.01).steady
    code, result = compress(cnn_files, tmp_path / "free", "--max-size", 0.3, "--threads", 2)
    headline = summary_text(result).strip().splitlines()[0]
    assert (code, result["timing"]) == (0, {"spread": None, "steady": False})
    assert "busy" in headline
    assert "faster" not in headline
    assert "slower" not in headline
    code, result = compress(cnn_files, tmp_path / "limited", "--max-size", 0.3, "--max-latency", 2, "--threads", 2)
    assert code == 3
    assert "busy" in result["miss"]
