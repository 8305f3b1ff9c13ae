"""Masked PPO (Schulman et al., 2017): rollout, advantages and update.

The graph is encoded once per rollout, a batch of episodes is decoded together, and an update sees all steps at once.
The mask is part of each stored step, so the update scores the same distribution that acted.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from graphpress.envs.interface import Environment, Observation, Scores
from graphpress.models.config import PPOConfig
from graphpress.models.encoders import message_graph
from graphpress.models.policy import Architecture, Policy, Steps, entropy
from graphpress.models.policy_file import load_weights
from graphpress.util.arrays import Array

GAE_LAMBDA = 0.95
MAX_GRADIENT_NORM = 1.0
WORST_REWARD = 5.0  # in typical losses; one disastrous step must not drown the differences between good ones


@dataclass(frozen=True)
class Rollout:
    """Each tensor starts with the axes (steps, episodes)."""

    steps: Steps
    actions: Tensor
    log_probabilities: Tensor
    values: Tensor
    rewards: Tensor


def as_steps(observation: Observation) -> Steps:
    o = observation
    floats = (torch.from_numpy(x.astype(np.float32)) for x in (o.context, o.features, o.loss, o.costs))
    context, features, loss, costs = floats
    return Steps(context, features, torch.from_numpy(o.mask), loss.clamp(-1e9, 1e9), costs.clamp(-1e9, 1e9))


def stack_steps(steps: list[Steps]) -> Steps:
    """Nodes with fewer options than others are padded with masked ones."""
    width = max(step.mask.shape[1] for step in steps)

    def stack(tensors: tuple[Tensor, ...]) -> Tensor:
        stacked = tensors[0].new_zeros(len(tensors), len(tensors[0]), width, *tensors[0].shape[2:])
        for row, tensor in zip(stacked, tensors, strict=True):
            row[:, : tensor.shape[1]] = tensor
        return stacked

    contexts, *per_option = zip(*steps, strict=True)
    return Steps(torch.stack(contexts), *map(stack, per_option))


def advantages(rewards: Tensor, values: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """Generalised advantage estimates, (steps, episodes). Every episode really ends at its last step."""
    estimates = rewards - values
    estimates[:-1] += gamma * values[1:]
    for step in reversed(range(len(rewards) - 1)):
        estimates[step] += gamma * gae_lambda * estimates[step + 1]
    return estimates


def clipped_loss(ratios: Tensor, gains: Tensor, eps_clip: float) -> Tensor:
    return -torch.minimum(ratios * gains, ratios.clamp(1 - eps_clip, 1 + eps_clip) * gains).mean()


class PPO:
    """The first episode of each batch is greedy: it is scored like the others, but not learned from."""

    def __init__(self, env: Environment, seed: int, config: PPOConfig) -> None:
        self.env, self.config = env, config
        self._graph = message_graph(env.graph)
        self._rng = np.random.default_rng(seed)
        first = env.reset(1).observe()
        sizes = (x.shape[-1] for x in (env.graph.ndata["features"], first.context, first.features, first.costs))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.policy = Policy(Architecture(config.nnmode, config.graph_feat_size, config.emb_size, *sizes))
        if config.model:
            load_weights(self.policy, config.model)
        self._optimiser = torch.optim.Adam(self.policy.parameters(), config.lr, config.betas, foreach=True)

    @torch.no_grad()
    def ask(self, most: int) -> Array:
        episodes = self.env.reset(min(most, self.config.update_timestep))
        encoded = self.policy.encode(self._graph)
        steps, outcomes = [], []
        for node in self.env.order:
            steps.append(as_steps(episodes.observe()))
            log_probabilities, values = self.policy(encoded[node], steps[-1])
            noise = self._rng.gumbel(size=log_probabilities.shape)  # the largest noisy logit is a sample
            noise[0] = 0
            actions = (log_probabilities.numpy() + noise).argmax(1)
            chosen = log_probabilities.numpy()[np.arange(len(actions)), actions]
            outcomes.append((actions, chosen, values.numpy(), episodes.step(actions).astype(np.float32)))
        self._rollout = Rollout(
            stack_steps(steps), *(torch.from_numpy(np.stack(x)) for x in zip(*outcomes, strict=True))
        )
        return episodes.plans()

    def tell(self, scores: Scores) -> dict[str, float]:
        rollout = self._rollout
        learned = 1 + torch.from_numpy(np.flatnonzero(np.isfinite(scores.reward[1:])))
        if not len(learned):
            return {}
        rewards = rollout.rewards[:, learned]
        rewards[-1] += torch.from_numpy(scores.reward).float()[learned] - rewards.sum(0)
        steps = Steps(*(tensor[:, learned] for tensor in rollout.steps))
        taken = (tensor[:, learned] for tensor in (rollout.actions, rollout.log_probabilities, rollout.values))
        return self._update(Rollout(steps, *taken, rewards.clamp(min=-WORST_REWARD)))

    def _update(self, rollout: Rollout) -> dict[str, float]:
        config = self.config
        gains = advantages(rollout.rewards, rollout.values, config.gamma, GAE_LAMBDA)
        returns = gains + rollout.values
        if gains.shape[1] > 1:  # all episodes decide the same node at a step, so their mean is a further baseline
            gains = gains - gains.mean(1, keepdim=True)
        gains = gains / (gains.square().mean().sqrt() + 1e-6)
        order = torch.from_numpy(self.env.order)
        for _ in range(config.K_epochs):
            everything, values = self.policy(self.policy.encode(self._graph)[order, None], rollout.steps)
            log_ratios = everything.gather(2, rollout.actions[..., None])[..., 0] - rollout.log_probabilities
            ratios = log_ratios.clamp(max=10).exp()
            policy_loss = clipped_loss(ratios, gains, config.eps_clip)
            value_loss, mean_entropy = nn.functional.smooth_l1_loss(values, returns), entropy(everything).mean()
            self._optimiser.zero_grad()
            total = policy_loss + config.loss_value_c * value_loss - config.loss_entropy_c * mean_entropy
            total.backward()  # type: ignore[no-untyped-call]
            nn.utils.clip_grad_norm_(self.policy.parameters(), MAX_GRADIENT_NORM)
            self._optimiser.step()
        diagnostics = {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": mean_entropy,
            "approximate_kl": (ratios - 1 - log_ratios).mean(),
            "clip_fraction": ((ratios - 1).abs() > config.eps_clip).float().mean(),
            "explained_variance": 1
            - (returns - rollout.values).var(correction=0) / (returns.var(correction=0) + 1e-12),
        }
        return {f"ppo/{name}": value.item() for name, value in diagnostics.items()}
