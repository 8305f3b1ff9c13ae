"""The environment as TRL's GRPOTrainer takes it.

TRL offers every public method but `reset` and `get_reward` to the model, with its docstring. The rest are properties.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from graphpress.tuner.catalog import Catalog, Source
from graphpress.tuner.episode import NOT_RESET, Episode
from graphpress.tuner.reward import Shaping


def schedule(count: int, seed: int = 0, graphs: Source | Iterable[Source] = ()) -> list[dict[str, Any]]:
    """Keywords for `reset`, as rows of a data set. They go evenly through all models and tiers, from `seed` on."""
    catalog = Catalog(graphs)
    return [catalog.scenario(seed=number).task for number in range(seed, seed + count)]


class ToolEnv:
    def __init__(self, graphs: Source | Iterable[Source] = ()) -> None:
        """`graphs` are files, folders or names of shipped graphs; by default, all the shipped ones."""
        self._catalog = Catalog(graphs)
        self._episode: Episode | None = None

    def reset(
        self, model_id: str | None = None, difficulty: str | None = None, seed: int | None = None, **row: object
    ) -> str:
        """Begin an episode and return its task. TRL passes a whole row of the data set; the rest of it is ignored."""
        self._episode = None
        self._episode = Episode(self._catalog.scenario(model_id, difficulty, seed))
        return f"\n\n{self._episode.briefing()}"  # TRL appends it to the prompt with no separator

    def profile_layer(self, layer_id: str) -> str:
        """Reveal the loss and costs of some layers, taken together, under each dtype and sparsity.

        Args:
            layer_id: A block, numbers, a name or a pattern, or several with commas.
        """
        return self._call("profile_layer", layer_id=layer_id)

    def quantize_layer(self, layer_id: str, dtype: str) -> str:
        """Set the precision of some layers.

        Args:
            layer_id: As for profile_layer.
            dtype: Such as FP16, INT8 or INT4, or any that a profile lists.
        """
        return self._call("quantize_layer", layer_id=layer_id, dtype=dtype)

    def prune_layer(self, layer_id: str, sparsity: str) -> str:
        """Remove a share of the original output channels of some layers. Their precision stays.

        Args:
            layer_id: As for profile_layer.
            sparsity: LOW, MEDIUM, HIGH, or a share such as 10%.
        """
        return self._call("prune_layer", layer_id=layer_id, sparsity=sparsity)

    def revert_layer(self, layer_id: str) -> str:
        """Undo the quantization and pruning of some layers.

        Args:
            layer_id: As for profile_layer.
        """
        return self._call("revert_layer", layer_id=layer_id)

    def benchmark(self) -> str:
        """Show the whole network's costs and loss against the limits."""
        return self._call("benchmark")

    def submit(self) -> str:
        """End the episode with the current settings."""
        return self._call("submit")

    def get_reward(self) -> float:
        """From 0 to 1, without shaping. An episode that has not submitted is scored as it stands, less a tenth."""
        return float(sum(self.reward_items.values()))

    @property
    def reward_items(self) -> dict[str, float]:
        return self._episode.reward_items() if self._episode else {}

    @property
    def shaping(self) -> dict[str, float]:
        """The episode's sums so far."""
        return (self._episode.shaping if self._episode else Shaping()).sums

    @property
    def plan(self) -> dict[str, Any] | None:
        """The content of plan.json, once the episode is over."""
        return self._episode.plan_document() if self._episode and self._episode.done else None

    def _call(self, tool: str, **arguments: object) -> str:
        return (self._episode.call(tool, **arguments) if self._episode else NOT_RESET).text
