"""Rates: their prices, their sizes, and what they gain over whole bit widths."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphpress.deploy.needs import needs_of
from graphpress.network.load_stages import STAGES, is_staged
from graphpress.network.network import reads
from graphpress.profiling.option_bytes import option_bytes
from graphpress.quantization.formats.per_channel import per_channel
from graphpress.quantization.formats.rated import RATES, rated
from graphpress.quantization.formats.registry import parse_precision
from graphpress.quantization.stored import Storage
from graphpress.quantization.weights import quantize_layer
from tests.support import rates
from tests.support.commands import compress


@pytest.fixture(scope="module", params=[rates.dense, rates.conv])
def layer(request):
    net = request.param()
    return net, rates.priced_rewriter(net)


def bits_of(weight):
    return 8 * sum(array.nbytes for array in weight.codes.arrays) / weight.original.size


def test_a_whole_number_is_a_bit_width_and_a_decimal_is_a_rate():
    assert parse_precision("w3a8") == per_channel(3, "static")
    assert parse_precision("w3.0a8") == rated(3.0, "static")
    assert parse_precision("w3.1a8") is None


def test_only_what_is_built_is_rounded():
    rewriter = rates.priced_rewriter(rates.dense())
    option_bytes(rewriter)
    assert {x.name for x in rewriter.quantized[0].by_precision} == {"fp16", "w4"}
    rewriter.build({0: rated(2.5, "static")})
    assert {x.name for x in rewriter.quantized[0].by_precision} == {"fp16", "w4", "w2.5"}


@pytest.mark.parametrize("rate", RATES[1::3])
def test_a_weight_fills_its_rate_and_has_about_the_error_of_its_price(layer, rate):
    weight = layer[1].weight(0, rated(rate))
    assert 0.97 * rate < bits_of(weight) <= rate
    assert weight.stored.error == pytest.approx(weight.quantized.error(rated(rate)), rel=0.3)
    assert np.abs(weight.codes.integers()).max() <= 63  # two products with a uint8 then fit 16 bits


@pytest.mark.parametrize("bits", [8, 6, 3, 2])
def test_a_bit_width_has_about_the_error_of_its_price(layer, bits):
    weight = layer[1].weight(0, per_channel(bits))
    assert weight.stored.error == pytest.approx(weight.quantized.error(per_channel(bits)), rel=0.15)


@pytest.mark.parametrize("storage", [Storage(), Storage(no_pack=True)], ids=["packed", "plain"])
def test_no_file_is_larger_than_its_price(layer, storage):
    rewriter = replace(layer[1], storage=storage)
    sizes, fixed_bytes = option_bytes(rewriter)
    for precision in rewriter.precisions_of(0)[1::4]:
        spare = sizes[0, precision] + fixed_bytes - len(rewriter.build({0: precision}))
        assert 0 <= spare < 1200 + 0.03 * sizes[0, precision], precision.name


def test_the_steps_follow_the_importance_and_that_lowers_the_weighted_error():
    net, importance = rates.dense(), np.float32([0.2, 1.8] * 256)
    errors = []
    for known in (importance, None):
        rewriter = rates.priced_rewriter(net, known)
        change = net.outputs(rewriter.build({0: rated(3.0)})) - net.outputs()
        errors.append(np.square(change).mean(0))
    assert errors[0][::2].mean() / errors[0][1::2].mean() == pytest.approx(9, rel=0.2)
    assert errors[0] @ importance < errors[1] @ importance


@pytest.mark.parametrize("kind", ["zero", "constant", "one outlier", "heavy tails"])
@pytest.mark.parametrize("rate", [0.5, 3.0])
def test_odd_weights_keep_to_their_rate(layer, kind, rate):
    rng, weight = np.random.default_rng(0), layer[1].weight(0, rated(rate))
    values = {
        "zero": np.zeros_like(weight.original),
        "constant": np.full_like(weight.original, 0.3),
        "one outlier": np.where(weight.original == weight.original.max(), np.float32(1e4), weight.original),
        "heavy tails": rng.standard_cauchy(weight.original.shape).astype(np.float32),
    }[kind]
    quantized = quantize_layer(weight.layer, values, None, None, None, [rated(rate)])
    odd = replace(weight, original=values, quantized=quantized)
    assert bits_of(odd) <= rate
    assert np.square(odd.restored() - values).sum() <= 0.05 * np.square(values).sum()


@pytest.mark.parametrize("shape", [(1, 1), (8, 4), (30, 20)])
def test_the_small_remains_of_a_pruned_layer_are_not_rounded_away(shape):
    weight = rates.priced_rewriter(rates.two_layers()).weight(0, rated(1.5))
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    quantized = quantize_layer(weight.layer, values, None, None, None, [rated(1.5)])
    restored = replace(weight, original=values, quantized=quantized).restored()
    assert np.square(restored - values).sum() < 0.1 * np.square(values).sum()


def test_a_large_model_is_decoded_in_stages_and_nothing_of_them_is_left_after_loading(tmp_path):
    net = rates.deep_and_wide()
    rewriter = rates.priced_rewriter(net)
    plan = dict(enumerate([rated(3.0, "dynamic"), per_channel(3, "dynamic"), rated(4.0), per_channel(8)] * 2))
    staged = rewriter.build(plan)
    assert STAGES // 2 < [node.op_type for node in onnx.load_model_from_string(staged).graph.node].count("If") < STAGES
    gates = [node for node in onnx.load_model_from_string(staged).graph.node if node.op_type == "If"]
    assert all(len(reads(node)) == 1 for node in gates)  # OpenVINO refuses a branch that reads an outer constant
    assert needs_of(staged)["onnxruntime"] == "1.17.0"
    sizes, fixed_bytes = option_bytes(rewriter)
    assert len(staged) <= fixed_bytes + sum(sizes[item] for item in plan.items())
    loaded = []
    for model in (staged, rewriter.draft(plan).network.to_model().SerializeToString()):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
        answer = ort.InferenceSession(model, options).run(None, net.feeds[0])[0]
        nodes = onnx.load(tmp_path / "loaded.onnx").graph.node
        assert not is_staged(nodes)
        loaded.append((sorted(node.op_type for node in nodes), answer.tolist()))
    assert loaded[0] == loaded[1]


@pytest.fixture(scope="module")
def two_layers(tmp_path_factory):
    net = rates.two_layers()
    return net, net.save(tmp_path_factory.mktemp("two"))


def test_a_run_takes_rates_by_itself_and_they_beat_bit_widths(two_layers, tmp_path):
    net, files = two_layers
    code, result = compress(
        files, tmp_path / "rates", "--max-size", 0.107, "--techniques", "precision", "--max-latency", "100ms"
    )
    assert code == 0
    assert all("." in layer["setting"] for layer in result["layers"])
    model = (tmp_path / "rates/model.onnx").read_bytes()
    assert compress(files, tmp_path / "widths", "--max-size", 0.12, "--set", "*=w3")[0] == 0
    widths = (tmp_path / "widths/model.onnx").read_bytes()
    assert len(model) < 1.02 * len(widths)
    assert net.error(model) < net.error(widths)
    assert compress(files, tmp_path / "again", "--epochs", 2000, "--plan", tmp_path / "rates/plan.json")[0] == 0
    assert (tmp_path / "again/model.onnx").read_bytes() == model


@pytest.mark.parametrize(
    "flags",
    [
        ["--set", "first:width=keep75%", "--set", "first=w4.0d8", "--set", "second=w4.0a8"],
        ["--set", "first=rank64+w4.0a8", "--set", "second=w4.0"],
        ["--set", "*=w4.0d8", "--finetune-epochs", 1],
    ],
    ids=["pruning", "low rank", "fine-tuning"],
)
def test_rates_combine_with_the_other_techniques(two_layers, tmp_path, flags):
    net, files = two_layers
    code, result = compress(files, tmp_path, "--max-size", 0.15, "--techniques", "precision", *flags)
    assert code == 0
    assert all("w4.0" in layer["setting"] for layer in result["layers"][:2])
    assert net.error((tmp_path / "model.onnx").read_bytes()) < 0.6


def test_a_download_holds_the_same_integers_as_plain_int8(two_layers, tmp_path):
    net, files = two_layers
    outputs = []
    for size_as in ("file", "gzip"):
        code, _ = compress(files, tmp_path / size_as, "--set", "*=w3.0d8", "--max-size", "60kB", "--size-as", size_as)
        model = (tmp_path / size_as / "model.onnx").read_bytes()
        outputs.append(net.outputs(model).tolist())
        assert code == 0
        assert (b"CumSum" in model) == (size_as == "file")
    assert outputs[0] == outputs[1]


def test_a_small_layer_is_refused_a_rate(cnn_files, tmp_path, capsys):
    assert compress(cnn_files, tmp_path, "--set", "inner=w2.5a8")[0] == 2
    assert "rates are for layers of 32,768 weights or more" in capsys.readouterr().err
