"""Running mean, covariance and range of the vectors that a layer multiplies by its weight."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from graphpress.network.external import Keep
from graphpress.util.arrays import Array
from graphpress.util.matmul import product
from graphpress.util.parallel import parallel_map

MAX_INPUTS = 12_288  # a covariance of so many inputs takes 600 MB; wider layers keep only its diagonal
PANEL = 384  # columns per panel of the symmetric product, of which only the lower half is computed


def kept_tensor(tensor: Tensor, keep: Keep) -> Tensor:
    """It may lie in a file, so it must not be written to."""
    return from_dlpack(keep(tensor.numpy())) if tensor.is_cpu else tensor


@dataclass(init=False, eq=False)
class Moments:
    rows: int
    low: Tensor
    high: Tensor
    _origin: Tensor  # near the mean, so that float32 sums lose nothing to it
    _sum: Tensor
    _squares: Tensor
    _products: Tensor | None

    def __init__(self, groups: int, inputs: int) -> None:
        self.rows = 0
        self.low, self.high = torch.zeros(groups, inputs), torch.zeros(groups, inputs)
        self._origin = torch.zeros(groups, 1, inputs)
        self._sum, self._squares = torch.zeros(groups, inputs), torch.zeros(groups, inputs)
        self._products = torch.zeros(groups, inputs, inputs) if inputs <= MAX_INPUTS else None

    def add(self, vectors: Array | Tensor, workers: int = 1) -> None:
        """vectors: (rows, groups, inputs), finite; they are overwritten."""
        if not len(vectors):
            return
        x = torch.as_tensor(vectors).transpose(0, 1)
        self.low, self.high = self.low.minimum(x.amin(1)), self.high.maximum(x.amax(1))
        if not self.rows:
            self._origin = x.mean(1, keepdim=True)
        x -= self._origin
        self.rows += x.shape[1]
        self._sum += x.sum(1)
        if self._products is None:
            self._squares += x.square().sum(1)
            return
        products = self._products

        def add_panel(start: int) -> None:
            stop = start + PANEL
            products[:, start:stop, :stop] += product(x[:, :, start:stop].mT, x[:, :, :stop])

        list(parallel_map(add_panel, reversed(range(0, x.shape[2], PANEL)), workers))
        self._squares = self._products.diagonal(dim1=1, dim2=2).clone()

    def hedge(self, doubt: float) -> None:
        """For inputs that only stand in for the real ones. Their mean is not relied on, and any input may be busy."""
        squares = self.diagonal(centred=False)
        self._squares = self.rows * (squares + doubt * (squares + squares.mean(1, keepdim=True)))
        if self._products is not None:
            self._products = self.matrix(centred=False).mul_(self.rows)
            self._products.diagonal(dim1=1, dim2=2).copy_(self._squares)
        self._origin, self._sum = torch.zeros_like(self._origin), torch.zeros_like(self._sum)

    def finish(self, keep: Keep) -> None:
        """Passes the covariance through `keep`. Nothing can be added after that."""
        if self._products is not None:
            self._products = kept_tensor(self._products, keep)

    @property
    def has_matrix(self) -> bool:
        return self._products is not None

    def mean(self) -> Tensor:
        return self._origin[:, 0] + self._sum / max(self.rows, 1)

    def diagonal(self, centred: bool) -> Tensor:
        variance = (self._squares / max(self.rows, 1) - (self._sum / max(self.rows, 1)).square()).clamp_min(0)
        return variance if centred else variance + self.mean().square()

    def matrix(self, centred: bool) -> Tensor:
        """The covariance or, where no bias can take up the mean's error, the second moment."""
        assert self._products is not None
        matrix = self._products.tril() / max(self.rows, 1)
        matrix += matrix.tril(-1).mT
        offset, mean = self._sum[..., None] / max(self.rows, 1), self.mean()[..., None]
        matrix.baddbmm_(offset, offset.mT, alpha=-1)
        return matrix if centred else matrix.baddbmm_(mean, mean.mT)
