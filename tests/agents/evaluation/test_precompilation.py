"""Other processes fill the kernel cache, under the keys that the comparison looks up."""

import os
import subprocess
import sys

import pytest

from agents import UCB, ABTest, Greedy, Random, compare
from agents.evaluation import precompilation

TIMEOUT_SECONDS = 300
PROGRAM = """
import logging, time
from agents import UCB, ABTest, Greedy, Random
from agents.evaluation import precompilation
from agents.evaluation.chunking import plan_chunks
from agents.evaluation.env_factory import resolve_env
from mab_envs import RunSeed

env_factory, agents = resolve_env("Bandit-v0"), [Random(), Greedy(), UCB(), ABTest()]
chunks = [plan_chunks(env_factory, agent, RunSeed(0), 1)[0] for agent in agents]
kernel_types = [item for chunk in chunks for item in precompilation._list_kernel_types(chunk)]
assert all(item.can_precompile() for item in kernel_types)
with precompilation.precompile_kernels(chunks, worker_count=2):
    while any(item.can_precompile() for item in kernel_types):
        time.sleep(0.5)

logging.basicConfig(level=logging.INFO)
for agent in agents:
    agent.reset(env_factory.env_info, seed=0)
    agent.update(None, agent.act(None), 1.0)
    agent.recommend_action()
"""


@pytest.mark.slow
def test_agents_load_the_kernels_that_another_process_compiled(tmp_path):
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("cache miss") == 1  # the entry point from Python


def test_loaded_kernels_start_no_process(monkeypatch):
    agents = [Random(), Greedy(), UCB(), ABTest()]
    expected = compare("Bandit-v0", agents, runs=2, workers=1).summary()
    monkeypatch.setattr(precompilation, "MIN_AGENT_COUNT", len(agents))
    monkeypatch.setattr(precompilation, "ProcessPool", None)
    assert compare("Bandit-v0", agents, runs=2, workers=2).summary().equals(expected)
