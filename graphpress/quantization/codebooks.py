"""Choosing a layer's codebook, the levels that its codes stand for, and a scale for each output channel.

Weights are bell-shaped, so levels that lie closer together near zero lose less than evenly spaced ones. The levels
are int8 values, looked up when the model loads, so the kernels that run are the ordinary ones.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from graphpress.util.device import current_device

PEAK = 63  # 2 * 255 * 64 < 2**15, so two uint8 x level products cannot saturate 16 bits
BINS = 256  # of a channel's histogram, over [-largest weight, largest weight]
BENDS = (0.01, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0)  # from even spacing to crowded at zero
REACHES = 2 ** torch.linspace(-3, 0.125, 51, device="cpu")  # the top level over the channel's largest weight


@cache
def candidate_codebooks(bits: int, device: str) -> Tensor:
    """(codebooks, 2**bits), each ascending. From 7 bits on, every integer is a level."""
    half = 2 ** (bits - 1)
    steps = torch.arange(-half, half, dtype=torch.float32)
    if bits >= 7:
        return steps[None]
    even = (steps + 0.5) / (half - 0.5), steps / half  # without and with a level at zero
    bends = torch.tensor(BENDS)[:, None]
    return torch.cat([torch.round(PEAK * torch.sinh(bends * t) / torch.sinh(bends)) for t in even])


def nearest(codebook: Tensor, values: Tensor) -> Tensor:
    """The index of the level that is closest to each value."""
    return torch.bucketize(values, (codebook[1:] + codebook[:-1]) / 2)


@cache
def _bin_errors(bits: int, device: str) -> Tensor:
    """(codebooks, reaches, bins): the mean squared rounding error in each bin, if the largest weight is 1."""
    fine = 2 ** max(bits - 5, 1)  # points per bin, enough to resolve the closest levels
    points = (torch.arange(BINS * fine) + 0.5) / (BINS * fine / 2) - 1
    errors = []
    for codebook in candidate_codebooks(bits, device):
        scales = REACHES.to(device) / codebook[-1]
        rounded = codebook[nearest(codebook, points[:, None] / scales)] * scales
        errors.append((points[:, None] - rounded).square().view(BINS, fine, -1).mean(1).T)
    return torch.stack(errors)


class ChannelHistograms:
    """One histogram per channel stands in for its weights, so that trying a codebook and a scale is one dot product."""

    def __init__(self, weight: Tensor, importance: Tensor) -> None:
        """weight: (groups, channels, inputs). importance: (groups, inputs), the cost of a squared error."""
        self.largest = weight.abs().amax(2).flatten()
        unit = self.largest.clamp_min(1e-30).view(len(weight), -1, 1)
        self.counts = torch.zeros(*weight.shape[:2], BINS)
        rows = max(1, 2**18 // weight[:, 0].numel())  # bounds the memory of the indices
        for part, scale, counts in zip(*(torch.split(x, rows, 1) for x in (weight, unit, self.counts)), strict=True):
            bins = (part / scale).add_(1).mul_(BINS / 2).long().clamp_(max=BINS - 1)
            counts.scatter_add_(2, bins, importance[:, None].expand_as(part))
        self.counts = self.counts.view(-1, BINS)

    def choose(self, bits: int) -> tuple[Tensor, Tensor, float]:
        """The layer's codebook, each channel's scale, and the error that they are expected to give."""
        errors = _bin_errors(bits, current_device())
        # No sample of the channels will do, as one of them can hold most of the error.
        by_reach = (self.counts @ errors.flatten(0, 1).T).view(-1, *errors.shape[:2])
        best = int((self.largest.square() @ by_reach.amin(2)).argmin())
        least, reach = by_reach[:, best].min(1)
        codebook = candidate_codebooks(bits, current_device())[best]
        scales = self.largest * REACHES.to(reach.device)[reach] / codebook[-1]
        return codebook, scales, float(self.largest.square() @ least)
