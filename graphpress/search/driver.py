"""The one loop that runs every search method: it counts evaluations, keeps the best plan and watches the time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphpress.envs.interface import Environment, Searcher
from graphpress.util.arrays import Array

Listener = Callable[[int, dict[str, float]], None]  # evaluations so far, and scalars by tag


@dataclass(frozen=True)
class Found:
    plan: Array | None  # None if the method offered no allowed plan
    loss: float
    evaluations: int
    seconds: float


def run_search(
    searcher: Searcher, env: Environment, epochs: int, seconds: float = math.inf, listener: Listener | None = None
) -> Found:
    """At least one batch is scored, however short the time."""
    start, evaluations = time.monotonic(), 0
    best, least, best_scalars = None, math.inf, dict[str, float]()
    while evaluations < max(epochs, 1) and not (evaluations and time.monotonic() - start > seconds):
        plans = searcher.ask(max(epochs, 1) - evaluations)
        if not len(plans):
            break
        if (env.usage(plans) > 1 + 1e-9).any():
            raise RuntimeError(f"{type(searcher).__name__} offered a plan that breaks a budget")
        scores = env.score(plans)
        evaluations += len(plans)
        losses = np.nan_to_num(scores.loss, nan=math.inf, posinf=math.inf)
        if best is None or losses.min() < least:
            row = int(losses.argmin())
            best, least = plans[row].copy(), float(losses[row])
            best_scalars = {"best/loss": least} | {f"best/{key}": float(x[row]) for key, x in scores.costs.items()}
        diagnostics = searcher.tell(scores)
        if listener:
            batch = {"batch/loss": float(scores.loss.mean()), "batch/reward": float(scores.reward.mean())}
            listener(evaluations, best_scalars | batch | diagnostics)
    return Found(best, least, evaluations, time.monotonic() - start)
