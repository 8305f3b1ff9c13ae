"""--overwrite replaces only an earlier run of the same kind, and only by a whole result."""

import io
import json
import os
import shutil
import signal
import sys
from pathlib import Path

import onnx
import pytest

from graphpress.cli.main import main
from graphpress.errors import InputError
from graphpress.run.folder import RunFolder
from graphpress.run.kinds import COMPRESSION
from tests.run.test_survival import doomed, posix

STORED = Path(__file__).parents[1] / "stored/v1"
TRAIN = "train --input model.onnx --data data.npz --techniques precision --epochs 0 --max-size 0.4"
COMMANDS = {  # and a file that each writes
    TRAIN: "model.onnx",
    "train --input graphs/a.json --max-size 0.4 --epochs 0": "plan.json",
    "train --input graphs --epochs 4": "policy.npz",
    "compare --input graphs/a.json --max-size 0.4 --method greedy --seeds 1": "comparison.csv",
    "train --nodes 6 --epochs 0": "mapping.json",
    "probes --input model.onnx": "float.onnx",
    "tune play --input graphs/a.json": "plan.json",
    "tune evaluate --input graphs/a.json --difficulty easy --policy nothing": "metrics.csv",
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.StringIO("submit\n" * 9))
    for name in ("model.onnx", "data.npz"):
        shutil.copy(STORED / name, name)
    put("graphs/a.json", (STORED / "run/graph.json").read_text())


def overwrite(line):
    return main(f"{line} --out out --overwrite".split())


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def content(folder="out"):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name not in (".run_files", "lock"))
    return {path.as_posix(): path.read_bytes() for path in files}


def result(folder="out"):
    return json.loads(Path(folder, "result.json").read_bytes())


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_replaces_its_own_files_and_no_others(line):
    for name in ("notes.txt", "tensorboard/ppo/events.out.tfevents.1", "pareto/notes.md", "timings.json"):
        put(f"out/{name}")
    mine = content()
    assert overwrite(line) == 0
    entries = set(Path("out").iterdir())
    put(f"out/{COMMANDS[line]}", "stale")
    for name in content():
        os.utime(name, (0, 0))
    assert main(f"{line} --out out".split()) == 2
    assert overwrite(line) == 0
    assert Path("out", COMMANDS[line]).read_bytes() != b"stale"
    assert mine.items() <= content().items()
    # Timings decide how many rounds there are, and so how many logs.
    assert {name for name in content() if not Path(name).stat().st_mtime} == mine.keys()
    assert set(Path("out").iterdir()) == entries
    assert not Path("out/attempt").exists()


@pytest.mark.parametrize("line", COMMANDS)
def test_a_file_of_the_user_that_is_in_the_way_is_a_refusal(line, capsys):
    put(name := f"out/{COMMANDS[line]}")
    assert overwrite(line) == 2
    assert f"{Path(name)} is in the way" in capsys.readouterr().err
    assert content() == {name: b"mine"}


@pytest.mark.slow
def test_no_other_kind_of_run_touches_a_compressed_model():
    assert overwrite(TRAIN) == 0
    before = content()
    assert [overwrite(line) for line in list(COMMANDS)[1:]] == [2, 2, 0, 2, 0, 2, 0]
    assert before.items() <= content().items()
    others = {name: x for name, x in content().items() if name not in before}
    assert overwrite(TRAIN) == 0
    assert others.items() <= content().items()


@pytest.mark.slow
def test_a_miss_lies_apart_from_the_earlier_result_until_a_whole_one_comes(capsys):
    assert overwrite(TRAIN) == 0
    before = content()
    assert overwrite(f"{TRAIN} --max-size 0.1") == 3
    assert str(Path("out/attempt/closest.onnx")) in capsys.readouterr().err
    assert before.items() <= content().items()
    assert result("out/attempt")["miss"]
    assert [path.name for path in Path("out/attempt").glob("*.onnx")] == ["closest.onnx"]
    assert overwrite(f"{TRAIN} --seed 7 --quiet") == 0
    assert result()["seed"] == 7
    assert not {"attempt", "tensorboard", "policy.npz"} & {path.name for path in Path("out").iterdir()}


@pytest.mark.slow
def test_a_miss_replaces_a_miss():
    assert [overwrite(f"{TRAIN} --max-size 0.1 --seed {seed}") for seed in (1, 2)] == [3, 3]
    assert result()["seed"] == 2
    assert Path("out/closest.onnx").is_file()


