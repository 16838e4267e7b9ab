import threading
import time
from concurrent.futures import CancelledError

import pytest

from agents.common.executor import (
    ClusterPool,
    ProcessPool,
    ThreadPool,
    resolve_worker_count,
    should_start_processes,
)
from mab_envs.errors import UserError

TIMEOUT_SECONDS = 60


def test_map_preserves_order_and_bounds_pending_tasks():
    items = iter(range(100))
    with ThreadPool(2) as pool:
        outputs = pool.map(str, items)
        assert [next(outputs) for _ in range(20)] == list(map(str, range(20)))
    assert next(items) <= 20 + 2 * pool.max_pending


def test_close_cancels_running_task():
    started = threading.Event()

    def poll_until_cancelled():
        started.set()
        for _ in range(100 * TIMEOUT_SECONDS):
            pool.raise_if_cancelled()
            threading.Event().wait(0.01)

    with ThreadPool(1) as pool:
        future = pool.submit(poll_until_cancelled)
        assert started.wait(TIMEOUT_SECONDS)
    assert isinstance(future.exception(), CancelledError)


@pytest.mark.parametrize(
    ("task_seconds", "task_count", "worker_count", "expected"),
    [(10, 2, 2, True), (0.1, 2, 2, False), (10, 1, 2, False), (10, 2, 1, False)],
)
def test_processes_start_only_for_slow_parallel_work(
    task_seconds, task_count, worker_count, expected
):
    assert should_start_processes(task_seconds, task_count, worker_count) == expected


@pytest.mark.parametrize("workers", [0, 1.5, 10**6, "2"])
def test_invalid_worker_count_is_rejected(workers):
    with pytest.raises(UserError, match="workers"):
        resolve_worker_count(workers)


@pytest.mark.slow
@pytest.mark.parametrize("cluster", ["unknown-scheme://127.0.0.1:1", 5])
def test_invalid_cluster_is_rejected(cluster):
    pytest.importorskip("distributed")
    with pytest.raises(UserError, match="cluster"):
        ClusterPool(cluster)


@pytest.mark.slow
def test_closing_a_process_pool_with_queued_tasks_raises_in_no_thread(monkeypatch, tmp_path):
    def create_file_and_block():
        (tmp_path / "started").touch()
        time.sleep(TIMEOUT_SECONDS)

    errors = []
    monkeypatch.setattr(threading, "excepthook", errors.append)
    with ProcessPool(1) as pool:
        futures = [pool.submit(create_file_and_block) for _ in range(10)]
        while not (tmp_path / "started").exists() and not futures[0].done():
            time.sleep(0.01)
    assert errors == []
    assert all(future.done() for future in futures)
