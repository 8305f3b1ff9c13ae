import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from graphpress.envs import compression
from graphpress.envs.compression import CompressionEnv
from graphpress.envs.integer_program import solve
from graphpress.envs.interface import Observation, Scores
from graphpress.envs.rewards import Reward
from graphpress.errors import InputError
from graphpress.graph.graph import Graph, Node, Option
from graphpress.graph.tables import Tables
from graphpress.models import ppo
from graphpress.models.config import NNMODES, PPOConfig
from graphpress.models.encoders import Encoder, message_graph
from graphpress.models.policy import entropy, masked_log_softmax
from graphpress.models.policy_file import policy_bytes
from graphpress.models.ppo import MAX_KL, PPO, advantages, clipped_loss
from graphpress.models.rollout import choices_in
from graphpress.pretraining.families import make_graph
from graphpress.pretraining.training import greedy_scores, random_budgets
from graphpress.search.driver import SearchFailed, run_search
from graphpress.util.dgl_import import load_dgl
from tests.support.problems import all_plans, budgets_around, least_loss, pruning_graph, random_graph, stated_graph


def test_masked_probabilities_and_entropy_match_hand_worked_values():
    logits = torch.tensor([[0, 50, math.log(3)], [-1e12, 0, 0]])
    log_probabilities = masked_log_softmax(logits, torch.tensor([[True, False, True], [True, False, False]]))
    np.testing.assert_allclose(log_probabilities.exp(), [[0.25, 0, 0.75], [1, 0, 0]], atol=1e-6)
    np.testing.assert_allclose(entropy(log_probabilities), [0.25 * math.log(4) + 0.75 * math.log(4 / 3), 0], atol=1e-6)


def test_advantages_equal_the_definition():
    rewards, values = torch.randn(2, 6, 3, generator=torch.Generator().manual_seed(0))
    following = torch.cat([values[1:], torch.zeros(1, 3)])
    errors = rewards + 0.9 * following - values
    expected = [sum((0.9 * 0.8) ** (later - now) * errors[later] for later in range(now, 6)) for now in range(6)]
    assert torch.allclose(advantages(rewards, values, torch.ones(6, 3) > 0, 0.9, 0.8), torch.stack(expected), atol=1e-5)


def test_a_step_without_a_choice_passes_its_reward_back_and_its_value_is_not_read():
    rewards, values = torch.tensor([[[1.0], [2], [4]], [[3], [99], [5]]])
    gains = advantages(rewards, values, torch.tensor([[True], [False], [True]]), 1, 0)
    assert gains[[0, 2], 0].tolist() == [1 + 2 + 5 - 3, 4 - 5]


def test_clipping_stops_the_gradient_only_where_the_step_has_gone_far_enough():
    ratios = torch.tensor([1.5, 1.5, 0.5, 0.5, 1.1], requires_grad=True)
    clipped_loss(ratios, torch.tensor([1.0, -1, 1, -1, 1]), 0.2).backward()
    np.testing.assert_allclose(ratios.grad * 5, [0, 1, -1, 0, -1])


class CopyYourNeighbour:
    """Pairs of nodes. The second of a pair must name a bit that only the first one's features hold.

    The observations give no hint and the reward comes at the end, so only learning through the graph finds the optimum.
    """

    def __init__(self, pairs=6):
        self.bits = np.arange(pairs) % 2
        self.graph = load_dgl().graph((torch.arange(pairs), pairs + torch.arange(pairs)))
        self.graph.ndata["features"] = torch.cat([torch.eye(2)[self.bits], torch.zeros(pairs, 2)])
        self.order = pairs + np.arange(pairs)

    def reset(self, batch):
        self.batch, self.taken = batch, []
        return self

    def observe(self):
        zeros, features = np.zeros((self.batch, 3)), np.tile(np.eye(3), (self.batch, 1, 1))
        mask, no_costs = np.tile([True, True, False], (self.batch, 1)), np.zeros((self.batch, 3, 0))
        return Observation(zeros, features, mask, zeros, no_costs, no_costs[:, :0])

    def returns(self, scores):
        return scores.reward

    def step(self, actions):
        self.taken.append(actions)
        return np.zeros(self.batch)

    def plans(self):
        return np.stack(self.taken, 1)

    def usage(self, plans):
        return plans.max(1)

    def score(self, plans):
        wrong = (plans != self.bits).sum(1).astype(float)
        return Scores(wrong, -wrong, {"loss": wrong})


