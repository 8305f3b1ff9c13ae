"""What server and client send each other. OpenEnv has no type information, hence the ignores."""

from __future__ import annotations

from typing import Any

from openenv.core.env_server import Action, Observation
from pydantic import Field


class ToolAction(Action):  # type: ignore[misc]
    """The episode checks names and arguments, so that a bad call is counted and explained like any other."""

    tool: str = Field(description="profile_layer, quantize_layer, prune_layer, revert_layer, benchmark or submit")
    arguments: dict[str, Any] = Field(default_factory=dict, description="layer_id, and dtype or sparsity")


class ToolObservation(Observation):  # type: ignore[misc]
    text: str = Field(description="the task, or the tool's reply")
    error: str | None = Field(default=None, description="the code of a bad call")
    shaping: dict[str, float] = Field(default_factory=dict, description="sums so far; no part of the reward")
    reward_items: dict[str, float] = Field(default_factory=dict, description="from the call that ends the episode")
    plan: dict[str, Any] | None = Field(default=None, description="plan.json, from the call that ends the episode")
