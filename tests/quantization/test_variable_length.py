"""The variable-length code gives back every integer, in NumPy and as nodes on ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from graphpress.quantization import variable_length
from graphpress.quantization.even_steps import entropy
from graphpress.quantization.variable_length import Census, Layout, best_census, blank_code, waste
from tests.support.codes import KINDS, decoder_model, drawn_codes


def decoded(code):
    return ort.InferenceSession(decoder_model(code)).run(None, {})[0]


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_gives_back_every_integer(kind):
    for integers, code in drawn_codes(kind, 25):
        np.testing.assert_array_equal(code.integers(), integers, strict=True)
        np.testing.assert_array_equal(decoded(code), integers, strict=True)


def test_a_large_weight_is_decoded_in_parts(monkeypatch):
    monkeypatch.setattr(variable_length, "PART_WORDS", 64)
    drawn = list(drawn_codes("heavy tails", 10))
    assert max(len(code.places) for _, code in drawn) > 5
    for integers, code in drawn:
        np.testing.assert_array_equal(code.integers(), integers)
        np.testing.assert_array_equal(decoded(code), integers)


def test_the_longest_places_are_read_from_every_offset():
    integers = np.random.default_rng(0).integers(-63, 64, (300, 3000), np.int8)
    code = Census(integers, Layout(4, 2)).encode(integers.shape, 0)
    assert code.lengths.max() == variable_length.MAX_LENGTH
    np.testing.assert_array_equal(decoded(code), integers)


def test_nothing_of_the_decoder_is_left_once_the_model_has_loaded(tmp_path):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    for _, code in drawn_codes("bell", 5):
        ort.InferenceSession(decoder_model(code), options)
        assert not onnx.load(tmp_path / "loaded.onnx").graph.node


@pytest.mark.parametrize("spread", [0.4, 1.0, 2.0, 6.0])
def test_the_code_is_near_the_entropy_and_no_larger_than_its_census_says(spread):
    integers = np.random.default_rng(0).laplace(0, spread, (512, 1024)).round().clip(-63, 63).astype(np.int8)
    census = best_census(integers, entropy(integers))
    size = sum(array.nbytes for array in census.encode(integers.shape, 0).arrays)
    assert size <= census.nbytes
    assert 0 < 8 * size / integers.size - entropy(integers) < 1.5 * waste(integers.size, entropy(integers))


@pytest.mark.parametrize("rate", [0.5, 1.25, 2.0, 4.0])
def test_a_blank_has_the_size_of_its_rate_and_decodes(rate):
    code = blank_code((300, 200), 1, rate)
    assert sum(array.nbytes for array in code.arrays) == pytest.approx(rate * 60000 / 8, abs=2)
    assert not decoded(code).any()
