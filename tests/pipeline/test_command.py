import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from graphpress.graph.json_form import graph_text, read_graph
from graphpress.graph.tables import Tables
from graphpress.pipeline.request import Request
from graphpress.pipeline.result import Outcome, result_document
from graphpress.planning.goal import Goal
from graphpress.planning.trial import Measurement, Trial
from graphpress.report.nodes import styled_nodes
from graphpress.util.clock import Clock
from graphpress.util.progress import Progress
from tests.support.commands import run
from tests.support.problems import Tiny, random_graph, residual_cnn

ROOT = Path(__file__).parents[2]
GRAPHS = [path for path in sorted((ROOT / "input_graphs").glob("*.json")) if not path.stem.endswith("_ir")]
QUICK = ["--epochs", "120"]


def on_model(files):
    return ["--input", files[0], "--data", files[1], *QUICK]


@pytest.fixture
def graph_file(tmp_path):
    (tmp_path / "g.json").write_text(graph_text(random_graph(2, 10)).replace('"n1"', '"<script>\\u001b[2J"'))
    return tmp_path / "g.json"


@pytest.fixture(scope="module")
def compressed(cnn_files, cnn_test, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    code, result = run("train", out, *on_model(cnn_files), "--test", cnn_test, "--max-size", 0.2)
    assert code == 0
    return out, result


def test_a_run_writes_a_model_within_its_budget_and_reports_that_file(compressed, cnn_files, cnn_test):
    (out, result), test = compressed, np.load(cnn_test)
    net = Tiny(residual_cnn().model, {"image": test["image"]})
    names = {"model.onnx", "plan.json", "graph.json", "result.json", "report.html", "policy.npz", "tensorboard"}
    names |= {"episodes.csv", ".run_files"}
    assert {path.name for path in out.iterdir()} == names
    assert result["costs"]["bytes"] == (out / "model.onnx").stat().st_size <= 0.2 * cnn_files[0].stat().st_size
    right = net.outputs((out / "model.onnx").read_bytes()).argmax(1) == test["labels"]
    assert result["test"]["accuracy"]["value"] == pytest.approx(100 * right.mean())
    assert right.mean() > 0.8
    assert (result["method"], result["source"], result["validation"]["samples"]) == ("ppo", "measured", 64)


@pytest.mark.slow
def test_the_profile_predicts_size_and_loss(cnn_files, cnn_test, tmp_path):
    """Before any correction, for plans whose losses span a factor of more than forty."""
    losses = []
    for setting in ("w3", "w4", "w5", "w6"):
        flags = ["--val", cnn_test, "--max-size", 1, "--set", f"*={setting}", "--techniques", "precision", "--quiet"]
        first = run("train", tmp_path / setting, *on_model(cnn_files), *flags)[1]["trials"][0]
        assert first["predicted"]["bytes"] == pytest.approx(first["measured"]["bytes"], rel=0.02)
        assert first["predicted"]["loss"] == pytest.approx(first["measured"]["loss"], rel=0.35)
        losses.append(first["measured"]["loss"])
    assert losses[0] > 40 * losses[-1]


def test_the_written_graph_can_be_searched_without_model_or_data(compressed, tmp_path):
    out, result = compressed
    code, again = run(
        "train", tmp_path, "--input", out / "graph.json", *QUICK, "--max-size", f"{result['aims']['bytes']}B"
    )
    assert (code, again["source"]) == (0, "predicted")
    assert [layer["setting"] for layer in again["layers"]] == [layer["setting"] for layer in result["layers"]]


@pytest.mark.slow
def test_max_drop_alone_gives_a_smaller_model_that_holds_it(cnn_files, tmp_path):
    code, result = run("train", tmp_path, *on_model(cnn_files), "--max-drop", 5, "--minimize", "size", "--quiet")
    assert code == 0
    assert result["validation"]["drop"]["value"] <= 5
    assert result["costs"]["bytes"] < 0.3 * result["original"]["bytes"]
    assert not {"tensorboard", "policy.npz"} & {path.name for path in tmp_path.iterdir()}


@pytest.mark.slow
def test_where_no_change_is_allowed_the_original_is_returned(tmp_path):
    net = residual_cnn()
    net.model.graph.output[0].name = net.model.graph.node[-1].output[0] = "embedding"
    files = net.save(tmp_path)
    code, result = run("train", tmp_path / "out", *on_model(files), "--max-drop", 0, "--epochs", 0)
    assert (code, result["method"]) == (0, "none")
    assert (tmp_path / "out/model.onnx").read_bytes() == files[0].read_bytes()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--max-size", 0.06], "Raise --max-size"), (["--max-size", 0.11, "--max-drop", 0], "--max-drop 0 cannot be met")],
)
def test_a_near_miss_exits_3_and_is_kept_apart(cnn_files, tmp_path, capsys, flags, cause):
    assert run("train", tmp_path, *on_model(cnn_files), *flags, "--techniques", "precision", "--quiet")[0] == 3
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["closest.onnx"]


