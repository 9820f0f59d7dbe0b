"""Each graph builder's affinity matrix equals its definition, written out with dense arrays."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components, shortest_path
from sklearn.datasets import make_blobs, make_moons, make_swiss_roll
from sklearn.metrics import adjusted_rand_score, pairwise_distances
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.neighbors import radius_neighbors_graph

from eigencut import FullGraph, KnnGraph, PrecomputedGraph, RadiusGraph, SpectralClustering
from eigencut.affinity.indexed_points import index_points
from eigencut.affinity.local import compute_local_scales
from eigencut.affinity.reduction import BuildConfig
from eigencut.affinity.sparse_affinity import scale_affinity

X = np.random.default_rng(0).normal(0.3, 3.0, (120, 3))
D = pairwise_distances(X)
OFF_DIAGONAL = ~np.eye(len(X), dtype=bool)
RANKS = D.argsort(axis=1).argsort(axis=1)
SCALES = compute_local_scales(np.sort(D, axis=1)[:, 1:11])
RULES = {"sum": np.add, "max": np.maximum, "min": np.minimum, "mean": lambda a, b: (a + b) / 2}


def build_dense_affinity(builder, data=X, sample_weight=None, **config):
    matrix = builder.build_graph(data, sample_weight, BuildConfig(**config)).build_affinity_matrix()
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def assert_weights_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)  # Graphs are float32.


def make_knn_mask(count):
    return (count >= RANKS) & OFF_DIAGONAL


def compute_gaussian(distances, sigma):
    return np.exp(-(distances**2) / (2 * sigma**2))


def compute_jaccard():
    members = (RANKS <= 10).astype(float)
    both = members @ members.T
    return both / (22 - both)


SHAPES = {
    "knn": (lambda **options: KnnGraph(10, symmetrize="max", **options), make_knn_mask(10)),
    "radius": (lambda **options: RadiusGraph(6.0, **options), (D <= 6.0) & OFF_DIAGONAL),
    "full": (FullGraph, OFF_DIAGONAL),
}
WEIGHTINGS = {
    "binary": ({"weights": "binary"}, lambda _: 1.0),
    "gaussian": ({"weights": "gaussian", "sigma": 2.0}, lambda _: compute_gaussian(D, 2.0)),
    "median": ({"weights": "gaussian"}, lambda d: compute_gaussian(D, np.median(d))),
    "mean": ({"weights": "gaussian", "sigma": "mean"}, lambda d: compute_gaussian(D, d.mean())),
    "90%": (
        {"weights": "gaussian", "sigma": "90%"},
        lambda d: compute_gaussian(D, np.percentile(d, 90)),
    ),
    "local": ({}, lambda _: np.exp(-(D**2) / np.outer(SCALES, SCALES))),
    "shared": ({"weights": "shared"}, lambda _: compute_jaccard()),
    "cosine": ({"weights": "cosine"}, lambda _: cosine_similarity(X).clip(0)),
    "exp": ({"weights": "exp_cosine", "gamma": 3}, lambda _: np.exp(3 * cosine_similarity(X))),
    "function": ({"weights": lambda d: 1 / (1 + d)}, lambda _: 1 / (1 + D)),
    "min_weight": (
        {"weights": lambda d: 1 / d, "min_weight": 0.4},
        lambda _: (D <= 2.5) / (D + ~OFF_DIAGONAL),
    ),
    "max_length": ({"weights": "binary", "max_length": 0.9}, lambda _: 0.9 * SCALES[:, None] >= D),
}


@pytest.mark.parametrize("weighting", WEIGHTINGS)
@pytest.mark.parametrize("shape", SHAPES)
def test_weights_follow_their_definition(shape, weighting, device):
    (make, is_edge), (options, formula) = SHAPES[shape], WEIGHTINGS[weighting]
    directed = is_edge * formula(D[is_edge])
    assert_weights_close(
        build_dense_affinity(make(**options), device.put(X)), np.maximum(directed, directed.T)
    )


@pytest.mark.parametrize("rule", RULES)
def test_directions_combine_by_the_rule(rule):
    directed = make_knn_mask(6) * compute_gaussian(D, 1.0)
    builder = KnnGraph(6, weights="gaussian", sigma=1.0, symmetrize=rule)
    assert_weights_close(build_dense_affinity(builder), RULES[rule](directed, directed.T))


def test_full_geodesic_weights_use_shortest_paths(device):
    paths = shortest_path(D * make_knn_mask(7), directed=False)
    builder = FullGraph(weights="geodesic", sigma=5.0)
    assert_weights_close(
        build_dense_affinity(builder, device.put(X)), compute_gaussian(paths, 5.0) * OFF_DIAGONAL
    )


def test_geodesics_stay_among_a_points_neighbors(device):
    steps, directed = D * make_knn_mask(7), np.zeros_like(D)
    for point, allowed in enumerate(RANKS <= 25):
        among = shortest_path(steps[allowed][:, allowed], directed=False)
        directed[point, allowed] = compute_gaussian(among[allowed[:point].sum()], 4.0)
    builder = KnnGraph(25, weights="geodesic", sigma=4.0)
    assert_weights_close(
        build_dense_affinity(builder, device.put(X)), (directed + directed.T) * OFF_DIAGONAL
    )


def test_geodesic_weights_do_not_jump_between_the_turns_of_a_roll():
    roll, angle = make_swiss_roll(1500, random_state=0)
    jumps = np.abs(angle[:, None] - angle) > np.pi
    assert build_dense_affinity(RadiusGraph(7.0, weights="gaussian"), roll)[jumps].any()
    assert not build_dense_affinity(RadiusGraph(7.0, weights="geodesic"), roll)[jumps].any()


def test_log_takes_the_natural_logarithm_rounded_up():
    assert_weights_close(build_dense_affinity(KnnGraph("log")), build_dense_affinity(KnnGraph(5)))


@pytest.mark.parametrize("rule", ["max", "min"])
def test_connect_takes_the_fewest_neighbors_that_connect(rule, device):
    def build_adjacency(count):
        return RULES[rule](make_knn_mask(count), make_knn_mask(count).T)

    min_neighbors = next(
        k for k in range(1, 120) if connected_components(build_adjacency(k))[0] == 1
    )
    builder = KnnGraph("connect", weights="binary", symmetrize=rule)
    assert_weights_close(
        build_dense_affinity(builder, device.put(X)), build_adjacency(min_neighbors)
    )


def test_connect_raises_when_the_neighbor_limit_is_reached(monkeypatch):
    monkeypatch.setattr("eigencut.affinity.knn._MAX_SEARCH_STEPS", 1e5)
    with pytest.raises(ValueError, match="disconnected"):
        build_dense_affinity(KnnGraph("connect"), np.vstack([X, X + 1000]))


def test_a_graph_can_be_built_from_more_neighbors_than_it_needs():
    points = index_points(X, None, BuildConfig(), merge_copies=True)
    reduction = KnnGraph(6).build_from_neighbors(points, points.find_neighbors(20))
    assert_weights_close(
        reduction.build_affinity_matrix().toarray(), build_dense_affinity(KnnGraph(6))
    )


@pytest.mark.parametrize(("metric", "radius"), [("cosine", 0.2), ("manhattan", 7.0)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_radius_and_sigma_are_in_the_metrics_unit(metric, radius, form):
    distances = pairwise_distances(X, metric=metric)
    expected = compute_gaussian(distances, radius) * OFF_DIAGONAL
    options = {"weights": "gaussian", "sigma": radius}
    within = build_dense_affinity(RadiusGraph(radius, **options), form(X), metric=metric)
    assert_weights_close(within, expected * (distances <= radius))
    assert_weights_close(
        build_dense_affinity(FullGraph(**options), form(X), metric=metric), expected
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_precomputed_distances_give_the_graph_of_their_points(shape):
    builder = SHAPES[shape][0]()
    assert_weights_close(
        build_dense_affinity(builder, D, metric="precomputed"), build_dense_affinity(builder)
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_cosine_weights_hold_under_either_metric(metric, form):
    actual = build_dense_affinity(FullGraph(weights="cosine"), form(X), metric=metric)
    assert_weights_close(actual, cosine_similarity(X).clip(0) * OFF_DIAGONAL)


def test_radius_graph_of_a_grid_with_duplicates_equals_scikit_learns():
    grid = np.random.default_rng(0).integers(30, size=(3000, 2)) * 0.5
    expected = radius_neighbors_graph(grid, 1.0).toarray()
    assert np.array_equal(build_dense_affinity(RadiusGraph(1.0, weights="binary"), grid), expected)


def test_a_weight_of_two_doubles_a_points_edges():
    sizes = np.random.default_rng(0).integers(1, 4, len(X)).astype(float)
    builder = RadiusGraph(5.0, weights="binary")
    assert_weights_close(
        build_dense_affinity(builder, X, sizes),
        build_dense_affinity(builder) * np.outer(sizes, sizes),
    )


@pytest.mark.parametrize("builder", [RadiusGraph(1.0), FullGraph(), KnnGraph(100_000)])
def test_a_graph_that_cannot_fit_raises(builder):
    with pytest.raises(MemoryError, match="GB"):
        build_dense_affinity(builder, np.random.default_rng(0).random((200_000, 2)))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("count", [None, 5])
def test_pruning_keeps_each_rows_strongest_entries(rule, count, device):
    signed = cosine_similarity(X) * np.linspace(1, 2, len(X))[:, None] * OFF_DIAGONAL
    is_kept = (signed >= 0.95) & ((-signed).argsort(axis=1).argsort(axis=1) < (count or len(X)))
    expected = RULES[rule](signed * is_kept, (signed * is_kept).T)
    builder = PrecomputedGraph(count, symmetrize=rule, min_weight=0.95)
    for form in (device.put, sparse.csr_array):
        assert_weights_close(
            build_dense_affinity(builder, form(signed + 5 * ~OFF_DIAGONAL)), expected
        )


@pytest.mark.parametrize(
    "builder", [KnnGraph("log"), RadiusGraph(0.2), FullGraph(), KnnGraph(20, weights="geodesic")]
)
def test_builders_separate_two_moons(builder, device):
    moons, truth = make_moons(400, noise=0.05, random_state=0)
    model = SpectralClustering(2, affinity=builder, device=device.name).fit(moons)
    assert adjusted_rand_score(truth, model.labels_) == 1


@pytest.mark.parametrize("builder", [KnnGraph(), RadiusGraph(1e-9), FullGraph(weights="geodesic")])
@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_builders_take_very_few_rows(builder, n_rows):
    labels = SpectralClustering(n_rows, affinity=builder).fit_predict(X[:n_rows])
    assert len(set(labels)) == n_rows


def test_components_are_grouped_by_precomputed_distances():
    centers = [[0, 0], [100, 0], [10, 0], [110, 0], [0, 10], [100, 10]]
    blobs, blob = make_blobs(240, centers=centers, cluster_std=0.3, random_state=0)
    labels = SpectralClustering(2, metric="precomputed").fit_predict(pairwise_distances(blobs))
    assert adjusted_rand_score(blob % 2, labels) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 0},
        {"n_neighbors": "many"},
        {"weights": "heavy"},
        {"sigma": "101%"},
        {"sigma": float("nan")},
        {"gamma": 1e3},
        {"min_weight": -1},
        {"symmetrize": "union"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        KnnGraph(**options)


@pytest.mark.parametrize("function", [lambda d: -d, lambda d: d[:3]])
def test_a_bad_weights_function_is_named(function):
    with pytest.raises(ValueError, match="weights function"):
        build_dense_affinity(KnnGraph(weights=function))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("one_way", [0.0, 1e-12, 0.5])
def test_a_single_directed_edge_is_symmetrized_at_any_weight(rule, one_way):
    affinity = (D < 4) * OFF_DIAGONAL * 1.0
    affinity[0, D[0].argmax()] = one_way
    matrix = sparse.csr_array(affinity)
    actual = build_dense_affinity(PrecomputedGraph(symmetrize=rule), matrix)
    np.testing.assert_allclose(actual, RULES[rule](affinity, affinity.T), rtol=1e-6)
    np.testing.assert_array_equal(matrix.toarray(), affinity)


@pytest.mark.parametrize("change", ["none", "one ulp", "swapped weights", "cycle"])
def test_symmetry_is_detected_across_blocks(change):
    upper = sparse.triu(sparse.random_array((3000, 3000), density=0.02, rng=0), k=1)
    affinity = sparse.csr_array(upper + upper.T, dtype=np.float32)
    if change == "one ulp":
        affinity.data[5] = np.nextafter(affinity.data[5], 2)
    elif change == "swapped weights":
        affinity.data[[5, 6]] = affinity.data[[6, 5]]
    elif change == "cycle":  # Every row sum still equals its column sum.
        affinity += sparse.csr_array(([1.0] * 3, ([0, 1000, 2000], [1000, 2000, 0])), (3000, 3000))
    assert scale_affinity(affinity, 1.0, None)[1] == (change == "none")
