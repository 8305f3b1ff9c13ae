"""Each operator's torch form equals the specification, and ONNX Runtime."""

import warnings

import numpy as np
import pytest
import torch
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from graphpress.gradients.operators import OPERATORS, operator_for
from graphpress.gradients.student import Student
from graphpress.measure.runtime import open_session
from graphpress.network.simplify import simplify
from tests.support.problems import tiny

UNARY = "Abs Cos Erf Exp Neg Reciprocal Relu Sigmoid Sin Tanh Identity Dropout Elu Gelu HardSigmoid HardSwish LeakyRelu"
UNARY += (
    " Mish Softplus Softmax LogSoftmax GlobalAveragePool GlobalMaxPool Flatten Transpose Squeeze ReduceL2 ReduceMin"
)
NODES = [
    *(f"y = {op}(x)" for op in UNARY.split()),
    *(f"y = {op}(x, columns)" for op in ("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "PRelu")),
    *(f"a = Abs(x) y = {op}" for op in ("Log(a)", "Sqrt(a)", "Pow(a, half)")),
    *(f"y = {op} <keepdims = 0> (x, two_one)" for op in ("ReduceMax", "ReduceMin", "ReduceMean", "ReduceSum")),
    "a = Greater(x, half) y = Where(a, x, columns)",
    "a = Cast <to = 11> (x) y = Cast <to = 1> (a)",
    'y = Clip(x, "", half)',
    "y = Conv <pads = [0, 1, 2, 1], strides = [2, 1], dilations = [1, 2], group = 2> (x, filters, channels)",
    'y = Conv <auto_pad = "SAME_LOWER", strides = [2, 2], group = 2> (x, filters)',
    "y = ConvTranspose <pads = [1, 0, 1, 1], strides = [2, 2], output_padding = [1, 0]> (x, filters)",
    "y = MaxPool <kernel_shape = [3, 3], pads = [0, 1, 1, 1], strides = [2, 2]> (x)",
    "y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], ceil_mode = 1> (x)",
    "a = Flatten <axis = 3> (x) y = Gemm <transB = 1, alpha = 2.0, beta = 0.5> (a, matrix, columns)",
    "y = MatMul(x, matrix)",
    'y = Einsum <equation = "bchw,wv->bchv"> (x, matrix)',
    "a = Abs(channels) y = BatchNormalization(x, channels, channels, channels, a)",
    "y = InstanceNormalization(x, channels, channels)",
    "y = LayerNormalization(x, columns, columns)",
    "y = Concat <axis = -1> (x, x)",
    "a = ReduceMean(x, two_one) s = Shape(x) y = Expand(a, s)",
    "y = Gather <axis = -1> (x, back)",
    "y = Pad(x, two_one, half, last)",
    'y = Pad <mode = "reflect"> (x, two_one, "", last)',
    "y = Reshape(x, keep_rest)",
    'y = Resize <coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"> (x, "", twice)',
    'y = Resize <mode = "linear"> (x, "", twice)',
    'y = Resize <mode = "linear", coordinate_transformation_mode = "asymmetric"> (x, "", twice)',
    "y = Slice(x, last, far, last, last)",
    "y = Slice(x, keep_rest, back, two_one, two_one)",
    "a, y = Split <axis = 2, num_outputs = 2> (x)",
    "s = Shape(x) y = Tile(x, s)",
    "y = Unsqueeze(x, back)",
]
CONSTANTS = {"columns": (6,), "channels": (4,), "filters": (4, 2, 3, 3), "matrix": (6, 6), "half": np.float32(0.5)}
CONSTANTS |= {"two_one": [2, 1], "back": [-1, -3], "last": [-1], "far": [-(2**63)], "keep_rest": [0, -1]}
CONSTANTS |= {"twice": np.float32([1, 1, 2, 2])}


def network_of(nodes):
    model = tiny(f"g (float[b, 4, 5, 6] x) => (float[] y) {{ {nodes} }}", opset=20, samples=2, **CONSTANTS)
    model.model.graph.output[0].type.tensor_type.ClearField("shape")
    return model, simplify(model.model)


@pytest.mark.parametrize("nodes", NODES)
def test_an_operator_in_torch_equals_onnx_runtime_and_passes_a_gradient(nodes):
    net, network = network_of(nodes)
    student = Student(network, ["y"])
    found = student({}, {"x": torch.tensor(net.data["x"], requires_grad=True)})[0]
    wanted = open_session(net.model.SerializeToString()).run(None, net.data)[0]
    np.testing.assert_allclose(found.detach(), wanted, rtol=1e-4, atol=1e-5)
    assert found.requires_grad
    assert not student.barriers


def test_every_operator_has_such_a_case():
    assert not [op for op in OPERATORS if not any(f"= {op}(" in text or f"= {op} <" in text for text in NODES)]


def test_an_unknown_operator_runs_and_stops_only_its_own_gradient():
    net, network = network_of("a = Softsign(x) y = Add(a, x)")
    student, x = Student(network, ["y"]), torch.tensor(net.data["x"], requires_grad=True)
    (y := student({}, {"x": x})[0]).sum().backward()
    np.testing.assert_allclose(y.detach(), net.outputs(), rtol=1e-5)
    assert (x.grad == 1).all()
    assert set(student.barriers.values()) == {"Softsign"}


def in_torch(node, inputs):
    results = operator_for(node)(node, *(torch.tensor(inputs[name]) if name else None for name in node.input))
    return [x.numpy() for x in ([results] if isinstance(results, torch.Tensor) else results)]


def on_runtime(node, inputs):
    tensors = [numpy_helper.from_array(np.asarray(x), name) for name, x in inputs.items()]
    graph = helper.make_graph([node], "g", [], list(map(helper.make_empty_tensor_value_info, node.output)), tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)], ir_version=10)
    return open_session(model.SerializeToString()).run(None, {})


