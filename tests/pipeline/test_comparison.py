"""Comparisons and sweeps, as a user runs them."""

import csv
import json
import re
import signal
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock
from scipy import stats

from graphpress.cli.main import main
from graphpress.envs import integer_program
from graphpress.graph.json_form import graph_text, read_graph
from graphpress.graph.tables import LOSS, Tables
from tests.support.boards import hparams, scalars
from tests.support.problems import all_plans, fits, least_loss, pruning_graph, random_graph

MINE = """
import signal

import numpy as np

def small(loss, costs, budgets, original):
    return -(0.01 * loss + costs["bytes"] / original["bytes"])

class Idle:
    sees = "nothing"

    def __init__(self, env, seed):
        self.nodes = len(env.order)
        if seed == 2:
            signal.raise_signal(signal.SIGINT)

    def ask(self, most):
        return np.empty((0, self.nodes), int)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("graphs").mkdir()
    Path("graphs/a.json").write_text(graph_text(random_graph(2, 10)))
    Path("graphs/b.json").write_text(graph_text(pruning_graph(2, 4)))
    Path("mine.py").write_text(MINE)
    common = ["--input", "graphs", "--max-size", "0.7", "--epochs", "60", "--out", "out", "--overwrite"]
    return lambda *flags, command="compare": main([command, *common, *map(str, flags)])


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("graphpress.pipeline.comparison.comparison_figures", lambda _: {})


def rows(name="comparison.csv"):
    with Path("out", name).open(newline="") as file:
        return list(csv.DictReader(file))


def record():
    return json.loads(Path("out/comparison.json").read_text())


def tables_of(name):
    return Tables(read_graph(Path("graphs", name)))


@pytest.mark.slow
def test_a_comparison_keeps_all_that_a_paper_needs(run, capfd):
    assert run("--method", "random", "simple_ff", "exact", "--seeds", 2, "--seed", 5) == 0
    found, document = rows(), record()
    assert len({(row["graph"], row["method"], row["seed"]) for row in found}) == 12
    assert {row["evaluations"] for row in found if row["method"] != "exact"} == {"60"}
    assert capfd.readouterr().out == f"\n{Path('out/comparison.txt').read_text()}\nWrote the comparison to out.\n"

    budgets = {graph["name"]: graph["budgets"] for graph in document["graphs"]}
    optima = {name: least_loss(tables_of(name), budgets[name]) for name in budgets}
    for row in found:
        tables, plan = tables_of(row["graph"]), json.loads(Path("out", row["plan"]).read_text())
        chosen = [[o.name for o in node.options].index(plan["settings"][node.id]) for node in tables.graph.nodes]
        assert tables.totals(np.array(chosen))[LOSS] == pytest.approx(float(row["loss"]))
        assert (plan["method"], str(plan["seed"])) == (row["method"], row["seed"])
        assert float(row["gap"]) == pytest.approx(float(row["loss"]) / optima[row["graph"]] - 1, abs=1e-9)
        assert row["reference_kind"] == "optimum"

    last = document["ranking"][-1]
    gaps = [float(row["gap"]) for row in found if row["method"] == "random"]
    assert (last["method"], last["worst"]) == ("random", max(gaps))
    assert last["interquartile_mean"]["value"] == pytest.approx(stats.trim_mean(gaps, 0.25))
    assert {x["name"]: x["sees"] for x in document["methods"]} == {
        "random": "costs",
        "simple_ff": "observations, prices, scores",
        "exact": "tables",
    }
    assert (document["seeds"], "--seeds 2" in document["command"], "torch" in document["versions"]) == (
        [5, 6],
        True,
        True,
    )
    for name in ("comparison", "by_graph"):
        assert Path(f"out/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(f"out/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert b"/Type3" not in Path(f"out/{name}.pdf").read_bytes()
    ends = {(x["graph"], x["method"], x["seed"]): x["gap"] for x in rows("curves.csv")}
    assert ends == {(x["graph"], x["method"], x["seed"]): x["gap"] for x in found}


@pytest.mark.usefixtures("no_figures")
def test_each_board_holds_the_settings_of_its_own_search(run):
    assert run("--input", "graphs/a.json", "--method", "ppo", "ff_gnn", "sa", "--seeds", 2, "--seed", 3) == 0
    for seed in (3, 4):
        ppo, cold, sa = (hparams(f"out/tensorboard/a.json_{x}_seed_{seed}") for x in ("ppo", "ff_gnn", "sa"))
        assert (ppo["seed"], ppo["nnmode"], ppo["pretrained"]) == (seed, "ff_gnn_attention", True)
        assert (cold["seed"], cold["nnmode"], cold["pretrained"]) == (seed, "ff_gnn", False)
        assert (sa["seed"], sa["graph"], "nnmode" in sa, "sa.changes" in sa) == (seed, "a.json", False, True)
    best = scalars("out/tensorboard/a.json_sa_seed_4")["best/loss"][-1]
    assert best == (60, pytest.approx(float(rows()[-1]["loss"])))


@pytest.mark.usefixtures("no_figures")
def test_a_reward_ranks_the_methods_and_a_small_graph_has_its_optimum(run):
    flags = "--input", "graphs/a.json", "--reward", "mine.py:small", "--epochs", 600, "--seeds", 1
    assert run("--method", "exact", "sa", *flags) == 0
    (exact, sa), document, tables = rows(), record(), tables_of("a.json")
    assert float(exact["loss"]) < float(sa["loss"])
    assert [x["method"] for x in document["ranking"]] == ["sa", "exact"]
    totals = tables.totals(all_plans(tables))[fits(tables, all_plans(tables), document["graphs"][0]["budgets"])]
    best = -(0.01 * totals[:, LOSS] + totals[:, tables.columns["bytes"]] / tables.original()["bytes"]).min()
    assert document["graphs"][0]["reference"] == {"value": pytest.approx(best), "kind": "optimum"}
    assert float(exact["gap"]) == pytest.approx(float(exact["reward"]) / best - 1)


@pytest.mark.usefixtures("no_figures")
@pytest.mark.slow
def test_without_a_proof_the_gap_says_what_it_is_taken_to(run, monkeypatch, capsys):
    monkeypatch.setattr(integer_program, "PUNCTUAL", 0)
    assert run("--input", "graphs/a.json", "--method", "random", "--seeds", 1) == 0
    graph = record()["graphs"][0]
    assert graph["reference"]["kind"] == "proven bound"
    assert 0 < graph["reference"]["value"] < least_loss(tables_of("a.json"), graph["budgets"])
    assert run("--input", "graphs/a.json", "--method", "random", "exact", "--seeds", 1) == 0
    assert record()["graphs"][0]["reference"]["kind"] == "optimum"
    Path("large.json").write_text(graph_text(random_graph(2, 40)))
    assert run("--input", "large.json", "--method", "sa", "--seeds", 2, "--reward", "mine.py:small") == 0
    assert min(float(row["gap"]) for row in rows()) == 0
    assert "Nothing is proven" in capsys.readouterr().out


@pytest.mark.usefixtures("no_figures")
def test_one_run_is_a_sweep(run):
    sweep = "ppo.lr=0,0.01", "ppo.nnmode=simple_ff,ff_gnn_attention", "ppo.K-epochs=2", "sa.epochs=7"
    assert run("--input", "graphs/a.json", "--method", "ppo", "sa", "--param", *sweep) == 0
    *agents, sa = record()["methods"]
    settings = [(lr, mode) for lr in (0, 0.01) for mode in ("simple_ff", "ff_gnn_attention")]
    assert [x["name"] for x in agents] == [f"ppo lr={lr} nnmode={mode}" for lr, mode in settings]
    assert [(x["ppo"]["lr"], x["ppo"]["nnmode"]) for x in agents] == settings
    assert {(x["ppo"]["K_epochs"], x["ppo"]["pretrained"]) for x in agents} == {(2, False)}
    assert (sa["name"], [row["evaluations"] for row in rows()]) == ("sa epochs=7", ["60"] * 4 + ["7"])


@pytest.mark.usefixtures("no_figures")
def test_one_value_does_what_its_flag_does(run):
    methods = []
    for flags in (["--nnmode", "ff_gnn"], ["--param", "ppo.nnmode=ff_gnn"]):
        assert run("--input", "graphs/a.json", "--method", "ppo", "--seeds", 1, "--epochs", 0, *flags) == 0
        methods.append(record()["methods"])
    assert methods[0] == methods[1]


@pytest.mark.usefixtures("no_figures")
def test_each_seed_may_have_its_own_policy(run, capsys):
    for name, seed in (("early", 0), ("early", 1), ("late", 0), ("late", 1)):
        assert run("--out", f"{name}{seed}", "--input", "graphs/a.json", "--epochs", 0, command="train") == 0
    sweep = "ppo.model=early{seed}/policy.npz,late{seed}/policy.npz", "ppo.epochs=0"
    assert run("--method", "ppo", "--seeds", 2, "--param", *sweep) == 0
    assert [x["name"] for x in record()["methods"]] == [f"ppo model={x}{{seed}} epochs=0" for x in ("early", "late")]
    assert {row["evaluations"] for row in rows()} == {"1"}
    assert run("--method", "ppo", "--seeds", 3, "--param", *sweep) == 2
    assert re.search(r"early2.policy.npz does not exist", capsys.readouterr().err)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--method", "ppo", "--param", "ppo.lr=1,,2"], "empty value"),
        (["--method", "ppo", "--param", "ppo.lr=0.1,x"], "must be a number"),
        (["--method", "ppo", "--lr", 0.1, "--param", "ppo.lr=0.2"], "set the same thing"),
        (["--method", "ff_gnn", "--param", "ff_gnn.lr=0.2"], "take the settings of ppo"),
        (["--method", "sa", "--param", "ppo.lr=0.2"], "a method that runs"),
        (["--method", "ppo", "--param", "ppo.graph_feat_size=8,6"], "multiple of 4"),
        (["--param", "sa.changes=" + ",".join(map(str, range(1, 102)))], "at most 100"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_work(run, capsys, flags, cause):
    assert run(*flags) == 2
    assert cause in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_method_without_a_plan_comes_last_and_spoils_no_file(run):
    assert run("--method", "mine.py:Idle", "greedy", "--input", "graphs/a.json", "--seeds", 2) == 0
    document = json.loads(Path("out/comparison.json").read_text(), parse_constant=pytest.fail)
    assert [(x["method"], x["worst"] is None) for x in document["ranking"]] == [
        ("greedy", False),
        ("mine.py:Idle", True),
    ]
    assert document["methods"][0]["sees"] == "nothing"
    assert [bool(row["plan"]) for row in rows()] == [False, True] * 2
    assert Path("out/comparison.pdf").exists()


@pytest.mark.usefixtures("no_figures")
def test_ctrl_c_keeps_the_seeds_that_are_complete(run):
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert run("--method", "greedy", "mine.py:Idle", "--seeds", 4) == 130
    assert (record()["seeds"], len(rows())) == ([0, 1], 8)
    assert "only 2 seeds of 4" in record()["warnings"][0]


@pytest.mark.usefixtures("no_figures")
def test_two_comparisons_cannot_share_a_folder_and_a_later_one_leaves_nothing_of_the_earlier(run, capsys):
    assert run("--method", "random", "--seeds", 2) == 0
    Path("out/.unfinished").mkdir()
    with FileLock("out/.unfinished/lock"):
        assert run("--method", "greedy", "--seeds", 1) == 2
    assert "Another run is writing" in capsys.readouterr().err
    assert len(rows()) == 4
    assert run("--method", "greedy", "--seeds", 1) == 0
    assert {path.as_posix() for path in Path("out/plans").rglob("*.json")} == {f"out/{x['plan']}" for x in rows()}
    assert len(list(Path("out/tensorboard").iterdir())) == 2
