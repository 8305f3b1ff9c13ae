"""The reward that --reward names: one of ours, or a user's function."""

from __future__ import annotations

import math

from graphpress.envs.rewards import REWARDS, Reward
from graphpress.graph.graph import Costs
from graphpress.util.plugins import is_plugin, load_plugin, plugin_error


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
