"""The network's answers when one thing in it is changed.

The network is cut into stages with a session each. A probe rebuilds only the stages that it changes and runs from
there on, on stored inputs, so it costs half a forward pass on average.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from graphpress.measure.answers import Answer, trim
from graphpress.measure.stages import Stage, live_after
from graphpress.network.layers import Layer
from graphpress.network.network import Network
from graphpress.network.patches import real_tokens
from graphpress.util.arrays import Feed
from graphpress.util.parallel import parallel_map

MAX_STAGES = 20


@dataclass(frozen=True)
class Probe:
    key: Hashable
    positions: Sequence[int]  # of the nodes that it changes
    piece: Callable[[range], Network]  # the changed nodes of a span that covers them
    share: float = 1.0  # of the feeds that it runs on, from the first


def run_probes(
    network: Network, layers: list[Layer], probes: Sequence[Probe], feeds: Sequence[Feed]
) -> Iterator[tuple[Hashable, list[Answer]]]:
    """Each probe's key and its answers, in the order of the network."""
    firsts = sorted({layer.positions[0] for layer in layers})
    cuts = [0, *firsts[:: -(-len(firsts) // MAX_STAGES)][1:], len(network.nodes)]
    lives, stages, example = [live_after(network, cut) for cut in cuts[1:]], [], feeds[0]
    for start, stop, live in zip(cuts, cuts[1:], lives, strict=False):
        stages.append(Stage(Network(network.nodes[start:stop], network.constants, network.shell), live, example))
        example = stages[-1].run(example)

    def answer(job: tuple[list[Stage], int]) -> Answer:
        tensors = states[job[1]]
        for stage in job[0]:
            tensors = stage.run(tensors)
        outputs = [tensors.get(name, network.constants.get(name)) for name in network.outputs]
        return trim(outputs, real_tokens(feeds[job[1]]))

    states = list(feeds)
    for first, stage in enumerate(stages):
        for probe in (probe for probe in probes if cuts[first] <= min(probe.positions) < cuts[first + 1]):
            last = max(index for index, cut in enumerate(cuts[:-1]) if cut <= max(probe.positions))
            changed = Stage(probe.piece(range(cuts[first], cuts[last + 1])), lives[last], states[0])
            route = [changed, *stages[last + 1 :]]
            yield (
                probe.key,
                list(parallel_map(answer, ((route, sample) for sample in range(math.ceil(probe.share * len(states)))))),
            )
        states = list(parallel_map(stage.run, states))
