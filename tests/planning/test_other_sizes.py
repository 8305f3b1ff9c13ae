"""A plan is also judged at a smaller and a larger size, where the model leaves that free."""

import numpy as np
import pytest

from graphpress.planning.other_sizes import OtherSizes
from graphpress.planning.trial import Measurement, Trial
from graphpress.planning.within_budgets import rank
from tests.support.images import CLASSIFIER, small_resnet
from tests.support.problems import text_classifier, tiny
from tests.support.workloads import loaded

# Both equal the original at the samples' size, at which the last map has 12 x 12 cells.
SUMS = "sums = ReduceSum(features, plane)\n pooled = Div(sums, cells)"
RESHAPES = "fixed = Reshape(features, twelve_by_twelve)\n pooled = GlobalAveragePool(fixed)"


def pooling_by(nodes):
    constants = {"plane": np.array([2, 3]), "cells": np.float32(144), "twelve_by_twelve": np.array([0, 16, 12, 12])}
    head = CLASSIFIER.replace("pooled = GlobalAveragePool(features)", nodes)
    return small_resnet("side", head, samples=1, **constants).model.SerializeToString()


def test_a_model_that_relies_on_the_size_of_the_samples_does_not_hold(tmp_path):
    with loaded(small_resnet("side", samples=80), tmp_path) as work:
        sizes, perfect = OtherSizes(work), work.scorer.of_original
        same, drifting, failing = (
            sizes.checked(perfect, model) for model in (work.model.original, pooling_by(SUMS), pooling_by(RESHAPES))
        )
    assert [x.size for x in same.other_sizes] == ["16x16", "32x32"]
    assert same.holds(0.1)
    assert drifting.holds(None)
    assert "on inputs of" in drifting.fault(0.1)
    assert failing.fault(None) == "it fails on inputs of 16x16, which the original takes"

    trials = [Trial("any", 1, None, {}, np.zeros(1), measured=Measurement({}, x)) for x in (failing, drifting, same)]
    assert rank(trials, {}, None) == trials[::-1]


def test_fixed_sizes_are_not_checked(tmp_path):
    with loaded(small_resnet(24, samples=40), tmp_path) as work:
        assert not OtherSizes(work).checked(work.scorer.of_original, work.model.original).other_sizes


@pytest.mark.parametrize("kind", ["text", "series"])
def test_a_sequence_is_checked_shorter_and_longer(tmp_path, kind):
    series = "g (float[n, length, 16] x) => (float[n, length, 12] y) { y = MatMul(x, w) }"
    with loaded(text_classifier() if kind == "text" else tiny(series, w=(16, 12)), tmp_path) as work:
        found = OtherSizes(work).checked(work.scorer.of_original, work.model.original)
        usual = work.validation.samples.real_length if kind == "text" else 6
    shorter, longer = (int(x.size.split()[0]) for x in found.other_sizes)
    assert shorter < usual < longer
    assert found.holds(0.1)
