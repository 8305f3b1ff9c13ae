"""The cache, and runs that are killed, interrupted or out of disk."""

import errno
import json
import multiprocessing
import signal
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from graphpress.cli.flags import stated_options
from graphpress.cli.main import main
from graphpress.cli.resuming import unfinished_run
from graphpress.errors import InputError
from graphpress.pipeline.request import make_request
from graphpress.run import folder as run_folder
from graphpress.store.cache_folder import entries
from graphpress.store.step_cache import StepCache
from graphpress.util.clock import Clock
from graphpress.util.progress import Progress
from tests.support.commands import compress
from tests.support.doomed import run_until
from tests.support.problems import residual_cnn

PROFILE = ["reference", "statistics", "rounding", "sensitivity", "costs"]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a fork server")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/graphpress"


def doomed(words, label, number, log):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["graphpress.pipeline.compress", "graphpress.pipeline.dispatch", "torch._dynamo"])
    process = context.Process(target=run_until, args=(list(map(str, words)), label, number, log))
    process.start()
    process.join(120)
    return process.exitcode


def words_for(files, out, *flags):
    return ["train", "--input", files[0], "--data", files[1], "--out", out, "--epochs", 0, "--cache-size", 0, *flags]


@posix
@pytest.mark.slow
def test_a_run_that_is_killed_at_each_stage_goes_on_without_redoing_finished_work(cnn_files, cnn_test, tmp_path):
    out, log = tmp_path / "out", tmp_path / "stages"
    words = words_for(cnn_files, out, "--test", cnn_test, "--max-macs", 0.7, "--techniques", "pruning")
    stages = ["original on validation", "statistics", "rounding", "sensitivity", "latency", "ranking", "search ppo"]
    stages += ["refit and build", "measure ppo's plan", "last check", "result on test"]
    for label in stages:
        assert doomed(words, label, signal.SIGKILL, log) == -signal.SIGKILL, label
        assert not (out / "result.json").exists()
        words = ["train", "--resume", out]
    assert doomed(words, "", 0, log) == 0
    entered = Counter(log.read_text().splitlines())
    assert [entered[label] for label in stages[:7]] == [2] * 7  # once to be killed, and once to finish
    assert entered["original on test"] == 1
    result = json.loads((out / "result.json").read_text())
    assert {*PROFILE, "widths", "search", "build", "measure"} <= set(result["reused"])
    assert result["costs"]["macs"] <= 0.7 * result["original"]["macs"]
    assert [path.name for path in out.glob(".*")] == [".run_files"]
    assert main(["train", "--resume", str(out)]) == 2


@posix
@pytest.mark.parametrize(("label", "has_result"), [("rounding", False), ("search ppo", True), ("last check", True)])
@pytest.mark.slow
def test_ctrl_c_writes_the_best_result_so_far(cnn_files, tmp_path, label, has_result):
    out = tmp_path / "out"
    assert doomed(words_for(cnn_files, out, "--max-size", 0.25), label, signal.SIGINT, tmp_path / "log") == 130
    assert (out / "model.onnx").exists() == has_result
    assert (out / ".unfinished/command.json").exists()
    assert (out / ".unfinished").stat().st_mode & 0o777 == 0o700
    if has_result:
        assert json.loads((out / "result.json").read_text())["interrupted"]
        assert (out / "model.onnx").stat().st_size <= 0.25 * cnn_files[0].stat().st_size
        assert residual_cnn().error((out / "model.onnx").read_bytes()) < 0.3


def test_a_full_disk_leaves_no_half_file_and_the_run_can_be_resumed(cnn_files, tmp_path, monkeypatch, capsys):
    whole_file, out = run_folder.whole_file, tmp_path / "out"

    class Full:
        def __init__(self, path, **options):
            self.path, self.writing = path, whole_file(path, **options)

        def __enter__(self):
            self.file = self.writing.__enter__()
            return self if self.path.name == "model.onnx" else self.file

        def write(self, content):
            self.file.write(content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")

        def __exit__(self, *error):
            return self.writing.__exit__(*error)

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "whole_file", Full)
        assert compress(cnn_files, out, "--max-size", 0.25)[0] == 2
    assert "No space left" in (message := capsys.readouterr().err)
    assert "--resume" in message
    assert not list(out.glob("*model.onnx*"))
    assert main(["train", "--resume", str(out)]) == 0
    assert {"search", "measure"} <= set(json.loads((out / "result.json").read_text())["reused"])


@pytest.mark.slow
def test_the_cache_goes_by_content_and_not_by_name(cache, tmp_path, capsys):
    net = residual_cnn()
    files = net.save(tmp_path)

    def reused(name, *flags):
        return [x for x in compress(files, tmp_path / name, "--max-size", 0.3, *flags)[1]["reused"] if x in PROFILE]

    assert reused("first") == []
    files = files[0].rename(tmp_path / "renamed.onnx"), files[1]
    assert reused("second", "--max-size", 0.25) == PROFILE
    for path, _ in entries(cache):
        if path.name.startswith("rounding"):
            path.write_bytes(path.read_bytes()[:500])
    assert reused("damaged") == PROFILE[:2]
    net.model.graph.initializer[-1].raw_data = np.ones(10, np.float32).tobytes()
    onnx.save(net.model, files[0])
    assert reused("retrained") == []
    (cache / "notes.txt").write_text("not ours")
    assert main(["cache", "--clear"]) == 0
    assert "holds 0 entries" in capsys.readouterr().out
    assert [path.name for path in cache.iterdir()] == ["notes.txt"]


