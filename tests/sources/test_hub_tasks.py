"""Question answering, detection, timm's ResNets, and the corners of Hugging Face's formats, on tiny random models."""

import json
from pathlib import Path
from unittest.mock import Mock

import huggingface_hub
import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from huggingface_hub import errors
from PIL import Image
from safetensors.torch import load_file, save_file

from graphpress.cli.main import main
from graphpress.data.inputs import inputs_of
from graphpress.data.samples import GroundTruth
from graphpress.deploy.options import Deployment
from graphpress.errors import InputError
from graphpress.measure.runtime import open_session
from graphpress.measure.serving import serving_for
from graphpress.measure.stages import Stage
from graphpress.metrics.metric import Comparison, Output
from graphpress.metrics.spans import Spans
from graphpress.network import onnx_file
from graphpress.network.simplify import simplify
from graphpress.pipeline.input_kinds import is_hub_model
from graphpress.sources import timm_resnets
from graphpress.sources.hub_names import HubName, parse_hub_name
from graphpress.sources.opening import open_source
from tests.sources.test_sources import (
    SIZES,
    TEXTS,
    bert,
    opened,
    padded_batch,
    run,
    seeded,  # noqa: F401
    state_pooling,
    state_sentences,
)
from tests.support.commands import compress
from tests.support.problems import tiny
from tests.support.sample_readers import ids, read, word_pieces


def with_tokenizer(model, folder, **options):
    model.save_pretrained(folder)
    hf.PreTrainedTokenizerFast(tokenizer_object=word_pieces(), pad_token="[PAD]", **options).save_pretrained(folder)
    return model.eval()


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("a/b.c", HubName("a/b.c")),
        ("a/b@v1.0", HubName("a/b", "v1.0")),
        ("a/b@refs/pr/3:onnx/model.onnx", HubName("a/b", "refs/pr/3", "onnx/model.onnx")),
        ("a/b:text_encoder", HubName("a/b", None, "text_encoder")),
        *((text, None) for text in ("a/b.onnx", "a/b/model.onnx", "a/b:../c.onnx", "a/b@", "a")),
    ],
)
def test_a_name_may_carry_a_revision_and_a_path(text, wanted):
    assert parse_hub_name(text) == wanted
    assert is_hub_model(Path(text)) == bool(wanted)


def test_a_file_of_a_repository_is_fetched_alone_with_its_tokenizer(tmp_path, monkeypatch):
    bert(tmp_path)
    (tmp_path / "onnx").mkdir()
    onnx.save(opened(tmp_path, TEXTS)[2], tmp_path / "onnx/O2.onnx")
    asked = []
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *x, **y: asked.append((*x, y)) or tmp_path)
    _, samples, _ = opened(Path("a/b@v2:onnx/O2.onnx"), TEXTS)
    (name, options), *more = asked
    assert (name, options["revision"], more) == ("a/b", "v2", [])
    assert {"onnx/O2.onnx*", "tokenizer.json"} < set(options["allow_patterns"])
    assert not any("safetensors" in pattern for pattern in options["allow_patterns"])
    assert samples.read(1)["input_ids"].tolist() == ids("bad")
    with pytest.raises(InputError, match=r"a/b has no onnx/O3\.onnx"):
        open_source(Path("a/b:onnx/O3.onnx"), False)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (errors.GatedRepoError, "is gated. Accept its terms at https://huggingface.co/a/b, then log in"),
        (errors.RepositoryNotFoundError, "does not exist .* if it is private, log in"),
        (errors.RevisionNotFoundError, "has no revision 'v2'"),
        (errors.HfHubHTTPError, "It failed. Try this"),
    ],
)
def test_a_failed_download_names_its_cause_and_remedy(monkeypatch, kind, message):
    def fail(*_, **__):
        raise kind("It failed.\n\nTry this.", response=Mock(headers={}))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    with pytest.raises(InputError, match=message):
        open_source(Path("a/b@v2"), False)


