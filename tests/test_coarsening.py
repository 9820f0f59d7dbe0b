"""Every level of a hierarchy keeps the cuts, the mass and the components of the graph."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components, laplacian
from sklearn.metrics import adjusted_rand_score

from eigencut.eigen import smallest_eigenpairs
from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.components import count_components
from eigencut.graph.graph import Graph
from eigencut.kernels.aggregate import _JITTER, find_strongest_neighbors
from eigencut.kernels.backend import to_host
from eigencut.kernels.threads import use_threads
from tests.test_graph import make_random_graph


@pytest.fixture(scope="module")
def graph():
    return make_random_graph(5000, 9000, np.random.default_rng(0))


@pytest.mark.parametrize("n_edges", [0, 300, 1200, 4000, 30_000])
def test_breadth_first_count_of_components_equals_scipys(device, n_edges):
    graph = make_random_graph(2000, n_edges, np.random.default_rng(2))
    expected = connected_components(graph.to_matrix(), return_labels=False)
    assert count_components(graph.to_device(device)) == expected


def test_a_path_is_one_component_however_long(device):
    path = Graph.from_matrix(sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(900, 900)))
    assert count_components(path.to_device(device)) == 1


def test_each_node_selects_its_strongest_neighbor_up_to_the_jitter(device):
    graph = make_random_graph(200, 2000, np.random.default_rng(1))
    inverse_mass = 1 / np.maximum(graph.mass, 1e-300)
    scores = graph.to_matrix().toarray() * np.add.outer(inverse_mass, inverse_mass)
    moved = graph.to_device(device)
    neighbors, strengths = map(to_host, find_strongest_neighbors(*moved.rows, moved.mass))
    chosen, max_jitter = scores[np.arange(200), neighbors], 1 + _JITTER * 2**31
    assert (scores.max(axis=1) <= strengths).all()
    assert (strengths <= max_jitter * chosen).all()


def test_levels_keep_the_quadratic_form_and_the_mass(device, graph):
    hierarchy, rng = build_hierarchy(graph.to_device(device)), np.random.default_rng(2)
    assert len(hierarchy.graphs) > 2
    fine = laplacian(graph.to_matrix().astype(float))
    for level, coarse in enumerate(hierarchy.graphs):
        values = rng.normal(size=coarse.n_nodes)
        prolonged = to_host(hierarchy.prolong_values(device.put(values), level))
        energy = values @ (laplacian(coarse.to_matrix().astype(float)) @ values)
        assert energy == pytest.approx(prolonged @ (fine @ prolonged), rel=1e-5)
        assert values @ to_host(coarse.mass) == pytest.approx(prolonged @ graph.mass)


def test_components_equal_scipys(device, graph):
    n_components, expected = connected_components(graph.to_matrix())
    actual = build_hierarchy(graph.to_device(device)).find_components()
    assert len(actual) == n_components > 1
    assert adjusted_rand_score(expected, to_host(actual.labels)) == 1


def test_threads_do_not_change_the_hierarchy():
    graph, levels = make_random_graph(50_000, 400_000, np.random.default_rng(3)), []
    for n_threads in 1, 3:
        with use_threads(n_threads):
            levels.append([array for g in build_hierarchy(graph).graphs for array in g.rows])
    for one, other in zip(*levels, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("exponent", np.arange(-12, -6, 0.5))
@pytest.mark.parametrize("n_pairs", [3, 8])
def test_multigrid_converges_on_weakly_connected_subgraphs(exponent, n_pairs):
    rng, n_parts, size = np.random.default_rng(n_pairs), 40, 60
    nodes, first_nodes = np.repeat(np.arange(n_parts * size), 5), np.arange(n_parts - 1) * size
    others = nodes // size * size + rng.integers(size, size=len(nodes))
    weights = np.r_[rng.random(len(nodes)), 10 ** (exponent + 4 * rng.random(len(first_nodes)))]
    ends = np.r_[nodes, first_nodes], np.r_[others, first_nodes + size]
    upper = sparse.coo_array((weights, ends), (n_parts * size,) * 2)
    pairs = smallest_eigenpairs(Graph.from_matrix(upper + upper.T), n_pairs, rng=rng)
    assert pairs.converged
    assert pairs.n_iterations < 40
    assert np.ptp(pairs.vectors.reshape(n_parts, size, -1), axis=1).max() < 1e-4
