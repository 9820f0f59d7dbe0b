"""What holds for every fit, whatever the data and the options."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import Parallel, delayed
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score

from eigencut import SpectralClustering
from eigencut.kernels import jit
from tests.shapes import compute_fit_ari, generate_blobs

OPTIONS = st.fixed_dictionaries(
    {
        "method": st.sampled_from(["auto", "sparse", "dense", "nystrom", "anchor"]),
        "eigen_solver": st.sampled_from([None, "lobpcg", "lanczos", "dense"]),
        "laplacian": st.sampled_from(["symmetric", "random_walk", "unnormalized"]),
        "assign_labels": st.sampled_from(["cut", "cut", "njw", "kmeans", "cluster_qr"]),
    }
)
SEEDS = st.integers(0, 10_000)
quick_settings = settings(max_examples=60, deadline=None, derandomize=True, database=None)


@quick_settings
@given(OPTIONS, SEEDS, st.sampled_from([1e-30, 0.3, 1e30]))
def test_order_unit_and_offset_keep_a_clear_partition(options, seed, factor):
    X, y = generate_blobs([60, 50, 40], spread=0.5, seed=seed)
    assert compute_fit_ari(factor * (X - 500), y, **options) == 1


@quick_settings
@given(OPTIONS, SEEDS, st.integers(1, 70), st.sampled_from([1, 2, 5, 30]), st.floats(0, 1))
def test_exactly_k_clusters_come_back_and_duplicates_share_one(options, seed, n, d, fraction):
    X = np.round(2 * np.random.default_rng(seed).standard_cauchy((n, d)))
    X.flags.writeable = False
    distinct, inverse = np.unique(X, axis=0, return_inverse=True)
    k = 1 + round(fraction**2 * (len(distinct) - 1))
    labels = SpectralClustering(k, **options).fit_predict(X)
    counts = np.bincount(labels, minlength=k)
    assert len(counts) == k
    assert counts.all()
    assert (np.diff(counts) <= 0).all()
    assert len(set(zip(inverse.ravel(), labels, strict=True))) == len(distinct)


@quick_settings
@given(SEEDS, st.integers(1, 60), st.floats(0, 0.3), st.floats(0, 1))
def test_any_graph_gives_exactly_k_clusters(seed, n, density, fraction):
    graph = sparse.random_array((n, n), density=density, random_state=seed).power(8)
    k = 1 + round(fraction**2 * (n - 1))
    model = SpectralClustering(k, affinity="precomputed").fit(graph)
    assert set(model.labels_) == set(range(k))
    automatic = model.recut("auto")
    assert set(automatic.labels_) == set(range(automatic.n_clusters_))


def cluster_noise(shape=(30_000, 2), **options):
    X = np.random.default_rng(0).random(shape)
    return SpectralClustering(7, **options).fit_predict(X)


@pytest.mark.parametrize(
    ("shape", "options"),
    [((30_000, 2), {}), ((12_000, 24), {}), ((20_000, 3), {"assign_labels": "njw"})],
)
def test_the_number_of_threads_changes_no_label(shape, options):
    one, two, five = (cluster_noise(shape, n_jobs=n, **options) for n in (1, 2, 5))
    assert np.array_equal(one, two)
    assert np.array_equal(one, five)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_concurrent_fits_agree_in_threads_forks_and_joblib():
    expected = cluster_noise()
    with ThreadPoolExecutor(3) as pool:
        results = [future.result() for future in [pool.submit(cluster_noise) for _ in range(3)]]
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            results.append(pool.apply_async(cluster_noise).get(60))
    results += Parallel(n_jobs=2)(delayed(cluster_noise)() for _ in range(2))
    assert all(np.array_equal(labels, expected) for labels in results)


def test_kernels_run_where_no_directory_is_writable(tmp_path):
    # No directory can be made under a file, not even by root.
    (blocked := tmp_path / "file").touch()
    shutil.copy(jit.__file__, tmp_path)
    (tmp_path / "__pycache__").touch()
    homes = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "home"))
    command = [sys.executable, "-c", "import jit; print(jit.get_grid_stride())"]
    assert subprocess.check_output(command, cwd=tmp_path, env=os.environ | homes).split() == [b"1"]


def test_an_interrupted_fit_does_not_modify_the_estimator():
    X, y = generate_blobs(50)
    model = SpectralClustering(3).fit(X)
    long_job = np.random.default_rng(0).random((200_000, 64), np.float32)
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            model.fit(long_job)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert adjusted_rand_score(y, model.predict(X)) == 1
    assert adjusted_rand_score(y, model.fit_predict(X)) == 1


def test_weights_count_as_repeated_rows():
    X, _ = generate_blobs(80, spread=3.0)
    repeats = np.random.default_rng(0).integers(4, size=len(X))
    weighted = SpectralClustering(4).fit(X, sample_weight=repeats)
    repeated = SpectralClustering(4).fit(np.repeat(X, repeats, axis=0))
    assert np.array_equal(np.repeat(weighted.labels_, repeats), repeated.labels_)


def test_verbose_names_the_stages(capsys):
    model = SpectralClustering(3, verbose=True).fit(generate_blobs(50)[0])
    printed = capsys.readouterr().out
    assert all(name in printed for name in model.report_.seconds)
    assert {"neighbours", "graph", "labels"} <= set(model.report_.seconds)


X_GOOD = generate_blobs(20)[0]
X_NAN = np.where(np.arange(60)[:, None] == 41, np.nan, X_GOOD)


@pytest.mark.parametrize(
    ("X", "options", "cause"),
    [
        (X_NAN, {}, "NaN.*row 41"),
        (sparse.csr_array(X_NAN), {}, "NaN.*row 41"),
        (np.ma.masked_invalid(X_NAN), {}, "masked"),
        ([["1", "red"]] * 5, {}, "numeric"),
        (X_GOOD[:, 0], {}, "2D"),
        (X_GOOD, {"n_clusters": 61}, "n_clusters=61"),
        (np.ones((9, 2)), {"n_clusters": 2}, "distinct"),
        (X_GOOD, {"n_clusters": 2.0}, "n_clusters"),
        (X_GOOD, {"affinity": "knn"}, "affinity"),
        (X_GOOD, {"metric": "nearest"}, "metric"),
        (X_GOOD, {"affinity": "precomputed"}, "square"),
        (cdist(X_GOOD, X_GOOD), {"affinity": "precomputed"}, "distances"),
        (np.corrcoef(X_GOOD), {"affinity": "precomputed"}, "negative"),
    ],
)
def test_bad_input_raises_with_the_cause(X, options, cause):
    with pytest.raises(ValueError, match=cause):
        SpectralClustering(**options).fit(X)
