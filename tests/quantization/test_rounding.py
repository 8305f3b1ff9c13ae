import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import helper

from graphpress.measure.runtime import open_session
from graphpress.network.network import Network
from graphpress.network.patches import conv_patches, dense_rows, real_tokens
from graphpress.network.writer import Writer
from graphpress.quantization.activations import ActivationScale, Histogram
from graphpress.quantization.codebooks import ChannelHistograms, candidate_codebooks
from graphpress.quantization.formats import packing
from graphpress.quantization.formats.packing import pack, pack_blank
from graphpress.quantization.formats.per_channel import BITS
from graphpress.quantization.gptq import Factors, factorise, round_weight
from graphpress.quantization.moments import Moments
from tests.support.problems import tiny


def correlated_problem(groups=2, channels=6, inputs=150):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(groups, 4000, 30, generator=generator) @ torch.randn(groups, 30, inputs, generator=generator)
    x += torch.randn(x.shape, generator=generator)
    return torch.randn(groups, channels, inputs, generator=generator), x.mT @ x / 4000


def output_error(weight, rounded, covariance):
    change = (weight - rounded).double()
    return float((change @ covariance.double() * change).sum())


def damped_covariance(factors):
    upper = factors.feedback.double().mT + torch.eye(factors.feedback.shape[1])
    return upper * factors.costs.double()[:, None] @ upper.mT


def test_factors_rebuild_the_covariance_off_its_diagonal():
    _, covariance = correlated_problem()
    factors = factorise(covariance, 4000)
    for group, rebuilt in enumerate(damped_covariance(factors)):
        ordered = covariance[group][factors.order[group]][:, factors.order[group]]
        assert torch.allclose(rebuilt.triu(1).float(), ordered.triu(1), atol=1e-3)
        assert (rebuilt.diagonal() > ordered.diagonal()).all()


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_sweep_equals_optimal_brain_updates_done_one_column_at_a_time(bits):
    weight, covariance = correlated_problem(inputs=70)
    factors = factorise(covariance, 4000)
    rounding = round_weight(weight, factors, BITS)[bits]
    scales = (rounding.shares.double() * rounding.top_scale).view(2, -1)
    for group, damped in enumerate(damped_covariance(factors)):
        w = weight[group][:, factors.order[group]].double()
        for j in range(w.shape[1]):
            levels = rounding.codebook.double() * scales[group][:, None]
            nearest = levels.gather(1, (levels - w[:, j, None]).abs().argmin(1, keepdim=True))
            inverse = torch.linalg.inv(damped[j:, j:])
            w[:, j:] -= (w[:, j, None] - nearest) * inverse[0] / inverse[0, 0]
        assert torch.allclose(rounding.weight()[group][:, factors.order[group]].double(), w, atol=1e-4)


def test_compensation_beats_plain_rounding_and_reports_its_error():
    weight, covariance = correlated_problem()
    factors = factorise(covariance, 4000)
    compensated = round_weight(weight, factors, BITS)
    plain = round_weight(weight, Factors.uncorrelated(covariance.diagonal(dim1=1, dim2=2)), BITS)
    for bits in BITS:
        errors = [output_error(weight, roundings[bits].weight(), covariance) for roundings in (compensated, plain)]
        assert errors[0] < 0.6 * errors[1]
        order = factors.order[:, None].expand_as(weight)
        ordered = (x.gather(2, order) for x in (weight, compensated[bits].weight()))
        assert compensated[bits].error == pytest.approx(output_error(*ordered, damped_covariance(factors)), rel=1e-2)


def test_dead_inputs_and_dead_channels_round_to_finite_values():
    weight, covariance = correlated_problem(inputs=20)
    weight[0, 0], covariance[0, 3], covariance[0, :, 3], covariance[1] = 0, 0, 0, 0
    rounded = round_weight(weight, factorise(covariance, 10), [6])[6].weight()
    assert rounded[0, 0].abs().max() < 1e-3
    assert (rounded - weight).abs().max() < 0.5


def test_heavy_tails_get_levels_that_beat_the_best_even_spacing():
    weight = torch.from_numpy(np.random.default_rng(0).laplace(size=(1, 4, 4096))).float()
    rounding = round_weight(weight, Factors.uncorrelated(torch.ones(1, 4096)), [4])[4]
    even = min(
        (weight - ((weight / s).floor().clamp(-8, 7) + 0.5) * s).square().sum() for s in np.arange(0.2, 1.5, 0.02)
    )
    error = (weight - rounding.weight()).square().sum()
    assert error < 0.8 * even
    assert ChannelHistograms(weight, torch.ones(1, 4096)).choose(4)[2] == pytest.approx(float(error), rel=0.03)


@pytest.mark.parametrize("bits", range(2, 8))
def test_no_pair_of_signed_products_can_saturate_16_bits(bits):
    assert 2 * 255 * candidate_codebooks(bits, "cpu").abs().max() < 2**15


@settings(max_examples=40)
@given(st.sampled_from(BITS), st.lists(st.integers(1, 9), min_size=1, max_size=4))
def test_onnx_runtime_unpacks_exactly_what_was_packed(bits, shape):
    check_unpacking(bits, shape)


