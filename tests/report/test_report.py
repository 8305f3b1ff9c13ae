import csv
import io
import json
import shutil
import subprocess
from dataclasses import replace
from html import unescape
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphpress.cli.main import main
from graphpress.graph.json_form import graph_text
from graphpress.graph.tables import Tables
from graphpress.pipeline.request import Request
from graphpress.pipeline.result import Outcome, result_document
from graphpress.planning.goal import Goal
from graphpress.planning.trial import Measurement, Trial
from graphpress.report.chart import Axis
from graphpress.report.layout import MAX_STACKED, lay_out
from graphpress.report.page import report_page
from graphpress.report.sections import gap_text
from graphpress.report.summary import summary_text
from graphpress.util.clock import Clock
from graphpress.util.csv_text import csv_text
from graphpress.util.progress import Progress
from tests.support.problems import least_loss, pruning_graph, random_graph

HOSTILE = "</title></svg><img src=x onerror=\"document.title='run'\"><script>document.title='run'</script>&amp;'"
WIDTHS = (1280, 360)
# Opens each report in a frame of each width, and writes down what the browser made of it.
PROBE = """<body><script>
const seen = {}, frames = [];
for (const name of %s) for (const width of %s) {
  const frame = Object.assign(document.createElement("iframe"), {src: name + ".html", width, height: 800});
  frames.push([`${name} ${width}`, document.body.appendChild(frame)]);
}
onload = () => {
  for (const [key, {contentDocument: page, contentWindow: view}] of frames) {
    const all = query => [...page.querySelectorAll(query)], root = page.documentElement;
    all("details").forEach(item => item.open = true);
    seen[key] = {
      text: page.body.innerText, title: page.title, overflow: root.scrollWidth - root.clientWidth,
      foreign: all("script, img, link, iframe, [src], [onerror]").length,
      broken: all("a").filter(link => !page.querySelector(link.getAttribute("href"))).length,
      sections: all("section").map(item => item.id), curves: all(".curve").length,
      boxes: all(".flow .box").map(box => {
        const {left, top, width} = box.getBoundingClientRect();
        return {left, top, width, fill: view.getComputedStyle(box).fill};
      }),
    };
  }
  document.body.textContent = JSON.stringify(seen);
};
</script>"""


def run(folder, *words):
    code = main([*map(str, words), "--out", str(folder), "--quiet"])
    return json.loads((folder / "result.json").read_text()) | {"code": code}


def result_of(graph, measured=False):
    """Of each node's last option; measured as a run without samples does it."""
    tables = Tables(graph)
    trial = Trial("greedy", 1, tables, {}, tables.counts - 1)
    trial = replace(trial, measured=Measurement(trial.predicted_costs, None)) if measured else trial
    outcome = Outcome(trial, [trial], Goal(tables.original(), {}))
    return result_document(Request.of(input=Path("model.onnx")), outcome, Path("run"), Progress(Clock(), quiet=True))


@pytest.fixture(scope="module")
def results(tmp_path_factory, cnn_files):
    folder = tmp_path_factory.mktemp("reports")
    text = graph_text(pruning_graph(3, 5))
    for name in ("n1", "o1", "width0", "Conv"):
        text = text.replace(f'"{name}"', json.dumps(name + HOSTILE + "\u202e\ud800"))
    (graph := folder / "<b>.json").write_text(text)
    settings = {"stem": "w8a8", "inner": "rank8+w4a8", "outer": "w4", "last": "w4", "head": "fp32"}
    plan = {"settings": settings | {"inner:width": "keep8"}, "budgets": {"bytes": "0.05"}}
    (folder / "plan.json").write_text(json.dumps(plan))
    replay = ["--input", cnn_files[0], "--data", cnn_files[1], "--plan", folder / "plan.json", "--time-limit", 2]
    methods = ["--method", "sa", "random", "greedy", "--epochs", 40, "--max-size", 0.5]
    (plain := folder / "plain.json").write_text(graph_text(random_graph(1, 8)).replace('"n1"', json.dumps(HOSTILE)))
    agent = ["--max-size", 0.7, "--epochs", 40, "--update_timestep", 10]
    return {
        "methods": run(folder / "methods", "compare", "--input", graph, *methods),
        "agent": run(folder / "agent", "train", "--input", plain, *agent),
        "missed": run(folder / "missed", "train", *replay),
        "large": result_of(random_graph(0, 500)),
        "unmeasured": result_of(random_graph(0, 5), measured=True),
    }


