"""What `bench.gpu_check` runs. A task returns what JSON can hold, or raises."""

import platform
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import cache, lru_cache
from pathlib import Path

import cupy
import numba
import numpy as np
import scipy.sparse.linalg
import sklearn

from bench import datasets
from bench.gpu_timing import is_real_gpu, profile_kernels, synchronize, time_calls
from bench.labeled import compute_labeled_ari
from eigencut import SpectralClustering
from eigencut.eigen import smallest_eigenpairs
from eigencut.kernels.backend import get_gpu, to_host
from eigencut.kernels.threads import count_usable_cores
from tests.gpu.fake_gpu import use_fake_gpu
from tests.gpu.features import FEATURES, check_feature
from tests.gpu.recording import assert_same_result, find_kernels, group_launches_by_kernel
from tests.gpu.workload import HOST_ONLY, WORKLOAD

_N_SCORED_ROWS = 200_000
_MAX_BASELINE_ROWS = 10**6  # FlashLib compares all pairs, and a CPU thread needs minutes beyond.
_THREAD_COUNTS = (1, 4, 16)
_COLD_START_SIZES = (50_000, 200_000, 1_000_000)
_LANCZOS_STEPS = 2000
_LANCZOS_TOLERANCE = 1e-6
_COLD_START_PROGRAM = """
import sys, time, numpy
from bench.gpu_check import import_checkout
import_checkout()
from eigencut import SpectralClustering
X, start = numpy.load(sys.argv[1]), time.perf_counter()
SpectralClustering(int(sys.argv[2]), device=sys.argv[3]).fit(X)
print(time.perf_counter() - start)
"""

_process_context = ExitStack()


def run_task(name, arguments, on_fake_gpu):
    if on_fake_gpu:
        _enter_fake_gpu()
    return globals()[name](*arguments)


@cache
def _enter_fake_gpu():
    _process_context.enter_context(use_fake_gpu())


def describe_machine():
    name = "fake: its times say nothing of a GPU"
    if is_real_gpu():
        name = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode()
    versions = {module.__name__: module.__version__ for module in (cupy, numba, np, sklearn)}
    return versions | {
        "python": platform.python_version(),
        "cores": count_usable_cores(),
        "device": name,
        "free_bytes": get_gpu().get_free_bytes(),
    }


def list_tasks(pattern, sizes, data_directory):
    """Return the comparisons, and the timings with the most important first.

    An input is "moons" or "sheets" with its row count, or "mnist" with the data directory.
    """
    comparisons = [("compare_kernel", name) for name in find_kernels() if name not in HOST_ONLY]
    comparisons += [("compare_feature", name) for name in FEATURES]
    small = [("mnist", data_directory)] if data_directory else []
    generated = [(name, size) for size in sorted(sizes) for name in ("sheets", "moons")]
    small += [source for source in generated if source[1] <= _MAX_BASELINE_ROWS]
    large = [source for source in generated if source[1] > _MAX_BASELINE_ROWS]
    timings = [(task, *source) for source in small + large for task in ("time_fit", "profile_fit")]
    for source in small:
        timings += [("time_baseline", *source, name) for name in _BASELINES]
        timings += [("time_cpu_fit", *source, n_threads) for n_threads in _THREAD_COUNTS]
        timings += [(task, *source) for task in ("time_eigenvectors", "time_cupyx_lanczos")]
    timings += [
        ("time_cold_start", name, size)
        for size in _COLD_START_SIZES
        for name in ("sheets", "moons")
    ]
    return [
        [task for task in tasks if re.search(pattern, " ".join(map(str, task)))]
        for tasks in (comparisons, timings)
    ]


def is_device_usable():
    try:
        synchronize()
    except Exception:  # After an illegal address, every call fails.
        return False
    return True


@cache
def _record_launches():
    return group_launches_by_kernel(WORKLOAD)


def compare_kernel(name):
    launches = _record_launches()[find_kernels()[name]]
    assert launches, "The workload does not launch it."
    for launch in launches:
        assert_same_result(launch, launch.repeat_on(get_gpu()), exact=False)
    return {"launches": len(launches)}


def compare_feature(name):
    check_feature(name, get_gpu())


@lru_cache(1)
def _load_input(name, argument):
    """Return X on the host, its classes and their number."""
    if name == "mnist":
        X, y = datasets.define_mnist(Path(argument)).generate(70_000)
    else:
        X, y = (
            datasets.generate_moons(argument)
            if name == "moons"
            else datasets.generate_curved_sheets(argument, 128, 20)
        )
    return X, y, int(y.max()) + 1


def _score_labels(y, labels):
    return round(compute_labeled_ari(y[:_N_SCORED_ROWS], to_host(labels[:_N_SCORED_ROWS])), 4)


def _time_estimator(X, y, n_clusters, n_calls, **options):
    seconds, model = time_calls(lambda: SpectralClustering(n_clusters, **options).fit(X), n_calls)
    return {"seconds": seconds, "k": model.n_clusters_, "ari": _score_labels(y, model.labels_)}


