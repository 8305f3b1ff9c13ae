"""A language model's scores for the next token."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphpress.data.samples import Truth
from graphpress.measure.answers import Answer
from graphpress.metrics.classes import Tokens
from graphpress.metrics.metric import DEAD, Answers, bounded
from graphpress.metrics.quality import Estimate, Quality, mean_of, share_of
from graphpress.util.arrays import Array
from graphpress.util.parallel import parallel_map


class Language(Tokens):
    """A window's scores are millions of values, so they stay in float32 and are passed over once."""

    name = "language"
    drop_power = 1.0

    def view(self, answer: Answer) -> list[Array]:
        return [_log_shares(self._logits(np.asarray(answer[self.outputs[0]], np.float32), self.probabilities[0]))]

    def distance(self, original: list[Array], view: list[Array], temperature: float = 1.0) -> float:
        return _divergence(original[0], _log_shares(view[0]))

    def loss(self, original: Answer, answer: Answer, temperature: float = 1.0) -> float:
        with np.errstate(all="ignore"):
            return bounded(_divergence(self.view(original)[0], self.view(answer)[0]))

    def steady_temperature(self, originals: Answers) -> float:
        return 1.0

    def compare(self, originals: Answers, answers: Answers, truth: Truth) -> Quality:
        labels = truth.labels if truth.labels is not None and len(truth.labels) == len(originals) else None

        def figures(number: int) -> tuple[Any, ...]:
            with np.errstate(all="ignore"):
                p, q = self.view(originals[number])[0], self.view(answers[number])[0]
                known = labels[number] if labels and len(labels[number]) == len(p) else np.zeros(0, np.int64)
                rows, shares = np.flatnonzero(known >= 0), np.exp(p)
                surprises = [np.nan_to_num(-x[rows, known[rows]], nan=50).clip(max=50) for x in (p, q)]
                entropy = -float(np.einsum("ij,ij", shares, p.clip(-100))) / len(p)
                return bounded(_divergence(p, q)), p.argmax(1) == q.argmax(1), *surprises, shares.mean(0), entropy

        losses, same, old, new, means, entropies = zip(*parallel_map(figures, range(len(originals))), strict=True)
        loss, mean = mean_of(np.array(losses)), np.mean(means, 0)
        before, after = np.concatenate(old), np.concatenate(new)
        constant_loss = -float(mean @ np.log(mean + 1e-30)) - float(np.mean(entropies))
        # Without the true tokens, the KL divergence is the rise on text that the original itself would write.
        rise = mean_of(after - before) if len(before) else loss
        return Quality(
            truth.count,
            self.name,
            self.loss_name,
            loss.scaled(1),
            "per cent more perplexity",
            Estimate(*(100 * float(np.expm1(min(x, 50))) for x in (rise.value, rise.low, rise.high))),
            dead=loss.value > DEAD * constant_loss > 1e-9,
            agreement=share_of(np.concatenate(same)),
            perplexity=_exponential(mean_of(after)) if len(before) else None,
            original_perplexity=_exponential(mean_of(before)) if len(before) else None,
        )


def _log_shares(logits: Array) -> Array:
    shifted: Array = logits - logits.max(1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(1, keepdims=True))
    return shifted


def _divergence(p: Array, q: Array) -> float:
    return float((np.exp(p) * (p.clip(-1e4) - q.clip(-1e4))).sum(1).mean())


def _exponential(x: Estimate) -> Estimate:
    return Estimate(*np.exp([x.value, x.low, x.high]).tolist())