@pytest.fixture(scope="module")
def seen(results, tmp_path_factory):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("report.html is tested in Chromium, which is not on PATH")
    folder = tmp_path_factory.mktemp("browser")
    for name, result in results.items():
        (folder / f"{name}.html").write_text(report_page(result), encoding="utf-8")
    (folder / "probe.html").write_text(PROBE % (list(results), list(WIDTHS)))
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--allow-file-access-from-files", "--dump-dom"]
    flags += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/p"]
    command = [browser, *flags, (folder / "probe.html").as_uri()]
    page = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(unescape(page.partition("<body>")[2].rpartition("</body>")[0]))


@pytest.mark.slow
def test_pages_fit_the_window_load_nothing_and_give_every_layer_its_own_box(seen, results):
    assert len(seen) == len(results) * len(WIDTHS)
    for key, page in seen.items():
        layers = [layer for layer in results[key.split()[0]]["layers"] if layer["op"] != "Width"]
        assert (page["overflow"], page["foreign"], page["broken"]) == (0, 0, 0), key
        assert len({(box["left"], box["top"]) for box in page["boxes"]}) == len(layers), key
        assert min(box["width"] for box in page["boxes"]) >= 40, key


def test_names_stay_text_in_the_browser(seen):
    page = seen["methods 1280"]
    assert page["title"] == "<b>.json: graphpress report"
    assert f"n1{HOSTILE}\\u202e\\ud800" in page["text"]


def test_a_run_on_a_graph_claims_no_measurement_and_draws_a_curve_per_method(seen):
    page = seen["methods 1280"]
    assert page["text"].split("\n\n")[1].splitlines()[0].endswith("(predicted)")
    assert "measured on" not in page["text"]
    assert (page["sections"], page["curves"]) == (["summary", "graph", "layers", "front", "search", "run"], 3)
    assert "--max-size 0.5 --quiet" in page["text"]  # without the --out that stood between them


def test_the_agents_page_has_its_gap_its_learning_curve_and_its_attention(seen, results):
    page, result, graph = seen["agent 1280"], results["agent"], random_graph(1, 8)
    optimum = least_loss(Tables(graph), result["budgets"])
    gap = pytest.approx(result["predicted_loss"] / optimum - 1, abs=1e-9)
    assert result["bound"] == {"value": pytest.approx(optimum), "reached": True, "gap": gap}
    assert gap_text(result) in summary_text(result) and gap_text(result) in page["text"]
    assert [plans for plans, _ in result["kept"]["means"]] == [10, 20, 30, 40]
    assert (page["curves"], "attention" in page["sections"]) == (2, True)
    senders, receivers, shares = map(np.array, zip(*result["attention"]["edges"], strict=True))
    assert np.bincount(receivers, shares) == pytest.approx(np.ones(8), abs=1e-3)
    assert {frozenset(ends) for ends in zip(senders, receivers, strict=True) if ends[0] != ends[1]} == {
        frozenset((edge.src, edge.dst)) for edge in graph.edges
    }


def test_a_gap_to_a_bound_is_an_upper_limit(results):
    texts = [
        gap_text(results["agent"] | {"bound": {"value": 1, "reached": reached, "gap": gap}})
        for reached, gap in ((True, 0.025), (False, 0.025), (True, 0))
    ]
    assert [text.removeprefix("The plan's predicted loss is ") for text in texts] == [
        "2.50% above the optimum.",
        "at most 2.50% above the optimum.",
        "No plan has a lower predicted loss.",
    ]


