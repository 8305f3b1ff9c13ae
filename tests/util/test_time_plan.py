import json

import pytest

from graphpress.gradients.backward import Backward
from graphpress.measure.timing import Stopwatch
from graphpress.util.clock import Clock
from graphpress.util.time_plan import OPTIONAL, WEIGHTS
from tests.support.commands import compress, run


def test_without_a_limit_a_stage_does_all_that_it_wants():
    allowance = (clock := Clock()).allot("statistics")
    assert (allowance.count(1e6, 500, 1), allowance.part("search").seconds(1e6)) == (500, 1e6)
    assert list(allowance.within(range(5))) == list(range(5))
    assert not clock.cuts


def test_stages_that_use_up_their_allowances_end_at_the_limit():
    clock = Clock(1000)
    clock.expect(*OPTIONAL)
    for stage, weight in WEIGHTS.items():
        seconds = clock.allot(stage).left_s
        assert seconds == pytest.approx(1000 * weight / sum(WEIGHTS.values()), rel=0.05)
        clock.limit_s -= seconds
    assert clock.left_s < 1


def test_time_is_kept_only_for_the_optional_stages_that_a_run_expects():
    clock = Clock(1000)
    before = clock.allot("rounds").left_s
    clock.expect("finetuning")
    assert clock.allot("rounds").left_s < before / 2


def test_when_the_time_is_up_the_least_is_still_done():
    allowance = (clock := Clock(1e-9)).allot("reference")
    assert list(allowance.within(range(9), least=3)) == [0, 1, 2]
    assert allowance.count(1, 9, 2) == 2
    assert clock.cuts == 2


def test_after_a_slow_start_cheap_work_is_still_done_in_full(monkeypatch):
    monkeypatch.setattr(Clock, "elapsed_s", 25.0)
    allowance = Clock(20).allot("statistics")
    assert (allowance.count(1e-4, 500, 16), allowance.count(1.0, 500, 16)) == (500, 16)


def test_a_limit_that_no_model_fits_still_gives_one(cnn_files, tmp_path):
    assert compress(cnn_files, tmp_path / "run", "--max-size", 0.3, "--time-limit", 0.001)[0] == 0


@pytest.mark.slow
def test_a_run_starts_with_its_goal_and_ends_its_search_when_plans_stop_gaining(cnn_files, tmp_path, capsys):
    flags = "--input", cnn_files[0], "--data", cnn_files[1], "--max-size", 0.3
    _, result = run("train", tmp_path / "free", *flags)
    assert "Goal: the least loss within --max-size 0.3. The run should take about" in capsys.readouterr().err
    assert 400 <= result["kept"]["evaluations"] < 2000
    _, result = run("train", tmp_path / "stated", *flags, "--epochs", 900, "--quiet")
    assert result["kept"]["evaluations"] == 900


def test_with_no_time_the_kernels_are_timed_by_their_traces_alone(cnn_files, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Stopwatch, "latency_ms", lambda *_: pytest.fail("a kernel's model was timed in pairs"))
    code, _ = compress(cnn_files, tmp_path / "run", "--max-size", 0.3, "--time-limit", 0.001)
    graph = json.loads((tmp_path / "run/graph.json").read_text())
    assert code == 0
    assert all(option["latency_ms"] > 0 for option in graph["nodes"][0]["options"])
    assert graph["provenance"]["calibration_samples"] < 16


def test_with_no_time_for_one_backward_pass_none_is_begun(cnn_files, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(Backward, "passes", lambda *_: pytest.fail("a pass was begun"))
    code, result = compress(cnn_files, tmp_path / "run", "--max-size", 0.3, "--time-limit", 0.001)
    assert code == 0
    assert any("equally sensitive" in warning for warning in result["warnings"])
