"""A plan that a search returned, with what was predicted for it and what was measured."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from graphpress.graph.graph import Costs, Graph
from graphpress.graph.tables import LOSS, Tables
from graphpress.measure.spread import Timing
from graphpress.util.arrays import Array

if TYPE_CHECKING:
    from graphpress.metrics.quality import Quality

NO_UNIFORM_PLAN = (
    "No uniform setting meets the budgets, though a mixed plan does. Use another --method, or raise a budget."
)


@dataclass(frozen=True)
class Measurement:
    costs: Costs
    quality: Quality | None  # on validation; None without data
    timing: Timing | None = None  # of the latency, where that was timed

    def retimed(self, timing: Timing) -> Measurement:
        return replace(self, costs=self.costs | {"latency_ms": timing.ms}, timing=timing)


@dataclass(frozen=True, eq=False)
class Trial:
    method: str
    round: int
    tables: Tables  # what the search saw
    search_budgets: Costs  # a little under the run's
    plan: Array
    evaluations: int = 0
    seconds: float = 0.0
    policy: bytes | None = field(default=None, repr=False)
    measured: Measurement | None = None
    finetuned: bytes | None = field(default=None, repr=False)  # the model, where it is not simply the plan's
    prediction: float | None = None  # of the loss, by a predictor other than the tables' sum
    curve: tuple[tuple[float, ...], ...] = ()  # at each better plan that fits: evaluations, seconds, loss, any reward
    means: tuple[tuple[int, float], ...] = ()  # evaluations, and the mean loss or reward of the plans since the last
    attention: tuple[tuple[int, int, float], ...] = field(default=(), repr=False)  # of an agent; see edge_attention
    bound: float | None = None  # a loss that the search proved no plan can beat

    @property
    def graph(self) -> Graph:
        return self.tables.graph

    @property
    def predicted_loss(self) -> float:
        return float(self.tables.totals(self.plan)[LOSS]) if self.prediction is None else self.prediction

    @property
    def predicted_costs(self) -> Costs:
        return self.tables.costs(self.tables.totals(self.plan))

    @property
    def quality(self) -> Quality | None:
        return self.measured.quality if self.measured else None

    @property
    def timing(self) -> Timing | None:
        return self.measured.timing if self.measured else None

    @property
    def loss(self) -> float:
        return self.quality.loss.value if self.quality else self.predicted_loss

    def holds(self, max_drop: float | None) -> bool:
        return self.quality is None or self.quality.holds(max_drop)

    @property
    def costs(self) -> Costs:
        return self.measured.costs if self.measured else self.predicted_costs

    @property
    def settings(self) -> dict[str, str]:
        return self.tables.settings(self.plan)


def overshoot(costs: Costs, budgets: Costs) -> float:
    """The largest share of any budget that the costs take."""
    return max((costs[key] / max(limit, 1e-30) for key, limit in budgets.items()), default=0.0)
