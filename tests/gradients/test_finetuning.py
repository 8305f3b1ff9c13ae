import json

import numpy as np
import pytest
import torch

from graphpress.data.samples import Samples
from graphpress.gradients.batches import varied_groups
from graphpress.gradients.losses import terms_of
from graphpress.metrics.boxes import Columns, Layout
from graphpress.metrics.detection import Detection
from graphpress.metrics.metric import Output
from graphpress.metrics.readings import Readings
from tests.support.commands import compress, written
from tests.support.problems import residual_cnn, text_classifier, tiny


def test_varied_texts_keep_their_markers_and_padding():
    data = text_classifier().data
    data["input_ids"][:, 0] = 199
    samples = Samples(lambda row: {name: x[row] for name, x in data.items()}, np.arange(96))
    groups = varied_groups(samples, 16, np.random.default_rng(0))
    feeds = [feed for _ in range(6) for feed in next(groups)]
    tokens, mask = (np.concatenate([feed[name] for feed in feeds]) for name in data)
    assert sorted(mask.sum(1)) == sorted(data["attention_mask"].sum(1))
    assert (tokens[:, 0] == 199).all()
    assert ((tokens > 0) == mask).all()
    assert 20 < len({*map(bytes, tokens)} - {*map(bytes, data["input_ids"])}) < 96


@pytest.mark.parametrize(
    "pins",
    [
        ["*=fp32", "*inner*:width=keep25%"],
        ["*=w6a8", "outer=rank4+w5a8", "head=w4d8"],
        ["*=w2a8"],
        ["*=fp32", "stem=cols2.1+fp32", "last=sample2.0+fp32"],
    ],
    ids=["pruned", "low rank and rounded", "rounded", "perforated and sampled"],
)
@pytest.mark.slow
def test_fine_tuning_lowers_the_loss_and_keeps_widths_and_bits(cnn_files, tmp_path, monkeypatch, pins):
    monkeypatch.setattr("graphpress.building.temperature.MAX_FACTOR", 0)  # so that the gain is fine-tuning's alone
    flags = ["--max-size", 1, "--techniques", "precision", *(f"--set={pin}" for pin in pins)]
    plain, tuned = (compress(cnn_files, tmp_path / str(n), *flags, "--finetune-epochs", n)[1] for n in (0, 24.5))
    assert tuned["finetuning"]["kept"]
    assert tuned["finetuning"]["epochs"] == pytest.approx(24.5, abs=0.2)
    assert tuned["validation"]["loss"]["value"] < 0.97 * plain["validation"]["loss"]["value"]
    assert tuned["costs"]["bytes"] == pytest.approx(plain["costs"]["bytes"], rel=0.01)
    assert tuned["costs"]["macs"] == plain["costs"]["macs"]
    errors = [residual_cnn().error(written(tmp_path / str(n))) for n in (0, 24.5)]
    assert errors[1] < errors[0]


@pytest.mark.slow
def test_a_fine_tuning_that_does_harm_is_thrown_away(text_files, tmp_path, monkeypatch):
    monkeypatch.setattr("graphpress.building.finetuning.SCALE_STEP", 0.5)
    flags = ["--max-size", 1, "--set", "*=w7"]
    compress(text_files, tmp_path / "plain", *flags)
    result = compress(text_files, tmp_path / "tuned", *flags, "--finetune-epochs", 1)[1]
    assert not result["finetuning"]["kept"]
    assert (tmp_path / "tuned/model.onnx").read_bytes() == (tmp_path / "plain/model.onnx").read_bytes()


@pytest.mark.slow
def test_the_front_gives_the_figures_of_its_own_files(cnn_files, tmp_path):
    flags = ["--max-size", 0.13, "--techniques", "precision", "--finetune-epochs", 6, "--pareto", 4]
    result = compress(cnn_files, tmp_path, *flags)[1]
    assert result["finetuning"]["kept"]
    for item in result["front"]:
        tuned = (tmp_path / item["file"]).read_bytes() == (tmp_path / "model.onnx").read_bytes()
        assert tuned == (item["measured"]["loss"] == result["finetuning"]["loss_after"])
        assert tuned == bool(json.loads((tmp_path / item["file"]).with_suffix(".json").read_text())["finetune_epochs"])


def test_a_model_with_nothing_to_train_is_still_written(tmp_path):
    rng = np.random.default_rng(0)
    x, w = (rng.standard_normal(shape).astype(np.float16) for shape in ((128, 64), (64, 64)))
    net = tiny("g (float16[n, 64] x) => (float16[n, 64] y) { y = MatMul(x, w) }", data={"x": x}, w=w)
    code, result = compress(net.save(tmp_path), tmp_path / "run", "--max-size", 0.7, "--finetune-epochs", 1)
    assert code == 0
    assert "no float32 layer" in " ".join(result["warnings"])


@pytest.mark.parametrize("transposed", [False, True])
def test_boxes_in_pixels_do_not_drown_out_scores(transposed):
    wanted = torch.tensor(np.random.default_rng(0).random((8, 50, 6)) * [300, 300, 300, 300, 1, 1])
    wrong = wanted * torch.tensor([1, 1, 1, 1, 0, 0])
    wanted, wrong = (x.mT if transposed else x for x in (wanted, wrong))
    layout = Layout(Columns(Output(0, "y"), 0, 4), Columns(Output(0, "y"), 4), transposed=transposed)
    (term,) = terms_of(Readings((Detection.of(layout, [[x[None]] for x in wanted.numpy()], 1),)))
    assert term.distance(wanted, wrong, 1) > 1


@pytest.mark.slow
def test_fine_tuning_stops_at_the_time_limit(cnn_files, tmp_path):
    result = compress(cnn_files, tmp_path, "--max-size", 0.2, "--finetune-epochs", 1e6, "--time-limit", 4)[1]
    assert "epochs of fine-tuning" in " ".join(result["warnings"])


@pytest.mark.slow
def test_plans_can_be_fine_tuned_before_they_are_measured(cnn_files, tmp_path):
    flags = ["--max-size", 1, "--set", "*=fp32", "--set", "*inner*:width=keep25%", "--techniques", "precision"]
    flags += ["--predictor", "none", "--trial-finetune-epochs"]
    plain, tuned = (compress(cnn_files, tmp_path / str(n), *flags, n)[1] for n in (0, 12.5))
    assert tuned["trials"][0]["predicted"]["bytes"] == plain["trials"][0]["predicted"]["bytes"]
    assert tuned["trials"][0]["measured"]["loss"] < plain["trials"][0]["measured"]["loss"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_refused(cnn_files, tmp_path, capsys):
    assert compress(cnn_files, tmp_path, "--device", "cuda")[0] == 2
    assert "sees 0 GPUs" in capsys.readouterr().err


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("more", [[], ["--finetune-epochs", 3], ["--predictor", "p1"], ["--ranking", "l1"]])
def test_a_gpu_gives_what_the_cpu_gives(cnn_files, tmp_path, more):
    pins = ["*=w5a8", "*inner*:width=keep50%", "outer=rank8+w4a8", "last=sample2.0+w6", "stem=rows2.0+w6"]
    flags = ["--max-size", 1, "--cache-size", 0, *(f"--set={pin}" for pin in pins), *more]
    torch.cuda.reset_peak_memory_stats()
    cpu, gpu = (
        compress(cnn_files, tmp_path / name, *flags, "--device", name, "--debug")[1] for name in ("cpu", "cuda")
    )
    assert torch.cuda.max_memory_allocated() > 10**6
    assert gpu["validation"]["loss"]["value"] == pytest.approx(cpu["validation"]["loss"]["value"], rel=0.15)
