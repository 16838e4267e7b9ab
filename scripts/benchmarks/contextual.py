"""Times the contextual, change-point and best-of-both-worlds agents beside their peers.

It takes under a minute once the kernels are cached, and fails if NumPy gets another regret.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np
import numpy_contextual
from builtin_agents import compute_standard_error, format_interval
from timing import measure_in_turns, print_table

from agents import compare
from agents.registry import make_agent

LOGISTIC, SHARED = {"rewards": "logistic"}, {"arm_features": True}
PROBLEMS = {
    "tsallis-inf": ("Bandit-v0", {}),
    "cusum-ucb": ("Bandit-v0", {}),
    "logistic-ucb": ("LinearBandit-v0", LOGISTIC),
    "logistic-thompson": ("LinearBandit-v0", LOGISTIC),
    "square-cb": ("LinearBandit-v0", {}),
    "lin-ucb": ("LinearBandit-v0", SHARED),
    "lin-thompson": ("LinearBandit-v0", SHARED),
}
PHASES = [[0.3, 0.5, 0.9], [0.3, 0.2, 0.9], [0.3, 0.2, 0.1], [0.7, 0.2, 0.1], [0.7, 0.5, 0.1]]
# These programs run in another interpreter, and print the seconds per pull.
# By default SMPyBandits tests only every tenth change point, after every tenth reward.
SMPYBANDITS_PROGRAM = f"""
import random, time, scipy.special
scipy.special.btdtri = scipy.special.betaincinv  # its old name, which SMPyBandits imports
from SMPyBandits import Policies
random.seed(0)
start_time = time.process_time()
for run in range(2):
    policy = Policies.BernoulliGLR_IndexPolicy(
        3, policy=Policies.klUCB, horizon=5000, delta=5000**-0.5, alpha0=0.01
    )
    policy.startGame()
    for t in range(5000):
        arm = policy.choice()
        policy.getReward(arm, float(random.random() < {PHASES}[t // 1000][arm]))
print((time.process_time() - start_time) / 10_000)
"""
MUSHROOM_PROGRAM = """
import sys, time, agents, mab_envs
payoff = {"e": {"skip": 0, "eat": 5}, "p": {"skip": 0, "eat": [5, -35]}}
problem = mab_envs.make_problem(
    "DatasetBandit-v0", table=sys.argv[1], label="1", header=False, payoff=payoff, horizon=2000
)
for runs in 1, 128:
    start_time = time.process_time()
    agents.compare(problem, [getattr(agents, sys.argv[2])()], runs=runs, workers=1, progress=False)
print((time.process_time() - start_time) / (128 * 2000))
"""


def time_compare(
    name: str, env_id: str, env_kwargs: dict[str, object], runs: int, options: argparse.Namespace
) -> tuple[float, np.ndarray]:
    """Return the seconds per pull, and the regret of each run."""
    workers, times = 1 if options.cpu_time else joblib.cpu_count(), []
    for run_count in 1, runs, runs:
        start_time = options.clock()
        agents = {name: make_agent(name)}
        result = compare(
            env_id, agents, env_kwargs=env_kwargs, runs=run_count, workers=workers, progress=False
        )
        times.append(options.clock() - start_time)
    return min(times[1:]) / (runs * result.horizon), result.final_regret[name]


def run_program(python: Path | str, program: str, *arguments: object, directory: Path) -> float:
    command = [python, "-W", "ignore", "-c", program, *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(directory.absolute())}
    process = subprocess.run(command, cwd=directory, env=env, stdout=subprocess.PIPE, check=True)
    return float(process.stdout.split()[-1])


def format_row(work: str, seconds: float, peer: str, peer_seconds: float) -> list[str]:
    ratio = f"{peer_seconds / seconds:,.1f}x"
    return [work, f"{seconds * 1e9:,.0f} ns", f"{peer} {peer_seconds * 1e9:,.0f} ns", ratio]


def measure_rows(options: argparse.Namespace) -> Iterator[list[str]]:
    root = Path(__file__).parents[2]
    for name, (env_id, env_kwargs) in PROBLEMS.items():
        seconds, regrets = time_compare(name, env_id, env_kwargs, options.runs, options)
        start_time = options.clock()
        peer_regrets = numpy_contextual.simulate_runs(name, 1000 if env_id == "Bandit-v0" else 500)
        peer_seconds = (options.clock() - start_time) / peer_regrets.size / numpy_contextual.HORIZON
        tolerance = 4 * np.hypot(*map(compute_standard_error, (regrets, peer_regrets)))
        if abs(regrets.mean() - peer_regrets.mean()) > tolerance:
            raise SystemExit(
                f"{name}: regret {format_interval(regrets)}, NumPy {format_interval(peer_regrets)}"
            )
        suffix = ", arm features" if env_kwargs is SHARED else ""
        yield format_row(f"`{name}`{suffix}", seconds, "NumPy", peer_seconds)
    if options.peer_python:
        env_kwargs = {"means": PHASES, "horizon": 5000}
        seconds, _ = time_compare(
            "glr-klucb", "SwitchingBandit-v0", env_kwargs, options.runs // 5, options
        )
        peer_python = options.peer_python.absolute()
        peer_seconds = run_program(peer_python, SMPYBANDITS_PROGRAM, directory=root)
        yield format_row("`glr-klucb`, 3 arms", seconds, "SMPyBandits", peer_seconds)
    if options.mushroom:
        table, release = options.mushroom
        times, release_times = measure_in_turns(
            lambda: time_mushroom_agents(table, root), lambda: time_mushroom_agents(table, release)
        )
        for name, seconds in times.items():
            work = f"`{name}` on the mushroom data, one core"
            yield format_row(work, seconds, "other checkout", release_times[name])


def time_mushroom_agents(table: Path, checkout: Path) -> dict[str, float]:
    program = sys.executable, MUSHROOM_PROGRAM, table.absolute()
    names = "LinUCB", "LinThompson", "LinEpsilonGreedy"
    return {name: run_program(*program, name, directory=checkout) for name in names}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=4000)
    parser.add_argument("--peer-python", type=Path, help="an interpreter that has SMPyBandits")
    parser.add_argument("--mushroom", type=Path, nargs=2, metavar=("TABLE", "OTHER_CHECKOUT"))
    parser.add_argument("--cpu-time", action="store_true", help="use one core, on a busy machine")
    options = parser.parse_args()
    options.clock = time.process_time if options.cpu_time else time.perf_counter
    print_table(["Work, per pull", "Ours", "Peer", "Ratio"], measure_rows(options))
