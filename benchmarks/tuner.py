"""The tuner's reference policies on every shipped scenario, through `graphpress tune evaluate`."""

import csv
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from .steps import ROOT, all_kept
from .tables import table

POLICIES = ("exact", "ppo", "heuristic", "uniform", "random")
TIERS = ("easy", "medium", "hard")


def played(policy: str, out: Path) -> list[dict[str, Any]]:
    shutil.rmtree(out, ignore_errors=True)
    words = ["tune", "evaluate", "--policy", policy, "--out", out]
    subprocess.run([sys.executable, "-m", "graphpress", *words], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    with (out / "metrics.csv").open(encoding="utf-8-sig") as file:
        return [
            {"graph": x["model_id"], "tier": x["difficulty"], "passed": x["passed"] == "True"}
            | {"reward": round(float(x["reward"]), 4)}
            for x in csv.DictReader(file)
        ]


def measure(folder: Path) -> Any:
    return all_kept(folder, {policy: partial(played, policy, folder / policy) for policy in POLICIES})


def block(rows: dict[str, list[dict[str, Any]]]) -> str:
    def cell(policy: str, tier: str) -> str:
        episodes = [x for x in rows[policy] if x["tier"] == tier]
        passed = sum(x["passed"] for x in episodes)
        return f"{fmean(x['reward'] for x in episodes):.3f} ({passed} of {len(episodes)})"

    return table([["Policy", *TIERS], *([f"`{x}`", *(cell(x, tier) for tier in TIERS)] for x in POLICIES)])
