"""The results in Markdown: each peer against graphpress, then every file's figures."""

from .matching import attempt, excess, rival
from .rows import ORIGINAL, Row

COSTS = {"size": "size", "latency": "latency", "macs": "MACs"}
LEGEND = """\
Size and latency are fractions of the original's. KL is from the original's answers on test, in nats. Each peer is
compared with the graphpress file that has the least KL on validation among those that are no larger and, within 3%, no
slower; against Torch-Pruning it also has no more MACs. A cold run profiles the model, and a warm one reuses what it can
of the earlier runs' profiles."""


def verdict(peer: Row, rows: list[Row]) -> tuple[Row | None, str]:
    """The graphpress run that the peer is compared with, and how it does."""
    if not peer.measured:
        return None, "no file to compare with"
    best, run = rival(peer, rows), attempt(peer, rows)
    if best and best.test_kl < peer.test_kl:
        return best, "wins"
    if not (best or run):
        return None, "not run"
    over = excess(run, peer) if run and run.measured else {}
    reasons = [run and run.failure, *(f"{ratio:.2f} times the {COSTS[name]}" for name, ratio in over.items())]
    why = ", ".join(filter(None, reasons))
    return (run, f"**loses**: {why}") if why else (best, "**loses**")


def figures(row: Row | None) -> list[str]:
    return [f"{row.size:.3f}", f"{row.latency:.3f}", f"{row.test_kl:.4f}"] if row and row.measured else [""] * 3


def wall_time(row: Row | None) -> str:
    if row is None or row.name == ORIGINAL:
        return ""
    return f"{row.seconds:.0f} s" + ((", cold" if row.cold else ", warm") if row.budgets else "")


def markdown(head: list[str], alignment: str, lines: list[list[str]]) -> str:
    rule = "|" + "".join("---:|" if side == "r" else "---|" for side in alignment)
    first, *rest = (
        "| " + " | ".join(" ".join(cell.replace("|", "/").split()) for cell in line) + " |" for line in (head, *lines)
    )
    return "\n".join([first, rule, *rest])


def tables(models: dict[str, list[Row]]) -> str:
    verdicts, files = [], []
    for model, rows in models.items():
        for row in sorted(rows, key=lambda row: (row.name != ORIGINAL, not row.is_peer, row.title)):
            if row.is_peer:
                run, outcome = verdict(row, rows)
                verdicts.append(
                    [model, row.title, *figures(row), wall_time(row), *figures(run), wall_time(run), outcome]
                )
            top_1 = [f"{row.accuracy:.1f}", f"{row.agreement:.1f}"] if row.measured else ["", ""]
            notes = [*(f"--max-{name} {budget:.3f}" for name, budget in row.budgets.items()), row.note, row.failure]
            if row.name == ORIGINAL:
                notes.append("{} validation and {} test samples".format(*row.samples))
            elif row.is_peer and row.macs:
                notes.append(f"{row.macs:.3f} of the MACs")
            files.append([model, row.title, *figures(row), *top_1, wall_time(row), "; ".join(filter(None, notes))])
    sides = ["Size", "Latency", "KL", "Time", "graphpress: size", "Latency", "KL", "Time"]
    columns = ["Size", "Latency", "KL", "Top-1, %", "Same top-1, %", "Time"]
    parts = [
        markdown(["Model", "Peer", *sides, "graphpress"], "llrrrrrrrrl", verdicts),
        LEGEND,
        markdown(["Model", "Tool", *columns, "Notes"], "llrrrrrrl", files),
    ]
    return "\n\n".join(parts) + "\n"
