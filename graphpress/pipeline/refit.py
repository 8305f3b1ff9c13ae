"""Correcting the graph's numbers from plans that were built and measured.

A prediction is a sum of terms. Each term belongs to a few groups (all terms, one layer, one width, one kernel), and
each group has a gain. With only a few measurements, priors decide which groups take up an error.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from graphpress.graph.graph import Graph
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.measure.latency import kernel_of
from graphpress.pipeline.profile import Profile
from graphpress.pipeline.trial import Measurement
from graphpress.util.arrays import Array

Group = tuple[Hashable, ...]  # its first item names its kind
# Standard deviations of the logarithm of a gain, by kind of group, and of a measurement.
LOSS_PRIORS = {"all": 2.0, "activations": 0.5, "width": 0.25, "layer": 0.3, "noise": 0.04}
LATENCY_PRIORS = {"all": 0.05, "kernel": 0.05, "layer": 0.1, "conversions": 0.7, "noise": 0.007}


@dataclass(frozen=True)
class Term:
    key: Hashable  # the number of the graph that it is a part of
    value: float
    groups: tuple[Group, ...]


def fit_terms(
    terms: Sequence[Term], used: Sequence[set[Hashable]], measured: Array, priors: dict[str, float]
) -> dict[Hashable, float]:
    """The corrected number for each key; measurement m is the sum over the keys in `used[m]`.

    Gauss-Newton on the logarithms, solved in the space of the measurements, which are few.
    """
    columns = {group: column for column, group in enumerate(dict.fromkeys(g for term in terms for g in term.groups))}
    cells = np.array([(row, columns[group]) for row, term in enumerate(terms) for group in term.groups]).T
    membership = sparse.csr_array((np.ones(cells.shape[1]), tuple(cells)), shape=(len(terms), len(columns)))
    values = np.array([term.value for term in terms])
    chosen = values * np.array([[term.key in keys for term in terms] for keys in used])
    usable = (chosen.sum(1) > 0) & (measured > 0)
    chosen, measured = chosen[usable], measured[usable]
    variances, gains = np.array([priors[str(group[0])] ** 2 for group in columns]), np.zeros(len(columns))
    for _ in range(8 if usable.any() else 0):
        parts = chosen * np.exp(membership @ gains)
        slopes = (parts / parts.sum(1, keepdims=True)) @ membership
        errors = np.log(measured / parts.sum(1)) + slopes @ gains
        spread = (slopes * variances) @ slopes.T + priors["noise"] ** 2 * np.eye(len(errors))
        gains += 0.7 * (variances * (np.linalg.solve(spread, errors) @ slopes) - gains)
    corrected: dict[Hashable, float] = defaultdict(float)
    for term, value in zip(terms, values * np.exp(membership @ gains), strict=True):
        corrected[term.key] += float(f"{value:.6g}")
    return corrected


def refit(profile: Profile, measured: Sequence[tuple[Array, Measurement]]) -> Graph:
    graph, plans = profile.graph, [plan for plan, _ in measured]
    used = [_keys_of(graph, plan) for plan in plans]
    losses = fit_terms(_loss_terms(profile), used, np.array([m.quality.loss.value for _, m in measured]), LOSS_PRIORS)
    ms = fit_terms(
        _latency_terms(profile), used, np.array([m.costs["latency_ms"] for _, m in measured]), LATENCY_PRIORS
    )
    nodes = []
    for index, node in enumerate(graph.nodes):
        options = (
            replace(option, loss=losses[index, choice], costs=option.costs | {"latency_ms": ms[index, choice]})
            for choice, option in enumerate(node.options)
        )
        nodes.append(replace(node, options=tuple(options)))
    edges = tuple(replace(edge, conversion_ms=ms[edge]) for edge in graph.edges)
    # Sizes are exact but for the few nodes where float and int8 meet. The largest error keeps a miss from recurring.
    extra = (
        np.array([m.costs["bytes"] for _, m in measured]) - Tables(graph).totals(np.array(plans))[:, COLUMNS["bytes"]]
    )
    fixed = graph.fixed | {"bytes": max(graph.fixed["bytes"] + float(extra.max()), 0), "latency_ms": ms["fixed"]}
    provenance = graph.provenance | {"corrected_from_measured_plans": len(measured)}
    return replace(graph, nodes=tuple(nodes), edges=edges, fixed=fixed, provenance=provenance)


def _keys_of(graph: Graph, plan: Array) -> set[Hashable]:
    domains = [node.options[choice].domain for node, choice in zip(graph.nodes, plan, strict=True)]
    return {"fixed", *enumerate(plan.tolist()), *(e for e in graph.edges if domains[e.src] != domains[e.dst])}


def _loss_terms(profile: Profile) -> list[Term]:
    terms = []
    for index, node in enumerate(profile.graph.nodes):
        for choice, (option, setting) in enumerate(zip(node.options, profile.builder.settings_of(index), strict=True)):
            of_activations = min(profile.sensitivities[index].activations[setting.compute], option.loss)
            of_weights = option.loss - of_activations
            terms.append(Term((index, choice), of_weights, (("all",), ("width", setting.bits), ("layer", index))))
            groups = (("all",), ("activations", setting.compute), ("layer", index, setting.compute))
            terms.append(Term((index, choice), of_activations, groups))
    return terms


def _latency_terms(profile: Profile) -> list[Term]:
    graph, builder = profile.graph, profile.builder
    terms = [Term("fixed", graph.fixed["latency_ms"], (("all",),))]
    terms += [Term(edge, edge.conversion_ms, (("all",), ("conversions",))) for edge in graph.edges]
    for index, node in enumerate(graph.nodes):
        for choice, (option, setting) in enumerate(zip(node.options, builder.settings_of(index), strict=True)):
            kernel = kernel_of(builder.layers[index], setting)
            groups = (("all",), ("kernel", kernel), ("layer", index, kernel))
            terms.append(Term((index, choice), option.costs["latency_ms"], groups))
    return terms