def test_an_unknown_architecture_keeps_the_remedy_of_transformers(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "from_next_year"}')
    with pytest.raises(InputError, match="pip install --upgrade transformers"):
        open_source(tmp_path, False)


def test_dense_modules_and_joined_poolings_are_part_of_the_embedding(tmp_path):
    model = bert(tmp_path)
    state_pooling(tmp_path, "mean_tokens", "Dense", "Normalize")
    (tmp_path / "Pooling/config.json").write_text('{"pooling_mode_mean_tokens": true, "pooling_mode_cls_token": true}')
    (dense := tmp_path / "Dense").mkdir()
    config = {"in_features": 32, "out_features": 8, "activation_function": "torch.nn.modules.activation.Tanh"}
    (dense / "config.json").write_text(json.dumps(config))
    weights = {"linear.weight": torch.randn(8, 32) / 6, "linear.bias": torch.randn(8)}
    save_file(weights, dense / "model.safetensors")
    feed, tensors = padded_batch()
    states = model(**tensors).last_hidden_state[1].detach()
    wanted = (weights["linear.weight"] @ torch.cat([states[0], states[:3].mean(0)]) + weights["linear.bias"]).tanh()
    np.testing.assert_allclose(run(opened(tmp_path, TEXTS)[2], feed)[1][1], wanted / wanted.norm(), atol=1e-4)

    (dense / "model.safetensors").unlink()
    torch.save(weights, dense / "pytorch_model.bin")
    with pytest.raises(InputError, match="--trust-input"):
        open_source(tmp_path, False)
    (dense / "config.json").write_text(json.dumps(config | {"activation_function": "os.abort"}))
    with pytest.raises(InputError, match=r"activation os\.abort"):
        open_source(tmp_path, True)


def test_another_tokenizer_keeps_the_prompt(tmp_path):
    bert(tmp_path)
    state_pooling(tmp_path, "mean_tokens")
    state_sentences(tmp_path)
    source = open_source(tmp_path, False)
    samples = read(["GOOD Film", "bad"], source.inputs, own=source.preprocessing, tokenizer=str(tmp_path))
    assert samples.read(0)["input_ids"].tolist() == ids("very good film")


@pytest.mark.parametrize(("kind", "tokens"), [("Roberta", 11), ("RoFormer", 12)])
def test_a_long_text_is_cut_to_the_positions_that_the_model_has(tmp_path, kind, tokens):
    config = getattr(hf, f"{kind}Config")(vocab_size=13, max_position_embeddings=12, pad_token_id=0, **SIZES)
    with_tokenizer(getattr(hf, f"{kind}Model")(config), tmp_path)
    _, samples, _ = opened(tmp_path, ["bad " * 50, "good"])
    assert len(samples.read(0)["input_ids"]) == tokens


def test_xlnet_has_no_limit_and_its_batches_are_padded_on_the_left(tmp_path):
    config = hf.XLNetConfig(vocab_size=13, d_model=16, n_layer=1, n_head=2, d_inner=32, initializer_range=0.5)
    with_tokenizer(hf.XLNetForSequenceClassification(config), tmp_path, padding_side="left")
    _, samples, export = opened(tmp_path, TEXTS)
    assert samples.read(2)["input_ids"].tolist() == ids("very very bad film ##s")
    session = open_session(export.SerializeToString())
    together = serving_for(Deployment(batch_size=3), inputs_of(export), samples, 0).answers(session, samples)
    np.testing.assert_allclose([x[0] for x in together], [session.run(None, x)[0] for x in samples], atol=1e-4)


