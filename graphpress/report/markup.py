"""HTML and SVG as a tree. Strings become text only when the tree is written, so no name can turn into markup."""

from __future__ import annotations

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from graphpress.util.text import printable

Child = Element | str | None


def tag(name: str, /, *children: Child, **attributes: str | float | None) -> Element:
    """`name` may carry classes, as in "td.number". Underscores in an attribute's name become dashes."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(filter(None, classes))} if any(classes) else {})
    for key, value in attributes.items():
        if value is not None:
            element.set(key.replace("_", "-"), printable(value) if isinstance(value, str) else f"{round(value, 1):g}")
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element


def html_text(root: Element) -> str:
    return f"<!doctype html>\n{tostring(root, encoding='unicode', method='html')}\n"


def section(identity: str, title: str, note: str, *content: Child) -> Element:
    return tag("section", tag("h2", title), tag("p.note", note) if note else None, *content, id=identity)


def table(rows: Sequence[Sequence[Child]], ids: Sequence[str] = ()) -> Element:
    """The first row is the header, whose labels each cell repeats for narrow screens. Empty columns are left out."""
    used = [column for column in range(len(rows[0])) if any(row[column] not in ("", None) for row in rows[1:])]
    labels = {column: str(rows[0][column]) for column in used}
    lines = (
        tag("tr", *(tag("td", row[n], data_label=label) for n, label in labels.items()), id=ids[place] if ids else None)
        for place, row in enumerate(rows[1:])
    )
    header = tag("tr", *(tag("th", label, scope="col") for label in labels.values()))
    return tag("div.scroll", tag("table", tag("thead", header), tag("tbody", *lines)))


def bar(after: float, before: float, full: float, colour: str = "") -> Element:
    """`after` in front of a pale `before`, on a scale that ends at `full`."""
    lengths = (f"width:{100 * min(max(amount, 0) / (full or 1), 1):.1f}%" for amount in (before, after))
    return tag("span.bar", tag("i.before", style=next(lengths)), tag(f"i.after.{colour}", style=next(lengths)))


def legend(entries: Sequence[tuple[str, str]]) -> Element:
    """Each entry is the classes of a swatch, and its meaning."""
    return tag("ul.legend", *(tag("li", tag(f"i.swatch.{classes}"), meaning) for classes, meaning in entries))
