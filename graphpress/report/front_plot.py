"""Loss against size and against latency, for the models along the front, as inline SVG."""

from __future__ import annotations

import math
from collections.abc import Callable
from html import escape

from graphpress.graph.budgets import NAMES, cost_text
from graphpress.report.sections import Result

WIDTH, HEIGHT = 480, 300
LEFT, RIGHT, TOP, BOTTOM = 70, 445, 25, 250


def front_plot(result: Result) -> str:
    if not result["front"]:
        return ""
    points = [model["measured"] for model in result["front"]]
    loss = f"{result['validation']['loss_name']} on validation"
    return "<h2>The front</h2>" + "".join(_panel(points, cost, loss) for cost in ("bytes", "latency_ms"))


def _axis(values: list[float], start: float, end: float) -> tuple[Callable[[float], float], list[float]]:
    """A logarithmic scale, and its ticks."""
    logs = [math.log(max(value, 1e-12)) for value in values]
    margin = max(0.08 * (max(logs) - min(logs)), 0.05)
    low, span = min(logs) - margin, max(logs) - min(logs) + 2 * margin
    ticks = [float(f"{math.exp(low + span * share):.3g}") for share in (0.05, 0.35, 0.65, 0.95)]
    return lambda value: start + (end - start) * (math.log(max(value, 1e-12)) - low) / span, ticks


def _panel(points: list[Result], cost: str, loss: str) -> str:
    x, x_ticks = _axis([point[cost] for point in points], LEFT, RIGHT)
    y, y_ticks = _axis([point["loss"] for point in points], BOTTOM, TOP)

    def text(left: float, top: float, content: str, anchor: str = "middle") -> str:
        return f'<text x="{left:.0f}" y="{top:.0f}" text-anchor="{anchor}">{escape(content)}</text>'

    parts = [text(LEFT, 14, loss, "start"), text((LEFT + RIGHT) / 2, HEIGHT - 8, NAMES[cost])]
    parts += [text(x(tick), BOTTOM + 18, cost_text(cost, tick)) for tick in x_ticks]
    parts += [text(LEFT - 6, y(tick) + 4, f"{tick:g}", "end") for tick in y_ticks]
    grid = [f"M{x(t):.0f} {TOP}V{BOTTOM}" for t in x_ticks] + [f"M{LEFT} {y(t):.0f}H{RIGHT}" for t in y_ticks]
    parts.append(f'<path d="{" ".join(grid)}" stroke="#8884"/>')
    for number, point in enumerate(points, 1):
        left, top = x(point[cost]), y(point["loss"])
        parts += [
            f'<circle cx="{left:.0f}" cy="{top:.0f}" r="5" fill="#2a8f5b"/>',
            text(left + 12, top - 4, str(number)),
        ]
    size = f'width="{WIDTH}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    return f'<svg {size} role="img" aria-label="loss against {NAMES[cost]}">{"".join(parts)}</svg>'
