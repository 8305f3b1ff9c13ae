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
FIELDS = ("format_version", "seed", "threads", "ranking", "keep", "budgets", "max_drop", "settings", "weights")
MAX_BYTES = 20_000_000


def plan_document(request: Request, trial: Trial, budgets: dict[str, Budget], max_drop: float | None) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "method": trial.method,
        "seed": request.search.seed,
        "threads": request.threads,
        "ranking": request.ranking,
        "keep": [pin.pattern for pin in request.pins if pin.setting is None],
        "budgets": {cost: budget_text(cost, budget) for cost, budget in budgets.items()},
        "max_drop": max_drop,
        "settings": trial.settings,
        "weights": {
            node.id: "x".join(map(str, node.shape)) for node in trial.graph.nodes if node.op != WIDTH and node.shape
        },
    }


def replaying(request: Request) -> Request:
    """Every layer is pinned, and widths that the plan does not name stay whole. Flags override the plan."""
    assert request.plan
    document = read_json(request.plan, MAX_BYTES)
    try:
        plan = fields_of(document, FIELDS, "the top level")
        if number(plan.get("format_version", 1), "'format_version'") > FORMAT_VERSION:
            raise InputError(f"it has format version {plan['format_version']}, which needs a newer graphpress")
        if (ranking := plan.get("ranking", RANKINGS[0])) not in RANKINGS:
            raise InputError(f"'ranking' must be one of {', '.join(RANKINGS)}")
        stored = fields_of(plan.get("budgets", {}), COSTS, "'budgets'")
        max_drop = None if plan.get("max_drop") is None else number(plan["max_drop"], "'max_drop'")
        seed, threads = (int(number(plan.get(key, 0), repr(key))) for key in ("seed", "threads"))
        return replace(
            request,
            techniques=frozenset({"precision"}),
            ranking=ranking,
            pins=(*_pins(plan), *request.pins),
            budgets={cost: parse_budget(cost, str(stored[cost])) for cost in COSTS if cost in stored} | request.budgets,
            max_drop=max_drop if request.max_drop is None else request.max_drop,
            threads=request.threads if request.threads > 1 else min(max(threads, 1), 1024),
            search=replace(request.search, seed=request.search.seed or seed),
        )
    except InputError as error:
        cause = str(error).rstrip(".")
        raise InputError(f"{request.plan} is not a usable plan: {cause}. See docs/formats.md.") from None


def _pins(plan: dict[str, Any]) -> list[Pin]:
    pins = [
        Pin(expect(pattern, str, "each of 'keep'"), None) for pattern in expect(plan.get("keep", []), list, "'keep'")
    ]
    shapes = expect(plan.get("weights", {}), dict, "'weights'")
    for name, setting in expect(plan.get("settings"), dict, "'settings'").items():
        setting = expect(setting, str, f"the setting of {name!r}").strip().lower()
        pins.append(Pin(name, setting, literal=True, shape=str(shapes.get(name, ""))))
    return pins


def check_architecture(request: Request, network: Network, layers: list[Layer]) -> None:
    planned = {pin.pattern: pin.shape for pin in request.pins if pin.literal}
    for layer in layers:
        shape = "x".join(map(str, layer.channels_first(network.constants[layer.weight].shape)))
        if planned.get(layer.id) not in ("", shape):
            fault = f"is {shape} here and {planned[layer.id]} there" if layer.id in planned else "has no setting in it"
            raise InputError(
                f"{request.plan} is for another architecture: layer {layer.id!r} {fault}. Search for a new plan."
            )
