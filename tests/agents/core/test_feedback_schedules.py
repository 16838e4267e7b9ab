"""Random delays and schedules of batch sizes, in environments and agents."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy import stats

from agents import UCB, BatchAgent, SingleRunAgent, collect_log, compare, load_agent
from agents.cli.main import main
from agents.core.rule_tables import collect_tables
from mab_envs import Declaration, RunSeed
from mab_envs.core.delay_calendar import DueSteps
from mab_envs.core.feedback_schedule import FeedbackSchedule
from mab_envs.core.observations import decode_statistics
from mab_envs.errors import UserError
from tests.agreement import assert_shares

RUNS, HORIZON = 5, 40
GEOMETRIC = {"delay": 4, "delay_distribution": "geometric"}
SETTINGS = [
    GEOMETRIC,
    {"delay": [0, 1, 9, 1000], "batch": [1, 2, 5]},
    {"delay": 2, "batch": [3, 1, 8]},
]


class CountingAgent(SingleRunAgent):
    """Takes the arms in turn, and counts the rewards that it receives."""

    def start(self):
        self.step, self.pulls, self.totals = -1, np.zeros(3), np.zeros(3)

    def choose(self, observation):
        self.step += 1
        return self.step % 3

    def learn(self, observation, action, reward):
        self.pulls[action] += 1
        self.totals[action] += reward


class LatestRewardAgent(BatchAgent):
    """Selects the arm that the parity of its delivered rewards gives."""

    def start(self):
        self.total = np.zeros(self.runs, int)

    def choose(self, observations):
        return self.total % 2

    def learn(self, observations, actions, rewards):
        self.total += rewards.astype(int)


class SingleLatestRewardAgent(SingleRunAgent):
    def start(self):
        self.total = 0

    def choose(self, observation):
        return self.total % 2

    def learn(self, observation, action, reward):
        self.total += int(reward)


def sample_due_steps(runs, horizon, **settings):
    schedule = Declaration(Discrete(2), **settings).schedule
    due_steps = DueSteps(schedule, None, RunSeed(0), runs)
    return np.array([np.broadcast_to(due_steps.sample(t), runs) for t in range(horizon)])


@pytest.mark.parametrize(
    ("settings", "distribution"),
    [
        (GEOMETRIC, stats.geom(1 / 5, loc=-1)),
        ({"delay": 4, "delay_distribution": "poisson"}, stats.poisson(4)),
        ({"delay": 4, "delay_distribution": "uniform"}, stats.randint(0, 9)),
        ({"delay": [7, 0, 7, 2]}, stats.rv_discrete(values=([0, 2, 7], [0.25, 0.25, 0.5]))),
    ],
)
def test_delays_follow_their_distribution(settings, distribution):
    delays = sample_due_steps(2000, 20, **settings) - np.arange(20)[:, None]
    assert_shares(
        np.minimum(delays, 12).ravel(), [*distribution.pmf(range(12)), distribution.sf(11)]
    )


def test_last_batch_size_repeats():
    due_steps = sample_due_steps(1, 10, delay=1, batch=[1, 4, 2])[:, 0]
    assert due_steps.tolist() == [1, 5, 5, 5, 5, 7, 7, 9, 9, 11]
    lag = FeedbackSchedule(1, (1, 4, 2)).compute_mean_lag(9)
    assert lag == pytest.approx(np.mean(due_steps[:9] - np.arange(9)))


@pytest.mark.parametrize("settings", SETTINGS)
def test_observation_and_agents_receive_the_same_rewards(settings):
    envs = gym.make_vec("Bandit-v0", RUNS, arms=3, horizon=HORIZON, **settings)
    envs.reset(seed=1)
    for _ in range(9):  # The reset must discard these pending rewards.
        envs.step(np.zeros(RUNS, int))
    observations, _ = envs.reset(seed=RunSeed(0))
    python_agent, compiled_agent = CountingAgent(), UCB()
    for agent in (python_agent, compiled_agent):
        agent.reset(envs, seed=0)
    compiled_agent.act(observations)
    due_steps, outcomes = sample_due_steps(RUNS, HORIZON, **settings), np.zeros((HORIZON, RUNS, 3))
    for t in range(HORIZON):
        actions = python_agent.act(observations)
        next_observations, rewards, *_ = envs.step(actions)
        for agent in (python_agent, compiled_agent):
            agent.update(observations, actions, rewards)
        observations, outcomes[t, :, t % 3] = next_observations, rewards
        expected = (outcomes * (due_steps <= t)[..., None]).sum(axis=0)
        totals, pulls, _ = decode_statistics(observations, envs.declaration)
        assert totals == pytest.approx(expected, abs=1e-4)
        assert pulls.sum(axis=1) == pytest.approx((due_steps <= t).sum(axis=0), abs=1e-4)
        assert [
            agent.totals.tolist() for agent in python_agent._batch_adapter.agents
        ] == expected.tolist()
        assert (collect_tables(compiled_agent.agent_state).learned["reward_sums"] == expected).all()


def test_compare_agrees_with_the_log_and_across_agent_bases():
    settings = {"arms": 2, "horizon": HORIZON, **GEOMETRIC}
    agents = {"ucb": UCB(), "batch": LatestRewardAgent(), "single": SingleLatestRewardAgent()}
    result = compare("Bandit-v0", agents, env_kwargs=settings, runs=RUNS)
    regrets = result.per_run().groupby("agent")["regret"].apply(list)
    assert regrets["batch"] == regrets["single"]
    log = collect_log("Bandit-v0", UCB(), env_kwargs=settings, runs=RUNS)
    assert log.groupby("run")["regret"].sum().tolist() == pytest.approx(regrets["ucb"])
    with pytest.raises(UserError, match="random delays"):
        LatestRewardAgent().reset(gym.make_vec("Bandit-v0", 2, **GEOMETRIC))


def test_saved_and_copied_agents_keep_their_pending_rewards(tmp_path):
    def run_steps(agent):
        actions = []
        for step in range(30):
            actions.append(agent.act(None))
            agent.update(None, actions[-1], float(step % 3 == actions[-1]))
        return actions, agent.agent_state.steps.update_counts.tolist()

    agent = UCB()
    agent.reset(Declaration(Discrete(3), (0, 1), batch=[2, 3], **GEOMETRIC), seed=0)
    run_steps(agent)
    loaded, copied = load_agent(agent.save(tmp_path / "agent")), copy.deepcopy(agent)
    assert run_steps(loaded) == run_steps(copied) == run_steps(agent)


def test_lists_of_equal_values_are_constants():
    spec = gym.make("Bandit-v0", delay=[3, 3], batch=np.array([2])).unwrapped.declaration
    assert (spec.delay, spec.batch, spec.schedule.is_periodic) == (3, 2, True)


@pytest.mark.parametrize("delay", ["0,5", "3 --delay-distribution uniform"])
def test_command_line_takes_schedules(delay):
    options = (
        f"--arms 2 --horizon 40 --delay {delay} --batch 1,2,4 --agent ucb --runs 4 --plot none"
    )
    assert main(["compare", *options.split()]) == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"delay": [1, -1]}, r"delay\[1\]"),
        ({"batch": [4, 0]}, r"batch\[1\]"),
        ({"batch": []}, "batch"),
        ({"delay": 3, "delay_distribution": "geometrc"}, "did you mean"),
        ({"delay_distribution": "poisson"}, "positive mean"),
        ({"delay": [1, 2], "delay_distribution": "poisson"}, "positive mean"),
        ({"delay": [1, 2], "observation": "last"}, "one pull per step"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(UserError, match=message):
        gym.make("Bandit-v0", **settings)
