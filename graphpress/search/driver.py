"""The one loop that runs every search method: it counts evaluations, keeps the best plan and watches the time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphpress.envs.interface import Environment, Scores, Searcher
from graphpress.util.arrays import Array
from graphpress.util.clock import Clock

Listener = Callable[[int, dict[str, float]], None]  # evaluations so far, and scalars by tag
Recorder = Callable[[Array, Scores], None]  # each batch of plans


@dataclass(frozen=True)
class Found:
    plan: Array | None  # None if the method offered no allowed plan
    loss: float
    evaluations: int
    seconds: float
    fits: bool  # if not, no plan met the budgets, and this is the best of the others
    curve: list[tuple[int, float, float]]  # evaluations, seconds and loss at each better plan that fits


def run_search(
    searcher: Searcher,
    env: Environment,
    epochs: int,
    seconds: float = math.inf,
    listener: Listener | None = None,
    recorder: Recorder | None = None,
    clock: Clock | None = None,
) -> Found:
    """At least one batch is scored, however short the time. An interruption of `clock` ends the search."""
    start, evaluations = time.monotonic(), 0
    best, fits, least, best_scalars = None, False, math.inf, dict[str, float]()
    curve = []
    while evaluations < max(epochs, 1) and not (evaluations and time.monotonic() - start > seconds):
        plans = searcher.ask(most := max(epochs, 1) - evaluations)[:most]
        if not len(plans):
            break
        if (env.usage(plans) > 1 + 1e-9).any():
            raise RuntimeError(f"{type(searcher).__name__} offered a plan that breaks a budget")
        scores = env.score(plans)
        evaluations += len(plans)
        losses = np.nan_to_num(scores.loss, nan=math.inf, posinf=math.inf)
        fitting = np.broadcast_to(scores.fits, len(plans))
        row = int(np.lexsort([losses, ~fitting])[0])
        if best is None or (not fitting[row], losses[row]) < (not fits, least):
            best, fits, least = plans[row].copy(), bool(fitting[row]), float(losses[row])
            best_scalars = {"best/loss": least, "best/fits": float(fits)}
            best_scalars |= {f"best/{key}": float(x[row]) for key, x in scores.figures.items()}
            curve += [(evaluations, time.monotonic() - start, best_scalars["best/loss"])] * fits
        if recorder:
            recorder(plans, scores)
        diagnostics = searcher.tell(scores)
        if listener:
            batch = {
                "batch/loss": float(scores.figures.get("loss", scores.loss).mean()),
                "batch/reward": float(scores.reward.mean()),
                "batch/fits": float(fitting.mean()),
            }
            listener(evaluations, best_scalars | batch | (diagnostics or {}))
        if np.any(scores.optimal) or (clock and clock.interrupted):
            break
    return Found(best, least, evaluations, time.monotonic() - start, fits, curve)
