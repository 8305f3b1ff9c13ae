"""Whole runs with pruning, approximations, pins, replay, the front and the predictors."""

import io
import json

import numpy as np
import onnx
import pytest

from graphpress.graph.json_form import read_graph
from graphpress.measure.macs import count_macs
from tests.pipeline.test_command import on_model, run
from tests.support.commands import written
from tests.support.problems import residual_cnn, tiny


def settings_of(out):
    return json.loads((out / "plan.json").read_text())["settings"]


def redundant_mlp(seed=0):
    """Every hidden unit has a twin, and the second layer has rank 8."""
    rng = np.random.default_rng(seed)
    first = np.tile(rng.standard_normal((48, 32)), 2) / 7
    second = rng.standard_normal((64, 8)) @ rng.standard_normal((8, 96)) / 20
    return tiny(
        """g (float[n, 48] x) => (float[n, 96] embedding) {
            [first] a = MatMul(x, w0)
            r = Relu(a)
            [second] b = MatMul(r, w1)
            embedding = Add(b, b1)
        }""",
        samples=400,
        w0=first.astype(np.float32),
        w1=second.astype(np.float32),
        b1=(96,),
    )


@pytest.fixture(scope="module")
def mlp_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlp")
    files = redundant_mlp().save(folder)
    code, result = run(
        "train", folder / "out", *on_model(files), "--max-macs", 0.32, "--max-size", 0.3, "--seed", 3, "--quiet"
    )
    assert code == 0
    return files, folder / "out", result


def test_width_rank_and_precision_are_chosen_together(mlp_run):
    (_, out, result), net = mlp_run, redundant_mlp()
    settings, model = settings_of(out), (out / "model.onnx").read_bytes()
    assert settings["first:width"] == "keep32"
    assert settings["second"].startswith("rank8+")
    assert net.error(model) < 0.05
    assert count_macs(model, net.feeds[0]) == result["costs"]["macs"] == 48 * 32 + 32 * 8 + 8 * 96
    first = result["trials"][0]
    assert first["predicted"]["macs"] == pytest.approx(first["measured"]["macs"])
    assert first["predicted"]["bytes"] == pytest.approx(first["measured"]["bytes"], rel=0.05)


def test_a_plan_rebuilds_the_same_model_without_a_search(mlp_run, tmp_path):
    files, out, _ = mlp_run
    code, result = run("train", tmp_path, *on_model(files)[:4], "--plan", out / "plan.json", "--quiet")
    assert (code, result["method"], result["budgets"].keys()) == (0, "replay", {"bytes", "macs"})
    assert [layer["original"]["macs"] for layer in result["layers"][:2]] == [48 * 64, 64 * 96]
    assert (tmp_path / "model.onnx").read_bytes() == (out / "model.onnx").read_bytes()


def test_a_plan_fits_retrained_weights_and_an_edit_is_checked_against_its_budgets(mlp_run, tmp_path, capsys):
    retrained, plan = redundant_mlp(seed=1), json.loads((mlp_run[1] / "plan.json").read_text())
    flags = [*on_model(retrained.save(tmp_path))[:4], "--quiet", "--plan"]
    assert run("train", tmp_path / "a", *flags, mlp_run[1] / "plan.json")[0] == 0
    assert retrained.error((tmp_path / "a/model.onnx").read_bytes()) < 0.05
    plan["settings"]["first:width"] = "keep61"
    (tmp_path / "edited.json").write_text(json.dumps(plan), encoding="utf-8-sig")
    code, result = run("train", tmp_path / "b", *flags, tmp_path / "edited.json")
    assert (code, result["costs"]["macs"]) == (3, 48 * 61 + 61 * 8 + 8 * 96)
    assert "--max-macs" in capsys.readouterr().err


def test_a_plan_for_another_architecture_is_refused_by_name(mlp_run, cnn_files, tmp_path, capsys):
    assert run("train", tmp_path, *on_model(cnn_files)[:4], "--plan", mlp_run[1] / "plan.json")[0] == 2
    assert "another architecture: layer 'stem'" in capsys.readouterr().err


