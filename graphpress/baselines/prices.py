"""One tuned price per budget, through the agent's own masks and observations: the agent without its network."""

from __future__ import annotations

import numpy as np

from graphpress.baselines.config import PricesConfig
from graphpress.envs.interface import Environment, Scores
from graphpress.util.arrays import Array

ELITE = 0.1
MIN_SPREAD = 0.03  # the loss is a step function of the prices, so a collapsed search would learn nothing more


class TunedPrices:
    """The cross-entropy method on the logarithms of the prices, from the whole graph's own."""

    def __init__(self, env: Environment, seed: int, config: PricesConfig) -> None:
        self._env, self._rng, self._config = env, np.random.default_rng(seed), config
        costs = env.reset(1).observe().costs.shape[2]
        self._mean, self._spread = np.zeros(costs), np.full(costs, config.spread)

    def ask(self, most: int) -> Array:
        noise = self._rng.standard_normal((min(most, self._config.population), len(self._mean)))
        noise[0] = 0
        self._asked = self._mean + self._spread * noise
        episodes, prices = self._env.reset(len(noise)), np.exp(self._asked)[..., None]
        for _ in self._env.order:
            seen = episodes.observe()
            episodes.step(np.where(seen.mask, seen.loss + (seen.costs @ prices)[..., 0], np.inf).argmin(1))
        return episodes.plans()

    def tell(self, scores: Scores) -> dict[str, float]:
        elite = self._asked[np.argsort(scores.loss, kind="stable")[: max(round(ELITE * len(self._asked)), 2)]]
        self._mean, self._spread = elite.mean(0), np.maximum((self._spread + elite.std(0)) / 2, MIN_SPREAD)
        return {f"prices/log_factor_{index}": float(value) for index, value in enumerate(self._mean)}
