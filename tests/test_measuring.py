import math

import numpy as np
import pytest
from problems import residual_cnn

from graphpress.errors import InputError
from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.measure.probes import run_probes
from graphpress.measure.quality import answers_of, choose_metric
from graphpress.measure.runtime import open_session
from graphpress.measure.sensitivity import rounding_probes
from graphpress.pipeline.refit import Term, fit_terms
from graphpress.pipeline.within_budgets import _with_cheap_margin

RNG = np.random.default_rng(0)


def as_answers(rows):
    return [[row[None]] for row in np.asarray(rows, np.float32)]


def compare(name, before, after, labels=None):
    before, after = as_answers(before), as_answers(after)
    return choose_metric([name], before, labels).compare(before, after, labels, len(before))


def test_kl_agreement_and_drop_match_hand_worked_values():
    before, after = np.log([[0.8, 0.2]] * 4), np.log([[0.8, 0.2]] * 3 + [[0.4, 0.6]])
    quality = compare("logits", before, after, np.array([0, 0, 1, 0]))
    assert quality.loss.value == pytest.approx((0.8 * math.log(2) + 0.2 * math.log(1 / 3)) / 4)
    assert (quality.original_accuracy.value, quality.accuracy.value, quality.drop.value) == (75, 50, 25)
    assert (quality.agreement.low, quality.agreement.high) == pytest.approx((30.06, 95.44), abs=0.01)
    assert compare("output", np.exp(before), np.exp(after)).loss.value == pytest.approx(quality.loss.value)


def test_an_interval_stays_open_when_nothing_changed():
    logits = RNG.standard_normal((50, 4))
    drop = compare("logits", logits, logits, logits.argmax(1)).drop
    assert drop.low < drop.value == 0 < drop.high


@pytest.mark.parametrize(("name", "width"), [("logits", 1), ("embedding", 32), ("y", 3)])
def test_a_constant_answer_has_full_error_where_outputs_are_not_class_scores(name, width):
    before = 5 + 0.3 * RNG.standard_normal((40, width))
    quality = compare(name, before, np.tile(before.mean(0), (40, 1)))
    assert (quality.drop_name, quality.drop.value) == ("per cent relative error", pytest.approx(100, rel=1e-3))


def test_nan_answers_count_as_wrong():
    quality = compare("logits", [[3, 0]] * 4, [[np.nan, 0]] * 4)
    assert quality.drop.value == 100
    assert math.isfinite(quality.loss.value)


def test_labels_beyond_the_classes_are_refused():
    with pytest.raises(InputError, match="from 0 to 1"):
        compare("logits", [[3, 0]] * 2, [[3, 0]] * 2, np.array([1, 2]))


def test_a_probe_through_stages_equals_a_run_of_the_whole_model():
    net = residual_cnn()
    builder, feeds = net.builder(), net.feeds[:16]
    originals = answers_of(open_session(net.model.SerializeToString()), feeds)
    metric = choose_metric(["logits"], originals, None)
    probed = list(run_probes(builder.network, builder.layers, rounding_probes(builder), feeds))
    assert len(probed) == 4 * 2 + 3
    for (index, setting), staged in probed:
        whole = answers_of(open_session(builder.build({index: setting})), feeds[: len(staged)])
        losses = [metric.compare(originals[: len(staged)], answers, None, 16).loss.value for answers in (staged, whole)]
        assert losses[0] == pytest.approx(losses[1], rel=0.1)


def test_refit_learns_which_group_of_terms_is_off():
    terms = [Term(key, 1.0, (("all",), ("kernel", key[0]))) for key in ("a1", "a2", "b1", "b2")]
    priors = {"all": 1.0, "kernel": 1.0, "noise": 1e-3}
    corrected = fit_terms(terms, [{"a1": 1}, {"a1": 1, "b1": 1}], np.array([2.0, 8.0]), priors)
    assert (corrected["a2"], corrected["b2"]) == pytest.approx((2, 6), rel=0.01)


def test_a_detector_whose_scores_die_has_a_large_error_beside_its_boxes():
    before = RNG.random((20, 6, 50)) * np.array([640] * 4 + [1] * 2)[:, None]
    assert compare("output0", before, before * np.array([1] * 4 + [0] * 2)[:, None]).drop.value > 50


def test_a_decoder_is_judged_on_its_logits_and_not_its_cache():
    answers = [[RNG.standard_normal((1, 4, 9)), RNG.standard_normal((1, 2, 4, 3))] for _ in range(3)]
    metric = choose_metric(["logits", "present.0.key"], answers, None)
    assert (metric.outputs, metric.scores) == ((0,), True)


@pytest.mark.parametrize(("faster_loss", "aim_ms"), [(1.05, 91), (2.0, 100)])
def test_a_latency_margin_is_taken_only_where_it_is_cheap(faster_loss, aim_ms):
    options = Option("slow", 1.0, {"latency_ms": 100}), Option("fast", faster_loss, {"latency_ms": 90})
    tables = Tables(Graph((Node("n", "Conv", options),), ()))
    assert _with_cheap_margin(tables, {"latency_ms": 100}) == {"latency_ms": pytest.approx(aim_ms)}
