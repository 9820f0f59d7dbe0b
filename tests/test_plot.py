import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.text import Text
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons

from eigencut import SpectralClustering, plot, sweep_graphs
from eigencut.plot.style import get_colors
from tests.test_diagnostics import BLOBS, CLASSES, INPUTS


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return SpectralClustering(3).fit(BLOBS[:150])


def get_edge_segments(ax):
    return next(c for c in ax.collections if isinstance(c, LineCollection)).get_segments()


def test_matplotlib_loads_only_with_the_first_plot():
    loaded = "print('matplotlib' in sys.modules)"
    code = f"import sys, eigencut; {loaded}; eigencut.plot.spectrum; {loaded}"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"True"]


def test_points_lie_at_their_features_or_eigenvectors_in_their_clusters_color(model):
    _, ax = plt.subplots()
    assert plot.clusters(model, BLOBS[:150], ax=ax) is ax
    markers = ax.collections[0]
    np.testing.assert_allclose(markers.get_offsets(), BLOBS[:150])
    np.testing.assert_allclose(markers.get_facecolors()[:, :3], get_colors(model.labels_)[:, :3])
    markers = plot.embedding(model).collections[0]
    np.testing.assert_allclose(markers.get_offsets(), model.embedding_[:, 1:3], atol=1e-6)


def test_the_spectrum_shows_the_eigenvalues_and_the_gap(model):
    values, gap = plot.spectrum(model, 4).lines
    np.testing.assert_allclose(values.get_ydata(), model.eigenvalues_, atol=1e-4)
    np.testing.assert_allclose(gap.get_ydata(), model.eigenvalues_[2:], atol=1e-4)


def test_a_small_graph_is_drawn_edge_for_edge(model):
    edges = sparse.triu(model.affinity_matrix_, format="coo")
    expected = {frozenset(pair) for pair in BLOBS[np.column_stack([edges.row, edges.col]), 0]}
    drawn = get_edge_segments(plot.graph(model, BLOBS[:150]))
    assert {frozenset(segment[:, 0]) for segment in drawn} == expected


def test_affinities_form_one_block_for_each_cluster(model):
    cells, matrix = plot.affinity(model).images[0].get_array().filled(0), model.affinity_matrix_
    in_order = np.eye(3)[np.sort(model.labels_)]
    members = np.eye(3)[model.labels_]
    expected = members.T @ matrix @ members
    np.testing.assert_allclose(in_order.T @ cells @ in_order, expected, rtol=1e-4)


def test_a_sweep_is_drawn_cell_for_cell():
    result = sweep_graphs(BLOBS, n_neighbors=[3, 10], sigmas=[0.3, "local"], y=CLASSES)
    np.testing.assert_array_equal(plot.sweep(result).images[0].get_array(), result.ari)
    written = [int(text.get_text()) for text in plot.sweep(result, "n_clusters").texts]
    assert written == result.n_clusters.ravel().tolist()
    with pytest.raises(ValueError, match="score must be one of"):
        plot.sweep(result, "silhouette")


def test_many_points_are_drawn_with_few_marks():
    X = make_moons(100_000, noise=0.05, random_state=0)[0]
    X[0] = 1e4
    model = SpectralClustering(2).fit(X)
    ax = plot.clusters(model, X)
    assert 5000 < len(ax.collections[0].get_offsets()) < 30_000
    assert ax.get_xlim()[1] < 3
    assert ax.texts[0].get_text() == "1 far point(s) not shown"
    assert 1000 < len(get_edge_segments(plot.graph(model, X))) <= 15_000
    cells = plot.affinity(model).images[0].get_array()
    assert cells.shape == (200, 200)
    assert cells.sum() == pytest.approx(model.affinity_matrix_.sum(), rel=1e-4)


def test_outliers_are_crosses_and_many_clusters_share_a_short_legend():
    centers = 10 * np.indices((6, 5)).reshape(2, -1).T
    X = np.vstack([make_blobs(900, centers=centers, cluster_std=0.5, random_state=0)[0], [70, 60]])
    model = SpectralClustering(30, label_outliers=True).fit(X)
    ax, is_outlier = plot.clusters(model, X), model.labels_ < 0
    assert is_outlier[-1]
    np.testing.assert_allclose(ax.collections[1].get_offsets(), X[is_outlier])
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == 30
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names[19:] == ["19", "10 more", f"outliers ({is_outlier.sum()})"]


def test_text_that_looks_like_markup_is_drawn_as_it_is(model):
    title, columns, names = r"$\oops{$", ["$_$", "from $5 to $9"], ["_low", r"$\frac$", "<b>"]
    table = pd.DataFrame(BLOBS[:150], columns=columns)
    figure = plot.summary(model, table, names=names, title=title)[0, 0].figure
    figure.canvas.draw()
    plain = {text.get_text() for text in figure.findobj(Text) if not text.get_parse_math()}
    assert {title, *columns, *names} <= plain


@pytest.mark.parametrize(("X", "options"), INPUTS.values(), ids=INPUTS)
def test_a_summary_fills_its_panels_by_every_method(X, options):
    axes = plot.summary(SpectralClustering(3, **options).fit(X), X)
    assert [ax.has_data() for ax in axes.flat] == [True] * 5 + [False]
    assert "components" in axes[1, 2].texts[0].get_text()


def test_a_summary_takes_data_on_each_device(device):
    X = device.put(np.hstack([BLOBS, BLOBS]))
    axes = plot.summary(SpectralClustering(3).fit(X), X)
    drawn = axes[0, 0].collections[0].get_offsets()
    assert drawn.var(axis=0).sum() == pytest.approx(2 * BLOBS.var(axis=0).sum())
