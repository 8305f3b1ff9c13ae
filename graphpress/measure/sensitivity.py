"""The loss that each layer causes when it alone is compressed.

The network is cut into stages with a session each. A probe rebuilds only the stage that holds its layer and runs from
there on, on that stage's stored inputs, so it costs half a forward pass on average.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from onnx import helper

from graphpress.compress.build import Builder, Settings
from graphpress.compress.settings import Compute, Setting, computes_of
from graphpress.measure.quality import Answer, Metric, trim
from graphpress.measure.runtime import Session, open_session
from graphpress.network.network import Network, reads
from graphpress.network.patches import real_tokens
from graphpress.util.arrays import Array, Feed
from graphpress.util.parallel import parallel_map

MAX_STAGES = 24
WEIGHT_PROBE = Setting(4)  # coarse enough to stand out from float noise, fine enough for loss to grow as error does


@dataclass(frozen=True)
class Sensitivity:
    per_error: float  # loss per unit of the layer's squared output error
    activations: dict[Compute, float]  # the loss that rounding the activations adds


def probes_of(builder: Builder, index: int) -> list[Setting]:
    return [WEIGHT_PROBE, *(Setting(8, compute) for compute in computes_of(builder.layers[index])[1:])]


class _Stage:
    def __init__(self, builder: Builder, settings: Settings, span: range, known: Feed) -> None:
        """`known` holds a value for each tensor that the stage reads from earlier ones."""
        original, network = builder.network, builder.draft(settings, span).network
        made = {name for node in network.nodes for name in node.output}
        wanted = dict.fromkeys(name for node in network.nodes for name in reads(node))
        self.inputs = [name for name in wanted if name not in made and name in known]
        self.outputs = sorted(made & _live_after(original, span.stop) - original.constants.keys())
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
            for name, x in ((name, known[name]) for name in self.inputs)
        ]
        self._session: Session = open_session(network.to_model(declared, self.outputs).SerializeToString())

    def run(self, tensors: Feed) -> Feed:
        results = self._session.run(None, {name: tensors[name] for name in self.inputs})
        return tensors | dict(zip(self.outputs, results, strict=True))


def _live_after(network: Network, position: int) -> set[str]:
    return {name for node in network.nodes[position:] for name in reads(node)} | set(network.outputs)


def _cut(builder: Builder, feed: Feed) -> tuple[list[range], list[_Stage], Feed]:
    """Stages start at layers. Also returns an example of every tensor that passes between them."""
    end, known = len(builder.network.nodes), dict(feed)
    firsts = sorted({layer.positions[0] for layer in builder.layers})
    spans: list[range] = []
    stages = []
    for stop in [*firsts[:: -(-len(firsts) // MAX_STAGES)][1:], end]:
        span = range(spans[-1].stop if spans else 0, stop)
        stage = _Stage(builder, {}, span, known)
        tensors = stage.run(known)
        if stop == end or all(isinstance(value, np.ndarray) for value in tensors.values()):  # no cut through a sequence
            known = tensors
            spans.append(span)
            stages.append(stage)
    return spans, stages, known


def run_probes(
    builder: Builder, metric: Metric, feeds: Sequence[Feed], originals: Sequence[Answer]
) -> Iterator[tuple[int, Setting, Array]]:
    """Yields a layer, a setting, and the mean loss on the scores as they are and softened."""
    network, temperature = builder.network, metric.steady_temperature(originals)
    spans, stages, known = _cut(builder, feeds[0])
    starts, masks = [span.start for span in spans], [real_tokens(feed) for feed in feeds]
    states = list(feeds)
    for first, span in enumerate(spans):
        for index in (i for i, layer in enumerate(builder.layers) if layer.positions[0] in span):
            last = int(np.searchsorted(starts, builder.touched(index)[-1], side="right")) - 1
            for setting in probes_of(builder, index):
                route = [
                    _Stage(builder, {index: setting}, range(span.start, spans[last].stop), known),
                    *stages[last + 1 :],
                ]

                def losses(sample: int, route: list[_Stage] = route, states: list[Feed] = states) -> list[float]:
                    tensors = states[sample]
                    for stage in route:
                        tensors = stage.run(tensors)
                    answer = trim(
                        [tensors.get(name, network.constants.get(name)) for name in network.outputs], masks[sample]
                    )
                    return [metric.loss(originals[sample], answer, heat) for heat in (1.0, temperature)]

                yield index, setting, np.mean(list(parallel_map(losses, range(len(states)))), axis=0)
        live = _live_after(network, span.stop)
        states = [
            {name: x for name, x in tensors.items() if name in live}
            for tensors in parallel_map(stages[first].run, states)
        ]


def sensitivities(builder: Builder, probed: Sequence[tuple[int, Setting, Array]]) -> list[Sensitivity]:
    """The softened losses rank the layers, and the plain ones set the common scale."""
    plain, softened = np.sum([losses for _, _, losses in probed], axis=0)
    losses = {(index, setting): float(pair[1] * plain / (softened or 1)) for index, setting, pair in probed}
    errors = [variants.by_bits[WEIGHT_PROBE.bits].error for variants in builder.variants]
    measured = [losses[index, WEIGHT_PROBE] for index in range(len(errors))]
    # A layer that the samples never reach, as in one branch of an If, is taken to be as delicate as the worst seen.
    relative = [error / (variants.signal or 1) for error, variants in zip(errors, builder.variants, strict=True)]
    worst = max((loss / error for loss, error in zip(measured, relative, strict=True) if error), default=0.0) or 1.0
    found = []
    for index, variants in enumerate(builder.variants):
        reached = measured[index] > 1e-6 * worst * relative[index]
        per_error = (measured[index] if reached else worst * relative[index]) / (errors[index] or 1)
        of_weights = per_error * variants.by_bits[8].error
        both = {setting.compute: losses[index, setting] for setting in probes_of(builder, index)[1:]}
        found.append(
            Sensitivity(per_error, {"float": 0.0} | {key: max(x - of_weights, x / 4) for key, x in both.items()})
        )
    return found
