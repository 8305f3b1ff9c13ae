"""plan.json: writing it, and turning it back into a request that rebuilds its model."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphpress.errors import InputError
from graphpress.graph.budgets import Budget, budget_text, parse_budget
from graphpress.graph.graph import COSTS, WIDTH
from graphpress.pipeline.request import RANKINGS, Pin, Request
from graphpress.pipeline.trial import Trial
from graphpress.util.json_file import check_version, expect, fields_of, number, read_json, whole_number

if TYPE_CHECKING:
    from graphpress.network.layers import Layer
    from graphpress.network.network import Network

FORMAT_VERSION = 1
FIELDS = ("format_version", "seed", "threads", "ranking", "keep", "budgets", "max_drop", "settings", "weights")
MAX_BYTES, MAX_SETTINGS, MAX_SEED, MAX_THREADS = 20_000_000, 20_000, 2**32 - 1, 1024
STRAY_BUDGET = re.compile(r"(max.?)?(size|bytes|latency(.ms)?|macs)", re.IGNORECASE)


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
        check_version(plan, FORMAT_VERSION)
        if (ranking := expect(plan.get("ranking", RANKINGS[0]), str, "'ranking'").strip().lower()) not in RANKINGS:
            raise InputError(f"'ranking' must be one of {', '.join(RANKINGS)}")
        max_drop = number(plan["max_drop"], "'max_drop'") if "max_drop" in plan else None
        seed = whole_number(plan.get("seed", 0), "'seed'", MAX_SEED)
        threads = whole_number(plan.get("threads", 1), "'threads'", MAX_THREADS)
        return replace(
            request,
            techniques=frozenset({"precision"}),
            ranking=ranking,
            pins=(*_pins(plan), *request.pins),
            budgets=_budgets(plan) | request.budgets,
            max_drop=max_drop if request.max_drop is None else request.max_drop,
            threads=request.threads if request.threads > 1 else max(threads, 1),
            search=replace(request.search, seed=request.search.seed or seed),
        )
    except InputError as error:
        cause = str(error).rstrip(".")
        raise InputError(f"{request.plan} is not a usable plan: {cause}. See docs/formats.md.") from None


def _budgets(plan: dict[str, Any]) -> dict[str, Budget]:
    """A budget under another name or in another place would go unchecked, so it is refused."""
    stored = fields_of(plan.get("budgets", {}), COSTS, "'budgets'")
    beside = [key for key in plan if STRAY_BUDGET.fullmatch(key)]
    if stray := [key for key in stored if key not in COSTS] + beside:
        raise InputError(f"{stray[0]!r} is no budget of a plan; 'budgets' takes {', '.join(map(repr, COSTS))}")
    return {cost: parse_budget(cost, str(stored[cost])) for cost in COSTS if cost in stored}


def _pins(plan: dict[str, Any]) -> list[Pin]:
    patterns, settings = expect(plan.get("keep", []), list, "'keep'"), expect(plan.get("settings"), dict, "'settings'")
    if len(patterns) + len(settings) > MAX_SETTINGS:
        raise InputError(f"it has more than {MAX_SETTINGS} settings and patterns, which is the limit")
    pins = [Pin(expect(pattern, str, "each of 'keep'"), None) for pattern in patterns]
    shapes = expect(plan.get("weights", {}), dict, "'weights'")
    for name, setting in settings.items():
        setting = "".join(expect(setting, str, f"the setting of {name!r}").lower().split())
        shape = expect(shapes.get(name) or "", str, f"the shape of {name!r} in 'weights'")
        pins.append(Pin(name, setting, literal=True, shape="".join(shape.lower().split())))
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
