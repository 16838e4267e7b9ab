"""Times every interface beside its peers, in one run, and prints the tables of docs/performance.md.

The first run installs the peers into a separate virtual environment, unless `--peer-python` names
one. The benchmark takes about twenty minutes; run nothing else meanwhile.
"""

import argparse
import functools
import math
import subprocess
import sys
import venv
from collections.abc import Callable, Iterator
from pathlib import Path

import gymnasium as gym
import joblib
import numpy as np
import numpy_peer
from baseline import measure_baseline_rows
from timing import measure_best_time, measure_in_turns, print_table, time_agent_pull, time_env_step

from agents import Agent, IndexPolicy, compare
from agents.registry import make_agent

SCRIPT_DIRECTORY = Path(__file__).parent
PEER_VENV = SCRIPT_DIRECTORY.parents[1] / ".venv-peers"
AGENTS = ("epsilon-greedy", "ucb", "thompson")
LIBRARIES = ("river", "SMPyBandits", "MABWiser")
Row = list[object]


USER_UCB = "ucb as a user's `IndexPolicy`"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--baseline", type=Path, help="another checkout, to time the first use against")
parser.add_argument("--peer-python", type=Path, help="an interpreter that has peers.txt installed")


class UserUCB(IndexPolicy):
    """UCB1, as a user would write it."""

    def index(self, mean: float, pulls: float, t: float) -> float:
        """Return the upper confidence bound."""
        return mean + math.sqrt(2 * math.log(t) / pulls)


def create_agent(name: str) -> Agent:
    return UserUCB() if name == USER_UCB else make_agent(name)


def install_peers() -> Path:
    python, marker_path = PEER_VENV / "bin" / "python", PEER_VENV / "installed"
    if not marker_path.exists():
        venv.create(PEER_VENV, with_pip=True)
        subprocess.check_call(
            [python, "-m", "pip", "install", "-q", "-r", SCRIPT_DIRECTORY / "peers.txt"]
        )
        marker_path.touch()
    return python


