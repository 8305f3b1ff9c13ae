"""The tables of a run, as text cells, from the content of result.json. The terminal and the page share them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphpress.graph.budgets import NAMES, cost_text
from graphpress.graph.graph import WIDTH

Result = dict[str, Any]
BETTER = {"bytes": ("smaller", "larger"), "latency_ms": ("faster", "slower"), "macs": ("fewer", "more")}


@dataclass(frozen=True)
class Section:
    title: str
    rows: list[list[str]]  # the first is the header


def verdict(result: Result) -> str:
    if result["miss"]:
        return str(result["miss"])
    changes = [
        _change(key, result["original"][key], result["costs"][key])
        for key in ("bytes", "latency_ms")
        if key in result["costs"]
    ]
    text = f"{' and '.join(changes) or 'A plan'} ({result['source']}), found by {result['method']}."
    if quality := result["test"] or result["validation"]:
        split = (
            "test" if result["test"] else "validation, which also chose the plan; --test gives an independent figure"
        )
        text += f" Drop: {quality['drop']['value']:.2f} {quality['drop_name']}, measured on {split}."
    return text


def _change(cost: str, before: float, after: float) -> str:
    if not before or not after or abs(after / before - 1) < 0.005:
        return f"same {NAMES[cost]}" if bool(before) == bool(after) else f"{NAMES[cost]} {cost_text(cost, after)}"
    return f"{max(before / after, after / before):.2f}x {BETTER[cost][after > before]}"


def sections(result: Result) -> list[Section]:
    """From the detail to the summary, as a terminal shows the end."""
    found = [_layers(result), _skipped(result), _front(result), _methods(result), _summary(result)]
    return [section for section in found if len(section.rows) > 1]


def _layers(result: Result) -> Section:
    costs = [key for key in ("bytes", "latency_ms") if key in result["costs"]]
    rows = [["layer", "op", "setting", *(NAMES[key] for key in costs), "loss"]]
    for layer in result["layers"]:
        moves = [
            f"{cost_text(key, layer['original'][key])} -> {cost_text(key, layer['predicted'][key])}" for key in costs
        ]
        if layer["op"] == WIDTH:
            moves = [f"of {layer['shape'][0]}" if layer["shape"] and not n else "" for n in range(len(costs))]
        rows.append([layer["id"], layer["op"], layer["setting"], *moves, f"{layer['predicted']['loss']:.2g}"])
    return Section("Setting per layer (figures predicted from the profile)", rows)


def _skipped(result: Result) -> Section:
    sized = ((item, cost_text("bytes", item["size_bytes"]) if item["size_bytes"] else "") for item in result["skipped"])
    rows = [[item["name"], size, item["reason"]] for item, size in sized]
    rows += [[layer["id"], "", f"float compute only: {layer['note']}"] for layer in result["layers"] if layer["note"]]
    return Section("Left alone", [["name", "size", "reason"], *rows])


def _front(result: Result) -> Section:
    rows = [["file", "size", "latency", "validation loss", "validation drop", "test loss", "test drop"]]
    for model in result["front"]:
        measured, test = model["measured"], model["test"]
        costs = [
            f"{cost_text(k, measured[k])}, {_change(k, result['original'][k], measured[k])}"
            for k in ("bytes", "latency_ms")
        ]
        on_test = [f"{test['loss']['value']:.3g}", f"{test['drop']['value']:.2f}"] if test else ["-", "-"]
        rows.append([model["file"], *costs, f"{measured['loss']:.3g}", f"{measured['drop']:.2f}", *on_test])
    return Section("Models along the front (measured; the budgets do not bind these)", rows)


def _methods(result: Result) -> Section:
    costs, source = list(result["costs"]), result["source"]
    rows = [["method", "loss", *(NAMES[key] for key in costs), "plans scored", "seconds", ""]]
    for method, trial in result["methods"].items() if len(result["methods"]) > 1 else ():
        if trial is None:
            rows.append([method, *["-"] * (len(costs) + 3), "no plan fits"])
            continue
        remark = "misses a budget" if not trial["fits"] else "kept" if method == result["method"] else ""
        figures = [f"{trial[source]['loss']:.5g}", *(cost_text(key, trial[source][key]) for key in costs)]
        rows.append([method, *figures, str(trial["evaluations"]), f"{trial['seconds']:.1f}", remark])
    return Section(f"Each method's best plan ({source}{'; loss on validation' * (source == 'measured')})", rows)


def _summary(result: Result) -> Section:
    rows = [["", "original", "result", "change or 95% interval", "budget", "source"]]
    for key, amount in result["costs"].items():
        before, budget = result["original"][key], result["budgets"].get(key)
        source = result["source"] + f", {result['threads']} thread(s)" * (
            key == "latency_ms" and bool(result["validation"])
        )
        limit = "" if budget is None else cost_text(key, budget)
        rows.append(
            [NAMES[key], cost_text(key, before), cost_text(key, amount), _change(key, before, amount), limit, source]
        )
    if not result["validation"]:
        rows.append(["loss", "", f"{result['predicted_loss']:.5g}", "", "", "predicted"])
    for split in ("validation", "test"):
        if quality := result[split]:
            limit = f"{result['max_drop']:g}" if split == "validation" and result["max_drop"] is not None else ""
            rows += _quality_rows(quality, limit, f"measured on {split}, {quality['samples']} samples")
    return Section("Original and result", rows)


def _quality_rows(quality: Result, limit: str, source: str) -> list[list[str]]:
    def row(name: str, before: str, key: str, form: str, budget: str = "") -> list[str]:
        value, low, high = (format(quality[key][part], form) for part in ("value", "low", "high"))
        return [name, before, value, f"{low} to {high}", budget, source]

    rows = []
    if quality["accuracy"]:
        rows.append(row("accuracy, %", f"{quality['original_accuracy']['value']:.2f}", "accuracy", ".2f"))
        rows.append(row("same top-1 answer, %", "", "agreement", ".2f"))
    rows.append(row(f"drop, {quality['drop_name'].replace('per cent', '%')}", "", "drop", ".2f", limit))
    return [*rows, row(quality["loss_name"], "", "loss", ".3g")]
