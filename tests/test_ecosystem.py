"""Input from other libraries, and compatibility with scikit-learn's tools."""

import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine, make_blobs, make_moons
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from eigencut import KMeansLabels, KnnGraph, SpectralClustering, SpectralEmbedding

X, TRUTH = make_blobs([90, 60, 30], centers=900 * np.eye(3), cluster_std=50, random_state=0)
X = X.round()
NAMES = ["a", "b", "c"]
MOONS, MOON = make_moons(400, noise=0.05, random_state=0)


@pytest.mark.parametrize(
    "data",
    [
        X.tolist(),
        pd.DataFrame(X, columns=NAMES),
        pd.DataFrame(X, columns=NAMES).astype({"a": "Int64", "b": "Float32"}),
        pd.DataFrame(X, columns=NAMES).astype("double[pyarrow]"),
        pd.DataFrame(X, columns=NAMES).astype(pd.SparseDtype(float, 0)),
        pl.DataFrame(X, NAMES).cast({"a": pl.Int16}),
        sparse.coo_matrix(X),
        sparse.csc_array(X),
        sparse.dok_array(X),
    ],
    ids=lambda data: type(data).__module__,
)
def test_any_table_gives_the_same_labels(data):
    model = SpectralClustering(3).fit(data)
    assert np.array_equal(model.labels_, TRUTH)
    assert np.array_equal(model.predict(data), TRUTH)


@pytest.mark.parametrize("frame", [pl.DataFrame, lambda data: pd.DataFrame(data, dtype="Int64")])
def test_a_missing_value_is_named_by_row(frame):
    with pytest.raises(ValueError, match="first in row 2"):
        SpectralClustering(2).fit(frame({"a": [1, 2, None, 4], "b": [1, 2, 3, 4]}))


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_column_of_text_raises(frame):
    with pytest.raises(ValueError, match="OneHotEncoder"):
        SpectralClustering(2).fit(frame({"a": [1, 2, 3], "b": ["x", "y", "z"]}))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_tensors_are_read_without_their_gradients(dtype):
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, dtype=getattr(torch, dtype), requires_grad=True)
    weights = torch.ones(len(X), dtype=tensor.dtype, requires_grad=True)
    model = SpectralClustering(3).fit(tensor, sample_weight=weights)
    assert np.array_equal(model.labels_, TRUTH)
    assert np.array_equal(model.predict(tensor.to_sparse()), TRUTH)


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph])
@pytest.mark.parametrize("affinity", ["auto", "precomputed"])
def test_a_network_is_clustered_in_the_order_of_its_nodes(kind, affinity):
    cliques = nx.relabel_nodes(nx.ring_of_cliques(3, 8), lambda node: f"{node // 8}-{node}")
    graph = kind()
    graph.add_nodes_from(np.random.default_rng(0).permutation(cliques))
    graph.add_edges_from(cliques.edges)
    labels = SpectralClustering(3, affinity=affinity).fit_predict(graph)
    assert adjusted_rand_score([name[0] for name in graph], labels) == 1


def test_a_networks_weights_are_its_affinities():
    graph = nx.karate_club_graph()
    assert np.array_equal(
        SpectralEmbedding().fit(graph).affinity_matrix_.toarray(), nx.to_numpy_array(graph)
    )
    with pytest.raises(ValueError, match="no features"):
        SpectralClustering(2, affinity="rbf").fit(graph)


def test_grid_search_picks_the_graph_that_separates_the_moons():
    grid = {"affinity": [KnnGraph(150, weights="binary"), KnnGraph(10)], "n_clusters": [3, 2]}
    search = GridSearchCV(SpectralClustering(), grid, scoring="adjusted_rand_score", cv=3)
    assert search.fit(MOONS, MOON).best_params_ == {"affinity": KnnGraph(10), "n_clusters": 2}
    assert search.best_score_ == 1


def test_cross_validation_slices_a_precomputed_matrix_both_ways():
    model, affinity = SpectralClustering(3, affinity="precomputed"), rbf_kernel(X, gamma=1e-5)
    assert cross_val_score(model, affinity, TRUTH, scoring="adjusted_rand_score").min() == 1


def test_the_embedding_makes_the_moons_linearly_separable():
    pipeline = make_pipeline(SpectralEmbedding(2), StandardScaler(), LogisticRegression())
    assert cross_val_score(pipeline, MOONS, MOON, cv=3).min() == 1


def test_clone_keeps_builders():
    model = SpectralClustering(range(2, 5), affinity=KnnGraph(7), assign_labels=KMeansLabels())
    assert clone(model).get_params() == model.get_params()


def test_a_data_frame_comes_out_with_its_index():
    frame = pd.DataFrame(X, columns=NAMES, index=np.arange(len(X)) * 7)
    result = SpectralClustering(2).set_output(transform="pandas").fit_transform(frame)
    assert list(result) == ["spectralclustering0", "spectralclustering1"]
    assert result.index.equals(frame.index)


def test_the_report_names_a_dominant_feature_until_it_is_scaled():
    wine, cultivar = load_wine(return_X_y=True, as_frame=True)
    assert "'proline' makes up 99.8%" in str(SpectralClustering(3).fit(wine).report_)
    scaled = make_pipeline(StandardScaler(), SpectralClustering(3))
    assert adjusted_rand_score(cultivar, scaled.fit_predict(wine)) > 0.8
    assert "makes up" not in str(scaled[-1].report_)


def test_a_dominant_feature_is_found_in_any_matrix(device):
    for data in (device.put(X * [1, 100, 1]), sparse.csr_array(X * [1, 100, 1])):
        assert "Feature 1 makes up" in str(SpectralClustering(2).fit(data).report_)


def test_the_report_escapes_what_it_shows_in_a_notebook():
    frame = pd.DataFrame(X * [1, 100, 1], columns=["a", "<b>price</b>", "c"])
    html = SpectralClustering(2).fit(frame).report_._repr_html_()
    assert html.startswith("<table>")
    assert "&lt;b&gt;price" in html
    assert "<b>" not in html


def test_importing_loads_no_optional_library():
    code = "import sys; from eigencut import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "faiss", "cupy", "dask", "networkx", "torch"} & set(loaded)