@pytest.mark.parametrize("nnmode", NNMODES)
def test_the_policy_learns_the_known_optimum_if_and_only_if_it_reads_the_graph(nnmode):
    env = CopyYourNeighbour()
    agent = PPO(env, 0, PPOConfig(nnmode))
    assert env.score(agent.ask(1)).loss == 3
    run_search(agent, env, 1200)
    assert env.score(agent.ask(1)).loss == (3 if nnmode == "simple_ff" else 0)


def test_only_the_transformer_sees_beyond_two_hops():
    def reach(nnmode):
        graph = load_dgl().graph((torch.arange(5), torch.arange(1, 6)))
        graph.ndata["features"] = features = torch.randn(6, 3, requires_grad=True)
        Encoder(nnmode, 3, 2, 8)(message_graph(graph, np.arange(6)))[0, 0].backward()
        return int(features.grad.any(1).sum())

    assert [reach(nnmode) for nnmode in NNMODES] == [1, 3, 3, 6]


@pytest.mark.parametrize("seed", range(3))
def test_ppo_ends_at_the_optimum_found_by_enumeration(seed):
    tables = Tables(random_graph(seed, 8))
    budgets = budgets_around(tables, seed)
    env = CompressionEnv(tables, budgets)
    assert run_search(PPO(env, 0, PPOConfig()), env, 1000).loss <= 1.02 * least_loss(tables, budgets)


def test_the_shipped_policy_plans_unseen_graphs_well_without_training():
    """Prices alone make a greedy episode good. What training adds is that its other episodes are good too."""
    excess = {True: [], False: []}
    for seed in range(5000, 5005):
        tables = Tables(make_graph(seed))
        env = CompressionEnv(tables, random_budgets(tables, np.random.default_rng(seed)))
        best = solve(tables, env.limits, 60, env.unit * len(env.order)).plan
        for pretrained, found in excess.items():
            losses = env.score(PPO(env, 0, PPOConfig(pretrained=pretrained)).ask(40)).loss
            found.append(np.median(losses) / tables.totals(best)[0] - 1)
    assert np.mean(excess[True]) < min(0.015, 0.6 * np.mean(excess[False]))


def test_a_saved_policy_acts_alike_and_refuses_another_architecture(tmp_path):
    env, config = CopyYourNeighbour(), PPOConfig(model=tmp_path / "policy.npz")
    agent = PPO(env, 0, PPOConfig())
    run_search(agent, env, 1200)
    config.model.write_bytes(policy_bytes(agent.policy))
    assert env.score(PPO(env, 1, config).ask(1)).loss == 0
    with pytest.raises(InputError, match="nnmode ff_gnn_attention"):
        PPO(env, 0, replace(config, nnmode="ff_gnn"))
    config.model.write_bytes(b"not a policy")
    with pytest.raises(InputError, match="not a policy file"):
        PPO(env, 0, config)


def small_environment():
    tables = Tables(random_graph(1, 6))
    return CompressionEnv(tables, budgets_around(tables, 0, ("macs",)))


def test_a_policy_whose_outputs_have_drifted_far_still_plays_and_learns():
    """Adam carries them this far on a graph that the policy has solved; exp(0.1 * 900) is infinite in float32."""
    env = small_environment()
    agent = PPO(env, 0, PPOConfig())
    with torch.no_grad():
        agent.policy.actor[-1].bias[:4] = 1000
    before = policy_bytes(agent.policy)
    assert run_search(agent, env, 300).evaluations == 300
    assert all(weight.isfinite().all() for weight in agent.policy.parameters())
    assert policy_bytes(agent.policy) != before


def test_an_update_without_a_finite_gradient_leaves_the_weights():
    env = small_environment()
    agent = PPO(env, 0, PPOConfig(loss_value_c=math.inf))
    before = [weight.clone() for weight in agent.policy.parameters()]
    agent.tell(env.score(agent.ask(20)))
    assert all(map(torch.equal, before, agent.policy.parameters()))


