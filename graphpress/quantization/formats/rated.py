"""A rate in place of a bit width: even steps, and a variable-length code of no more than so many bits a weight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from graphpress.graph.setting_name import Compute, PrecisionName
from graphpress.network.layers import Layer
from graphpress.quantization.codebooks import PEAK
from graphpress.quantization.even_steps import Channels, entropy, round_evenly
from graphpress.quantization.formats.interface import FLOAT_KERNEL, Precision, WeightMatrix
from graphpress.quantization.formats.per_channel import PerChannel, computes_of
from graphpress.quantization.gptq import Rounding, storable
from graphpress.quantization.stored import Codes, Price, QuantizedWeight, sample_of
from graphpress.quantization.variable_length import Census, Layout, best_census, blank_code, waste
from graphpress.util.arrays import Array

# Above these, a bit width loses little more, and loads in a fraction of the time and memory.
RATES = (4.0, 3.6, 3.3, 3.0, 2.75, 2.5, 2.25, 2.0, 1.75, 1.5, 1.25, 1.0, 0.75, 0.5)
MIN_WEIGHTS = 2**15  # in a smaller layer, the decoder's nodes take what the code saves
PILOT_BITS = (0.15, 0.5, 1.0, 1.6, 2.3, 3.2, 4.2)  # the entropies at which a few channels are rounded, for prices
AIM, CLOSE, TRIES = 0.997, 0.992, 4  # shares of a rate: that a rounding aims at, and that ends the tries
NEAR = 0.3  # bits a weight
LEAST_BYTES = 256  # that a code may take. In fewer, the small remains of a pruned layer could only be zeros


class Rated(PerChannel):
    uses_importance = True

    def precisions(self, layer: Layer, weight: Array) -> list[Precision]:
        if weight.size < MIN_WEIGHTS:
            return []
        return [Precision(self, rate, compute) for compute in computes_of(layer) for rate in RATES]

    def parse(self, name: PrecisionName) -> Precision | None:
        if not isinstance(name.bits, float) or name.bits not in RATES or name.group or name.compute == "blockwise":
            return None
        return Precision(self, name.bits, name.compute)

    def refusal(self, layer: Layer, weight: Array, precision: Precision, whole: bool) -> str:
        if weight.size < MIN_WEIGHTS:
            return f"rates are for layers of {MIN_WEIGHTS:,} weights or more"
        return super().refusal(layer, weight, precision, whole)

    def is_light(self, precision: Precision) -> bool:
        return False

    def restoring_bytes(self, layer: Layer, weight: Array, precision: Precision) -> int:
        return (4 if precision.kernel(layer) == FLOAT_KERNEL else 1) * weight.size

    def quantize(self, matrix: WeightMatrix, precisions: Sequence[Precision]) -> dict[Precision, QuantizedWeight]:
        channels = _channels(matrix)
        sample = channels.sample()
        return {x: _at_rate(matrix, channels, sample, x.bits) for x in precisions}

    def price(self, matrix: WeightMatrix, precisions: Sequence[Precision]) -> dict[Precision, Price]:
        """A few channels are rounded at a few rates, side by side, and the ladder lies between them."""
        sample, size = _channels(matrix).sample(), matrix.values.numel()
        steps = np.concatenate([sample.steps(sample.c_for(bits)) for bits in PILOT_BITS], 1)
        integers, errors = round_evenly(np.tile(sample.values, (1, len(PILOT_BITS), 1)), steps, matrix.factors)
        pilots = np.split(integers, len(PILOT_BITS), 1)
        entropies = np.maximum.accumulate([entropy(pilot) for pilot in pilots])
        totals = [(sample.importance * x).sum() * size / sample.values.size for x in np.split(errors, len(pilots), 1)]
        samples = list(map(sample_of, pilots))
        prices = {}
        for precision in precisions:
            bits = _entropy_within(precision.bits, size)
            error = math.exp(np.interp(bits, entropies, np.log(np.maximum(totals, 1e-300))))
            nearest = int(np.abs(entropies - bits).argmin())
            times = size / samples[nearest].size * min(bits, entropies[-1]) / max(entropies[nearest], 0.1)
            prices[precision] = Price(error, samples[nearest], float(times))
        return prices

    def blank_codes(self, layer: Layer, shape: tuple[int, ...], precision: Precision) -> Codes:
        return blank_code(shape, layer.axis % len(shape), precision.bits)


def rated(rate: float, compute: Compute = "float") -> Precision:
    return Precision(Rated(), rate, compute)


@dataclass(frozen=True)
class _Try:
    rate: float
    rounding: Rounding
    census: Census


def _channels(matrix: WeightMatrix) -> Channels:
    values, least = matrix.values.numpy(force=True), matrix.least_scales
    importance = np.ones(values.shape[:2]) if matrix.importance is None else matrix.importance
    return Channels.of(values, importance, None if least is None else least.numpy(force=True))


def _entropy_within(rate: float, size: int) -> float:
    return max(rate - waste(size, rate), rate / 4)


def _at_rate(matrix: WeightMatrix, channels: Channels, sample: Channels, rate: float) -> QuantizedWeight:
    """Rounds again until the code is just within the rate. The second try usually is."""
    size = channels.values.size
    rate = max(rate, 8 * LEAST_BYTES / size)
    asked = expected = _entropy_within(rate, size)
    tried: list[tuple[float, float]] = []  # the entropy that was asked for, and the rate that came of it
    best: _Try | None = None
    layout: Layout | None = None  # once a try has come near enough for its layout to serve the next
    while not best or (best.rate < CLOSE * rate and len(tried) < TRIES):
        integers, rounding = _rounded(matrix, channels, sample.c_for(asked) if asked > 0 else math.inf)
        census = Census(integers, layout) if layout else best_census(integers, expected)
        found = _Try(8 * census.nbytes / size, rounding, census)
        if (found.rate <= rate or asked <= 0) and (not best or rounding.error < best.rounding.error):
            best = found
        layout = census.layout if abs(found.rate - rate) < NEAR else None
        tried.append((asked, min(found.rate, 2 * rate + 8)))
        asked = _next_entropy(tried, AIM ** max(len(tried) - 1, 1) * rate)
    shape = matrix.original.shape
    code = best.census.encode(shape, matrix.layer.axis % len(shape))
    return matrix.quantized(best.rounding, lambda *_: code)


def _next_entropy(tried: list[tuple[float, float]], rate: float) -> float:
    """By the secant of the last two tries. Its slope is bounded, so that the tries always get somewhere."""
    asked, reached = tried[-1]
    slope = 1.0
    if len(tried) > 1 and tried[-2][0] != asked:
        slope = float(np.clip((reached - tried[-2][1]) / (asked - tried[-2][0]), 0.3, 3))
    return max(asked + (rate - reached) / slope, asked / 4 - 0.01)


def _rounded(matrix: WeightMatrix, channels: Channels, c: float) -> tuple[Array, Rounding]:
    """With an infinite c, every integer is 0."""
    wanted = channels.steps(c) if math.isfinite(c) else 4 * PEAK * channels.least_steps
    shares, top = storable(torch.as_tensor(wanted).flatten())
    steps = (shares.float() * top).numpy(force=True).reshape(wanted.shape)
    integers, errors = round_evenly(channels.values, steps, matrix.factors)
    codes = torch.as_tensor((integers + PEAK).view(np.uint8))
    error = float((errors * channels.importance).sum())
    return integers, Rounding(codes, torch.arange(-PEAK, PEAK + 1.0), shares, top, error)
