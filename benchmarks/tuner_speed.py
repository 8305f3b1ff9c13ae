"""Tool calls per CPU second in process, on each shipped graph or on those given.

python benchmarks/tuner_speed.py [GRAPH ...]

Episodes use all 20 calls and a submission, with layers drawn at random as blocks, numbers and ranges. Resets and
rewards are inside the time. Reading a graph and deriving its scenarios happens once a process, and is timed apart.
"""

import random
import sys
import time

from graphpress.tuner import ToolEnv
from graphpress.tuner.catalog import Catalog
from graphpress.tuner.episode import MAX_CALLS
from graphpress.util.text import aligned

EPISODES = 200
MIX = ["profile"] * 7 + ["quantize"] * 6 + ["prune"] * 3 + ["revert"] + ["benchmark"] * 3


def play(env: ToolEnv, name: str, seed: int, blocks: list[str], layers: int) -> None:
    rng = random.Random(seed)
    env.reset(name, "hard", seed)
    for tool in rng.sample(MIX, MAX_CALLS):
        first, last = sorted(rng.choices(range(1, layers + 1), k=2))
        layer_id = rng.choice([rng.choice(blocks), f"#{first}", f"#{first}-{last}", "*"])
        if tool == "quantize":
            env.quantize_layer(layer_id, f"INT{rng.randint(2, 8)}")
        elif tool == "prune":
            env.prune_layer(layer_id, f"{rng.randint(1, 60)}%")
        elif tool == "benchmark":
            env.benchmark()
        else:
            getattr(env, f"{tool}_layer")(layer_id)
    env.submit()
    env.get_reward()


def main() -> None:
    catalog, env = Catalog(sys.argv[1:]), ToolEnv(sys.argv[1:])
    rows = [["graph", "nodes", "first reset, s", "calls a second", "briefing, characters"]]
    for name in catalog.paths:
        start = time.process_time()
        briefing = env.reset(name, "hard")
        ready, model = time.process_time(), catalog.scenarios(name).model
        for seed in range(EPISODES):
            play(env, name, seed, list(model.layers.blocks), len(model.layers.layers))
        rate = EPISODES * (MAX_CALLS + 1) / (time.process_time() - ready)
        rows.append([name, str(len(model.start)), f"{ready - start:.2f}", f"{rate:,.0f}", str(len(briefing))])
    print(aligned(rows))


if __name__ == "__main__":
    main()
