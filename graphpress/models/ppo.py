"""Masked PPO (Schulman et al., 2017): rollout, advantages and update.

The graph is encoded once per rollout, a batch of episodes is decoded together, and an update sees all steps at once.
The mask is part of each stored step, so the update scores the same distribution that acted.
"""

from __future__ import annotations

import math
import time
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from graphpress.envs.interface import Environment, Episodes, Revisable, Scores
from graphpress.errors import InputError
from graphpress.models.config import PPOConfig
from graphpress.models.encoders import message_graph
from graphpress.models.own_encoder import find_encoder
from graphpress.models.policy import Architecture, Policy, entropy
from graphpress.models.policy_file import load_weights, shipped_policy
from graphpress.models.rollout import Choices, Played, as_steps, choices_in
from graphpress.util.arrays import Array
from graphpress.util.parallel import PROCESS_STATE

GAE_LAMBDA = 0.95
RIDGE = 0.02
MAX_GRADIENT_NORM = 1.0
MAX_KL = {"prices": 0.05, "none": 0.15}  # per choice, between the policy that played and the updated one
MAX_HALVINGS = 8  # of a gradient step that went beyond it
HOT_STEPS = 1.0  # per episode, on average
MAX_TEMPERATURE = 1e5  # far below -MASKED
WORST_REWARD = 5.0  # in typical losses; one disastrous step must not drown the differences between good ones
STEP_S = 3e-3  # of a whole batch; only to foresee whether a time limit leaves room for one
GRACE_S = 2.0  # that the first episode may take, however late it is
FRESH_EVERY = {"prices": 5, "none": 2}  # of so many batches, one starts from nothing and the others from the best plan


def temperatures_for(log_probabilities: Tensor, mask: Tensor, ranks: Tensor) -> Tensor:
    """(episodes, 1): those at which the option of that rank is at least 1/e as likely as the first, of rank 0."""
    ordered = np.sort(log_probabilities.numpy(), 1)[:, ::-1]
    behind = np.take_along_axis(ordered, np.minimum(ranks.numpy(), mask.numpy().sum(1, keepdims=True) - 1), 1)
    return torch.from_numpy((ordered[:, :1] - behind).clip(1, MAX_TEMPERATURE))


