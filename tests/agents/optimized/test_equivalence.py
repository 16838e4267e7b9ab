"""The optimized rules against their reference rules and against closed forms."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
from scipy import stats

from agents import (
    IDS,
    KLUCB,
    UCB,
    BayesUCB,
    EpsilonGreedy,
    Exp3,
    GradientBandit,
    Greedy,
    Softmax,
    Thompson,
    compare,
)
from mab_envs import make_problem
from tests.agents.histories import assert_is_argmax, generate_pulls
from tests.agreement import assert_mean, assert_same_mean, assert_shares


def compute_ucb_indices(total, pulls, t, c):
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(pulls > 0, total / pulls + c * np.sqrt(np.log(t) / pulls), np.inf)


@pytest.mark.parametrize("env_id", ["Bandit-v0", "GaussianBandit-v0"])
@pytest.mark.parametrize("arms", [3, 12, 13, 49, 130])
@pytest.mark.parametrize(("agent", "c"), [(Greedy(), 0), (UCB(0), 0), (UCB(0.3), 0.3), (UCB(2), 2)])
def test_ties_are_broken_uniformly(env_id, arms, agent, c):
    runs, horizon, rng = np.arange(16), 400, np.random.default_rng(0)
    envs = gym.make_vec(env_id, len(runs), arms=arms, horizon=horizon)
    observations, _ = envs.reset(seed=0)
    agent.reset(envs, seed=0)
    total, pulls, tie_ranks = np.zeros((len(runs), arms)), np.zeros((len(runs), arms)), []
    for t in range(1, horizon + 1):
        indices = compute_ucb_indices(total, pulls, t, c)
        tied = indices >= indices.max(axis=1, keepdims=True) - 1e-12
        actions = agent.act(observations)
        assert tied[runs, actions].all()
        rank = (tied.cumsum(axis=1)[runs, actions] - rng.random(len(runs))) / tied.sum(axis=1)
        tie_ranks += list(rank[tied.sum(axis=1) > 1])
        if t % 7 == 0:  # Update arms that the agent did not choose.
            actions = rng.integers(arms, size=len(runs))
        observations, rewards, *_ = envs.step(actions)
        agent.update(observations, actions, rewards)
        total[runs, actions] += rewards
        pulls[runs, actions] += 1
    assert_mean(tie_ranks, 0.5)


def use_reference_rule(agent):
    """Return a copy of `agent` that runs its reference rule."""
    members = {"rule": type(agent).create_reference_rule}
    reference = copy.copy(agent)
    reference.__class__ = type(f"Reference{type(agent).__name__}", (type(agent),), members)
    return reference


def generate_paired_choices(agent, env_id, runs=20, **env_kwargs):
    """Yield the reference agent, the mask and both agents' choices, given the same feedback."""
    reference = use_reference_rule(agent)
    reference.reset(gym.make_vec(env_id, runs, **env_kwargs), seed=0)
    for observations, mask, arms, rewards in generate_pulls(
        agent, env_id, runs, True, **env_kwargs
    ):
        yield reference, mask, arms, reference.act(observations, None if mask.all() else mask)
        reference.update(observations, arms, rewards)


@pytest.mark.parametrize(
    ("agent", "arms"),
    [
        *itertools.product([Greedy(), Greedy(0.7, 0.2), UCB(), UCB(0.3)], [5, 20, 60]),
        *itertools.product([KLUCB(), KLUCB(3), BayesUCB(), BayesUCB(2, (0.5, 3))], [4]),
    ],
    ids=repr,
)
def test_choice_maximizes_reference_score(agent, arms):
    steps = generate_paired_choices(agent, "Bandit-v0", runs=1, arms=arms, horizon=500)
    for reference, mask, choices, _ in steps:
        assert_is_argmax(
            reference.agent_state.steps.scores[None, :arms], mask, choices, tolerance=1e-8
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env_id", "env_kwargs"),
    [
        (Softmax(decay=0.1), "Bandit-v0", {"arms": 5}),
        (Softmax(), "Bandit-v0", {"arms": 30}),
        (GradientBandit(), "Bandit-v0", {"arms": 30}),
        (Exp3(0.2, gamma=0.1), "Bandit-v0", {"arms": 5}),
        (Exp3(0.2), "Bandit-v0", {"arms": 30}),
        (IDS(), "Bandit-v0", {"arms": 4}),
        (IDS(), "GaussianBandit-v0", {"arms": 4}),
    ],
    ids=repr,
)
def test_choice_equals_reference_choice(agent, env_id, env_kwargs):
    """These rules use the same random numbers as their references."""
    for _, _, arms, expected in generate_paired_choices(agent, env_id, horizon=100, **env_kwargs):
        np.testing.assert_array_equal(arms, expected)


