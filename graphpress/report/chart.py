"""Axes for a small chart in inline SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from xml.etree.ElementTree import Element

from graphpress.report.markup import Child, tag

WIDTH, HEIGHT = 380, 250
LEFT, RIGHT, TOP, BOTTOM = 52, 362, 10, 208
MAX_TICKS = 5


class Axis:
    """Logarithmic where the values are positive and span more than a factor of four; else linear."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self._log = max(values) > 4 * min(values) > 0
        low, high = self._scaled(min(values)), self._scaled(max(values))
        margin = max(0.07 * (high - low), 0.01 * abs(high) * (not self._log), 1e-30) if high or low else 1.0
        self._low, self._high, self._start, self._end = low - margin, high + margin, start, end
        self.ticks = [tick for tick in self._ticks() if tick >= 0 or min(values) < 0]

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self._log else value

    def __call__(self, value: float) -> float:
        share = (self._scaled(value) - self._low) / (self._high - self._low)
        return round(self._start + share * (self._end - self._start), 1)

    def _ticks(self) -> list[float]:
        low, high = self._low, self._high
        if not self._log:
            unit = 10.0 ** math.floor(math.log10((high - low) / MAX_TICKS))
            step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) <= MAX_TICKS)
            return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
        for digits in ((1, 2, 5), (1, 3), (1,)):
            powers = range(max(math.floor(low), -300), min(math.ceil(high), 300))
            ticks = [n * 10.0**power for power in powers for n in digits if low <= math.log10(n) + power <= high]
            if len(ticks) <= MAX_TICKS:
                break
        return ticks[:: len(ticks) // (MAX_TICKS + 1) + 1]


class Chart:
    def __init__(self, points: Sequence[tuple[float, float]]) -> None:
        """The axes cover these points."""
        self.x, self.y = Axis([x for x, _ in points], LEFT, RIGHT), Axis([y for _, y in points], BOTTOM, TOP)

    def line(self, points: Iterable[tuple[float, float]]) -> str:
        return "M" + "L".join(f"{self.x(x)} {self.y(y)}" for x, y in points)

    def diamond(self, x: float, y: float, radius: int) -> str:
        return f"M{self.x(x) - radius} {self.y(y)}l{radius} {radius} {radius} {-radius} {-radius} {-radius}z"

    def figure(
        self, title: str, source: str, x_label: str, x_text: Callable[[float], str], marks: Iterable[Child]
    ) -> Element:
        """`title` names the vertical axis."""
        grid = [f"M{self.x(t)} {TOP}V{BOTTOM}" for t in self.x.ticks] + [
            f"M{LEFT} {self.y(t)}H{RIGHT}" for t in self.y.ticks
        ]
        picture = tag(
            "svg.chart",
            tag("path.grid", d="".join(grid)),
            *(tag("text", x_text(tick), x=self.x(tick), y=BOTTOM + 16) for tick in self.x.ticks),
            *(tag("text.end", f"{tick:.4g}", x=LEFT - 6, y=self.y(tick) + 4) for tick in self.y.ticks),
            tag("text", x_label, x=(LEFT + RIGHT) / 2, y=HEIGHT - 6),
            *marks,
            viewBox=f"0 0 {WIDTH} {HEIGHT}",
            role="img",
            aria_label=f"{title} against {x_label}",
        )
        return tag("figure", tag("figcaption", title, tag("small", source)), picture)
