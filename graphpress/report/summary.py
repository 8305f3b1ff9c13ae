"""The closing text of a run."""

from __future__ import annotations

from graphpress.report.sections import Result, sections, verdict
from graphpress.util.text import aligned, printable

MAX_ROWS = 120
MAX_NAME = 56


def summary_text(result: Result) -> str:
    parts = []
    for section in sections(result):
        rows = [[_tail(name), *rest] for name, *rest in section.rows[:MAX_ROWS]]
        more = f"\n... and {len(section.rows) - MAX_ROWS} more in report.html" if len(section.rows) > MAX_ROWS else ""
        parts.append(f"{section.title}\n{aligned(rows)}{more}")
    closing = [f"Warning: {warning}" for warning in result["warnings"]]
    if not result["miss"]:
        product = "model.onnx" if result["validation"] else "plan.json"
        closing += [
            verdict(result),
            f"Wrote {product} and report.html to {result['folder']} in {result['seconds']['total']:.0f} s.",
        ]
    return printable("\n" + "\n\n".join([*parts, "\n".join(closing)]).rstrip())


def _tail(name: str) -> str:
    """Exporters' names differ at their ends."""
    return name if len(name) <= MAX_NAME else "..." + name[3 - MAX_NAME :]
