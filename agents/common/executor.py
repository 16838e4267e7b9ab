"""Pools that run the tasks of comparisons, studies and fits: threads, processes and Dask."""

import abc
import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, ThreadPoolExecutor
from multiprocessing.util import Finalize
from typing import Self, TypeVar

from mab_envs.checks import check_integer
from mab_envs.errors import InvalidTypeError, InvalidValueError

Item = TypeVar("Item")
Output = TypeVar("Output")

MAX_WORKERS = 1024
# Starting processes and loading the kernels in them takes one or two seconds.
MIN_SECONDS_FOR_PROCESSES = 4.0
_MIN_CLUSTER_QUEUE_SIZE = 256  # an adaptive cluster adds workers only when tasks are queued
_CHILD_IDLE_TIMEOUT = 60  # seconds, after which a Dask worker's child process frees its memory
_PARENT_POLL_SECONDS = 0.2
_SINGLE_THREAD_ENV = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)
_thread_state = threading.local()


def resolve_worker_count(workers: int | None) -> int:
    """Validate a `workers` argument. None stands for all cores that this process may use."""
    if workers is not None:
        return check_integer("workers", workers, 1, MAX_WORKERS)
    # joblib.cpu_count also reads cgroup quotas, but importing joblib slows every start-up.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def should_start_processes(task_seconds: float, task_count: int, worker_count: int) -> bool:
    """Return whether processes would save more time than they take to start."""
    is_parallel = min(task_count, worker_count) > 1
    return is_parallel and task_seconds * task_count >= MIN_SECONDS_FOR_PROCESSES


class Pool(abc.ABC):
    """Runs tasks concurrently. As a context manager, it abandons unfinished tasks on exit.

    Attributes:
        max_pending: The number of submitted tasks that keeps all workers busy.
        crash_errors: The exceptions that a future raises when its worker has died.
    """

    max_pending: int
    crash_errors: tuple[type[Exception], ...] = ()

    @abc.abstractmethod
    def submit(self, function: Callable[..., Output], *arguments: object) -> Future[Output]:
        """Schedule `function(*arguments)`."""

    @abc.abstractmethod
    def close(self) -> None:
        """Cancel the unfinished tasks and release the workers."""

    def map(
        self, function: Callable[[Item], Output], items: Iterable[Item]
    ) -> Generator[Output, None, None]:
        """Yield `function(item)` for each item in order, buffering a bounded number of outputs."""
        pending: deque[Future[Output]] = deque()
        for item in items:
            pending.append(self.submit(function, item))
            if len(pending) > 2 * self.max_pending:  # so that one slow task stalls no worker
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


class ThreadPool(Pool):
    """Threads for tasks that release the GIL. Long tasks must call `raise_if_cancelled` often."""

    def __init__(self, worker_count: int) -> None:
        self.max_pending = 2 * worker_count
        self._executor, self._cancelled = ThreadPoolExecutor(worker_count), threading.Event()

    def submit(self, function: Callable[..., Output], *arguments: object) -> Future[Output]:
        """Schedule `function(*arguments)`."""
        return self._executor.submit(function, *arguments)

    def raise_if_cancelled(self, pull_count: int = 0) -> None:
        """Raise `CancelledError` once the pool is closed. It can serve as a progress callback."""
        if self._cancelled.is_set():
            raise CancelledError

    def close(self) -> None:
        """Cancel the tasks, and wait for the threads unless a `KeyboardInterrupt` is pending."""
        self._cancelled.set()
        # A thread that is compiling may take seconds to reach `raise_if_cancelled`.
        is_interrupted = isinstance(sys.exception(), KeyboardInterrupt)
        self._executor.shutdown(wait=not is_interrupted, cancel_futures=True)


