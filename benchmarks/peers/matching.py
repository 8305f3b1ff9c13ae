"""Which graphpress runs the peers call for, and which file each peer is compared with. Only validation chooses."""

import math

from .rows import Row

NOISE = 1.03  # of timing; also how far apart two costs may be and still share a run
MAX_BUDGET = 2  # graphpress takes no larger fraction


def costs(peer: Row) -> dict[str, float]:
    known = {name: getattr(peer, name) for name in ("size", "latency", "macs")}
    return {name: min(cost, MAX_BUDGET) for name, cost in known.items() if cost is not None}


def near(first: dict[str, float], second: dict[str, float]) -> bool:
    return first.keys() == second.keys() and all(1 / NOISE <= first[name] / second[name] <= NOISE for name in first)


def excess(run: Row, peer: Row) -> dict[str, float]:
    """The costs in which the run's file is above the peer's, as multiples of the peer's."""
    ratios = {name: (getattr(run, name) or math.inf) / getattr(peer, name) for name in costs(peer)}
    return {name: ratio for name, ratio in ratios.items() if ratio > (NOISE if name == "latency" else 1)}


def rival(peer: Row, rows: list[Row]) -> Row | None:
    """Of graphpress's files that are no larger and no slower than the peer's, the best on validation."""
    fitting = [run for run in rows if run.budgets and run.measured and not run.failure and not excess(run, peer)]
    return min(fitting, key=lambda run: run.validation_kl, default=None)


def attempt(peer: Row, rows: list[Row]) -> Row | None:
    """The run that was made for this peer, or for one that costs about the same."""
    return next((run for run in rows if peer.name in run.made_for), None)


def next_run(rows: list[Row]) -> tuple[list[str], dict[str, float]] | None:
    """The tightest peer that still needs a run, with those that cost about the same, and budgets that fit them all."""

    def waits(peer: Row) -> bool:
        best = rival(peer, rows)
        return not attempt(peer, rows) and not (best and best.validation_kl < peer.validation_kl)

    waiting = [row for row in rows if row.is_peer and row.measured and waits(row)]
    if not waiting:
        return None
    waiting.sort(key=lambda peer: peer.size * peer.latency)
    tightest = costs(waiting[0])
    # The same number of bytes and MACs means the same architecture, whatever the timing says.
    same = [
        peer
        for peer in waiting
        if near(costs(peer), tightest) or (peer.size, peer.macs) == (waiting[0].size, waiting[0].macs)
    ]
    return [peer.name for peer in same], {name: min(costs(peer)[name] for peer in same) for name in tightest}
