import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphpress.measure.macs import count_macs
from graphpress.measure.runtime import trace_kernels
from graphpress.quantization import rewriter as rewriting
from graphpress.quantization.formats.per_channel import per_channel
from tests.support.problems import tiny

INT8 = per_channel(5, "static")


def stem(channels, size, kernel, attributes, outputs=16):
    rows, columns = (x if isinstance(x, int) else 11 for x in size)
    images = np.random.default_rng(0).standard_normal((6, channels, rows, columns)).astype(np.float32)
    return tiny(
        f"g (float[n, {channels}, {size[0]}, {size[1]}] x) => (y) {{ y = Conv <{attributes}> (x, w, b) }}",
        data={"x": images},
        w=(outputs, channels, *kernel),
        b=(outputs,),
    )


def channels_read(net, model):
    (conv,) = (x for x in trace_kernels(model, net.feeds[0], 1)[0] if x.op == "QLinearConv")
    return conv.inputs[0][-1]


@settings(max_examples=40)
@given(
    channels=st.integers(2, 3),
    size=st.tuples(*[st.sampled_from([8, 12, 16, 9, "free"])] * 2),
    kernel=st.tuples(*[st.integers(3, 7)] * 2),
    stride=st.sampled_from([1, 2, 2, 4]),
    padding=st.lists(st.integers(0, 3), min_size=4, max_size=4) | st.sampled_from(["SAME_UPPER", "SAME_LOWER"]),
)
def test_a_stem_gives_the_very_answers_of_the_plain_convolution(channels, size, kernel, stride, padding):
    pads = f'auto_pad = "{padding}"' if isinstance(padding, str) else f"pads = {padding}"
    if isinstance(padding, str):
        kernel = max(kernel[0], stride), max(kernel[1], stride)
    net = stem(channels, size, kernel, f"strides = [{stride}, {stride}], {pads}")
    model = net.rewriter().build({0: INT8})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rewriting, "find_stem", lambda *_: None)
        plain = net.rewriter().build({0: INT8})
    assert np.array_equal(net.outputs(model), net.outputs(plain))


@pytest.mark.parametrize(
    "channels, size, kernel, stride, precision, read",
    [
        (3, (16, 16), 7, 2, INT8, 12),
        (1, (16, 16), 7, 2, INT8, 4),
        (3, (16, 16), 4, 4, INT8, 48),
        (3, (16, 16), 3, 1, INT8, 4),
        (3, (16, "free"), 3, 2, INT8, 4),
        (3, (15, 16), 3, 2, INT8, 4),
        (3, (16, 16), 16, 16, INT8, 3),
        (3, (16, 16), 7, 2, per_channel(8, "static"), 3),
    ],
)
def test_the_int8_kernel_reads_whole_groups_of_channels_and_its_macs_are_foreseen(
    channels, size, kernel, stride, precision, read
):
    net = stem(channels, size, (kernel, kernel), f"strides = [{stride}, {stride}]")
    rewriter = net.rewriter()
    model, form = rewriter.build({0: precision}), rewriter.stem(0, precision)
    assert channels_read(net, model) == read
    plain_macs = count_macs(net.model.SerializeToString(), net.feeds[0])
    assert count_macs(model, net.feeds[0]) == (form.macs(plain_macs) if form else plain_macs)
