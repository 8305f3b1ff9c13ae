"""Padding that no output depends on is cut off inside the written graph."""

import numpy as np
import pytest

from graphpress.data.samples import most_typical
from graphpress.measure.macs import count_macs
from graphpress.measure.runtime import open_session
from graphpress.network.trimming import trimmed
from tests.support.commands import compress, written
from tests.support.texts import LENGTH, masked_classifier, padded_texts
from tests.support.workloads import workload_of

EXACT = ("--techniques", "precision", "--set", "*=fp32", "--max-size", 2)


@pytest.fixture(scope="module")
def exact(tmp_path_factory):
    net, folder = masked_classifier(), tmp_path_factory.mktemp("exact")
    _, result = compress(net.save(folder), folder / "out", *EXACT)
    return net.model.SerializeToString(), written(folder / "out"), result


@pytest.mark.parametrize("lengths", [[5], [1], [LENGTH], [3, 9, 1], [4, 0]], ids=str)
def test_the_answers_stay_and_only_the_longest_text_is_computed(exact, lengths):
    original, model, _ = exact
    feed = padded_texts(lengths)
    np.testing.assert_allclose(*(open_session(x).run(None, feed)[0] for x in (model, original)), atol=1e-5)
    assert count_macs(model, feed) == count_macs(original, trimmed(feed, ["attention_mask", "input_ids"]))
    assert (count_macs(model, feed) < count_macs(original, feed)) == (0 < min(lengths) <= max(lengths) < LENGTH)


def test_gaps_and_padding_on_the_left_are_left_to_the_mask(exact):
    original, model, _ = exact
    feed = padded_texts([9, 9])
    feed["attention_mask"][0, :3] = feed["attention_mask"][1, 4:6] = 0
    np.testing.assert_allclose(*(open_session(x).run(None, feed)[0] for x in (model, original)), atol=1e-5)


def test_the_gain_is_reported_apart_and_counts_only_where_speed_was_asked_for(exact, tmp_path):
    result = exact[2]
    assert list(result["phases"]) == ["real"]
    assert result["costs"]["macs"] == result["original"]["macs"]
    work = workload_of(masked_classifier(), tmp_path, for_speed=True)
    assert work.stopwatch.feed["attention_mask"].sum() in (7, 8)
    assert work.stopwatches.phases["full"].feed["attention_mask"].all()


@pytest.mark.parametrize(
    "form",
    [
        {"pooling": "pooled = ReduceMean <axes = [1], keepdims = 0> (h)"},  # over the padding too
        {"more": ", float[b, n, 16] h"},
        {"length": LENGTH},
        {"pooling": "third = Gather <axis = 1> (h, two)  pooled = Identity(third)"},  # fails on a very short text
    ],
    ids=["read", "per token", "fixed length", "least length"],
)
def test_padding_is_computed_where_the_model_needs_it(form, tmp_path):
    assert not workload_of(masked_classifier(**form), tmp_path).model.trimmable


def test_the_timed_text_has_the_mean_length():
    assert most_typical([padded_texts([length]) for length in (2, 2, 2, 6, 16)]) == 3
