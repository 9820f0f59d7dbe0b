"""The nested cuts of `hierarchy_`, its levels, and its dendrogram."""

import pickle
from itertools import pairwise

import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.cluster.hierarchy import cut_tree, is_monotonic, is_valid_linkage, linkage
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.metrics import adjusted_rand_score

from eigencut import SpectralClustering, plot
from eigencut.pipeline import linkage as linkage_module
from eigencut.pipeline.linkage import Agglomeration
from tests.shapes import generate_blobs

X, TRUTH = generate_blobs(200, [[0, 0], [7, 0], [100, 0], [107, 0], [100, 7]])
CASES = {
    "default": (X, 5, {}),
    "auto": (X, "auto", {}),
    "too few clusters": (X, 1, {}),
    "too many clusters": (X, 23, {}),
    "duplicates": (X.round(), 3, {}),
    "classic": (X, 4, {"assign_labels": "njw", "laplacian": "unnormalized"}),
    "dense": (X, 5, {"method": "dense"}),
    "anchor": (X, 5, {"method": "anchor", "n_landmarks": 100}),
    "nystrom": (X, 5, {"method": "nystrom", "n_landmarks": 100}),
    "outliers": (np.vstack([X, [[50, 90]]]), 5, {"label_outliers": True}),
    "manhattan": (X, 5, {"metric": "manhattan"}),
    "distances": (cdist(X, X), 5, {"metric": "precomputed"}),
    "network with isolated nodes": (nx.gnm_random_graph(300, 330, seed=0), 4, {}),
    "no edges": (sparse.csr_array((12, 12)), 3, {"affinity": "precomputed"}),
    "one row": (X[:1], 1, {}),
}


