"""Folders of recordings, and the models that listen to them."""

import json

import numpy as np
import onnxruntime as ort
import pytest
import soundfile
import torch

from graphpress.cli.main import main
from graphpress.data.context import Preprocessing, SoundSteps
from graphpress.errors import InputError
from graphpress.sources.opening import open_source
from tests.support import speech_models
from tests.support.commands import compress
from tests.support.sample_readers import floats, quiet, read
from tests.support.speech_models import RATE, brief_timings, recordings, tone  # noqa: F401

STEPS = SoundSteps(RATE, 1, lambda sound: {"x": sound})
RECOGNISER, CLASSIFIER = Preprocessing(lambda: None, sound=STEPS), Preprocessing(classes=("low", "high"), sound=STEPS)


def listen(given, own=RECOGNISER, **options):
    return read(given, floats("samples"), own=own, **options)


def pitch(sound):
    return round(np.abs(np.fft.rfft(sound)).argmax() * RATE / len(sound), -2)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 8000, 1, "PCM_U8"),
        ("a.WAV", 44_100, 2, "PCM_24"),
        ("a.wav", 16_000, 6, "FLOAT"),
        ("a.flac", 96_000, 2, "PCM_16"),
        ("a.ogg", 22_050, 1, "VORBIS"),
        ("a.mp3", 48_000, 2, "MPEG_LAYER_III"),
    ],
)
def test_any_format_rate_and_number_of_channels_gives_the_same_sound(tmp_path, name, rate, channels, subtype):
    soundfile.write(tmp_path / name, np.tile(tone(1000, 0.5, rate)[:, None], channels), rate, subtype)
    (sound,) = listen(tmp_path).first["x"]
    assert len(sound) == pytest.approx(RATE / 2, rel=0.1) and pitch(sound) == 1000
    assert sound.std() == pytest.approx(0.5 / 2**0.5, rel=0.1)


def two_tones(folder):
    for name, hertz in (("low/é.wav", 200), ("high/b.flac", 3000)):
        (folder / name).parent.mkdir()
        soundfile.write(folder / name, tone(hertz), RATE)
    (folder / "low/._é.wav").write_bytes(b"litter of macOS")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", 'file_name,transcription\nlow/é.wav,"so, low"\nhigh/b.flac,high\n'.encode()),
        ("metadata.csv", "\ufeffFile Name;Sentence\r\nlow\\e\u0301.wav;so, low\r\n./high/b.flac;high\r\n".encode()),
        ("Metadata.tsv", "path\ttext\nlow/é.wav\tso, low\nhigh/b.flac\thigh".encode("utf-16")),
        (
            "metadata.jsonl",
            b'{"file_name": "low/\\u00e9.wav", "text": "so, low"}\n{"file_name": "high/b.flac", "text": "high"}',
        ),
    ],
)
def test_a_table_gives_each_recording_its_transcript(tmp_path, name, content):
    two_tones(tmp_path)
    (tmp_path / name).write_bytes(content)
    for given in (tmp_path, tmp_path / name):
        samples = listen(given)
        found = {pitch(feed["x"][0]): text for feed, text in zip(samples, samples.truth.transcripts, strict=True)}
        assert found == {200: "so, low", 3000: "high"}


@pytest.mark.parametrize("table", ["", "file_name,label\nlow/é.wav,low\nhigh/b.flac,high"])
def test_classes_come_from_folders_or_from_the_table(tmp_path, table):
    two_tones(tmp_path)
    if table:
        (tmp_path / "metadata.csv").write_text(table, encoding="utf-8")
    samples = listen(tmp_path, CLASSIFIER)
    assert {pitch(feed["x"][0]): int(x) for feed, x in zip(samples, samples.truth.labels, strict=True)} == {
        200: 0,
        3000: 1,
    }


def test_a_long_recording_is_cut_and_loses_its_transcript_and_a_click_is_left_out(tmp_path):
    recordings(tmp_path, 3, "some words")
    soundfile.write(tmp_path / "0.wav", tone(300, 3), RATE)
    soundfile.write(tmp_path / "1.wav", tone(300, 0.01), RATE)
    samples = listen(tmp_path, progress=(progress := quiet()))
    found = {feed["x"].size: text for feed, text in zip(samples, samples.truth.transcripts, strict=True)}
    assert found == {RATE: None, round(0.22 * RATE): "some words"} and len(progress.warnings) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("1.wav", b"<html>", "1.wav cannot be read"),
        ("1.wav", b"", "1.wav cannot be read"),
        ("metadata.csv", b"file_name,text\n0.wav,a\n../1.wav,b", "names '../1.wav' in line 3"),
        ("metadata.csv", b"clip,text\n0.wav,a\n1.wav,b", "no column file_name"),
    ],
)
def test_a_fault_is_named(tmp_path, name, content, message):
    (recordings(tmp_path, 2) / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        listen(tmp_path)


@pytest.mark.slow
def test_a_ctc_model_is_judged_by_its_words_and_shows_some(tmp_path, capsys):
    speech_models.ctc(tmp_path / "model")
    data, out = recordings(tmp_path / "data", transcript="cab abc"), tmp_path / "run"
    code, result = compress((tmp_path / "model", data), out, "--set", "*=w8", "--max-size", "0.9")
    assert code == 0 and result["validation"]["drop_name"] == "points of word error rate"
    shown = capsys.readouterr().out.partition("Answers on validation")[2]
    assert shown.count("before") == 3 and "worst   data/" in shown and "examples" not in result
    assert main(["measure", str(out / "exported.onnx"), str(out / "model.onnx"), "--data", str(data), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["quality"]["metric"] == "words"


def test_a_classifier_of_sound_brings_its_classes_and_takes_any_length(tmp_path):
    model, source = speech_models.sound_classifier(tmp_path / "model"), open_source(tmp_path / "model", False)
    two_tones(data := recordings(tmp_path / "data", 0))
    samples = read(data, source.inputs, own=source.preprocessing)
    assert sorted(map(int, samples.labels)) == [0, 1]
    sound = np.random.default_rng(0).standard_normal((3, 7001), np.float32)
    (found,) = ort.InferenceSession(source.onnx(samples).model.SerializeToString()).run(None, {"input_values": sound})
    np.testing.assert_allclose(found, model(torch.tensor(sound)).logits.detach(), atol=1e-4)
