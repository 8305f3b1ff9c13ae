"""A lower resolution and dropped blocks: the ONNX form against plain torch, where they apply, and whole runs."""

import json

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch.nn import functional

from graphpress.errors import InputError
from graphpress.graph.json_form import read_graph
from graphpress.measure.runtime import open_session, trace_kernels
from graphpress.planning import structure
from graphpress.profiling.options import Pin, SpaceOptions
from graphpress.profiling.search_space import make_search_space
from graphpress.profiling.work_costs import time_factors
from tests.support.commands import compress, run, written
from tests.support.images import CLASSIFIER, small_resnet
from tests.support.problems import tiny
from tests.support.workloads import loaded


def cut_session(work, settings):
    space = make_search_space(SpaceOptions(pins=tuple(Pin(*item) for item in settings.items())), work, [], [])
    network = space.available.apply([pin.change for pin in space.pins.values()])[0]
    return open_session(network.to_model().SerializeToString())


def weights_of(net):
    return {x.name: torch.tensor(numpy_helper.to_array(x)) for x in net.model.graph.initializer}


def plain_resnet(net, x, scales, dropped):
    w = weights_of(net)

    def resized(x, stage):
        return functional.interpolate(x, scale_factor=scales[stage], mode="bilinear") if stage in scales else x

    def conv(x, n, stride=1):
        return functional.conv2d(x, w[f"w{n}"], w[f"b{n}"], stride, 1)

    x = resized(conv(resized(torch.tensor(x), 1), 0, 2).relu(), 2)
    for first in (1, 3):
        x = x if first in dropped else (x + conv(conv(x, first).relu(), first + 1)).relu()
    return functional.linear(x.mean((2, 3)), w["w5"], w["b5"]).numpy()


@pytest.mark.parametrize(
    ("side", "pool"),
    [
        (24, "GlobalAveragePool"),
        (24, "AveragePool <kernel_shape = [12, 12]>"),
        ("side", "ReduceMean <axes = [2, 3]>"),
    ],
)
def test_the_onnx_form_equals_plain_torch_at_two_batch_sizes(tmp_path, side, pool):
    net = small_resnet(side, CLASSIFIER.replace("GlobalAveragePool", pool), samples=40)
    cases = [
        ({"resolution": "scale3/4"}, {1: 0.75}, ()),
        ({"resolution": "scale1/2@2"}, {2: 0.5}, ()),
        ({"second:block": "dropped"}, {}, (1,)),
        ({"*:block": "dropped", "resolution": "scale3/4@2"}, {2: 0.75}, (1, 3)),
    ]
    with loaded(net, tmp_path) as work:
        for settings, scales, dropped in cases:
            session = cut_session(work, settings)
            for batch, size in ((1, 24), (3, 24 if side == 24 else 40)):
                x = np.random.default_rng(batch).standard_normal((batch, 3, size, size), np.float32)
                (found,) = session.run(None, {"image": x})
                np.testing.assert_allclose(found, plain_resnet(net, x, scales, dropped), atol=2e-4)


def test_a_per_token_model_keeps_every_token_without_its_attention_or_its_feed_forward_layer(tmp_path):
    net = tiny(
        """g (float[n, length, 16] x) => (float[n, length, 12] tags) {
            a = LayerNormalization(x, gain)
            [query] q = MatMul(a, wq)
            t = Transpose <perm = [0, 2, 1]> (a)
            scores = MatMul(q, t)
            shares = Softmax(scores)
            mixed = MatMul(shares, a)
            [attention] o = MatMul(mixed, wo)
            b = Add(o, x)
            [up] u = MatMul(b, wu)
            r = Relu(u)
            [down] d = MatMul(r, wd)
            c = Add(b, d)
            e = LayerNormalization(c, gain)
            [tagger] tags = MatMul(e, wt)
        }""",
        gain=np.ones(16, np.float32),
        wq=(16, 16),
        wo=(16, 16),
        wu=(16, 32),
        wd=(32, 16),
        wt=(16, 12),
    )
    w = weights_of(net)

    def plain(x, dropped):
        a = functional.layer_norm(x, (16,))
        b = x if dropped == "attention" else x + (a @ w["wq"] @ a.mT).softmax(-1) @ a @ w["wo"]
        c = b if dropped == "down" else b + (b @ w["wu"]).relu() @ w["wd"]
        return functional.layer_norm(c, (16,)) @ w["wt"]

    with loaded(net, tmp_path) as work:
        for dropped in ("attention", "down"):
            session = cut_session(work, {f"{dropped}:block": "dropped"})
            for shape in ((1, 3, 16), (4, 11, 16)):
                x = np.random.default_rng(0).standard_normal(shape, np.float32)
                np.testing.assert_allclose(session.run(None, {"x": x})[0], plain(torch.tensor(x), dropped), atol=2e-4)


SEGMENTER = """scores = Conv(features, w6)
    y = Resize(scores, "", twice)"""
DETECTOR = """cells = Conv(features, w6)
    flat = Flatten(cells)
    y, places = TopK(flat, ten)"""
FIXED_HEAD = """cells = Reshape(features, twelve_by_twelve)
    pooled = GlobalAveragePool(cells)
    y = Flatten(pooled)"""
