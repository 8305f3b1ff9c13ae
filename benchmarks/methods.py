"""Every search method on the shipped graphs of three real networks, through `graphpress compare`."""

from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from .steps import ROOT, all_kept, csv_of_command
from .tables import table, with_range

GRAPHS = {"resnet50": "ResNet-50", "distilbert": "DistilBERT", "resnet18": "ResNet-18"}
FLAGS = ["--method", "all", "--seeds", "3", "--epochs", "500", "--max-size", "0.125", "--max-latency", "0.7"]
Rows = dict[str, dict[str, list[float]]]  # by graph and method, each seed's per cent above the optimum


def compared(graph: str, out: Path) -> dict[str, list[float]]:
    words = ["compare", "--input", ROOT / "input_graphs" / f"{graph}.json", *FLAGS, "--quiet"]
    gaps: dict[str, list[float]] = {}
    for row in csv_of_command(words, out, "comparison.csv"):
        gaps.setdefault(row["method"], []).append(round(100 * float(row["gap"]), 3))
    return gaps


def measure(folder: Path) -> Any:
    return all_kept(folder, {graph: partial(compared, graph, folder / graph) for graph in GRAPHS})


def block(rows: Rows) -> str:
    def written(gap: float) -> str:
        return f"{max(gap, 0):.2f}" if gap < 10 else f"{gap:.0f}"

    ranked = sorted(rows["resnet18"], key=lambda method: sum(median(gaps[method]) for gaps in rows.values()))
    lines = [[f"`{method}`", *(with_range(rows[graph][method], written) for graph in GRAPHS)] for method in ranked]
    return table([["Method", *GRAPHS.values()], *lines])
