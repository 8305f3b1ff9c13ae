"""Tuning a network through tools, for language models and people. docs/tuner.md describes the public names."""

from graphpress.tuner.tool_env import ToolEnv, schedule

__all__ = ["ToolEnv", "schedule"]
