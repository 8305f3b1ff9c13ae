"""Least squares for one layer."""

from __future__ import annotations

import math
from functools import partial

import torch
from torch import Tensor

from graphpress.quantization.moments import PANEL, Moments
from graphpress.util.matmul import product
from graphpress.util.parallel import MAX_WORKERS, parallel_map

RIDGES = (1e-4, 3e-3, 0.05, 0.5, 10.0)
AMPLE_ROWS = 4  # rows per input from which the ridge hardly matters
HELD_OUT = 6  # with fewer, every sixth row chooses it
JUDGING_CHANNELS = 128  # that stand for all in that choice
SOLVED_AT_ONCE = 256  # channels


def damped_factor(covariance: Tensor, ridge: float) -> Tensor:
    """The Cholesky factor of the covariance, with each variance raised by a share of itself and of their mean."""
    variance = covariance.diagonal(dim1=1, dim2=2).clamp_min(0)
    lift = variance + 0.1 * variance.mean(1, keepdim=True) + 1e-20
    for attempt in range(12):
        damped = covariance.clone()
        damped.diagonal(dim1=1, dim2=2).add_(lift, alpha=ridge * 4**attempt)
        factor, failed = torch.linalg.cholesky_ex(damped)
        if not failed.any():
            return torch.as_tensor(factor)
    return torch.diag_embed(lift.sqrt())


def root_of(output_fisher: Tensor) -> Tensor:
    """An upper triangle R with R' R = output_fisher. In its coordinates, errors count alike in all directions."""
    root: Tensor = torch.linalg.cholesky(output_fisher.double(), upper=True).float()
    return root


def usual_ridge(inputs: int, rows: int) -> float:
    return 0.002 + 0.02 * (inputs / max(rows, 1)) ** 2


def rebuilt(weight: Tensor, covariance: Tensor, kept: Tensor, rows: int) -> Tensor:
    """The columns `kept` of the weight, refitted to make up for the others."""
    others = weight.index_fill(2, kept, 0)
    across = covariance.index_select(2, kept)
    factor = damped_factor(across.index_select(1, kept), usual_ridge(len(kept), rows))
    return weight.index_select(2, kept) + torch.cholesky_solve(product(others, across).mT, factor).mT


def squared_error(change: Tensor, covariance: Tensor) -> float:
    return float((product(change, covariance) * change).sum())


class Regression:
    def __init__(self, x: Tensor) -> None:
        """x: (rows, groups, inputs)."""
        self.x, self.moments = x, Moments(*x.shape[1:])
        for part in torch.split(x, 4096):
            self.moments.add(part.clone(), MAX_WORKERS)

    def outputs(self, weight: Tensor) -> Tensor:
        return product(self.x.transpose(0, 1), weight.mT).transpose(0, 1)

    def solve(self, y: Tensor, prior: Tensor, with_bias: bool) -> tuple[Tensor, Tensor | None]:
        """The weight (groups, channels, inputs) and bias that best give y (rows, groups, channels), near `prior`."""
        rows, _, inputs = self.x.shape
        x_mean, y_mean = self.moments.mean() * with_bias, y.mean(0) * with_bias
        weight = prior
        if self.moments.has_matrix:
            covariance = self.moments.matrix(centred=with_bias)
            x, y = self.x.transpose(0, 1), (y - y_mean).transpose(0, 1)

            def slope_of(start: int) -> Tensor:
                panel = slice(start, start + PANEL)
                return product(x[..., panel].mT, y) / rows - product(covariance[:, panel], prior.mT)

            slope = torch.cat(list(parallel_map(slope_of, range(0, inputs, PANEL))), 1)
            ridge = usual_ridge(inputs, rows)
            if rows < AMPLE_ROWS * inputs:
                some = slice(None, None, math.ceil(y.shape[2] / JUDGING_CHANNELS))
                held = x[:, ::HELD_OUT] - x_mean[:, None]
                residual = y[:, ::HELD_OUT, some] - product(held, prior[:, some].mT)
                ridge = _best_ridge(covariance, slope[..., some], rows, held, residual)
            weight = prior + _solved(damped_factor(covariance, ridge), slope).mT
        return weight, (y_mean - (weight @ x_mean[..., None])[..., 0]).flatten() if with_bias else None


def _solved(factor: Tensor, sides: Tensor) -> Tensor:
    """(factor factor')^-1 sides, with the columns shared among the cores."""
    solve = partial(torch.cholesky_solve, input2=factor)
    return torch.cat(list(parallel_map(solve, torch.split(sides, SOLVED_AT_ONCE, 2))), 2)


def _best_ridge(covariance: Tensor, slope: Tensor, rows: int, held: Tensor, residual: Tensor) -> float:
    """Solve without the held rows, from the strongest ridge down, for as long as their error falls."""
    others, slope = covariance - product(held.mT, held) / rows, slope - product(held.mT, residual) / rows

    def error_at(ridge: float) -> float:
        change = torch.cholesky_solve(slope, damped_factor(others, ridge))
        return float((residual - product(held, change)).square().sum())

    best, least = 1e3, float(residual.square().sum())
    for ridge, error in zip(RIDGES[::-1], parallel_map(error_at, RIDGES[::-1], 2, ahead=1), strict=True):
        if error > least:
            break
        best, least = ridge, error
    return best
