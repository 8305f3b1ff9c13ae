"""A user's own method or reward, named as file.py:name. Loading one runs that file."""

from __future__ import annotations

import importlib.util
import math
import sys
from functools import cache
from pathlib import Path
from typing import Any

from graphpress.envs.rewards import REWARDS, Reward
from graphpress.errors import InputError, first_line
from graphpress.graph.graph import Costs


def is_plugin(name: str) -> bool:
    return name.rpartition(":")[0].endswith(".py")


@cache
def load_plugin(name: str) -> Any:
    file, _, member = name.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"{file} does not exist. Check the path in {name}.")
    spec = importlib.util.spec_from_file_location(f"graphpress_plugin_{len(sys.modules)}", file)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)  # dataclasses look their module up
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise plugin_error(name, error) from error
    if not callable(found := getattr(module, member, None)):
        raise InputError(f"{file} has no class or function {member!r}. Check the name after the colon.")
    return found


def plugin_error(name: str, error: Exception) -> InputError:
    return InputError(f"{name} failed ({type(error).__name__}: {first_line(error)}). --debug shows where.")


def load_reward(name: str | None) -> Reward | None:
    if name is None or not is_plugin(name):
        return REWARDS[name] if name else None
    function = load_plugin(name)

    def guarded(loss: float, costs: Costs, budgets: Costs, original: Costs) -> float:
        try:
            value = float(function(loss, costs, budgets, original))
        except Exception as error:
            raise plugin_error(name, error) from error
        return value if math.isfinite(value) else math.nan

    return Reward(guarded)
