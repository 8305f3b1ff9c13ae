"""KL on test against size and against latency, a row of two panels for each model."""

import math
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.path import Path as Line
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

from .rows import GRAPHPRESS, ORIGINAL, Row
from .table import wall_time

# Okabe and Ito's colours, which colour-blind readers tell apart, by the first word of a row's name.
STYLES = {GRAPHPRESS: ("#D55E00", "o"), "ort": ("#0072B2", "s"), "nncf": ("#009E73", "^"), "torch": ("#CC79A7", "D")}
MIN_KL = 1e-6  # a logarithmic axis has no zero
DPI = 150


def style(row: Row) -> tuple[str, str]:
    return STYLES[row.name.partition("-")[0]]


def position(row: Row, cost: str) -> tuple[float, float]:
    return getattr(row, cost), max(row.test_kl, MIN_KL)


def draw_points(axes: Axes, model: str, rows: list[Row], cost: str) -> None:
    for row in rows:
        colour, marker = style(row)
        face = "white" if row.failure else colour
        axes.plot(*position(row, cost), marker, color=colour, markerfacecolor=face, markersize=7, zorder=3)
    axes.set(xscale="log", yscale="log", xlabel=f"{cost}, as a fraction of the original's", ylabel="KL on test, nats")
    axes.set_title(model, loc="left", fontweight="bold")
    axes.margins(0.3, 0.2)
    low, high = axes.get_xlim()
    widening = max(3 * low / high, 1) ** 0.5  # a narrower axis would make noise look like a difference
    axes.set_xlim(low / widening, high * widening)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        marks = (1,) if high > 300 * low else (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 5, 7)
        axis.set_major_locator(LogLocator(subs=marks))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.grid(color="0.93")
    axes.spines[["top", "right"]].set_visible(False)


def draw_labels(axes: Axes, rows: list[Row], cost: str) -> None:
    """Each label takes the nearest place that is free, and a line joins it to its point. Lengths are in pixels."""
    points = [axes.transData.transform(position(row, cost)) for row in rows]
    taken = [Bbox([point - 10, point + 10]) for point in points]
    leaders: list[list[tuple[float, float]]] = []
    for row, (x, y) in zip(rows, points, strict=True):
        words = f"{GRAPHPRESS if row.budgets else row.title}, {wall_time(row)}" + (", over budget" * bool(row.failure))
        text = axes.text(0, 0, words, color=style(row)[0], fontsize=9, ha="left", va="bottom", in_layout=False)
        width, height = text.get_window_extent().size
        places = []
        for radius in range(16, 300, 12):
            for step in range(24):
                dx, dy = math.cos(step * math.pi / 12), math.sin(step * math.pi / 12)
                end = x + radius * dx, y + radius * dy
                left = end[0] - (0 if dx > 0.1 else width if dx < -0.1 else width / 2)
                bottom = end[1] - (height / 2 if abs(dx) > 0.1 else 0 if dy > 0 else height)
                box, leader = Bbox.from_bounds(left, bottom, width, height), [(x, y), end]
                outside = not all(axes.bbox.contains(*corner) for corner in box.padded(3).corners())
                overlaps = box.padded(2).count_overlaps(taken)
                crossings = sum(crosses(line, box) for line in leaders)
                crossings += sum(crosses(leader, other) for other in taken[len(points) :])
                places.append((outside + overlaps, radius + 100 * crossings + 8 * abs(dy), box, leader))
        *_, box, leader = min(places, key=lambda place: place[:2])
        to_data = axes.transData.inverted().transform
        text.set_position(to_data(box.p0))
        axes.plot(*to_data(leader).T, color=style(row)[0], linewidth=0.6, scalex=False, scaley=False)
        taken.append(box)
        leaders.append(leader)


def crosses(line: list[tuple[float, float]], box: Bbox) -> bool:
    return Line(line).intersects_bbox(box, filled=False)


def plot(models: dict[str, list[Row]], path: Path) -> None:
    shown = {model: [row for row in rows if row.measured and row.name != ORIGINAL] for model, rows in models.items()}
    shown = {model: rows for model, rows in shown.items() if rows}
    if not shown:
        return
    figure = Figure((11, 3.5 * len(shown)), DPI, facecolor="white", layout="constrained")
    canvas = FigureCanvasAgg(figure)
    panels = []
    for (model, rows), pair in zip(shown.items(), figure.subplots(len(shown), 2, squeeze=False), strict=True):
        for axes, cost in zip(pair, ("size", "latency"), strict=True):
            draw_points(axes, model, rows, cost)
            panels.append((axes, rows, cost))
    figure.suptitle("Lower and further left is better. Labels give each tool's wall time.", fontsize=11)
    canvas.draw()
    figure.set_layout_engine("none")  # labels are placed by pixel, so nothing may move now
    for panel in panels:
        draw_labels(*panel)
    figure.savefig(path, dpi=DPI)
