"""Other devices, downloads and servers."""

import gzip
import json
import subprocess
import sys

import brotli
import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphpress.cli.main import main
from graphpress.data.inputs import inputs_of
from graphpress.data.samples import Samples
from graphpress.deploy.options import Deployment
from graphpress.errors import InputError
from graphpress.measure.answers import answers_of
from graphpress.measure.runtime import open_session, trace_kernels
from graphpress.measure.serving import Serving, make_serving
from graphpress.quantization.formats.per_channel import per_channel
from tests.support.commands import compress
from tests.support.problems import residual_cnn, text_classifier, tiny

# Runs a script as a device would that has nothing of ours.
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["graphpress", "torch", "onnx", "scipy"]))
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def settings_of(result):
    return {layer["id"]: layer["setting"] for layer in result["layers"]}


def options_of(out):
    nodes = json.loads((out / "graph.json").read_text())["nodes"]
    return {node["id"]: {option["name"] for option in node["options"]} for node in nodes}


@pytest.fixture(scope="module")
def table(cnn_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("device") / "probes"
    assert main(["probes", "--input", str(cnn_files[0]), "--out", str(folder), "--quiet"]) == 0
    flags = ["--threads", "2", "--seconds", "0.02", "--name", "the board"]
    subprocess.run([sys.executable, "-c", BARE, folder / "time_probes.py", *flags], check=True, capture_output=True)
    return json.loads((folder / "timings.json").read_text())


def test_a_probe_runs_the_kernels_that_a_real_plan_does(cnn_files, tmp_path):
    net = residual_cnn()
    assert main(["probes", "--input", str(cnn_files[0]), "--out", str(tmp_path), "--quiet"]) == 0
    models = (
        (tmp_path / "w4a8.onnx").read_bytes(),
        net.rewriter().build(dict.fromkeys(range(5), per_channel(4, "static"))),
    )
    probe, real = ([kernel.op for kernel in trace_kernels(model, net.feeds[0], 1)[0]] for model in models)
    assert probe.count("QLinearConv") == real.count("QLinearConv") == 4
    assert "Relu" not in probe


def saved(table, folder):
    (folder / "timings.json").write_text(json.dumps(table))
    return folder / "timings.json"


def test_the_script_times_every_kernel_of_every_layer(table):
    assert (table["device"], table["threads"]) == ("the board", 2)
    assert set(table["layers"]["inner"]) == {"float", "static signed", "static unsigned"}
    assert len(table["layers"]["head"]) == 5
    assert all(ms > 0 for times in table["layers"].values() for ms in times.values())
    floats = table["fixed_ms"] + sum(times["float"] for times in table["layers"].values())
    assert floats == pytest.approx(table["original_ms"], rel=0.01)


@pytest.mark.parametrize("quick", ["stem", "last"])
def test_a_table_steers_the_plan_and_latency_is_called_predicted(cnn_files, table, tmp_path, capsys, quick):
    """On this device int8 helps one layer, and hurts the others."""
    layers = {
        name: {k: 2 if k == "float" else 1 if name == quick else 9 for k in x} for name, x in table["layers"].items()
    }
    device = table | {"layers": layers, "original_ms": 10, "fixed_ms": 0, "conversion_ms_per_million": 0}
    flags = ["--max-latency", "9.5ms", "--techniques", "precision", "--latency-table", saved(device, tmp_path)]
    code, result = compress(cnn_files, tmp_path / "out", *flags)
    assert (code, result["costs"]["latency_ms"], result["original"]["latency_ms"]) == (0, 9, 10)
    assert [name for name, setting in settings_of(result).items() if setting.endswith("a8")] == [quick]
    assert "predicted for the board, on 2 threads" in capsys.readouterr().out
    assert "Every budget is predicted to hold" in (tmp_path / "out/report.html").read_text()
    replay = compress(cnn_files, tmp_path / "again", "--epochs", 2000, "--plan", tmp_path / "out/plan.json")
    assert replay[1]["costs"] == result["costs"]


@pytest.mark.parametrize("predictor", ["p2", "p1"])
@pytest.mark.parametrize("budget_ms", [5.05, 4.9])
@pytest.mark.slow
def test_a_budget_at_int8s_latency_is_met_without_pruning(cnn_files, table, tmp_path, budget_ms, predictor):
    """On this device the model takes 5 ms in int8."""
    layers = {name: {k: 2 if k == "float" else 1 for k in x} for name, x in table["layers"].items()}
    device = table | {"layers": layers, "original_ms": 10, "fixed_ms": 0, "conversion_ms_per_million": 0}
    flags = ["--max-latency", f"{budget_ms}ms", "--latency-table", saved(device, tmp_path), "--predictor", predictor]
    code, result = compress(cnn_files, tmp_path / "out", *flags, "--techniques", "precision", "pruning")
    assert (code, result["costs"]["latency_ms"], result["costs"]["macs"]) == (0, 5, result["original"]["macs"])


def test_a_table_also_prices_pruned_layers(cnn_files, table, tmp_path):
    slow = {name: {kernel: 100 * ms for kernel, ms in times.items()} for name, times in table["layers"].items()}
    device = table | {"layers": slow, "original_ms": 100 * table["original_ms"], "fixed_ms": 100 * table["fixed_ms"]}
    flags = ["--max-macs", 0.5, "--techniques", "pruning", "--latency-table", saved(device, tmp_path)]
    code, result = compress(cnn_files, tmp_path / "out", *flags)
    assert code == 0
    assert 0.2 < result["costs"]["latency_ms"] / device["original_ms"] <= 1.05


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"weights": {"stem": "16x8x3x3"}}, "another architecture: layer 'stem'"),
        ({"layers": {"stem": {"float": 1}}}, "another architecture: layer 'inner'"),
        ({"original_ms": "9"}, "without quotes"),
        ({"format_version": 2}, "newer graphpress"),
        ({"input_shapes": {"image": [4, 8, 6, 6]}}, "was timed with 'image' at 4x8x6x6"),
        ({"probes": []}, "Run time_probes.py"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(cnn_files, table, tmp_path, capsys, change, cause):
    assert (
        compress(cnn_files, tmp_path / "out", "--batch-size", 1, "--latency-table", saved(table | change, tmp_path))[0]
        == 2
    )
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(("target", "unsigned"), [("x86", []), ("arm", ["head"]), ("wasm", ["stem", "head"])])
def test_a_target_limits_the_options(cnn_files, tmp_path, target, unsigned):
    assert compress(cnn_files, tmp_path, "--max-size", 0.3, "--target", target)[0] == 0
    assert [name for name in ("stem", "head") if "w8a8" in options_of(tmp_path)[name]] == unsigned


def test_plain_int8_is_priced_exactly_and_needs_no_unpacking(cnn_files, tmp_path, capsys):
    code, result = compress(cnn_files, tmp_path, "--max-size", 0.3, "--no-pack", "--set", "inner=w3a8")
    model = onnx.load(tmp_path / "model.onnx")
    assert code == 0
    assert not {"BitShift", "BitwiseAnd"} & {node.op_type for node in model.graph.node}
    assert result["trials"][0]["predicted"]["bytes"] == pytest.approx(
        result["trials"][0]["measured"]["bytes"], rel=0.02
    )
    assert result["needs"] == {"opsets": {"ai.onnx": 18}, "optimisation": "all", "onnxruntime": "1.15.0"}
    assert "needs opset 18" in capsys.readouterr().out
    assert residual_cnn().error(model.SerializeToString()) < 0.3


@pytest.mark.parametrize(("encoding", "squeeze"), [("gzip", gzip.compress), ("brotli", brotli.compress)])
@pytest.mark.slow
def test_a_download_budget_holds_on_the_compressed_bytes(cnn_files, tmp_path, encoding, squeeze):
    code, result = compress(cnn_files, tmp_path / "out", "--max-size", "22kB", "--size-as", encoding)
    model = (tmp_path / "out/model.onnx").read_bytes()
    assert code == 0
    assert 20_000 < len(squeeze(model)) == result["costs"]["bytes"] <= 22_000 < len(model) == result["file_bytes"]
    assert result["original"]["bytes"] == len(squeeze(cnn_files[0].read_bytes()))
    compress(cnn_files, tmp_path / "again", "--epochs", 2000, "--plan", tmp_path / "out/plan.json")
    assert (tmp_path / "again/model.onnx").read_bytes() == model
    as_file = compress(
        cnn_files, tmp_path / "file", "--epochs", 2000, "--plan", tmp_path / "out/plan.json", "--size-as", "file"
    )
    assert (as_file[0], as_file[1]["deployment"]) == (3, {})


def test_storage_is_chosen_per_layer(cnn_files, tmp_path):
    pins = ["--set", "*=w8", "--set", "inner=w4", "--set", "outer=w7"]
    compress(cnn_files, tmp_path, "--max-size", 0.5, "--size-as", "brotli", *pins)
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert sum(list(x.dims) == [32, 32, 3, 3] for x in graph.initializer) == 2  # outer and last
    assert sum(node.op_type == "BitwiseAnd" for node in graph.node) == 1


def alone_and_in_a_batch(model):
    net, session = text_classifier(), ort.InferenceSession(model)
    together = session.run(None, {name: x[:32] for name, x in net.data.items()})[0]
    short = [{name: x[:, : feed["attention_mask"].sum()] for name, x in feed.items()} for feed in net.feeds[:32]]
    return np.concatenate([session.run(None, feed)[0] for feed in short]), together


@pytest.mark.slow
def test_batch_invariant_answers_do_not_depend_on_their_neighbours(text_files, tmp_path, capsys):
    def difference(name, *flags):
        assert compress(text_files, tmp_path / name, "--max-size", 0.3, *flags)[0] == 0
        return np.abs(np.subtract(*alone_and_in_a_batch(tmp_path / name / "model.onnx"))).max()

    assert difference("dynamic", "--set", "up=w7d8") > 1e-3
    assert difference("static", "--set", "up=w7a8", "--batch-invariant") < 1e-5
    assert not [name for names in options_of(tmp_path / "static").values() for name in names if "d8" in name]
    assert compress(text_files, tmp_path / "both", "--set", "up=w7d8", "--batch-invariant")[0] == 2
    assert "--batch-invariant rules out" in capsys.readouterr().err


@pytest.mark.slow
def test_batch_size_and_shape_set_what_is_timed_and_scored(text_files, tmp_path):
    pins = ["--max-size", 0.5, "--set", "*=w8", "--set", "up=w8d8"]
    alone = compress(text_files, tmp_path / "alone", *pins)[1]
    served = compress(text_files, tmp_path / "served", *pins, "--batch-size", 8, "--shape", 20, "--provider", "cpu")[1]
    assert served["timed_shapes"] == {"input_ids": [8, 20], "attention_mask": [8, 20]}
    assert served["original"]["macs"] > 8 * alone["original"]["macs"]
    assert served["validation"]["samples"] == alone["validation"]["samples"]
    assert served["validation"]["loss"]["value"] > alone["validation"]["loss"]["value"]  # one scale for eight samples


@pytest.mark.parametrize("serving", [Serving(4), Serving(3, 9), Serving(1, 9)])
def test_answers_from_padded_batches_are_shaped_as_if_run_alone(serving):
    net = tiny(
        """g (int64[b, n] ids, int64[b, n] mask) => (float[b, n, 7] states, float[b, n] scores, float[b, 7] pooled) {
            states = Gather(rows, ids)
            scores = ReduceMax <axes = [2], keepdims = 0> (states)
            zero = Constant <value = int64 {0}> ()
            pooled = Gather <axis = 1> (states, zero)
        }""",
        data={},
        rows=(20, 7),
    )
    samples = Samples(lambda row: {"ids": np.arange(row + 2), "mask": np.ones(row + 2, np.int64)}, np.arange(10))
    session = open_session(net.model.SerializeToString())
    np.testing.assert_equal(serving.answers(session, samples), answers_of(session, samples))


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"shape": ("8x9x9",)}, "fixes axis 2 of 'image' at 6"),
        ({"shape": ("picture=8x6x6",)}, "fits no input"),
        ({"shape": ("4x8x6x6",), "batch_size": 2}, "Make them agree"),
        ({"shape": ("8x6x6", "8x6x6")}, "twice"),
        ({"shape": ("9999x8x6x6",)}, "Give a smaller one"),
    ],
)
def test_a_shape_that_the_model_cannot_take_is_refused(asked, cause):
    net = residual_cnn()
    with pytest.raises(InputError, match=cause):
        make_serving(Deployment(**asked), inputs_of(net.model), net.feeds[0])


