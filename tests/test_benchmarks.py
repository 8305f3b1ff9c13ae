"""The parts of the benchmarks that need no peer but ONNX Runtime."""

import json
import math
import sys

import numpy as np
import onnx
import pytest
import torch

from benchmarks import manual
from benchmarks.peers import contest, judging
from benchmarks.peers.cases import Case
from benchmarks.peers.generators import TextToText
from benchmarks.peers.sessions import OnnxRuntime
from benchmarks.peers.table import blocks, entries, losses
from benchmarks.peers.tasks import SmallImages
from benchmarks.steps import save
from tests.support import speech_models
from tests.support.commands import run


def row(size=25, speed=2.0, kl=0.05, answers="a"):
    figures = {"figure": 90, "seconds": 5, "load_s": 1, "load_peak_bytes": 1e6, "closing": ["Done."]}
    return {"failure": "", "bytes": size, "speed": speed, "kl": kl, "answers": answers, **figures}


def test_kl_is_from_the_original_to_the_other():
    [found] = judging.divergences(np.log([[0.5, 0.5]]) + 900, np.log([[0.9, 0.1]]))
    assert found == pytest.approx(0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1))


@pytest.mark.slow
def test_a_contest_gives_all_tools_the_same_samples_and_goes_on_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(judging, "MIN_SECONDS", 0)
    torch.manual_seed(0)
    (source := tmp_path / SmallImages.source).mkdir()
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    names = {"input_names": ["input"], "output_names": ["logits"], "dynamic_axes": {"input": {0: "batch"}}}
    torch.onnx.export(net, (torch.zeros(1, 3, 8, 8),), source / "net.onnx", dynamo=False, **names)
    for seed, split in enumerate(("calib", "test")):
        x = np.random.default_rng(seed).integers(256, size=(100, 8, 8, 3), dtype=np.uint8)
        np.savez(source / split, x=x, y=net(torch.tensor(x).movedim(3, 1) / 255).argmax(1))
    flags = "--max-size", "0.2", "--epochs", "0", "--quiet"
    case, work = (
        Case("Net", "net.onnx", SmallImages, "samples", (48, 32, 50), ("ort-static",), flags),
        tmp_path / "work",
    )
    rows = contest.measure(case, tmp_path, work)
    assert sorted(path.name for path in (work / "samples").iterdir()) == ["calib.npz", "val.npz"]
    original, ours, [peer] = entries(rows)
    assert (original.middle("kl"), original.middle("figure")) == (0, 100)
    assert ours.middle("smaller") >= 5 > peer.middle("smaller") > 3
    assert 0 < peer.middle("kl") < 1e-3
    monkeypatch.setattr(sys, "executable", "no such program")
    assert contest.measure(case, tmp_path, work) == rows


def test_a_generation_through_the_cache_has_the_logits_of_the_torch_model(tmp_path):
    model = speech_models.t5(tmp_path / "t5")
    (tmp_path / "texts.txt").write_text("".join(f"{'good ' * a}{'bad ' * b}\n" for a in (1, 2, 3) for b in (0, 1, 2)))
    flags = "--max-size", 0.9, "--epochs", 0, "--quiet", "--techniques", "precision"
    run("train", tmp_path / "out", "--input", tmp_path / "t5", "--data", tmp_path / "texts.txt", *flags)
    task = TextToText(str(tmp_path / "t5"))
    sessions = [OnnxRuntime(onnx.load(tmp_path / "out/exported" / x).SerializeToString()) for x in task.files]
    feeds, lead = task.tokens_of("good bad"), [5, 6, 4]
    wanted = model(torch.tensor(feeds["input_ids"]), decoder_input_ids=torch.tensor([task.first_tokens() + lead[:-1]]))
    np.testing.assert_allclose(task.logits(sessions, feeds, np.eye(8)[lead]), wanted.logits[0].detach(), atol=1e-4)


@pytest.mark.parametrize(
    ("program", "timeout_s", "failure"),
    [("raise SystemExit(7)", 60, "exit code 7"), ("while True: pass", 0.1, "not finished in 0.1 s")],
)
def test_a_peer_that_fails_stays_in_the_table_and_is_no_win(tmp_path, monkeypatch, program, timeout_s, failure):
    monkeypatch.setattr(contest, "TIMEOUT_S", timeout_s)
    failed = contest.timed_process(["-c", program], tmp_path / "tool")
    texts = blocks({"whisper": {"original": row(100), "graphpress-0": row(), "ort-dynamic": failed}})
    assert f"failed: {failure}" in texts["whisper"]
    assert texts["score"].startswith("Against 0 distinct")


def test_peers_with_the_same_answers_count_once():
    rows = {"ort-static": row(), "olive-static": row(), "nncf": row(answers="b")}
    _, _, peers = entries({"original": row(100), "graphpress-0": row(), **rows})
    assert [peer.title for peer in peers] == ["ORT static INT8, Olive static INT8", "NNCF INT8"]


@pytest.mark.parametrize(
    ("peer", "ahead"),
    [(row(speed=2.05), []), (row(speed=2.1), ["speed"]), (row(size=24, kl=0.04), ["size", "KL"])],
)
def test_a_peer_is_compared_with_the_median_seed(peer, ahead):
    seeds = {f"graphpress-{seed}": row(kl=kl) for seed, kl in enumerate((0.001, 0.05, 0.9))}
    _, ours, [other] = entries({"original": row(100), **seeds, "nncf": peer})
    assert losses(ours, other) == ahead


def test_rows_of_two_revisions_are_refused(tmp_path):
    for part, revision in (("agent", "1111111"), ("tuner", "2222222")):
        save(tmp_path / f"{part}.json", {"origin": {"revision": revision}, "rows": {}})
    with pytest.raises(SystemExit, match="several revisions"):
        manual.stored(tmp_path)


def test_the_manual_shows_the_stored_rows_and_all_of_them():
    texts, pages = manual.blocks(), [page.read_text(encoding="utf-8") for page in manual.PAGES]
    assert [manual.filled(page, texts) for page in pages] == pages
    assert {match[2] for page in pages for match in manual.BLOCK.finditer(page)} == texts.keys()
    assert "/" not in json.dumps(manual.stored()[0])
