"""The peers' rows as the manual's tables."""

import textwrap
from dataclasses import dataclass
from statistics import median

from ..tables import table, with_range
from .cases import CASES
from .contest import GRAPHPRESS, ORIGINAL, Row
from .recipes import RECIPES

NOISE = 1.03  # of a timing
Models = dict[str, dict[str, Row]]  # by case and tool


@dataclass(frozen=True)
class Entry:
    """One line of a table: the seeds of graphpress, or a peer."""

    title: str
    rows: list[Row]

    def middle(self, field: str) -> float:
        return median(row[field] for row in self.rows)

    def cell(self, field: str, form: str, unit: float = 1.0, ranged: bool = True) -> str:
        if field not in self.rows[0]:
            return ""
        values = [row[field] / unit for row in self.rows]
        return with_range(values if ranged else [median(values)], f"{{:{form}}}".format)


def entries(rows: dict[str, Row]) -> tuple[Entry, Entry, list[Entry]]:
    """The original, graphpress and the peers. Peers whose files give the very same answers count as one."""
    full = rows[ORIGINAL]["bytes"]
    rows = {tool: row | ({} if row["failure"] else {"smaller": full / row["bytes"]}) for tool, row in rows.items()}
    alike: dict[str, list[str]] = {}
    for tool in (tool for tool in rows if tool in RECIPES):
        alike.setdefault(rows[tool].get("answers", tool), []).append(tool)
    peers = []
    for tools in alike.values():
        quickest = min((rows[tool] for tool in tools), key=lambda row: row["seconds"])
        peers.append(Entry(", ".join(RECIPES[tool].title for tool in tools), [quickest]))
    ours = Entry(GRAPHPRESS, [row for tool, row in rows.items() if tool.startswith(GRAPHPRESS)])
    return Entry(ORIGINAL, [rows[ORIGINAL]]), ours, peers


def losses(ours: Entry, peer: Entry) -> list[str]:
    """The figures of the file in which the peer is ahead of graphpress's median."""
    ahead = {
        "size": peer.middle("smaller") > ours.middle("smaller"),
        "speed": peer.middle("speed") > NOISE * ours.middle("speed"),
        "KL": peer.middle("kl") < ours.middle("kl"),
    }
    return [name for name, is_ahead in ahead.items() if is_ahead]


def _figures(entry: Entry) -> list[str]:
    forms = {"smaller": ".1f", "speed": ".2f", "kl": ".3f", "figure": ".1f", "seconds": ".0f"}
    return [entry.cell(field, form) for field, form in forms.items()]


def _model_block(name: str, rows: dict[str, Row]) -> str:
    case, (original, ours, peers) = CASES[name], entries(rows)
    figure = f"{case.task.figure.capitalize()}, %"
    lines = [["File", "Times smaller", "Times faster", "KL", figure, "Run, s", "Ahead of graphpress in"]]
    lines += [[x.title, *_figures(x), ""] for x in (original, ours)]
    for peer in peers:
        failure = peer.rows[0]["failure"]
        lines.append([peer.title, *_figures(peer), f"failed: {failure}" if failure else ", ".join(losses(ours, peer))])
    samples = "{} samples to calibrate, {} to validate and {:,} to test.".format(*case.counts)
    size = f"The original has {original.cell('bytes', '.3g', 1e6)} MB."
    return f"```sh\n{' '.join(case.command)}\n```\n\n{samples} {size}\n\n{table(lines, (0, 6))}"


def _example(rows: dict[str, Row]) -> str:
    """Of the first model, with the first seed."""
    verdict, *tables = rows[f"{GRAPHPRESS}-0"]["closing"]
    command = " ".join(next(iter(CASES.values())).command)
    return "\n".join(["```console", f"$ {command}", "...", textwrap.fill(verdict, 100), "...", *tables, "```"])


def _headline(models: Models) -> str:
    """The models that have several seeds, as medians."""
    lines = [["Model", "File", "Times smaller", "Times faster", "KL", "Accuracy lost, points", "Run, s"]]
    for name in (name for name in models if CASES[name].seeds > 1):
        original, ours, peers = entries(models[name])
        for first, title, x in ((CASES[name].title, "ONNX Runtime's INT8", peers[0]), ("", GRAPHPRESS, ours)):
            lost = original.middle("figure") - x.middle("figure")
            figures = f"{x.middle('smaller'):.1f}", f"{x.middle('speed'):.2f}", f"{x.middle('kl'):.3f}", f"{lost:.1f}"
            lines.append([first, title, *figures, f"{x.middle('seconds'):.0f}"])
    return table(lines, (0, 1))


def _score(models: Models) -> str:
    pairs = [(ours, x) for _, ours, peers in map(entries, models.values()) for x in peers if not x.rows[0]["failure"]]
    lost = [losses(*pair) for pair in pairs]
    wins = {name: sum(name not in some for some in lost) for name in ("size", "speed", "KL")}
    slower = sum(ours.middle("seconds") > peer.middle("seconds") for ours, peer in pairs)
    return (
        f"Against {len(pairs)} distinct files of other tools, on {len(models)} models, graphpress's file is smaller "
        f"than {wins['size']}, has a lower KL than {wins['KL']}, and is at least as fast as {wins['speed']}. "
        f"It does all three against {lost.count([])}. Its run takes longer than {slower} of theirs."
    )


def _openvino(models: Models) -> str:
    lines = [["Model", "File", "On ONNX Runtime", "On OpenVINO"]]
    for name, rows in models.items():
        original, ours, peers = entries(rows)
        for x in (x for x in (original, *peers, ours) if "openvino_speed" in x.rows[0]):
            lines.append([CASES[name].title, x.title, x.cell("speed", ".2f"), x.cell("openvino_speed", ".2f")])
    return table(lines, (0, 1))


def _loading(models: Models) -> str:
    titles = (ORIGINAL, "INT8", GRAPHPRESS)
    lines = [["Model", *(f"Seconds, {title}" for title in titles), *(f"Peak MB, {title}" for title in titles)]]
    for name, rows in models.items():
        original, ours, peers = entries(rows)
        files = original, peers[0], ours
        seconds = [x.cell("load_s", ".2f", ranged=False) for x in files]
        lines.append([CASES[name].title, *seconds, *(x.cell("load_peak_bytes", ".0f", 1e6, False) for x in files)])
    return table(lines)


def blocks(models: Models) -> dict[str, str]:
    whole = {"headline": _headline, "score": _score, "openvino": _openvino, "loading": _loading}
    texts = {name: write(models) for name, write in whole.items()} | {x: _model_block(x, models[x]) for x in models}
    return texts | {"example": _example(next(iter(models.values())))}