def agree(found, wanted):
    return all(x.shape == y.shape and np.allclose(x, y, 1e-3, 1e-4, True) for x, y in zip(found, wanted, strict=True))


def is_plain(case):
    """One node of ours that draws no random numbers, on float32 values, of which there are some."""
    nodes, (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    if len(nodes) > 1 or not operator_for(nodes[0]) or "training" in case.name or "empty_set" in case.name:
        return False
    types = [np.dtype(kind) for kind in (np.float32, np.int64, np.int32, bool)]
    arrays = all(isinstance(x, np.ndarray | np.generic) and x.dtype in types for x in [*inputs, *outputs])
    return arrays and outputs[0].dtype == np.float32


@pytest.mark.slow
def test_onnx_s_own_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = list(filter(is_plain, collect_testcases(None)))
    wrong = []
    for case in cases:
        graph, (values, wanted) = case.model.graph, case.data_sets[0]
        node, inputs = graph.node[0], dict(zip([x.name for x in graph.input], values, strict=True))
        found = in_torch(node, inputs)
        # In a few cases ONNX Runtime reads the specification differently, and it is what runs the file.
        if not agree(found, wanted) and not agree(found, on_runtime(node, inputs)):
            wrong.append(case.name)
    assert len(cases) > 300
    assert not wrong


def random_window(op, rng):
    rank = rng.integers(1, 4)
    kernel = rng.integers(1, 4, rank)
    inputs = {"x": rng.normal(size=(2, 2, *rng.integers(5, 9, rank))).astype(np.float32)}
    attributes = {"kernel_shape": kernel.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.4:  # ONNX Runtime takes this only without dilations
        attributes |= {"auto_pad": str(rng.choice(["SAME_UPPER", "SAME_LOWER"]))}
        attributes |= {"strides": np.minimum(attributes["strides"], kernel).tolist()}
    else:
        attributes |= {"pads": rng.integers(0, np.tile(kernel, 2)).tolist()}
        attributes |= {"dilations": rng.integers(1, 3, rank).tolist()}
        attributes |= {"ceil_mode": int(rng.integers(2))} if "Pool" in op else {}
    if "Conv" in op:
        inputs |= {"w": rng.normal(size=(2, 2, *kernel)).astype(np.float32), "b": np.float32([1, -2])}
    if op == "AveragePool":
        attributes["count_include_pad"] = int(rng.integers(2))
    if op == "ConvTranspose":
        attributes["output_padding"] = rng.integers(0, attributes["strides"]).tolist()
    return helper.make_node(op, list(inputs), ["y"], **attributes), inputs


def random_resize(op, rng):
    inputs = {"x": rng.normal(size=(1, 2, *rng.integers(4, 10, 2))).astype(np.float32)}
    transformations = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    attributes = {"coordinate_transformation_mode": str(rng.choice(transformations))}
    attributes["mode"] = str(rng.choice(["nearest", "linear", "cubic"]))
    attributes["nearest_mode"] = str(rng.choice(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]))
    if rng.random() < 0.5:
        inputs["scales"] = np.float32([1, 1, *rng.choice([0.5, 0.75, 1.5, 2, 3], 2)])
    else:
        inputs["sizes"] = np.int64([1, 2, *rng.integers(2, 20, 2)])
    names = ["x", *(name if name in inputs else "" for name in ("roi", "scales", "sizes"))]
    return helper.make_node(op, names, ["y"], **attributes), inputs


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "Resize"])
def test_random_attributes(op):
    rng = np.random.default_rng(0)
    for _ in range(150):
        node, inputs = (random_resize if op == "Resize" else random_window)(op, rng)
        assert agree(in_torch(node, inputs), on_runtime(node, inputs)), (helper.printable_node(node), inputs)
