"""What an error costs in each channel of a layer, or in each row of a table. Rates set their steps by it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graphpress.data.samples import Samples
from graphpress.measure.runtime import make_room
from graphpress.network.external import release_pages
from graphpress.quantization.formats.interface import Precision
from graphpress.quantization.formats.per_channel import WEIGHT_PROBE
from graphpress.quantization.rewriter import Rewriter
from graphpress.quantization.stored import Price
from graphpress.quantization.weights import ROUNDING_WORKERS, price_by_importance
from graphpress.run.services import Run
from graphpress.util.arrays import Array
from graphpress.util.parallel import parallel_map
from graphpress.util.progress import counted

HEDGE = 0.2  # of the importance is spread evenly, as other samples may need channels that these do not
MADE_UP_HEDGE = 0.6  # the same, where the samples are made up
UNSEEN_ROWS = 0.35  # the same for a table, where a few samples leave most rows unread
COUNT_POWER = 0.75  # the commonest tokens say less each time than rare ones do


def with_rates(rewriter: Rewriter, squares: Mapping[int, Array], samples: Samples | None, run: Run) -> Rewriter:
    """With each channel's importance, and the prices that follow from it."""
    layers, importance = rewriter.layers, channel_importance(rewriter, squares, samples)
    weights = [replace(x, importance=importance.get(index)) for index, x in enumerate(rewriter.quantized)]

    def of_layer(index: int) -> dict[Precision, Price]:
        prices = price_by_importance(layers[index], rewriter.network.constants[layers[index].weight], weights[index])
        release_pages()
        return prices

    def priced() -> list[dict[Precision, Price]]:
        make_room()
        with run.progress.stage("rates", len(layers), "layers") as bar:
            return list(counted(parallel_map(of_layer, range(len(layers)), ROUNDING_WORKERS), bar))

    if not any(x.basis for x in weights):
        return rewriter
    pairs = zip(weights, run.cache.step("rates", priced), strict=True)
    return replace(rewriter, quantized=[replace(x, prices=x.prices | prices) for x, prices in pairs])


def channel_importance(rewriter: Rewriter, squares: Mapping[int, Array], samples: Samples | None) -> dict[int, Array]:
    """`squares` has the squared gradients of the layers' outputs, summed by channel. `samples` are real ones.

    Weighted by it, the errors at WEIGHT_PROBE have the same sum as before, so the layer's sensitivity holds for both.
    """
    hedge, usable = HEDGE if samples else MADE_UP_HEDGE, {i: x for i, x in squares.items() if 0 < x.sum() < np.inf}
    found = {index: _hedged(rewriter, index, x, hedge) for index, x in usable.items()}
    for index, counts in _row_counts(rewriter, samples).items() if samples else ():
        seen = counts**COUNT_POWER
        found[index] = UNSEEN_ROWS + (1 - UNSEEN_ROWS) * seen / seen.mean()
    return {index: x.astype(np.float32) for index, x in found.items()}


def _hedged(rewriter: Rewriter, index: int, squares: Array, hedge: float) -> Array:
    errors = np.square(rewriter.quantized[index].of(WEIGHT_PROBE).shares, dtype=np.float64)
    return np.asarray(hedge + (1 - hedge) * squares / np.average(squares, weights=errors))


def _row_counts(rewriter: Rewriter, samples: Samples) -> dict[int, Array]:
    """How often each row is read, for the tables whose indices are an input of the model."""
    network, inputs, counts = rewriter.network, {}, {}
    for index, layer in enumerate(rewriter.layers):
        if layer.kind == "table" and (name := network.nodes[layer.positions[0]].input[1]) in samples.first:
            inputs[index], counts[index] = name, np.zeros(len(network.constants[layer.weight]))
    for feed in samples if inputs else ():
        real = samples.real_tokens(feed)
        for index, name in inputs.items():
            rows = feed[name][real] if real is not None and real.shape == feed[name].shape else feed[name]
            np.add.at(counts[index], rows % len(counts[index]), 1)
    return {index: x for index, x in counts.items() if x.any()}