def test_pins_hold_and_techniques_limit_the_options(cnn_files, tmp_path):
    pins = ["--keep", "st?m", "--set", "outer=rank16+w7a8", "--set", "inner=sample3.0", "--set", "last:*=keep50%"]
    flags = ["--techniques", "pruning", "--ranking", "l1", "--prune-range", 0.2, 0.5, "--max-macs", 0.9, "--quiet"]
    assert run("train", tmp_path, *on_model(cnn_files), *pins, *flags)[1]["source"] == "measured"
    settings, menus = (
        settings_of(tmp_path),
        {n.id: [o.name for o in n.options] for n in read_graph(tmp_path / "graph.json").nodes},
    )
    assert [settings[name] for name in ("stem", "inner", "outer", "head")] == [
        "fp32",
        "sample3.0+fp32",
        "rank16+w7a8",
        "fp32",
    ]
    assert (menus["inner:width"], menus["last:width"]) == (["keep24", "keep20", "keep16"], ["keep16"])
    assert "stem:width" not in settings
    stored = {tensor.name: tensor for tensor in onnx.load_from_string(written(tmp_path)).graph.initializer}
    assert stored["w0"].raw_data == residual_cnn().model.graph.initializer[0].raw_data


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--keep", "nothing*"], "no layer that matches 'nothing*'"),
        (["--set", "stem=w9"], "is not a setting"),
        (["--set", "stem=w4d8"], "no such kernel"),
        (["--set", "head=rows2.0"], "two-dimensional convolution"),
        (["--set", "head:width=keep4"], "an output of the model"),
        (["--set", "inner:width=keep99"], "it has 32 units"),
        (["--techniques", "magic"], "not known"),
        (["--techniques", "precision", "--ranking", "l1"], "needs pruning"),
    ],
)
def test_a_pin_that_cannot_hold_is_refused(cnn_files, tmp_path, capsys, flags, cause):
    assert run("train", tmp_path, *on_model(cnn_files), *flags, "--quiet")[0] == 2
    assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_every_technique_is_offered_and_the_front_is_measured(cnn_files, cnn_test, tmp_path):
    flags = ["--test", cnn_test, "--max-macs", 0.7, "--pareto", 3, "--minimize", "size", "--quiet"]
    flags += ["--techniques", "all"]
    code, result = run("train", tmp_path, *on_model(cnn_files), *flags)
    names = {option.name[:4] for node in read_graph(tmp_path / "graph.json").nodes for option in node.options}
    assert code == 0
    assert {"w4a8", "keep", "rank", "rows", "cols", "samp"} <= names
    front = [model["measured"] for model in result["front"]]
    assert 2 <= len(front) <= 3
    assert (np.diff([m["loss"] for m in front]) > 0).all()
    assert (np.diff([m["bytes"] for m in front]) < 0).all()
    assert [(tmp_path / model["file"]).stat().st_size for model in result["front"]] == [m["bytes"] for m in front]
    assert all(model["test"]["samples"] == 256 for model in result["front"])
    section = (tmp_path / "report.html").read_text().split('id="front"')[1].split("</section>")[0]
    assert section.count("<circle") == 2 * len(front)


@pytest.mark.slow
def test_p1_predicts_from_saved_output_changes(cnn_files, tmp_path):
    flags = ["--max-size", 0.16, "--techniques", "precision,pruning", "--predictor", "p1", "--quiet"]
    code, result = run("train", tmp_path, *on_model(cnn_files), *flags)
    saved = np.load(io.BytesIO((tmp_path / "p1.npz").read_bytes()))
    assert code == 0
    assert saved["changes0"].shape == (len(json.loads(str(saved["header"]))["options"]), *saved["original0"].shape)
    assert result["predictor"]["median_relative_error"]["loss"] < 0.6


def test_without_a_predictor_the_search_scores_by_measuring(cnn_files, tmp_path):
    flags = ["--method", "uniform", "--max-size", 0.25, "--predictor", "none", "--quiet"]
    code, result = run("compare", tmp_path, *on_model(cnn_files), *flags)
    assert (code, len(result["trials"])) == (0, 1)
    assert settings_of(tmp_path)["inner"].startswith("w6")  # the widest that fits
