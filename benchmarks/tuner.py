"""The tuner's reference policies on every shipped scenario, through `graphpress tune evaluate`."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from .steps import all_kept, csv_of_command
from .tables import table

POLICIES = ("exact", "ppo", "heuristic", "uniform", "random")
TIERS = ("easy", "medium", "hard")


def played(policy: str, out: Path) -> list[dict[str, Any]]:
    return [
        {
            "graph": row["model_id"],
            "tier": row["difficulty"],
            "passed": row["passed"] == "True",
            "reward": round(float(row["reward"]), 4),
        }
        for row in csv_of_command(["tune", "evaluate", "--policy", policy], out, "metrics.csv")
    ]


def measure(folder: Path) -> Any:
    return all_kept(folder, {policy: partial(played, policy, folder / policy) for policy in POLICIES})


def block(rows: dict[str, list[dict[str, Any]]]) -> str:
    def cell(policy: str, tier: str) -> str:
        episodes = [x for x in rows[policy] if x["tier"] == tier]
        passed = sum(x["passed"] for x in episodes)
        return f"{fmean(x['reward'] for x in episodes):.3f} ({passed} of {len(episodes)})"

    return table([["Policy", *TIERS], *([f"`{x}`", *(cell(x, tier) for tier in TIERS)] for x in POLICIES)])
