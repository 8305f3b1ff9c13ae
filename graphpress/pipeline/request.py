"""What a user asks of a run. This module imports nothing heavy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

from graphpress.graph.budgets import Budget
from graphpress.search.methods import SearchConfig

TECHNIQUES = ("precision", "pruning", "low-rank", "perforation", "sampling")
RANKINGS = ("second-order", "l1")
PREDICTORS = ("p2", "p1", "none")


@dataclass(frozen=True)
class Pin:
    pattern: str
    setting: str | None  # None keeps the layer as it is, and its widths whole
    literal: bool = False  # the pattern is a node's id, from a plan
    shape: str = ""  # of that node's weight, if the plan says


@dataclass(frozen=True)
class Request:
    input: Path
    data: Path | None = None
    val: Path | None = None
    test: Path | None = None
    budgets: dict[str, Budget] = field(default_factory=dict)  # by cost
    max_drop: float | None = None
    minimize: tuple[str, ...] = ("bytes", "latency_ms")  # the costs that --max-drop alone lowers
    threads: int = 1
    techniques: frozenset[str] | None = None  # None: precision, and the others where the budgets need them
    pins: tuple[Pin, ...] = ()
    prune_range: tuple[float, float] = (0.0, 0.95)  # the share of a width that may be removed
    ranking: str = RANKINGS[0]
    predictor: str = PREDICTORS[0]
    pareto: int = 0
    plan: Path | None = None
    search: SearchConfig = field(default_factory=SearchConfig)
    time_limit_s: float = math.inf
    out: Path | None = None
    overwrite: bool = False
    log_interval: int = 40
    quiet: bool = False
    debug: bool = False
    command: str = ""

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.input, self.data, self.val, self.test, self.plan, self.search.ppo.model) if path]

    def flags_that_need_a_model(self) -> list[str]:
        names = ("data", "val", "test", "max_drop", "minimize", "threads", "techniques", "prune_range", "ranking")
        flags = {name: "--" + name.replace("_", "-") for name in (*names, "predictor", "pareto", "plan")}
        return [
            flag
            for name, flag in (flags | {"pins": "--keep or --set"}).items()
            if getattr(self, name) != getattr(Request, name)
        ]
