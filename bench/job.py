"""What happens inside a method's process: a warm-up, then the timed job.

A job is a module-level function, or a `functools.partial` of one:

    def run_kmeans(problem: Problem, timer: StageTimer) -> np.ndarray:
        from sklearn.cluster import KMeans

        with timer:
            return KMeans(problem.n_clusters).fit_predict(problem.X)

Only what runs inside `with timer` is timed. It returns labels, or None to go unscored.
"""

import resource
import sys
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_info

WARM_UP_ROWS = 1_000  # Enough to run a job's lazy imports and start its threads
WARM_UP_CLUSTERS = 5
REPEAT_SECONDS = 1.0  # One timing of a job much shorter than this is mostly noise.
MAX_REPEATS = 7
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True, eq=False)
class Problem:
    X: np.ndarray | sparse.csr_array  # Points, or the adjacency of a graph
    n_clusters: int
    is_graph: bool = False

    def make_warm_up(self, n_rows: int) -> "Problem":
        rows = slice(None, None, max(1, self.X.shape[0] // n_rows))
        X = self.X[rows, rows] if self.is_graph else self.X[rows].copy()
        return replace(self, X=X, n_clusters=min(self.n_clusters, WARM_UP_CLUSTERS))


@dataclass(frozen=True)
class StoredProblem:
    """A problem whose X is in a `.npy` file, or in SciPy's `.npz` if sparse."""

    path: Path
    n_clusters: int
    is_graph: bool = False
    memory_map: bool = False

    def load(self) -> Problem:
        if self.path.suffix == ".npz":
            return Problem(sparse.load_npz(self.path), self.n_clusters, self.is_graph)
        X = np.load(self.path, mmap_mode="r" if self.memory_map else None)
        return Problem(X, self.n_clusters, self.is_graph)


@dataclass(frozen=True)
class TimerState:
    """The state of a timer when it starts or stops."""

    running: bool = False
    seconds: float = 0.0
    peak_bytes: int = 0


@dataclass
class StageTimer:
    """Adds up the time spent inside `with` blocks, and notes the peak memory as each ends."""

    send_state: Callable[[TimerState], None] = lambda state: None
    seconds: float = 0.0  # A job adds to this any work that it timed itself.
    peak_bytes: int = 0
    details: dict = field(default_factory=dict)  # Whatever else the job measured, as JSON

    def __enter__(self) -> None:
        self.send_state(TimerState(True, self.seconds, self.peak_bytes))
        self._start = perf_counter()

    def __exit__(self, *_) -> None:
        self.seconds += perf_counter() - self._start
        self.peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES
        self.send_state(TimerState(False, self.seconds, self.peak_bytes))


Job = Callable[[Problem, StageTimer], np.ndarray | None]


@dataclass(frozen=True)
class BenchmarkedMethod:
    name: str
    job: Job
    family: str = ""  # Of methods in one family, only the fastest matters.
    compiles: bool = False  # Whether it fills numba's cache, which a fair timing needs warm
    # Whether it compiles without a cache. The runner then warms it up, and forks its process.
    forks: bool = False
    warm_up_rows: int = WARM_UP_ROWS


@dataclass(frozen=True, eq=False)
class Outcome:
    labels: np.ndarray | None
    seconds: float
    peak_bytes: int
    details: dict
    compiled: bool = False


def warm_up_method(method: BenchmarkedMethod, problem: Problem) -> None:
    # The warm-up problem may be one that the job rejects; the real one decides if it fails.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        method.job(problem.make_warm_up(method.warm_up_rows), StageTimer())


def _warm_up_and_time(
    method: BenchmarkedMethod, problem: Problem, send_state: Callable[[TimerState], None]
) -> Outcome:
    warm_up_method(method, problem)
    timers, start = [], perf_counter()
    with warnings.catch_warnings(record=True, action="default") as caught:
        while len(timers) < MAX_REPEATS and (not timers or perf_counter() - start < REPEAT_SECONDS):
            timers.append(StageTimer(send_state))
            labels = method.job(problem, timers[-1])
    best = min(timers, key=lambda timer: timer.seconds)
    libraries = [info for info in threadpool_info() if info["user_api"] == "blas"]
    context = {
        "blas": sorted({f"{i['internal_api']} {i.get('architecture', '')}" for i in libraries}),
        "warnings": sorted({str(warning.message).partition("\n")[0] for warning in caught}),
    }
    return Outcome(labels, best.seconds, timers[0].peak_bytes, best.details | context)


def _run_method(method: BenchmarkedMethod, problem: Problem, pipe: Connection) -> Outcome:
    if not method.compiles:
        return _warm_up_and_time(method, problem, pipe.send)
    from numba.core.event import install_recorder

    with install_recorder("numba:compile") as compilations:
        outcome = _warm_up_and_time(method, problem, pipe.send)
    return replace(outcome, compiled=bool(compilations.buffer))


def run_worker(method: BenchmarkedMethod, problem: StoredProblem, pipe: Connection) -> None:
    """Send the timer's readings, then an `Outcome`, or else the text of an error."""
    try:
        pipe.send(_run_method(method, problem.load(), pipe))
    except Exception as error:
        traceback.print_exc()
        pipe.send(f"{type(error).__name__}: {error}".partition("\n")[0])