def test_runs_that_share_a_small_cache_get_whole_values_and_keep_it_under_its_cap(tmp_path):
    def work(seed):
        memo = StepCache(tmp_path, Progress(Clock(), quiet=True), most_bytes=300_000)
        for key in np.random.default_rng(seed).integers(6, size=40).tolist():
            assert (memo.leaf("step", lambda key=key: np.full(10_000, key), key) == key).all()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert 0 < sum(status.st_size for _, status in entries(tmp_path)) <= 300_000


@pytest.mark.slow
def test_timings_under_a_short_time_limit_are_not_reused_without_one(cache, cnn_files, tmp_path):
    compress(cnn_files, tmp_path / "hurried", "--max-size", 0.3, "--time-limit", 20)
    assert "costs" not in compress(cnn_files, tmp_path / "calm", "--max-size", 0.3)[1]["reused"]


def test_work_that_a_time_limit_shortened_is_done_again_with_more_time(tmp_path):
    def timed_for(limit_s):
        clock = Clock(limit_s)
        cache = StepCache(tmp_path, Progress(clock, quiet=True))
        return cache.step("timing", lambda: clock.allot("latency").seconds(0.8, times=10_000))

    assert timed_for(1000) == timed_for(1200) <= 0.02
    assert timed_for(1e6) == timed_for(1000) == 0.8


def leave_unfinished(folder, version, words):
    """As a run of that version of command.json would."""
    stored = {"words": words} if version == 1 else {"options": stated_options(words[0], words[1:])}
    (folder / ".unfinished").mkdir()
    command = {"format_version": version, "folder": str(folder), **stored}
    (folder / ".unfinished/command.json").write_text(json.dumps(command))
    return ["--resume", str(folder)]


@pytest.mark.parametrize("version", [1, 2])
def test_resume_gives_the_request_that_the_run_had(tmp_path, version):
    flags = "--input m.onnx --keep a --set b=w4 --keep c --no-pack --mean -1 2 --param sa.changes=2 --time-limit 5"
    resume = leave_unfinished(tmp_path, version, ["compare", *flags.split()])
    request, started_in = unfinished_run([*resume, "--time-limit", "9", "--quiet"], "graphpress compare")
    first = make_request(stated_options("compare", flags.split()))
    wanted = first.changed(time_limit_s=9, quiet=True, out=tmp_path, resume=True, stated=())
    assert (request.changed(stated=(), command=""), started_in) == (wanted, tmp_path)
    assert request.command == f"graphpress compare {flags} --method sa --time-limit 9 --quiet"


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("flags", "refusal"),
    [
        ("--max-size 0.5", "--max-size 0.5 was no part of it"),
        ("--no-pack", "--no-pack was no part of it"),
        ("0.5", "unrecognized arguments: 0.5"),
        ("--max-size", "expected one argument"),
    ],
)
def test_resume_takes_a_flag_only_with_the_value_that_the_run_has(tmp_path, version, flags, refusal):
    words = ["train", "--max-size", "0.3", "--max-macs=0.5", "--max-latency", "0.5"]
    resume = leave_unfinished(tmp_path, version, words)
    assert unfinished_run([*resume, "--max-size=0.3", "--max-macs", "0.5"], "") == unfinished_run(resume, "")
    with pytest.raises(InputError, match=refusal):
        unfinished_run([*resume, *flags.split()], "")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("flags", ["--data loader.py:batches", "--method sa,own.py:Search", "--trust-input"])
def test_resume_runs_no_code_that_the_user_has_not_named(tmp_path, capsys, version, flags):
    resume = leave_unfinished(tmp_path, version, ["compare", *flags.split()])
    assert main(["train", *resume]) == 2
    assert "add --trust-input" in capsys.readouterr().err
    assert unfinished_run([*resume, *flags.split()], "") == unfinished_run([*resume, "--trust-input"], "")


def test_an_old_command_is_read_from_its_own_working_folder(tmp_path):
    (tmp_path / "programs").mkdir()
    request, _ = unfinished_run(leave_unfinished(tmp_path, 1, ["compare", "--input", "programs"]), "")
    assert request.search.seeds == 1  # a folder means a comparison


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 3}, "needs a newer graphpress"),
        ({"options": [["colour", "red"]]}, "'colour' is no option"),
        ({"options": ["--quiet"]}, "option 1 must be a list"),
    ],
)
def test_a_damaged_command_is_refused_with_its_cause(tmp_path, change, cause):
    resume, path = leave_unfinished(tmp_path, 2, ["train"]), tmp_path / ".unfinished/command.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"{cause}.* Start the run again"):
        unfinished_run(resume, "")
