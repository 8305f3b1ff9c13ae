"""plan.json: writing it, and turning it back into a request that rebuilds its model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphpress.errors import InputError
from graphpress.graph.budgets import Budget, budget_text, parse_budget
from graphpress.graph.graph import COSTS, WIDTH
from graphpress.pipeline.request import RANKINGS, Pin, Request
from graphpress.pipeline.trial import Trial
from graphpress.util.json_file import expect, fields_of, number, read_json

if TYPE_CHECKING:
    from graphpress.network.layers import Layer
    from graphpress.network.network import Network

FORMAT_VERSION = 1
MAX_BYTES = 20_000_000


def plan_document(request: Request, trial: Trial, budgets: dict[str, Budget], max_drop: float | None) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "method": trial.method,
        "seed": request.search.seed,
        "ranking": request.ranking,
        "keep": [pin.pattern for pin in request.pins if pin.setting is None],
        "budgets": {cost: budget_text(cost, budget) for cost, budget in budgets.items()},
        "max_drop": max_drop,
        "settings": trial.settings,
        "weights": {
            node.id: "x".join(map(str, node.shape)) for node in trial.graph.nodes if node.op != WIDTH and node.shape
        },
    }


def replaying(request: Request, network: Network, layers: list[Layer]) -> Request:
    """Every layer is pinned, and widths that the plan does not name stay whole. The flags override the plan."""
    assert request.plan
    document = read_json(request.plan, MAX_BYTES)
    try:
        plan = fields_of(
            document,
            ("format_version", "ranking", "keep", "budgets", "max_drop", "settings", "weights"),
            "the top level",
        )
        if number(plan.get("format_version", 1), "'format_version'") > FORMAT_VERSION:
            raise InputError(f"it has format version {plan['format_version']}, which needs a newer graphpress")
        settings = expect(plan.get("settings"), dict, "'settings'")
        pins = [
            Pin(name, expect(s, str, f"the setting of {name!r}").strip().lower(), True) for name, s in settings.items()
        ]
        pins[:0] = [
            Pin(expect(item, str, "each of 'keep'"), None) for item in expect(plan.get("keep", []), list, "'keep'")
        ]
        stored = fields_of(plan.get("budgets", {}), COSTS, "'budgets'")
        budgets = {cost: parse_budget(cost, str(stored[cost])) for cost in COSTS if cost in stored}
        max_drop = None if plan.get("max_drop") is None else number(plan["max_drop"], "'max_drop'")
        if (ranking := plan.get("ranking", RANKINGS[0])) not in RANKINGS:
            raise InputError(f"'ranking' must be one of {', '.join(RANKINGS)}")
        weights = expect(plan.get("weights", {}), dict, "'weights'")
    except InputError as error:
        raise InputError(
            f"{request.plan} is not a usable plan: {str(error).rstrip('.')}. See docs/formats.md."
        ) from None
    for layer in layers:
        sizes = list(network.constants[layer.weight].shape)
        shape = "x".join(map(str, (sizes.pop(layer.axis), *sizes)))
        if layer.id not in settings or weights.get(layer.id, shape) != shape:
            fault = f"is {shape} here and {weights[layer.id]} there" if layer.id in settings else "has no setting in it"
            raise InputError(
                f"{request.plan} is for another architecture: layer {layer.id!r} {fault}. Search for a new plan."
            )
    max_drop = max_drop if request.max_drop is None else request.max_drop
    overrides = {"pins": (*pins, *request.pins), "budgets": budgets | request.budgets, "max_drop": max_drop}
    return replace(request, techniques=frozenset({"precision"}), ranking=ranking, **overrides)  # type: ignore[arg-type]
