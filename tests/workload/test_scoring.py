"""Whole runs: what is judged, on which evidence, and the one verdict on it."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

from graphpress.cli.main import main
from graphpress.data.samples import Samples
from graphpress.measure.padding import mask_is_padding
from graphpress.measure.runtime import PLAIN, open_session
from tests.support.commands import compress, run
from tests.support.problems import text_classifier, tiny

ROUNDING = "--techniques", "precision"
MLP = "h = MatMul(x, a)  r = Relu(h)  logits = MatMul(r, b)"


def classifier(samples=400, gain=3.0):
    last = gain * np.random.default_rng(1).standard_normal((64, 4)).astype(np.float32) / 8
    return tiny(
        f"g (float[n, 32] x) => (float[n, 4] logits) {{ {MLP} }}", samples=samples, a=(32, 64), b=last - last.mean(0)
    )


def with_weight(net, name, change):
    model = onnx.load_from_string(net.model.SerializeToString())
    tensor = next(x for x in model.graph.initializer if x.name == name)
    tensor.CopyFrom(onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(tensor)).astype(np.float32), name))
    return model


def measure(folder, capsys, *flags):
    code = main(["measure", *map(str, (folder / "model.onnx", folder / "other.onnx", "--json", "--quiet", *flags))])
    return code, json.loads(capsys.readouterr().out or "{}")


def samples_of(data):
    return Samples(lambda row: {name: x[row] for name, x in data.items()}, np.arange(len(next(iter(data.values())))))


def test_an_attention_mask_marks_padding():
    net = text_classifier()
    assert mask_is_padding(open_session(net.model.SerializeToString()), samples_of(net.data), ())


@pytest.mark.parametrize("gaps", ["scattered", "at the end"])
def test_the_gaps_that_a_model_fills_are_no_padding(gaps, tmp_path, capsys):
    rng = np.random.default_rng(0)
    mask = rng.random((64, 8)) > 0.3 if gaps == "scattered" else np.arange(8) < rng.integers(3, 7, (64, 1))
    net = tiny(
        """g (float[n, 8, 2] x, int64[n, 8] mask) => (float[n, 8, 2] y) <int64[1] last = {2}, int64[3] s = {-1, 8, 2}> {
            m = Unsqueeze(mask, last)  seen = Cast<to = 9>(m)  f = Cast<to = 1>(m)  known = Mul(x, f)
            flat = Flatten(known)  guess = MatMul(flat, a)  shaped = Reshape(guess, s)  y = Where(seen, x, shaped) }""",
        data={"x": rng.standard_normal((64, 8, 2)).astype(np.float32), "mask": mask.astype(np.int64)},
        a=(16, 16),
    )
    data = net.save(tmp_path)[1]
    onnx.save(with_weight(net, "a", lambda a: 0.5 * a), tmp_path / "other.onnx")
    code, found = measure(tmp_path, capsys, "--data", data, "--max-drop", 5)
    assert (code, found["quality"]["drop"]["value"] > 20) == (3, True)


@pytest.mark.parametrize(
    "noise",
    [
        "noise = RandomNormalLike<scale = 0.5>(logits)",
        "noise = RandomUniform<shape = [4], high = 2.0>()",
        "p = Sigmoid(x)  coins = Bernoulli(p)  noise = ReduceMax<axes = [1]>(coins)",
        "drawn = Multinomial<sample_size = 4>(x)  noise = Cast<to = 1>(drawn)",
        "half = Constant<value = float {0.5}>()  on = Constant<value = bool {1}>()  noise = Dropout(logits, half, on)",
    ],
)
def test_a_sample_gets_the_same_random_numbers_from_any_model(noise):
    net = tiny(
        f"g (float[n, 32] x) => (float[n, 4] y) {{ {MLP}  {noise}  y = Add(logits, noise) }}",
        samples=400,
        a=(32, 64),
        b=(64, 4),
    )
    model = net.model.SerializeToString()
    assert net.error(model) == 0
    stock = PLAIN.open(model)
    drawn = np.concatenate([stock.run(None, feed)[0] for feed in net.feeds])
    assert net.outputs().std() == pytest.approx(drawn.std(), rel=0.15)
    assert net.outputs().mean() == pytest.approx(drawn.mean(), abs=0.15 * float(drawn.std()))


def test_two_random_operators_draw_different_numbers():
    text = "g (float[n, 4] x) => (float[n, 4] y) { a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b) }"
    assert tiny(text).outputs().std() == pytest.approx(2**0.5, rel=0.15)


def test_a_forecasters_future_is_no_padding_though_it_can_be_cut_off():
    mask = np.arange(8) < np.random.default_rng(0).integers(3, 7, (16, 1))
    net = tiny(
        """g (float[n, t, 2] x, int64[n, t] mask) => (float[n, t, 2] y) <int64[1] last = {2}, int64 one = {1}> {
            m = Unsqueeze(mask, last)  seen = Cast<to = 9>(m)  sums = CumSum(x, one)  guess = MatMul(sums, a)
            y = Where(seen, x, guess) }""",
        data={"x": np.random.default_rng(1).standard_normal((16, 8, 2), np.float32), "mask": mask.astype(np.int64)},
        a=(2, 2),
    )
    assert not mask_is_padding(open_session(net.model.SerializeToString()), samples_of(net.data), ())


def test_a_second_file_with_other_shapes_is_refused(tmp_path, capsys):
    net = classifier()
    data = net.save(tmp_path)[1]
    net.model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 3
    onnx.save(with_weight(net, "b", lambda b: b[:, :3]), tmp_path / "other.onnx")
    assert main(["measure", *(str(tmp_path / name) for name in ("model.onnx", "other.onnx")), "--data", str(data)]) == 2
    assert "as (1, 3), and the first file as (1, 4)" in capsys.readouterr().err


def test_a_models_own_noise_is_no_loss_and_stays_in_the_file(tmp_path):
    text = f"""g (float[n, 32] x) => (float[n, 4] y) {{
        {MLP}  e = RandomNormalLike<scale = 0.3>(logits)  y = Add(logits, e) }}"""
    files = tiny(text, samples=200, a=(32, 256), b=(256, 4)).save(tmp_path)
    code, result = compress(files, tmp_path / "out", "--max-drop", 5, "--minimize", "size", *ROUNDING)
    assert (code, result["costs"]["bytes"] < 0.35 * result["original"]["bytes"]) == (0, True)
    written = onnx.load(tmp_path / "out/model.onnx").graph
    assert ("RandomNormalLike" in [node.op_type for node in written.node], len(written.input)) == (True, 1)


def test_scales_that_are_found_at_run_time_are_judged_in_large_batches(tmp_path):
    net = classifier()
    net.data["x"] *= np.exp(2 * np.random.default_rng(2).standard_normal((400, 1))).astype(np.float32)
    net.model.graph.node.append(onnx.parser.parse_node("scale = Constant<value = float {2}>()"))  # with no batch axis
    net.model.graph.output.append(onnx.helper.make_tensor_value_info("scale", onnx.TensorProto.FLOAT, []))
    files, flags = net.save(tmp_path, labelled=True), ["--max-size", 0.5, "--set", "*=w7d8", *ROUNDING]
    alone = compress(files, tmp_path / "alone", *flags, "--batch-size", 1)[1]["validation"]
    mixed = compress(files, tmp_path / "mixed", *flags)[1]["validation"]
    assert (alone["batch_size"], mixed["batch_size"]) == (None, 100)
    assert mixed["drop"]["value"] > alone["drop"]["value"] + 10


def test_a_model_of_no_use_is_kept_only_as_the_closest(tmp_path):
    files = classifier().save(tmp_path, labelled=True)
    code, result = compress(files, tmp_path / "out", "--max-size", 0.5, "--set", "*:width=keep1")
    assert (code, "of no use" in result["miss"]) == (3, True)
    assert sorted(path.name for path in (tmp_path / "out").glob("*.onnx")) == ["closest.onnx"]


def test_a_run_with_no_budget_promises_no_floor_and_keeps_a_low_kl(tmp_path):
    code, result = compress(classifier().save(tmp_path, labelled=True), tmp_path / "out", *ROUNDING)
    assert (code, result["max_drop"], result["validation"]["loss"]["value"] <= 0.03) == (0, None, True)
    assert result["costs"]["bytes"] < 0.5 * result["original"]["bytes"]


@pytest.mark.slow
def test_outputs_without_evidence_are_numbers_and_the_run_names_the_way_out(tmp_path):
    net = classifier()
    net.model.graph.output[0].name = net.model.graph.node[-1].output[0] = "y"
    result = compress(net.save(tmp_path), tmp_path / "out", *ROUNDING)[1]
    assert (result["validation"]["metric"], result["validation"]["drop"]["value"] <= 1) == ("regression", True)
    assert "--metric classes" in " ".join(result["warnings"])


@pytest.mark.slow
def test_replay_and_measure_give_the_verdict_of_the_search(tmp_path, capsys):
    net = classifier(2000)
    files = net.save(tmp_path)
    assert compress(files, tmp_path / "out", "--max-drop", 4, "--minimize", "size", *ROUNDING)[0] == 0
    (tmp_path / "out/model.onnx").rename(tmp_path / "other.onnx")
    same = np.flatnonzero(net.outputs().argmax(1) == net.outputs((tmp_path / "other.onnx").read_bytes()).argmax(1))
    np.savez(few := tmp_path / "few.npz", x=net.data["x"][same[:10]])
    replay = "--input", files[0], "--plan", tmp_path / "out/plan.json", "--quiet"
    assert run("train", tmp_path / "again", *replay, "--data", files[1])[0] == 0
    capsys.readouterr()
    code, found = measure(tmp_path, capsys, "--data", files[1], "--max-drop", 4)
    assert code == 0
    code, found = measure(tmp_path, capsys, "--data", few, "--max-drop", found["quality"]["drop"]["value"])
    assert (code, found["quality"]["drop"]["value"], "on 10 samples" in found["miss"]) == (3, 0, True)


def test_a_guessed_order_of_classes_is_checked_class_by_class(tmp_path, capsys):
    net = classifier()
    net.save(tmp_path)
    onnx.save(with_weight(net, "b", lambda b: 1.01 * b), tmp_path / "other.onnx")
    for names, drop_name in [("a b c d", "accuracy points"), ("a b d c", "per cent")]:
        np.savez(data := tmp_path / "named.npz", **net.data, labels=np.array(names.split())[net.outputs().argmax(1)])
        found = measure(tmp_path, capsys, "--data", data)[1]
        assert found["quality"]["drop_name"].startswith(drop_name)
    assert "--classes" in " ".join(found["warnings"])


@pytest.mark.parametrize(("wanted", "labelled", "code"), [((0, 1), True, 0), ((0, 1), False, 2), ((0.5, 0.5), True, 2)])
def test_only_labels_can_confirm_how_pixels_are_scaled(wanted, labelled, code, tmp_path, capsys):
    pixels = np.random.default_rng(0).integers(256, size=(160, 4, 4, 3), dtype=np.uint8)
    x = ((pixels.transpose(0, 3, 1, 2) / 255 - wanted[0]) / wanted[1]).astype(np.float32)
    weight = np.random.default_rng(1).standard_normal((48, 3)).astype(np.float32) + np.float32([0.2, 0, -0.2])
    bias = -(x.reshape(160, -1) @ weight).mean(0)
    text = "g (float[n, 3, 4, 4] x) => (float[n, 3] logits) { f = Flatten(x)  logits = Gemm(f, w, b) }"
    net = tiny(text, data={"x": x}, w=weight, b=bias)
    for name in ("model", "other"):
        onnx.save(net.model, tmp_path / f"{name}.onnx")
    for number, (image, label) in enumerate(zip(pixels, net.outputs().argmax(1), strict=True)):
        (folder := tmp_path / "images" / (str(label) if labelled else "")).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    assert (
        main(
            [
                "measure",
                *(str(tmp_path / name) for name in ("model.onnx", "other.onnx")),
                "--data",
                str(tmp_path / "images"),
            ]
        )
        == code
    )
    assert ("--pixel-max" in capsys.readouterr().err) == bool(code)


@pytest.mark.slow
def test_a_classifier_as_scikit_learn_exports_it_is_judged_by_its_scores(tmp_path):
    net, names = classifier(), ["ant", "bee", "cat", "dog"]
    graph, helper = net.model.graph, onnx.helper
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(names, object), "names"))
    graph.node.extend(
        onnx.parser.parse_node(x) for x in ("p = Softmax(logits)", "best = ArgMax<axis = 1, keepdims = 0>(p)")
    )
    graph.node.append(helper.make_node("Gather", ["names", "best"], ["label"]))
    graph.node.append(helper.make_node("ZipMap", ["p"], ["shares"], domain="ai.onnx.ml", classlabels_strings=names))
    net.model.opset_import.add(domain="ai.onnx.ml", version=1)
    shares = helper.make_map_type_proto(
        onnx.TensorProto.STRING, helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    )
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("label", onnx.TensorProto.STRING, ["n"]))
    graph.output.append(helper.make_value_info("shares", helper.make_sequence_type_proto(shares)))
    files = net.save(tmp_path)
    for out in ("first", "from the cache"):
        code, result = compress(files, tmp_path / out, "--max-size", 0.4, "--techniques", "all")
        assert (code, result["validation"]["metric"], result["validation"]["outputs"]) == (0, "classes", ["shares"])
        assert 0 < result["validation"]["loss"]["value"] < 0.01
