from types import SimpleNamespace

import numpy as np
import pytest

from graphpress.data.bundles import Bundles
from graphpress.data.samples import GroundTruth, Samples
from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.measure.answers import answers_of
from graphpress.measure.probes import run_probes
from graphpress.measure.runtime import open_session
from graphpress.metrics.choosing import choose_readings
from graphpress.metrics.outputs import OutputInfo
from graphpress.planning.correction import Term, fit_terms
from graphpress.planning.trial import Trial
from graphpress.planning.within_budgets import _has_time, _with_room, rank
from graphpress.profiling.sensitivity import WEIGHT_PROBE, activation_precisions, rounding_probes
from graphpress.util.clock import Clock
from tests.support.problems import residual_cnn


@pytest.mark.parametrize("join", [False, True])
def test_a_probe_through_stages_equals_a_run_of_the_whole_model(join):
    net = residual_cnn()
    rewriter, feeds = net.rewriter(), net.feeds[:16]
    originals = answers_of(open_session(net.model.SerializeToString()), feeds)
    metric = choose_readings(OutputInfo(("logits",)), originals, GroundTruth(16), originals[0])
    bundles = Bundles.of(Samples(lambda row: {"image": net.data["image"][row]}, np.arange(16)), join)
    probed = list(run_probes(rewriter.network, rewriter.layers, list(rounding_probes(rewriter).values()), bundles))
    assert len(probed) == 4 * 2 + 3
    for (index, cause), staged in probed:
        setting = activation_precisions(rewriter, index).get(cause, WEIGHT_PROBE)
        if join and setting.compute == "dynamic":  # its scale covers the bundle
            continue
        whole = answers_of(open_session(rewriter.build({index: setting})), feeds[: len(staged)])
        losses = [np.mean(list(map(metric.loss, originals, answers))) for answers in (staged, whole)]
        assert losses[0] == pytest.approx(losses[1], rel=0.1)


def test_refit_learns_which_group_of_terms_is_off():
    terms = [Term(key, 1.0, (("all",), ("kernel", key[0]))) for key in ("a1", "a2", "b1", "b2")]
    priors = {"all": 1.0, "kernel": 1.0, "noise": 1e-3}
    corrected = fit_terms(terms, [{"a1": 1}, {"a1": 1, "b1": 1}], np.array([2.0, 8.0]), priors)
    assert (corrected["a2"], corrected["b2"]) == pytest.approx((2, 6), rel=0.01)


@pytest.mark.parametrize(("ms", "loss", "best"), [(102, 0.6, "inside"), (102, 0.4, "over"), (104, 0.01, "inside")])
def test_a_plan_in_the_noise_above_a_budget_wins_only_with_under_half_the_loss(ms, loss, best):
    options = Option("inside", 1.0, {"latency_ms": 99}), Option("over", loss, {"latency_ms": ms})
    tables, budgets = Tables(Graph((Node("n", "Conv", options),), ())), {"latency_ms": 100}
    trials = [Trial("ppo", 1, tables, budgets, np.array([option])) for option in (1, 0)]
    assert rank(trials, budgets, None)[0].settings == {"n": best}


@pytest.mark.parametrize(("size", "left_s", "goes_on"), [(103, 100, True), (103, 80, False), (99, 100, False)])
def test_a_run_with_no_plan_that_fits_spends_its_closing_time_on_another_round(size, left_s, goes_on):
    progress, trials = SimpleNamespace(clock=SimpleNamespace(left_s=left_s)), [SimpleNamespace(costs={"bytes": size})]
    rounds = SimpleNamespace(time_for_another=False, count=1, longest_s=90, progress=progress, trials=trials)
    assert _has_time(rounds, {"bytes": 100}) == goes_on


@pytest.mark.parametrize(("quick_ms", "quick_loss", "aim_ms"), [(85, 1.01, 90), (93, 1.01, 95), (85, 1.5, 100)])
def test_room_under_a_latency_is_taken_where_it_costs_little(quick_ms, quick_loss, aim_ms):
    options = Option("slow", 1.0, {"latency_ms": 100}), Option("quick", quick_loss, {"latency_ms": quick_ms})
    tables = Tables(Graph((Node("n", "Conv", options),), ()))
    rounds = SimpleNamespace(tables=tables, allowance=Clock().allot("rounds"))
    assert _with_room(rounds, {"latency_ms": 100}) == {"latency_ms": aim_ms}
