"""The closing text of a placement, from its result.json."""

from __future__ import annotations

from typing import Any

from graphpress.util.text import aligned

Result = dict[str, Any]


def verdict(result: Result) -> str:
    proof = "That is optimal" if result["optimal"] else f"No placement takes fewer than {result['lower_bound']}"
    count = len(result["nodes"])
    return (
        f"{result['cycles']} cycles for {count} instruction{'s' * (count > 1)}, found by {result['method']}. {proof}."
    )


def device_text(result: Result) -> str:
    device = result["device"]
    notes = {
        "no sibling rule": not device["sibling_rule"],
        "no tile memory rule": not device["memory_rule"],
        "no sync flow rule": not device["flow_rule"],
        "pass timing": device["pass_timing"] or not device["cross_connections"],
        "no cross connections": not device["cross_connections"],
    }
    size = f"{device['tiles']} x {device['spokes']} tiles and spokes, pipeline depth {device['depth']}"
    return ", ".join([size, *filter(notes.get, notes)])


def method_rows(result: Result) -> list[list[str]]:
    rows = [
        [method, str(row["cycles"] or "none found"), str(row["evaluations"]), f"{row['seconds']:.1f}"]
        for method, row in result["methods"].items()
    ]
    return [["method", "cycles", "plans scored", "seconds"], *rows]


def schedule_text(result: Result) -> str:
    lines = [
        f"\n{aligned(method_rows(result))}\n",
        f"{result['input']}: {verdict(result)}",
        f"Device: {device_text(result)}.",
        f"Critical path: nodes {' -> '.join(map(str, result['critical_path']))}.",
        *(f"Warning: {text}" for text in result["warnings"]),
        f"Wrote mapping.json and report.html to {result['folder']}.",
    ]
    return "\n".join(lines)
