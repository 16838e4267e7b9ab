"""Times the first use, a user's agent and other slow paths against another checkout."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from timing import measure_best_time, measure_in_turns

ROOT = Path(__file__).parents[2]
RUN_MAB = "import sys; from agents.cli.main import run; sys.exit(run())"
FIRST_STEP = """
import gymnasium as gym
env = gym.make("mab_envs:Bandit-v0")
env.reset(seed=0)
env.step(0)
"""
# These programs print the seconds that they measure.
USER_AGENT = """
import math, time
from agents import UCB, IndexPolicy, compare
class UserUCB(IndexPolicy):
    def index(self, mean, pulls, t):
        return mean + math.sqrt(2 * math.log(t) / pulls)
compare("Bandit-v0", [UCB()], runs=1, progress=False)
start = time.perf_counter()
compare("Bandit-v0", [UserUCB()], runs=1, progress=False)
print(time.perf_counter() - start)
"""
WRAPPED_ENV = """
import timeit
import gymnasium as gym
from agents import UCB, compare
env = gym.wrappers.TransformReward(gym.make("mab_envs:Bandit-v0"), lambda reward: 1 - reward)
def run_comparison():
    compare(env, [UCB()], runs=128, workers=1, progress=False)
print(min(timeit.repeat(run_comparison, number=1, repeat=3)) / 128_000)
"""
SINGLE_CORE_COMPARISON = """
import timeit
from agents import IDS, compare, train
env_id, env_kwargs, runs = {0!r}, {1!r}, {2}
agent = {3}
def run_comparison():
    compare(env_id, [agent], env_kwargs=env_kwargs, runs=runs, workers=1, progress=False)
print(min(timeit.repeat(run_comparison, number=1, repeat=3)) / (runs * env_kwargs["horizon"]))
"""
OBSERVER_ACT = """
import timeit
import gymnasium as gym
from agents import BayesObserver
env, agent = gym.make("mab_envs:BayesianDecision-v0"), BayesObserver()
observation, _ = env.reset(seed=0)
agent.reset(env, seed=0)
print(min(timeit.repeat(lambda: agent.act(observation), number=5000, repeat=5)) / 5000)
"""
# Each program prints the seconds of one pull, on one core.
PULL_PROGRAMS = {
    "`compare` on a wrapped env": WRAPPED_ENV,
    **{
        f"`IDS` on 50 arms of `{env_id}`": SINGLE_CORE_COMPARISON.format(
            env_id, {"arms": 50, "horizon": 1000}, 20, "IDS()"
        )
        for env_id in ("Bandit-v0", "GaussianBandit-v0")
    },
    "The default policy of `train` in `compare`, 10 arms": SINGLE_CORE_COMPARISON.format(
        "Bandit-v0",
        {"arms": 10, "horizon": 500},
        2000,
        "train(env_kwargs=env_kwargs, steps=20_000, evaluations=0)",
    ),
    "`BayesObserver.act`": OBSERVER_ACT,
}


def run_python(checkout: Path, directory: str, *arguments: str) -> str:
    """Run Python on the packages of `checkout`, with its kernel cache in `directory`."""
    variables = {**os.environ, "PYTHONPATH": str(checkout.resolve()), "NUMBA_CACHE_DIR": directory}
    command = [sys.executable, "-W", "ignore", "-c", *arguments]
    return subprocess.check_output(command, cwd=directory, env=variables, text=True)


def time_process(checkout: Path, directory: str, *arguments: str, repeats: int = 1) -> float:
    return measure_best_time(lambda: run_python(checkout, directory, *arguments), repeats)


def measure_checkout(checkout: Path) -> dict[str, float]:
    """Return the seconds of each row. A first use is a whole process with an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        times = {
            "`import mab_envs`": time_process(checkout, directory, "import mab_envs", repeats=3),
            "`mab --help`": time_process(checkout, directory, RUN_MAB, "--help", repeats=3),
            "First `gym.make` and step": time_process(checkout, directory, FIRST_STEP),
        }
    with tempfile.TemporaryDirectory() as directory:
        for name, repeats in ("First `mab compare`", 1), ("`mab compare`, warm", 2):
            times[name] = time_process(checkout, directory, RUN_MAB, "compare", repeats=repeats)
        for name in "first", "second":
            row_name = f"First `compare` of a user's agent, in the {name} process"
            times[row_name] = float(run_python(checkout, directory, USER_AGENT))
        for name, program in PULL_PROGRAMS.items():
            seconds = float(run_python(checkout, directory, program))
            times[f"{name}, per million pulls"] = seconds * 1e6
    return times


def measure_baseline_rows(baseline: Path | None) -> Iterator[list[object]]:
    """Yield the name, our seconds, the seconds of `baseline` and the speed-up of each row."""
    times, baseline_times = measure_in_turns(
        lambda: measure_checkout(ROOT), lambda: measure_checkout(baseline) if baseline else {}
    )
    for name, seconds in times.items():
        other = baseline_times.get(name)
        cells = [f"{other:.2f}", f"{other / seconds:.1f}x"] if other else ["", ""]
        yield [name, f"{seconds:.2f}", *cells]
