"""The distance between two answers, in torch."""

from __future__ import annotations

import torch
from torch import Tensor

from graphpress.metrics.classes import Binary, Classes
from graphpress.metrics.detection import Detection
from graphpress.metrics.metric import Metric


def distance(wanted: Tensor, found: Tensor, metric: Metric, number: int, temperature: float) -> Tensor:
    """Of the metric's output with this number."""
    if not isinstance(metric, Classes):
        return ((found - wanted).square() / _mean_squares(wanted, metric)).mean()
    p, q = (_log_shares(x, metric, number, temperature) for x in (wanted, found))
    return (p.exp() * (p - q)).sum(-1).mean()


def weighted(answer: Tensor, metric: Metric, number: int, temperature: float) -> Tensor:
    """The answer in units in which a small change's distance is proportional to its squared length."""
    if not isinstance(metric, Classes):
        return answer / _mean_squares(answer.detach(), metric).sqrt()
    shares = _log_shares(answer, metric, number, temperature)
    return shares * (shares.detach() / 2).exp()


def _mean_squares(x: Tensor, metric: Metric) -> Tensor:
    """By channel, as boxes must not drown out scores."""
    places = (0, 2) if isinstance(metric, Detection) and metric.layout.transposed else (0, 1)
    scale = x.square().mean(places if x.ndim == 3 else None, keepdim=True)
    return scale + 1e-3 * scale.mean() + 1e-20


def _log_shares(x: Tensor, metric: Classes, number: int, temperature: float) -> Tensor:
    if isinstance(metric, Binary):
        x = torch.stack([1 - x if metric.probabilities[number] else torch.zeros_like(x), x], -1)
    logits = x.clamp_min(1e-12).log() if metric.probabilities[number] else x
    return (logits / temperature).log_softmax(-1)
