"""The methods of placement on the shipped programs: at equal numbers of plans, and the solver at equal time."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from graphpress.envs.placement import PlacementEnv
from graphpress.models.config import PPOConfig
from graphpress.placement.device import Device
from graphpress.placement.ir_file import read_program
from graphpress.placement.mapping import mapping_document, replay
from graphpress.placement.rules import Rules
from graphpress.search.driver import run_search
from graphpress.search.methods import find_method
from graphpress.search.options import SearchConfig, for_placement

from .steps import ROOT, all_kept
from .tables import table, with_range

AGENT = PPOConfig.nnmode  # what `graphpress train` runs
METHODS = (AGENT, "simple_ff", "exact", "sa", "cma", "greedy", "random")
PROGRAMS = ("vector_add", "distance", "fir_filter", "matrix_product", "fft_stages")
PLANS, SEEDS = 1000, 3


def search(method: str, env: PlacementEnv, config: SearchConfig) -> dict[str, Any]:
    """The cycles are the checker's, and None without a placement."""
    searcher, start = find_method(method)(env, config), time.process_time()
    found = run_search(searcher, env, config.epochs)
    outcome = {"cycles": None, "cpu_s": round(time.process_time() - start, 2)}
    if found.fits:
        outcome["cycles"] = replay(env.program, env.device, mapping_document(env.slots(found.plan), env.device)).cycles
    return outcome


def searches(name: str) -> dict[str, Any]:
    program = read_program(ROOT / "input_graphs" / f"{name}_ir.json")
    env, outcomes = PlacementEnv(Rules(program, Device())), {method: [] for method in METHODS}
    for method in METHODS:  # pays for the imports
        search(method, env, for_placement(SearchConfig(epochs=1, seconds=0)))
    for seed in range(SEEDS):
        config = for_placement(SearchConfig(PLANS, seed))
        for method in METHODS:
            seconds = outcomes[AGENT][-1]["cpu_s"] if method == "exact" else config.seconds
            outcomes[method].append(search(method, env, replace(config, seconds=seconds)))
    return {"instructions": len(program), "outcomes": outcomes}


def measure(folder: Path) -> Any:
    return all_kept(folder, {name: partial(searches, name) for name in PROGRAMS[::-1]})


def block(rows: dict[str, Any]) -> str:
    def cell(outcomes: list[dict[str, Any]]) -> str:
        cycles = [x["cycles"] for x in outcomes if x["cycles"]]
        failures = f", {len(outcomes) - len(cycles)} failed" if len(cycles) < len(outcomes) else ""
        return with_range(cycles, "{:g}".format) + failures if cycles else "none"

    lines = [["Method", *(f"{name} ({rows[name]['instructions']})" for name in PROGRAMS), "CPU seconds"]]
    for method in METHODS:
        by_program = [rows[name]["outcomes"][method] for name in PROGRAMS]
        seconds = sum(fmean(x["cpu_s"] for x in outcomes) for outcomes in by_program)
        lines.append([f"`{method}`", *map(cell, by_program), f"{seconds:.1f}"])
    return table(lines)
