"""Tokens that nothing reads are not computed."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
import transformers as hf

from graphpress.measure.macs import count_macs
from graphpress.measure.runtime import open_session
from graphpress.measure.tensor_info import gather_tensor_info
from graphpress.quantization.formats.floats import FP32
from graphpress.quantization.formats.per_channel import per_channel
from graphpress.sources.export import silenced
from tests.support.commands import compress
from tests.support.problems import tiny


def block(middle="m = Tanh(h)", token=0, more=""):
    rng = np.random.default_rng(0)
    net = tiny(
        f"""g (float[b, n, 16] x) => (float[b, 16] y{more}) <int64 k = {{{token}}}, int64[1] one = {{1}}> {{
            p = Softmax <axis = 1> (x)
            h = MatMul(p, w)
            {middle}
            s = Add(m, p)
            t = LayerNormalization(s, gain)
            y = Gather <axis = 1> (t, k)
        }}""",
        data={"x": rng.standard_normal((20, 6, 16), np.float32)},
        w=rng.standard_normal((16, 16), np.float32),
        gain=np.ones(16, np.float32),
        places=rng.standard_normal((6, 16), np.float32),
    )
    rewriter = net.rewriter()
    return rewriter, replace(rewriter, tensor_info=gather_tensor_info(rewriter.network, net.feeds[0]))


@pytest.mark.parametrize(
    ("form", "tokens"),
    [
        ({}, 1),
        ({"token": -1}, 1),
        ({"token": 2}, 6),
        ({"middle": "m = Softmax <axis = 1> (h)"}, 6),
        ({"middle": "m = Add(h, places)"}, 6),
        ({"middle": "a = ReduceMean(h, one)  m = Sub(h, a)"}, 6),
        ({"more": ", float[b, n, 16] m"}, 6),
    ],
)
@pytest.mark.parametrize("setting", [FP32, per_channel(4, "static")], ids=str)
def test_a_layer_computes_one_token_only_where_no_other_can_matter(form, tokens, setting):
    feed = {"x": np.random.default_rng(1).standard_normal((3, 6, 16), np.float32)}
    whole, cut = (rewriter.build({0: setting}) for rewriter in block(**form))
    assert count_macs(cut, feed) == 3 * tokens * 16 * 16
    for wanted, found in zip(*(open_session(model).run(None, feed) for model in (whole, cut)), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
    model = hf.BertForSequenceClassification(hf.BertConfig(vocab_size=50, initializer_range=0.2, **sizes)).eval()
    with torch.no_grad():
        model.bert.embeddings.LayerNorm.weight[3] = 40  # an outlier, as trained ones have
    folder, ids = tmp_path_factory.mktemp("bert"), np.random.default_rng(0).integers(50, size=(160, 12))
    names = {"input_names": ["input_ids"], "dynamic_axes": {"input_ids": {0: "batch", 1: "length"}}}
    with silenced():
        torch.onnx.export(
            model, (torch.tensor(ids[:2]),), folder / "bert.onnx", dynamo=False, opset_version=18, **names
        )
    np.savez(folder / "ids.npz", input_ids=ids)
    return folder / "bert.onnx", folder / "ids.npz"


@pytest.mark.slow
def test_a_classifier_saves_most_of_its_last_block_without_any_loss(bert, tmp_path):
    code, result = compress(bert, tmp_path, "--max-macs", 0.8, "--techniques", "precision", "--set", "*=fp32")
    assert code == 0
    assert result["original"]["macs"] - result["costs"]["macs"] == 11 * (32 * 32 + 2 * 32 * 64)
    assert result["validation"]["loss"]["value"] < 1e-9


@pytest.mark.slow
def test_pruned_it_is_predicted_exactly_and_its_projections_share_their_gains(bert, tmp_path):
    pins = ["--set", "*MatMul=w6d8", "--set", "*intermediate*:width=keep50%"]
    code, result = compress(bert, tmp_path, "--max-macs", 0.65, "--techniques", "precision", *pins)
    assert code == 0
    assert result["costs"]["macs"] == pytest.approx(result["predicted_costs"]["macs"], rel=1e-6)
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    first = next(node.output[0] for node in nodes if node.op_type == "LayerNormalization")
    gains = [node.input[1] for node in nodes if node.op_type == "Mul" and node.input[0] == first]
    assert (len(gains), len(set(gains))) == (3, 1)
