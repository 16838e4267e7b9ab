import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from agents import (
    UCB,
    EpsilonGreedy,
    Exp3,
    Greedy,
    LinUCB,
    Random,
    SingleRunAgent,
    benchmark_estimators,
    collect_log,
    compare,
    read_log,
    replay_log,
)
from mab_envs.errors import InvalidValueError
from tests.agreement import assert_mean, assert_same_mean

FIXED_MEANS = {"means": [0.2, 0.5, 0.7]}


class FirstArm(SingleRunAgent):
    def choose(self, observation):
        return 0


def make_wrapped_env(horizon):
    return gym.wrappers.RecordEpisodeStatistics(gym.make("Bandit-v0", horizon=horizon))


@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("Bandit-v0", EpsilonGreedy()),
        ("DriftingBandit-v0", EpsilonGreedy()),
        ("LinearBandit-v0", LinUCB()),
        (make_wrapped_env, EpsilonGreedy()),
    ],
)
def test_log_matches_compare(env, agent):
    options = {"env_kwargs": {"horizon": 30}, "runs": 5, "seed": 3}
    log, result = collect_log(env, agent, **options), compare(env, {"agent": agent}, **options)
    assert log.groupby("run")["regret"].sum().to_numpy() == pytest.approx(
        result.final_regret["agent"]
    )
    assert log["propensity"].between(0, 1, inclusive="right").all()
    if isinstance(env, str):
        assert ((log["action"] == log["best_action"]) == (log["regret"] == 0)).all()


def test_inverse_propensities_average_to_the_arm_count():
    log = collect_log("Bandit-v0", EpsilonGreedy(0.5), env_kwargs={"horizon": 50}, runs=200)
    assert_mean(1 / log["propensity"], 10)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_streamed_log_equals_returned_log(suffix, tmp_path, monkeypatch):
    options, path = {"env_kwargs": {"horizon": 6}, "runs": 40}, tmp_path / f"log{suffix}"
    expected = read_log(collect_log("LinearBandit-v0", LinUCB(), **options))
    monkeypatch.setattr("agents.evaluation.chunking.PULLS_PER_CHUNK", 100)
    collect_log("LinearBandit-v0", LinUCB(), path=path, **options)
    pd.testing.assert_frame_equal(read_log(path), expected, atol=1e-6)


def test_agent_without_probabilities_needs_propensities_off(tmp_path):
    options = {"env_kwargs": FIXED_MEANS | {"horizon": 4}, "runs": 2}
    with pytest.raises(InvalidValueError, match="probabilities"):
        collect_log("Bandit-v0", FirstArm(), path=tmp_path / "log.csv", **options)
    assert not list(tmp_path.iterdir())
    log = collect_log("Bandit-v0", FirstArm(), propensities=False, **options)
    assert "propensity" not in log
    assert (log["best_action"] == 2).all()


@pytest.mark.parametrize(
    ("logging_agent", "method"), [(Random(), "queues"), (EpsilonGreedy(0.6), "rejection")]
)
def test_replay_matches_simulation(logging_agent, method):
    step_count, totals = 40, []
    for seed in range(40):
        log = collect_log(
            "Bandit-v0", logging_agent, env_kwargs=FIXED_MEANS | {"horizon": 500}, runs=1, seed=seed
        )
        result = replay_log(log, {"ucb": UCB(c=0.3)}, runs=2, seed=seed)
        totals.append(result.rewards["ucb"][:step_count].sum(axis=0).mean())
        assert result.summary().loc["ucb", "rows_used"] >= step_count
    assert result.method == method
    env_kwargs = FIXED_MEANS | {"horizon": step_count}
    assert_same_mean(
        totals, compare("Bandit-v0", [UCB(c=0.3)], env_kwargs=env_kwargs).per_run().reward
    )


@pytest.mark.slow
def test_rejection_sampling_matches_queues_for_exp3():
    def replay_exp3(logging_agent, seed):
        env_kwargs = FIXED_MEANS | {"horizon": 800}
        log = collect_log("Bandit-v0", logging_agent, env_kwargs=env_kwargs, runs=1, seed=seed)
        return replay_log(log, {"exp3": Exp3()}, runs=4, seed=seed).rewards["exp3"][:100].mean()

    logging_agents = EpsilonGreedy(0.6), Random()
    assert_same_mean(
        *([replay_exp3(agent, seed) for seed in range(90)] for agent in logging_agents)
    )


def test_contextual_replay_ranks_a_learner_first():
    log = collect_log("LinearBandit-v0", Random(), env_kwargs={"arms": 3, "horizon": 900}, runs=1)
    summary = replay_log(log, {"first": FirstArm(), "lin-ucb": LinUCB()}, runs=3).summary()
    assert list(summary.index) == ["lin-ucb", "first"]
    assert summary["rows_used"].between(250, 350).all()


def test_biased_log_is_rejected():
    log = collect_log("Bandit-v0", Greedy(), env_kwargs=FIXED_MEANS, runs=1)
    with pytest.raises(InvalidValueError, match="biased"):
        replay_log(log, [UCB()])
    with pytest.raises(InvalidValueError, match="propensity"):
        replay_log(log.drop(columns="propensity"), [UCB()])


def test_benchmark_finds_ips_unbiased_and_covering():
    env_kwargs = {"arms": 3, "horizon": 200}
    table = benchmark_estimators(
        "Bandit-v0", Random(), np.array([0.8, 0.1, 0.1]), env_kwargs=env_kwargs, logs=60
    )
    ips = table.loc["ips"]
    assert abs(ips["bias"]) < 4 * ips["bias_se"]
    assert ips["coverage"] > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 60)
    assert table.loc["dr", "rmse"] < ips["rmse"]


@pytest.mark.parametrize("propensities", [[0.5], [0.49, 0.51]], ids=["queues", "rejection"])
def test_replay_keeps_the_runs_of_a_log_apart(propensities):
    # The runs have opposite best arms and unequal lengths. Pooled, both arms would pay about 0.5.
    runs = np.repeat([0, 1], [400, 600])
    actions = np.arange(1000) % 2
    log = pd.DataFrame({"run": runs, "step": 0, "action": actions, "reward": 1 * (actions == runs)})
    log["propensity"] = np.resize(np.repeat(propensities, 2), 1000)
    rewards = replay_log(log, {"greedy": Greedy()}, runs=10).rewards["greedy"]
    assert 100 < len(rewards) <= 201
    assert (rewards.sum(axis=0) == len(rewards) - 1).all()  # Each run tries the other arm once.
    assert replay_log(log.drop(columns="run"), {"greedy": Greedy()}).rewards["greedy"].mean() < 0.6