def advantages(rewards: Tensor, values: Tensor, choosing: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """Generalised advantage estimates, (steps, episodes). Every episode really ends at its last step.

    The critic knows only the steps with a choice, so the reward of any other goes to the last choice before it.
    """
    returns, following = torch.zeros_like(rewards), torch.zeros_like(rewards[0])
    for step in reversed(range(len(rewards))):
        returns[step] = rewards[step] + gamma * following
        following = torch.where(choosing[step], values[step].lerp(returns[step], gae_lambda), returns[step])
    return returns - values


def fitted_values(features: Tensor, targets: Tensor, used: Tensor) -> Tensor:
    """(steps, episodes): for each step, a ridge regression over the `used` episodes on (steps, episodes, features)."""
    features = features.double() - features[:, used].double().mean(1, keepdim=True)
    features = features / (features[:, used].square().mean(1, keepdim=True).sqrt() + 1e-4)
    known, means = features[:, used], targets[:, used].mean(1, keepdim=True)
    squares = known.mT @ known + RIDGE * known.shape[1] * torch.eye(known.shape[2])
    slopes: Tensor = torch.linalg.solve(squares, known.mT @ (targets[:, used] - means).double()[..., None])
    return means + (features @ slopes)[..., 0].float()


def clipped_loss(ratios: Tensor, gains: Tensor, eps_clip: float) -> Tensor:
    return -torch.minimum(ratios * gains, ratios.clamp(1 - eps_clip, 1 + eps_clip) * gains).mean()


def as_seen(env: Environment, config: PPOConfig) -> Environment:
    """The environment in which a policy with this prior plays."""
    if config.prior == "prices":
        return env
    if not isinstance(env, Revisable):
        raise InputError("--prior none takes away the prices of budgets, and a program has none. Drop it.")
    return env.without_prices()


def starting_policy(env: Environment, seed: int, config: PPOConfig) -> Policy:
    first, graph = env.reset(1).observe(), message_graph(env.graph, env.order)
    inputs = graph.ndata["features"], graph.edata["features"], first.context, first.features, first.cost_features
    chosen = find_encoder(config.nnmode), config.graph_feat_size, config.emb_size, config.prior
    with PROCESS_STATE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        policy = Policy(Architecture(*chosen, *(x.shape[-1] for x in inputs)))
    shipped = shipped_policy(policy.architecture) if config.pretrained else None
    if path := config.model or shipped:
        load_weights(policy, path)
    return policy


class PPO:
    """The first episode of each batch is greedy: it is scored like the others, but not learned from.

    About one step per episode is sampled at a high temperature. A policy that is sharp enough for a good
    plan over many nodes would otherwise never try an option that the observations misjudge.
    """

    def __init__(self, env: Environment, seed: int, config: PPOConfig, seconds: float = math.inf) -> None:
        """Once `seconds` have passed, updates are cut short, and any batch but the first is given up."""
        self.remarks: list[str] = []
        self._deadline = time.monotonic() + seconds
        self.config, self.rng = config, np.random.default_rng(seed)
        self.move_to(env)
        self.policy = starting_policy(self.env, seed, config)
        self._max_kl = MAX_KL[config.prior]
        self.lr, self.pace = config.lr, 1.0  # the optimiser takes their product; the pace keeps updates within MAX_KL

    @cached_property
    def optimiser(self) -> torch.optim.Adam:
        """torch takes seconds to make its first one, which a search with no time for updates must not spend."""
        return torch.optim.Adam(self.policy.parameters(), self.config.lr, self.config.betas, fused=True)

    def move_to(self, env: Environment) -> None:
        """Go on learning in another environment of the same kind."""
        self.env = as_seen(env, self.config)
        self.messages = message_graph(self.env.graph, self.env.order)
        self._best: Array | None = None
        self._least, self._batches = math.inf, 0

    @property
    def _late(self) -> bool:
        return time.monotonic() > self._deadline

    def ask(self, most: int) -> Array:
        batch = min(most, self.config.update_timestep)
        if not self._batches and STEP_S * len(self.env.order) > max(self._deadline - time.monotonic(), GRACE_S):
            batch = 1
        revises = isinstance(self.env, Revisable) and self._batches % FRESH_EVERY[self.config.prior]
        if revises and self._best is not None:
            self._episodes = cast(Revisable, self.env).revise(self._best, batch, self.rng)
        else:
            self._episodes = self.env.reset(batch)
        self._rollout = self._play(self._episodes, batch)
        if (decided := len(self._rollout)) < len(self._episodes.order):
            if self._batches:
                return np.empty((0, len(self.env.order)), np.int64)
            self.remarks.append(
                f"The time limit let the agent decide only {decided:,} of {len(self.env.order):,} nodes. The others "
                "are as in a plan that the masks know to fit. Raise --time-limit."
            )
        self._batches += 1
        return self._episodes.plans()

    @torch.no_grad()
    def _play(self, episodes: Episodes, batch: int) -> list[Played]:
        shape = len(episodes.order), batch
        # Without a prior, changing graphs is exploration enough; a policy that stays on one can get stuck.
        explores = self.config.prior == "prices" or self._batches > 0
        hot = (self.rng.random(shape) < min(HOT_STEPS / shape[0], 0.2)) & explores
        ranks = torch.from_numpy(hot * self.rng.geometric(0.6, shape))[..., None]
        encoded, rollout = self.policy.encode(self.messages), []
        # The first episode gives the only plan, so it ends early only if it is long, and can be completed.
        grace_s = GRACE_S if isinstance(self.env, Revisable) else math.inf
        end = self._deadline if self._batches else max(self._deadline, time.monotonic() + grace_s)
        for node, rank in zip(episodes.order, ranks, strict=True):
            if time.monotonic() > end:
                break
            seen = as_steps(episodes.observe())
            log_probabilities, values = self.policy(encoded[node], seen)
            if log_probabilities.isnan().any():
                raise InputError("The policy's scores overflow. Lower --lr, or start from another --model.")
            temperatures = temperatures_for(log_probabilities, seen.mask, rank)
            log_probabilities = (log_probabilities / temperatures).log_softmax(1)
            noise = self.rng.gumbel(size=log_probabilities.shape)  # the largest noisy logit is a sample
            noise[0] = 0
            actions = (log_probabilities.numpy() + noise).argmax(1)
            rewards = torch.from_numpy(episodes.step(actions).astype(np.float32))
            rollout.append(Played(seen, torch.from_numpy(actions), log_probabilities, temperatures, values, rewards))
        return rollout

    def tell(self, scores: Scores) -> dict[str, float]:
        self._remember(scores)
        if self._late:
            return {}
        earned = self._episodes.returns(scores)
        learned = np.isfinite(earned) & (np.arange(len(earned)) > 0)
        if not (choices := choices_in(self._rollout, learned)):
            return {}
        gains, returns = self._gains(torch.from_numpy(earned), torch.from_numpy(learned))
        gains, returns = (torch.cat([x[part.steps, part.episodes] for part in choices]) for x in (gains, returns))
        return self._update(choices, gains / (gains.square().mean().sqrt() + 1e-9), returns)

    def _remember(self, scores: Scores) -> None:
        losses = np.where(scores.fits & np.isfinite(scores.loss), scores.loss, np.inf)
        if losses.min() < self._least:
            self._best, self._least = self._episodes.plans()[losses.argmin()], losses.min()

    def _gains(self, earned: Tensor, learned: Tensor) -> tuple[Tensor, Tensor]:
        """The advantages, and the critic's targets: (steps, episodes)."""
        rewards = torch.stack([played.rewards for played in self._rollout])
        values = torch.stack([played.values for played in self._rollout])
        choosing = torch.stack([played.seen.mask.sum(1) > 1 for played in self._rollout]) & learned
        # What the step rewards missed may be due to any step. Its scale is unknown, so only its spread counts,
        # softened.
        missed = earned - rewards.double().sum(0)
        missed = torch.asinh(missed - missed[learned].median()).float()
        if self.config.prior == "none":
            # A step's reward then leaves out what it spent, and the critic is too coarse to tell what that is worth.
            returns = advantages(rewards, torch.zeros_like(values), choosing, self.config.gamma, 1.0)
            budgets = torch.stack([played.seen.cost_features.flatten(1) for played in self._rollout])
            gains, returns = torch.asinh(returns - fitted_values(budgets, returns, learned)), values
        else:
            gains = advantages(rewards.clamp(min=-WORST_REWARD), values, choosing, self.config.gamma, GAE_LAMBDA)
            returns = gains + values
        gains = gains + missed * self.config.gamma ** torch.arange(len(gains) - 1, -1, -1)[:, None]
        # All episodes decide the same node at a step, so their mean is a further baseline.
        counts = choosing.sum(1, keepdim=True)
        means = gains.where(choosing, 0).sum(1, keepdim=True) / counts.clamp(min=1)
        return gains - means * (counts > 1), returns

    def _update(self, choices: list[Choices], gains: Tensor, returns: Tensor) -> dict[str, float]:
        """Clipping alone does not hold a sharp policy, so a gradient step that moves it too far is halved until it
        does not, and the later ones are smaller.
        """
        config, weights = self.config, list(self.policy.parameters())
        figures = first = self._objectives(choices, gains, returns)
        for epoch in range(config.K_epochs):
            total = figures["policy_loss"] + config.loss_value_c * figures["value_loss"]
            self.optimiser.zero_grad()
            (total - config.loss_entropy_c * figures["entropy"]).backward()  # type: ignore[no-untyped-call]
            if not nn.utils.clip_grad_norm_(weights, MAX_GRADIENT_NORM).isfinite():
                break
            before = [weight.detach().clone() for weight in weights]
            self.optimiser.param_groups[0]["lr"] = self.lr * self.pace
            self.optimiser.step()
            with torch.set_grad_enabled(epoch + 1 < config.K_epochs):
                figures = self._objectives(choices, gains, returns)
            if not figures["approximate_kl"] <= self._max_kl:
                figures = self._step_back(before, choices, gains, returns)
                break
            if self._late:
                break
        if figures["approximate_kl"] < self._max_kl / 4:
            self.pace = min(1.5 * self.pace, 1.0)
        figures["explained_variance"] = first["explained_variance"]
        if config.prior == "none":  # the critic plays no part
            del figures["explained_variance"], figures["value_loss"]
        return {f"ppo/{name}": value.item() for name, value in figures.items()} | {"ppo/lr": self.lr * self.pace}

    @torch.no_grad()
    def _step_back(
        self, before: list[Tensor], choices: list[Choices], gains: Tensor, returns: Tensor
    ) -> dict[str, Tensor]:
        for halving in range(1, MAX_HALVINGS + 1):
            for weight, old in zip(self.policy.parameters(), before, strict=True):
                weight.copy_(old if halving == MAX_HALVINGS or self._late else weight.lerp(old, 0.5))
            self.pace *= 0.7
            figures = self._objectives(choices, gains, returns)
            if figures["approximate_kl"] <= self._max_kl:
                break
        return figures

    def _objectives(self, choices: list[Choices], gains: Tensor, returns: Tensor) -> dict[str, Tensor]:
        encoded, parts = self.policy.encode(self.messages)[self._episodes.order], []
        for part in choices:
            now, values = self.policy(encoded[part.steps], part.seen)
            now, old = (now / part.temperatures).log_softmax(1), part.log_probabilities
            parts.append((now[:, 0] - old[:, 0], values, entropy(now), (old.exp() * (old - now.detach())).sum(1)))
        log_ratios, values, entropies, divergences = map(torch.cat, zip(*parts, strict=True))
        ratios = log_ratios.clamp(max=10).exp()
        return {
            "policy_loss": clipped_loss(ratios, gains, self.config.eps_clip),
            "value_loss": nn.functional.smooth_l1_loss(values, returns),
            "entropy": entropies.mean(),
            "approximate_kl": divergences.mean(),
            "clip_fraction": ((ratios - 1).abs() > self.config.eps_clip).float().mean(),
            "explained_variance": 1 - (returns - values).var(correction=0) / (returns.var(correction=0) + 1e-12),
        }
