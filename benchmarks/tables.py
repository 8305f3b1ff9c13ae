"""Tables in Markdown."""

from collections.abc import Callable, Sequence
from statistics import median


def table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> str:
    """The first row is the head. The columns that are not in `left` hold numbers."""
    rule = ["---" if column in left else "---:" for column in range(len(rows[0]))]
    lines = ([" ".join(cell.replace("|", "/").split()) for cell in row] for row in (rows[0], rule, *rows[1:]))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def with_range(values: Sequence[float], written: Callable[[float], str]) -> str:
    """The median, and the range where it shows."""
    low, middle, high = map(written, (min(values), median(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"