def generate_nested_blobs(counts, seed):
    """Return 32-dimensional Gaussians on several levels, and the labels of each level."""
    rng, finest = np.random.default_rng(seed), np.repeat(np.arange(counts[-1]), 40)
    levels = [finest * count // counts[-1] for count in counts]
    rows = rng.normal(size=(len(finest), 32))
    for depth, labels in enumerate(reversed(levels), 1):
        rows += 2.5**depth * rng.normal(size=(labels.max() + 1, 32))[labels]
    return rows, levels


@pytest.mark.parametrize("name", CASES)
def test_cuts_are_nested_and_include_the_labels(name):
    data, n_clusters, options = CASES[name]
    model = SpectralClustering(n_clusters, **options).fit(data)
    hierarchy, is_labeled = model.hierarchy_, model.labels_ >= 0
    own_cut = hierarchy.get_labels(model.n_clusters_)
    np.testing.assert_array_equal(own_cut[is_labeled], model.labels_[is_labeled])
    counts = sorted({*range(1, min(hierarchy.n_leaves, 30) + 1), hierarchy.n_leaves})
    cuts = [hierarchy.get_labels(count) for count in counts]
    for coarse, fine in pairwise(cuts):
        assert len(np.unique(np.c_[coarse, fine], axis=0)) == len(np.unique(fine))
    assert [len(np.unique(cut)) for cut in cuts[:-1]] == counts[:-1]
    loaded = pickle.loads(pickle.dumps(model)).hierarchy_
    np.testing.assert_array_equal(loaded.get_labels(counts[-1]), cuts[-1])


def test_scipy_reads_the_linkage():
    hierarchy = SpectralClustering(5).fit(X).hierarchy_
    assert is_valid_linkage(hierarchy.linkage, throw=True) and is_monotonic(hierarchy.linkage)
    np.testing.assert_array_equal(hierarchy.leaf_sizes, np.bincount(hierarchy.leaf_labels))
    for count in 2, 5, 9:
        expected = cut_tree(hierarchy.linkage, count)[hierarchy.leaf_labels, 0]
        assert adjusted_rand_score(expected, hierarchy.get_labels(count)) == 1


@pytest.mark.parametrize(("counts", "seed"), [((4, 20, 100), 0), ((3, 12), 1), ((2, 8, 40), 2)])
def test_levels_are_those_of_nested_gaussians(counts, seed):
    rows, levels = generate_nested_blobs(counts, seed)
    hierarchy = SpectralClustering().fit(rows).hierarchy_
    assert hierarchy.levels == list(counts)
    for count, labels in zip(counts, levels, strict=True):
        assert adjusted_rand_score(labels, hierarchy.get_labels(count)) > 0.99


@pytest.mark.parametrize("n_features", [2, 10])
def test_one_gaussian_has_one_level(n_features):
    rows = np.random.default_rng(0).normal(size=(1000, n_features))
    assert SpectralClustering().fit(rows).hierarchy_.levels == [1]


def test_a_coarser_cut_follows_edges_rather_than_distances():
    rows, rings = make_circles(1000, noise=0.03, factor=0.5, random_state=0)
    assert (
        adjusted_rand_score(rings, SpectralClustering(12).fit(rows).hierarchy_.get_labels(2)) == 1
    )


def test_a_finer_cut_finds_the_clusters_inside_the_labels():
    assert adjusted_rand_score(TRUTH, SpectralClustering(2).fit(X).hierarchy_.get_labels(5)) > 0.97


def test_merges_by_edges_equal_average_linkage_for_equal_volumes():
    upper = np.triu(np.random.default_rng(0).random((30, 30)), k=1)
    agglomeration = Agglomeration(np.ones(30))
    agglomeration.merge_by_edges(sparse.csr_array(upper + upper.T), np.ones(30), np.zeros(30, int))
    expected = linkage(1 - upper[np.triu_indices(30, k=1)], "average")[:, 2]
    np.testing.assert_allclose(1 - 1 / (30 * np.expm1(agglomeration.sort_merges(0)[1])), expected)


def test_more_components_than_the_sample_holds_are_linked_in_buckets(monkeypatch):
    monkeypatch.setattr(linkage_module, "_MAX_SAMPLE", 20)
    monkeypatch.setattr(linkage_module, "_N_PIVOTS", 15)
    rows, (groups, _) = generate_nested_blobs((2, 40), 0)
    assert (
        adjusted_rand_score(groups, SpectralClustering(40).fit(rows).hierarchy_.get_labels(2)) == 1
    )


@pytest.mark.parametrize("method", ["auto", "anchor"])
def test_cuts_of_a_dask_fit_are_lazy(method):
    rows, _ = generate_blobs(2000, [[0, 0], [8, 0], [100, 0]])
    model = SpectralClustering(3, method=method).fit(da.from_array(rows, chunks=(2500, 2)))
    np.testing.assert_array_equal(model.hierarchy_.get_labels(3).compute(), model.labels_.compute())
    assert adjusted_rand_score(rows[:, 0] > 50, model.hierarchy_.get_labels(2).compute()) == 1
    assert "hierarchy_" not in vars(pickle.loads(pickle.dumps(model)))


@pytest.mark.parametrize("n_rows", [100, 2000])
def test_cuts_of_a_dask_data_frame_stay_with_their_rows(n_rows):
    rows, _ = generate_blobs(n_rows, [[0, 0], [8, 0], [100, 0]])
    frame = dd.from_pandas(pd.DataFrame(rows, columns=["x", "y"]), npartitions=3)
    labeled = frame.assign(
        label=SpectralClustering(3).fit(frame).hierarchy_.get_labels(2)
    ).compute()
    assert adjusted_rand_score(labeled["x"] > 50, labeled["label"]) == 1


def test_a_pickle_keeps_the_hierarchy_of_streamed_rows(tmp_path):
    np.save(tmp_path / "rows.npy", generate_blobs(2000, [[0, 0], [8, 0], [100, 0]])[0])
    model = SpectralClustering(3, method="anchor").fit(np.load(tmp_path / "rows.npy", "r"))
    expected = model.hierarchy_.get_labels(7)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).hierarchy_.get_labels(7), expected
    )


@pytest.mark.parametrize("n_clusters", [0, 2.0, "auto", 10**6])
def test_an_invalid_count_raises(n_clusters):
    with pytest.raises(ValueError, match=r"integer from 1 to the .* leaves"):
        SpectralClustering(2).fit(X[:100]).hierarchy_.get_labels(n_clusters)


def test_the_dendrogram_shows_sizes_heights_and_levels():
    plt.switch_backend("agg")
    model = SpectralClustering().fit(X)
    ax = plot.dendrogram(model, 5)
    sizes = sorted(int(label.get_text()) for label in ax.get_xticklabels())
    assert sizes == sorted(np.bincount(model.labels_))
    tops = {line[:, 1].max() for line in ax.collections[0].get_segments()}
    assert tops == set(model.hierarchy_.linkage[-4:, 2])
    assert [text.get_text() for text in ax.texts] == ["k = 2", "k = 5"]
    plot.dendrogram(SpectralClustering().fit(X[:1])).figure.canvas.draw()
    plt.close("all")