class ProcessPool(Pool):
    """Worker processes that start on first use, and again after one of them has died.

    Tasks are serialised with cloudpickle. Workers ignore SIGINT, limit BLAS to one thread, and
    exit when the parent process does, even if it is killed.

    Args:
        worker_count: The number of processes.
        idle_timeout: Seconds after which an idle worker exits; by default it never does.
    """

    crash_errors = (BrokenExecutor,)

    def __init__(self, worker_count: int, idle_timeout: float | None = None) -> None:
        self.max_pending = 2 * worker_count
        self._worker_count, self._idle_timeout = worker_count, idle_timeout
        self._executor: Executor | None = None

    def submit(self, function: Callable[..., Output], *arguments: object) -> Future[Output]:
        """Schedule `function(*arguments)`, starting the workers if necessary."""
        if self._executor:
            with contextlib.suppress(BrokenExecutor):
                return self._executor.submit(function, *arguments)
        from joblib.externals.loky import ProcessPoolExecutor

        self.close()
        self._executor = executor = ProcessPoolExecutor(
            self._worker_count,
            timeout=self._idle_timeout,
            initializer=_initialize_worker,
            initargs=(os.getpid(),),
            env=_SINGLE_THREAD_ENV,
        )
        return executor.submit(function, *arguments)

    def close(self) -> None:
        """Kill the workers without waiting for their tasks."""
        if self._executor:
            # Otherwise loky's manager thread raises a KeyError for a task that it has discarded.
            with contextlib.suppress(queue.Empty):
                while True:
                    self._executor._work_ids.get_nowait()  # type: ignore[attr-defined]
            self._executor.shutdown(kill_workers=True)  # type: ignore[call-arg]
            self._executor = None


class ClusterPool(Pool):
    """The workers of a Dask cluster.

    Args:
        cluster: The address of a scheduler, or a `distributed.Client`, which is left open.
    """

    def __init__(self, cluster: object) -> None:
        try:
            from distributed import Client, KilledWorker, comm
        except ImportError:
            raise ImportError(
                'a cluster needs Dask; install it with: pip install "mab-envs[cluster]"'
            ) from None

        # A Client whose constructor fails can block the exit of the interpreter for a minute.
        if isinstance(cluster, str):
            try:
                comm.resolve_address(cluster)
            except ValueError as error:
                raise InvalidValueError(f"cluster is not a scheduler address: {error}") from None
        elif not isinstance(cluster, Client) and not hasattr(cluster, "scheduler_address"):
            raise InvalidTypeError(f"cluster must be an address or a Dask Client, got {cluster!r}")
        with contextlib.ExitStack() as stack:
            if isinstance(cluster, Client):
                client = cluster
            else:
                client = stack.enter_context(Client(cluster, set_as_default=False))
            self._executor: Executor = client.get_executor(pure=False)
            stack.callback(self._executor.shutdown, wait=False)
            thread_count = sum(client.nthreads().values())
            self._resources = stack.pop_all()
        if not thread_count:
            print("The cluster has no workers yet; the study will wait for one", file=sys.stderr)
        self.max_pending = max(4 * thread_count, _MIN_CLUSTER_QUEUE_SIZE)
        self.crash_errors = (KilledWorker, BrokenExecutor)

    def submit(self, function: Callable[..., Output], *arguments: object) -> Future[Output]:
        """Schedule `function(*arguments)`."""
        return self._executor.submit(function, *arguments)

    def close(self) -> None:
        """Cancel the unfinished tasks, and close the client if this pool created it."""
        self._resources.close()


def run_in_child_process(
    function: Callable[..., Output], *arguments: object, study_id: str, has_user_code: bool
) -> Output:
    """Call `function` in a child of this Dask worker thread, so that a crash spares the worker.

    The child is reused, unless it has run user code for another `study_id`: it could still hold
    the modules or the data of that study.
    """
    state = _thread_state
    if not vars(state):
        multiprocessing.current_process().daemon = False  # a daemon may not start children
        state.pool, state.user_code_study_id = ProcessPool(1, _CHILD_IDLE_TIMEOUT), None
        Finalize(None, state.pool.close, exitpriority=100)  # otherwise the worker hangs on exit
    if state.user_code_study_id not in (None, study_id):
        state.pool.close()
        state.user_code_study_id = None
    if has_user_code:
        state.user_code_study_id = study_id
    return state.pool.submit(function, *arguments).result()


def map_in_processes(
    function: Callable[[Item], Output], items: Iterable[Item], worker_count: int
) -> Generator[Output, None, None]:
    """Yield `function(item)` for each item, in order. Closing the generator kills the pool."""
    with ProcessPool(worker_count) as pool:
        yield from pool.map(function, items)


def _initialize_worker(parent_pid: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def _exit_with_parent(parent_pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        parent, timer = psutil.Process(parent_pid), threading.Event()
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            timer.wait(_PARENT_POLL_SECONDS)
    os._exit(1)
