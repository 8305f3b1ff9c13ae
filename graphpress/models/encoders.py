"""From a DGL graph to an embedding per node: one encoder for each --nnmode."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from graphpress.util.dgl_import import load_dgl

HEADS = 4
HOPS = 2


class Encoder(nn.Module):
    """simple_ff sees each node alone. ff_gnn averages over neighbours, ff_gnn_attention weighs them (GATv2), and
    ff_transf_attention follows graph convolutions with a transformer layer in which every node sees every other.
    """

    def __init__(self, nnmode: str, features: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width))
        self.hops = nn.ModuleList([] if nnmode == "simple_ff" else [_hop(nnmode, width) for _ in range(HOPS)])
        self.transformer = None
        if nnmode == "ff_transf_attention":
            self.transformer = nn.TransformerEncoderLayer(width, HEADS, 2 * width, dropout=0.0, norm_first=True)
        self.norm = nn.LayerNorm(width)

    def forward(self, graph: Any) -> Tensor:
        """graph: from `message_graph`. Returns (nodes, width)."""
        nodes = self.embed(graph.ndata["features"])
        for hop in self.hops:
            nodes = nodes + nn.functional.silu(hop(graph, nodes).flatten(1))
        embeddings: Tensor = self.norm(nodes if self.transformer is None else self.transformer(nodes))
        return embeddings


def _hop(nnmode: str, width: int) -> nn.Module:
    layers = load_dgl().nn.pytorch
    attention = nnmode == "ff_gnn_attention"
    hop: nn.Module = layers.GATv2Conv(width, width // HEADS, HEADS) if attention else layers.GraphConv(width, width)
    return hop


def message_graph(graph: Any) -> Any:
    """A choice matters upstream as well as downstream, so messages travel both ways, and each node hears itself."""
    dgl = load_dgl()
    return dgl.add_self_loop(dgl.add_reverse_edges(graph))
