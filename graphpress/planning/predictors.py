"""Predictors of a plan's loss beside the tables' sum, which is ApproxTuner's P2."""

from __future__ import annotations

import io
import json
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.optimize import minimize_scalar

from graphpress.envs.compression import CompressionEnv
from graphpress.errors import InputError
from graphpress.measure.answers import Answer
from graphpress.measure.probes import Probe
from graphpress.planning.evaluator import Evaluator
from graphpress.profiling.change_losses import change_probe
from graphpress.profiling.sensitivity import precision_probe
from graphpress.techniques.approximation import Setting
from graphpress.util.arrays import Array
from graphpress.util.clock import Allowance

P1_FORMAT_VERSION = 1
SHORTLIST = 3  # options per node, besides one that keeps the budgets within reach
MAX_VALUES = 200_000  # of the outputs on all samples, per stored change


def shortlist(env: CompressionEnv) -> list[list[int]]:
    """For each node, the options that are cheapest at the graph's prices."""
    menus = []
    for node, safe in enumerate(env.feasible_plans[0].tolist()):
        priced = env.tables.local(node, env.prices.reference) @ env.prices.weights
        menus.append(sorted({safe, *np.argsort(priced, kind="stable")[:SHORTLIST].tolist()}))
    return menus


class OutputSum:
    """P1: loss = metric(original outputs + alpha * the sum of each option's change to them).

    Errors that point the same way add up and opposite ones cancel, which a sum of losses cannot see.
    """

    def __init__(self, evaluator: Evaluator, allowance: Allowance) -> None:
        profile = evaluator.profile
        self._evaluator, self._prober, self._readings = evaluator, profile.findings.prober, evaluator.work.readings
        self._evidence = profile.evidence(evaluator.work)
        if not self._readings.main.additive:
            raise InputError("--predictor p1 cannot add up changes to boxes or classes that the model chooses. Use p2.")
        self._metrics = [metric for metric in self._readings.metrics if metric.additive]
        values = sum(metric.view(evaluator.work.validation_answers[0]).size for metric in self._metrics)
        affordable = self._prober.feeds_for(2 * SHORTLIST * len(profile.choices), allowance)
        self._feeds = min(affordable, max(2, MAX_VALUES // values))
        self._original = self._joined(self._prober.originals(self._feeds))
        self._changes: dict[Hashable, list[Array]] = {}
        self.alpha = 1.0

    def _joined(self, answers: Sequence[Answer]) -> list[Array]:
        """Each reading's view of all samples at once."""
        return [np.concatenate(list(map(metric.view, answers))).astype(np.float32) for metric in self._metrics]

    def _probes(self, node: int, option: int) -> list[Probe]:
        """An approximation and its precision are probed apart, so that their combinations share the passes."""
        profile, probes = self._evaluator.profile, []
        choice = profile.choices[node][option]
        if choice.change:
            probes.append(change_probe(profile, self._evidence, profile.graph.nodes[node].id, choice.change))
        if isinstance(choice.value, Setting) and choice.value.precision.quantized:
            probes.append(precision_probe(profile.rewriter, node, choice.value.precision))
        return probes

    def prepare(self, menus: Sequence[Sequence[int]]) -> None:
        """Probe the options not seen yet, and fit alpha to the plans measured so far."""
        probes = {p.key: p for node, menu in enumerate(menus) for option in menu for p in self._probes(node, option)}
        new = [probe for key, probe in probes.items() if key not in self._changes]
        for key, answers in self._prober.answers(new, self._feeds, "P1's output changes") if new else ():
            pairs = zip(self._joined(answers), self._original, strict=True)
            self._changes[key] = [np.nan_to_num(x - base) if x.shape == base.shape else -base for x, base in pairs]
        trials = self._evaluator.measured.values()
        if measured := [(plan, m.quality.loss.value) for plan, m in trials if m.quality and m.quality.loss.value]:
            sums, real = [self._sum(plan) for plan, _ in measured], np.log([loss for _, loss in measured])

            def misfit(log_alpha: float) -> float:
                return float(np.square(np.log([self._loss(s, np.exp(log_alpha)) + 1e-30 for s in sums]) - real).sum())

            self.alpha = float(np.exp(minimize_scalar(misfit, bounds=(-2, 2), method="bounded").x))

    def _sum(self, plan: Array) -> list[Array]:
        changes = [self._changes[p.key] for node, option in enumerate(plan) for p in self._probes(node, option)]
        return [sum((change[n] for change in changes), np.zeros_like(base)) for n, base in enumerate(self._original)]

    def _loss(self, changes: list[Array], alpha: float) -> float:
        return self._prober.scale * sum(
            self._readings.weight(metric) * metric.distance(base, base + alpha * change, self._prober.temperature)
            for metric, base, change in zip(self._metrics, self._original, changes, strict=True)
        )

    def __call__(self, plans: Array) -> Array:
        return np.array([self._loss(self._sum(plan), self.alpha) for plan in plans])

    def file_bytes(self) -> bytes:
        """An npz with the original's outputs and, in the order of the header's `options`, the change from each."""
        nodes, prober = self._evaluator.profile.graph.nodes, self._prober
        keys = [key for key in self._changes if isinstance(key, tuple)]
        options = [[nodes[node].id if isinstance(node, int) else node, probed.name] for node, probed in keys]
        header = {"format_version": P1_FORMAT_VERSION, "options": options, "alpha": self.alpha}
        header |= {"temperature": prober.temperature, "scale": prober.scale, "metric": self._readings.main.name}
        arrays = {"header": np.array(json.dumps(header))}
        for n, base in enumerate(self._original):
            arrays |= {f"original{n}": base, f"changes{n}": np.array([self._changes[key][n] for key in keys])}
        buffer = io.BytesIO()
        np.savez_compressed(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()
