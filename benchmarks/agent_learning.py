"""What the agent's network learns without prices: all four nnmodes are trained, then tested on unseen graphs.

python benchmarks/agent_learning.py runs/learning

The folder keeps each finished part, so the same command goes on after an interruption. It ends with table.txt and
learning.png.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphpress.envs.compression import CompressionEnv
from graphpress.graph.graph import Graph
from graphpress.graph.json_form import read_graph
from graphpress.graph.tables import Tables
from graphpress.models.config import NNMODES, PPOConfig
from graphpress.models.policy_file import policy_bytes
from graphpress.models.ppo import PPO
from graphpress.pretraining.families import interacting_graphs
from graphpress.pretraining.training import greedy_scores, problems, train_across
from graphpress.search.driver import run_search
from graphpress.search.methods import METHODS
from graphpress.search.options import SearchConfig
from graphpress.util.aggregates import bootstrap, probability_of_improvement
from graphpress.util.text import aligned

# The first seed and the numbers of nodes. The settings were chosen on the validation graphs.
TRAINING, VALIDATION, TEST = (10_000, range(12, 31)), (20_000, range(20, 61)), (30_000, range(20, 61))
TRAINING_GRAPHS, VALIDATION_GRAPHS, CURVE_POINTS = 150, 6, 5
ROOM = (0.03, 0.09)  # of a size budget above the smallest plan, as a share of the original: 3 to 5 bits a weight
REAL_ROOMS = (0.045, 0.075)
SETTINGS = {"prior": "none", "update_timestep": 32, "K_epochs": 2, "lr": 0.004, "loss_entropy_c": 0.002}
PLANS, EXACT_SECONDS = 2000, 15
SEARCHES = ("sa", "cma", "greedy", "exact")
ATTENTION = "ff_gnn_attention"


def environment(graph: Graph, room: float) -> CompressionEnv:
    tables = Tables(graph)
    column = tables.columns["bytes"]
    smallest = tables.fixed[column] + sum(table[:, column].min() for table in tables.own)
    return CompressionEnv(tables, {"bytes": smallest + room * tables.original()["bytes"]})


@cache
def made_up(first_seed: int, sizes: range, count: int) -> list[CompressionEnv]:
    rng = np.random.default_rng(first_seed)
    graphs = itertools.islice(interacting_graphs(first_seed, sizes), count)
    return [environment(graph, rng.uniform(*ROOM)) for graph in graphs]


def kept(path: Path, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        start, result = time.process_time(), work()
        path.write_text(json.dumps(result | {"cpu_s": time.process_time() - start}))
        print(path.stem, flush=True)
    return json.loads(path.read_text())


def train(nnmode: str, seed: int, episodes: int, policy: Path) -> dict[str, Any]:
    """Returns the learning curve: the episodes, and each validation graph's greedy plan in % above the dual bound."""
    envs, validation = made_up(*TRAINING, TRAINING_GRAPHS), made_up(*VALIDATION, VALIDATION_GRAPHS)
    agent = PPO(envs[0], seed, PPOConfig(nnmode, pretrained=False, **SETTINGS))

    def point(played: int) -> list[float]:
        return [played, *(100 * (greedy_scores(agent, env).loss[0] / env.level - 1) for env in validation)]

    curve = [point(0)]
    for played, _ in train_across(agent, problems(envs, lambda env, _: env, seed), episodes):
        if played >= len(curve) * episodes / CURVE_POINTS:
            curve.append(point(played))
    policy.write_bytes(policy_bytes(agent.policy))
    return {"curve": curve}


def test(env: CompressionEnv, seeds: range, folder: Path) -> dict[str, Any]:
    """The loss of each method, for each seed of the trainings. The searches run once."""

    def greedy(config: PPOConfig) -> float:
        return float(greedy_scores(PPO(env, 0, config), env).loss[0])

    losses = {
        nnmode: [greedy(PPOConfig(nnmode, model=folder / f"{nnmode}_{seed}.npz", prior="none")) for seed in seeds]
        for nnmode in NNMODES
    }
    losses["untrained"] = [greedy(PPOConfig(pretrained=False, prior="none"))] * len(seeds)
    losses["untrained, with prices"] = [greedy(PPOConfig(pretrained=False))] * len(seeds)
    proven = False
    for method in SEARCHES:
        searcher = METHODS[method](env, SearchConfig(PLANS, params={"exact": {"seconds": EXACT_SECONDS}}))
        losses[method] = [run_search(searcher, env, PLANS).loss] * len(seeds)
        proven |= method == "exact" and not searcher.remarks
    return {"losses": losses, "proven": proven}


