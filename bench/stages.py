"""Time each stage of a fit on its own: `pytest bench/stages.py`."""

import numpy as np
import pytest

from bench.datasets import generate_curved_sheets, generate_moons
from eigencut.affinity.local import (
    compute_local_scales,
    compute_local_weights,
    estimate_intrinsic_dimension,
)
from eigencut.eigen import smallest_eigenpairs
from eigencut.graph.coarsening import build_hierarchy
from eigencut.graph.symmetrize import symmetrize_neighbors
from eigencut.input.points import Points
from eigencut.kernels.threads import use_threads
from eigencut.neighbors import build_index
from eigencut.pipeline.fit import build_spectrum, partition_spectrum
from eigencut.pipeline.options import Options
from eigencut.pipeline.plan import make_plan
from eigencut.streaming.array_source import ArraySource

DATA = {
    "moons": lambda: generate_moons(200_000),
    "sheets": lambda: generate_curved_sheets(50_000, 128, 20),
}


@pytest.fixture(scope="module", params=DATA)
def problem(request):
    """The points, and how many clusters they hold."""
    X, y = DATA[request.param]()
    with use_threads():
        yield X, int(y.max()) + 1


@pytest.fixture(scope="module")
def spectrum(problem):
    X, n_clusters = problem
    source = ArraySource.from_array(X)
    return build_spectrum(source, make_plan(source, Options(n_clusters=n_clusters, device="cpu")))


@pytest.fixture
def measure(benchmark, request):
    """Time a call, after one that compiles it."""
    benchmark.group = request.node.callspec.params["problem"]
    return lambda call: benchmark.pedantic(call, rounds=5, warmup_rounds=1)


def find_neighbors(X):
    return build_index(Points.of(X), "auto").neighbors(10)


def build_graph(neighbors):
    dimension, scales = (
        estimate_intrinsic_dimension(neighbors.distances),
        compute_local_scales(neighbors.distances),
    )
    weights = compute_local_weights(neighbors.indices, neighbors.distances, scales, dimension)
    return symmetrize_neighbors(neighbors.indices, weights)


def test_neighbors(measure, problem):
    assert measure(lambda: find_neighbors(problem[0])).indices.shape == (len(problem[0]), 10)


def test_graph(measure, problem):
    neighbors = find_neighbors(problem[0])
    assert measure(lambda: build_graph(neighbors)).n_nodes == len(problem[0])


def test_hierarchy(measure, spectrum):
    assert measure(lambda: build_hierarchy(spectrum.graph)).aggregates


def test_eigenvectors(measure, problem, spectrum):
    def solve():
        # One more than the clusters: their own vectors need no iteration if they are components.
        rng, hierarchy = np.random.default_rng(0), spectrum.hierarchy
        return smallest_eigenpairs(spectrum.graph, problem[1] + 1, rng=rng, hierarchy=hierarchy)

    assert measure(solve).converged


def test_labels(measure, problem, spectrum):
    assert measure(lambda: partition_spectrum(spectrum, problem[1])).labels.max() + 1 == problem[1]
