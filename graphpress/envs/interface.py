"""What a search method may know about an environment. Nothing here is particular to compression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from graphpress.util.arrays import Array

KINDS = 3  # of cost that a policy can tell apart: size, time and work


@dataclass(frozen=True)
class Observation:
    """One node's choice, for a batch of episodes. Losses and costs share one unit, in which 1 is a typical loss."""

    context: Array  # (batch, context features)
    features: Array  # (batch, options, option features)
    mask: Array  # (batch, options); never all False in a row
    loss: Array  # (batch, options), marginal
    costs: Array  # (batch, options, costs), marginal; each at the whole graph's price for it, if prices are given
    cost_features: Array  # (batch, costs, cost features), of which the first KINDS mark the cost's kind, if any


@dataclass(frozen=True)
class Scores:
    loss: Array  # (plans,); lower is better, and NaN is worst
    reward: Array  # (plans,); the whole return of an episode that ends in the plan
    figures: dict[str, Array]  # for the logs: the costs, and whatever else describes a plan
    fits: Array | bool = True  # false for a dead end, and where the masks are off and a plan breaks a budget
    optimal: Array | bool = False  # true where a bound proves that no plan is better, which ends the search


class Episodes(Protocol):
    """A batch of episodes, all at the same step. Step t decides the node `order[t]`."""

    @property
    def order(self) -> Array: ...

    def observe(self) -> Observation: ...

    def step(self, actions: Array) -> Array:
        """Take an allowed option in each episode. The step rewards only guide: `returns` settles their sum."""
        ...

    def plans(self) -> Array:
        """(batch, nodes), once every node is decided. A `Revisable` one can also complete them sooner."""
        ...

    def returns(self, scores: Scores) -> Array:
        """What each episode earned in all, in the unit of the step rewards and but for a constant."""
        ...


class Environment(Protocol):
    @property
    def graph(self) -> Any:
        """A DGL graph with `ndata["features"]`, and perhaps `edata["features"]`."""
        ...

    @property
    def order(self) -> Array: ...

    @property
    def positions(self) -> Array:
        """(nodes, options, 2). Similar options lie about 1 apart, dearer ones further along the first axis.

        It says nothing about losses. Nodes with fewer options than others are padded with infinity.
        """
        ...

    @property
    def spending_pays(self) -> bool:
        """Whether good plans are known to lie at the edge of the budgets."""
        ...

    def reset(self, batch: int) -> Episodes: ...

    def usage(self, plans: Array) -> Array:
        """The largest share of any budget that each plan takes; up to 1 is allowed; 0 with the masks off."""
        ...

    def decode(self, preferences: Array) -> Array:
        """(batch, nodes, options) to plans: at each node, the most preferred option that is allowed."""
        ...

    def uniform_plans(self) -> Array:
        """The plans that make the same choice everywhere, allowed or not."""
        ...

    def score(self, plans: Array) -> Scores: ...


@runtime_checkable
class Revisable(Protocol):
    """An environment whose episodes can also start from a whole plan, and can do without prices."""

    def revise(self, plan: Array, batch: int, rng: np.random.Generator) -> Episodes:
        """Each episode decides a part of this plan again. The plan must fit."""
        ...

    def without_prices(self) -> Environment:
        """The same problem, with no price in its graph, observations, masks or step rewards."""
        ...


class Searcher(Protocol):
    """It may also have `remarks`, sentences for the user, and a `policy` to save."""

    def ask(self, most: int) -> Array:
        """Between 1 and `most` allowed plans, or none when the method has nothing more to try."""
        ...

    def tell(self, scores: Scores) -> dict[str, float]:
        """Learn from the scores of the last plans; returns the method's own diagnostics."""
        ...