@pytest.mark.parametrize("shape", [(512, 512), (513, 171, 3), (2048, 2048), (2049, 2051)])
@pytest.mark.parametrize("bits", BITS)
def test_codes_that_are_joined_into_words_unpack_exactly_too(bits, shape):
    check_unpacking(bits, shape)


@pytest.mark.parametrize("bits", BITS)
def test_a_large_weight_is_unpacked_in_parts_that_stages_can_share_out(bits, monkeypatch):
    monkeypatch.setattr(packing, "PART_CODES", 2**18)
    check_unpacking(bits, (1001, 999))
    pack_blank((1001, 999), bits).emit(writer := Writer([]))
    assert max(writer.load_bytes.values(), default=0) <= 0.5 * sum(writer.load_bytes.values())


def check_unpacking(bits, shape):
    codes = np.random.default_rng(bits).integers(2**bits, size=shape).astype(np.uint8)
    table = candidate_codebooks(bits, "cpu")[-1].numpy().astype(np.int8)
    packed, writer = pack(codes, table), Writer([])
    output = writer.op("Identity", packed.emit(writer))
    shell = helper.make_model(
        helper.make_graph([], "g", [], []), opset_imports=[helper.make_opsetid("", 18)], ir_version=8
    )
    model = Network(writer.nodes, writer.constants, shell).to_model(outputs=[output])
    np.testing.assert_array_equal(open_session(model.SerializeToString()).run(None, {})[0], table[codes])
    np.testing.assert_array_equal(packed.integers(), table[codes])
    assert sum(plane.nbytes for plane in packed.arrays) <= bits * -(-codes.size // 8) + 16 * (codes.size > 2**16)
    assert [(x.shape, x.dtype) for x in pack_blank(codes.shape, bits).arrays] == [
        (x.shape, x.dtype) for x in packed.arrays
    ]


def test_moments_match_numpy_even_far_from_zero():
    x = (np.random.default_rng(0).standard_normal((900, 2, 600)) + 1000).astype(np.float32)
    moments = Moments(2, 600)
    for part in np.array_split(x, 7):
        moments.add(part.copy())
    np.testing.assert_allclose(moments.matrix(centred=True)[1], np.cov(x[:, 1].T, bias=True), atol=1e-4)
    np.testing.assert_allclose(moments.diagonal(centred=False), np.square(x, dtype=np.float64).mean(0), rtol=1e-5)


@pytest.mark.parametrize(
    ("attributes", "kernel"),
    [
        ("pads = [1, 0, 2, 1], strides = [2, 1]", (3, 2)),
        ("dilations = [2, 3], pads = [2, 3, 2, 3]", (3, 3)),
        ('auto_pad = "SAME_UPPER", strides = [2, 2]', (4, 3)),
        ('auto_pad = "SAME_LOWER"', (2, 2)),
        ("strides = [2]", (3,)),
    ],
)
def test_patches_times_the_weight_give_the_convolution(attributes, kernel):
    dims = ", ".join(["7"] * len(kernel))
    net = tiny(f"g (float[n, 3, {dims}] x) => (y) {{ y = Conv <{attributes}> (x, w) }}", samples=2, w=(5, 3, *kernel))
    weight = np.frombuffer(net.model.graph.initializer[0].raw_data, np.float32).reshape(5, -1)
    patches, _ = conv_patches(net.model.graph.node[0], net.data["x"], kernel, 10_000, np.random.default_rng(0))
    np.testing.assert_allclose(patches @ weight.T, np.moveaxis(net.outputs(), 1, -1).reshape(-1, 5), atol=1e-5)


def test_padded_tokens_stay_out_of_the_statistics():
    real = real_tokens({"attention_mask": np.array([[1, 1, 0]])})
    rows, _ = dense_rows(np.arange(6.0).reshape(1, 3, 2), real, 10, np.random.default_rng(0))
    assert rows.tolist() == [[0, 1], [2, 3]]


def rounding_error(scale, values):
    return np.square(
        (np.rint(values / scale.scale + scale.zero).clip(0, 255) - scale.zero) * scale.scale - values
    ).mean()


def test_an_activations_scale_clips_a_long_tail_only_where_that_pays():
    values = np.random.default_rng(0).laplace(size=2_000_000).astype(np.float32)
    values[0] = 60
    histogram = Histogram()
    histogram.add(values)
    assert rounding_error(histogram.best_scale(), values) < 0.7 * rounding_error(
        ActivationScale.covering(values.min(), values.max()), values
    )
    bounded = Histogram()
    bounded.add(values.clip(0, 2))
    assert bounded.best_scale() == ActivationScale.covering(0, 2)


@pytest.mark.parametrize("place", [0, 1, 77])
def test_the_levels_suit_the_channel_that_holds_the_error_wherever_it_lies(place):
    generator = torch.Generator().manual_seed(0)
    weight = torch.rand(1, 256, 512, generator=generator) - 0.5
    weight[0, place] = 100 * torch.randn(512, generator=generator) ** 3
    importance = torch.ones(1, 512)
    alone = ChannelHistograms(weight[:, [place]], importance).choose(4)[0]
    assert ChannelHistograms(weight, importance).choose(4)[0].tolist() == alone.tolist()
