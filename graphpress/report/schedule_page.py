"""A placement's report.html, from its result.json: one file, with no script and nothing to fetch."""

from __future__ import annotations

import itertools
from html import escape

from graphpress.report.schedule_text import Result, device_text, method_rows, verdict

STYLE = """
:root { color-scheme: light dark; --critical: #d1342f; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; } h2 { font-size: 1.1rem; margin: 2rem 0 .25rem; }
.verdict, .warning { border-left: 4px solid #2a8f5b; padding: .5rem 1rem; background: #8881; }
.verdict { font-size: 1.15rem; } .warning { border-color: #d9822b; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .25rem 2rem .25rem 0; border-bottom: 1px solid #8884; white-space: nowrap; }
.slots th, .slots td { text-align: center; padding: .2rem .4rem; min-width: 2.4rem; border: 1px solid #8884; }
.slots .critical { outline: 2px solid var(--critical); outline-offset: -2px; font-weight: bold; }
.key { padding: .1rem .5rem; white-space: nowrap; }
svg text { fill: currentColor; font-size: 11px; text-anchor: middle; dominant-baseline: central; }
svg line { stroke: #8885; } svg .rule { stroke: #8883; } svg rect { stroke: #8888; }
svg .critical { stroke: var(--critical); stroke-width: 2; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #8881; padding: .75rem; }
"""
HUES = (210, 45, 140, 280, 180, 320, 80, 245)  # of flows; red is kept for the critical path
LEFT, TOP, LANE, GAP, WIDTH, LEAST_BAR = 56, 24, 17, 8, 1040, 28  # pixels
MOST_KEYS = 24


