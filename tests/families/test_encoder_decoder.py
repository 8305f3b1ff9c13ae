"""Models of two files, on tiny random Whispers, T5s and BARTs."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from onnx import helper

import graphpress
from graphpress.cli.main import main
from graphpress.errors import InputError
from graphpress.families.encoder_decoder import Decoding, decoding_of
from graphpress.measure.generation import Generating
from graphpress.measure.runtime import open_session
from graphpress.network.joining import branch_of, with_causal_masks
from graphpress.network.network import walk
from graphpress.network.parts import ANSWER, BRANCH, DECODER, ENCODER, Parts
from graphpress.sources.opening import open_source
from tests.support import speech_models
from tests.support.commands import compress
from tests.support.sample_readers import ids, read
from tests.support.speech_models import brief_timings  # noqa: F401

TEXTS = [" ".join(words) for n in (2, 3) for words in itertools.permutations(["good", "bad", "film", "very"], n)][:24]
SECRET = "good film very bad"


def decode(folder, feed, tokens):
    """As an application does: the encoder once, then a token a call. Also returns the decoder's last outputs."""
    encoder, decoder = (ort.InferenceSession(folder / name) for name in (ENCODER, DECODER))
    given = {"encoder_hidden_states": encoder.run(["last_hidden_state"], feed)[0]}
    given |= {"encoder_attention_mask": feed["attention_mask"]} if "attention_mask" in feed else {}
    slots = [x for x in decoder.get_inputs() if x.name.startswith("past_key_values.")]
    past, rows = {x.name: np.zeros((len(tokens), x.shape[1], 0, x.shape[3]), np.float32) for x in slots}, []
    for place in range(tokens.shape[1]):
        step = given | past | {"input_ids": tokens[:, place : place + 1], BRANCH: np.array([place > 0])}
        outputs = dict(zip((x.name for x in decoder.get_outputs()), decoder.run(None, step), strict=True))
        past |= {x: outputs[x.replace("past_key_values", "present")] for x in past if not place or ".decoder." in x}
        rows.append(outputs["logits"])
    return np.concatenate(rows, 1), outputs


def torch_logits(model, feed, tokens):
    with torch.no_grad():
        return model(
            **{n: torch.tensor(x) for n, x in feed.items()}, decoder_input_ids=torch.tensor(tokens)
        ).logits.numpy()


@pytest.fixture(scope="module")
def heard(tmp_path_factory):
    """A run on Whisper: the torch model, the recordings, the run's folder and its result."""
    folder = tmp_path_factory.mktemp("whisper")
    model, data = speech_models.whisper(folder / "model"), speech_models.recordings(folder / "data", transcript=SECRET)
    code, result = compress(
        (folder / "model", data), folder / "run", "--set", "*=w8", "--set", "*MatMul*=w8d8", "--max-size", "0.9"
    )
    assert code == 0
    return model, data, folder / "run", result


def features(batch):
    return {"input_features": np.random.default_rng(0).standard_normal((batch, 8, 100), np.float32)}


@pytest.mark.slow
def test_the_files_decode_as_the_torch_model_does(heard):
    model, _, out, _ = heard
    tokens = np.array([[2, 5, 7, 4, 6], [2, 4, 4, 9, 5]])
    wanted = torch_logits(model, features(2), tokens)
    exported, outputs = decode(out / "exported", features(2), tokens)
    np.testing.assert_allclose(exported, wanted, atol=1e-4)
    assert outputs["present.0.encoder.key"].size == 0  # the encoder's keys are not copied for each token
    compressed, _ = decode(out / "huggingface_model/onnx", features(2), tokens)
    assert 0 < np.abs(compressed - wanted).mean() < 0.1 * np.abs(wanted).mean()


def test_both_files_are_one_problem_with_one_budget(heard):
    _, _, out, result = heard
    assert {layer["id"].partition("/")[0] for layer in result["layers"]} == {"encoder", "decoder"}
    assert [x["name"] for x in result["skipped"]] == ["vectors and scalars"]  # so the encoder's positions are rounded
    for key, folder in (("original", "exported"), ("costs", "huggingface_model/onnx")):
        assert result[key]["bytes"] == sum((out / folder / name).stat().st_size for name in (ENCODER, DECODER))
    assert result["file"] == "huggingface_model/" and not (out / "model.onnx").exists()