@posix
@pytest.mark.parametrize(("number", "code"), [("SIGKILL", -9), ("SIGINT", 130)])
@pytest.mark.slow
def test_a_stopped_run_keeps_the_earlier_result_until_it_is_resumed(tmp_path, number, code):
    assert overwrite(TRAIN) == 0
    before = content()
    words = f"{TRAIN} --seed 7 --cache-size 0 --out out --overwrite".split()
    assert doomed(words, "last check", signal.Signals[number], tmp_path / "log") == code
    assert before.items() <= content().items()
    assert Path("out/attempt/graph.json").is_file()
    assert list(Path("out/attempt/tensorboard/ppo").iterdir())
    episodes, stopped = Path("out/attempt/episodes.csv").read_bytes(), content()
    assert overwrite(f"{TRAIN} --set nothing=w8") == 2
    assert content() == stopped
    assert main(["train", "--resume", "out"]) == 0
    assert (result()["seed"], Path("out/episodes.csv").read_bytes()) == (7, episodes)
    assert "search" in result()["reused"]
    assert not Path("out/attempt").exists()


@posix
def test_a_run_that_ctrl_c_ended_keeps_its_logs_when_it_is_resumed(tmp_path):
    assert doomed(f"{TRAIN} --out out".split(), "last check", signal.SIGINT, tmp_path / "log") == 130
    logs = content("out/tensorboard") | {"out/episodes.csv": Path("out/episodes.csv").read_bytes()}
    assert overwrite("tune evaluate --input graphs/a.json") == 2
    assert main(["train", "--resume", "out"]) == 0
    assert not result()["interrupted"]
    assert logs.items() <= content().items()


@pytest.mark.parametrize(
    "flags",
    [
        "--input out/model.onnx",
        "--input link.onnx",
        "--input out/original.onnx",
        "--input out/huggingface_model",
        "--model out/policy.npz",
        "--tokenizer out/huggingface_model/tokenizer.json",
        "--data linked",
    ],
)
@posix
def test_an_input_among_the_files_of_the_earlier_run_is_a_refusal(flags, capsys):
    folder = RunFolder(COMPRESSION, Path("out"), False, [])
    with folder.running():
        for name in ("model.onnx", "policy.npz", "huggingface_model/config.json", "huggingface_model/tokenizer.json"):
            folder.write(name, b"")
        folder.write("model.onnx.data", b"").unlink()
        onnx.save(onnx.load("model.onnx"), "out/original.onnx", save_as_external_data=True, location="model.onnx.data")
    Path("link.onnx").symlink_to("out/model.onnx")
    Path("linked").mkdir()
    Path("linked/calib.npz").symlink_to("../out/policy.npz")
    before = content()
    assert overwrite(f"{TRAIN} {flags}") == 2
    assert "would replace its own input" in capsys.readouterr().err
    assert content() == before


@posix
@pytest.mark.parametrize("name", ["model.onnx", "pareto", "tensorboard", "attempt", ".unfinished"])
def test_a_link_is_never_followed_or_replaced(name):
    assert overwrite(f"{TRAIN} --quiet") == 0
    put("elsewhere/1.onnx")
    Path("out", name).unlink(missing_ok=True)
    Path("out", name).symlink_to("../elsewhere/1.onnx" if name == "model.onnx" else "../elsewhere")
    assert overwrite(TRAIN) == 2
    assert Path("out", name).is_symlink()
    assert content("elsewhere") == {"elsewhere/1.onnx": b"mine"}


def test_a_list_cannot_name_files_outside_its_folder():
    names = ["../data.npz", str(Path("model.onnx").absolute())]
    put("out/.run_files", json.dumps({"format_version": 1, "runs": {"placement": names}}))
    assert overwrite("train --nodes 6 --epochs 0") == 0
    assert all(Path("out", name).is_file() for name in names)


def test_a_file_that_appears_during_the_run_is_spared():
    assert overwrite(f"{TRAIN} --quiet") == 0
    before = content()
    folder = RunFolder(COMPRESSION, Path("out"), True, [])
    with pytest.raises(InputError, match="in the way"), folder.running():
        folder.write("policy.npz", b"new")
        put("out/policy.npz")
    assert content() == before | {"out/policy.npz": b"mine", "out/attempt/policy.npz": b"new"}


@pytest.mark.parametrize(
    ("name", "code"),
    [("mapping.json", 0), ("pareto/notes.md", 0), ("tensorboard/mine/events.out.tfevents.1", 0), ("closest.onnx", 2)],
)
def test_a_folder_without_a_list_loses_only_what_its_result_accounts_for(name, code):
    shutil.copytree(STORED / "run", "out")
    put(f"out/{name}")
    assert overwrite(TRAIN) == code
    assert Path("out", name).read_text() == "mine"
    assert Path("out/pareto/1.onnx").exists() == bool(code)