def schedule_page(result: Result) -> str:
    title, nodes = escape(f"graphpress: {result['input']}"), result["nodes"]
    flows = sorted({node["flow"] for node in nodes})[:MOST_KEYS]
    keys = " ".join(f'<span class="key" style="background: {_colour(flow)}">flow {flow}</span>' for flow in flows)
    facts = {"commit": result["commit"], **result["versions"], **result["machine"]}
    body = [
        f"<h1>{title}</h1>",
        f'<p class="verdict">{escape(verdict(result))}</p>',
        *(f'<p class="warning">{escape(warning)}</p>' for warning in result["warnings"]),
        f"<p>{device_text(result)}. Numbers are nodes, and the critical path is outlined in red.</p><p>{keys}</p>",
        f'<h2>Tiles and spokes</h2><div class="scroll">{_slots(result)}</div>',
        "<h2>Schedule</h2><p>A bar runs from a node's start to its result, in cycles. A line is a transfer.</p>",
        f'<div class="scroll">{_timeline(result)}</div>',
        f"<h2>Critical path</h2>{_table(_path_rows(result))}",
        f"<h2>Methods</h2>{_table(method_rows(result))}",
        f"<h2>The run</h2><pre>{escape(result['command'])}</pre>",
        f"<p>{escape(', '.join(f'{name} {value}' for name, value in facts.items() if value))}</p>",
    ]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    return "\n".join([f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>', *body, "</html>\n"])


def _colour(flow: int) -> str:
    return f"hsl({HUES[flow % len(HUES)]} 70% 55% / .4)"


def _tooltip(number: int, node: Result) -> str:
    place = f"node {number} of flow {node['flow']}: tile {node['tile']}, spoke {node['spoke']}"
    return escape(", ".join([place, f"cycles {node['start']} to {node['ready']}", *node["variables"]]))


def _slots(result: Result) -> str:
    tiles, spokes = range(result["device"]["tiles"]), range(result["device"]["spokes"])
    cells = {}
    for number, node in enumerate(result["nodes"]):
        critical = ' class="critical"' * (number in result["critical_path"])
        looks = f'{critical} style="background: {_colour(node["flow"])}" title="{_tooltip(number, node)}"'
        cells[node["tile"], node["spoke"]] = f"<td{looks}>{number}</td>"
    rows = ["<th>tile</th>" + "".join(f"<th>{tile}</th>" for tile in tiles)]
    for spoke in spokes:
        rows.append(f"<th>spoke {spoke}</th>" + "".join(cells.get((tile, spoke), "<td></td>") for tile in tiles))
    return '<table class="slots">' + "\n".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _timeline(result: Result) -> str:
    """A band per tile in use. Nodes of a tile overlap in its pipeline, so a band has as many lanes as that needs."""
    nodes, path, depth = result["nodes"], result["critical_path"], result["device"]["depth"]
    scale = max((WIDTH - LEFT) / result["cycles"], LEAST_BAR / depth)  # pixels per cycle
    right, bottom = LEFT + scale * result["cycles"], TOP
    middles: dict[int, float] = {}
    parts = []
    by_tile = sorted(range(len(nodes)), key=lambda number: (nodes[number]["tile"], nodes[number]["start"]))
    for tile, numbers in itertools.groupby(by_tile, lambda number: nodes[number]["tile"]):
        ends: dict[int, int] = {}  # by lane
        for number in numbers:
            lane = next((lane for lane, end in ends.items() if end <= nodes[number]["start"]), len(ends))
            ends[lane], middles[number] = nodes[number]["ready"], bottom + GAP / 2 + LANE * (lane + 0.5)
        top, bottom = bottom, bottom + GAP + LANE * len(ends)
        parts.append(f'<text x="{LEFT / 2}" y="{(top + bottom) / 2}">tile {tile}</text>')
        parts.append(f'<line class="rule" x1="0" x2="{right:.0f}" y1="{bottom}" y2="{bottom}"/>')
    for cycle in range(0, result["cycles"] + 1, int(LEAST_BAR / scale) + 1):
        x = f"{LEFT + scale * cycle:.1f}"
        parts.append(f'<text x="{x}" y="{TOP / 2}">{cycle}</text>')
        parts.append(f'<line class="rule" x1="{x}" x2="{x}" y1="{TOP}" y2="{bottom}"/>')
    critical_edges = set(itertools.pairwise(path))
    for number, node in enumerate(nodes):
        left, middle = LEFT + scale * node["start"], middles[number]
        for producer in node["producers"]:
            critical = ' class="critical"' * ((producer, number) in critical_edges)
            source = f'x1="{LEFT + scale * nodes[producer]["ready"]:.1f}" y1="{middles[producer]}"'
            parts.append(f'<line{critical} {source} x2="{left:.1f}" y2="{middle}"/>')
        box = f'x="{left:.1f}" y="{middle - LANE / 2 + 1}" width="{scale * depth:.1f}" height="{LANE - 2}" rx="3"'
        critical = ' class="critical"' * (number in path)
        parts.append(
            f'<g><title>{_tooltip(number, node)}</title><rect{critical} {box} style="fill: {_colour(node["flow"])}"/>'
            f'<text x="{left + scale * depth / 2:.1f}" y="{middle}">{number}</text></g>'
        )
    size = f'width="{right + LEAST_BAR:.0f}" height="{bottom + 1}"'
    return "\n".join([f'<svg {size} role="img" aria-label="The nodes of each tile over time">', *parts, "</svg>"])


def _path_rows(result: Result) -> list[list[str]]:
    rows, ready = [["node", "tile", "spoke", "delay", "start", "ready", "variables"]], 0
    for number in result["critical_path"]:
        node = result["nodes"][number]
        figures = number, node["tile"], node["spoke"], node["start"] - ready, node["start"], node["ready"]
        rows.append([*map(str, figures), ", ".join(node["variables"])])
        ready = node["ready"]
    return rows


def _table(rows: list[list[str]]) -> str:
    def line(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    lines = "\n".join([line("th", rows[0]), *(line("td", row) for row in rows[1:])])
    return f'<div class="scroll"><table>\n{lines}\n</table></div>'
