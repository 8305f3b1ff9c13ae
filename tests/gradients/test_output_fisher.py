import numpy as np
import pytest

from tests.support.commands import compress, run, written
from tests.support.problems import tiny

DENSE = "g (float[b, 48] x) => (float[b, 4] y) {{ [first] a = MatMul(x, w0) h = Relu(a) c = MatMul(h, w1) {} }}"
CONV = """g (float[b, 48, 3, 3] x) => (float[b, 4] y) {{
    [first] a = Conv(x, w0) h = Relu(a) m = Conv(h, w1) p = GlobalAveragePool(m) c = Flatten(p) {}
}}"""


def loud_but_unheard(text, ending):
    """The last 16 hidden units have the larger weights, but write only to channels that the head ignores."""
    rng = np.random.default_rng(0)
    w0, w1, w2 = (rng.standard_normal(shape, np.float32) / 4 for shape in ((48, 32), (32, 32), (32, 4)))
    w1[:16, 16:], w1[16:, :16], w2[16:] = 0, 0, 0
    w1[:16, :16] = np.eye(16) + 0.1 * w1[:16, :16]
    w1[16:] *= 2
    w2[:16] = np.tile(np.eye(4) - 0.25, (4, 1))
    if text == CONV:
        w0, w1 = w0.T[..., None, None], w1.T[..., None, None]
    return tiny(text.format(ending), samples=600, w0=w0, w1=w1, w2=w2)


def halved(net, folder, metric, pin="first:width=keep50%"):
    pins = ["--set", "*=fp32", "--set", pin, "--techniques", "precision", "--metric", metric]
    compress(net.save(folder), folder / "run", "--max-size", 1, *pins)
    return written(folder / "run")


@pytest.mark.parametrize("text", [DENSE, CONV], ids=["dense", "conv"])
@pytest.mark.parametrize(
    ("metric", "ending"),
    [
        ("classes", "y = MatMul(c, w2)"),
        ("binary", "z = MatMul(c, w2) y = Sigmoid(z)"),
        ("regression", "y = MatMul(c, w2)"),
    ],
)
@pytest.mark.slow
def test_pruning_keeps_the_units_that_the_answers_depend_on(text, metric, ending, tmp_path):
    net = loud_but_unheard(text, ending)
    assert net.error(halved(net, tmp_path, metric)) < 0.1


@pytest.mark.parametrize("text", [DENSE, CONV], ids=["dense", "conv"])
def test_low_rank_keeps_the_components_that_the_answers_depend_on(text, tmp_path):
    net = loud_but_unheard(text, "y = MatMul(c, w2)")
    assert net.error(halved(net, tmp_path, "regression", "w1=rank4+fp32")) < 0.1


def test_pruning_goes_on_where_no_gradient_passes(tmp_path):
    net = loud_but_unheard(DENSE, "z = MatMul(c, w2) y = Asinh(z)")
    assert np.isfinite(net.error(halved(net, tmp_path, "regression")))


def test_a_replay_ranks_by_the_same_metric(tmp_path):
    net = loud_but_unheard(DENSE, "y = MatMul(c, w2)")
    model, files = halved(net, tmp_path, "regression"), net.save(tmp_path)
    _, result = run(
        "train", tmp_path / "again", "--input", files[0], "--data", files[1], "--plan", tmp_path / "run/plan.json"
    )
    assert result["loss_name"] == "relative squared error"
    assert (tmp_path / "again/model.onnx").read_bytes() == model