@pytest.mark.slow
def test_a_large_model_has_its_weights_where_transformers_js_looks(tmp_path, monkeypatch):
    config = hf.BertConfig(vocab_size=8000, max_position_embeddings=12, **SIZES)
    with_tokenizer(hf.BertModel(config), tmp_path / "model")
    onnx.save(opened(tmp_path / "model", TEXTS)[2], path := tmp_path / "model/model.onnx", save_as_external_data=True)
    monkeypatch.setattr(onnx_file, "LARGE_BYTES", 1000)
    assert main(["train", "--input", str(path), "--out", str(tmp_path / "out"), "--epochs", "0", "--quiet"]) == 0
    folder = tmp_path / "out/huggingface_model"
    assert json.loads((folder / "config.json").read_text())["transformers.js_config"]["use_external_data_format"]
    assert (folder / "onnx/model.onnx_data").stat().st_size
    assert onnx.load(folder / "onnx/model_quantized.onnx") == onnx.load(tmp_path / "out/model.onnx")


@pytest.mark.parametrize(
    "answers", ["Bad film", ["bad film", "nowhere"], {"text": ["the bad film."]}, "{'text': ['bad film']}"]
)
def test_answers_become_every_span_that_reads_as_one(tmp_path, answers):
    bert(tmp_path, hf.BertForQuestionAnswering)
    rows = [{"id": "x", "question": "film", "context": "bad film , good bad film", "answers": answers}]
    rows += [{"id": "y", "question": "good", "context": "very", "answers": {"text": []}}]
    source = open_source(tmp_path, False)
    samples = read(write_rows(tmp_path / "q.jsonl", rows), source.inputs, own=source.preprocessing)
    assert [x.tolist() for x in samples.labels] == [[[3, 8], [3, 4], [3, 5], [7, 8]], [[3, 3], [0, 0]]]


def test_the_best_span_is_judged_and_not_its_ends_apart():
    def answer(start, end):
        return [np.array([start], np.float32), np.array([end], np.float32)]

    original = answer([0, 9, 5, 0, 0], [0, 9, 0, 5, 0])  # its peaks lie in the question
    same, other = answer([0, 0, 5, 0, 8], [0, 0, 0, 9, -9]), answer([0, 9, 5, 0, 0], [0, 9, 6, 5, 0])
    truth = GroundTruth(2, [np.array([[2, 4], [2, 3]])] * 2)
    metric = Spans(Output(0, "start"), False, end=Output(1, "end")).with_labels(truth, [original] * 2)
    quality = metric.compare(Comparison([original] * 2, [same, other], truth, 2))
    assert (quality.drop_name, quality.drop.value, quality.accuracy.value) == ("points of exact match", 50, 50)


@pytest.mark.slow
def test_a_run_on_questions_reports_exact_match(tmp_path):
    model = bert(tmp_path / "model", hf.BertForQuestionAnswering)
    rng, rows = np.random.default_rng(0), []
    for _ in range(60):
        words = rng.choice(["good", "bad", "film", "very"], 7).tolist()
        tokens = torch.tensor([ids(" ".join([words[0], "[SEP]", *words[1:]]))])
        found = model(tokens, token_type_ids=(torch.arange(10)[None] > 2).long())
        start, end = divmod(int((found.start_logits.T + found.end_logits + 99)[3:9, 3:9].triu().argmax()), 6)
        rows.append(
            {"question": words[0], "context": " ".join(words[1:]), "answer": " ".join(words[1:][start : end + 1])}
        )
    files = tmp_path / "model", write_rows(tmp_path / "q.jsonl", rows)
    code, result = compress(files, tmp_path / "out", "--max-size", 1, "--techniques", "precision")
    quality = result["validation"]
    assert (code, quality["metric"], quality["original_accuracy"]["value"]) == (0, "spans", 100)
    outputs = onnx.load(tmp_path / "out/huggingface_model/onnx/model.onnx").graph.output
    assert [value.name for value in outputs] == ["start_logits", "end_logits"]


