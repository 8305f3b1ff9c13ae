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


def play(env: ToolEnv, name: str, seed: int, blocks: list[str], layers: int) -> int:
    """Returns how many calls were refused, since those are cheap."""
    rng, replies = random.Random(seed), []
    env.reset(name, seed=seed)
    for tool in rng.sample(MIX, MAX_CALLS):
        first, last = sorted(rng.choices(range(1, layers + 1), k=2))
        layer_id = rng.choice([rng.choice(blocks), f"#{first}", f"#{first}-{last}", "*"])
        if tool == "quantize":
            replies.append(env.quantize_layer(layer_id, f"INT{rng.randint(2, 8)}"))
        elif tool == "prune":
            replies.append(env.prune_layer(layer_id, f"{rng.randint(1, 60)}%"))
        elif tool == "benchmark":
            replies.append(env.benchmark())
        else:
            replies.append(getattr(env, f"{tool}_layer")(layer_id))
    env.submit()
    env.get_reward()
    return sum(reply.startswith("Error") for reply in replies)


def main() -> None:
    catalog, env, calls = Catalog(sys.argv[1:]), ToolEnv(sys.argv[1:]), EPISODES * (MAX_CALLS + 1)
    rows = [["graph", "first reset, s", "calls a second", "refused", "briefing, characters"]]
    for name in catalog.paths:
        start = time.process_time()
        briefing = env.reset(name)
        ready, layers = time.process_time(), catalog.scenarios(name).model.layers
        refused = sum(play(env, name, seed, list(layers.blocks), len(layers.layers)) for seed in range(EPISODES))
        rate = calls / (time.process_time() - ready)
        rows.append([name, f"{ready - start:.2f}", f"{rate:,.0f}", f"{refused / calls:.0%}", str(len(briefing))])
    print(aligned(rows))


if __name__ == "__main__":
    main()
