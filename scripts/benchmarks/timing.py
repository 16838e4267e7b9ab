"""Timing loops that are applied to mab-envs and to its peers alike."""

import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

ROUND_COUNT = 3


def measure_best_time(
    workload: Callable[[], object], repeats: int = 5, timeout: float = 4.0
) -> float:
    """Return the seconds of the fastest call. Repetition stops after `timeout` seconds."""
    times: list[float] = []
    while len(times) < repeats and sum(times) < timeout:
        start_time = time.perf_counter()
        workload()
        times.append(time.perf_counter() - start_time)
    return min(times)


def measure_in_turns(*measures: Callable[[], dict[str, float]]) -> list[dict[str, float]]:
    """Return the best of each time that `measures` report.

    They take turns, so that a change in the machine's speed affects all of them.
    """
    rounds = [[measure() for measure in measures] for _ in range(ROUND_COUNT)]
    return [
        {name: min(times[name] for times in results) for name in results[0]}
        for results in zip(*rounds, strict=True)
    ]


def time_env_step(env: Any, horizon: int = 1000, episodes: int = 50) -> float:
    """Return the seconds per step, over whole episodes with their resets."""
    actions = random.Random(0).choices(range(env.action_space.n), k=horizon)
    env.reset(seed=0)

    def run_episodes() -> None:
        for _ in range(episodes):
            env.reset()
            for action in actions:
                env.step(action)

    return measure_best_time(run_episodes, repeats=15, timeout=1.5) / (episodes * horizon)


def time_agent_pull(
    create_step: Callable[[], Callable[[list[float]], None]], arms: int, pulls: int
) -> float:
    """Return the seconds per pull. `create_step()` returns a new agent's `pull(rewards)`."""
    rng = random.Random(0)
    means = [rng.random() for _ in range(arms)]
    table = [[float(rng.random() < mean) for mean in means] for _ in range(pulls)]

    def run_episodes() -> None:
        pull = create_step()
        for rewards in table:
            pull(rewards)

    return measure_best_time(run_episodes, timeout=0.5) / pulls


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
