"""Run methods on the same data, each in a process of its own with a timeout and a memory limit.

Peak memory is that of the whole process and its children, with X and the imports. A run that
fails or exceeds a limit is a result like any other. `bench.job` says how to write a method.
"""

import multiprocessing
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from math import inf
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import psutil
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from threadpoolctl import threadpool_limits

from bench.datasets import Dataset
from bench.job import (
    BenchmarkedMethod,
    Outcome,
    StoredProblem,
    TimerState,
    run_worker,
    warm_up_method,
)

POLL_SECONDS = 0.05
MIN_TIMEOUT_SECONDS = 1.0  # Shorter runs cost little, and are too noisy to stop on one timing.
GB = 1e9

# A process forked or spawned from this one would inherit its peak memory, generators and all.
_PROCESSES = multiprocessing.get_context("forkserver")
# Every method needs these, so the server imports them once for all.
_PROCESSES.set_forkserver_preload(["bench.job", "sklearn.cluster"])


@dataclass(frozen=True)
class Limits:
    seconds: float = 600.0
    memory_bytes: float = 0.8 * psutil.virtual_memory().total
    untimed_seconds: float = 600.0  # For each phase of loading, compiling or tuning
    stop_slower: bool = True  # Stop a method once it is slower than another of its family.
    max_time_ratio: float = inf  # Stop a method at this multiple of the first one's time.


@dataclass(frozen=True)
class Result:
    method: str
    family: str
    status: str  # "ok", "timeout", "slower", "memory" or "error"
    seconds: float | None = None  # After a timeout, the timeout
    peak_bytes: int | None = None
    ari: float | None = None
    nmi: float | None = None
    note: str = ""
    details: dict = field(default_factory=dict)


class _RunAborted(Exception):
    """Carries the status and the note of a run that gave no outcome."""


def _list_process_tree(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


def _get_resident_bytes(process: psutil.Process) -> int:
    total = 0
    for member in _list_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            total += member.memory_info().rss
    return total


def _supervise_process(process: psutil.Process, pipe: Connection, limits: Limits) -> Outcome:
    state, read_at, peak = TimerState(), perf_counter(), 0
    while True:
        if pipe.poll(POLL_SECONDS):
            message = pipe.recv()
            if isinstance(message, Outcome):
                return replace(message, peak_bytes=max(peak, message.peak_bytes))
            if isinstance(message, str):
                raise _RunAborted("error", message)
            state, read_at = message, perf_counter()
        resident, since = _get_resident_bytes(process), perf_counter() - read_at
        if max(resident, state.peak_bytes) > limits.memory_bytes:
            raise _RunAborted("memory", f"over {limits.memory_bytes / GB:.3g} GB")
        if state.seconds + (since if state.running else 0) > limits.seconds:
            raise _RunAborted("timeout", f"stopped at {limits.seconds:.3g} s")
        if state.running:
            peak = max(peak, resident)
        elif since > limits.untimed_seconds:
            raise _RunAborted("error", f"untimed work took over {limits.untimed_seconds:.3g} s")


def _compile_before_forking(method: BenchmarkedMethod, problem: StoredProblem) -> None:
    import numba

    # GNU OpenMP's threads do not survive a fork, so neither numba nor a library may start them.
    numba.config.THREADING_LAYER = "forksafe"
    with threadpool_limits(1, "openmp"):
        warm_up_method(method, problem.load())


def _run_process(method: BenchmarkedMethod, problem: StoredProblem, limits: Limits) -> Outcome:
    if method.forks:
        _compile_before_forking(method, problem)
    context = multiprocessing.get_context("fork") if method.forks else _PROCESSES
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=run_worker, args=(method, problem, sender))
    with sender:
        child.start()
    process = psutil.Process(child.pid)
    try:
        return _supervise_process(process, receiver, limits)
    except EOFError:
        child.join()
        raise _RunAborted("error", f"the process died with exit code {child.exitcode}") from None
    finally:
        for member in _list_process_tree(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        child.join()
        receiver.close()


def score_labels(y: np.ndarray | None, labels: np.ndarray | None) -> dict[str, float]:
    """Return ARI and NMI over the rows whose true label is not negative."""
    if y is None or labels is None:
        return {}
    pair = y[y >= 0], labels[y >= 0]
    return {"ari": adjusted_rand_score(*pair), "nmi": normalized_mutual_info_score(*pair)}


def run_method(
    method: BenchmarkedMethod, problem: StoredProblem, y: np.ndarray | None, limits: Limits
) -> Result:
    """Time one method; if it had to compile, time it again from the cache that it filled."""
    identity = method.name, method.family
    try:
        outcome = _run_process(method, problem, limits)
        if outcome.compiled:
            outcome = _run_process(method, problem, limits)
    except _RunAborted as stop:
        status, note = stop.args
        return Result(*identity, status, limits.seconds if status == "timeout" else None, note=note)
    return Result(
        *identity,
        "ok",
        outcome.seconds,
        None if method.forks else outcome.peak_bytes,  # A fork inherits this process's memory.
        **score_labels(y, outcome.labels),
        note="compiles in every process" if outcome.compiled else "",
        details=outcome.details,
    )


@contextmanager
def store_problem(X, n_clusters: int, is_graph: bool = False) -> Iterator[StoredProblem]:
    """Keep X in a temporary file, from which each method's process loads it."""
    with TemporaryDirectory() as directory:
        if sparse.issparse(X):
            sparse.save_npz(path := Path(directory, "X.npz"), X, compressed=False)
        else:
            np.save(path := Path(directory, "X.npy"), X)
        yield StoredProblem(path, n_clusters, is_graph)


def find_fastest(results: Iterable[Result], family: str) -> Result | None:
    """Return a family's fastest result; one that timed out counts as the timeout."""
    timed = [result for result in results if result.family == family and result.seconds is not None]
    return min(timed, key=lambda result: result.seconds, default=None)


def _run_until_slower(
    fastest: Result, method: BenchmarkedMethod, problem: StoredProblem, y, limits: Limits
) -> Result:
    timeout = min(limits.seconds, max(fastest.seconds, MIN_TIMEOUT_SECONDS))
    result = run_method(method, problem, y, replace(limits, seconds=timeout))
    if result.status != "timeout":
        return result
    return replace(result, status="slower", seconds=None, note=f"slower than {fastest.method}")


def compare_methods(
    dataset: Dataset, methods: Iterable[BenchmarkedMethod], limits: Limits
) -> list[Result]:
    """Generate the data once, and run each method on it in turn."""
    X, y = dataset.generate(dataset.n_points)
    results: list[Result] = []
    with store_problem(X, dataset.n_clusters, dataset.is_graph) as problem:
        del X
        for method in methods:
            fastest = find_fastest(results, method.family)
            if limits.stop_slower and method.family and fastest and fastest.status == "ok":
                result = _run_until_slower(fastest, method, problem, y, limits)
            else:
                result = run_method(method, problem, y, limits)
            progress = result.note or f"{result.seconds:.3g} s"
            print(f"{dataset.name}: {method.name}: {progress}", file=sys.stderr)
            if not results and result.status == "ok":
                relative_timeout = max(limits.max_time_ratio * result.seconds, MIN_TIMEOUT_SECONDS)
                limits = replace(limits, seconds=min(limits.seconds, relative_timeout))
            results.append(result)
    return results