@functools.cache
def start_peer_process() -> subprocess.Popen[str]:
    """Start `peers.py`, which exits when this process closes its standard input."""
    python = parser.parse_args().peer_python or install_peers()
    command = [python, "-W", "ignore", SCRIPT_DIRECTORY / "peers.py"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def time_peer(*arguments: object) -> float:
    process = start_peer_process()
    print(*arguments, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def time_libraries(agent: str, arms: int) -> dict[str, float]:
    return {library: time_peer(library.lower(), agent, arms) for library in LIBRARIES}


def format_nanoseconds(seconds: float) -> str:
    decimals = 1 if seconds < 1e-7 else 0
    return f"{seconds * 1e9:,.{decimals}f}"


def format_ratio(peer_seconds: float, measured: float) -> str:
    ratio = peer_seconds / measured
    return f"{ratio:,.1f}x" if ratio < 100 else f"{ratio:,.0f}x"


def format_peer_times(peers: dict[str, float]) -> str:
    return "; ".join(
        f"{name} {format_nanoseconds(peers[name])}" for name in sorted(peers, key=peers.__getitem__)
    )


def time_compare(agent: str, arms: int, horizon: int, runs: int, workers: int) -> float:
    def run_comparison(horizon: int, runs: int) -> None:
        env_kwargs = {"arms": arms, "horizon": horizon}
        agents = [create_agent(agent)]
        compare(
            "Bandit-v0", agents, env_kwargs=env_kwargs, runs=runs, workers=workers, progress=False
        )

    run_comparison(1, 1)
    return measure_best_time(lambda: run_comparison(horizon, runs), 9, 0.6) / (horizon * runs)


def time_compare_peers(agent: str, arms: int, horizon: int, runs: int) -> dict[str, float]:
    """Time each peer on a part of the job, because the whole job could take hours."""
    runs = min(runs, numpy_peer.BATCH_SIZE)
    horizon = min(horizon, 10_000, 10**7 // (runs * arms) if agent == "thompson" else 10**6 // runs)
    seconds = measure_best_time(
        lambda: numpy_peer.simulate_runs(agent, arms, horizon, runs), 5, 0.4
    )
    times = {"NumPy": seconds / (runs * horizon)}
    if runs < 100:
        times |= time_libraries(agent, arms)
    elif arms <= 100:
        times["JAX"] = time_peer(
            "jax_scan", agent, arms, min(horizon, 20 if agent == "thompson" else horizon), runs
        )
    return times


def measure_compare_rows(
    shapes: list[tuple[int, int, int]], agents: tuple[str, ...] = AGENTS
) -> Iterator[Row]:
    return (measure_compare_row(agent, shape) for shape in shapes for agent in agents)


def measure_compare_row(agent: str, shape: tuple[int, int, int]) -> Row:
    worker_counts = {"one core": 1, "all cores": joblib.cpu_count()}
    peers, times = measure_in_turns(
        lambda: time_compare_peers("ucb" if agent == USER_UCB else agent, *shape),
        lambda: {name: time_compare(agent, *shape, count) for name, count in worker_counts.items()},
    )
    sizes = " × ".join(f"{size:,}" for size in shape)
    cells = (
        f"{format_nanoseconds(time)} ({format_ratio(min(peers.values()), time)})"
        for time in times.values()
    )
    against_numpy = format_ratio(peers["NumPy"], times["all cores"])
    return [sizes, agent, format_peer_times(peers), *cells, against_numpy]


def print_comparisons() -> None:
    headings = ["Arms × pulls × runs", "Agent", "Peers, ns a pull", "One core", "All cores"]
    headings += ["All cores against NumPy"]
    print_table(
        headings, measure_compare_rows([(10, 1000, 10**4), (100, 1000, 10**4), (10, 10**6, 4)])
    )
    shapes = [
        (2, 10, 10**6),
        (2, 1000, 10**4),
        (100, 10**4, 1000),
        (1000, 10**4, 1000),
        (10, 10**7, 1),
    ]
    print_table(headings, measure_compare_rows(shapes))
    print_table(headings, measure_compare_rows([(2, 1000, 10**4), (10, 1000, 10**4)], (USER_UCB,)))


def time_vector_step(arms: int, env_count: int) -> float:
    envs = gym.make_vec("Bandit-v0", env_count, arms=arms, horizon=100)
    envs.reset(seed=0)
    action_sequence = np.random.default_rng(0).integers(arms, size=(202, env_count))

    def run_steps() -> None:
        for actions in action_sequence:
            envs.step(actions)

    return measure_best_time(run_steps, repeats=15) / action_sequence.size


def time_seeded_reset(arms: int, env_count: int) -> float:
    envs = gym.make_vec("Bandit-v0", env_count, arms=arms, horizon=100)
    return measure_best_time(lambda: envs.reset(seed=0), repeats=25)


def time_act_update(name: str) -> float:
    env = gym.make("Bandit-v0")
    observation, _ = env.reset(seed=0)

    def create_step() -> Callable[[list[float]], None]:
        agent = make_agent(name)
        agent.reset(env, seed=0)

        def pull(rewards: list[float]) -> None:
            arm = agent.act(observation)
            agent.update(observation, arm, rewards[arm])

        return pull

    create_step()
    return time_agent_pull(create_step, 10, 10_000)


def measure_call_row(
    name: str, measure: Callable[[], float], measure_peers: Callable[[], dict[str, float]]
) -> Row:
    times, peers = measure_in_turns(lambda: {name: measure()}, measure_peers)
    ratio = format_ratio(min(peers.values()), times[name])
    return [name, format_nanoseconds(times[name]), format_peer_times(peers), ratio]


def measure_call_rows() -> Iterator[Row]:
    yield measure_call_row(
        "`gym.make(...).step`",
        lambda: time_env_step(gym.make("Bandit-v0")),
        lambda: {"POPGym": time_peer("popgym", 1), "buffalo-gym": time_peer("buffalo")},
    )
    yield measure_call_row(
        "The same, `unwrapped`",
        lambda: time_env_step(gym.make("Bandit-v0").unwrapped),
        lambda: {"POPGym": time_peer("popgym", 0)},
    )
    for env_count in (4096, 16):
        yield measure_call_row(
            f"`gym.make_vec(...).step`, each of {env_count:,} envs of 2 arms",
            functools.partial(time_vector_step, 2, env_count),
            lambda count=env_count: {"gymnax": time_peer("gymnax", count)},
        )
    for agent in AGENTS:
        yield measure_call_row(
            f"`act` + `update`, {agent}",
            functools.partial(time_act_update, agent),
            functools.partial(time_libraries, agent, 10),
        )


def print_calls() -> None:
    print_table(["Call", "Ours, ns", "Peers, ns", "Against the fastest"], measure_call_rows())
    seconds, step_seconds = time_seeded_reset(2, 4096), time_vector_step(2, 4096) * 4096
    row = ["`reset(seed=0)` of 4,096 envs", f"{seconds * 1e3:.2f}", f"{seconds / step_seconds:.0f}"]
    print_table(["Call", "Milliseconds", "In units of its `step`"], [row])


def measure_training_rows() -> Iterator[Row]:
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    from agents import train

    for arms in (2, 10):
        env_kwargs = {"arms": arms, "horizon": 100}
        measured = functools.partial(train, "Bandit-v0", env_kwargs=env_kwargs, progress=False)
        measured(steps=1000)
        rate = 1_500_000 / measure_best_time(
            functools.partial(measured, steps=1_500_000), repeats=1
        )
        envs = DummyVecEnv([functools.partial(gym.make, "Bandit-v0", **env_kwargs)] * 8)
        stock_rate = 2**14 / measure_best_time(
            functools.partial(PPO("MlpPolicy", envs, seed=0).learn, 2**14), repeats=1
        )
        yield [arms, f"{rate:,.0f}", f"{stock_rate:,.0f}", format_ratio(rate, stock_rate)]


def print_training() -> None:
    print_table(
        ["Arms", "`train`, steps a second", "Stock PPO, 8 envs", "Ratio"], measure_training_rows()
    )


def print_start_up() -> None:
    rows = measure_baseline_rows(parser.parse_args().baseline)
    print_table(["Work", "Seconds", "Baseline, seconds", "Speed-up"], rows)


SCALING_PROGRAM = """
import resource, sys, time
from agents import Thompson, compare
compare("Bandit-v0", [Thompson()], runs=1)
start = time.perf_counter()
result = compare("Bandit-v0", [Thompson()], env_kwargs={{"horizon": {1}}}, runs={0}, progress=False)
seconds = time.perf_counter() - start
result.summary()
unit = 1 if sys.platform == "darwin" else 1024
print(f"{{seconds:.2f}} {{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6:.0f}}")
"""


def print_scaling() -> None:
    def create_row(runs: int, pulls: int) -> Row:
        command = [sys.executable, "-c", SCALING_PROGRAM.format(runs, pulls)]
        return [f"{runs:,}", f"{pulls:,}", *subprocess.check_output(command, text=True).split()]

    sizes = [(10**4, 1000), (10**5, 1000), (10**6, 1000), (10**4, 10**4), (10**4, 10**5)]
    print_table(
        ["Runs", "Pulls", "Seconds", "Peak memory, MB"], (create_row(*size) for size in sizes)
    )


SECTIONS = {
    section.__name__.removeprefix("print_"): section
    for section in (print_scaling, print_start_up, print_comparisons, print_calls, print_training)
}

if __name__ == "__main__":
    parser.add_argument(
        "--only", action="append", choices=SECTIONS, help="a section; may be repeated"
    )
    for name in parser.parse_args().only or SECTIONS:
        SECTIONS[name]()
