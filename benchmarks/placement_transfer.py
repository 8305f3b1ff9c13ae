"""Dead ends and cycles of a policy's own episodes, before and after it is trained on other programs.

python benchmarks/placement_transfer.py
"""

from dataclasses import replace
from statistics import geometric_mean, median

import numpy as np
import torch

from graphpress.envs.placement import PlacementEnv
from graphpress.models.config import PPOConfig
from graphpress.models.ppo import PPO
from graphpress.placement.device import Device
from graphpress.placement.generator import random_program
from graphpress.placement.rules import Rules
from graphpress.pretraining.training import problems, train_across
from graphpress.util.text import aligned

TRAINING_SIZES = [*range(20, 65)] * 2  # with seeds from 0
UNSEEN_SIZES, UNSEEN_SEED = range(10, 81, 2), 2000
EPISODES, TRAINING_EPISODES = 100, 9600


def uniform_play(env: PlacementEnv) -> np.ndarray:
    rng, played = np.random.default_rng(0), env.reset(EPISODES)
    for _ in env.order:
        mask = played.observe().mask
        played.step(np.where(mask, rng.random(mask.shape), -1).argmax(1))
    return played.plans()


def random_env(nodes: int, seed: int) -> PlacementEnv:
    return PlacementEnv(Rules(random_program(nodes, Device(), seed), Device()))


def trained(nnmode: str, count: int) -> PPO:
    """As `train.py --input FOLDER` trains it."""
    envs = [random_env(nodes, seed) for seed, nodes in enumerate(TRAINING_SIZES)]
    agent = PPO(envs[0], 0, PPOConfig(nnmode, update_timestep=48, K_epochs=2, loss_entropy_c=0.04))
    for _ in train_across(agent, problems(envs, lambda env, _: env, 0), count):
        pass
    return agent


def play(agent: PPO, env: PlacementEnv) -> np.ndarray:
    agent.move_to(env)
    agent.config = replace(agent.config, update_timestep=EPISODES)
    return agent.ask(EPISODES)


def main() -> None:
    envs = [random_env(nodes, UNSEEN_SEED + nodes) for nodes in UNSEEN_SIZES]
    agents = {"untrained policy": PPO(envs[0], 0, PPOConfig())}
    agents |= {f"`{mode}`, trained": trained(mode, TRAINING_EPISODES) for mode in ("simple_ff", "ff_gnn_attention")}
    scores = {"uniform among the options": [env.score(uniform_play(env)) for env in envs]}
    scores |= {name: [env.score(play(agent, env)) for env in envs] for name, agent in agents.items()}
    placed = [index for index in range(len(envs)) if all(each[index].fits.any() for each in scores.values())]
    print(f"{len(envs)} programs; cycles are over the {len(placed)} that every row placed")
    rows = [["Play", "Complete, up to 40 nodes", "Complete, above 40", "Median / bound", "Best / bound"]]
    small = np.array(UNSEEN_SIZES) <= 40
    for name, each in scores.items():
        complete = np.array([batch.fits.mean() for batch in each])
        excess = [each[i].figures["cycles"][each[i].fits] / envs[i].bounds.cycles for i in placed]
        ratios = (f"{geometric_mean(map(pick, excess)):.3f}" for pick in (median, min))
        rows.append([name, f"{complete[small].mean():.0%}", f"{complete[~small].mean():.0%}", *ratios])
    print(aligned(rows))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
