"""Small calls that between them launch every kernel. A new kernel needs a step in `WORKLOAD`.

Each dtype and layout at which a kernel is launched is compiled and simulated on its own.
"""

import numpy as np

from eigencut import SpectralClustering
from eigencut.affinity.knn import KnnGraph
from eigencut.affinity.reduction import BuildConfig
from eigencut.eigen.approximate import rough_eigenvectors
from eigencut.eigen.solve import smallest_eigenpairs
from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.operations import select_internal_edges
from eigencut.graph.statistics import estimate_graph_dimension
from eigencut.graph.symmetrize import symmetrize_neighbors
from eigencut.input.points import Points
from eigencut.kernels.contract import find_strongest_edges
from eigencut.kernels.coordinates import standardize_rows
from eigencut.kernels.hashing import hash_rows
from eigencut.kernels.interpolation import average_values, vote_labels
from eigencut.kernels.laplacian import multiply_sparse_dense
from eigencut.kernels.nearest import rank_candidates
from eigencut.kernels.projection import project_points
from eigencut.neighbors.index import build_index
from eigencut.partition.communities import find_communities
from eigencut.partition.refine import uncoarsen_labels
from eigencut.utils.kmeans import run_kmeans

# These take SciPy's sparse matrices, which stay on the host.
HOST_ONLY = {"sparse_nearest._find_nearest_rows", "sparse_nearest._find_smallest_entries"}


def _make_points(device, n_points, n_features):
    return device.put(np.random.default_rng(0).standard_normal((n_points, n_features), np.float32))


def _make_labels(device, n_nodes):
    return device.put(np.random.default_rng(0).integers(3, size=n_nodes, dtype=np.int32))


def _find_neighbors(device):
    return build_index(Points.of(_make_points(device, 1500, 2)), "tree").neighbors(6)


def _make_hierarchy(device):
    neighbors = _find_neighbors(device)
    weights = (1 / (1 + neighbors.distances)).astype(np.float32)
    return build_hierarchy(symmetrize_neighbors(neighbors.indices, weights))


def hash_points(device):
    hash_rows(_make_points(device, 50, 2), device.put(np.array([2**63 + 1, 12345], np.uint64)))


def transform_points(device):
    for dtype in np.float32, np.float64:
        for n_features in 3, 40:
            Points.of(_make_points(device, 30, n_features).astype(dtype)).take()
    points = _make_points(device, 32, 40)
    standardize_rows(points[2:].copy(), points[0].copy(), points[1].copy())


def search_brute_force(device):
    build_index(Points.of(_make_points(device, 100, 20)), "exact").neighbors(5)


def search_kdtree(device):
    index = build_index(Points.of(_make_points(device, 600, 3)), "tree")
    index.neighbors(5)
    index.query(Points.of(_make_points(device, 20, 3) + 0.1), 5)
    build_index(Points.of(_make_points(device, 60, 17)), "tree").neighbors(3)  # in float32


def search_ivf(device):
    build_index(Points.of(_make_points(device, 400, 20)), "cells").neighbors(5)


def run_projection(device):
    project_points(_make_points(device, 30, 40), _make_points(device, 8, 40))


def run_candidate_ranking(device):
    for dtype in np.float32, np.float64:
        points = _make_points(device, 30, 5).astype(dtype)
        rank_candidates(points, points, device.put(np.tile(np.arange(-1, 12), (30, 1))), 4)


def cluster_points(device):
    run_kmeans(_make_points(device, 700, 4), 5, rng=np.random.default_rng(0))


def estimate_eigenvectors(device):
    rough_eigenvectors(_make_hierarchy(device), 4, rng=np.random.default_rng(0))


def solve_for_eigenvectors(device):
    hierarchy = _make_hierarchy(device)
    for graph in hierarchy.graphs[0], hierarchy.graphs[-1]:  # by iteration, and densely
        smallest_eigenpairs(graph, 4, rng=np.random.default_rng(0))


def extend_to_new_rows(device):
    neighbors = _find_neighbors(device)
    weights = neighbors.distances / neighbors.distances.sum(axis=1, keepdims=True)
    vote_labels(neighbors.indices, weights, _make_labels(device, len(weights)))
    average_values(neighbors.indices, weights, _make_points(device, len(weights), 3))


def fit_estimator(device):
    SpectralClustering(3, device="gpu").fit(_make_points(device, 1500, 2))


def detect_communities(device):
    find_communities(_make_hierarchy(device).graphs[0])


def split_communities(device):
    graph = _make_hierarchy(device).graphs[0]
    select_internal_edges(graph, _make_labels(device, graph.n_nodes))


def descend_to_edges(device):
    hierarchy = _make_hierarchy(device)
    pairs = np.column_stack(hierarchy.graphs[1].to_matrix().nonzero()).astype(np.int32)
    find_strongest_edges(*hierarchy.graphs[0].rows, hierarchy.aggregates[0], device.put(pairs))


def refine_labels(device):
    hierarchy = _make_hierarchy(device)
    uncoarsen_labels(hierarchy, 1, _make_labels(device, hierarchy.graphs[1].n_nodes), 3)


def estimate_dimension(device):
    estimate_graph_dimension(_make_hierarchy(device))


def multiply_each_width(device):
    graph = _make_hierarchy(device).graphs[-1]
    for width in 1, 5, 32:
        block = _make_points(device, graph.n_nodes, width).astype(np.float64)
        multiply_sparse_dense(graph.rows, graph.mass, graph.mass, block)


def measure_neighborhoods(device):
    for weights in ("shared", "geodesic"):
        KnnGraph(12, weights=weights).build_graph(_make_points(device, 100, 2), None, BuildConfig())


def fit_on_landmarks(device):
    for method in ("anchor", "nystrom"):
        model = SpectralClustering(3, method=method, n_landmarks=30, device="gpu")
        model.fit(_make_points(device, 400, 2))


WORKLOAD = [
    fit_estimator,
    hash_points,
    transform_points,
    search_brute_force,
    search_kdtree,
    search_ivf,
    run_projection,
    run_candidate_ranking,
    cluster_points,
    estimate_eigenvectors,
    solve_for_eigenvectors,
    extend_to_new_rows,
    detect_communities,
    split_communities,
    descend_to_edges,
    refine_labels,
    estimate_dimension,
    multiply_each_width,
    measure_neighborhoods,
    fit_on_landmarks,
]