def test_an_agent_that_overflows_says_so_and_its_best_plan_is_kept():
    env, losses = small_environment(), []
    agent = PPO(env, 0, PPOConfig())

    def ruin(plans, scores):
        losses.extend(scores.loss)
        agent.policy.actor[-1].bias.data[:] = math.inf

    with pytest.raises(SearchFailed) as failure:
        run_search(agent, env, 300, recorder=ruin)
    assert "--lr" in str(failure.value.__cause__)
    assert (failure.value.found.loss, failure.value.found.evaluations) == (min(losses), 100)


@pytest.mark.parametrize("nnmode", ["ff_gnn", "ff_gnn_attention"])
def test_a_hop_with_the_weights_of_dgls_layer_equals_it_as_stored_policies_need(nnmode):
    if not hasattr(dgl := load_dgl(), "nn"):
        pytest.skip("there is no DGL to compare with")
    env = small_environment()
    graph, nodes = message_graph(env.graph, env.order), torch.randn(len(env.order), 8)
    theirs = dgl.nn.pytorch.GraphConv(8, 8) if nnmode == "ff_gnn" else dgl.nn.pytorch.GATv2Conv(8, 2, 4)
    ours = Encoder(nnmode, 1, graph.edata["features"].shape[1], 8).hops[0]
    weights = {name: torch.randn_like(x) for name, x in theirs.state_dict().items()}
    theirs.load_state_dict(weights)
    assert all(name.startswith("edges.") for name in ours.load_state_dict(weights, strict=False).missing_keys)
    torch.testing.assert_close(ours(graph, nodes), theirs(graph, nodes).flatten(1), rtol=1e-4, atol=1e-4)


class CopyYourEdge(CopyYourNeighbour):
    """The bit lies on the edge of each pair."""

    def __init__(self):
        super().__init__()
        self.graph.edata["features"] = torch.eye(2)[self.bits]
        self.graph.ndata["features"] = torch.zeros(12, 1)


@pytest.mark.parametrize("nnmode", ["ff_gnn", "ff_gnn_attention"])
def test_the_encoders_read_the_edges_features(nnmode):
    env = CopyYourEdge()
    run_search(agent := PPO(env, 0, PPOConfig(nnmode)), env, 1500)
    assert env.score(agent.ask(1)).loss == 0


def test_no_update_moves_the_policy_beyond_the_bound_even_at_a_wild_rate():
    tables, logged = Tables(make_graph(5001)), []
    env = CompressionEnv(tables, random_budgets(tables, np.random.default_rng(0)))
    agent = PPO(env, 0, PPOConfig(lr=1.0, update_timestep=20))
    run_search(agent, env, 120, listener=lambda _, scalars: logged.append(scalars["ppo/approximate_kl"]))
    assert 0 < max(logged) <= MAX_KL["prices"]


def test_past_its_deadline_the_agent_gives_one_batch_and_learns_nothing():
    env = small_environment()
    agent = PPO(env, 0, PPOConfig(), seconds=0)
    before = policy_bytes(agent.policy)
    assert run_search(agent, env, 1000).evaluations == 100
    assert policy_bytes(agent.policy) == before


def test_an_update_does_not_widen_narrow_nodes_for_a_wide_one():
    graph = random_graph(1, 6)
    wide = tuple(replace(graph.nodes[0].options[0], name=f"x{n}") for n in range(200))
    tables = Tables(replace(graph, nodes=(replace(graph.nodes[0], options=wide), *graph.nodes[1:])))
    agent = PPO(CompressionEnv(tables, {"bytes": 1e9}), 0, PPOConfig(pretrained=False))
    agent.ask(10)
    narrow, broad = sorted(choices_in(agent._rollout, np.ones(10, bool)), key=lambda part: part.seen.mask.shape[1])
    assert narrow.seen.mask.shape[1] <= 5 < broad.seen.mask.shape[1]
    assert len(broad.steps) == 10


