"""TensorBoard's events and episodes.csv say what happened, also over several rounds and after a resume."""

import csv
import json
import signal
from pathlib import Path

import pytest

from graphpress.cli.main import main
from graphpress.graph.json_form import graph_text
from graphpress.run.episode_log import EpisodeLog
from graphpress.run.folder import RunFolder
from graphpress.run.kinds import GRAPH_SEARCH
from tests.run.test_survival import doomed, posix
from tests.support.boards import hparams, scalars
from tests.support.problems import random_graph


def episodes(out):
    with (out / "episodes.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("reward", [[], ["--reward", "accuracy-guaranteed"]])
def test_the_best_plan_and_the_batch_are_logged_in_the_same_units(tmp_path, reward):
    (tmp_path / "a.json").write_text(graph_text(random_graph(2, 10)))
    flags = ["--input", tmp_path / "a.json", "--max-size", 0.7, "--epochs", 100, "--out", tmp_path / "out", *reward]
    assert main(["train", *map(str, flags), "--update_timestep", "50"]) == 0
    rewards = [float(row["reward"]) if reward else -float(row["loss"]) for row in episodes(tmp_path / "out")]
    logged = scalars(tmp_path / "out/tensorboard/ppo")
    assert logged["best/reward"][-1] == (100, pytest.approx(max(rewards)))
    assert logged["batch/reward"][-1] == (100, pytest.approx(sum(rewards[50:]) / 50))


def test_a_round_with_more_nodes_widens_the_one_header(tmp_path):
    folder = RunFolder(GRAPH_SEARCH, tmp_path, False, [])
    log = EpisodeLog(folder)
    log.add(1, ["loss"], ["b"], [("sa", 1, True, [0.5], ["w8"])])
    log.add(2, ["loss"], ["a", "b"], [("sa", 1, True, [0.25], ["keep4", "w4"])])
    assert [(x["round"], x["loss"], x["a"], x["b"]) for x in episodes(tmp_path)] == [
        ("1", "0.5", "", "w8"),
        ("2", "0.25", "keep4", "w4"),
    ]


@posix
@pytest.mark.parametrize("number", [signal.SIGINT, getattr(signal, "SIGKILL", 0)], ids=["ctrl-c", "killed"])
@pytest.mark.slow
def test_a_resumed_run_logs_each_round_once_on_a_curve_of_its_own(cnn_files, tmp_path, number):
    out, log = tmp_path / "out", tmp_path / "stages"
    words = ["compare", "--input", cnn_files[0], "--data", cnn_files[1], "--out", out, "--max-drop", 20]
    words += ["--method", "random", "sa", "--epochs", 30, "--log_interval", 5, "--techniques", "precision"]
    assert doomed([*words, "--minimize", "size"], "search sa, round 2", number, log) in (130, -number)
    assert doomed(["compare", "--resume", out], "", 0, log) == 0
    trials = [x for x in json.loads((out / "result.json").read_text())["trials"] if x["evaluations"]]
    assert max(x["round"] for x in trials) > 1
    expected = [(x["method"], x["round"], n + 1) for x in trials for n in range(x["evaluations"])]
    assert sorted((x["method"], int(x["round"]), int(x["episode"])) for x in episodes(out)) == sorted(expected)
    boards = {(hparams(x)["method"], hparams(x)["round"]): x for x in Path(out, "tensorboard").iterdir()}
    assert boards.keys() == {(x["method"], x["round"]) for x in trials}
    for trial in trials:
        board = boards[trial["method"], trial["round"]]
        steps, losses = map(list, zip(*scalars(board)["best/loss"], strict=True))
        assert (steps, losses) == (sorted(set(steps)), sorted(losses, reverse=True))
        assert (steps[-1], len(scalars(board)["measured/loss"])) == (trial["evaluations"], 1)
        assert hparams(board)["budget.bytes"] == trial["aims"]["bytes"]