def gaps_of(results: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """By method, (graphs, seeds): per cent above the best plan that any method found."""
    losses = {name: np.array([result["losses"][name] for result in results]) for name in results[0]["losses"]}
    best = np.min([values.min(1, keepdims=True) for values in losses.values()], 0)
    return {name: 100 * (values / best - 1) for name, values in losses.items()}


def table(gaps: dict[str, np.ndarray], real: dict[str, slice]) -> str:
    rows = [["method", "IQM (95%)", "median", "mean", "worst", f"chance that {ATTENTION} wins", *real]]
    for name, values in gaps.items():
        centre, wins = bootstrap(values), probability_of_improvement(gaps[ATTENTION], values)
        row = [name, f"{centre.value:.1f} ({centre.low:.1f} to {centre.high:.1f})"]
        row += [f"{statistic(values):.1f}" for statistic in (np.median, np.mean, np.max)]
        row.append("" if name == ATTENTION else f"{wins.value:.2f} ({wins.low:.2f} to {wins.high:.2f})")
        rows.append(row + [f"{values[part].mean():.1f}" for part in real.values()])
    return aligned(rows)


def draw(gaps: dict[str, np.ndarray], curves: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib import style
    from matplotlib.figure import Figure

    from graphpress.report.comparison_plot import COLOURS, STYLE

    with style.context(["default", STYLE]):
        figure = Figure(figsize=(10, 3.8), layout="constrained")
        left, right = figure.subplots(1, 2)
        for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
            episodes, means = curve[0, :, 0], curve[..., 1:].mean(2)  # (seeds, points)
            left.plot(episodes, np.median(means, 0), color=colour, marker="o", markersize=3, label=name)
            left.fill_between(episodes, means.min(0), means.max(0), color=colour, alpha=0.15, linewidth=0)
        left.set(yscale="log", xlabel="episodes of training", ylabel="mean % above the dual bound")
        left.set_title("One greedy episode on validation graphs: median and range of the seeds")
        left.legend()
        shown = [name for name in gaps if name not in ("untrained", "exact")]
        for place, name in enumerate(shown):
            values, colour = gaps[name].ravel(), COLOURS[place] if name in NNMODES else COLOURS[-1]
            heights = place + np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
            right.scatter(values, heights, s=7, color=colour, alpha=0.6, linewidths=0)
            right.plot([np.median(values)] * 2, [place - 0.35, place + 0.35], color="black")
        right.set_xscale("symlog", linthresh=1)
        right.set(yticks=range(len(shown)), yticklabels=shown, xlabel="% above the best plan")
        right.set_xlim(left=-0.2)
        right.invert_yaxis()
        right.set_title("Unseen graphs: each graph and seed, and the median")
        for axis in (left.yaxis, right.xaxis):
            axis.set_major_formatter("{x:g}")
        figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--episodes", type=int, default=28_800, help="of each training")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--graphs", type=int, default=20, help="made-up ones to test on")
    parser.add_argument("--real", type=Path, nargs="*", help="graphs to test on (default: input_graphs/*_pairs.json)")
    options = parser.parse_args()
    torch.set_num_threads(1)
    folder, seeds = options.out, range(options.seeds)
    folder.mkdir(parents=True, exist_ok=True)

    trainings = {}
    for seed, nnmode in itertools.product(seeds, NNMODES):
        policy = folder / f"{nnmode}_{seed}.npz"
        work = partial(train, nnmode, seed, options.episodes, policy)
        trainings[nnmode, seed] = kept(policy.with_suffix(".json"), work)

    tests = {}
    shipped, real = sorted((Path(__file__).parents[1] / "input_graphs").glob("*_pairs.json")), {}
    for path in shipped if options.real is None else options.real:
        real[path.stem] = slice(len(tests), len(tests) + len(REAL_ROOMS))
        tests |= {f"{path.stem}_{room}": environment(read_graph(path), room) for room in REAL_ROOMS}
    tests |= {f"made_up_{number}": env for number, env in enumerate(made_up(*TEST, options.graphs))}
    results = [kept(folder / f"{name}.json", partial(test, env, seeds, folder)) for name, env in tests.items()]

    gaps, minutes = gaps_of(results), sum(part["cpu_s"] for part in (*trainings.values(), *results)) / 60
    proven = sum(result["proven"] for result in results)
    text = f"% above the best plan, which exact proved optimal on {proven} of {len(results)} problems\n"
    text += f"{table(gaps, real)}\n{minutes:.1f} CPU minutes\n"
    (folder / "table.txt").write_text(text)
    print(text)
    curves = {nnmode: np.array([trainings[nnmode, seed]["curve"] for seed in seeds]) for nnmode in NNMODES}
    draw(gaps, curves, folder / "learning.png")


if __name__ == "__main__":
    main()
