"""The sensitivity that a layer is given where its own loss says nothing."""

from types import SimpleNamespace

import pytest

from graphpress.profiling.sensitivity import MOST_DELICATE, sensitivities


def layers_with(errors):
    quantized = [SimpleNamespace(signal=1.0, of=lambda _, x=x: SimpleNamespace(error=x)) for x in errors]
    return SimpleNamespace(quantized=quantized, precisions_of=lambda _: [])


def test_a_layer_that_no_sample_reaches_is_as_delicate_as_the_worst():
    found = sensitivities(layers_with([0.01] * 3), {(0, "weights"): 0.02, (1, "weights"): 0.05})
    assert [x.per_error for x in found] == pytest.approx([2, 5, 5])


def test_a_layer_with_a_constant_input_does_not_spoil_the_others():
    losses = {(0, "weights"): 0.02, (1, "weights"): 0.05, (2, "weights"): 1e-9}
    first, second, _, unreached = sensitivities(layers_with([0.01, 0.01, 1e-22, 0.01]), losses)
    assert [first.per_error, second.per_error] == pytest.approx([2, 5])
    assert unreached.per_error == pytest.approx(5 * MOST_DELICATE)
