import numpy as np
import pytest

from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.planning import at_int8_speed, within_budgets, within_drop
from graphpress.planning.front import plan_on_front
from graphpress.planning.speed import SLACK, aim_towards_int8, latency_aim
from graphpress.report.summary import summary_text
from graphpress.techniques.redundancy import _spread_over_weights
from graphpress.workload import loading
from tests.support.commands import compress
from tests.support.problems import tiny


def one_node(*rows):
    options = [Option(name, loss, {"bytes": size, "latency_ms": ms}) for name, loss, size, ms in rows]
    return Tables(Graph((Node("n", "Conv", tuple(options)),), ()))


@pytest.mark.parametrize(("int8_loss", "aim_ms"), [(0.012, 4), (0.05, 10)])
def test_speed_is_taken_only_where_it_costs_little(int8_loss, aim_ms):
    tables = one_node(("fp32", 0, 800, 10), ("w4", 0.01, 100, 10), ("w4a8", int8_loss, 100, 4), ("w8a8", 0, 200, 4))
    assert latency_aim(tables, {"bytes": 100}, price=0.002) == pytest.approx(SLACK * aim_ms)


@pytest.mark.parametrize(("int8_loss", "aim_ms"), [(0.24, 4), (0.26, 10)])
def test_int8s_speed_is_worth_much_loss_and_more_speed_is_not(int8_loss, aim_ms):
    rows = ("fp32", 0, 800, 10), ("w4", 0.1, 100, 10), ("w7a8", 0.05, 175, 4), ("thin", int8_loss, 100, 1)
    assert (aim_towards_int8(one_node(*rows), {"bytes": 100}, 0.1) or SLACK * 10) == pytest.approx(SLACK * aim_ms)


@pytest.mark.parametrize("float_ms", [8, 40])
def test_what_int8s_speed_is_worth_does_not_depend_on_how_slow_floats_are(float_ms):
    rows = ("fp32", 0, 800, float_ms), ("mixed", 0.1, 100, 5), ("w7a8", 0.05, 175, 4), ("w4a8", 0.2, 100, 4)
    assert aim_towards_int8(one_node(*rows), {"bytes": 100}, 0.1) == pytest.approx(SLACK * 4)


@pytest.mark.parametrize(("loss", "wanted"), [(0.03, "w4a8"), (0.015, "w7a8"), (0.005, "w7")])
def test_the_default_plan_is_the_smallest_at_int8s_speed_and_speed_yields_to_quality(loss, wanted):
    rows = [("fp32", 0, 800, 10), ("w7", 0.001, 175, 10), ("w3", 0.029, 30, 10)]
    rows += [("w7a8", 0.01, 175, 4), ("w4a8", 0.02, 100, 4), ("fast", 0.02, 170, 1)]
    assert rows[plan_on_front(one_node(*rows), loss, ("bytes", "latency_ms"), quick_ms=4.2)[0]][0] == wanted


@pytest.mark.parametrize("files", ["cnn_files", "text_files"])
@pytest.mark.slow
def test_a_run_with_no_budget_is_set_beside_onnx_runtimes_int8(files, request, tmp_path):
    code, result = compress(request.getfixturevalue(files), tmp_path / "run")
    int8 = result["int8"]
    assert (code, int8["recipe"]) == (0, "static")
    assert int8["costs"]["bytes"] < 0.6 * result["original"]["bytes"]
    assert 0 < int8["validation"]["loss"]["value"] < 1
    assert min(int8["load"]["seconds"], result["load"]["seconds"]) > 0
    assert "Beside ONNX Runtime's INT8" in summary_text(result)
    assert "time to load" in (tmp_path / "run/report.html").read_text()


def test_a_run_with_a_budget_does_not_make_int8(cnn_files, tmp_path):
    assert compress(cnn_files, tmp_path / "run", "--max-size", 0.3)[1]["int8"] is None


@pytest.mark.parametrize(("dead", "prunes"), [(0, False), (200, True)])
@pytest.mark.slow
def test_with_no_budget_pruning_is_profiled_only_where_much_is_redundant(dead, prunes, tmp_path):
    rng = np.random.default_rng(0)
    w0 = rng.standard_normal((64, 256), np.float32) / 8
    w0[:, :dead] = 0
    text = "g (float[b, 64] x) => (float[b, 64] y) { a = MatMul(x, w0) h = Relu(a) y = MatMul(h, w1) }"
    _, result = compress(tiny(text, samples=1200, w0=w0, w1=(256, 64)).save(tmp_path), tmp_path / "run")
    assert ("pruning" in result["techniques"]) == prunes


def test_redundancy_is_looked_for_all_over_the_model_and_by_size():
    assert _spread_over_weights(dict.fromkeys(range(18), 100)) == dict.fromkeys(range(1, 18, 3), 1)
    assert _spread_over_weights({3: 10, 5: 400, 9: 200}) == {5: 4, 9: 2}


def test_speed_that_no_budget_asks_for_is_given_up_if_it_spoils_the_model(cnn_files, tmp_path, monkeypatch):
    """Here a millisecond is worth any loss, so the first plan is the thinnest of all."""
    monkeypatch.setattr(within_budgets, "loss_per_ms", lambda *_: 1e6)
    monkeypatch.setattr(within_budgets, "latency_aim", lambda *_: 1e-9)
    code, result = compress(cnn_files, tmp_path, "--max-macs", 0.9, "--techniques", "pruning")
    assert result["trials"][0]["measured"]["macs"] < 0.5 * result["original"]["macs"]
    assert code == 0
    assert result["costs"]["macs"] > 0.7 * result["original"]["macs"]


@pytest.mark.parametrize(("flags", "one_round"), [((), True), (("--time-limit", 3600), False)])
@pytest.mark.slow
def test_a_slow_first_run_keeps_its_first_good_plan(flags, one_round, cnn_files, tmp_path, monkeypatch):
    """Every plan counts as quick and as losing little, and only half the size would be worth a wait."""
    monkeypatch.setattr(loading, "SLOW_MACS", 0)
    monkeypatch.setattr(at_int8_speed, "AS_FAST", 1e6)
    monkeypatch.setattr(at_int8_speed, "WORTH_A_WAIT", 0.5)
    monkeypatch.setattr(within_drop, "WORTH_A_SLOW_ROUND", 2)
    monkeypatch.setattr(at_int8_speed.AtInt8Speed, "_share_used", lambda *_: 0.3)
    _, result = compress(cnn_files, tmp_path / "run", "--techniques", "precision", *flags)
    assert (len(result["trials"]) == 1) == one_round
