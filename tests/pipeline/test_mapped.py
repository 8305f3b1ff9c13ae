"""Models of some hundred megabytes, with that limit lowered so that small ones take the same way."""

import pytest

from graphpress.network import mapped
from tests.support.commands import compress, written
from tests.support.problems import tiny

TEXT = "g (float[b, 64] x) => (float[b, 64] y) { a = MatMul(x, w0) h = Relu(a) y = MatMul(h, w1) }"


@pytest.mark.parametrize("setting", ["w4a8", "rank32+w4", "w2.5d8", "fp32"])
@pytest.mark.slow
def test_a_mapped_model_gives_the_same_file(setting, tmp_path, monkeypatch):
    files = tiny(TEXT, samples=200, w0=(64, 512), w1=(512, 64)).save(tmp_path)
    flags = "--set", f"*={setting}", "--max-size", 1.1, "--techniques", "precision"
    compress(files, tmp_path / "plain", *flags)
    monkeypatch.setattr(mapped, "MAPPED_BYTES", 0)
    compress(files, tmp_path / "mapped", *flags)
    assert written(tmp_path / "mapped") == written(tmp_path / "plain")
