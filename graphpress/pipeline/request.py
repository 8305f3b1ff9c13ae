"""What a user asks of a run. This module imports nothing heavy."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

from graphpress.graph.budgets import Budget
from graphpress.search.methods import SearchConfig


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
        return [path for path in (self.input, self.data, self.val, self.test, self.search.ppo.model) if path]