@pytest.mark.parametrize(
    "agent",
    [
        UCB(),
        EpsilonGreedy(),
        Thompson(),
        KLUCB(),
        BayesUCB(),
        Softmax(),
        Exp3(),
        GradientBandit(),
        IDS(),
    ],
    ids=repr,
)
def test_reference_rule_differs_from_optimized_rule(agent):
    problem = make_problem("Bandit-v0").declaration
    optimized, reference = agent.rule(problem, 1), agent.create_reference_rule(problem, 1)
    assert list(map(type, [optimized, *optimized])) != list(map(type, [reference, *reference]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent", [UCB(0.3), EpsilonGreedy(0.3, decay=0.1), KLUCB(), BayesUCB()], ids=repr
)
def test_regret_matches_reference(agent):
    agents = {"optimized": agent, "reference": use_reference_rule(agent)}
    env_kwargs = {"arms": 3, "horizon": 30}
    result = compare("Bandit-v0", agents, env_kwargs=env_kwargs, runs=1000, workers=1)
    assert_mean(result.final_regret["optimized"] - result.final_regret["reference"], 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "env_kwargs"),
    [
        ("Bandit-v0", {"arms": 60, "horizon": 200}),
        ("Bandit-v0", {"means": [0.02, 0.05, 0.01, 0.0], "horizon": 600}),
        ("Bandit-v0", {"arms": 8, "prior": (0.4, 0.4), "horizon": 300}),
        ("Bandit-v0", {"arms": 8, "horizon": 300, "delay": 5, "batch": 20}),
        ("GaussianBandit-v0", {"arms": 40, "horizon": 200}),
        ("GaussianBandit-v0", {"means": [0, 0.3, 1, 1.1], "horizon": 400}),
    ],
)
def test_thompson_regret_matches_reference(env_id, env_kwargs):
    agents = {"optimized": Thompson(), "reference": use_reference_rule(Thompson())}
    result = compare(env_id, agents, env_kwargs=env_kwargs, runs=3000)
    optimized, reference = result.final_regret.values()
    assert_mean(optimized - reference, 0)
    assert_same_mean(optimized**2, reference**2)


def compute_argmax_probabilities(posteriors):
    quantiles = (np.arange(20_000) + 0.5) / 20_000
    cdfs = [
        [other.cdf(posterior.ppf(quantiles)) for other in posteriors if other is not posterior]
        for posterior in posteriors
    ]
    return np.prod(cdfs, axis=1).mean(axis=1)


@pytest.mark.parametrize("family", ["beta", "gaussian"])
@pytest.mark.parametrize("available", [[1, 1, 1, 1, 1], [0, 1, 1, 0, 1]])
def test_thompson_probability_matching(family, available):
    runs, history = 2000, [(40, 60), (20, 40), (3, 10), (1, 1), (2, 9)]
    agent = Thompson(family=family)
    agent.reset(gym.make_vec("Bandit-v0", runs, means=[0.5] * 5), seed=1)
    for arm, (successes, pulls) in enumerate(history):
        for pull in range(pulls):
            agent.act(None)  # This moves the threshold along with the posteriors.
            agent.update(None, np.full(runs, arm), np.full(runs, pull < successes))
    posteriors = [
        stats.beta(1 + successes, 1 + pulls - successes)
        if family == "beta"
        else stats.norm(successes / pulls, 0.5 / np.sqrt(pulls))
        for successes, pulls in history
    ]
    arms, expected = np.flatnonzero(available), np.zeros(5)
    expected[arms] = compute_argmax_probabilities([posteriors[arm] for arm in arms])
    mask = None if all(available) else available
    assert_shares(np.concatenate([agent.act(None, mask) for _ in range(200)]), expected)


@pytest.mark.parametrize("arms", [3, 12, 13])
def test_epsilon_greedy_probabilities_with_ties(arms):
    runs, epsilon = 50_000, 0.3
    agent = EpsilonGreedy(epsilon, initial=0)
    agent.reset(gym.make_vec("Bandit-v0", runs, arms=arms), seed=0)
    for arm in 0, arms - 1:
        agent.update(None, np.full(runs, arm), np.ones(runs))
    probabilities = np.full(arms, epsilon / arms)
    probabilities[[0, -1]] += (1 - epsilon) / 2
    assert_shares(agent.act(None), probabilities)
