"""A search method of your own: python train_alt.py --method examples/hill_climbing.py:HillClimbing sa"""

import numpy as np


class HillClimbing:
    """Keeps a preference for every option of every node, and redraws those of two nodes at a time."""

    def __init__(self, env, seed):
        self.env, self.rng = env, np.random.default_rng(seed)
        self.best, self.loss = self.rng.random(env.positions.shape[:2]), np.inf  # (nodes, options)

    def ask(self, most):
        count, (nodes, options) = min(most, 10), self.best.shape
        self.asked = np.tile(self.best, (count, 1, 1))
        for preferences in self.asked:
            preferences[self.rng.integers(nodes, size=2)] = self.rng.random((2, options))
        return self.env.decode(self.asked)  # the masks turn preferences into plans that fit

    def tell(self, scores):
        for preferences, loss in zip(self.asked, scores.loss, strict=True):
            if loss <= self.loss:
                self.best, self.loss = preferences, loss
        return {"hill_climbing/loss": self.loss}
