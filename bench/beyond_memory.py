"""Cluster memmaps and Dask arrays: agreement, size, and speed against workers and memory."""

import argparse
import resource
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import dask.array as da
import numpy as np
import psutil
from distributed import Client, LocalCluster
from scipy.special import comb

from bench.datasets import generate_blobs, generate_moons
from bench.job import MAXRSS_BYTES
from bench.report import describe_machine
from bench.runner import GB
from bench.tables import RESULTS_DIRECTORY, format_markdown_table, write_json
from eigencut import SpectralClustering

CHUNK_BYTES = 32_000_000
WORKER_BYTES = 1.5 * GB
N_BLOBS, N_FEATURES = 10, 64
WARM_UP_ROWS = 10_000  # of each of a few chunks
REPEATS = 3  # of a comparison of speed, whose best times count

Measurements = dict[str, float]


def _generate_moons_chunk(n: int, block_id: tuple[int, int]) -> np.ndarray:
    return np.column_stack(generate_moons(n, seed=block_id[0]))


def _generate_blobs_chunk(n: int, block_id: tuple[int, int]) -> np.ndarray:
    """Return unit Gaussians around the centers of one `blobs`, and their labels beside them."""
    X, y = generate_blobs(100_000, N_FEATURES, N_BLOBS)
    centers = np.array([X[y == blob].mean(axis=0) for blob in range(N_BLOBS)])
    rng = np.random.default_rng(block_id[0])
    y = rng.integers(N_BLOBS, size=n)
    X = centers[y] + rng.standard_normal((n, N_FEATURES), np.float32)
    return np.column_stack([X, y.astype(np.float32)])


SHAPES = {"moons": (_generate_moons_chunk, 2, np.float64, 2)}
SHAPES["blobs"] = _generate_blobs_chunk, N_FEATURES, np.float32, N_BLOBS


