import logging
import os
import random
import signal
import sys
import warnings

import numpy as np
import onnxruntime
import pytest
import torch

import graphpress
from graphpress.cli.flags import stated_options
from graphpress.pipeline.request import make_request
from tests.support.problems import residual_cnn


def global_state():
    numpy_state = np.random.get_state()  # noqa: NPY002
    generators = random.getstate(), numpy_state[1].tolist(), numpy_state[2], torch.get_rng_state().tolist()
    torch_state = torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()
    process = dict(os.environ), list(sys.path), signal.getsignal(signal.SIGINT), np.geterr()
    return (
        generators,
        torch_state,
        process,
        logging.root.level,
        logging.root.manager.disable,
        list(logging.root.handlers),
    )


@pytest.mark.slow
def test_compress_returns_the_model_and_leaves_no_trace(tmp_path, monkeypatch, capfd):
    net = residual_cnn()
    monkeypatch.chdir(tmp_path)
    graphpress.compress(net.model, net.data, max_size=0.3, epochs=0)  # imports may set things up, once
    before, filters = global_state(), list(warnings.filters)
    result = graphpress.compress(net.model, net.data, max_size="25kB", epochs=40, seed=3)
    assert (global_state(), warnings.filters) == (before, filters)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    assert result.size_bytes == len(result.model) <= 25_000 < result.original_size_bytes
    assert (result.split, result.drop_name) == ("validation", "per cent of top-1 answers changed")
    assert list(result.settings) == ["stem", "inner", "outer", "last", "head"]
    result.save("small.onnx")
    assert onnxruntime.InferenceSession("small.onnx").run(None, net.feeds[0])[0].shape == (1, 10)


def test_options_are_the_flags_and_out_keeps_the_folder(cnn_files, tmp_path):
    options = {"method": "greedy", "keep": ["head"], "set": {"stem": "w5"}, "no_pack": False, "batch_size": 4}
    result = graphpress.compress(*cnn_files, max_size=0.25, out=tmp_path / "run", **options)
    assert (result.settings["head"], result.settings["stem"], result.details["method"]) == ("fp32", "w5", "greedy")
    assert (tmp_path / "run/model.onnx").read_bytes() == result.model


def test_without_data_quality_is_said_to_be_unmeasured(cnn_files):
    result = graphpress.compress(cnn_files[0], epochs=0)
    assert (result.drop, result.split) == (None, None)
    assert result.size_bytes <= result.original_size_bytes / 4
    assert result.warnings[0] == "Without `data`, the rounding was guided by made-up inputs, and quality is unmeasured."
    assert residual_cnn().error(result.model) < 0.2


@pytest.mark.parametrize(
    ("arguments", "kind", "cause"),
    [
        ({"max_size": -1}, graphpress.InputError, "is not a budget"),
        ({"colour": "red"}, graphpress.InputError, "`colour` is no option"),
        ({"resume": "x"}, graphpress.InputError, "no option"),
        ({"pass_timing": True}, graphpress.InputError, "no option"),
        ({"max_memory": -1}, graphpress.InputError, "`max_memory` -1 is not a budget"),
        ({"epochs": 0.5}, graphpress.InputError, "`epochs` must be a whole number from 0"),
        ({"no_pack": "yes"}, graphpress.InputError, "`no_pack` must be True or False"),
        ({"prune_range": 0.5}, graphpress.InputError, "`prune_range` takes 2 value"),
        ({"techniques": []}, graphpress.InputError, "`techniques` needs a value"),
        ({"timed": "token"}, graphpress.InputError, "`timed` is for language models"),
        ({"max_size": 0.01, "techniques": ["precision"], "epochs": 0}, graphpress.BudgetError, "Raise `max_size`"),
    ],
)
def test_errors_are_typed(cnn_files, arguments, kind, cause):
    with pytest.raises(kind, match=cause):
        graphpress.compress(*cnn_files, **arguments)


def test_an_option_that_is_none_is_as_if_left_out(cnn_files):
    assert graphpress.compress(cnn_files[0], method=None, epochs=0).details["method"] == "ppo"


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"resize": (480, 640), "crop": 224, "mean": 0.5}, "--resize 480x640 --crop 224 --mean 0.5"),
        ({"shape": [3, 8, 8], "std": (1, 2), "bgr": True}, "--shape 3x8x8 --std 1 2 --bgr"),
        ({"shape": {"ids": "8x128", "mask": 128}}, "--shape ids=8x128 --shape mask=128"),
        ({"set": {"a": "W8"}, "keep": ["b", "c"], "no_pack": False}, "--set a=w8 --keep b --keep c"),
        ({"techniques": {"pruning", "low_rank"}, "keep": []}, "--techniques low-rank,pruning"),
        ({"method": ["sa", "cma"], "param": {"sa.changes": 2}}, "--method sa,cma --param sa.changes=2"),
        ({"K_epochs": 2, "betas": [0.5, 0.6], "cache_size": 0}, "--k-epochs 2 --betas 0.5 0.6 --cache-size 0GB"),
    ],
)
def test_python_values_make_the_request_of_their_flags(options, flags):
    from_flags = make_request(stated_options("compare" if "method" in options else "train", flags.split()))
    assert make_request(list(options.items())).changed(stated=()) == from_flags.changed(stated=())
    assert from_flags.changed(stated=()) != make_request([])


def test_a_path_that_looks_like_a_flag_stays_whole_in_an_error(tmp_path):
    with pytest.raises(graphpress.InputError, match=r"models--data/--test\.onnx does not exist"):
        graphpress.compress(tmp_path / "models--data/--test.onnx", k_epochs=2)