def test_all_methods_share_tags_and_evaluations_and_the_best_plan_is_kept(graph_file, tmp_path, capsys):
    code, result = run("compare", tmp_path / "out", "--input", graph_file, "--method", "all", "--max-size", 0.8, *QUICK)
    found = {name: trial for name, trial in result["methods"].items() if trial}
    assert code == 0
    assert {found[name]["evaluations"] for name in ("ppo", "sa", "cma", "random")} == {120}
    assert result["predicted_loss"] == min(trial["predicted"]["loss"] for trial in found.values())
    for name in found:
        tags = EventAccumulator(str(tmp_path / "out/tensorboard" / name)).Reload().Tags()
        assert {"best/loss", "best/bytes", "batch/reward"} <= set(tags["scalars"])
        assert ("ppo/entropy" in tags["scalars"]) == name.startswith("ppo")
        assert tags["tensors"] == ["settings/text_summary"]
    assert "\x1b" not in capsys.readouterr().out
    assert "<script>" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("command", "flags", "code", "cause"),
    [
        ("train", ["--max-size", "1B"], 3, "the closest plan takes"),
        ("train", ["--max-drop", 1], 2, "--max-drop needs a model"),
        ("train", ["--epochs", -1], 2, "--epochs"),
        ("train", ["--model", "nowhere.npz"], 2, "does not exist"),
        ("train", ["--max-size", 0.9, "--minimize", "size"], 2, "--max-drop alone"),
        ("compare", ["--method", "best"], 2, "not known"),
        ("compare", ["--method", "sa", "--K-epochs", 2], 2, "does not run"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(graph_file, tmp_path, capsys, command, flags, code, cause):
    assert run(command, tmp_path / "out", "--input", graph_file, *flags)[0] == code
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_an_earlier_run_is_replaced_only_when_asked_and_never_its_own_input(graph_file, tmp_path):
    out, flags = tmp_path / "out", ["--max-size", 0.9, "--epochs", 0]
    assert run("train", out, "--input", graph_file, *flags)[0] == 0
    for extra, code, seed in (
        (["--input", graph_file], 2, 0),
        (["--input", out / "graph.json", "--overwrite"], 2, 0),
        (["--input", graph_file, "--overwrite"], 0, 7),
    ):
        exit_code, result = run("train", out, *flags, "--seed", 7, *extra)
        assert (exit_code, result["seed"]) == (code, seed)


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_shipped_graphs_open_and_can_be_made_eight_times_smaller(path, tmp_path):
    code, result = run("train", tmp_path, "--input", path, "--max-size", 0.125, "--epochs", 0, "--quiet")
    assert code == 0
    assert result["costs"]["bytes"] <= read_graph(path).original["bytes"] / 8


@pytest.mark.parametrize(("latency_ms", "fits"), [(1.02, True), (1.04, False)])
def test_a_measured_plan_fits_within_the_noise_that_the_last_check_allows(latency_ms, fits):
    tables, budgets = Tables(random_graph(2, 4)), {"latency_ms": 1.0}
    measured = Measurement(costs={"bytes": 1, "latency_ms": latency_ms}, quality=None)
    best, other = (Trial(x, 1, tables, budgets, 0 * tables.counts, measured=measured) for x in ("ppo", "sa"))
    outcome = Outcome(best, [best, other], Goal(tables.original(), budgets))
    result = result_document(Request.of(input=Path("m.onnx")), outcome, Path(), Progress(Clock(), quiet=True))
    assert [trial["fits"] for trial in (result["kept"], *result["trials"])] == [fits] * 3


@pytest.mark.parametrize("setting", ["w4", "w4a8", "w4g32", "w4g128n8", "rank8+w4g32d8"])
def test_the_report_colours_a_setting_by_its_bits(setting):
    (node,) = styled_nodes({"layers": [{"id": "head", "op": "Gemm", "setting": setting}]})
    assert (node.colour, node.meaning) == ("w4", "4-bit weights")


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", ROOT / "train_alt.py", "--help"], capture_output=True, text=True
    )
    assert "--max-size" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"numpy", "torch", "onnx", "pydantic"}


@pytest.mark.slow
def test_the_example_runs_from_any_folder(tmp_path):
    command = [sys.executable, ROOT / "train.py", "--nnmode", "ff_gnn_attention", "--epochs", "80"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    result = json.loads(next(tmp_path.glob("runs/*/result.json")).read_text())
    assert done.stdout.splitlines()[-1].split()[:3] == ["python", "train.py", "--input"]
    assert result["original"]["bytes"] > 8 * result["costs"]["bytes"]
    assert result["test"]["accuracy"]["value"] > 95


def test_the_graph_in_the_docs_can_be_searched(tmp_path):
    (tmp_path / "g.json").write_text((ROOT / "docs/formats.md").read_text().split("```json")[1].split("```")[0])
    code, result = run("train", tmp_path / "out", "--input", tmp_path / "g.json", "--max-size", "40kB", *QUICK)
    assert (code, result["costs"]["bytes"], result["predicted_loss"]) == (0, 24_600, 0.03)


def test_labels_that_the_original_gets_wrong_do_not_set_the_drop(cnn_files, tmp_path):
    data = dict(np.load(cnn_files[1]))
    np.savez(tmp_path / "shifted.npz", **data | {"labels": (data["labels"] + 1) % 10})
    flags = ["--input", cnn_files[0], "--data", tmp_path / "shifted.npz", "--max-size", 0.25, "--epochs", 0, "--quiet"]
    _, result = run("train", tmp_path / "out", *flags)
    assert result["validation"]["drop_name"] == "per cent of top-1 answers changed"
    assert "near chance" in result["warnings"][0]


def test_a_reader_that_has_had_enough_is_no_error():
    script = "import sys; from graphpress.util.text import show; sys.stdin.read(); show('a'); show('b')"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        process.stdout.close()
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