@pytest.fixture
def narrow_resnet(monkeypatch):
    shape = {"layer_type": "basic", "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "embedding_size": 8}
    monkeypatch.setitem(timm_resnets.SHAPES, "resnet18", shape)
    return shape


def save_as_timm(model, folder):
    """With trained-looking batch norms, under timm's names."""
    for name, x in model.state_dict().items():
        if "normalization" in name and x.is_floating_point():
            x.uniform_(0.5, 1.5) if name.endswith(("weight", "var")) else x.normal_(0, 0.1)
    model.save_pretrained(folder)
    names = {"resnet.": "", "classifier.1": "fc"}
    names |= {f"encoder.stages.{n}.layers": f"layer{n + 1}" for n in range(4)}
    for number, (part, timm) in enumerate([("convolution", "conv"), ("normalization", "bn")]):
        names |= {f"embedder.embedder.{part}": f"{timm}1", f"shortcut.{part}": f"downsample.{number}"}
        names |= {f"layer.{n}.{part}": f"{timm}{n + 1}" for n in range(2)}
    weights = load_file(folder / "model.safetensors")
    for old, new in names.items():
        weights = {name.replace(old, new): x for name, x in weights.items()}
    save_file(weights, folder / "model.safetensors")
    return model.eval()


def test_a_resnet_of_timm_loads_without_timm(tmp_path, narrow_resnet):
    model = save_as_timm(hf.ResNetForImageClassification(hf.ResNetConfig(num_labels=3, **narrow_resnet)), tmp_path)
    steps = {"input_size": [3, 32, 32], "crop_pct": 0.8, "mean": [0.2] * 3, "std": [0.4] * 3}
    config = {"architecture": "resnet18", "num_classes": 3, "label_names": list("abc"), "pretrained_cfg": steps}
    (tmp_path / "config.json").write_text(json.dumps(config))
    source, samples, export = opened(tmp_path, [Image.new("RGB", (60, 50), (255, 51, 0))] * 2)
    x = samples.first["pixel_values"]
    assert (source.preprocessing.classes, x.shape) == (tuple("abc"), (1, 3, 32, 32))
    np.testing.assert_allclose(x[0, :, 7, 7], [2, 0, -0.5], atol=1e-6)
    np.testing.assert_allclose(run(export, samples.first)[0], model(torch.tensor(x))[0].detach(), atol=1e-4)


def test_detr_loads_without_timm_and_takes_images_of_any_size(tmp_path, narrow_resnet):
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    config = hf.DetrConfig(backbone_config=hf.ResNetConfig(**narrow_resnet), num_queries=5, init_std=0.3, **sizes)
    model = save_as_timm(hf.DetrForObjectDetection(config), tmp_path)
    stated = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(stated | {"backbone_config": None, "backbone": "resnet18"}))
    steps = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 64, "longest_edge": 96}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(steps))
    source, _, export = opened(tmp_path, [Image.effect_noise((40, 40), 50).convert("RGB") for _ in range(2)])
    x = torch.randn(2, 3, 70, 130)
    wanted, (logits, boxes) = model(x), run(export, {"pixel_values": x.numpy()})
    np.testing.assert_allclose(logits, wanted.logits.detach(), atol=1e-3)
    np.testing.assert_allclose(boxes, wanted.pred_boxes.detach(), atol=1e-3)
    convolved = {node.output[0] for node in export.graph.node if node.op_type == "Conv"}
    assert source.task == "detection"
    assert not any(node.op_type == "Mul" and node.input[0] in convolved for node in export.graph.node)


def test_a_piece_of_a_network_may_resize_to_sizes_from_before_it():
    """As DETR does with its mask."""
    net = tiny(
        "g (float[n, 1, 4, 4] x, int64[2] a, int64[2] b) => (float[n, 1, h, w] y) {"
        " sizes = Concat<axis = 0>(a, b)  y = Resize(x, , , sizes) }",
        data={},
    )
    feed = {"x": np.ones((1, 1, 4, 4), np.float32), "a": np.array([1, 1]), "b": np.array([2, 3])}
    assert Stage(simplify(net.model), {"y"}, feed).run(feed)["y"].shape == (1, 1, 2, 3)