EVEN_SIDES = """half = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (features)
    back = Resize(half, "", twice)
    joined = Add(back, features)
    pooled = GlobalAveragePool(joined)
    y = Flatten(pooled)"""


@pytest.mark.parametrize(
    ("side", "head", "shape", "reason"),
    [
        (24, SEGMENTER, "n, 10, 24, 24", "the output 'y' depends on positions"),
        (24, DETECTOR, "n, 10", "the output 'y' depends on positions"),
        (24, FIXED_HEAD, "n, 16", "only certain sizes"),
        ("side", EVEN_SIDES, "n, 16", "only certain sizes"),
    ],
)
def test_a_model_that_needs_its_positions_keeps_them_and_says_why(tmp_path, side, head, shape, reason):
    constants = {
        "w6": (10, 16, 1, 1),
        "twice": np.array([1, 1, 2, 2], np.float32),
        "ten": np.array([10]),
        "twelve_by_twelve": np.array([0, 16, 12, 12]),
    }
    with loaded(small_resnet(side, head, shape, 40, **constants), tmp_path) as work:
        (note,) = make_search_space(SpaceOptions(), work, [], []).available.by_name["resolution"].skipped()
        assert note.name == "resolution"
        assert reason in note.reason
        with pytest.raises(InputError, match=reason):
            cut_session(work, {"resolution": "scale2/3"})


@pytest.mark.slow
def test_a_budget_that_needs_both_is_met_in_int8_and_replayed(tmp_path):
    net = small_resnet("side")
    files, flags = net.save(tmp_path), ("--techniques", "blocks", "resolution", "precision", "--set", "[sft]*=w7a8")
    code, result = compress(files, tmp_path / "out", "--max-macs", 0.04, *flags)
    settings = json.loads((tmp_path / "out/plan.json").read_text())["settings"]
    assert code == 0
    assert settings["resolution"] != "scale1"
    assert "dropped" in settings.values()
    assert result["costs"]["macs"] == pytest.approx(result["predicted_costs"]["macs"], rel=0.01)
    assert any(read_graph(tmp_path / "out/graph.json").multiplied_by)

    model = written(tmp_path / "out")
    assert net.error(model) < 0.5
    assert onnx.load_from_string(model).graph.input == net.model.graph.input
    kernels = [kernel.op for kernel in trace_kernels(model, net.feeds[0], 1)[0]]
    last = len(kernels) - kernels[::-1].index("QLinearConv")
    assert not {"Conv", "FusedConv", "Relu", "Add"} & set(kernels[:last])

    replay = "--input", files[0], "--data", files[1], "--plan", tmp_path / "out/plan.json", "--quiet"
    assert run("train", tmp_path / "again", *replay)[0] == 0
    assert json.loads((tmp_path / "again/plan.json").read_text())["settings"] == settings
    assert net.error(written(tmp_path / "again")) == pytest.approx(net.error(model), rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("hopefulness", "thins"), [(1e9, False), (0, True)])
def test_thinning_is_profiled_only_if_it_may_lose_less_than_a_resolution(tmp_path, monkeypatch, hopefulness, thins):
    monkeypatch.setattr(structure, "HOPEFULNESS", hopefulness)
    code, result = compress(small_resnet(24).save(tmp_path), tmp_path / "out", "--max-macs", 0.5)
    assert (code, "resolution" in result["techniques"], "pruning" in result["techniques"]) == (0, True, thins)


@pytest.mark.parametrize(
    ("budgets", "minimize", "is_default", "joins"),
    [
        ([], ["bytes", "latency_ms"], True, False),
        (["bytes"], ["bytes", "latency_ms"], False, False),
        ([], ["bytes", "latency_ms"], False, True),
        (["bytes", "latency_ms"], [], False, True),
        (["macs"], [], False, True),
    ],
)
def test_they_join_only_where_speed_is_asked_for(tmp_path, budgets, minimize, is_default, joins):
    with loaded(small_resnet(24, samples=40), tmp_path) as work:
        space = make_search_space(SpaceOptions(), work, budgets, minimize).grown(work.deployment, is_default)
    assert [space.wants(name) for name in ("pruning", "blocks", "resolution")] == [True, joins, joins]


@pytest.mark.parametrize(("saved_ms", "factors"), [(1.5, [0.75, 0.875]), (9, [0.5, 0.75]), (-3, [1.5, 1.25])])
def test_the_time_that_is_saved_goes_by_the_macs_and_never_beyond_them(saved_ms, factors):
    assert list(time_factors({0: 0.5, 1: 0.75}, {0: 4.0, 1: 4.0, 2: 5.0}, saved_ms).values()) == factors


def test_they_combine_with_pruning_and_approximations(tmp_path):
    net = small_resnet(24)
    pins = (
        "*=w7",
        "resolution=scale3/4",
        "second:block=dropped",
        "third:width=keep12",
        "third=rows3.1+fp32",
        "fourth=rank8",
    )
    flags = "--max-size", 0.9, "--techniques", "precision"
    code, result = compress(net.save(tmp_path), tmp_path / "out", *flags, *(x for pin in pins for x in ("--set", pin)))
    assert code == 0
    assert result["costs"]["macs"] == pytest.approx(result["predicted_costs"]["macs"], rel=0.05)
    assert net.error(written(tmp_path / "out")) < 0.2
