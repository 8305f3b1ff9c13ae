"""KL on test against size and against speed, a column of two panels for each model."""

from pathlib import Path

from .cases import CASES
from .table import Models, entries

# Okabe and Ito's colours, which colour-blind readers tell apart, by the first word of a tool's title.
COLOURS = {"graphpress": "#D55E00", "ORT": "#0072B2", "Olive": "#E69F00", "NNCF": "#009E73", "Torch-Pruning": "#CC79A7"}
MARKERS = {"graphpress": "o", "static": "s", "dynamic": "D", "4-bit": "v"}
AXES = {"smaller": "times smaller", "speed": "times faster"}


def plot(models: Models, path: Path) -> None:
    from matplotlib.figure import Figure

    figure, handles = Figure((2.1 * len(models), 5.2), layout="constrained"), {}
    panels = figure.subplots(2, len(models), sharey=True, squeeze=False)
    for (name, rows), column in zip(models.items(), panels.T, strict=True):
        _, ours, peers = entries(rows)
        column[0].set_title(CASES[name].title)
        for axes, field in zip(column, AXES, strict=True):
            for entry in (x for x in (ours, *peers) if not x.rows[0]["failure"]):
                title = entry.title.partition(",")[0]
                marker = next((MARKERS[word] for word in title.split() if word in MARKERS), "^")
                points = [x[field] for x in entry.rows], [x["kl"] for x in entry.rows]
                [handles[title]] = axes.semilogy(*points, marker, color=COLOURS[title.split()[0]], alpha=0.8)
            axes.set(xlabel=AXES[field], xlim=(0, 1.15 * axes.get_xlim()[1]))
            axes.grid(color="0.93")
            axes.spines[["top", "right"]].set_visible(False)
    figure.supylabel("KL on test. Lower and further right is better", fontsize="medium")
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(path, dpi=110)
