"""Compiles the kernels of a comparison in several processes, since Numba compiles in one thread.

The calling process compiles each kernel when it needs it. Meanwhile other processes compile them
into the disk cache, the largest first. No result depends on those processes.
"""

import contextlib
import multiprocessing
from collections.abc import Iterator, Sequence

from agents.common.executor import ProcessPool
from agents.core.agent_state import choose_batch, select_update_function
from agents.core.compiled import CompiledAgent
from agents.core.recommenders import find_recommender
from agents.evaluation.rollout import RolloutChunk
from agents.evaluation.simple_regret import has_simple_regret
from mab_envs.compiled.fingerprint import find_dependencies, is_project_code
from mab_envs.compiled.kernel import KernelType

# A process takes as long to start as several kernels take to compile.
MIN_AGENT_COUNT, KERNELS_PER_PROCESS = 4, 5


@contextlib.contextmanager
def precompile_kernels(chunks: Sequence[RolloutChunk], worker_count: int) -> Iterator[None]:
    """Compile missing kernels in the background, given one chunk for each agent."""
    chunks = [chunk for chunk in chunks if chunk.is_compiled and is_project_code(type(chunk.agent))]
    can_start_processes = worker_count > 1 and not multiprocessing.current_process().daemon
    missing_types: list[KernelType] = []
    if can_start_processes and len(chunks) >= MIN_AGENT_COUNT:
        kernel_types = dict.fromkeys(item for chunk in chunks for item in _list_kernel_types(chunk))
        missing_types = list(filter(KernelType.can_precompile, kernel_types))
    process_count = min(worker_count, len(missing_types) // KERNELS_PER_PROCESS) - 1
    if process_count < 1:
        yield
        return
    with ProcessPool(process_count) as pool:
        for kernel_type in sorted(missing_types, key=lambda item: -len(find_dependencies(item))):
            pool.submit(KernelType.precompile, kernel_type)
        yield


def _list_kernel_types(chunk: RolloutChunk) -> Iterator[KernelType]:
    agent, spec = chunk.agent, chunk.env_factory.env_info.declaration
    assert isinstance(agent, CompiledAgent)
    agent_state = agent._create_agent_state(spec, 1, chunk.seed)
    yield KernelType.from_state(agent_state, choose_batch)
    yield KernelType.from_state(agent_state, select_update_function(spec))
    if has_simple_regret(chunk.env_factory.problem):
        recommender = find_recommender(agent_state)
        if recommender is not None:
            yield KernelType.from_state(agent_state._replace(rule=recommender), choose_batch)
