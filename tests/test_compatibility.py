"""Arguments and containers that work with scikit-learn, or that users of other tools bring."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import cluster
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

import eigencut
from eigencut import SpectralClustering, SpectralEmbedding

X, TRUTH = make_blobs(180, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64])
@pytest.mark.parametrize("estimator", [SpectralEmbedding(), SpectralClustering(3)], ids=repr)
def test_float32_stays_float32(estimator, dtype):
    rows, expected = (10 * X).astype(dtype), np.float32 if dtype == np.float32 else np.float64
    embedding, graph = estimator.fit_transform(rows), estimator.affinity_matrix_
    assert embedding.dtype == graph.dtype == estimator.transform(rows).dtype == expected
    assert eigencut.spectral_embedding(graph, n_components=2).dtype == expected
    assert estimator.transform(X).dtype == np.float64


def test_affinities_below_the_range_of_float32_give_float64():
    rows = np.arange(20, dtype=np.float32)[:, None]
    embedding = SpectralEmbedding(gamma=200.0).fit_transform(rows)
    assert embedding.dtype == np.float64 and np.isfinite(embedding).all()


@pytest.mark.parametrize(
    ("options", "n_neighbors", "gamma"),
    [
        ({"affinity": "nearest_neighbors"}, 18, None),
        ({"affinity": "nearest_neighbors", "n_neighbors": 12}, 12, None),
        ({"affinity": eigencut.KnnGraph("log")}, 6, None),
        ({"gamma": 0.3}, None, 0.3),
        ({"gamma": 0.3, "method": "sparse", "n_neighbors": 9}, 9, 0.3),
        ({"affinity": "laplacian", "method": "nystrom", "n_landmarks": 30}, None, 1.0),
    ],
    ids=str,
)
def test_fitted_attributes_give_the_values_used(options, n_neighbors, gamma):
    model = SpectralEmbedding(**options).fit(X)
    assert (model.n_neighbors_, model.gamma_) == (n_neighbors, gamma)


@pytest.mark.parametrize(("affinity", "name"), [("auto", "n_neighbors"), ("rbf", "gamma")])
def test_a_chosen_value_reproduces_the_graph(affinity, name):
    chosen = SpectralClustering(3, affinity=affinity).fit(100 * X)
    given = SpectralClustering(3, affinity=affinity, **{name: getattr(chosen, f"{name}_")})
    assert getattr(given, name) is not None
    assert abs(given.fit(100 * X).affinity_matrix_ - chosen.affinity_matrix_).max() < 1e-6


@pytest.mark.parametrize(
    "graph",
    [
        kneighbors_graph(X, 8, mode="connectivity", include_self=True),
        kneighbors_graph(X, 8, mode="connectivity"),
        kneighbors_graph(X, 12, mode="distance", include_self=True),
        kneighbors_graph(X, 12, mode="distance"),
    ],
    ids=["connectivity with loops", "connectivity", "distances with loops", "distances"],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_precomputed_neighbors_give_scikit_learns_graph(graph):
    options = {"affinity": "precomputed_nearest_neighbors", "n_neighbors": 8}
    original = graph.copy()
    model = SpectralClustering(3, **options).fit(graph)
    assert (graph != original).nnz == 0
    expected = cluster.SpectralClustering(3, **options).fit(original).affinity_matrix_.toarray()
    np.fill_diagonal(expected, 0)
    np.testing.assert_array_equal(model.affinity_matrix_.toarray(), expected)
    np.testing.assert_array_equal(model.predict(graph), model.labels_)


@pytest.mark.parametrize("affinity", ["laplacian", "poly", "polynomial", "sigmoid", "chi2"])
def test_kernels_default_to_the_gamma_of_scikit_learns_estimator(affinity):
    rows = np.random.default_rng(0).random((40, 5)) / 2
    expected = cluster.SpectralClustering(2, affinity=affinity).fit(rows).affinity_matrix_
    np.fill_diagonal(expected, 0)
    model = SpectralClustering(2, affinity=affinity).fit(rows)
    np.testing.assert_allclose(model.affinity_matrix_, expected, rtol=1e-6)


@pytest.mark.parametrize("container", ["list", "str", "bytes", "object", "pandas", "polars"])
def test_numeric_strings_are_parsed(container):
    text = X.astype(str)
    if container in ("pandas", "polars"):
        rows = pytest.importorskip(container).DataFrame({"a": text[:, 0], "b": X[:, 1]})
    else:
        rows = text.tolist() if container == "list" else text.astype(container)
    model = SpectralClustering(3).fit(rows)
    np.testing.assert_array_equal(model.labels_, SpectralClustering(3).fit_predict(X))
    np.testing.assert_array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize("counts", [[5, 2, 3], (3, 9, 10**6), {3}, np.array([2, 3, 7])], ids=str)
def test_n_clusters_takes_any_sequence(counts):
    model = SpectralClustering(counts).fit(X)
    assert model.n_clusters_ == model.recut(counts).n_clusters_ == 3
    assert model.n_clusters is counts
    assert set(model.report_.candidates) <= set(counts)
    assert model.split(0, counts).n_clusters_ - 2 in counts
    assert model.split_components(counts).n_clusters_ >= 3 * min(counts)
    scores = eigencut.compare_n_clusters(model, counts)
    assert scores.n_clusters.tolist() == sorted(k for k in counts if k < len(X))


@pytest.mark.parametrize("counts", [[], [0, 2], [2.5], [[2]], ["auto"], np.array(3.0), iter([2])])
def test_an_invalid_sequence_of_counts_raises(counts):
    with pytest.raises(ValueError, match="n_clusters must be"):
        SpectralClustering(counts).fit(X)


@pytest.mark.parametrize("is_directed", [False, True])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_an_igraph_graph_equals_its_networkx_graph(is_directed, is_weighted):
    igraph = pytest.importorskip("igraph")
    edges = [*igraph.Graph.Famous("Zachary").get_edgelist(), (0, 1), (4, 4)]
    graph = igraph.Graph(35, edges, directed=is_directed)
    if is_weighted:
        graph.es["weight"] = 1.0 + np.arange(len(edges)) % 3
    model, expected = (SpectralClustering(2).fit(g) for g in (graph, graph.to_networkx()))
    assert (model.affinity_matrix_ != expected.affinity_matrix_).nnz == 0
    np.testing.assert_array_equal(model.predict(graph), expected.predict(graph.to_networkx()))


def test_bfloat16_works_on_the_host():
    rows = X.astype(pytest.importorskip("ml_dtypes").bfloat16)
    assert adjusted_rand_score(TRUTH, SpectralClustering(3).fit_predict(rows)) == 1


class AnnData:
    """The attributes of `anndata.AnnData` that matter. NumPy would index it without end."""

    obsm = obsp = property(dict)
    shape = X.shape

    def __len__(self):
        raise AssertionError("The object was converted to an array.")

    def __array__(self, *args, **options):
        raise AssertionError("The object was converted to an array.")


def test_an_anndata_object_raises_at_once():
    model = SpectralClustering(3).fit(X)
    for call in model.predict, model.fit, SpectralEmbedding().fit, eigencut.nearest_neighbors:
        with pytest.raises(TypeError, match=r"obsm.*obsp"):
            call(AnnData())


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("dtype", ["datetime64[us]", "datetime64[D]", "timedelta64[us]"])
def test_a_temporal_column_raises(library, dtype):
    columns = {"a": X[:, 0], "time": np.arange(len(X)).astype(dtype)}
    with pytest.raises(TypeError, match="must be numeric"):
        SpectralClustering(3).fit(pytest.importorskip(library).DataFrame(columns))


@pytest.mark.parametrize("dtype", ["datetime64[us]", "timedelta64[us]"])
def test_an_arrow_backed_temporal_column_raises(dtype):
    pd, pa = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    table = pa.table({"a": X[:, 0], "time": np.arange(len(X)).astype(dtype)})
    with pytest.raises(TypeError, match=r"\['time'\] hold dates"):
        SpectralClustering(3).fit(table.to_pandas(types_mapper=pd.ArrowDtype))


@pytest.mark.parametrize(
    ("cell", "message"), [([1.0, 2.0], "column of vectors"), ({"key": 1}, "must be numeric.*dict")]
)
def test_a_nested_column_raises_with_a_remedy(cell, message):
    frame = pytest.importorskip("pandas").DataFrame({"a": X[:, 0], "b": [cell] * len(X)})
    with pytest.raises((TypeError, ValueError), match=message):
        SpectralClustering(3).fit(frame)


def test_a_lazy_polars_frame_raises_with_a_remedy():
    with pytest.raises(TypeError, match="collect"):
        SpectralClustering(3).fit(pytest.importorskip("polars").DataFrame(X).lazy())


def test_a_note_names_the_column_of_an_arrow_table():
    table = pytest.importorskip("pyarrow").table({"a": X[:, 0], "b": 100 * X[:, 1]})
    assert SpectralClustering(3).fit(table).report_.notes[0].startswith("Feature 'b' makes")


def test_n_clusters_takes_an_arrow_array():
    counts = pytest.importorskip("pyarrow").array([2, 3, 7])
    assert SpectralClustering(counts).fit(X).n_clusters_ == 3


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("n_identifiers", "expected"),
    [(0, None), (1, "Feature 2 makes"), (2, "Features 3, 2 make"), (3, "Features 4, 3, 2 make")],
)
def test_identifier_columns_get_a_note(container, n_identifiers, expected):
    rng = np.random.default_rng(0)
    identifiers = [(i + 1) * rng.permutation(len(X)) for i in range(n_identifiers)]
    notes = SpectralClustering(3).fit(container(np.column_stack([X, *identifiers]))).report_.notes
    assert [note.partition(" up ")[0] for note in notes] == ([expected] if expected else [])


def test_an_adjacency_matrix_passed_as_features_gets_a_note():
    directed = kneighbors_graph(X, 8)
    graph = directed + directed.T
    assert 'affinity="precomputed"' in SpectralClustering(3).fit(graph).report_.notes[-1]
    assert not SpectralClustering(3, affinity="precomputed").fit(graph).report_.notes
    assert not SpectralClustering(3).fit(directed).report_.notes


def test_verbose_prints_each_stage_once(capsys):
    seconds = SpectralClustering(verbose=True).fit(X).report_.seconds
    assert capsys.readouterr().out.splitlines() == [
        *(f"eigencut: starting {name}" for name in seconds),
        *(f"eigencut: {name} took {total:.2f} s" for name, total in seconds.items()),
    ]
