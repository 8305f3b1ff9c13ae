import csv
import json
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import partial

import psutil
import pytest

from graphpress.cli.main import main
from graphpress.errors import GraphpressError, InputError
from graphpress.graph.json_form import graph_text
from graphpress.workers import backends, pool
from graphpress.workers.executor import open_executor
from tests.support.commands import run
from tests.support.problems import random_graph


def squares(fault, folder):
    """A job whose worker meets the fault at item 3: every time without a folder, else once."""

    def square(item):
        if folder:
            with (folder / f"item{item}").open("a") as log:
                log.write("x")
        if item == 3 and (not folder or (folder / "item3").read_text() == "x"):
            fault()
        return item * item

    return lambda: square


@pytest.mark.parametrize(
    ("fault", "warnings"),
    [
        (partial(os._exit, 1), ["A worker was lost, and another did its task."]),
        (partial(time.sleep, 1000), ["A worker hung, and another did its task."]),
        (partial(lambda: any(time.process_time() > 3.5 for _ in iter(int, 1))), []),
    ],
    ids=["dies", "hangs", "is slow"],
)
@pytest.mark.slow
def test_a_lost_or_hung_worker_costs_only_its_task(tmp_path, monkeypatch, fault, warnings):
    monkeypatch.setattr(pool, "STILL_S", 1.5)
    warned = []
    with closing(open_executor(2, None, warned.append)) as executor:
        assert list(executor.map(squares(fault, tmp_path), range(20))) == [n * n for n in range(20)]
    assert warned == warnings
    assert [len((tmp_path / f"item{n}").read_text()) for n in range(20)] == [1, 1, 1, 1 + len(warnings)] + [1] * 16


def test_errors_come_back_and_a_task_that_kills_every_worker_ends_the_run():
    def refuse():
        raise InputError("not this")

    with closing(open_executor(2, None, print)) as executor:
        with pytest.raises(InputError, match="not this"):
            list(executor.map(squares(refuse, None), range(5)))
        with pytest.raises(GraphpressError, match="3 workers failed on one task"):
            list(executor.map(squares(partial(os._exit, 1), None), range(5)))
        assert list(executor.map(lambda: abs, [-1, 2])) == [1, 2]


def test_workers_end_with_a_run_that_is_killed():
    code = """
import os, sys
from graphpress.workers.executor import open_executor
executor = open_executor(2, None, print)
print(*set(executor.map(lambda: lambda _: os.getpid(), range(2))), flush=True)
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as killed:
        workers = [psutil.Process(int(pid)) for pid in killed.stdout.readline().split()]
        killed.kill()
    deadline = time.monotonic() + 60
    while (alive := list(filter(works, workers))) and time.monotonic() < deadline:
        time.sleep(0.1)
    for worker in alive:
        worker.kill()
    assert (len(workers), alive) == (2, [])


def works(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
def test_a_run_whose_workers_all_die_can_be_resumed(cnn_files, tmp_path, monkeypatch, capsys):
    flags = ["--input", cnn_files[0], "--data", cnn_files[1], "--max-size", 0.3, "--epochs", 0, "--cache-size", 0]
    with monkeypatch.context() as patch:
        patch.setattr(backends, "_work", lambda *_: os._exit(1))
        assert run("train", tmp_path, *flags, "--workers", 1, "--quiet")[0] == 1
    assert "--resume" in capsys.readouterr().err
    assert main(["train", "--resume", str(tmp_path)]) == 0
    assert "reference" in json.loads((tmp_path / "result.json").read_text())["reused"]


@pytest.mark.slow
def test_workers_give_the_same_model(cnn_files, tmp_path):
    flags = ["--input", cnn_files[0], "--data", cnn_files[1], "--max-size", 0.2, "--cache-size", 0, "--quiet"]
    flags += ["--method", "greedy"]  # which, unlike the agent, pays no heed to timings that no budget limits
    alone, shared = (run("compare", tmp_path / str(len(more)), *flags, *more)[1] for more in ([], ["--workers", 2]))
    assert [x["predicted"]["loss"] for x in shared["layers"]] == [x["predicted"]["loss"] for x in alone["layers"]]
    assert shared["validation"] == alone["validation"]


@pytest.mark.slow
def test_workers_give_the_same_comparison(tmp_path):
    (tmp_path / "g.json").write_text(graph_text(random_graph(2, 10)))
    flags = [
        "--input",
        tmp_path / "g.json",
        "--max-size",
        0.8,
        "--method",
        "sa",
        "es",
        "--seeds",
        3,
        "--epochs",
        60,
    ]
    rows = []
    for more in ([], ["--workers", 2]):
        out = tmp_path / str(len(more))
        assert run("compare", out, *flags, *more, "--quiet")[0] == 0
        rows.append([row | {"seconds": 0} for row in csv.DictReader((out / "comparison.csv").read_text().splitlines())])
    assert rows[0] == rows[1]
    assert run("train", tmp_path / "idle", "--input", tmp_path / "g.json", "--workers", 2)[0] == 2


@pytest.mark.slow
def test_workers_share_the_perturbations_of_es(tmp_path):
    (tmp_path / "g.json").write_text(graph_text(random_graph(2, 10)))
    flags = ["--input", tmp_path / "g.json", "--max-size", 0.8, "--method", "es", "--epochs", 101, "--quiet"]
    alone, shared = (run("compare", tmp_path / str(len(more)), *flags, *more)[1] for more in ([], ["--workers", 2]))
    assert shared["layers"] == alone["layers"]
    assert (tmp_path / "2/episodes.csv").read_text() == (tmp_path / "0/episodes.csv").read_text()
