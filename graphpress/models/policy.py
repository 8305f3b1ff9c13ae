"""The actor-critic. It scores options from their features, so it fits any graph and any number of options."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from graphpress.envs.interface import KINDS
from graphpress.models.encoders import Encoder, zero_linear
from graphpress.models.own_encoder import OwnEncoder
from graphpress.util.plugins import Given

MASKED = -1e9  # finite, so that no NaN reaches a gradient
KEY_SIZE = 16
# Once a policy is certain, Adam goes on moving its outputs at full pace, so each exponent needs a limit.
MAX_LOG_PRICE = 9.0
DIRECT_GAIN = 4.0  # a price must rise steeply as its budget runs out, and Adam moves each weight at the same pace


class Start(NamedTuple):
    """Of an untrained policy."""

    sharpness: float  # per typical loss
    max_log_sharpness: float
    price: float
    price_gain: float  # a given price multiplies large numbers in the logits, so it has to move in small steps


# Without a prior, the policy has to learn what costs are worth, and one that grew sharp would stop learning that.
STARTS = {"prices": Start(10.0, 9.0, 1.0, 0.1), "none": Start(2.5, 1.6, 0.5, 1.0)}


@dataclass(frozen=True)
class Architecture:
    nnmode: str
    graph_feat_size: int
    emb_size: int
    prior: str
    node_features: int
    edge_features: int
    context_features: int
    option_features: int
    cost_features: int

    @property
    def kinds(self) -> int:
        """Of cost. Placement has none."""
        return KINDS if self.cost_features else 0

    @property
    def key_size(self) -> int:
        return 0 if self.prior == "none" else KEY_SIZE


class Steps(NamedTuple):
    """Observations as tensors, with any leading axes."""

    context: Tensor
    cost_features: Tensor
    features: Tensor
    mask: Tensor
    loss: Tensor
    costs: Tensor


class Policy(nn.Module):
    """logit = -sharpness * (loss + prices @ costs) + query @ key(option).

    Prices, sharpness and query come from the node, the graph and the budgets left. Every cost goes through the same
    weights, so there may be any number. Where the costs come priced, the policy's prices are factors on those.
    Where they do not, there is no query: it would learn habits that hide the prices' errors, and never outgrow them.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        sizes = a.node_features, a.edge_features, a.graph_feat_size
        self.encoder = OwnEncoder(a.nnmode, *sizes) if isinstance(a.nnmode, Given) else Encoder(a.nnmode, *sizes)
        self.from_node = nn.Linear(2 * a.graph_feat_size, 2 * a.emb_size)
        self.from_context = nn.Linear(a.context_features, 2 * a.emb_size, bias=False)
        self.actor, self.critic = _head(a.emb_size, a.kinds + 1 + a.key_size), _head(a.emb_size, 1)
        self.key = nn.Sequential(nn.Linear(a.option_features, a.key_size), nn.Tanh()) if a.key_size else None
        self.costs = CostLayers(a.cost_features, a.emb_size) if a.kinds else None

    def encode(self, graph: Any) -> Tensor:
        """(nodes, 2 * emb_size): each node's part of the actor's and the critic's first layer."""
        nodes = self.encoder(graph)
        summary = _undecided(graph, nodes) if self.architecture.prior == "none" else nodes.mean(0).expand_as(nodes)
        encoded: Tensor = self.from_node(torch.cat([nodes, summary], 1))
        return encoded

    def forward(self, encoded: Tensor, steps: Steps) -> tuple[Tensor, Tensor]:
        """Log-probabilities (..., options) and values (...). `encoded` holds the deciding nodes' rows of `encode`."""
        start, hidden = STARTS[self.architecture.prior], encoded + self.from_context(steps.context)
        if self.costs:
            hidden, log_prices = self.costs(hidden, steps.cost_features)
        for_actor, for_critic = hidden.chunk(2, -1)
        sizes = [self.architecture.kinds, 1, self.architecture.key_size]
        by_kind, log_sharpness, query = self.actor(for_actor).split(sizes, -1)
        priced = steps.loss
        if self.costs:
            log_prices = log_prices + (steps.cost_features[..., :KINDS] * by_kind[..., None, :]).sum(-1)
            prices = start.price * torch.exp((start.price_gain * log_prices).clamp(max=MAX_LOG_PRICE))
            priced = priced + (steps.costs * prices[..., None, :]).sum(-1)
        sharpness = torch.exp((log_sharpness + math.log(start.sharpness)).clamp(max=start.max_log_sharpness))
        liking = (self.key(steps.features) * query[..., None, :]).sum(-1) if self.key else 0
        return masked_log_softmax(liking - sharpness * priced, steps.mask), self.critic(for_critic)[..., 0]


def _undecided(graph: Any, nodes: Tensor) -> Tensor:
    """For each node, the mean by size of itself and those that are decided later: they share what is left."""
    backwards = graph.ndata["step"].argsort(descending=True)
    sizes = graph.ndata["size"][backwards, None]
    means: Tensor = (nodes[backwards] * sizes).cumsum(0) / sizes.cumsum(0)
    return means[backwards.argsort()]


class CostLayers(nn.Module):
    """The weights that all costs share. At first they change nothing."""

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(features, width)
        self.to_hidden, self.to_price = zero_linear(width, 2 * width), zero_linear(width, 1)
        self.direct = zero_linear(features, 1)

    def forward(self, hidden: Tensor, cost_features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns `hidden` with all costs taken in, and the logarithm of a price for each, (..., costs)."""
        each = self.embed(cost_features)
        hidden = hidden + self.to_hidden(nn.functional.silu(each).sum(-2))
        for_actor = hidden.chunk(2, -1)[0]
        log_prices = self.to_price(nn.functional.silu(each + for_actor[..., None, :]))
        return hidden, (log_prices + DIRECT_GAIN * self.direct(cost_features))[..., 0]


def _head(width: int, outputs: int) -> nn.Module:
    """It starts at zero, so an untrained policy is just its `Start`."""
    return nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU(), zero_linear(width, outputs))


def masked_log_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    # Shifted first: the only allowed option may be so bad that its own logit lies below MASKED.
    top = logits.detach().masked_fill(~mask, -torch.inf).amax(-1, keepdim=True)
    return (logits - top).masked_fill(~mask, MASKED).log_softmax(-1)


def entropy(log_probabilities: Tensor) -> Tensor:
    """A masked option's probability is exactly 0, so it adds nothing."""
    return -(log_probabilities.exp() * log_probabilities).sum(-1)
