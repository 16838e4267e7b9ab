"""The linear agents on arm features and on one-hot contexts, against direct regressions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

from agents import LinEpsilonGreedy, LinThompson, LinUCB, Random, compare, load_agent
from agents.core.rule_tables import collect_tables
from mab_envs import Declaration
from tests.agents.histories import assert_is_argmax, generate_pulls
from tests.agents.reward_tables import reset_agent, run_on_table
from tests.agreement import assert_shares


@pytest.mark.parametrize(("arms", "features"), [(3, 2), (14, 13)])
def test_lin_ucb_maximises_the_index_of_one_shared_regression(arms, features):
    runs, size = np.arange(4), features + 1
    gram, moments = np.tile(2.0 * np.eye(size), (4, 1, 1)), np.zeros((4, size))
    env_kwargs = {"arms": arms, "features": features, "arm_features": True, "horizon": 80}
    for observations, mask, actions, rewards in generate_pulls(
        LinUCB(0.7, 2, True), "LinearBandit-v0", 4, True, **env_kwargs
    ):
        x = observations[:, -arms * features :].reshape(4, arms, features)
        x = np.concatenate([x, np.ones((4, arms, 1))], axis=2)
        solved = x @ np.linalg.inv(gram)
        index = (solved * moments[:, None]).sum(axis=2) + 0.7 * np.sqrt((solved * x).sum(axis=2))
        assert_is_argmax(index, mask, actions)
        gram += x[runs, actions, :, None] * x[runs, actions, None]
        moments += x[runs, actions] * rewards[:, None]


def create_declaration(arms, features, **fields):
    space = Box(-1, 1, (arms * features,))
    return Declaration(Discrete(arms), context_space=space, arm_features=True, **fields)


def test_thompson_samples_one_weight_vector_for_all_arms():
    """Independent samples of these nearly equal arms would give a probability of 0.52."""
    agent, runs, context = LinThompson(), 5000, np.array([1.0, 1.0, 0.9, 1.0])
    reset_agent(agent, create_declaration(2, 2, noise=0.5), runs)
    contexts = np.tile(context, (runs, 1))
    agent.update(contexts, np.zeros(runs, int), np.ones(runs))
    probability = stats.norm.cdf(1 / 3 / (0.5 * np.sqrt(2 / 3)))  # that weights[0] > 0
    assert_shares(agent.act(contexts), [probability, 1 - probability])

    agent.reset(create_declaration(2, 2, noise=0.5), seed=0)
    agent.update(context, 0, 1.0)
    assert agent.get_action_probabilities(context)[0] == pytest.approx(probability, abs=0.04)


@pytest.mark.slow
def test_shared_thompson_is_invariant_to_reward_units_and_is_saved(tmp_path):
    rng, agent = np.random.default_rng(0), LinThompson()
    table, contexts = rng.random((50, 4, 3)), rng.uniform(-1, 1, (50, 4, 6))

    def get_actions(scale, offset):
        fields = {"context_space": Box(-1, 1, (6,)), "arm_features": True}
        return run_on_table(agent, offset + scale * table, contexts, **fields)

    np.testing.assert_array_equal(get_actions(1e-6, 1e-3), get_actions(1.0, 0.0))
    loaded = load_agent(agent.save(tmp_path / "state"))
    assert not any(
        name.startswith("fields.") for name in collect_tables(loaded.agent_state).learned
    )
    for context in contexts:
        np.testing.assert_array_equal(loaded.act(context), agent.act(context))


def test_shared_weights_give_low_regret():
    agents = [LinUCB(), LinThompson(), LinEpsilonGreedy(), Random()]
    result = compare("LinearBandit-v0", agents, env_kwargs={"arm_features": True}, runs=20)
    regret = result.summary()["regret"]
    assert regret.drop("Random()").max() < regret["Random()"] / 6


def test_arm_features_must_fill_the_context_and_fix_the_arms():
    agent = LinUCB()
    with pytest.raises(ValueError, match="arm_features"):
        agent.reset(Declaration(Discrete(2), context_space=Box(-1, 1, (3,)), arm_features=True))
    agent.reset(gym.make("LinearBandit-v0", arm_features=True))
    with pytest.raises(ValueError, match="add_arm"):
        agent.add_arm()


def test_one_hot_regressions_equal_direct_regressions(tmp_path):
    """Five columns have eight categories each, so the features are collinear."""
    rng, agent, steps = np.random.default_rng(0), LinUCB(1.0, ridge=0.5, intercept=True), 3001
    agent.reset(Declaration(Discrete(2), context_space=Box(0, 1, (40,))), seed=0)
    contexts = np.eye(8)[rng.integers(8, size=(steps, 5))].reshape(steps, 40)
    arms, rewards = rng.integers(2, size=steps), rng.normal(size=steps)
    for step in zip(contexts, arms, rewards, strict=True):
        agent.update(*step)
    agent, x = load_agent(agent.save(tmp_path / "state")), np.c_[contexts, np.ones(steps)]
    assert type(agent.agent_state.rule.regression).__name__ == "BlockedRidge"
    for query in x[0], np.append(np.eye(40)[3], 1), np.append(np.arange(40) < 2, 1.0), np.ones(41):
        agent.act(query[:-1])
        for arm in range(2):
            solved = np.linalg.solve(x[arms == arm].T @ x[arms == arm] + 0.5 * np.eye(41), query)
            expected = solved @ x[arms == arm].T @ rewards[arms == arm] + np.sqrt(solved @ query)
            assert agent.agent_state.steps.scores[arm] == pytest.approx(expected, rel=1e-9)
