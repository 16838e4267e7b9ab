"""Splits an agent's runs into chunks, whose bounds never depend on the number of workers."""

import math
from functools import partial
from typing import Protocol, runtime_checkable

from agents.core.agent import Agent
from agents.core.batch import BatchAgent
from agents.core.compiled import CompiledAgent
from agents.core.env_info import EnvInfo
from agents.evaluation.agent_observation import replace_observation, select_agent_observation
from agents.evaluation.env_factory import EnvFactory
from agents.evaluation.rollout import RUN_ALIGNMENT, RolloutChunk
from mab_envs.checks import check_memory_limit
from mab_envs.compiled.kernel import measure_bytes_per_run
from mab_envs.core.env_state import create_env_state
from mab_envs.core.seeding import RunSeed
from mab_envs.errors import InvalidValueError

PULLS_PER_CHUNK = 2**20  # enough to amortise the Python overhead of a compiled chunk
MAX_CHEAP_PULL_COST = 128  # in arms × features; cheaper pulls need larger chunks for that
BYTES_PER_CHUNK = 2**24
DEFAULT_RUNS_PER_CHUNK = 2048
EXTERNAL_RUNS_PER_CHUNK = 128  # each run needs a separate environment


@runtime_checkable
class Compilable(Protocol):
    """An agent that may have a faster equivalent with a compiled rule."""

    def create_compiled_agent(self, env_info: EnvInfo) -> CompiledAgent | None:
        """Return an agent that takes the same actions on `env_info`, or None."""


def plan_chunks(
    env_factory: EnvFactory, agent: Agent, seed: RunSeed, runs: int
) -> list[RolloutChunk]:
    """Return the chunks that cover `runs` runs from `seed.first_run` on."""
    env_factory = select_agent_observation(env_factory, agent)
    chunk_size = compute_chunk_size(env_factory, agent)
    if seed.first_run < agent.get_first_unseen_run(seed):
        raise InvalidValueError(
            f"{agent!r} may have trained on the runs of seed {seed.seed}; use another"
        )
    if isinstance(agent, Compilable) and env_factory.problem is not None:
        agent = agent.create_compiled_agent(env_factory.env_info) or agent
        chunk_size = compute_chunk_size(env_factory, agent)
    is_compiled = RolloutChunk(env_factory, agent, seed, runs).is_compiled
    if is_compiled and runs * env_factory.horizon > PULLS_PER_CHUNK:
        pair_count = math.ceil(
            runs / (2 * chunk_size)
        )  # an even number of equal chunks balances load
        chunk_size = math.ceil(runs / (2 * pair_count))
    return [
        RolloutChunk(env_factory, agent, seed.skip_runs(offset), min(chunk_size, runs - offset))
        for offset in range(0, runs, chunk_size)
    ]


def compute_chunk_size(env_factory: EnvFactory, agent: Agent) -> int:
    """Return the runs in a chunk. Raise if the agent is incompatible or one run exceeds memory."""
    spec, problem = env_factory.env_info.declaration, env_factory.problem
    agent.check(spec)
    is_compiled = RolloutChunk(env_factory, agent, RunSeed(0), 1).is_compiled
    if is_compiled:  # it encodes no observation, so a large one must not shrink its chunks
        problem = replace_observation(env_factory, "statistics").problem
    bytes_per_run = (
        measure_bytes_per_run(partial(create_env_state, problem)) if problem is not None else 1
    )
    if isinstance(agent, CompiledAgent):
        bytes_per_run += agent.measure_bytes_per_run(spec)
    check_memory_limit(f"one run of {agent!r}", bytes_per_run)
    if isinstance(agent, BatchAgent) and agent.needs_single_run(spec):
        run_count = 1
    elif problem is None:
        run_count = EXTERNAL_RUNS_PER_CHUNK
    elif is_compiled and isinstance(agent, CompiledAgent):
        pull_cost = spec.arms**agent.cost_exponent * max(spec.context_size, 1)
        pulls = PULLS_PER_CHUNK * (4 if pull_cost <= MAX_CHEAP_PULL_COST else 1)
        run_count = max(pulls // env_factory.horizon // RUN_ALIGNMENT, 1) * RUN_ALIGNMENT
    else:
        run_count = getattr(agent, "runs_per_batch", DEFAULT_RUNS_PER_CHUNK)
    return max(min(run_count, BYTES_PER_CHUNK // bytes_per_run), 1)
