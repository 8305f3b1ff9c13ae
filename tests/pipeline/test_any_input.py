"""Whole runs on models that are not fed a plain batch."""

import json

import numpy as np
import pytest

from graphpress.cli.main import main
from graphpress.measure.runtime import open_session
from graphpress.metrics.quality import Bound, Estimate, Quality
from graphpress.workload.stream_bound import with_wider_bound
from tests.support.commands import compress, run
from tests.support.problems import tiny

RNG = np.random.default_rng(0)


def long_memory():
    """It forgets slowly, so an error of its weights grows to many times what one call shows."""
    return tiny(
        """g (float[1, 16] x, float[1, 1, 48] h_in) => (float[1, 8] y, float[1, 1, 48] h_out) {
            [in] a = MatMul(x, w)  [keep] b = MatMul(h_in, r)  h_out = Add(a, b)
            flat = Flatten(h_out)  [out] y = MatMul(flat, v)
        }""",
        data={"x": RNG.standard_normal((8, 100, 16), np.float32)},
        w=(16, 48),
        v=(48, 8),
        r=(0.99 * np.linalg.qr(RNG.standard_normal((48, 48)))[0]).astype(np.float32),
    )


def streamed(model, recordings):
    session, answers = open_session(model), []
    for frames in recordings:
        state = np.zeros((1, 1, 48), np.float32)
        for frame in frames:
            y, state = session.run(None, {"x": frame[None], "h_in": state})
            answers.append(y)
    return np.concatenate(answers)


@pytest.mark.slow
def test_a_stream_is_judged_with_the_errors_that_build_up_in_it(tmp_path, capsys):
    net = long_memory()
    files = net.save(tmp_path)
    (tmp_path / "plan.json").write_text(json.dumps({"settings": {"keep": "w7"}}))
    code, result = run(
        "train", tmp_path / "out", "--input", files[0], "--data", files[1], "--plan", tmp_path / "plan.json"
    )
    assert code == 0
    assert [layer["setting"] for layer in result["layers"]] == ["fp32", "w7", "fp32"]  # the plan names only one
    old, new = (streamed(path.read_bytes(), net.data["x"]) for path in (files[0], tmp_path / "out/model.onnx"))
    error = 100 * np.sqrt(np.square(new - old).mean() / old.var(0).mean())
    assert error > 4  # one call has about 1
    assert result["validation"]["drop"]["value"] == pytest.approx(error, rel=0.4)
    assert result["validation"]["outputs"] == ["y"]

    capsys.readouterr()
    assert main(["measure", str(files[0]), str(tmp_path / "out/model.onnx"), "--data", str(files[1]), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["quality"]["drop"]["value"] == pytest.approx(error, rel=0.25)


def test_frames_that_err_together_widen_the_bound():
    figure = Estimate(1, 1, 1)
    quality = Quality(800, "", "", figure, "", figure, Bound(1.0, 1.1), False, (), 1.0)
    apart, together = RNG.random(800), RNG.random(8).repeat(100)
    assert with_wider_bound(quality, apart, [100] * 8).bound.high < 1.3
    assert with_wider_bound(quality, together, [100] * 8).bound.high > 2


@pytest.mark.parametrize("flags", [(), ("--batch-size", 4), ("--finetune-epochs", 1)])
@pytest.mark.slow
def test_a_scalar_a_string_and_a_batch_on_the_second_axis(flags, tmp_path):
    net = tiny(
        """g (float gain, float[3, batch, 32] x, string[batch, 1] town) => (float[batch, 16] y) {
            one = ai.onnx.ml.LabelEncoder <keys_strings = ["north"], values_floats = [1.0]> (town)
            h = MatMul(x, w)  top = ReduceMax <axes = [0], keepdims = 0> (h)  s = Mul(top, gain)  y = Add(s, one)
        }""",
        data={"x": RNG.standard_normal((64, 3, 32)), "gain": 2.0, "town": RNG.choice(["north", "south"], 64)},
        w=(32, 16),
    )
    net.model.opset_import.add(domain="ai.onnx.ml", version=2)
    code, result = compress(net.save(tmp_path), tmp_path / "out", "--max-size", 0.7, *flags)
    assert code == 0
    batch = 4 if "--batch-size" in flags else 1
    assert result["timed_shapes"] == {"gain": [], "x": [3, batch, 32], "town": [batch, 1]}
    assert result["validation"]["drop"]["value"] < 3
