"""Transfers, synchronizations and peak device memory of a fit."""

import copy
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("cupy", reason="The fake GPU checks calls against CuPy: install it.")

from eigencut import SpectralClustering, nearest_neighbors
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import CPU, to_host
from eigencut.kernels.nearest import TopK
from eigencut.neighbors.ivf.inverted_lists import InvertedLists
from tests.gpu.fake_gpu import use_fake_gpu
from tests.gpu.features import generate_blobs

SMALL, LARGE = 10_000, 100_000


def count_fit_operations(device, n_rows, n_features, method):
    """Return the counts of a fit, without the bytes of coarse graphs, and their most nodes."""
    counts, move, moved = device.counts, Graph.to_device, [0]

    def move_uncounted(graph, target):
        before = copy.copy(counts)
        result = move(graph, target)
        vars(counts).update(vars(before), synchronizations=counts.synchronizations)
        moved.append(graph.n_nodes * (result is not graph))
        return result

    X = device.put(generate_blobs(n_rows, n_features, np.float32))
    counts.reset()
    with mock.patch.object(Graph, "to_device", move_uncounted):
        SpectralClustering(3, method=method, n_landmarks=200).fit(X)
    return copy.copy(counts), max(moved)


@pytest.mark.parametrize(
    ("n_features", "method"), [(2, "auto"), (24, "auto"), (24, "anchor"), (2, "nystrom")]
)
def test_transfers_and_synchronizations_grow_sublinearly(fake_gpu, n_features, method):
    small, _ = count_fit_operations(fake_gpu, SMALL, n_features, method)
    large, n_coarse_nodes = count_fit_operations(fake_gpu, LARGE, n_features, method)
    assert 0 < n_coarse_nodes < LARGE / 5
    assert large.max_transfer_elements < LARGE
    traffic = [counts.bytes_to_device + counts.bytes_to_host for counts in (small, large)]
    assert traffic[1] - traffic[0] < 2 * (LARGE - SMALL)  # Samples of the rows do grow.
    assert large.synchronizations <= 2 * small.synchronizations
    assert large.launches + large.operations <= 2 * (small.launches + small.operations)


def test_host_rows_are_uploaded_once_and_only_labels_are_downloaded(fake_gpu):
    X, seen = generate_blobs(3000), []
    for rows in fake_gpu.put(X), X:
        fake_gpu.counts.reset()
        labels = SpectralClustering(3, device="gpu").fit_predict(rows)
        seen.append([fake_gpu.counts.bytes_to_device, fake_gpu.counts.bytes_to_host])
    extra = np.subtract(seen[1], seen[0])
    assert extra == pytest.approx([X.nbytes, labels.nbytes], abs=100)  # The checks of X differ.


def test_only_the_coarse_graph_is_processed_on_the_host(fake_gpu):
    with (
        mock.patch.object(CPU, "launch", wraps=CPU.launch) as on_host,
        mock.patch.object(fake_gpu, "launch", wraps=fake_gpu.launch) as on_device,
    ):
        SpectralClustering(3).fit(fake_gpu.put(generate_blobs(6000)))
    host, device = (
        {call.args[0].__module__.rpartition(".")[2] for call in spy.call_args_list}
        for spy in (on_host, on_device)
    )
    assert {"kdtree", "symmetrize", "local_scale"} <= device - host
    assert max(call.args[1] for call in on_host.call_args_list) < 6000 / 2


def test_thousands_of_inverted_lists_need_few_launches(fake_gpu):
    rng, n_lists = np.random.default_rng(0), 4000
    sizes = rng.integers(1, 40, n_lists)
    points = fake_gpu.put(rng.standard_normal((sizes.sum(), 20), np.float32))
    lists = InvertedLists(points, np.append(0, sizes.cumsum()), points[:n_lists])
    assigned_lists = np.repeat(np.arange(n_lists, dtype=np.int32), sizes)
    top_k = TopK.from_queries(points, 1)
    lists.scan_lists(points, fake_gpu.put(assigned_lists[None]), top_k, exclude_self=False)
    assert np.array_equal(to_host(top_k.indices[:, 0]), np.arange(len(assigned_lists)))
    assert fake_gpu.counts.launches + fake_gpu.counts.operations < 50


def test_tensor_cores_find_candidates_and_single_precision_ranks_them(fake_gpu):
    # Within a dense group, squared distances are far smaller than what TF32 loses of the norms.
    rng = np.random.default_rng(0)
    X = np.repeat(rng.normal(size=(10, 32)), 30, axis=0) + rng.normal(0, 0.01, (300, 32))
    indices, distances = map(to_host, nearest_neighbors(fake_gpu.put(X), 5))
    assert fake_gpu.counts.tensor_core_products > 0
    exact = np.linalg.norm(X[:, None] - X, axis=2)
    assert np.array_equal(indices, exact.argsort(axis=1)[:, 1:6])
    assert distances == pytest.approx(np.sort(exact, axis=1)[:, 1:6], rel=1e-4)


@pytest.mark.parametrize(
    ("options", "free_bytes"),
    [({"neighbor_search": "exact"}, 2**23), ({"method": "nystrom"}, 2**24)],
)
def test_low_device_memory_gives_the_same_labels(options, free_bytes):
    X = generate_blobs(5000, 24, np.float32)
    model = SpectralClustering(3, n_landmarks=300, device="gpu", **options)
    with use_fake_gpu(2**30) as device:
        expected = model.fit_predict(X)
        assert device.counts.peak_bytes > free_bytes
        reserved = device.xp.zeros(device.get_free_bytes() - free_bytes, np.uint8)
        assert np.array_equal(model.fit_predict(X), expected)
        del reserved
