"""Playing an episode from code, with a trace of it."""

from __future__ import annotations

from collections import defaultdict

from graphpress.tuner.episode import MAX_CALLS, TOOLS, Episode, Reply
from graphpress.tuner.scenarios import Scenario
from graphpress.util.arrays import Array


class Player:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.episode = scenario, Episode(scenario)
        self.trace = [self.episode.briefing()]
        self.remarks: list[str] = []

    @property
    def calls_left(self) -> int:
        return self.episode.max_calls - self.episode.calls

    def call(self, tool: str, *words: str) -> Reply:
        reply = self.episode.call(tool, **dict(zip(TOOLS[tool], words, strict=True)))
        self.trace.append(f"> {tool}({', '.join(map(repr, words))})\n{reply.text}")
        return reply

    def enter(self, plan: Array) -> None:
        """Make a plan that was found elsewhere, with a call per distinct setting, even if that is past the limit."""
        model, groups = self.scenario.model, defaultdict[tuple[str, str], list[int]](list)
        for tool, nodes in (("quantize_layer", model.layers.layers), ("prune_layer", model.layers.widths)):
            for node in nodes:
                if plan[node]:
                    groups[tool, model.graph.nodes[node].options[plan[node]].name].append(node)
        if len(groups) > MAX_CALLS:
            self.episode.max_calls = len(groups)
            self.remarks.append(f"The limit of {MAX_CALLS} calls was lifted, to enter {len(groups)} settings.")
        for (tool, setting), nodes in groups.items():
            self.call(tool, model.layers.numbers(nodes), setting)
