"""Which layers a build refits."""

from fractions import Fraction

import pytest

from graphpress.building import reconstruction
from graphpress.building.reconstruction import _feeds_needed, _needing_refits
from graphpress.quantization.formats.floats import FP32
from graphpress.techniques.approximation import Setting
from graphpress.techniques.editor import Editor
from graphpress.techniques.low_rank import LowRank
from graphpress.techniques.options import TechniqueOptions
from graphpress.techniques.registry import Techniques
from graphpress.techniques.resolution import resize
from tests.support.problems import tiny
from tests.support.workloads import loaded, workload_of


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    net = tiny(
        """g (float[n, 8, 16, 16] image) => (float[n, 16, 1, 1] embedding) {
            [stem] a = Conv <strides = [2, 2]> (image, w0)
            [inner] b = Conv(a, w1)
            c = Relu(b)
            [outer] d = Conv(c, w2)
            e = Add(a, d)
            [last] f = Conv(e, w3)
            embedding = GlobalAveragePool(f)
        }""",
        samples=16,
        w0=(16, 8, 1, 1),
        **dict.fromkeys(("w1", "w2", "w3"), (16, 16, 1, 1)),
    )
    return workload_of(net, tmp_path_factory.mktemp("refits"))


def test_only_the_layers_that_have_something_to_make_up_for_are_refitted(work):
    techniques, model = Techniques(work, TechniqueOptions()), work.model

    def refitted(*cuts, low_rank=None):
        settings = {index: Setting(FP32, LowRank(4) if index == low_rank else None) for index in range(4)}
        return _needing_refits(model, Editor(techniques.apply(cuts)[0], model.layers, model.tensor_info), settings)

    pruning, blocks = (techniques.of_groups[name] for name in ("pruning", "blocks"))
    assert refitted(low_rank=2) == {2, 3}
    assert refitted(pruning.keeping(pruning.sites["inner:width"], 0.5)) == {1, 2, 3}
    assert refitted(blocks.keeping(blocks.sites["outer:block"], 0)) == {1, 2, 3}
    assert refitted(resize(Fraction(3, 4))) == {0}
    assert refitted(resize(Fraction(3, 4)), low_rank=3) == {0, 3}
    assert refitted(resize(Fraction(3, 4), 2)) == {1, 2, 3}  # its blur goes on along the shortcut


@pytest.mark.parametrize(("head", "wanted"), [(8, 3 * 32 * 9 // 36), (512, 3 * 32)])
def test_a_refit_takes_the_samples_that_most_weights_need(tmp_path, monkeypatch, head, wanted):
    net = tiny(
        f"""g (float[n, 32, 8, 8] image) => (float[n, {head}] y) {{
            a = Conv(image, w0)
            b = GlobalAveragePool(a)
            c = Flatten(b)
            y = MatMul(c, w1)
        }}""",
        samples=200,
        w0=(32, 32, 3, 3),
        w1=(32, head),
    )
    with loaded(net, tmp_path) as work:
        samples = work.calibration.samples
        assert _feeds_needed(work, samples) == len(samples)  # all, as they cost so little
        monkeypatch.setattr(reconstruction, "FREE_MACS", 0)
        monkeypatch.setattr(reconstruction, "LEAST_SAMPLES", 1)
        assert _feeds_needed(work, samples) == wanted
