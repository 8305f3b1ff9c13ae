import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from graphpress.building import builder
from graphpress.building import temperature as tempering
from tests.support.commands import compress
from tests.support.problems import tiny

ENDINGS = {
    "logits": "y = Gemm(h, w1, b1)",
    "copied logits": "z = Gemm(h, w1, b1) y = Identity(z)",
    "softmax": "z = Gemm(h, w1, b1) y = Softmax(z)",
    "log softmax": "z = Gemm(h, w1, b1) y = LogSoftmax(z)",
    "sigmoid": "z = Gemm(h, w1, b1) y = Sigmoid(z)",
}


def classifier(ending):
    text = f"g (float[b, 24] x) => (float[b, 6] y) {{ [first] a = Gemm(x, w0, b0) h = Relu(a) {ending} }}"
    return tiny(text, samples=400, w0=(24, 64), b0=(64,), w1=(64, 6), b1=(6,))


def too_sure(net, times):
    model = onnx.load_from_string(net.model.SerializeToString())
    for tensor in model.graph.initializer:
        if tensor.name in ("w1", "b1"):
            tensor.CopyFrom(numpy_helper.from_array(times * numpy_helper.to_array(tensor), tensor.name))
    return model.SerializeToString()


def workload_of(net, folder, monkeypatch, *flags):
    """Of a run that prunes, and so tempers."""
    seen = []
    monkeypatch.setattr(
        builder, "with_temperature", lambda work, model: seen.append(work) or tempering.with_temperature(work, model)
    )
    pins = ["--set", "*=fp32", "--set", "first:width=keep50%", "--techniques", "precision"]
    assert compress(net.save(folder), folder / "run", "--max-size", 1, *pins, *flags)[0] == 0
    return seen[0]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.slow
def test_a_model_that_is_too_sure_gets_the_originals_scores_back(ending, tmp_path, monkeypatch):
    net = classifier(ENDINGS[ending])
    work = workload_of(net, tmp_path, monkeypatch, "--metric", "binary" if ending == "sigmoid" else "classes")
    wrong = too_sure(net, 2)
    onnx.checker.check_model(mended := tempering.with_temperature(work, wrong))
    np.testing.assert_allclose(net.outputs(mended), net.outputs(), atol=1e-4)
    assert tempering.loss_with_temperature(work, work.serving.answers(work.open(wrong), work.validation.samples)) < 1e-6
    assert (tempering.factor_of(mended), tempering.factor_of(wrong)) == (0.5, None)
    assert tempering.with_temperature(work, work.model.original) == work.model.original


@pytest.mark.parametrize(
    ("ending", "metric"), [("z = Gemm(h, w1, b1) y = Tanh(z)", "classes"), (ENDINGS["logits"], "regression")]
)
@pytest.mark.slow
def test_other_outputs_keep_their_scale(ending, metric, tmp_path, monkeypatch):
    net = classifier(ending)
    wrong = too_sure(net, 2)
    assert tempering.with_temperature(workload_of(net, tmp_path, monkeypatch, "--metric", metric), wrong) == wrong


def test_a_model_is_never_made_surer(tmp_path, monkeypatch):
    net = classifier(ENDINGS["logits"])
    unsure = too_sure(net, 0.7)
    assert tempering.with_temperature(workload_of(net, tmp_path, monkeypatch, "--metric", "classes"), unsure) == unsure
