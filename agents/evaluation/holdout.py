"""Keeps the runs and the table rows of a comparison disjoint from those of any model's training."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym

from agents.core.agent import Agent
from agents.evaluation.env_factory import EnvFactory
from mab_envs.core.problem import Problem
from mab_envs.core.provenance import DataSplit, attach_provenance, get_data_split
from mab_envs.core.seeding import RunSeed
from mab_envs.envs.env import ProblemEnv
from mab_envs.errors import InvalidValueError

# The split of a dataset's rows that belongs to each split of runs.
_ROW_SPLITS = {
    "training": "train",
    "validation": "validation",
    "tuning": "validation",
    "evaluation": "test",
}
_NOTE_PREFIX = "All agents are evaluated on "


class TrainingOverlapWarning(UserWarning):
    """A model is evaluated on table rows that it was, or may have been, trained on."""


def plan_evaluation(
    env_factory: EnvFactory, agents: Iterable[Agent], seed: int, *, will_train: bool = False
) -> tuple[EnvFactory, RunSeed]:
    """Return the environment and the first run with which all of `agents` are evaluated.

    Args:
        env_factory: The environment that the user specified.
        agents: The agents that exist already.
        seed: An integer seed starts after the runs that an agent may have trained on.
        will_train: Whether models that are yet to be trained on `env_factory` join the comparison.

    Raises:
        ValueError: If a model trained on the evaluation rows of a dataset with no explicit `split`.
    """
    agents = list(agents)
    if not isinstance(seed, RunSeed):
        seed = RunSeed.from_seed(seed)
        seed = seed.skip_runs(max([0, *(agent.get_first_unseen_run(seed) for agent in agents)]))
    model_rows = [
        (repr(agent), data) for agent in agents for data in getattr(agent, "training_data", ())
    ]
    if not (model_rows or will_train) or get_data_split(get_problem(env_factory)) is None:
        return env_factory, seed
    if will_train:
        training_data = get_data_split(get_problem(select_split(env_factory, "training")))
        model_rows.append(("A model of this study", training_data))
    if any(data and data["split"] == "train" for _, data in model_rows):
        env_factory = select_split(env_factory, seed.split)
    problem = get_problem(env_factory)
    overlaps = _describe_overlaps(problem, model_rows) if seed.split == "evaluation" else []
    for overlap in overlaps:
        warnings.warn(overlap, TrainingOverlapWarning, stacklevel=3)
    return _add_notes(env_factory, problem, overlaps), seed


def select_split(env_factory: EnvFactory, run_split: str) -> EnvFactory:
    """Return `env_factory` with the dataset rows of `run_split`, unless the user chose the rows."""
    problem: Any = get_problem(env_factory)
    if not _is_dataset(problem):
        return env_factory
    split = _ROW_SPLITS[run_split]
    if problem.split is not None and (problem.split, split) != ("train", "validation"):
        return env_factory
    problem = problem.with_split(split)
    if env_factory.make_env is None:
        return dataclasses.replace(env_factory, problem=problem)
    make_env = functools.partial(_create_env_with_problem, env_factory.make_env, problem)
    return dataclasses.replace(env_factory, make_env=make_env)


def select_tuning_split(env_factory: EnvFactory) -> EnvFactory:
    """Return the environment on which to tune the agents that are evaluated on `env_factory`."""
    problem = get_problem(env_factory)
    data = get_data_split(problem) if _is_dataset(problem) else None
    if data is None or data["split"] != "test":
        return env_factory
    env_factory = select_split(env_factory, "tuning")
    return _add_notes(env_factory, get_problem(env_factory), [])


def get_problem(env_factory: EnvFactory) -> Problem | None:
    """Return the problem of `env_factory` under any wrappers, or None if it is third-party."""
    if env_factory.make_env is None:
        return env_factory.problem
    with env_factory.make_env() as env:
        base = env.unwrapped
    return base.problem if isinstance(base, ProblemEnv) else None


def _is_dataset(problem: Problem | None) -> bool:
    return getattr(problem, "data_split", None) is not None


def _create_env_with_problem(make_env: Callable[[], gym.Env], problem: Problem) -> gym.Env:
    env = make_env()
    base = env.unwrapped
    assert isinstance(base, ProblemEnv)
    spaces = base.observation_space, base.action_space  # which a subclass may have replaced
    ProblemEnv.__init__(base, problem, base.render_mode)
    base.observation_space, base.action_space = spaces
    attach_provenance(base, problem)
    return env


def _describe_overlaps(problem: Any, model_rows: list[tuple[str, DataSplit | None]]) -> list[str]:
    """Return a warning for each model whose training rows overlap or are unknown (None)."""
    evaluated = get_data_split(problem)
    assert evaluated is not None
    overlaps = []
    for name, data in model_rows:
        if data is None:
            overlaps.append(f"{name} does not record its training rows, which may include these.")
            continue
        splits = {data["split"], evaluated["split"]}
        is_same_table = data["fingerprint"] == evaluated["fingerprint"]
        if is_same_table and (len(splits) == 1 or "all" in splits):
            if _is_dataset(problem) and problem.split is None:
                raise InvalidValueError(
                    f"{name} was trained on the split {data['split']!r} of this table, so it has "
                    "seen the evaluation rows. Train it with train(), agents.make_vec_env() or "
                    "gym.make(..., split='train'), or evaluate it with the environment argument "
                    "split='all' to score it on its training rows"
                )
            overlaps.append(f"{name} was trained on these rows, so its regret is not held out.")
    return list(dict.fromkeys(overlaps))


def _add_notes(env_factory: EnvFactory, problem: Any, overlaps: list[str]) -> EnvFactory:
    notes = [note for note in env_factory.assumptions if not note.startswith(_NOTE_PREFIX)]
    if _is_dataset(problem):
        split, total = problem.data_split["split"], problem.row_count
        is_held_out = split in ("validation", "test") and not overlaps
        rows = f"the same {len(problem.row_indices):,} of {total:,} rows (split {split!r})"
        notes.append(_NOTE_PREFIX + rows + (", held out from training." if is_held_out else "."))
    return dataclasses.replace(env_factory, assumptions=tuple(dict.fromkeys(notes + overlaps)))
