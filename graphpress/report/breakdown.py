"""Where size, time and loss go: the layers that take most, the widths, and the table of all layers."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from graphpress.graph.budgets import NAMES, cost_text
from graphpress.graph.graph import WIDTH
from graphpress.report.markup import Child, bar, section, table, tag
from graphpress.report.nodes import Styled
from graphpress.report.sections import Result, capitalised, counted, plotted_costs

LARGEST, LETTERS = 8, 28
MAX_UNFOLDED = 30  # rows


def breakdown_section(result: Result, nodes: list[Styled]) -> Element:
    panels = [_panel(result, nodes, key) for key in (*plotted_costs(result), "loss")]
    note = "All figures here are predicted from the profile, so they need not add up to measured totals. "
    note += "A pale bar is the layer before compression."
    layers = [node for node in nodes if node.layer["op"] != WIDTH]
    widths = [node for node in nodes if node.layer["op"] == WIDTH]
    tables = [
        _folded(
            f"{counted(len(widths), 'width')}: channels, positions or blocks that go together",
            _width_rows(widths),
            widths,
        ),
        _folded(f"{counted(len(layers), 'layer')}, in the model's order", _layer_rows(result, layers), layers),
    ]
    return section("layers", "Where it goes, by layer", note, tag("div.panels", *panels), *tables)


def _text(key: str, amount: float) -> str:
    return f"{amount:.2g}" if key == "loss" else cost_text(key, amount)


def _panel(result: Result, nodes: list[Styled], key: str) -> Element:
    amounts = [(node.layer["predicted"][key], node.layer["original"].get(key, 0), node) for node in nodes]
    ranked = sorted((item for item in amounts if item[0] > 0), key=lambda item: -item[0])
    outside = result["predicted_costs"].get(key, 0) - sum(after for after, _, _ in ranked) if key != "loss" else 0
    total, full = (
        sum(item[0] for item in ranked) + outside,
        max((max(item[:2]) for item in ranked[:LARGEST]), default=0),
    )

    def line(name: Child, amount: float, *more: Child) -> Element:
        return tag(
            "li", tag("span.label", name), tag("span.amount", f"{_text(key, amount)} · {amount / total:.0%}"), *more
        )

    lines = [
        line(
            tag("a", node.label(LETTERS), href=f"#{node.anchor}", title=node.layer["id"]),
            after,
            bar(after, before, full, node.colour),
        )
        for after, before, node in ranked[:LARGEST]
    ]
    if rest := ranked[LARGEST:]:
        lines.append(line(f"{len(rest)} more", sum(after for after, _, _ in rest)))
    if outside > 0.005 * total > 0:
        lines.append(line("outside the layers", outside))
    title = capitalised(NAMES.get(key) or result["loss_name"])
    return tag(
        "figure",
        tag("figcaption", title, tag("small", "predicted")),
        tag("ol.ranking", *lines) if lines else tag("p.note", "None."),
    )


def _folded(title: str, rows: list[list[Child]], nodes: list[Styled]) -> Element | None:
    if not nodes:
        return None
    content = table(rows, [node.anchor for node in nodes])
    return tag("details", tag("summary", title), content, open="" if len(nodes) <= MAX_UNFOLDED else None)


def _width_rows(widths: list[Styled]) -> list[list[Child]]:
    rows: list[list[Child]] = [["width", "setting", "units before", "kept", "predicted loss"]]
    for node in widths:
        layer = node.layer
        kept = tag("span.measure", bar(layer["keep"], 1, 1), f"{layer['keep']:.0%}")
        units = "".join(map(str, layer["shape"][:1]))
        rows.append([layer["id"], layer["setting"], units, kept, _text("loss", layer["predicted"]["loss"])])
    return rows


def _layer_rows(result: Result, layers: list[Styled]) -> list[list[Child]]:
    costs = list(result["costs"])
    rows: list[list[Child]] = [
        ["layer", "op", "setting", *(f"predicted {NAMES.get(key, key)}" for key in (*costs, "loss"))]
    ]
    for node in layers:
        before, after = node.layer["original"], node.layer["predicted"]
        moves = [
            tag("span.move", tag("small", f"{_text(key, before[key])} → "), _text(key, after[key])) for key in costs
        ]
        setting = tag(f"span.chip.{node.colour}", node.layer["setting"])
        rows.append([node.layer["id"], node.layer["op"], setting, *moves, _text("loss", after["loss"])])
    return rows