def test_each_weight_is_stored_once_and_layers_in_branches_compute_in_int8(heard, tmp_path):
    model, _, out, _ = heard
    stored = sum(
        np.prod(x.dims)
        for name in (ENCODER, DECODER)
        for x in onnx.load(out / "exported" / name).graph.initializer
        if len(x.dims) > 1
    )
    assert stored == sum(x.numel() for x in model.parameters() if x.ndim > 1)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    ort.InferenceSession(out / "huggingface_model/onnx" / DECODER, options)
    branches = [node for node in onnx.load(tmp_path / "loaded.onnx").graph.node if node.op_type == "If"]
    assert sum(node.op_type in ("MatMulIntegerToFloat", "DynamicQuantizeMatMul") for node in walk(branches)) == 2


def test_quality_is_the_word_error_rate_and_no_file_holds_a_transcript(heard):
    _, _, out, result = heard
    assert result["validation"]["drop_name"] == "points of word error rate"
    (figure,) = result["validation"]["task"]
    assert figure["result"]["value"] - figure["original"] == pytest.approx(result["validation"]["drop"]["value"])
    assert "word error rate, %" in (out / "report.html").read_text()
    assert not any(SECRET.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_measure_takes_two_folders(heard, capsys):
    _, data, out, result = heard
    assert main(["measure", str(out / "exported"), str(out / "huggingface_model"), "--data", str(data), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["costs"]["bytes"] == result["costs"]["bytes"] and found["quality"]["metric"] == "words"
    assert 0 < found["quality"]["loss"]["value"] < 0.1


def test_a_model_that_leaves_the_originals_answer_goes_on_with_its_own(heard):
    _, _, out, _ = heard
    parts = Parts(*((out / "exported" / name).read_bytes() for name in (ENCODER, DECODER)))
    generation = Generating(decoding=Decoding(((2,),), (), 8), speaks=True).scoring.open(parts)
    (own,) = generation.generate([features(1)])
    other = np.r_[own[:3], (own[3] + 1) % 13, 5, 5]
    for given in (own, own[:4], other):
        assert generation.run(None, features(1) | {ANSWER: given[None]})[1].tolist() == [own.tolist()]


@pytest.fixture(scope="module")
def t5_export(tmp_path_factory):
    """The torch model, and a folder as Optimum writes it: the whole decoder lies in each branch of one If."""
    folder = tmp_path_factory.mktemp("t5")
    model, source = speech_models.t5(folder), open_source(folder, False)
    parts = source.onnx(read(TEXTS, source.inputs, own=source.preprocessing)).parts
    (folder / "model.safetensors").unlink()
    decoder, branches = onnx.load_model_from_string(parts.decoder), {}
    for key, cached in (("then_branch", True), ("else_branch", False)):
        graph = branch_of(decoder, cached).graph
        branches[key] = helper.make_graph(graph.node, key, [], graph.output)
    del decoder.graph.node[:]
    decoder.graph.node.append(helper.make_node("If", [BRANCH], [x.name for x in decoder.graph.output], **branches))
    (folder / ENCODER).write_bytes(parts.encoder)
    onnx.save(decoder, folder / DECODER)
    return model, folder


def padded_texts():
    tokens = np.array([ids("good film very"), [*ids("bad"), 0, 0]])
    return {"input_ids": tokens, "attention_mask": (tokens > 0).astype(np.int64)}


@pytest.mark.slow
def test_an_optimum_folder_is_pruned_and_pinned_and_saved_as_a_folder(t5_export, tmp_path):
    def wrong_tokens(originals, answers, labels):
        assert list(originals[0]) == list(answers[0]) == ["logits", "tokens"]
        return sum(not np.array_equal(a["tokens"], b["tokens"]) for a, b in zip(originals, answers, strict=True))

    model, folder = t5_export
    pins = ["*=w8", "decoder/*DenseReluDense*=keep75%"]
    result = graphpress.compress(folder, TEXTS, max_size=0.9, metric=wrong_tokens, set=pins, keep="encoder/*", epochs=0)
    assert result.original_size_bytes == sum((folder / name).stat().st_size for name in (ENCODER, DECODER))
    assert result.macs < result.original_macs
    result.save(tmp_path / "saved")
    assert Path(result.model).is_dir() and (tmp_path / "saved/tokenizer.json").is_file()
    tokens = np.array([[2, 5, 7, 4], [2, 4, 4, 9]])
    wanted, found = (
        torch_logits(model, padded_texts(), tokens),
        decode(tmp_path / "saved/onnx", padded_texts(), tokens)[0],
    )
    assert np.abs(found - wanted).mean() < 0.3 * np.abs(wanted).mean()


def test_bart_takes_padded_batches_and_writes_what_transformers_writes(tmp_path):
    model, source = speech_models.bart(tmp_path), open_source(tmp_path, False)
    samples = read(TEXTS[::3], source.inputs, own=source.preprocessing)
    answers = Generating(decoding=source.decoding).open(source.onnx(samples).parts).generate(list(samples))
    for feed, answer in zip(samples, answers, strict=True):
        wanted = model.generate(torch.tensor(feed["input_ids"]), max_length=16, num_beams=1)[0].tolist()
        assert answer.tolist() == wanted[: -1 if wanted[-1] == 3 else None]


def test_a_translation_beside_a_text_is_not_fed_to_the_encoder(t5_export, tmp_path):
    source, table = open_source(t5_export[1], False), tmp_path / "pairs.csv"
    table.write_text("text,target\ngood film,very bad\n")
    assert read(table, source.inputs, own=source.preprocessing).first["input_ids"].tolist() == [ids("good film")]
    table.write_text("question,answer\ngood film,very bad\n")
    with pytest.raises(InputError, match="Name the model's input with --columns"):
        read(table, source.inputs, own=source.preprocessing)


def test_a_decoder_that_was_traced_on_one_token_gets_a_causal_mask():
    step = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18]>
        g (float[1, 1, t, 2] q, float[1, 1, all, 2] key) => (float[1, 1, t, all] y) {
            k = Transpose<perm = [0, 1, 3, 2]>(key)  scores = MatMul(q, k)  y = Softmax(scores) }""")
    name = step.graph.input[1].name = step.graph.node[0].input[0] = "past_key_values.0.decoder.key"
    feed = {"q": np.zeros((1, 1, 2, 2), np.float32), name: np.zeros((1, 1, 4, 2), np.float32)}
    (shares,) = open_session(with_causal_masks(step).SerializeToString()).run(None, feed)
    np.testing.assert_allclose(shares[0, 0], [[1 / 3, 1 / 3, 1 / 3, 0], [1 / 4] * 4])


def test_whisper_picks_its_language_and_heeds_what_is_suppressed():
    stated = {"lang_to_id": {"en": 5, "de": 6}, "task_to_id": {"transcribe": 7}, "no_timestamps_token_id": 8}
    stated |= {"suppress_tokens": [9], "begin_suppress_tokens": [3], "eos_token_id": 3}
    rules = decoding_of({"decoder_start_token_id": 2, "max_target_positions": 20}, stated, hears=True)
    logits = np.array([0, 0, 0, 8, 7, 1, 2, 0, 0, 9], np.float32)
    assert [rules.choose(logits, place) for place in range(1, 6)] == [6, 7, 8, 4, 3]
    assert rules.limit == 20


@pytest.mark.parametrize(
    ("lost", "options", "message"),
    [
        (DECODER, {}, f"lacks {DECODER}"),
        ("", {"batch_size": 4}, "Drop .*batch.size"),
    ],
)
def test_what_cannot_be_served_is_refused(t5_export, tmp_path, lost, options, message):
    folder = shutil.copytree(t5_export[1], tmp_path / "model", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(InputError, match=message):
        graphpress.compress(folder, TEXTS, **options)
