"""Where a random model has units that nothing reads, a plan that cuts just so many finds them and loses nothing."""

import json

import numpy as np
import onnx
import pytest

from graphpress.cli.main import main
from graphpress.measure.runtime import open_session
from graphpress.measure.tensor_info import gather_tensor_info
from graphpress.network.layers import find_layers
from graphpress.network.simplify import simplify
from graphpress.network.widths import find_widths
from graphpress.techniques.pruning.slicing import masked
from graphpress.techniques.pruning.verify import checked
from tests.support.random_models import random_model
from tests.support.seeds import seeds


def with_dead_units(seed):
    """The first random model from this seed on that can be cut, its samples, and the plan."""
    net, rng = random_model(seed), np.random.default_rng(seed)
    rows = net.model.graph.input[0].type.tensor_type.shape.dim[0].dim_value or 2
    network, feed = simplify(net.model), {name: x[:rows] for name, x in net.data.items()}
    layers = find_layers(network)[0]
    found = find_widths(network, layers, gather_tensor_info(network, feed, [layer.weight for layer in layers]))
    found = checked(network, layers, found, feed)
    widths = [width for width in found.widths if not width.frozen and len(width.units) > 1]
    if not widths:
        return with_dead_units(seed + 1000)
    dead = [rng.choice(width.units, rng.integers(1, len(width.units) // 2 + 1), replace=False) for width in widths]
    settings = {layer.id: f"fp{8 * network.constants[layer.weight].itemsize}" for layer in layers}
    settings |= {width.id: f"keep{len(width.units) - len(gone)}" for width, gone in zip(widths, dead, strict=True)}
    return masked(network, layers, found, found.kept(dead)).to_model(), net.data, feed, settings


@pytest.mark.parametrize("seed", seeds(5))
@pytest.mark.slow
def test_a_random_pruned_plan_removes_the_dead_units_and_keeps_the_answers(seed, tmp_path):
    model, data, feed, settings = with_dead_units(seed)
    onnx.save(model, tmp_path / "model.onnx")
    np.savez(tmp_path / "data.npz", **data)
    (tmp_path / "plan.json").write_text(json.dumps({"settings": settings}))
    flags = ["--input", tmp_path / "model.onnx", "--data", tmp_path / "data.npz", "--plan", tmp_path / "plan.json"]
    assert main(["train", *map(str, flags), "--out", str(tmp_path / "out"), "--time-limit", "1", "--quiet"]) == 0

    result = json.loads((tmp_path / "out/result.json").read_text())
    assert result["costs"]["macs"] < result["original"]["macs"]
    sessions = (open_session((tmp_path / name).read_bytes()) for name in ("model.onnx", "out/model.onnx"))
    for before, after in zip(*(session.run(None, feed) for session in sessions), strict=True):
        np.testing.assert_allclose(after, before, atol=0.01 * np.abs(before).max())
