"""Writing the manual's tables and plots from the stored rows."""

import json
import re
from pathlib import Path
from typing import Any

from . import agent_learning, methods, placement, tuner
from .peers import table as peers
from .peers.cases import CASES
from .peers.plot import plot
from .steps import ROOT

ROWS = ROOT / "benchmarks" / "rows"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- measured: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def stored(folder: Path = ROWS) -> tuple[dict[str, Any], dict[str, Any]]:
    """Where the rows were measured, and the rows of each part."""
    parts = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}
    first, *others = (part["origin"] for part in parts.values())
    if any(other != first for other in others):
        raise SystemExit(f"The rows in {folder} are from several revisions or machines. Measure the other parts too.")
    return first, {name: part["rows"] for name, part in parts.items()}


def _origin_text(origin: dict[str, Any]) -> str:
    machine, versions = origin["machine"], origin["versions"]
    instructions = ", ".join(machine.get("int8_instructions", [])) or "none"
    return (
        f"The figures are from revision {origin['revision']}, on {machine['cores']} cores of an {machine['processor']} "
        f"(int8 instructions: {instructions}), with ONNX Runtime {versions['onnxruntime']}."
    )


def blocks() -> dict[str, str]:
    origin, rows = stored()
    models = {name: rows[name] for name in CASES}
    return {
        "origin": _origin_text(origin),
        **peers.blocks(models),
        **agent_learning.blocks(rows["agent"]),
        "methods": methods.block(rows["methods"]),
        "placement": placement.block(rows["placement"]),
        "tuner": tuner.block(rows["tuner"]),
    }


def filled(page: str, texts: dict[str, str]) -> str:
    return BLOCK.sub(lambda match: f"{match[1]}{texts[match[2]]}\n{match[3]}", page)


def write_manual() -> None:
    texts, rows = blocks(), stored()[1]
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8"), texts), encoding="utf-8")
    plot({name: rows[name] for name in CASES}, ROOT / "docs" / "peers.png")
    agent_learning.plot(rows["agent"], ROOT / "docs" / "learning.png")
