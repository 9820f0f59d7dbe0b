"""A fit on worker processes of this machine, one of which dies."""

import os
import platform
import resource
import signal
from functools import partial
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.datasets import make_moons

from eigencut import SpectralClustering
from eigencut.affinity.landmarks import coreset
from eigencut.streaming.malloc import retain_freed_memory

X = make_moons(24_000, noise=0.2, random_state=0)[0]


def read_or_kill_worker(directory, block, block_id=None):
    """Kill this worker at the second reading of one chunk: during the second pass."""
    if block_id[0] == 9:
        with (directory / "reads").open("a") as log:
            print(os.getpid(), file=log)
        if len((directory / "reads").read_text().split()) == 2:
            os.kill(os.getpid(), signal.SIGKILL)
    return block


def count_page_faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        np.ones(2**19 - 2**10)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


def count_page_faults_inside_and_after():
    with retain_freed_memory():
        inside = count_page_faults()
    return inside, count_page_faults()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"dashboard_address": None, "local_directory": tmp_path_factory.mktemp("workers")}
    with mock.patch.dict(os.environ):  # A cluster writes its workers' settings there.
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **options)
        with cluster, Client(cluster) as client:
            yield client


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc has these thresholds.")
def test_a_task_reuses_memory_and_restores_malloc_settings(client):
    inside, after = client.submit(count_page_faults_inside_and_after).result()
    assert 10 * inside < after


@pytest.mark.parametrize("method", ["auto", "anchor"])
def test_a_killed_worker_does_not_change_the_result(client, tmp_path, monkeypatch, method):
    monkeypatch.setattr(coreset, "_MAX_ROWS", 0)  # The sample is then of the minimum size.
    rows = da.from_array(X, (2000, 2))
    with dask.config.set(scheduler="synchronous"):
        expected = SpectralClustering(5, method=method, n_landmarks=200).fit(rows)
        labels, vectors = expected.labels_.compute(), expected.embedding_.compute()
    rows = rows.map_blocks(partial(read_or_kill_worker, tmp_path), meta=X[:0])
    fitted = SpectralClustering(5, method=method, n_landmarks=200).fit(rows)
    _, killed, replacement, *_ = (tmp_path / "reads").read_text().split()
    assert killed != replacement
    np.testing.assert_array_equal(fitted.labels_.compute(), labels)
    np.testing.assert_array_equal(fitted.embedding_.compute(), vectors)
