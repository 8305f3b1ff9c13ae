"""An export is the user's own model: with all its outputs, on all its samples, at every size that it claims."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

from graphpress.data.inputs import inputs_of
from graphpress.data.options import InMemory
from graphpress.errors import InputError
from graphpress.measure.runtime import open_session
from graphpress.network.onnx_file import OnnxFile
from graphpress.sources.agreement import Scale
from graphpress.sources.checking import Check, Mismatch
from graphpress.sources.opening import open_source
from graphpress.sources.outputs import named_outputs
from tests.support.problems import tiny
from tests.support.sample_readers import floats, read

X = np.random.default_rng(0).standard_normal((300, 8)).astype(np.float32)
TOKENS = {"ids": np.arange(24).reshape(4, 6) % 9, "mask": np.tril(np.ones((4, 6), np.int64), 2)}


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.a, self.b, self.table = nn.Linear(8, 4), nn.Linear(8, 4), nn.Embedding(9, 8)
        self.function = function

    def forward(self, x):
        return self.function(self, x)


class Masked(Net):
    def forward(self, ids, mask):
        return self.function(self, self.table(ids) * mask[..., None])


def export(model, *splits):
    source = open_source(InMemory("the model", model), False)
    return source.onnx(*(read(split, source.inputs) for split in splits)).model


def answers(model, feed):
    session = open_session(model.SerializeToString())
    return dict(zip((value.name for value in session.get_outputs()), session.run(None, feed), strict=True))


def own(model, feed):
    return model(**{name: torch.tensor(x) for name, x in feed.items()}).detach()


@dataclass
class Pair:
    logits: torch.Tensor
    x: torch.Tensor


def test_outputs_with_equal_keys_are_all_kept():
    net = Net(lambda self, x: {"aux": [{"logits": self.b(x)}, Pair(-self.b(x), 2 * x)], "logits": self.a(x)})
    found, x = answers(export(net, X[:4]), {"x": X}), torch.tensor(X)
    wanted = {"aux_0.logits": net.b(x), "aux_1.logits": -net.b(x), "x_output": 2 * x, "logits": net.a(x)}
    assert list(found) == list(wanted)
    for name, value in wanted.items():
        np.testing.assert_allclose(found[name], value.detach(), atol=1e-5)


def test_names_that_were_made_up_overwrite_none():
    parts = [torch.tensor(number) for number in range(4)]
    named = named_outputs({"a": parts[:1], "a_0": parts[1], "x": parts[2], "x_output": parts[3]}, ["x"])
    assert [x.item() for x in named.values()] == [0, 1, 2, 3]
    with pytest.raises(InputError, match="'output_1' as a NumPy array"):
        named_outputs((parts[0], X))


def rare_branch(self, x):
    return self.b(x) if x.max() > 50 else self.a(x)


@pytest.mark.parametrize("split", [0, 1])
@pytest.mark.slow
def test_a_branch_that_one_sample_of_hundreds_takes_is_found(split):
    splits = [X.copy(), X.copy()]
    splits[split][123, 0] = 100
    with pytest.raises(InputError, match=r"'output' differs from the model's own.*torch\.where"):
        export(Net(rare_branch), *splits)


def test_a_batch_that_holds_only_at_the_traced_size_is_not_left_free():
    net = Net(lambda self, x: self.a(x) * (1 if len(x) < 3 else 2))
    assert inputs_of(export(net, X[:4]))[0].dims == (1, 8)


def test_a_length_that_the_tracer_fixes_goes_to_the_newer_exporter():
    net = Masked(lambda self, x: self.a(x.sum(1)) / torch.sym_float(x.shape[1]))
    longer = {name: np.tile(x, 3) for name, x in TOKENS.items()}
    np.testing.assert_allclose(answers(export(net, TOKENS), longer)["output"], own(net, longer), atol=1e-5)


@pytest.mark.slow
def test_a_length_that_no_exporter_frees_stays_fixed_unless_the_samples_need_it():
    net = Masked(lambda self, x: sum(self.a(x[:, place]) for place in range(x.shape[1])))
    assert inputs_of(export(net, TOKENS))[0].dims == ("batch", 6)
    with pytest.raises(InputError, match="differs from the model's own"):
        export(net, TOKENS, {name: np.tile(x, 2) for name, x in TOKENS.items()})


def test_a_tie_is_no_mismatch_unless_many_samples_lie_on_one():
    text = "g (float[n, 8] x) => (bool[n, 8] y) { half = Constant <value = float {0.5}> ()  y = Greater(x, half) }"
    file, x = OnnxFile(tiny(text).model, 0), X.copy()

    def check(call):
        Check(lambda tensors: call(tensors["x"]), [read(x, floats(8))]).run(file)

    x[[10, 200], 0] = 0.5
    check(lambda x: x >= 0.5)
    with pytest.raises(Mismatch):
        check(lambda x: x >= 0.49)
    x[:, 0] = 0.5
    with pytest.raises(Mismatch):
        check(lambda x: x >= 0.5)


@pytest.mark.parametrize(("shape", "units"), [((1, 9, 6), [640] * 4 + [0.5] * 2), ((1, 2), [1e6, 0.5])])
def test_a_large_channel_hides_no_small_one(shape, units):
    wanted = np.broadcast_to(np.float32(units), shape)
    assert Scale().differing(wanted, wanted * np.float32(1.0001)) == 0
    assert Scale().differing(wanted, np.where(wanted < 1, np.float32(0.45), wanted)) == (wanted < 1).sum()


def test_a_score_near_zero_is_compared_on_the_scale_of_the_others():
    scale, score = Scale([np.float32([[3]]), np.float32([[-2]])]), np.float32([[1e-5]])
    assert (scale.differing(score, 2 * score), scale.differing(score, score + 0.1)) == (0, 1)


def test_a_declared_input_stays_though_nothing_reads_it():
    class Careless(Net):
        def forward(self, hint, /, x):
            return self.a(x)

    net, feed = Careless(None), {"hint": X[:4, :2], "x": X[:4]}
    model = export(net, feed)
    assert [item.name for item in inputs_of(model)] == ["hint", "x"]
    np.testing.assert_allclose(answers(model, feed)["output"], net.a(torch.tensor(X[:4])).detach(), atol=1e-5)


@pytest.mark.slow
def test_a_failed_trace_prints_nothing(capfd):
    with pytest.raises(InputError, match="cannot be exported"):
        export(Net(lambda self, x: torch.linalg.eigvalsh(self.a(x).reshape(-1, 2, 2))), X[:4])
    assert capfd.readouterr() == ("", "")


def test_a_short_cut_for_a_full_mask_is_not_traced():
    class Hasty(Net):
        def forward(self, ids, mask):
            return self.table(ids).sum(1) if mask.all() else (self.table(ids) * mask[..., None]).sum(1)

    net = Hasty(None)
    model = export(net, TOKENS | {"mask": np.ones((4, 6), np.int64)})
    np.testing.assert_allclose(answers(model, TOKENS)["output"], own(net, TOKENS), atol=1e-5)
