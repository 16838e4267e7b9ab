"""A model is never evaluated on its training rows or training runs without notice."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import A2C
from stable_baselines3.common import env_util

from agents import Learned, Random, Thompson, compare, make_vec_env, run_study, train
from agents.core.batch import BatchAgent
from agents.evaluation.holdout import TrainingOverlapWarning
from mab_envs.registration import make_problem

pytestmark = pytest.mark.slow

ENV_ID = "DatasetBandit-v0"
_rng = np.random.default_rng(0)
# The first feature is the row index, so an observation identifies its row.
CONTEXTS = np.column_stack([np.arange(100), _rng.normal(size=(100, 15))])
LABELS = _rng.integers(4, size=100)
DATASET = {"contexts": CONTEXTS, "labels": LABELS, "horizon": 10, "standardise": False}
ROW_COLUMN = -16
BANDIT = {"arms": 2, "horizon": 5}


class RowRecorder(BatchAgent):
    rows = set()  # noqa: RUF012 - shared by all copies

    def choose(self, observations):
        self.rows.update(observations[:, ROW_COLUMN].astype(int).tolist())
        return np.zeros(self.runs, np.int64)


def get_rows(split, **changes):
    return set(make_problem(ENV_ID, **DATASET | changes, split=split).row_indices.tolist())


def record_evaluation(env, agents, env_kwargs=None):
    RowRecorder.rows.clear()
    result = compare(env, [*agents, RowRecorder()], env_kwargs=env_kwargs, runs=100, workers=1)
    return set(RowRecorder.rows), result


def create_row_callback(rows):
    def record_rows(local, _):
        rows.update(local["new_obs"][:, ROW_COLUMN].astype(int).tolist())
        return True

    return record_rows


def test_splits_partition_the_rows_in_any_row_order():
    splits = {split: get_rows(split) for split in ("train", "validation", "test")}
    assert [len(rows) for rows in splits.values()] == [60, 10, 30]
    assert set.union(*splits.values()) == set(range(100))
    reversed_rows = get_rows("test", contexts=CONTEXTS[::-1], labels=LABELS[::-1])
    assert {99 - row for row in reversed_rows} == splits["test"]


def test_duplicate_rows_reach_every_split():
    labels = np.arange(100) % 2
    for split in ("train", "test"):
        rows = get_rows(split, contexts=labels[:, None] * 1.0, labels=labels)
        assert 0.25 < labels[list(rows)].mean() < 0.75


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_training_validation_and_evaluation_use_disjoint_rows(is_wrapped, monkeypatch, tmp_path):
    env, kwargs = ENV_ID, DATASET
    if is_wrapped:
        env, kwargs = gym.wrappers.TimeLimit(gym.make(ENV_ID, **DATASET), 8), None
    training_rows, validation_rows, choose = set(), set(), Learned.choose

    def record_and_choose(self, observations):
        validation_rows.update(observations[:, ROW_COLUMN].astype(int).tolist())
        return choose(self, observations)

    path, callback = tmp_path / "model.zip", create_row_callback(training_rows)
    options = {"env_kwargs": kwargs, "evaluations": 1, "callback": callback, "checkpoint": path}
    with monkeypatch.context() as patch:
        patch.setattr(Learned, "choose", record_and_choose)
        train(env, steps=512, **options)
        train(env, steps=1024, resume=path, **options)
    rows, result = record_evaluation(env, [Learned(path)], kwargs)
    assert (training_rows, validation_rows) == (get_rows("train"), get_rows("validation"))
    assert rows == get_rows("test")
    assert "30 of 100 rows" in repr(result) and "held out" in repr(result)


def test_memorised_random_labels_score_at_chance():
    kwargs = DATASET | {"standardise": True}
    agent = train(ENV_ID, env_kwargs=kwargs, steps=30_000, n_envs=64, evaluations=0)

    def compute_accuracy(**changes):
        result = compare(ENV_ID, {"model": agent}, env_kwargs=kwargs | changes, workers=1)
        return 1 - result.regret("model").mean / 10

    assert abs(compute_accuracy() - 0.25) < 3 * np.sqrt(0.25 * 0.75 / 30)
    with pytest.warns(TrainingOverlapWarning, match="was trained on these rows"):
        assert compute_accuracy(split="train") > 0.7


def test_classical_agents_alone_see_all_rows():
    rows, result = record_evaluation(ENV_ID, [Thompson()], DATASET)
    assert rows == set(range(100))
    assert not result.env_notes


@pytest.mark.parametrize("extra", [{}, {"max_episode_steps": 8}], ids=["native", "wrapped"])
def test_a_stock_model_on_our_vec_env_is_held_out(extra, tmp_path):
    training_rows, kwargs = set(), DATASET | extra
    model = A2C("MlpPolicy", make_vec_env(ENV_ID, 16, env_kwargs=kwargs), seed=0)
    model.learn(800, create_row_callback(training_rows)).save(tmp_path / "model.zip")
    assert training_rows == get_rows("train")
    for source in (model, tmp_path / "model.zip"):
        assert record_evaluation(ENV_ID, [Learned(source)], kwargs)[0] == get_rows("test")


def test_a_model_trained_on_all_rows_is_refused(tmp_path):
    model = A2C("MlpPolicy", gym.make(ENV_ID, **DATASET)).learn(10)
    model.save(tmp_path / "model.zip")
    for source in (model, tmp_path / "model.zip"):
        with pytest.raises(ValueError, match="seen the evaluation rows"):
            record_evaluation(ENV_ID, [Learned(source)], DATASET)
    with pytest.warns(TrainingOverlapWarning):
        _, result = record_evaluation(ENV_ID, [Learned(model)], DATASET | {"split": "all"})
    assert "not held out" in repr(result)


def test_a_model_that_does_not_record_its_rows_is_flagged():
    agent = train(ENV_ID, env_kwargs=DATASET, steps=256, evaluations=0)
    del agent.model.mab_envs["data"]  # as in release 0.1.0
    agent.model.env = None
    with pytest.warns(TrainingOverlapWarning, match="does not record"):
        assert len(record_evaluation(ENV_ID, [agent], DATASET)[0]) == 100


def test_resuming_on_other_rows_is_refused(tmp_path):
    path = train(ENV_ID, env_kwargs=DATASET, steps=256, evaluations=0).save(tmp_path / "model")
    with pytest.raises(ValueError, match="the rows"):
        train(ENV_ID, env_kwargs=DATASET | {"split": "all"}, resume=path, steps=512)


def test_a_fixed_reward_table_is_flagged_and_another_table_is_not():
    seen, unseen = (
        {"table": table, "reward_range": (0, 1)}
        for table in np.random.default_rng(0).random((2, 10, 2))
    )
    agent = train("AdversarialBandit-v0", env_kwargs=seen, steps=256, evaluations=1)
    with pytest.warns(TrainingOverlapWarning):
        result = compare("AdversarialBandit-v0", [agent], env_kwargs=seen, runs=2)
    assert "not held out" in repr(result)
    assert not compare("AdversarialBandit-v0", [agent], env_kwargs=unseen, runs=2).env_notes


def get_first_run(model, seed):
    result = compare("Bandit-v0", [Learned(model)], env_kwargs=BANDIT, runs=2, seed=seed)
    return result.setup.seed.first_run


@pytest.mark.parametrize("seeding", ["make_vec_env", "reset", "release"])
def test_a_model_without_its_own_seed_is_evaluated_on_other_runs(seeding, tmp_path):
    if seeding == "reset":
        env = gym.make("Bandit-v0", **BANDIT)
        env.reset(seed=1)
    else:
        env = env_util.make_vec_env("Bandit-v0", 2, seed=0, env_kwargs=BANDIT)
    if seeding == "release":
        for space in (env.observation_space, env.action_space):
            del space.mab_envs_provenance
    model = A2C("MlpPolicy", env).learn(50)
    model.save(tmp_path / "model.zip")
    assert get_first_run(model, 1) == get_first_run(tmp_path / "model.zip", 1) > 50


def test_runs_of_every_learn_call_are_skipped():
    model = A2C("MlpPolicy", gym.make("Bandit-v0", **BANDIT), seed=0).learn(100).learn(5)
    assert get_first_run(model, 0) > 105 / 5


def test_a_study_evaluates_all_agents_on_held_out_rows_and_runs(tmp_path):
    table = pd.DataFrame(CONTEXTS[:, 1:]).add_prefix("x").assign(label=LABELS)
    table.to_csv(tmp_path / "data.csv", index=False)
    dataset = {"table": str(tmp_path / "data.csv"), "label": "label", "horizon": 10}
    env = env_util.make_vec_env("Bandit-v0", seed=0, env_kwargs=BANDIT)
    A2C("MlpPolicy", env).learn(10).save(tmp_path / "stock.zip")
    study = {
        "runs": 20,
        "problems": {
            "data": {"env": ENV_ID, "params": dataset, "agents": ["random", "ppo"]},
            "bandit": {"env": "Bandit-v0", "params": BANDIT, "agents": ["random", "stock"]},
        },
        "agents": {
            "random": {},
            "ppo": {"train": {"steps": 256, "seeds": 1, "evaluations": 0}},
            "stock": {"agent": str(tmp_path / "stock.zip")},
        },
    }
    problems = run_study(study, tmp_path / "study", workers=1).problems
    data, bandit = problems["data"].result, problems["bandit"].result
    assert "30 of 100 rows" in repr(data)
    assert bandit.setup.seed.first_run > 10
    for result, env_id, kwargs in (
        (data, ENV_ID, dataset | {"split": "test"}),
        (bandit, "Bandit-v0", BANDIT),
    ):
        agents, seed = {"random": Random()}, result.setup.seed
        expected = compare(env_id, agents, env_kwargs=kwargs, runs=20, seed=seed)
        assert result.final_regret["random"].tolist() == expected.final_regret["random"].tolist()


def test_table_of_instances_is_split_between_training_and_comparison():
    settings = {"means": np.column_stack([np.arange(20) / 20, np.full(20, 0.5)]), "horizon": 5}
    model = train("Bandit-v0", env_kwargs=settings, steps=300, evaluations=0)
    result = compare("Bandit-v0", [model], env_kwargs=settings, runs=20)
    evaluated = set(result.get_instances().to_numpy()[:, 0])
    env = make_vec_env("Bandit-v0", n_envs=20, env_kwargs=settings, seed=0)
    env.reset()
    trained = set(env._batch.state.simulator.problem_state.mean[:, 0])
    assert (len(trained), len(evaluated), trained & evaluated) == (12, 6, set())
    untrained = compare("Bandit-v0", [Random()], env_kwargs=settings, runs=20)
    np.testing.assert_array_equal(untrained.get_instances(), settings["means"])


def test_small_table_of_instances_is_not_split():
    settings = {"means": [[0.1, 0.9], [0.9, 0.1]], "horizon": 5}
    model = train("Bandit-v0", env_kwargs=settings, steps=300, evaluations=0)
    with pytest.warns(TrainingOverlapWarning, match="trained on these rows"):
        result = compare("Bandit-v0", [model], env_kwargs=settings, runs=2)
    np.testing.assert_array_equal(result.get_instances(), settings["means"])


def test_split_needs_a_table_of_instances():
    with pytest.raises(ValueError, match="not a table of instances"):
        make_problem("Bandit-v0", means=[0.1, 0.9], split="train")
    with pytest.raises((ValueError, TypeError), match="split"):
        make_problem("SwitchingBandit-v0", split="train")
