"""Error-compensating rounding of one weight matrix to several numbers of bits at once.

Each input column is rounded in turn, and the columns after it absorb its error as far as the inputs' covariance lets
them. This is GPTQ (Frantar et al., 2022) in the LDL form of QuIP (Chee et al., 2023), which needs no inverse.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from graphpress.quantization.codebooks import ChannelHistograms, nearest
from graphpress.util.arrays import Array
from graphpress.util.matmul import product

BLOCK = 64  # columns between two large matrix products
STACKED_WEIGHTS = 2**25  # how many weights one sweep holds; a larger layer takes several sweeps
PART_WEIGHTS = 2**18  # that are worked on at once, so that they stay in the cache
FORESEEN_CHANNELS = 32
CELLS = 512  # half-integer cells over the int8 range


@dataclass(frozen=True)
class Rounding:
    """weight ~ codebook[codes] * scales, where scales = top_scale * shares."""

    codes: Tensor  # uint8 (groups, channels, inputs)
    codebook: Tensor  # (2**bits,) integers
    shares: Tensor  # float16 (groups * channels,), or (groups of inputs, channels)
    top_scale: float
    error: float  # tr(dW H dW'): the expected squared error of one output vector

    def weight(self, channels: slice = slice(None)) -> Tensor:
        scales = self.shares.float() * self.top_scale
        if scales.ndim == 2:
            scales = scales.T[channels].repeat_interleave(self.codes.shape[2] // len(scales), 1)
        else:
            scales = scales.view(*self.codes.shape[:2], 1)[:, channels]
        return _look_up(self.codebook, self.codes[:, channels].int()).mul_(scales)

    def drift(self, original: Tensor, mean_input: Tensor) -> Tensor:
        """(groups * channels,): what the rounding takes from each channel's mean output."""
        step = max(1, PART_WEIGHTS // original[:, 0].numel())
        parts = (slice(start, start + step) for start in range(0, original.shape[1], step))
        return torch.cat([(original[:, x] - self.weight(x)) @ mean_input[..., None] for x in parts], 1).flatten()


@dataclass(frozen=True)
class Factors:
    """H[order][:, order] = F diag(costs) F', with F unit upper triangular; `feedback` is F' without its diagonal."""

    order: Tensor  # (groups, inputs)
    feedback: Tensor | None  # (groups, inputs, inputs); None where the inputs are taken as uncorrelated
    costs: Tensor  # (groups, inputs), in that order

    @classmethod
    def uncorrelated(cls, variance: Tensor) -> Factors:
        return cls(torch.arange(variance.shape[1]).expand_as(variance), None, variance + 0.01 * variance.mean() + 1e-20)

    def in_type(self, dtype: torch.dtype) -> Factors:
        """The damping keeps the feedback far inside float16's range."""
        return self if self.feedback is None else replace(self, feedback=self.feedback.to(dtype))


def output_variance(weight: Tensor, variance: Tensor) -> float:
    """Summed over the channels, for uncorrelated inputs. weight: (groups, channels, inputs)."""
    return float((weight.square() @ variance[..., None]).sum())


def factorise(covariance: Tensor, rows: float) -> Factors:
    """covariance: (groups, inputs, inputs), estimated from `rows` input vectors."""
    inputs = covariance.shape[1]
    variance = covariance.diagonal(dim1=1, dim2=2).clamp_min(0)
    mean = variance.mean(1, keepdim=True).clamp_min(1e-20)
    # With few rows, directions look unused that are not; errors that were pushed there would show on new data.
    damping = 0.003 + 0.25 * inputs / rows
    ascending = variance.argsort(dim=1, stable=True)  # the busiest inputs are rounded first, with most help left
    for attempt in range(8):
        matrix = _permuted(covariance, ascending)
        ridge = damping * 4**attempt * (variance + 0.1 * mean)
        matrix.diagonal(dim1=1, dim2=2).add_(ridge.gather(1, ascending))
        lower, failed = torch.linalg.cholesky_ex(matrix)
        if not failed.any():
            pivots = lower.diagonal(dim1=1, dim2=2).clone()
            feedback = lower.div_(pivots[:, None, :]).tril_(-1).mT.flip(1, 2).contiguous()
            return Factors(ascending.flip(1), feedback, pivots.flip(1).square())
    return Factors.uncorrelated(variance)


def _permuted(matrices: Tensor, orders: Tensor) -> Tensor:
    if len(matrices) == 1:  # needs no matrix of indices
        return matrices[0].index_select(0, orders[0]).gather(1, orders.expand_as(matrices[0]))[None]
    return matrices.take_along_dim(orders[:, :, None], 1).take_along_dim(orders[:, None], 2)


def round_weight(
    weight: Tensor, factors: Factors, all_bits: Sequence[int], least_scales: Tensor | None = None
) -> dict[int, Rounding]:
    """weight: (groups, channels, inputs). least_scales: (groups * channels,), a floor under each channel's scale."""
    order = factors.order[:, None].expand_as(weight)
    ordered = weight if factors.feedback is None else weight.gather(2, order)
    histograms = ChannelHistograms(ordered, factors.costs)
    roundings = {}
    step = max(1, STACKED_WEIGHTS // weight.numel())
    for start in range(0, len(all_bits), step):
        some = all_bits[start : start + step]
        codebooks, wanted, _ = zip(*map(histograms.choose, some), strict=True)
        stored = [storable(scales if least_scales is None else scales.maximum(least_scales)) for scales in wanted]
        scales = [(shares.float() * top).view(len(weight), -1) for shares, top in stored]
        if factors.feedback is None:
            results = [_round_plainly(ordered, *pair, factors.costs) for pair in zip(codebooks, scales, strict=True)]
        else:
            swept = _sweep(ordered, codebooks, scales, factors.feedback, factors.costs)
            results = [(torch.empty_like(order, dtype=torch.uint8).scatter_(2, order, c), e) for c, e in swept]
        for bits, codebook, (shares, top), (codes, error) in zip(some, codebooks, stored, results, strict=True):
            roundings[bits] = Rounding(codes, codebook, shares, top, error)
    return roundings


def foresee_rounding(
    weight: Tensor, factors: Factors, all_bits: Sequence[int], least_scales: Tensor | None
) -> dict[int, tuple[float, Tensor]]:
    """About the error that `round_weight` would give, and the integers of a few channels. It rounds only those."""
    taken = slice(None, None, max(1, weight.shape[1] * len(weight) // FORESEEN_CHANNELS))
    some = weight[:, taken]
    least = None if least_scales is None else least_scales.view(len(weight), -1)[:, taken].flatten()
    share = float(torch.linalg.vector_norm(some) / torch.linalg.vector_norm(weight).clamp_min(1e-30)) ** 2
    roundings = round_weight(some.contiguous(), factors, all_bits, least)
    return {bits: (x.error / (share or 1), _look_up(x.codebook, x.codes.int())) for bits, x in roundings.items()}


def storable(scales: Tensor) -> tuple[Tensor, float]:
    """Scales as float16 shares of the largest, which halves their bytes whatever their magnitude."""
    top = float(scales.abs().max().clamp_min(1e-20))
    return (scales.abs() / top).clamp_min(2**-14).copysign(scales).half(), top


def _round_plainly(weight: Tensor, codebook: Tensor, scales: Tensor, costs: Tensor) -> tuple[Tensor, float]:
    codes, error = torch.empty(weight.shape, dtype=torch.uint8), 0.0
    lookup = _cell_codes(codebook)
    rows = max(1, PART_WEIGHTS // weight[:, 0].numel())
    for part, scale, out in zip(*(torch.split(x, rows, 1) for x in (weight, scales[..., None], codes)), strict=True):
        chosen = _look_up(lookup, _cells(part / scale))
        out.copy_(chosen)
        error += float(((part - _look_up(codebook, chosen) * scale).square_() @ costs[..., None]).sum())
    return codes, error


def _look_up(table: Tensor, indices: Tensor) -> Tensor:
    """table[indices], several times faster."""
    return table.index_select(0, indices.reshape(-1)).view(indices.shape)


def _cells(values: Tensor) -> Tensor:
    return values.mul(2).add_(CELLS // 2).clamp_(0, CELLS - 1).int()


def _cell_codes(codebook: Tensor) -> Tensor:
    """A codebook holds integers, so all values in one half-integer cell have the same nearest one."""
    return nearest(codebook, (torch.arange(CELLS) - CELLS // 2 + 0.5) / 2).int()


def _sweep(
    weight: Tensor, codebooks: Sequence[Tensor], scales: Sequence[Tensor], feedback: Tensor, costs: Tensor
) -> list[tuple[Tensor, float]]:
    """q_j = nearest(w_j + sum over i < j of feedback[j, i] * (w_i - q_i)), for every codebook, side by side."""
    groups, channels, inputs = weight.shape
    stacked_scales = torch.cat(list(scales), 1)[:, None]
    # (groups, inputs, codebooks * channels), in units of each channel's scale; rounded columns hold w - q.
    residual = weight.mT.repeat(1, 1, len(codebooks)).div_(stacked_scales)
    cell_codes = [_cell_codes(codebook) for codebook in codebooks]
    cell_values = torch.cat([codebook[codes] for codebook, codes in zip(codebooks, cell_codes, strict=True)])
    all_codes = torch.cat(cell_codes).to(torch.uint8)
    offsets = np.repeat(CELLS * np.arange(len(codebooks), dtype=np.int32), channels)
    codes = torch.empty(residual.shape, dtype=torch.uint8)
    errors = torch.zeros(groups, 1, residual.shape[2])
    for start in range(0, inputs, BLOCK):
        block = slice(start, min(start + BLOCK, inputs))
        targets = product(feedback[:, block, :start], residual[:, :start]).add_(residual[:, block])
        cells = _sweep_block(targets, residual[:, block], feedback[:, block, block], cell_values, offsets)
        rounded = _look_up(cell_values, cells)
        residual[:, block] -= rounded
        codes[:, block] = _look_up(all_codes, cells)
        errors += costs[:, None, block] @ targets.sub_(rounded).square_()
    totals = (errors * stacked_scales.square()).view(groups, len(codebooks), channels).sum((0, 2))
    return [(part.mT, float(total)) for part, total in zip(torch.split(codes, channels, 2), totals, strict=True)]


def _sweep_block(targets: Tensor, weight: Tensor, feedback: Tensor, cell_values: Tensor, offsets: Array) -> Tensor:
    """The cells of a block's columns; `targets` gains their feedback. In NumPy, whose small steps cost far less."""
    aims, within, values = (x.numpy(force=True) for x in (targets, feedback, cell_values))
    residual, cells = weight.numpy(force=True).copy(), np.empty(aims.shape, np.int32)
    for row in range(aims.shape[1]):
        aim, cell = aims[:, row : row + 1], cells[:, row : row + 1]
        aim += within[:, row : row + 1, :row] @ residual[:, :row]
        place = 2 * aim + CELLS // 2
        cell[:] = np.maximum(np.minimum(place, CELLS - 1, out=place), 0, out=place)
        cell += offsets
        residual[:, row : row + 1] -= values.take(cell)
    targets.copy_(torch.from_numpy(aims))  # on a GPU, `aims` was a copy
    return torch.as_tensor(cells)