def test_a_missed_replay_leads_with_the_miss_and_colours_layers_by_their_bits(seen, results):
    page, result = seen["missed 1280"], results["missed"]
    assert result["code"] == 3
    assert page["text"].index("A budget was missed") < page["text"].index(result["miss"]) < 100
    assert "holds" not in page["text"] and "measured on validation" in page["text"]
    assert page["sections"] == ["summary", "graph", "layers", "skipped", "run"]
    fills = [box["fill"] for box in page["boxes"]]
    assert [fills.index(fill) for fill in fills] == [0, 1, 1, 1, 4]
    assert [box["left"] for box in page["boxes"]] == sorted(box["left"] for box in page["boxes"])
    assert [layer["outputs_kept"] for layer in result["layers"][:3]] == [1, 0.25, 1]


def test_without_samples_the_page_and_the_closing_text_say_that_quality_is_unmeasured(results):
    result = results["unmeasured"]
    assert (result["source"], result["validation"], result["kept"]["measured"]["loss"]) == ("measured", None, None)
    for text in (report_page(result), summary_text(result)):
        assert "Quality is unmeasured" in text
        assert "on validation" not in text
    assert "Wrote model.onnx" in summary_text(result)


def test_any_metric_is_shown_under_its_own_names(results):
    names = {"loss_name": "cosine distance", "drop_name": "boxes lost", "accuracy": None, "agreement": None}
    result = results["missed"] | {"loss_name": "cosine distance", "validation": results["missed"]["validation"] | names}
    for text in (report_page(result), summary_text(result)):
        assert "cosine distance" in text and "boxes lost" in text
        assert "top-1" not in text and "KL div" not in text


def test_the_predicted_front_falls_and_no_plan_of_the_search_lies_below_it():
    result = result_of(random_graph(1, 12, edges=False))
    sizes, losses = np.array(result["predicted_front"]["bytes"]).T
    assert (np.diff(sizes) > 0).all() and (np.diff(losses) < 0).all()
    assert result["predicted_loss"] >= np.interp(result["costs"]["bytes"], sizes, losses)


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=60), st.booleans())
def test_a_layout_draws_real_edges_unbroken_and_hides_only_those_of_cycles(edges, acyclic):
    edges = [(max(edge), min(edge)) for edge in edges if edge[0] != edge[1]] if acyclic else edges
    layout = lay_out(20, edges)
    places = {node: place for place, column in enumerate(layout.columns) for node in column.nodes}
    drawn = {(source, target) for target, sources in enumerate(layout.sources) for source in sources}
    assert sorted(places) == list(range(20))
    assert all(0 < len(column.nodes) <= MAX_STACKED for column in layout.columns)
    assert drawn <= set(edges) and layout.hidden == len(set(edges) - drawn)
    assert not (acyclic and layout.hidden)
    for source, target in drawn:
        assert places[source] < places[target]
        assert all(source in column.passing for column in layout.columns[places[source] + 1 : places[target]])


@given(st.lists(st.floats(-1e30, 1e30), min_size=1, max_size=4))
def test_an_axis_holds_any_values(values):
    axis = Axis(values, 0, 100)
    assert all(0 <= axis(value) <= 100 for value in (*values, *axis.ticks))
    assert len(axis.ticks) <= 6


@pytest.mark.parametrize("name", ["=1+1", " @SUM(A1)", "-2", "\t=1", "\r+1", "a;=1+1", 'a;"=1', "\uff1d1", "a,\n=1"])
def test_no_name_becomes_a_formula_whichever_separator_a_spreadsheet_expects(name):
    text = csv_text([[1, name, -0.5]])
    (row,) = csv.reader(io.StringIO(text))
    assert (row[0], row[2]) == ("1", "-0.5")
    for cell in (row[1], *next(csv.reader(io.StringIO(text), delimiter=";"))):
        assert not cell.strip().startswith(("=", "+", "-", "@", "\uff1d"))
