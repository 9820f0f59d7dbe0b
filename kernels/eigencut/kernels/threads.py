"""The CPU's thread pool. Compiled kernels and BLAS release the interpreter lock."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_n_threads: ContextVar[int | None] = ContextVar("n_threads", default=None)


@cache
def count_usable_cores() -> int:
    """Return the cores that this process may use, within its affinity and container limits."""
    return int(cpu_count())


def get_thread_count() -> int:
    """Return the count of the enclosing `use_threads`, or else the most that is permitted.

    `threadpool_limits` and variables such as `OMP_NUM_THREADS`, which joblib and Dask set in their
    workers, show in the limits of the OpenMP and BLAS libraries.
    """
    return _n_threads.get() or min(
        [count_usable_cores(), *_read_thread_limits("openmp"), *_serial_blas.read_outer_limits()]
    )


@cache
def _get_pool(n_threads: int) -> ThreadPoolExecutor:
    # Work started from inside the pool runs serially: waiting on the pool there would deadlock.
    return ThreadPoolExecutor(n_threads, "eigencut", initializer=_n_threads.set, initargs=(1,))


@cache
def _get_controller(user_api: str) -> Any:
    return ThreadpoolController().select(user_api=user_api)


def _read_thread_limits(user_api: str) -> list[int]:
    libraries = _get_controller(user_api).lib_controllers
    return [limit for library in libraries if (limit := library.num_threads)]


class _SerialBlas:
    """Limit BLAS to one thread while any call is active. The limit is process-wide."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._n_entered = 0
        self._outer_limits: list[int] = []

    def read_outer_limits(self) -> list[int]:
        """Return the limit of each BLAS library, as it is outside this context."""
        with self._lock:
            return self._outer_limits if self._n_entered else _read_thread_limits("blas")

    def __enter__(self) -> None:
        with self._lock:
            if self._n_entered == 0:
                self._outer_limits = _read_thread_limits("blas")
                self._limit = _get_controller("blas").limit(limits=1)
            self._n_entered += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._n_entered -= 1
            if self._n_entered == 0:
                self._limit.restore_original_limits()


_serial_blas = _SerialBlas()

if hasattr(os, "register_at_fork"):  # A forked child inherits no threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
    os.register_at_fork(after_in_child=_serial_blas.reset)


@contextmanager
def use_threads(n_jobs: int | None = None) -> Iterator[None]:
    """Run the enclosed stages on `n_jobs` threads; negative values count as in joblib.

    BLAS runs on one thread meanwhile: its own threads would spin against ours, and its last
    bits would depend on how many there are. None keeps the count of the enclosing call.
    """
    if n_jobs is not None and n_jobs < 0:
        n_jobs = max(count_usable_cores() + 1 + n_jobs, 1)
    token = _n_threads.set(n_jobs or get_thread_count())
    try:
        with _serial_blas:
            yield
    finally:
        _n_threads.reset(token)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, computing only a few results ahead of the consumer."""
    items = list(items)
    n_threads = get_thread_count()
    if n_threads == 1 or len(items) <= 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_get_pool(n_threads).submit(function, item))
            if len(pending) > 4 * n_threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:  # After Ctrl-C or an error, no task keeps running.
        wait([future for future in pending if not future.cancel()])
