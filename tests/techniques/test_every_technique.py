"""What holds for every entry of the registry, and for a technique that is added from one file."""

import json
from contextlib import closing

import numpy as np
import pytest

from graphpress.building.builder import Builder
from graphpress.building.options import FinetuningOptions
from graphpress.deploy.options import Deployment
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.measure.macs import count_macs
from graphpress.profiling.change_losses import change_probe
from graphpress.profiling.options import Pin, SpaceOptions
from graphpress.profiling.precision import profile_precision
from graphpress.profiling.profiler import add_structure, finish_profile
from graphpress.profiling.search_space import make_search_space
from graphpress.profiling.work_cuts import find_work_cuts
from graphpress.run.folder import RunFolder
from graphpress.run.kinds import COMPRESSION
from graphpress.run.options import RunOptions
from graphpress.run.services import start_run
from graphpress.techniques.options import TECHNIQUES
from graphpress.techniques.registry import REGISTRY
from graphpress.util.clock import Clock
from graphpress.workload.loading import Demands, load_workload
from graphpress.workload.options import Inputs
from tests.support.commands import compress
from tests.support.images import small_resnet
from tests.support.problems import tiny
from tests.support.toy_technique import ToyTechnique
from tests.support.vision_transformers import VisionTransformer

WITH_TOY = REGISTRY | {"toy": ToyTechnique}


@pytest.fixture(autouse=True, scope="module")
def toy_registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(REGISTRY, "toy", ToyTechnique)
        yield


@pytest.fixture(scope="module")
def net(name):
    """The technique has a site in it."""
    if name in ("blocks", "resolution"):
        return small_resnet(24)
    if name == "tokens":
        return VisionTransformer().exported()
    return tiny(
        """g (float[n, 8, 8, 8] image) => (float[n, 32] embedding) {
            [first] a = Conv <pads = [1, 1, 1, 1]> (image, w0, b0)
            b = Relu(a)
            [second] c = Conv <strides = [2, 2]> (b, w1, b1)
            d = Flatten(c)
            [head] embedding = Gemm <transB = 1> (d, w2, b2)
        }""",
        samples=400,
        w0=(16, 8, 3, 3),
        w1=(16, 16, 3, 3),
        w2=(32, 144),
        b0=(16,),
        b1=(16,),
        b2=(32,),
    )


@pytest.fixture(scope="module", params=WITH_TOY)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def profiled(name, net, tmp_path_factory):
    """A technique's name, and a builder of the plans that use it alone."""
    path = tmp_path_factory.mktemp("technique")
    model, data = net.save(path)
    folder = RunFolder(COMPRESSION, path / "out", False, [model, data])
    with folder.running(), start_run(RunOptions(quiet=True), 0, folder, Clock()) as run:
        work = load_workload(Inputs(input=model, data=data), Deployment(), run, Demands())
        space = make_search_space(SpaceOptions(techniques=frozenset({name})), work, ["macs"], [])
        profile = profile_precision(work, space, run)
        profile = find_work_cuts(profile, work, space, run).added_to(add_structure(profile, work, space, run))
        with closing(Builder(work, finish_profile(profile, work, space, run), FinetuningOptions(), run, True)) as built:
            yield name, built


def changes_of(profile):
    """Each option that changes the structure: its node's id, the change, and the plan with only that."""
    found = []
    for index, (node, choices) in enumerate(zip(profile.graph.nodes, profile.choices, strict=True)):
        for number, choice in enumerate(choices):
            if choice.change:
                found.append((node.id, choice.change, number * (np.arange(len(profile.choices)) == index)))
    assert found
    return found


def some_changes_of(profile):
    """One for each node."""
    return {node: (node, change, plan) for node, change, plan in changes_of(profile)}.values()


def test_the_light_table_names_the_registry():
    assert [*TECHNIQUES, "toy"] == ["precision", *REGISTRY]


@pytest.mark.parametrize("name", WITH_TOY)
def test_no_other_technique_reads_its_names(name):
    example = REGISTRY[name].example.partition("+")[0]
    assert [other for other, technique in REGISTRY.items() if technique.pattern.fullmatch(example)] == [name]


def test_the_name_of_each_change_parses_back_as_a_pin(profiled):
    name, builder = profiled
    changes = changes_of(builder.profile)
    for node, change, _ in changes:
        options = SpaceOptions(pins=(Pin(node, change.name, literal=True),))
        assert make_search_space(options, builder.work, [], []).pins[node].change == change
    assert {change.technique for _, change, _ in changes} == {name}


def test_a_built_model_costs_what_the_graph_predicts(profiled, net):
    _, builder = profiled
    tables = Tables(builder.profile.graph)
    for _, _, plan in some_changes_of(builder.profile):
        model, predicted = builder.build(plan), tables.totals(plan)
        assert count_macs(model, net.feeds[0]) == pytest.approx(predicted[COLUMNS["macs"]])
        assert predicted[COLUMNS["macs"]] < builder.profile.graph.original["macs"]
        assert len(model) == pytest.approx(predicted[COLUMNS["bytes"]], rel=0.03)


def test_a_built_model_is_near_its_sketch_and_loses_no_more(profiled, net):
    _, builder = profiled
    profile, work = builder.profile, builder.work
    for node, change, plan in some_changes_of(profile):
        probe = change_probe(profile, profile.evidence(work), node, change)
        sketch = probe.piece(range(len(work.model.network.nodes))).to_model().SerializeToString()
        built = builder.build(plan)
        assert 0 < net.error(built) < 1.02 * net.error(sketch)
        if change.technique in ("blocks", "resolution"):
            continue  # their sketch is not fitted at all, so the refit may take them far from it
        from_sketch = [np.linalg.norm(net.outputs(model) - net.outputs(sketch)) for model in (built, None)]
        assert from_sketch[0] < 0.8 * from_sketch[1]


def test_a_whole_run_chooses_a_technique_that_was_added_from_one_file(tmp_path):
    """Half the inputs are always zero. Pruning cannot reach them, and low rank saves less."""
    x = np.random.default_rng(0).standard_normal((400, 48), np.float32) * (np.arange(48) < 24)
    net = tiny("g (float[n, 48] x) => (float[n, 64] y) { [only] y = MatMul(x, w) }", data={"x": x}, w=(48, 64))
    code, result = compress(net.save(tmp_path), tmp_path / "out", "--max-macs", 0.5)
    assert (code, result["costs"]["macs"]) == (0, 24 * 64)
    assert json.loads((tmp_path / "out/plan.json").read_text())["settings"]["only"].startswith("first24+")
    assert net.error((tmp_path / "out/model.onnx").read_bytes()) < 0.02