def time_fit(*source):
    X, y, n_clusters = _load_input(*source)
    on_device = get_gpu().put(X)
    return {
        "k given": _time_estimator(on_device, y, n_clusters, 3),
        "auto": _time_estimator(on_device, y, "auto", 3),
        "X on the host": _time_estimator(X, y, n_clusters, 1, device="gpu"),
    }


def profile_fit(*source):
    """Return the milliseconds of a fit by stage and by kernel, the largest first."""
    X, _, n_clusters = _load_input(*source)
    X = get_gpu().put(X)
    with profile_kernels() as kernel_seconds:
        stage_seconds = SpectralClustering(n_clusters).fit(X).report_.seconds
    return {
        title: {name: round(1e3 * table[name], 1) for name in sorted(table, key=table.get)[::-1]}
        for title, table in (("host ms", stage_seconds), ("device ms", kernel_seconds))
    }


def time_cpu_fit(name, argument, n_threads):
    X, y, n_clusters = _load_input(name, argument)
    SpectralClustering(n_clusters, device="cpu").fit(X[:30_000])  # This compiles.
    options = {"device": "cpu", "n_jobs": n_threads}
    return {
        "k given": _time_estimator(X, y, n_clusters, 1, **options),
        **({"auto": _time_estimator(X, y, "auto", 1, **options)} if n_threads > 4 else {}),
    }


def time_cold_start(*source):
    """Time the first fit of a new process on each device, with kernels cached on disk."""
    X, _, n_clusters = _load_input(*source)
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, X)
        command = [sys.executable, "-c", _COLD_START_PROGRAM, file.name, str(n_clusters)]
        return {
            device: round(float(subprocess.check_output([*command, device])), 3)
            for device in ("cpu", "gpu")
        }


def _run_flashlib(rows, n_clusters):
    from flashlib import flash_spectral_clustering

    return flash_spectral_clustering(rows, n_clusters)


def _run_ncut_pytorch(rows, n_clusters):
    from ncut_pytorch import kway_ncut, ncut_fn

    return kway_ncut(ncut_fn(rows, n_eig=n_clusters)[0]).argmax(dim=1)


_BASELINES = {"flashlib": _run_flashlib, "ncut-pytorch": _run_ncut_pytorch}


def time_baseline(name, argument, baseline):
    import torch

    X, y, n_clusters = _load_input(name, argument)
    rows = torch.as_tensor(X, dtype=torch.float32, device="cuda")
    seconds, labels = time_calls(lambda: _BASELINES[baseline](rows, n_clusters), 2)
    torch.cuda.empty_cache()
    return {"seconds": seconds, "ari": _score_labels(y, labels.cpu().numpy())}


@lru_cache(1)
def _build_graph(*source):
    X, _, n_clusters = _load_input(*source)
    return SpectralClustering(n_clusters, device="gpu").fit(X)._fit.spectrum.graph


def time_eigenvectors(*source):
    """Time ten converged eigenvectors of the whole graph, which the default labels do not need."""
    graph = _build_graph(*source)
    seconds, pairs = time_calls(
        lambda: smallest_eigenpairs(graph, 10, rng=np.random.default_rng(0)), 2
    )
    return {
        "seconds": seconds,
        "solver": pairs.solver,
        "converged": bool(pairs.converged),
        "residual": float(pairs.residuals.max()),
        "eigenvalues": pairs.values.tolist(),
    }


def time_cupyx_lanczos(*source):
    """At its step limit it returns unconverged pairs, so read the residual and the values."""
    matrix, solvers = _normalize_weights(_build_graph(*source))
    options = {"k": 10, "which": "LA", "tol": _LANCZOS_TOLERANCE}
    with suppress(scipy.sparse.linalg.ArpackNoConvergence):
        solvers.eigsh(matrix, maxiter=1, **options)  # This loads and compiles.
    seconds, (values, vectors) = time_calls(
        lambda: solvers.eigsh(matrix, maxiter=_LANCZOS_STEPS, **options), 1
    )
    residuals = matrix @ vectors - vectors * values
    return {
        "seconds": seconds,
        "residual": float((residuals**2).sum(axis=0).max()) ** 0.5,
        "eigenvalues": sorted((1 - values).tolist()),
    }


def _normalize_weights(graph):
    """Return D^-½ W D^-½ and the solvers for its type. The fake GPU has no cupyx, so SciPy's."""
    xp, scales = graph.device.xp, graph.mass**-0.5
    sources = xp.searchsorted(graph.indptr, xp.arange(len(graph.indices)), side="right") - 1
    values = graph.weights * scales[sources] * scales[graph.indices]
    parts = values, graph.indices, graph.indptr.astype(np.int32)
    if is_real_gpu():
        import cupyx.scipy.sparse.linalg  # It loads cuSPARSE, which nothing else needs.

        sparse = cupyx.scipy.sparse
    else:
        sparse, parts = scipy.sparse, tuple(map(to_host, parts))
    matrix = sparse.csr_matrix(parts, shape=(graph.n_nodes,) * 2, copy=True)
    matrix.sum_duplicates()  # It sorts the rows, which the first product would otherwise do.
    return matrix, sparse.linalg
