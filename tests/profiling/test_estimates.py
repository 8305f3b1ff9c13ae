import json
import math
from contextlib import contextmanager

import numpy as np
import pytest

from graphpress.cli.flags import stated_options
from graphpress.pipeline.compress import load_request, profile_request
from graphpress.pipeline.request import make_request
from graphpress.profiling.rounding_losses import gradient_estimates
from graphpress.profiling.sensitivity import rounding_probes, without_weights
from graphpress.run.folder import RunFolder
from graphpress.run.kinds import COMPRESSION
from graphpress.run.services import start_run
from graphpress.util.clock import Clock
from tests.support.commands import compress
from tests.support.problems import residual_cnn, text_classifier, tiny


@contextmanager
def profiled(files, folder, *flags):
    words = ["--input", files[0], "--data", files[1], "--max-size", 0.5, "--techniques", "precision", "--quiet", *flags]
    request = make_request(stated_options("train", list(map(str, words)), "test"))
    folder = RunFolder(COMPRESSION, folder / "run", False, [])
    with folder.running(), start_run(request.run, 0, folder, Clock()) as run:
        work = load_request(request, run)
        yield work, profile_request(request, work, run), run


def dead_inputs():
    """Most channels have large weights on inputs that are always zero, as in trained ResNets."""
    rng = np.random.default_rng(0)
    w0, w1 = rng.standard_normal((32, 64), np.float32), rng.standard_normal((64, 64), np.float32) / 8
    w0[:, :32] = 0
    w1[:32, 1::2] *= 300
    text = "g (float[b, 32] x) => (float[b, 8] y) { a = MatMul(x, w0) h = Relu(a) c = MatMul(h, w1) y = MatMul(c, w2) }"
    return tiny(text, samples=900, w0=w0, w1=w1, w2=(64, 8))


def other_weights():
    return tiny(
        """g (float[b, 16, 6, 6] x) => (float[b, 8] y) {
            a = Conv <group = 16, pads = [1, 1, 1, 1]> (x, w0) h = Relu(a)
            c = ConvTranspose(h, w1) d = Tanh(c) p = GlobalAveragePool(d) f = Flatten(p) y = MatMul(f, w2)
        }""",
        samples=900,
        w0=(16, 1, 3, 3),
        w1=(16, 32, 2, 2),
        w2=(32, 8),
    )


@pytest.mark.parametrize(
    ("net", "metric"),
    [
        (residual_cnn, "classes"),
        (residual_cnn, "embeddings"),
        (lambda: text_classifier(900), "classes"),
        (lambda: text_classifier(900), "regression"),
        (dead_inputs, "regression"),
        (other_weights, "regression"),
    ],
)
@pytest.mark.slow
def test_gradients_give_the_losses_that_probes_measure(net, metric, tmp_path):
    with profiled(net().save(tmp_path), tmp_path, "--metric", metric) as (work, profile, run):
        rewriter, prober = profile.rewriter, profile.findings.prober
        prober.scale = 1.0
        estimates, bundles = gradient_estimates(work, rewriter, prober, Clock().allot("sensitivity"), run.progress)
        estimates = estimates.losses
        probes, feeds = rounding_probes(rewriter), sum(bundles.sizes)
        probed = prober.losses(list(probes.values()), feeds, "")
    assert estimates.keys() == probes.keys()
    for key, some in estimates.items():
        if key[1] == "weights":
            assert abs(math.log(sum(some) / feeds / probed[key])) < math.log(2.5), key
    static = [key for key in estimates if key[1] == "static"]
    real = sum(without_weights(rewriter, key, probed[key], probed) for key in static)
    assert 0.2 < sum(sum(estimates[key]) for key in static) / feeds / real < 2


@pytest.mark.parametrize(("middle", "probed"), [("Tanh", 0), ("Softsign", 3)])
def test_only_the_layers_that_no_gradient_reaches_are_probed(middle, probed, tmp_path):
    text = f"g (float[b, 32] x) => (float[b, 8] y) {{ a = MatMul(x, w0) h = {middle}(a) y = MatMul(h, w1) }}"
    files = tiny(text, samples=200, w0=(32, 64), w1=(64, 8)).save(tmp_path)
    assert compress(files, tmp_path / "run", "--max-size", 0.4)[0] == 0
    graph = json.loads((tmp_path / "run/graph.json").read_text())
    assert graph["provenance"]["probed_losses"] == probed
    assert all(option["loss"] > 0 for node in graph["nodes"] for option in node["options"][2:])
