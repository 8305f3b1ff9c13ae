"""OpenVINO reads the written files as ONNX Runtime does."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from graphpress.deploy.needs import needs_of
from graphpress.measure.runtime import open_session
from graphpress.measure.tensor_info import gather_tensor_info
from graphpress.network.network import Network
from graphpress.network.simplify import simplify
from graphpress.network.writer import Writer
from graphpress.quantization.formats.packing import LONG_WORDS_FROM, WORDS_FROM, pack
from graphpress.quantization.formats.per_channel import BITS, computes_of, per_channel
from graphpress.quantization.variable_length import Census, Layout
from graphpress.techniques.tokens.merging import merged
from graphpress.techniques.tokens.stack import find_stack
from tests.optional.runtime_cases import each_setting, error
from tests.support.codes import KINDS, decoder_model, drawn_codes
from tests.support.problems import residual_cnn, text_classifier, tiny
from tests.support.texts import masked_classifier, padded_texts
from tests.support.vision_transformers import VisionTransformer


@pytest.fixture
def on_openvino(monkeypatch):
    """Gives the first output of a serialised model for each feed."""
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    core = pytest.importorskip("openvino").Core()

    def run(model, feeds):
        options = {"INFERENCE_PRECISION_HINT": "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}
        compiled = core.compile_model(core.read_model(model), "CPU", options)
        return np.concatenate([compiled(feed)[0] for feed in feeds])

    return run


@pytest.mark.parametrize("bits", BITS)
@pytest.mark.parametrize("size", [1024, 1001, WORDS_FROM, WORDS_FROM + 3, LONG_WORDS_FROM])
def test_every_layout_unpacks_exactly(on_openvino, bits, size):
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2**bits, size).astype(np.uint8)
    table = (np.arange(2**bits) - 2 ** (bits - 1)).astype(np.int8)
    network = simplify(tiny(f"g (float[{size}] x) => (float[{size}] y) {{ y = Neg(x) }}", data={}).model)
    writer = Writer(network.names())
    levels = writer.op("Cast", pack(codes, table).emit(writer), to=1)
    writer.op("Add", "x", levels, output="y")
    model = Network(writer.nodes, writer.constants, network.shell).to_model().SerializeToString()
    np.testing.assert_array_equal(on_openvino(model, [{"x": np.zeros(size, np.float32)}]), table[codes])


@pytest.mark.parametrize("kind", KINDS)
def test_the_variable_length_code_decodes_exactly(on_openvino, kind):
    for integers, code in drawn_codes(kind, 6):
        np.testing.assert_array_equal(on_openvino(decoder_model(code), [{}]), integers)


def test_long_places_far_into_a_stream_decode_exactly(on_openvino):
    """Their offsets and windows are beyond the integers that a float32 holds."""
    integers = np.random.default_rng(0).integers(-12, 12, (2100, 2000), np.int8)
    code = Census(integers, Layout(4, 4)).encode(integers.shape, 0)
    np.testing.assert_array_equal(on_openvino(decoder_model(code), [{}]), integers)


@pytest.mark.parametrize("make", [residual_cnn, text_classifier])
@pytest.mark.parametrize("compute", [0, 1, -1], ids=["float", "static", "dynamic"])
def test_every_number_of_bits_and_compute_gives_the_answers_of_onnx_runtime(on_openvino, make, compute):
    net = make()
    rewriter = net.rewriter()
    computes = [(computes_of(layer) * 2)[compute] for layer in rewriter.layers]
    for bits in BITS:
        model = rewriter.build({index: per_channel(bits, kind) for index, kind in enumerate(computes)})
        native = net.outputs(model)
        errors = np.abs(on_openvino(model, net.feeds) - native).max(1) / native.std()
        assert np.median(errors) < 1e-4, bits
        assert errors.max() < 0.1, bits  # a value that lies between two int8 codes may go either way


def test_each_standard_setting_gives_the_answers_of_onnx_runtime(on_openvino):
    """Its recurrent kernels need constant weights, and it does not fold the unpacking, so those need --no-pack."""
    for name, model, feeds in each_setting(plain_lstm=True):
        if needs_of(model)["opsets"].keys() == {"ai.onnx"}:
            session = open_session(model)
            wanted = [session.run(None, feed)[0] for feed in feeds]
            # Rows of a rounded table have a symmetric range, which puts the zero point of d8 between two codes.
            allowed = 0.1 if name.startswith("tied") and name.endswith("d8") else 1e-3
            assert error(on_openvino(model, feeds)[:, None], wanted) < allowed, name


def test_skipped_padding_changes_no_answer(on_openvino):
    net = masked_classifier()
    rewriter, feeds = net.rewriter(), [padded_texts(lengths) for lengths in ([5], [1], [16], [3, 9])]
    seen = replace(gather_tensor_info(rewriter.network, feeds[0]), trimmable=("attention_mask", "input_ids"))
    original = open_session(net.model.SerializeToString())
    wanted = np.concatenate([original.run(None, feed)[0] for feed in feeds])
    np.testing.assert_allclose(on_openvino(replace(rewriter, tensor_info=seen).build({}), feeds), wanted, atol=1e-5)


def test_the_same_tokens_are_merged(on_openvino):
    net = VisionTransformer(special=2).exported(6)
    network = simplify(net.model)
    stack = replace(find_stack(network, gather_tensor_info(network, net.feeds[0])), special=2)
    model = merged(network, stack, (12, 5)).to_model().SerializeToString()
    np.testing.assert_allclose(
        on_openvino(model, [*net.feeds, net.data]), np.tile(net.outputs(model), (2, 1)), atol=1e-4
    )
