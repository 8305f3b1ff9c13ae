"""From a DGL graph to an embedding per node: one encoder for each --nnmode."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from graphpress.util.arrays import Array
from graphpress.util.dgl_import import load_dgl

HEADS = 4
HOPS = 2


class Encoder(nn.Module):
    """simple_ff sees each node alone. ff_gnn averages over neighbours, ff_gnn_attention weighs them (GATv2), and
    ff_transf_attention follows graph convolutions with a transformer layer in which every node sees every other.
    """

    def __init__(self, nnmode: str, features: int, edge_features: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width))
        hop = Attention if nnmode == "ff_gnn_attention" else Convolution
        self.hops = nn.ModuleList([] if nnmode == "simple_ff" else [hop(edge_features, width) for _ in range(HOPS)])
        self.transformer = None
        if nnmode == "ff_transf_attention":
            self.transformer = nn.TransformerEncoderLayer(width, HEADS, 2 * width, dropout=0.0, norm_first=True)
        self.norm = nn.LayerNorm(width)
        self.pulled = nn.Linear(2, width, bias=False) if self.hops else None

    def forward(self, graph: Any) -> Tensor:
        """graph: from `message_graph`. Returns (nodes, width)."""
        nodes = self.embed(graph.ndata["features"])
        if self.pulled:  # interactions add up, which the hops' weighted means cannot show
            pulls = nodes.new_zeros(len(nodes), 2).index_add(0, graph.edges()[1], graph.edata["pull"])
            nodes = nodes + self.pulled(pulls.asinh())
        for hop in self.hops:
            nodes = nodes + nn.functional.silu(hop(graph, nodes))
        embeddings: Tensor = self.norm(nodes if self.transformer is None else self.transformer(nodes))
        return embeddings


class EdgeTerms(nn.Module):
    """What an edge's features do to its message: they scale it and shift it. At first they do nothing."""

    def __init__(self, edge_features: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(edge_features, width), nn.SiLU(), zero_linear(width, 2 * width))

    def forward(self, graph: Any, sent: Tensor) -> Tensor:
        """sent: (nodes, width). Returns (edges, width)."""
        scale, shift = self.layers(graph.edata["features"]).chunk(2, 1)
        messages: Tensor = sent[graph.edges()[0]] * (1 + scale) + shift
        return messages


class Convolution(nn.Module):
    """A graph convolution (Kipf and Welling, 2017), with edge features."""

    def __init__(self, edge_features: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(width, width)))
        self.bias = nn.Parameter(torch.zeros(width))
        self.edges = EdgeTerms(edge_features, width)

    def forward(self, graph: Any, nodes: Tensor) -> Tensor:
        sources, targets = graph.edges()
        degrees = graph.in_degrees()  # as many as go out
        messages = self.edges(graph, nodes @ self.weight) * (degrees[sources] * degrees[targets]).rsqrt()[:, None]
        return torch.zeros_like(nodes).index_add(0, targets, messages) + self.bias


class Attention(nn.Module):
    """GATv2 (Brody et al., 2022). An edge's features bear on its message, and through it on its score."""

    def __init__(self, edge_features: int, width: int) -> None:
        super().__init__()
        self.fc_src, self.fc_dst = nn.Linear(width, width), nn.Linear(width, width)
        self.attn = nn.Parameter(torch.empty(1, HEADS, width // HEADS))
        for weight in (self.fc_src.weight, self.fc_dst.weight, self.attn):
            nn.init.xavier_normal_(weight, nn.init.calculate_gain("relu"))
        self.edges = EdgeTerms(edge_features, width)

    def forward(self, graph: Any, nodes: Tensor, get_attention: bool = False) -> Tensor | tuple[Tensor, Tensor]:
        """(nodes, width); with `get_attention` also (edges, heads, 1), as DGL's layers give it."""
        targets = graph.edges()[1]
        messages = self.edges(graph, self.fc_src(nodes))
        meeting = nn.functional.leaky_relu(messages + self.fc_dst(nodes)[targets], 0.2)
        scores = (meeting.view(len(targets), HEADS, -1) * self.attn).sum(2, keepdim=True)
        attention = load_dgl().ops.edge_softmax(graph, scores)
        weighted = (messages.view(len(targets), HEADS, -1) * attention).flatten(1)
        heard = torch.zeros_like(nodes).index_add(0, targets, weighted)
        return (heard, attention) if get_attention else heard


def zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def message_graph(graph: Any, order: Array) -> Any:
    """A choice matters upstream as well as downstream, so messages travel both ways, and each node hears itself.

    An edge's features gain its direction, and whether its sender is decided after its receiver. Its pull is about the
    share that its interaction adds to the receiver's loss: (edges, 2), from a sender that is decided later, or not.
    """
    sources, targets = graph.edges()
    nodes, count = graph.nodes(), len(sources)

    def per_message(values: Tensor) -> Tensor:
        return torch.cat([values, values, values.new_zeros(len(nodes), *values.shape[1:])])

    own = per_message(graph.edata.get("features", torch.zeros(count, 0)))
    correlations = per_message(graph.edata.get("correlation", torch.zeros(count)))
    sizes = graph.ndata.get("size", torch.ones(len(nodes)))
    sources, targets = torch.cat([sources, targets, nodes]), torch.cat([targets, sources, nodes])
    steps = torch.full((len(nodes),), -1).index_copy(0, torch.from_numpy(order), torch.arange(len(order)))
    direction = torch.cat([torch.ones(count), -torch.ones(count), torch.zeros(len(nodes))])
    lateness, pulls = (steps[sources] - steps[targets]).sign(), correlations * (sizes[sources] / sizes[targets]).sqrt()
    messages = load_dgl().graph((sources, targets), num_nodes=len(nodes))
    messages.ndata.update({"features": graph.ndata["features"], "size": sizes, "step": steps})
    messages.edata["features"] = torch.column_stack([own, direction, lateness])
    messages.edata["pull"] = torch.column_stack([pulls * (lateness > 0), pulls * (lateness <= 0)])
    return messages
