"""Small generated inputs with known groups."""

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from eigencut import SpectralClustering

TRIANGLE = [[0, 0], [9, 0], [4, 8]]


def generate_blobs(sizes, centers=TRIANGLE, spread=1.0, seed=0):
    rng, centers = np.random.default_rng(seed), np.asarray(centers, float)
    y = rng.permutation(np.repeat(np.arange(len(centers)), sizes))
    spreads = np.broadcast_to(spread, len(centers))[y, None]
    return centers[y] + spreads * rng.normal(size=centers[y].shape), y


def generate_planted_partition(sizes, n_internal_edges, n_random_edges, seed=0):
    """Return a graph in which each node has random edges within and across groups."""
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(sizes)), sizes)
    starts, sizes = (np.cumsum(sizes) - sizes)[y, None], np.asarray(sizes)[y, None]
    inside = starts + rng.integers(sizes, size=(len(y), n_internal_edges))
    targets = np.hstack([inside, rng.integers(len(y), size=(len(y), n_random_edges))])
    sources = np.repeat(np.arange(len(y)), targets.shape[1])
    directed = sparse.csr_array((np.ones(targets.size), (sources, targets.ravel())), (len(y),) * 2)
    return (directed + directed.T).sign(), y


def compute_fit_ari(X, y, n_clusters=None, **options):
    """Return the ARI on the first `len(y)` rows; the remaining rows are not scored."""
    labels = SpectralClustering(n_clusters or len(set(y)), **options).fit_predict(X)
    return adjusted_rand_score(y, labels[: len(y)])