@contextmanager
def start_workers(count: int, n_clusters: int, X: da.Array | None = None) -> Iterator[Client]:
    """Start single-threaded processes, and let each import and load what a fit of `X` needs."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": WORKER_BYTES}
    cluster = LocalCluster(n_workers=count, threads_per_worker=1, **options)
    with cluster, Client(cluster) as client:
        if X is not None:
            rows = da.concatenate([X.blocks[chunk][:WARM_UP_ROWS] for chunk in range(6)])
            SpectralClustering(n_clusters).fit(rows).labels_.compute()
        yield client


def open_zarr_dataset(directory: Path, shape: str, n: int) -> tuple[da.Array, da.Array, int]:
    """Return X and y as uncompressed zarr arrays, written unless they exist, and k."""
    generate, d, dtype, k = SHAPES[shape]
    chunk_rows = min(CHUNK_BYTES // (d * np.dtype(dtype).itemsize), n // 10)
    paths = [directory / f"{shape}-{n}-{name}.zarr" for name in "Xy"]
    if not paths[1].exists():
        chunks = (chunk_rows,) * (n // chunk_rows), (d + 1,)
        both = da.map_blocks(
            partial(generate, chunk_rows), chunks=chunks, meta=np.empty((0, 0), dtype)
        )
        with start_workers(2, k):
            parts = zip((both[:, :d], both[:, d].astype(np.int8)), paths, strict=True)
            da.compute(*(a.to_zarr(path, compute=False, compressors=None) for a, path in parts))
    return da.from_zarr(paths[0]), da.from_zarr(paths[1]), k


def compute_ari(y: da.Array, labels: da.Array, k: int) -> float:
    """Return the adjusted Rand index from a table of counts, without holding the labels."""
    table = da.bincount(y.astype(np.int32) * k + labels, minlength=k * k).compute().reshape(k, k)
    both, rows, columns = (comb(n, 2).sum() for n in (table, table.sum(axis=0), table.sum(axis=1)))
    expected_index = rows * columns / comb(table.sum(), 2)
    return float((both - expected_index) / ((rows + columns) / 2 - expected_index))


def time_call(function: Callable[[], object]) -> float:
    start = perf_counter()
    function()
    return perf_counter() - start


def _get_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES


def _get_bytes_read() -> int:
    return psutil.Process().io_counters().read_chars


def _get_bytes_sent() -> int:
    """Count all that this machine sends, so nothing else should use the network meanwhile."""
    return psutil.net_io_counters().bytes_sent


def measure_agreement(directory: Path, scale: float) -> Measurements:
    """Return the ARI with the default fit in memory, on noisy moons that are sorted by class."""
    X, y = generate_moons(int(1e6 * scale), noise=0.15)
    X = X[np.argsort(y, kind="stable")]
    np.save(directory / "sorted.npy", X)
    forms = {
        "memmap": np.load(directory / "sorted.npy", mmap_mode="r"),
        "one chunk": da.from_array(X, -1),
        "100 chunks": da.from_array(X, (len(X) // 100, 2)),
        "empty chunks, split by column": da.from_array(X, ((0, 7, 0, len(X) - 7), 1)),
    }
    expected = da.from_array(SpectralClustering(2).fit_predict(X))
    model = SpectralClustering(2, method="coreset")
    return {name: compute_ari(expected, model.fit_predict(rows), 2) for name, rows in forms.items()}


def measure_large_fit(shape: str, n: int, directory: Path, scale: float) -> Measurements:
    """Fit from disk on two workers, and write the labels to disk."""
    X, y, k = open_zarr_dataset(directory, shape, int(n * scale))
    model, path = SpectralClustering(k), directory / "labels.zarr"
    with start_workers(2, k, X) as client:
        read, sent = sum(client.run(_get_bytes_read).values()), _get_bytes_sent()
        cpu_seconds = sum(client.run(process_time).values()) + process_time()
        fit_seconds = time_call(lambda: model.fit(X))
        label_seconds = time_call(lambda: model.labels_.to_zarr(path, mode="w"))
        cpu_seconds = sum(client.run(process_time).values()) + process_time() - cpu_seconds
        return {
            "rows": len(X),
            "chunks": X.npartitions,
            "GB on disk": X.nbytes / GB,
            "seconds to fit": fit_seconds,
            "seconds to write labels": label_seconds,
            "CPU seconds": cpu_seconds,
            "passes": (sum(client.run(_get_bytes_read).values()) - read) / X.nbytes,
            "MB sent": (_get_bytes_sent() - sent) / 1e6,
            "worker's peak GB": max(client.run(_get_peak_bytes).values()) / GB,
            "client's peak GB": _get_peak_bytes() / GB,
            "ARI": compute_ari(y, da.from_zarr(path), k),
        }


def measure_scaling(directory: Path, scale: float) -> Measurements:
    """Time a fit and its labels on one worker and on two."""
    X, _, k = open_zarr_dataset(directory, "moons", int(2e7 * scale))
    seconds = []
    for count in 1, 2:
        with start_workers(count, k, X):
            seconds.append(time_call(lambda: SpectralClustering(k).fit_predict(X).max().compute()))
    return {"one worker, s": seconds[0], "two, s": seconds[1], "gain": seconds[0] / seconds[1]}


def measure_threaded_scheduler(directory: Path, scale: float) -> Measurements:
    """Time a fit and its labels in memory, and with Dask's threaded scheduler."""
    X, model = generate_moons(int(1e7 * scale))[0], SpectralClustering(2, method="coreset")
    rows = da.from_array(X, (len(X) // 10, 2))
    jobs = lambda: model.fit(X), lambda: model.fit(rows).labels_.compute(scheduler="threads")
    plain, lazy = np.min([[time_call(job) for job in jobs] for _ in range(REPEATS)], axis=0)
    return {"in memory, s": plain, "Dask, s": lazy, "ratio": lazy / plain}


# The client's peak is that of this process, so the parts that hold X come last.
PARTS = {
    "moons": partial(measure_large_fit, "moons", 100_000_000),
    "blobs": partial(measure_large_fit, "blobs", 20_000_000),
    "scaling": measure_scaling,
    "agreement": measure_agreement,
    "threads": measure_threaded_scheduler,
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.beyond_memory", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default=list(PARTS), choices=PARTS)
    add("--scale", type=float, default=1.0, help="the fraction of the rows to use, from 0.01")
    add("--keep", type=Path, help="a directory that keeps the data (7 GB) for the next run")
    add("--out", type=Path, default=RESULTS_DIRECTORY / "beyond_memory.json")
    args, results = parser.parse_args(argv), {}
    with TemporaryDirectory() as temporary:
        directory = args.keep or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        for name in args.only:
            results[name] = measurements = PARTS[name](directory, args.scale)
            row = [f"{value:,.6g}" for value in measurements.values()]
            print(f"## {name}\n\n{format_markdown_table(list(measurements), [row])}\n", flush=True)
            write_json(args.out, {"machine": describe_machine(), "results": results})


if __name__ == "__main__":
    main()