@pytest.mark.parametrize("seed", range(4))
def test_the_agent_finds_the_optimum_with_ties_interactions_and_widths(seed):
    tables = Tables(stated_graph(seed, 4, pruning_graph))
    budgets = budgets_around(tables, seed, ("bytes", "energy_uj"), 1.001)
    env = CompressionEnv(tables, budgets)
    assert run_search(PPO(env, 0, PPOConfig()), env, 600).loss == pytest.approx(least_loss(tables, budgets))


@pytest.mark.parametrize(
    "function",
    [
        lambda loss, costs, _, original: (
            -loss - 90 * costs["bytes"] * costs["macs"] / original["bytes"] / original["macs"]
        ),
        lambda loss, costs, _, original: -loss - 300 * abs(costs["macs"] / original["macs"] - 0.8),
        lambda loss, costs, _, original: -costs["latency_ms"],
    ],
    ids=["product", "target", "blind to the loss"],
)
def test_the_agent_finds_the_best_plan_of_a_reward(function):
    tables = Tables(random_graph(4, 9))
    env = CompressionEnv(tables, {"bytes": 0.9 * tables.original()["bytes"]}, reward=Reward(function))
    plans = all_plans(tables)
    best = env.score(plans[env.fits(plans)]).figures["reward"].max()
    assert run_search(PPO(env, 0, PPOConfig()), env, 500).figures["reward"] == pytest.approx(best, rel=0.01)


def test_without_a_prior_no_price_is_ever_found_and_only_learning_makes_a_good_plan(monkeypatch):
    rng = np.random.default_rng(0)
    options = [
        tuple(Option(f"w{bits}", risk * 4.0**-bits, {"bytes": size * bits}) for bits in (32, 6, 5, 4, 3, 2))
        for risk, size in rng.lognormal(0, 0.7, (12, 2))
    ]
    tables = Tables(Graph(tuple(Node(f"n{index}", "Conv", menu) for index, menu in enumerate(options)), ()))
    env = CompressionEnv(tables, {"bytes": 0.13 * tables.original()["bytes"]})
    bound = env.level
    monkeypatch.setattr(compression, "find_prices", None)
    agent = PPO(env, 0, PPOConfig(prior="none", update_timestep=50))
    before = greedy_scores(agent, env).loss[0]
    run_search(agent, env.without_prices(), 1500)
    assert greedy_scores(agent, env).loss[0] < 2 * bound < before / 2


def test_a_first_episode_that_runs_out_of_time_is_completed_within_the_budgets(monkeypatch):
    tables = Tables(make_graph(0))
    env = CompressionEnv(tables, {"bytes": 0.2 * tables.original()["bytes"]})
    monkeypatch.setattr(ppo, "GRACE_S", -1.0)
    agent = PPO(env, 0, PPOConfig(), seconds=-1)
    found = run_search(agent, env, 100)
    assert (found.fits, found.evaluations) == (True, 1)
    assert "decide only 0 of" in agent.remarks[0]


def test_a_node_hears_the_sum_of_its_interactions_by_size_and_by_who_decides_first():
    graph = load_dgl().graph((torch.tensor([1, 1, 0]), torch.tensor([2, 3, 1])))
    graph.ndata.update({"features": torch.zeros(4, 1), "size": torch.tensor([16.0, 4, 1, 1])})
    graph.edata["correlation"] = torch.tensor([1.0, 3.0, 0.5])
    messages = message_graph(graph, np.arange(4))
    assert messages.edata["pull"][messages.edges()[1] == 1].sum(0).tolist() == [2.0, 1.0]


def test_without_a_prior_a_large_node_is_no_clearer_a_choice_than_a_small_one():
    def node(size):
        options = (Option(f"w{bits}", size * 4.0**-bits, {"bytes": size * bits}) for bits in (8, 4, 3, 2))
        return Node(f"n{size}", "Conv", tuple(options))

    episodes = CompressionEnv(Tables(Graph((node(20), node(1)), ())), {"bytes": 100}).without_prices().reset(1)
    large = episodes.observe()
    episodes.step(np.array([1]))
    small = episodes.observe()
    np.testing.assert_allclose(large.loss, small.loss)
    np.testing.assert_allclose(large.costs, small.costs)
