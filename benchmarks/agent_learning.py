"""What the agent's network learns without prices: three encoders are trained, then tested on unseen graphs."""

import itertools
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from graphpress.envs.compression import CompressionEnv
from graphpress.graph.graph import Graph
from graphpress.graph.json_form import read_graph
from graphpress.graph.tables import Tables
from graphpress.models.config import PPOConfig
from graphpress.models.policy_file import policy_bytes
from graphpress.models.ppo import PPO
from graphpress.pretraining.families import interacting_graphs
from graphpress.pretraining.training import greedy_scores, problems, train_across
from graphpress.search.driver import run_search
from graphpress.search.methods import METHODS
from graphpress.search.options import SearchConfig
from graphpress.util.aggregates import bootstrap, probability_of_improvement

from .steps import ROOT, all_kept
from .tables import table

# The first seed and the numbers of nodes. The settings were chosen on the validation graphs.
TRAINING, VALIDATION, TEST = (10_000, range(12, 31)), (20_000, range(20, 61)), (30_000, range(20, 61))
TRAINING_GRAPHS, VALIDATION_GRAPHS, CURVE_POINTS = 150, 6, 5
ROOM = (0.03, 0.09)  # of a size budget above the smallest plan, as a share of the original: 3 to 5 bits a weight
REAL_ROOMS = (0.045, 0.075)
SETTINGS = {"prior": "none", "update_timestep": 32, "K_epochs": 2, "lr": 0.004, "loss_entropy_c": 0.002}
EPISODES, SEEDS, TEST_GRAPHS = 28_800, range(3), 20
REAL = {"resnet20_pairs": "ResNet-20", "resnet56_pairs": "ResNet-56"}
PLANS, EXACT_SECONDS = 2000, 15
ATTENTION = "ff_gnn_attention"
NNMODES = ("simple_ff", "ff_gnn", ATTENTION)
HEADLINE = {
    ATTENTION: ("the agent, from what it has learned alone", 1),
    "untrained, with prices": ("the agent with prices, untrained", 1),
    "sa": ("simulated annealing", PLANS),
    "cma": ("CMA", PLANS),
}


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


def train(nnmode: str, seed: int, policy: Path) -> list[list[float]]:
    """Returns the learning curve: the episodes, and each validation graph's greedy plan in % above the dual bound."""
    envs, validation = made_up(*TRAINING, TRAINING_GRAPHS), made_up(*VALIDATION, VALIDATION_GRAPHS)
    agent = PPO(envs[0], seed, PPOConfig(nnmode, pretrained=False, **SETTINGS))

    def point(played: int) -> list[float]:
        return [played, *(100 * (greedy_scores(agent, env).loss[0] / env.level - 1) for env in validation)]

    curve = [point(0)]
    for played, _ in train_across(agent, problems(envs, lambda env, _: env, seed), EPISODES):
        if played >= len(curve) * EPISODES / CURVE_POINTS:
            curve.append(point(played))
    policy.write_bytes(policy_bytes(agent.policy))
    return np.round(curve, 2).tolist()


def real_problem(name: str, room: float) -> CompressionEnv:
    return environment(read_graph(ROOT / "input_graphs" / f"{name}.json"), room)


def made_up_problem(number: int) -> CompressionEnv:
    return made_up(*TEST, TEST_GRAPHS)[number]


def played(problem: Callable[[], CompressionEnv], folder: Path) -> dict[str, Any]:
    """The loss of each method, for each seed. The methods that draw nothing run once."""
    env = problem()

    def greedy(config: PPOConfig) -> float:
        return float(greedy_scores(PPO(env, 0, config), env).loss[0])

    def searched(method: str, seed: int) -> tuple[float, bool]:
        """The loss, and whether it is proven to be the least."""
        searcher = METHODS[method](env, SearchConfig(PLANS, seed, params={"exact": {"seconds": EXACT_SECONDS}}))
        return run_search(searcher, env, PLANS).loss, method == "exact" and not searcher.remarks

    losses = {
        nnmode: [greedy(PPOConfig(nnmode, model=folder / f"{nnmode}_{seed}.npz", prior="none")) for seed in SEEDS]
        for nnmode in NNMODES
    }
    losses["untrained"] = [greedy(PPOConfig(pretrained=False, prior="none"))] * len(SEEDS)
    losses["untrained, with prices"] = [greedy(PPOConfig(pretrained=False))] * len(SEEDS)
    losses |= {method: [searched(method, seed)[0] for seed in SEEDS] for method in ("sa", "cma")}
    optimum, proven = searched("exact", 0)
    losses |= {"greedy": [searched("greedy", 0)[0]] * len(SEEDS), "exact": [optimum] * len(SEEDS)}
    return {"losses": losses, "proven": proven}


def measure(folder: Path) -> Any:
    trainings = {
        f"{nnmode}_{seed}": partial(train, nnmode, seed, folder / f"{nnmode}_{seed}.npz")
        for nnmode, seed in itertools.product(NNMODES[::-1], SEEDS)
    }
    unseen = {f"{name}_{room}": partial(real_problem, name, room) for name in REAL for room in REAL_ROOMS}
    unseen |= {f"made_up_{number}": partial(made_up_problem, number) for number in range(TEST_GRAPHS)}
    curves = all_kept(folder, trainings)
    return {"curves": curves, "problems": all_kept(folder, {x: partial(played, unseen[x], folder) for x in unseen})}


def gaps_of(rows: dict[str, Any]) -> dict[str, np.ndarray]:
    """By method, (graphs, seeds): per cent above the best plan that any method found."""
    results = list(rows["problems"].values())
    losses = {name: np.array([result["losses"][name] for result in results]) for name in results[0]["losses"]}
    best = np.min([values.min(1, keepdims=True) for values in losses.values()], 0)
    return {name: 100 * (values / best - 1) for name, values in losses.items()}


def blocks(rows: dict[str, Any]) -> dict[str, str]:
    gaps, names = gaps_of(rows), list(rows["problems"])
    lines = [["Method", "Median", "Interquartile mean", "Mean", "Worst", "Chance that attention wins", *REAL.values()]]
    for method in (name for name in gaps if name != "exact"):
        values = gaps[method]
        centre, wins = bootstrap(values), probability_of_improvement(gaps[ATTENTION], values)
        line = [method if "untrained" in method else f"`{method}`", f"{np.median(values):.1f}"]
        line += [f"{centre.value:.1f} ({centre.low:.1f} to {centre.high:.1f})", f"{values.mean():.1f}"]
        line += [f"{values.max():.0f}", f"{wins.value:.2f} ({wins.low:.2f} to {wins.high:.2f})" * (method != ATTENTION)]
        lines.append(line + [f"{values[[name.startswith(x) for name in names]].mean():.1f}" for x in REAL])
    proven = sum(problem["proven"] for problem in rows["problems"].values())

    headline = [["Method", "Plans tried", "Median gap", "Worst gap"]]
    for method, (title, plans) in HEADLINE.items():
        headline.append([title, f"{plans:,}", f"{np.median(gaps[method]):.1f}%", f"{gaps[method].max():.0f}%"])
    return {
        "agent": f"{table(lines)}\n\n`exact` proved the optimum of {proven} of the {len(names)} problems.",
        "agent-headline": table(headline),
    }


def plot(rows: dict[str, Any], path: Path) -> None:
    from matplotlib import style
    from matplotlib.figure import Figure

    from graphpress.report.comparison_plot import COLOURS, STYLE

    gaps = gaps_of(rows)
    curves = {nnmode: np.array([rows["curves"][f"{nnmode}_{seed}"] for seed in SEEDS]) for nnmode in NNMODES}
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
