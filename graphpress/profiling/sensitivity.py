"""The loss that each layer causes when it alone is rounded.

A precision's loss is close to the layer's squared output error, which the rounding gives for free, times one factor per
layer. So the loss at one precision serves all precisions of the weights, and one more each kind of int8 compute.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from graphpress.graph.setting_name import Compute
from graphpress.measure.probes import Probe
from graphpress.network.network import Network
from graphpress.quantization.formats.interface import Precision, QuantizedWeights
from graphpress.quantization.formats.per_channel import WEIGHT_PROBE
from graphpress.quantization.rewriter import Rewriter

Key = tuple[int, str]  # a layer, and what is rounded: "weights" at WEIGHT_PROBE, or the activations of a compute
UNREACHED, MOST_DELICATE = 1e-6, 1e3  # times the usual loss per relative error


@dataclass(frozen=True)
class Sensitivity:
    per_error: float  # loss per unit of the layer's squared output error
    activations: dict[Compute, float]  # the loss that rounding the activations adds

    def losses(self, quantized: QuantizedWeights, precision: Precision) -> tuple[float, float]:
        """Of the weights and of the activations."""
        return self.per_error * quantized.error(precision), self.activations[precision.compute]


def precision_probe(rewriter: Rewriter, index: int, precision: Precision) -> Probe:
    def piece(span: range) -> Network:
        return rewriter.draft({index: precision}, span).network

    return Probe((index, precision), rewriter.touched(index), piece)


def activation_precisions(rewriter: Rewriter, index: int) -> dict[Compute, Precision]:
    """The layer's first precision, which is its finest, for each kind of int8 compute."""
    firsts: dict[Compute, Precision] = {}
    for precision in rewriter.precisions_of(index):
        if precision.compute != "float":
            firsts.setdefault(precision.compute, precision)
    return firsts


def rounding_probes(rewriter: Rewriter) -> dict[Key, Probe]:
    """A convolution rounds so many activations per sample that half the samples settle that loss."""
    probes = {}
    for index, layer in enumerate(rewriter.layers):
        for cause, precision in [("weights", WEIGHT_PROBE), *activation_precisions(rewriter, index).items()]:
            share = 0.5 if (layer.kind, cause) == ("conv", "static") else 1
            probes[index, cause] = replace(precision_probe(rewriter, index, precision), key=(index, cause), share=share)
    return probes


def without_weights(rewriter: Rewriter, key: Key, probed: float, losses: Mapping[Key, float]) -> float:
    """A probe of int8 compute rounds the weights too. This is the activations' part of its loss."""
    index, compute = key
    precision = next(x for name, x in activation_precisions(rewriter, index).items() if name == compute)
    quantized = rewriter.quantized[index]
    per_error = losses.get((index, "weights"), 0.0) / (quantized.of(WEIGHT_PROBE).error or 1)
    floor = probed / 4 if precision.bits > WEIGHT_PROBE.bits else 0.0  # coarse weights cause nearly all of it
    return max(probed - per_error * quantized.error(precision), floor)


def sensitivities(rewriter: Rewriter, losses: Mapping[Key, float]) -> list[Sensitivity]:
    """A layer that the samples never reach, or that there was no time for, is taken to be as delicate as the worst."""
    errors = [quantized.of(WEIGHT_PROBE).error for quantized in rewriter.quantized]
    measured = [losses.get((index, "weights"), 0.0) for index in range(len(errors))]
    relative = [error / (quantized.signal or 1) for error, quantized in zip(errors, rewriter.quantized, strict=True)]
    ratios = [loss / error for loss, error in zip(measured, relative, strict=True) if loss and error] or [1.0]
    # A layer with a constant input has next to no error, so its ratio is noise of any size.
    usual = statistics.median_low(ratios)
    worst = min(max(ratios), MOST_DELICATE * usual)
    worst_by_cause: dict[str, float] = defaultdict(float)
    for (_, cause), loss in losses.items():
        worst_by_cause[cause] = max(worst_by_cause[cause], loss)
    found = []
    for index in range(len(errors)):
        reached = measured[index] > UNREACHED * usual * relative[index]
        loss = measured[index] if reached else worst * relative[index]
        activations: dict[Compute, float] = {"float": 0.0}
        for compute in activation_precisions(rewriter, index):
            activations[compute] = losses.get((index, compute), worst_by_cause[compute] or loss)
        found.append(Sensitivity(loss / (errors[index] or 1), activations))
    return found
