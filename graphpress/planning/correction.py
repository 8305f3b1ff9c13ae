"""Correcting the graph's numbers from plans that were built and measured.

A prediction is a sum of terms. Each term belongs to a few groups (all terms, one layer, one width, one kernel), and
each group has a gain. With only a few measurements, priors decide which groups take up an error.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from graphpress.graph.graph import Graph
from graphpress.graph.tables import COLUMNS, Tables
from graphpress.planning.trial import Measurement
from graphpress.profiling.profile import ROUNDING, Profile
from graphpress.util.arrays import Array

Group = tuple[Hashable, ...]  # its first item names its kind
# Standard deviations of the logarithm of a gain, by kind of group, and of a measurement.
LOSS_PRIORS = {"all": 1.0, "whole": 0.3, "cause": 0.4, "precision": 0.25, "node": 0.3, "noise": 0.04}
LATENCY_PRIORS = {"all": 0.04, "kernel": 0.04, "node": 0.1, "conversions": 0.5, "overhead": 0.2, "noise": 0.02}
DISTANCE = 4  # how much less a measurement counts for each factor of e between it and the latest


@dataclass(frozen=True)
class Term:
    key: Hashable  # the number of the graph that it is a part of
    value: float
    groups: tuple[Group, ...]


def fit_terms(
    terms: Sequence[Term], used: Sequence[Mapping[Hashable, float]], measured: Array, priors: dict[str, float]
) -> dict[Hashable, float]:
    """The corrected number for each key; measurement m is the sum of these times `used[m]`.

    Gauss-Newton on the logarithms, solved in the space of the measurements, which are few.
    """
    columns = {group: column for column, group in enumerate(dict.fromkeys(g for term in terms for g in term.groups))}
    cells = np.array([(row, columns[group]) for row, term in enumerate(terms) for group in term.groups]).T
    membership = sparse.csr_array((np.ones(cells.shape[1]), tuple(cells)), shape=(len(terms), len(columns)))
    values = np.array([term.value for term in terms])
    chosen = values * np.array([[counts.get(term.key, 0) for term in terms] for counts in used])
    usable = (chosen.sum(1) > 0) & (measured > 0)
    chosen, measured = chosen[usable], measured[usable]
    variances, gains = np.array([priors[str(group[0])] ** 2 for group in columns]), np.zeros(len(columns))
    for _ in range(8 if usable.any() else 0):
        parts = chosen * np.exp(membership @ gains)
        slopes = (parts / parts.sum(1, keepdims=True)) @ membership
        errors = np.log(measured / parts.sum(1)) + slopes @ gains
        spread = (slopes * variances) @ slopes.T + np.diag(
            np.square(priors["noise"] * (1 + DISTANCE * np.abs(np.log(measured / measured[-1]))))
        )
        gains += 0.7 * (variances * (np.linalg.solve(spread, errors) @ slopes) - gains)
    corrected: dict[Hashable, float] = defaultdict(float)
    for term, value in zip(terms, values * np.exp(membership @ gains), strict=True):
        corrected[term.key] += float(f"{value:.6g}")
    return corrected


def correct_graph(profile: Profile, measured: Sequence[tuple[Array, Measurement]]) -> Graph:
    graph, plans = profile.graph, [plan for plan, _ in measured]
    real = np.array([m.quality.loss.value if m.quality else 0.0 for _, m in measured])  # a zero teaches nothing
    losses = fit_terms(_loss_terms(profile), [_counts(graph, x.tolist(), "loss") for x in plans], real, LOSS_PRIORS)
    timed = np.array([m.costs["latency_ms"] for _, m in measured])
    used = [_counts(graph, plan.tolist(), "latency_ms") for plan in plans]
    ms = fit_terms(_latency_terms(profile), used, timed, LATENCY_PRIORS)
    nodes = []
    for index, node in enumerate(graph.nodes):
        options = []
        for number, option in enumerate(node.options):
            scaling = {side: part | {"latency_ms": ms[index, number, side]} for side, part in option.scaling.items()}
            costs = option.costs | {"latency_ms": ms[index, number] + sum(p["latency_ms"] for p in scaling.values())}
            options.append(replace(option, loss=losses[index, number], costs=costs, scaling=scaling))
        nodes.append(replace(node, options=tuple(options)))
    edges = tuple(replace(edge, conversion_ms=ms[edge]) for edge in graph.edges)
    # Sizes and MACs are exact but for a few small nodes. The largest error keeps a miss from recurring.
    fixed, totals = {"latency_ms": ms["fixed"]}, Tables(graph).totals(np.array(plans))
    for key in (key for key in graph.costs if key != "latency_ms"):
        errors = np.array([m.costs[key] for _, m in measured]) - totals[:, COLUMNS[key]]
        fixed[key] = max(round(graph.fixed[key] + errors.max()), 0)
    provenance = graph.provenance | {"corrected_from_measured_plans": len(measured)}
    interactions = tuple(
        replace(pair, loss=[[losses[pair.nodes, a, b] for b in range(len(row))] for a, row in enumerate(pair.loss)])
        for pair in graph.interactions
    )
    return replace(
        graph, nodes=tuple(nodes), edges=edges, fixed=fixed, provenance=provenance, interactions=interactions
    )


def _counts(graph: Graph, plan: list[int], key: str) -> dict[Hashable, float]:
    """How often each of the graph's numbers counts in a plan's loss, or in one of its costs."""
    domains = [node.options[number].domain for node, number in zip(graph.nodes, plan, strict=True)]
    crossed = [edge for edge in graph.edges if domains[edge.src] != domains[edge.dst]]
    cells = [(pair.nodes, *(plan[node] for node in pair.nodes)) for pair in graph.interactions]
    used: dict[Hashable, float] = dict.fromkeys(["fixed", *crossed, *cells], 1.0)
    for index, number in enumerate(plan):
        used[index, number] = factor = graph.factor(index, plan, key)
        used |= {(index, number, side): factor * left for side, left in graph.multipliers(index, plan).items()}
    return used


def _loss_terms(profile: Profile) -> list[Term]:
    terms = []
    for index, choices in enumerate(profile.choices):
        for number, choice in enumerate(choices):
            for cause, loss in choice.losses.items():
                groups: tuple[Group, ...] = (("cause", cause), ("node", index, cause))
                # A loss that was probed whole does not share the error of a sum of many small ones.
                groups += (("whole",),) if profile.graph.nodes[index].multiplies else (("all",),)
                if cause in ROUNDING:
                    precision = choice.setting.precision
                    groups += (("precision", precision.bits if cause == "weights" else precision.compute),)
                terms.append(Term((index, number), loss, groups))
    for pair in profile.graph.interactions:
        groups = (("whole",), ("cause", *profile.choices[pair.nodes[0]][-1].losses), ("cause", "together"))
        terms += [Term((pair.nodes, *cell), float(loss), groups) for cell, loss in np.ndenumerate(pair.loss)]
    return terms


def _latency_terms(profile: Profile) -> list[Term]:
    graph = profile.graph
    terms = [Term("fixed", graph.fixed["latency_ms"], (("all",),))]
    terms += [Term(edge, edge.conversion_ms, (("all",), ("conversions",))) for edge in graph.edges]
    for index, layer in enumerate(profile.rewriter.layers):
        for number, option in enumerate(graph.nodes[index].options):
            setting = profile.choices[index][number].setting
            kernel = setting.precision.kernel(layer), setting.approximation and setting.approximation.technique
            groups = (("all",), ("kernel", kernel), ("node", index, kernel))
            parts = {side: part.get("latency_ms", 0.0) for side, part in option.scaling.items()}
            terms += [Term((index, number, side), ms, groups) for side, ms in parts.items()]
            rest = max(option.costs["latency_ms"] - sum(parts.values()), 0.0)
            terms.append(Term((index, number), rest, (*groups, ("overhead",)) if parts else groups))
    return terms
