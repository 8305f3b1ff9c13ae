"""The agent's settings. This module imports nothing heavy, so that the command line can read the defaults."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

NNMODES = ("simple_ff", "ff_gnn", "ff_gnn_attention", "ff_transf_attention")
SHIPPED = Path(__file__).with_name("pretrained.npz")


@dataclass(frozen=True)
class PPOConfig:
    nnmode: str = "ff_gnn_attention"
    graph_feat_size: int = 32  # width of a node's embedding
    emb_size: int = 48  # width of the actor's and the critic's hidden layers
    update_timestep: int = 100  # episodes between updates
    K_epochs: int = 3  # gradient steps over those episodes
    eps_clip: float = 0.2  # how far one update may move an action's probability, as a ratio
    gamma: float = 1.0  # discount; a plan's loss is a plain sum
    lr: float = 0.01
    betas: tuple[float, float] = (0.9, 0.99)  # Adam's
    loss_entropy_c: float = 0.01
    loss_value_c: float = 0.5
    model: Path | None = None  # policy weights to start from
    pretrained: bool = True  # without `model`, start from the shipped policy if it has this architecture
