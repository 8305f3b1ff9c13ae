"""Models over 2 GB, with that limit lowered so that small ones take the same way."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import graphpress
from graphpress.cli.main import main
from graphpress.measure.runtime import PLAIN, EvictableSession, open_session
from graphpress.network import external, onnx_file
from graphpress.network.flow import trace_flow
from graphpress.network.layers import find_layers
from graphpress.network.simplify import simplify
from graphpress.quantization.statistics import gather_in_parts, gather_statistics
from tests.support.large_models import write_samples, write_stack


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(onnx_file, "LARGE_BYTES", 1000)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    return write_stack(folder, 3, 256, 384), write_samples(folder / "x.npz", 400, 256, 16)


def train(model, out, *flags):
    return main(["train", *map(str, ["--input", model, "--out", out, "--quiet", "--epochs", 80, *flags])])


def error_of(model, out, data):
    feed = {"x": np.load(data)["x"]}
    wanted, found = (ort.InferenceSession(path).run(None, feed)[0] for path in (model, out / "model.onnx"))
    return np.square(found - wanted).mean() / wanted.var()


@pytest.mark.slow
def test_the_result_is_two_files_that_fit_the_budget_and_run_wherever_they_are_moved(stack, tmp_path):
    model, data = stack
    assert train(model, tmp_path / "run", "--data", data, "--max-size", 0.16) == 0
    moved = shutil.move(tmp_path / "run", tmp_path / "moved")
    result, files = json.loads((moved / "result.json").read_text()), sorted(moved.glob("model.onnx*"))
    assert [path.name for path in files] == ["model.onnx", "model.onnx.data"]
    assert sum(path.stat().st_size for path in files) == result["costs"]["bytes"] <= result["budgets"]["bytes"]
    assert str(tmp_path).encode()[1:] not in files[0].read_bytes()
    assert not (moved / ".unfinished").exists()
    assert error_of(model, moved, data) < 0.01
    assert all(layer["setting"][-2:] in ("a8", "d8") for layer in result["layers"])
    onnx.checker.check_model(files[0])

    assert train(model, tmp_path / "again", "--data", data, "--max-size", 0.16) == 0
    assert "rounding" in json.loads((tmp_path / "again/result.json").read_text())["reused"]
    assert error_of(model, tmp_path / "again", data) < 0.01
    assert main(["measure", *map(str, [model, files[0], "--data", data, "--max-size", 0.16, "--quiet"])]) == 0


@pytest.mark.parametrize("flags", [[], ["--ort-operators", "--max-memory", 0.2]])
@pytest.mark.slow
def test_it_needs_no_data(stack, tmp_path, flags):
    assert train(stack[0], tmp_path, *flags) == 0
    assert error_of(stack[0], tmp_path, stack[1]) < 0.03


@pytest.mark.parametrize(
    "flags", [["--techniques", "pruning"], ["--finetune-epochs", 1], ["--size-as", "gzip"], ["--set", "up0=rank8"]]
)
def test_what_needs_the_whole_model_in_memory_is_refused(stack, tmp_path, capsys, flags):
    assert train(stack[0], tmp_path, "--data", stack[1], *flags) == 2
    assert "over 2 GB" in capsys.readouterr().err


def test_from_python_the_result_is_a_path_that_lasts_as_long_as_it_does(stack, tmp_path):
    result = graphpress.compress(stack[0], epochs=0)
    result.save(tmp_path / "small.onnx")
    path = Path(result.model)
    assert ort.InferenceSession(result.model).get_outputs()[0].name == "logits"
    del result
    assert not path.exists()
    (tmp_path / "small.onnx").rename(tmp_path / "model.onnx")
    assert (tmp_path / "small.onnx.data").exists()
    assert error_of(stack[0], tmp_path, stack[1]) < 0.01


def test_a_weight_that_changes_changes_the_bytes_that_stand_for_the_model(stack, tmp_path):
    path = shutil.copytree(stack[0].parent, tmp_path / "copy") / stack[0].name
    before = onnx_file.read_onnx(path).model.SerializeToString()
    with (path.parent / "weights.bin").open("r+b") as file:
        file.write(b"1234")
    assert len(before) < 20_000
    assert before != onnx_file.read_onnx(path).model.SerializeToString()


def test_spilled_arrays_are_equal_and_stored_once_across_files(tmp_path, monkeypatch):
    monkeypatch.setattr(external, "SEGMENT_BYTES", 100_000)
    spill, rng = external.Spill(tmp_path), np.random.default_rng(0)
    arrays = [rng.standard_normal((size, 33)).T for size in (100, 101, 500, 3, 150)]
    kept = [spill(x) for x in arrays * 2]
    assert all(np.array_equal(a, b) for a, b in zip(arrays * 2, kept, strict=True))
    assert len(list(tmp_path.iterdir())) == 3
    assert external.tensor_of(kept[0], "whole").external_data
    for view in (kept[0].T, kept[0][:20], kept[0][1:]):
        np.testing.assert_array_equal(external.array_of(external.tensor_of(view, "view")), view)


def test_the_original_gives_way_to_other_sessions_and_comes_back(stack):
    model, feed = onnx_file.read_onnx(stack[0]).model.SerializeToString(), {"x": np.ones((1, 256), np.float32)}
    original = EvictableSession(model, PLAIN)
    wanted = open_session(model).run(None, feed)
    assert original.session is None
    np.testing.assert_array_equal(original.run(None, feed), wanted)


def test_statistics_in_parts_equal_those_of_one_pass(cnn_files):
    network = simplify(onnx.load(cnn_files[0]))
    layers, name = find_layers(network)[0], network.shell.graph.input[0].name
    flow, feeds = trace_flow(network, layers), [{name: x[None]} for x in np.load(cnn_files[1])[name][:4]]
    whole, parts = gather_statistics(network, layers, flow, feeds, [1] * 4), []
    for part, found in gather_in_parts(network, layers, flow, feeds, [1] * 4, 1, True):
        parts.append(part)
        np.testing.assert_allclose(found.moments[part[0]].matrix(True), whole.moments[part[0]].matrix(True), atol=1e-4)
    assert parts == [[index] for index in range(len(layers))]
    assert found.activation_scales.keys() == whole.activation_scales.keys()
    assert all(
        found.activation_scales[name].scale == pytest.approx(grid.scale, rel=0.01)
        for name, grid in whole.activation_scales.items()
    )
