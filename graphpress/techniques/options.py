"""The techniques' names, and what the user can tell them. This module imports nothing heavy."""

from __future__ import annotations

from dataclasses import dataclass

from graphpress.util.options import number, one_of, option, pair

# Precision, then the registry's.
TECHNIQUES = ("precision", "pruning", "low-rank", "perforation", "sampling", "blocks", "resolution", "tokens")
RANKINGS = ("second-order", "l1")


@dataclass(frozen=True)
class TechniqueOptions:
    prune_range: tuple[float, float] = option(
        (0.0, 0.95), pair(number(0, 1), "LEAST", "MOST"), "the share of a width that pruning removes"
    )
    ranking: str = option(RANKINGS[0], one_of(RANKINGS), "how pruning ranks channels")

    def for_techniques(self) -> TechniqueOptions:
        """Without the fields that a subclass adds."""
        return TechniqueOptions(self.prune_range, self.ranking)
