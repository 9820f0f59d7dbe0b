"""Symmetrization and contraction equal their matrix formulas."""

import numpy as np
import pytest
from scipy import sparse

from eigencut.graph.graph import Graph
from eigencut.graph.operations import contract_graph, extract_subgraph
from eigencut.graph.symmetrize import symmetrize_neighbors
from eigencut.kernels import host_contract
from eigencut.kernels.backend import to_host
from eigencut.kernels.groups import Groups

RULES = {"sum": np.add, "mean": lambda a, b: (a + b) / 2, "max": np.maximum, "min": np.minimum}


def make_random_graph(n_nodes, n_edges, rng):
    # Cubed ends give a few hubs and many nodes without edges.
    ends = (n_nodes * rng.random((2, n_edges)) ** 3).astype(int)
    upper = sparse.coo_array((rng.random(n_edges) + 0.1, ends), (n_nodes, n_nodes))
    return Graph.from_matrix(upper + upper.T)


@pytest.mark.parametrize("width", [1, 8, 10, 37])
@pytest.mark.parametrize("rule", RULES)
def test_symmetrized_table_combines_the_matrix_with_its_transpose(device, rule, width):
    rng, n = np.random.default_rng(0), 60
    table = rng.random((n, n)).argsort(axis=1)[:, :width].astype(np.int32)
    weights = (rng.random(table.shape) * (rng.random(table.shape) > 0.2)).astype(np.float32)
    directed = np.zeros((n, n))
    np.put_along_axis(directed, table, weights, axis=1)
    np.fill_diagonal(directed, 0)
    expected = RULES[rule](directed, directed.T)
    graph = symmetrize_neighbors(device.put(table), device.put(weights), rule)
    actual = graph.to_matrix().toarray()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    np.testing.assert_array_equal(actual, actual.T)
    assert 2 * graph.n_edges == np.count_nonzero(expected)
    np.testing.assert_allclose(to_host(graph.mass), expected.sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize("n_groups", [1, 2, 50, 8000])
def test_contraction_is_the_product_with_the_membership_matrix(device, n_groups):
    rng, n = np.random.default_rng(1), 20_000
    graph, keys = make_random_graph(n, 100_000, rng), rng.integers(n_groups, size=n)
    members = sparse.csr_array((np.ones(n), (np.arange(n), keys)), (n, n_groups))
    expected = members.T @ graph.to_matrix() @ members
    expected = expected - sparse.diags_array(expected.diagonal())
    coarse = contract_graph(graph.to_device(device), Groups.from_labels(device.put(keys), n_groups))
    assert (abs(coarse.to_matrix() - expected) > 1e-6 * expected).nnz == 0
    assert 2 * coarse.n_edges == expected.count_nonzero()
    np.testing.assert_allclose(to_host(coarse.mass), members.T @ graph.mass)


def test_host_and_gpu_contractions_give_the_same_arrays(fake_gpu, monkeypatch):
    monkeypatch.setattr(host_contract, "_MIN_BLOCK_EDGES", 1000)
    rng = np.random.default_rng(3)
    graph, keys = make_random_graph(3000, 20_000, rng), rng.integers(400, size=3000)
    on_host = contract_graph(graph, Groups.from_labels(keys, 400))
    on_gpu = contract_graph(graph.to_device(fake_gpu), Groups.from_labels(fake_gpu.put(keys), 400))
    for actual, expected in zip(on_host.rows, on_gpu.rows, strict=True):
        np.testing.assert_array_equal(actual, to_host(expected), strict=True)


@pytest.mark.parametrize("n_kept", [0, 1, 120])
def test_subgraph_is_the_submatrix(device, n_kept):
    rng = np.random.default_rng(2)
    graph, nodes = make_random_graph(300, 3000, rng), rng.permutation(300)[:n_kept]
    part = extract_subgraph(graph.to_device(device), device.put(nodes))
    expected = graph.to_matrix().toarray()[np.ix_(nodes, nodes)]
    np.testing.assert_array_equal(part.to_matrix().toarray(), expected)
    np.testing.assert_array_equal(to_host(part.mass), graph.mass[nodes])
