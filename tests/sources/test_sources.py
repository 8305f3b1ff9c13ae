"""Models in every form that is read, each checked against its source. The Hugging Face folders are made here."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from torch import nn

from graphpress.data.options import InMemory
from graphpress.errors import InputError
from graphpress.measure.runtime import open_session
from graphpress.network.layers import find_layers
from graphpress.network.simplify import simplify
from graphpress.sources.hugging_face import architecture_of
from graphpress.sources.opening import open_source
from graphpress.util.silence import silenced
from tests.support.problems import tiny
from tests.support.sample_readers import ids, read, word_pieces

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
TEXTS = ["good film", "bad", "very very bad films"]
X = np.random.default_rng(0).standard_normal((6, 32)).astype(np.float32)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def bert(folder, kind=hf.BertModel, **config):
    model = kind(hf.BertConfig(vocab_size=13, max_position_embeddings=12, initializer_range=0.5, **SIZES, **config))
    model.save_pretrained(folder)
    hf.PreTrainedTokenizerFast(tokenizer_object=word_pieces(), pad_token="[PAD]").save_pretrained(folder)
    return model.eval()


def state_pooling(folder, mode, *more):
    modules = [{"type": f"sentence_transformers.models.{name}", "path": name} for name in ("Pooling", *more)]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "Pooling").mkdir(exist_ok=True)
    (folder / "Pooling/config.json").write_text(json.dumps({f"pooling_mode_{mode}": True}))


def opened(model, data, trusted=False):
    source = open_source(model if isinstance(model, Path) else InMemory("the model", model), trusted)
    samples = read(data, source.inputs, own=source.preprocessing, class_count=source.class_count)
    return source, samples, source.onnx(samples).model


def run(model, feed):
    return open_session(model.SerializeToString()).run(None, feed)


def padded_batch():
    """Of another size and length than any that was traced."""
    tokens = np.array([[*ids("good , good , film")], [*ids("bad"), 0, 0, 0, 0], [*ids("film ##s"), 0, 0, 0]])
    feed = {"input_ids": tokens, "attention_mask": (tokens > 0).astype(np.int64), "token_type_ids": 0 * tokens}
    return feed, {name: torch.tensor(x) for name, x in feed.items()}


@pytest.mark.parametrize("kind", [hf.BertForSequenceClassification, hf.BertForTokenClassification])
def test_a_text_model_brings_its_tokenizer_and_classes_and_takes_any_batch(tmp_path, kind):
    model = bert(tmp_path, kind, id2label={0: "POSITIVE", 1: "NEGATIVE"})
    _, samples, export = opened(tmp_path, ([*TEXTS, "bad " * 50], ["positive", *["negative"] * 3]))
    assert [label.item() for label in samples.labels] == [0, 1, 1, 1]
    assert (samples.read(0)["input_ids"].tolist(), len(samples.read(3)["input_ids"])) == (ids("good film"), 12)
    feed, tensors = padded_batch()
    np.testing.assert_allclose(run(export, feed)[0], model(**tensors).logits.detach(), atol=1e-4)


@pytest.mark.parametrize("mode", ["mean_tokens", "cls_token"])
def test_an_embedder_is_exported_with_its_own_pooling(tmp_path, mode):
    model = bert(tmp_path)
    state_pooling(tmp_path, mode, "Normalize")
    source, _, export = opened(tmp_path if mode == "mean_tokens" else hf.AutoModel.from_pretrained(tmp_path), TEXTS)
    feed, tensors = padded_batch()
    states = model(**tensors).last_hidden_state[1].detach().numpy()
    pooled = states[:3].mean(0) if mode == "mean_tokens" else states[0]
    np.testing.assert_allclose(run(export, feed)[1][1], pooled / np.linalg.norm(pooled), atol=1e-4)
    assert (source.metric, source.class_count) == ("embeddings", None)


def test_a_ready_export_is_read_with_the_tokenizer_and_pooling_of_its_folder(tmp_path):
    bert(tmp_path)
    state_pooling(tmp_path, "cls_token")
    (tmp_path / "model.safetensors").unlink()
    text = (
        "g (int64[n, t] input_ids) => (float[n, t, 8] last_hidden_state) { last_hidden_state = Gather(w, input_ids) }"
    )
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_bytes(tiny(text, w=(13, 8)).model.SerializeToString())
    for given in (tmp_path, tmp_path / "onnx/model.onnx"):
        source, samples, _ = opened(given, TEXTS)
        assert (source.metric, samples.read(1)["input_ids"].tolist()) == ("embeddings-cls", ids("bad"))


@pytest.mark.parametrize("head", [True, False])
def test_an_image_model_brings_its_preprocessing_and_no_random_weights(tmp_path, head):
    config = hf.ViTConfig(image_size=8, patch_size=4, initializer_range=0.5, **SIZES)
    model = (hf.ViTForImageClassification(config) if head else hf.ViTModel(config, add_pooling_layer=False)).eval()
    model.save_pretrained(tmp_path)
    steps = {"image_processor_type": "ViTImageProcessor", "size": 8, "image_mean": [0.2] * 3, "image_std": [0.4] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(steps))
    _, samples, export = opened(tmp_path, [Image.new("RGB", (30, 20), (255, 51, 0))] * 2)
    x = samples.first["pixel_values"]
    np.testing.assert_allclose(x[0, :, 7, 7], [2, 0, -0.5], atol=1e-6)
    wanted = model(torch.tensor(x))[0].detach()
    np.testing.assert_allclose(run(export, samples.first)[0], wanted if head else wanted[:, 0], atol=1e-4)


def test_an_embedding_of_a_map_has_every_channel(tmp_path):
    sizes = {"num_encoder_blocks": 1, "depths": [1], "sr_ratios": [1], "num_attention_heads": [1]}
    model = hf.SegformerModel(hf.SegformerConfig(hidden_sizes=[8], patch_sizes=[3], strides=[2], **sizes)).eval()
    x = torch.randn(3, 3, 16, 16)  # its map is 8 by 8, as wide as it has channels
    export = opened(model, x)[2]
    wanted = model(x).last_hidden_state.mean((2, 3)).detach()
    np.testing.assert_allclose(run(export, {"pixel_values": x.numpy()})[0], wanted, atol=1e-5)


def test_an_image_embedder_with_no_class_token_is_pooled_by_the_mean():
    model, x = hf.IJepaModel(hf.IJepaConfig(image_size=8, patch_size=4, **SIZES)).eval(), torch.randn(3, 3, 8, 8)
    wanted = model(x).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(run(opened(model, x)[2], {"pixel_values": x.numpy()})[0], wanted, atol=1e-4)


@pytest.mark.parametrize(("classes", "wanted"), [(3, "TimmWrapperForImageClassification"), (0, "Model")])
def test_a_timm_config_with_classes_is_a_classifier(tmp_path, classes, wanted):
    stated = {"architecture": "resnet18", "num_classes": classes, "label_names": list("abc")[:classes]}
    (tmp_path / "config.json").write_text(json.dumps(stated | {"pretrained_cfg": {}}))
    assert architecture_of(hf.AutoConfig.from_pretrained(tmp_path)) == wanted


def test_no_head_is_lost(tmp_path):
    bert(tmp_path, hf.BertForSequenceClassification)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"architectures": None}))
    with pytest.raises(InputError, match=r"weights of a head, such as 'classifier\.bias'"):
        open_source(tmp_path, False)
    projected = hf.CLIPVisionModelWithProjection(hf.CLIPVisionConfig(image_size=8, patch_size=4, **SIZES))
    with pytest.raises(InputError, match="gives image_embeds"):
        opened(projected, torch.randn(2, 3, 8, 8))


def state_sentences(folder, **settings):
    prompts = {"prompts": {"query": "Very ", "document": "bad "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(prompts | settings))
    (folder / "sentence_bert_config.json").write_text('{"do_lower_case": true, "max_seq_length": 6}')


@pytest.mark.parametrize("ready", [False, True])
def test_texts_get_the_prompt_the_lower_case_and_the_length_of_a_sentence_transformer(tmp_path, ready):
    bert(tmp_path)
    state_pooling(tmp_path, "mean_tokens")
    state_sentences(tmp_path)
    text = "g (int64[n, t] input_ids) => (float[n, t, 8] states) { states = Gather(w, input_ids) }"
    (tmp_path / "model.onnx").write_bytes(tiny(text, w=(13, 8)).model.SerializeToString())
    source = open_source(tmp_path / "model.onnx" if ready else tmp_path, False)
    samples = read(["GOOD Film", "bad " * 9], source.inputs, own=source.preprocessing)
    assert [samples.read(row)["input_ids"].tolist() for row in (0, 1)] == [
        ids("very good film"),
        ids("very bad bad bad"),
    ]


def test_an_embedder_leaves_out_its_prompt_and_cuts_its_vector_if_it_says_so(tmp_path):
    model = bert(tmp_path)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=word_pieces(), sep_token="[SEP]")
    tokenizer.save_pretrained(tmp_path)
    state_pooling(tmp_path, "mean_tokens")
    (tmp_path / "Pooling/config.json").write_text('{"pooling_mode": "mean", "include_prompt": false}')
    state_sentences(tmp_path, truncate_dim=5)
    _, samples, export = opened(tmp_path, TEXTS)
    states = model(**{name: torch.tensor(x) for name, x in samples.first.items()}).last_hidden_state
    np.testing.assert_allclose(run(export, samples.first)[1], states[:, 2:, :5].mean(1).detach(), atol=1e-4)


def test_what_would_be_exported_wrongly_is_refused(tmp_path):
    bert(tmp_path)
    state_pooling(tmp_path, "mean_tokens", "CNN")
    with pytest.raises(InputError, match="pools with CNN"):
        open_source(tmp_path, False)
    config = (tmp_path / "config.json").read_text()
    (tmp_path / "config.json").write_text(config.replace("BertModel", "BertForSequenceClassification"))
    with pytest.raises(InputError, match=r"no weights for 'classifier\.bias'"):
        open_source(tmp_path, False)


class Trap:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("trap", ["weights", "shard", "code", "checkpoint", "pickle"])
def test_nothing_is_unpickled_or_run_unasked(tmp_path, trap):
    bert(given := tmp_path / "model")
    sprung, cause = tmp_path / "sprung", "--trust-input"
    torch.save({"w": Trap(sprung)}, given / "pytorch_model.bin")
    if trap == "weights":
        (given / "model.safetensors").unlink()
    elif trap == "shard":
        (given / "model.safetensors").rename(given / "other.safetensors")
        (given / "model.safetensors.index.json").write_text('{"weight_map": {"w": "pytorch_model.bin"}}')
    elif trap == "code":
        (given / "mine.py").write_text(f"open({str(sprung)!r}, 'w')")
        (given / "config.json").write_text('{"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}')
    elif trap == "checkpoint":
        given, cause = given / "pytorch_model.bin", "PyTorch checkpoint"
    else:
        given, cause = tmp_path / "model.onnx", "a pickle"
        given.write_bytes(pickle.dumps(Trap(sprung)))
    with pytest.raises(InputError, match=cause):
        open_source(given, False)
    assert not sprung.exists()


def test_pickled_weights_load_once_they_are_trusted(tmp_path):
    torch.save(bert(tmp_path).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert open_source(tmp_path, True).inputs[0].name == "input_ids"


def perceptron():
    return nn.Sequential(nn.Linear(32, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.ReLU(), nn.Linear(32, 16))


def test_a_module_is_exported_in_eval_mode_and_left_as_it_was():
    export = opened(module := perceptron(), X)[2]
    assert all(part.training for part in module.modules())
    assert module[1].num_batches_tracked == 0
    np.testing.assert_allclose(run(export, {"input": X})[0], module.eval()(torch.tensor(X)).detach(), atol=1e-5)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(9, 4)

    def forward(self, words, weight, unused=None):
        return {"tags": self.table(words) * weight[:, None]}


def test_a_module_takes_several_inputs_of_ragged_lengths():
    export = opened(module := Tagger(), [(np.ones((1, n), int), X[:1, :4]) for n in (2, 3, 5)])[2]
    feed = {"words": np.arange(21).reshape(3, 7) % 9, "weight": X[:3, :4]}
    assert [value.name for value in export.graph.output] == ["tags"]
    np.testing.assert_allclose(run(export, feed)[0], module(*map(torch.tensor, feed.values()))["tags"].detach())


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x) * (1 if x[0, 0].item() > 0 else -1)


@pytest.mark.slow
def test_an_export_that_differs_from_its_source_is_refused():
    with pytest.raises(InputError, match="differs from the model's own"):
        opened(Branching(32, 4), X)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    module, path = perceptron().eval(), tmp_path_factory.mktemp("program") / "model.bin"
    with path.open("wb") as file:
        torch.export.save(
            torch.export.export(module, (torch.tensor(X),), dynamic_shapes=[{0: torch.export.Dim("n")}]), file
        )
    return module, path


def test_a_torch_export_file_is_loaded_only_if_trusted(program):
    module, path = program
    with pytest.raises(InputError, match="--trust-input"):
        open_source(path, False)
    source, _, export = opened(path, X, trusted=True)
    np.testing.assert_allclose(run(export, {source.inputs[0].name: X})[0], module(torch.tensor(X)).detach(), atol=1e-5)


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 9), (False, 17), (True, 20)])
def test_files_of_both_exporters_keep_their_answers_and_show_their_layers(tmp_path, dynamo, opset):
    layers = (
        nn.Conv2d(8, 16, 3),
        nn.ReLU6(),
        nn.Upsample(scale_factor=2),
        nn.Flatten(),
        nn.Linear(256, 8),
        nn.Softmax(1),
    )
    module, x = nn.Sequential(*layers).eval(), torch.randn(1, 8, 4, 4)
    with silenced():
        torch.onnx.export(module, (x,), tmp_path / "m.onnx", dynamo=dynamo, opset_version=opset, input_names=["x"])
    network = simplify(opened(tmp_path / "m.onnx", x)[2])
    assert len(find_layers(network)[0]) == 2
    np.testing.assert_allclose(run(network.to_model(), {"x": x.numpy()})[0], module(x).detach(), atol=1e-5)


def test_a_missing_extra_says_what_to_install(tmp_path, program, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(InputError, match=r"needs transformers.*pip install '\.\[hf\]'"):
        open_source(tmp_path, False)
    with pytest.raises(InputError, match=r"needs onnxscript.*pip install '\.\[export\]'"):
        open_source(program[1], True)
    assert opened(perceptron(), X)[2].graph.node
