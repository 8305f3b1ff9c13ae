"""Decoders with a cache, tied weights, scales per group, and budgets on memory."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from graphpress.cli.main import main
from graphpress.data.inputs import empty_states, inputs_of
from graphpress.data.samples import Samples
from graphpress.families.decoder import Decoder
from graphpress.network import onnx_file
from graphpress.quantization.formats.floats import FP16
from graphpress.quantization.formats.grouped import round_in_groups
from graphpress.quantization.formats.per_channel import per_channel
from graphpress.quantization.gptq import Factors, factorise
from graphpress.workload.batching import Bundler
from graphpress.workload.splits import Split
from tests.support.commands import compress, run
from tests.support.problems import text_classifier, tiny

WORDS = 96


def prose(count, seed):
    """Each word is followed by one of two others."""
    words = [0]
    for choice in np.random.default_rng(seed).integers(2, size=count - 1):
        words.append((5 * words[-1] + 1 + 7 * choice) % WORDS)
    return np.array(words)


def saved(model, folder, steps):
    optimiser, windows = torch.optim.Adam(model.parameters(), 0.01), torch.tensor(prose(512, 0)).view(16, 32)
    for _ in range(steps):
        optimiser.zero_grad()
        model(windows, labels=windows).loss.backward()
        optimiser.step()
    model.eval().save_pretrained(folder / "model")
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder / "model")
    for name, seed in (("valid", 1), ("test", 2)):
        (folder / f"{name}.txt").write_text(" ".join(f"w{n}" for n in prose(3200, seed)))
    return model


@pytest.fixture(scope="module")
def gpt(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=WORDS, n_positions=32, n_embd=64, n_layer=1, n_head=2)
    folder = tmp_path_factory.mktemp("gpt")
    model = saved(transformers.GPT2LMHeadModel(config), folder, 25)
    flags = ["--test", folder / "test.txt", "--max-size", 0.3, "--techniques", "precision"]
    code, result = compress((folder / "model", folder / "valid.txt"), folder / "out", *flags)
    assert code == 0
    return model, folder, result


def decoded(path, tokens, prompt):
    """The scores for each token after the prompt, one step at a time through the cache."""
    session, cache = ort.InferenceSession(path), empty_states(inputs_of(onnx.load(path)))
    feed = {"input_ids": tokens[:prompt], "attention_mask": np.ones(prompt, int), "position_ids": np.arange(prompt)}
    feed, names, scores = {k: x[None] for k, x in (feed | cache).items()}, [x.name for x in session.get_outputs()], []
    outputs = dict(zip(names, session.run(None, feed), strict=True))
    for token in tokens[prompt:]:
        feed = Decoder().next_step(feed, outputs) | {"input_ids": np.array([[token]])}
        outputs = dict(zip(names, session.run(None, feed), strict=True))
        scores.append(outputs["logits"][0, -1])
    return torch.tensor(np.array(scores)).softmax(1)


@pytest.mark.slow
def test_a_language_model_is_scored_by_perplexity_and_timed_in_both_phases(gpt):
    model, _, result = gpt
    with torch.no_grad():
        loss = model(windows := torch.tensor(prose(3200, 2)).view(-1, 32), labels=windows).loss
    test = result["test"]
    assert test["original_perplexity"]["value"] == pytest.approx(float(loss.exp()), rel=1e-3)
    assert test["drop"]["value"] == pytest.approx(100 * (test["perplexity"]["value"] / float(loss.exp()) - 1), abs=0.1)
    assert test["drop"]["value"] < 3
    assert list(result["phases"]) == ["prompt", "token"]
    assert (result["timed_shapes"]["input_ids"], result["timed_shapes"]["attention_mask"]) == ([1, 1], [1, 32])


def test_it_still_generates_through_its_cache(gpt):
    (model, folder, _), tokens = gpt, prose(20, 3)
    with torch.no_grad():
        wanted = model(torch.tensor(tokens)[None]).logits[0, 5:].softmax(1)
    assert (decoded(folder / "out/exported.onnx", tokens, 5) - wanted).abs().max() < 1e-4
    assert (decoded(folder / "out/model.onnx", tokens, 5) - wanted).abs().max() < 0.1


def test_the_export_is_no_larger_than_the_distinct_weights(gpt):
    graph = onnx.load(gpt[1] / "out/exported.onnx").graph
    assert sum(WORDS in tensor.dims for tensor in graph.initializer) == 1


def test_statistics_reach_the_last_position_though_windows_are_short(gpt):
    folder = gpt[1]
    session = ort.InferenceSession(folder / "out/exported.onnx")
    cache = empty_states(inputs_of(onnx.load(folder / "out/exported.onnx")))
    window = {"input_ids": np.arange(8), "attention_mask": np.ones(8, int), "position_ids": np.arange(8)} | cache
    samples = Samples(lambda _: window, np.arange(14))
    texts = Bundler(session, Split("windows", samples), True).for_fitting(samples)
    assert [text["position_ids"].max() for text in texts] == [31, 15, 7] * 2


@pytest.mark.slow
def test_a_large_one_is_fused_and_generates_too(gpt, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "LARGE_BYTES", 1000)
    (_, folder, _), tokens = gpt, prose(20, 3)
    onnx.save(onnx.load(folder / "out/exported.onnx"), path := tmp_path / "gpt.onnx", save_as_external_data=True)
    flags = ["--tokenizer", folder / "model", "--max-length", 32, "--max-size", 0.4, "--ort-operators"]
    assert compress((path, folder / "valid.txt"), tmp_path / "out", *flags)[0] == 0
    assert (tmp_path / "out/model.onnx.data").exists()
    assert "MultiHeadAttention" in {node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node}
    assert (decoded(tmp_path / "out/model.onnx", tokens, 5) - decoded(path, tokens, 5)).abs().max() < 0.1


def test_two_language_models_can_be_compared(gpt, capsys):
    folder = gpt[1]
    words = [folder / "out/exported.onnx", folder / "out/model.onnx", "--data", folder / "test.txt", "--max-length", 32]
    assert main(["measure", *map(str, words), "--tokenizer", str(folder / "model"), "--json", "--quiet"]) == 0
    assert json.loads(capsys.readouterr().out)["quality"]["drop"] == pytest.approx(gpt[2]["test"]["drop"], abs=1e-3)


@pytest.mark.slow
def test_grouped_query_attention_and_pruning(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=WORDS, num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    model, tokens = saved(transformers.LlamaForCausalLM(config), tmp_path, 15), prose(20, 3)
    flags = ["--max-length", 32, "--max-macs", 0.8, "--techniques", "pruning", "precision", "--finetune-epochs", 0.5]
    code, result = compress((tmp_path / "model", tmp_path / "valid.txt"), tmp_path / "out", *flags, "--timed", "prompt")
    assert (code, result["timed_shapes"]["input_ids"]) == (0, [1, 32])
    assert result["finetuning"]
    with torch.no_grad():
        wanted = model(torch.tensor(tokens)[None]).logits[0, 5:].softmax(1)
    assert (decoded(tmp_path / "out/exported.onnx", tokens, 5) - wanted).abs().max() < 1e-4
    early, late = (decoded(tmp_path / "out/model.onnx", tokens, prompt) for prompt in (5, 15))
    assert (early[10:] - late).abs().max() < 0.02
    assert (early - wanted).abs().sum(1).mean() < (wanted.mean(0) - wanted).abs().sum(1).mean() / 3


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize(
    "setting", [FP16, per_channel(6), per_channel(7, "static"), per_channel(8, "dynamic")], ids=str
)
def test_a_tied_table_is_stored_once(copied, setting):
    table = np.random.default_rng(0).standard_normal((300, 64)).astype(np.float32)
    net = tiny(
        f"""g (int64[b, n] ids) => (float[b, n, 300] y) {{
            x = Gather(table, ids)
            h = Tanh(x)
            {"" if copied else "head = Transpose <perm = [1, 0]> (table)"}
            y = MatMul(h, head)
        }}""",
        data={"ids": np.arange(300).reshape(30, 10)},
        table=table,
        **({"head": table.T.copy()} if copied else {}),
    )
    rewriter = net.rewriter()
    model = rewriter.build({0: setting})
    assert len(rewriter.layers) == 1
    assert len(model) < 1.2 * table.size * setting.bits / 8
    assert net.error(model) < 0.06


@pytest.mark.parametrize("compensated", [False, True])
def test_rounding_in_groups_knows_its_error_and_contains_outliers(compensated):
    generator = torch.Generator().manual_seed(0)
    weight, mixing = torch.randn(1, 24, 128, generator=generator), torch.randn(128, 128, generator=generator)
    weight[..., :32] *= 30
    covariance = (mixing @ mixing.T / 128 if compensated else torch.eye(128))[None]
    factors = factorise(covariance, 10**6) if compensated else Factors.uncorrelated(torch.ones(1, 128))
    _, rounding = round_in_groups(weight, factors, [(3, 64), (4, 32)])
    change = weight - rounding.weight()
    assert float((change @ covariance * change).sum()) == pytest.approx(rounding.error, rel=0.05)
    assert compensated or change[..., 32:].square().mean() < 0.012


@pytest.mark.slow
def test_matmulnbits_needs_consent_and_computes_what_the_standard_form_does(text_files, tmp_path, capsys):
    flags = ["--max-size", 1, "--set", "*=fp32"]
    assert compress(text_files, tmp_path / "no", *flags, "--set", "up=w4g32n8")[0] == 2
    assert "--ort-operators" in capsys.readouterr().err
    compress(text_files, tmp_path / "standard", *flags, "--set", "up=w4g32", "--set", "head=w4g128")
    result = compress(
        text_files, tmp_path / "ort", *flags, "--set", "up=w4g32n8", "--set", "head=w4g128n8", "--ort-operators"
    )[1]
    net = text_classifier()
    standard, own = (net.outputs((tmp_path / name / "model.onnx").read_bytes()) for name in ("standard", "ort"))
    assert result["needs"]["opsets"] == {"ai.onnx": 18, "com.microsoft": 1}
    assert np.abs(own - standard).mean() < 0.02 * standard.std() < np.abs(standard - net.outputs()).mean()


@pytest.mark.slow
def test_a_budget_on_memory_is_met_by_kernels_and_not_by_storage(text_files, tmp_path):
    code, result = compress(text_files, tmp_path / "int8", "--max-memory", 0.35, "--techniques", "precision")
    assert code == 0
    assert {x["id"]: x["setting"] for x in result["layers"]}["up"].endswith(("a8", "d8"))
    assert result["original"]["memory_bytes"] == pytest.approx(text_files[0].stat().st_size, rel=0.1)
    first = result["trials"][0]
    assert first["predicted"]["memory_bytes"] == pytest.approx(first["measured"]["memory_bytes"], rel=0.1)
    tight = ["--max-memory", 0.27, "--techniques", "precision"]
    assert compress(text_files, tmp_path / "standard", *tight)[0] == 3
    assert compress(text_files, tmp_path / "nbits", *tight, "--ort-operators")[0] == 0
    assert (
        run("train", tmp_path / "graph", "--input", tmp_path / "int8/graph.json", "--max-memory", 0.4, "--epochs", 0)[0]
        == 0
    )
