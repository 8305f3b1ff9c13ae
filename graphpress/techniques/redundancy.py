"""A cheap look at whether changes to a network's structure will pay."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from graphpress.techniques.evidence import Evidence
from graphpress.util.matmul import product
from graphpress.util.parallel import parallel_map

LAYERS = 6  # that stand for all
MAX_CHANNELS = 1024  # of which the eigenvalues are taken
FREE_LOSS = 0.1  # of a point, for the whole network
PAYING_SHARE = 1 / 3  # of the weights


def is_redundant(evidence: Evidence, point_loss: float) -> bool:
    """Whether many weights could go at almost no loss: dead inputs, or directions that a layer's outputs never take."""
    layers, constants = evidence.model.layers, evidence.model.network.constants
    sizes = {index: constants[layers[index].weight].size for index in _thinnable(evidence)}
    drawn = _spread_over_weights(sizes)

    def spare_share(index: int) -> float:
        loss = FREE_LOSS * point_loss * sizes[index] / sum(sizes.values())
        return drawn[index] / LAYERS * _spare_share(evidence, index, loss / (evidence.sensitivities[index] or 1e-30))

    return sum(parallel_map(spare_share, drawn, 2)) > PAYING_SHARE


def _spread_over_weights(sizes: dict[int, int]) -> Counter[int]:
    """The layers of evenly spaced weights, with how often each is hit. Late layers have far more to spare."""
    indices, ends = list(sizes), np.cumsum(list(sizes.values()))
    places = (np.arange(LAYERS) + 0.5) / LAYERS * sum(sizes.values())
    return Counter(indices[n] for n in np.searchsorted(ends, places)) if sizes else Counter()


def _spare_share(evidence: Evidence, index: int, error: float) -> float:
    """Of the layer's weights, within that squared error of its output."""
    weight, covariance = evidence.weight(index)[0], evidence.covariance(index)[0]
    channels, inputs = weight.shape
    by_input = (weight.square().sum(0) * covariance.diagonal()).sort().values
    dead = int((by_input.cumsum(0) <= error).sum())
    energies = _energies(weight, covariance)
    rank = int((energies.cumsum(0) > error).sum())
    seen = min(len(energies), evidence.moments[index].rows)  # a rank near this says nothing of the layer's own
    low_rank = 1 - rank * (channels + inputs) / weight.numel() if 2 * rank < seen else 0.0
    return max(dead / inputs, low_rank)


def least_thinning_loss(evidence: Evidence, macs: Sequence[float], saved_macs: float) -> float:
    """A hopeful estimate for pruning or low rank: any direction of a layer's output may go, with its share of the MACs.

    `macs` are by layer. The loss is infinite if the layers that can be thinned have too few.
    """

    def directions(index: int) -> Tensor:
        """(directions, 2): the loss and the MACs of each."""
        weight = evidence.weight(index)[0]
        if len(weight) > weight.shape[1]:  # it has no more directions than inputs
            weight = torch.linalg.qr(weight, mode="r").R
        energies = _energies(weight, evidence.covariance(index)[0])
        each = torch.full_like(energies, macs[index] / len(energies))
        return torch.stack([evidence.sensitivities[index] * energies, each], 1).double()

    losses, savings = torch.cat([torch.zeros(0, 2), *parallel_map(directions, _thinnable(evidence), 2)]).T
    order = (losses / savings).argsort()
    enough = savings[order].cumsum(0) >= saved_macs
    return float(losses[order].cumsum(0)[enough][0]) if enough.any() else math.inf


def _thinnable(evidence: Evidence) -> list[int]:
    layers = evidence.model.layers
    return [i for i, x in evidence.moments.items() if x.has_matrix and layers[i].refittable and layers[i].groups == 1]


def _energies(weight: Tensor, covariance: Tensor) -> Tensor:
    """The variance of the layer's output in each of its principal directions, rising. Some channels stand for all."""
    some = weight[:: -(-len(weight) // MAX_CHANNELS)]
    energies: Tensor = torch.linalg.eigvalsh(product(product(some, covariance), some.T))
    return energies.clamp_min(0) * len(weight) / len(some)
