"""Runs the comparison of several agents on one environment."""

import itertools
from collections.abc import Mapping

from agents.common.executor import (
    resolve_worker_count,
)
from agents.common.progress import create_progress_bar
from agents.evaluation.adapters import normalize_agents
from agents.evaluation.chunking import plan_chunks
from agents.evaluation.env_factory import resolve_env
from agents.evaluation.holdout import plan_evaluation
from agents.evaluation.metrics import PER_RUN_FIELDS, concatenate_metrics
from agents.evaluation.precompilation import precompile_kernels
from agents.evaluation.result import Result, create_metadata
from agents.evaluation.scheduling import run_plans
from mab_envs.checks import check_boolean, check_integer, check_memory_limit

MAX_PULLS = 10**13  # days of computation


def compare(
    env: object,
    agents: object,
    *,
    env_kwargs: Mapping[str, object] | None = None,
    runs: int = 1000,
    seed: int = 0,
    workers: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Evaluate every agent on the same `runs` instances, with common random numbers.

    On a dataset, a comparison with a trained model evaluates all agents on held-out rows.

    Args:
        env: An id, a `Problem`, an environment, or a function that creates one. One that does
            not report `info["regret"]` is compared on reward.
        agents: A dict by label, or a list, whose labels are the reprs. A list under one label is
            pooled, as the training seeds of one method. The agents are copied, never changed.
        env_kwargs: The arguments of the environment.
        runs: The number of episodes for each agent.
        seed: With the index of a run, it determines all random numbers of that run. Runs that a
            model may have been trained on are skipped for all agents.
        workers: The number of cores to use; all by default. The results do not depend on it.
        progress: Whether to show a progress bar after one second; by default, only in a terminal
            or a notebook.

    Returns:
        The regret and the rewards of each agent in each run.
    """
    agent_groups = normalize_agents(agents)
    env_factory = resolve_env(env, env_kwargs, require_regret=False)
    runs = check_integer("runs", runs)
    progress = None if progress is None else check_boolean("progress", progress)
    workers = resolve_worker_count(workers)
    all_agents = list(itertools.chain(*agent_groups.values()))
    env_factory, seed = plan_evaluation(env_factory, all_agents, seed)
    result_bytes = 8 * len(PER_RUN_FIELDS) * runs * (len(all_agents) + 1)  # float64, and one copy
    check_memory_limit(f"the results of {runs:,} runs", result_bytes)
    pull_count = runs * env_factory.horizon * len(all_agents)
    check_integer("runs × horizon × agents", pull_count, 1, MAX_PULLS)
    plans = [plan_chunks(env_factory, agent, seed, runs) for agent in all_agents]

    with (
        precompile_kernels([plan[0] for plan in plans], workers),
        create_progress_bar(pull_count, "pull", progress) as bar,
    ):
        ordered_records = iter(run_plans(plans, concatenate_metrics, workers, bar.update))
    by_label = {
        label: [next(ordered_records) for _ in group] for label, group in agent_groups.items()
    }
    metadata = create_metadata(env_factory, agent_groups, seed)
    return Result(by_label, metadata, env_factory.reference_problem)
