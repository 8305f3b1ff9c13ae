import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

from graphpress.cli.main import main
from graphpress.quantization.formats.per_channel import per_channel
from tests.support.problems import residual_cnn


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    path = tmp_path_factory.mktemp("second") / "small.onnx"
    path.write_bytes(residual_cnn().rewriter().build(dict.fromkeys(range(5), per_channel(3))))
    return path


@pytest.mark.slow
def test_it_prints_true_figures_as_json_without_torch_or_dgl(cnn_files, second):
    command = [sys.executable, "-X", "importtime", "-m", "graphpress", "measure", cnn_files[0], second]
    done = subprocess.run(
        [*command, "--data", cnn_files[1], "--max-size", "0.2", "--json"], capture_output=True, text=True
    )
    result, imported = json.loads(done.stdout), {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, result["miss"]) == (0, None)
    assert "onnxruntime" in imported
    assert not imported & {"torch", "dgl"}
    assert (result["original"]["bytes"], result["costs"]["bytes"]) == (
        cnn_files[0].stat().st_size,
        second.stat().st_size,
    )
    right = residual_cnn().outputs(second.read_bytes()).argmax(1) == np.load(cnn_files[1])["labels"]
    assert result["quality"]["drop"]["value"] == pytest.approx(100 - 100 * right.mean())
    assert result["quality"]["samples"] == 256


def test_the_telemetry_of_onnx_runtime_is_off(tmp_path):
    """With it on, the import stores a device identifier and a queue of events."""
    env = {name: x for name, x in os.environ.items() if name not in ("ORT_DISABLE_TELEMETRY", "CI")}
    env |= {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", "import graphpress.measure.runtime"], env=env, check=True)
    assert not list(tmp_path.iterdir())


def test_every_missed_budget_is_named_and_exits_3(cnn_files, second, capsys):
    flags = ["--max-size", "1kB", "--max-macs", "0.5", "--max-drop", "0", "--batch-size", "4", "--quiet"]
    assert main(["measure", str(cnn_files[0]), str(second), "--data", str(cnn_files[1]), *flags]) == 3
    out, err = capsys.readouterr()
    assert all(flag in err for flag in ("--max-size", "--max-macs", "--max-drop"))
    assert "at 4x8x6x6" in out


def test_without_data_quality_is_unmeasured_and_cannot_be_limited(cnn_files, second, capsys):
    assert main(["measure", str(cnn_files[0]), str(second)]) == 0
    assert "unmeasured" in capsys.readouterr().out
    assert main(["measure", str(cnn_files[0]), str(second), "--max-drop", "1"]) == 2


def test_a_dead_model_never_passes(cnn_files, tmp_path, capsys):
    model = residual_cnn().model
    model.graph.initializer[4].raw_data = bytes(len(model.graph.initializer[4].raw_data))
    onnx.save(model, tmp_path / "dead.onnx")
    words = [cnn_files[0], tmp_path / "dead.onnx", "--data", cnn_files[1], "--max-drop", 100, "--quiet"]
    assert main(["measure", *map(str, words)]) == 3
    assert "constant answer" in capsys.readouterr().err


def test_files_with_other_inputs_are_refused(cnn_files, text_files, capsys):
    assert main(["measure", str(cnn_files[0]), str(text_files[0])]) == 2
    assert "same inputs" in capsys.readouterr().err