def test_a_shape_does_not_become_the_batch_of_an_input_with_fewer_axes():
    sample = {"pixels": np.zeros((1, 3, 8, 8)), "pixel_mask": np.ones((1, 8, 8))}
    assert make_serving(Deployment(shape=("3x16x16",)), [], sample) == Serving(1, 0, {"pixels": (3, 16, 16)})


def test_a_table_needs_no_times_for_kernels_that_are_not_allowed(cnn_files, table, tmp_path):
    flags = ["--max-size", 0.3, "--set", "head=w4g32", "--latency-table", saved(table, tmp_path)]
    assert compress(cnn_files, tmp_path / "out", *flags)[0] == 0


def test_an_unknown_provider_is_refused_with_those_that_exist(cnn_files, tmp_path, capsys):
    assert compress(cnn_files, tmp_path, "--provider", "abacus")[0] == 2
    assert "cpu" in capsys.readouterr().err


def test_a_slower_result_says_so(cnn_files, table, tmp_path):
    layers = {name: {k: 2 if k == "float" else 2.1 for k in times} for name, times in table["layers"].items()}
    device = table | {"layers": layers, "original_ms": 10, "fixed_ms": 0, "conversion_ms_per_million": 0}
    flags = ["--max-size", 0.3, "--set", "*=w7", "--set", "stem=w7a8", "--latency-table", saved(device, tmp_path)]
    assert "1.0% slower than the original" in compress(cnn_files, tmp_path / "out", *flags)[1]["warnings"][-1]
