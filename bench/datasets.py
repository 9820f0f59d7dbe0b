"""Generated data of any size. Each generator returns X and its true labels, in random order."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import make_moons
from sklearn.feature_extraction.text import TfidfTransformer

from bench.labeled import load_labeled

LabeledData = tuple[np.ndarray | sparse.csr_array, np.ndarray | None]


@dataclass(frozen=True)
class Dataset:
    """The description of a data set that is generated on demand."""

    name: str
    n_points: int
    n_clusters: int
    generate: Callable[[int], LabeledData]  # From a number of points
    is_graph: bool = False


def define_dataset(name: str, generator: Callable[..., LabeledData], n: int, **shape) -> Dataset:
    """Describe `generator(n, **shape)`, which has `k` clusters, or else two."""
    is_graph = generator in (generate_power_law_graph, generate_small_components)
    return Dataset(name, n, shape.get("k", 2), partial(generator, **shape), is_graph)


def define_mnist(directory: Path) -> Dataset:
    def load_first_rows(n: int) -> LabeledData:
        digits = load_labeled(directory, "vectors/mnist")
        return digits.X[:n], digits.references[0][:n]

    return Dataset("mnist", 70_000, 10, load_first_rows)


def generate_curved_sheets(n: int, d: int, k: int, seed: int = 0) -> LabeledData:
    """Return n float32 points on k curved, interleaved sheets in d >= 4 dimensions, and labels."""
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=n)
    X = np.empty((n, d), np.float32)
    basis = np.linalg.qr(rng.normal(size=(d, min(d, 24))))[0].T
    for cluster in range(k):
        rows = np.flatnonzero(y == cluster)
        latent = rng.normal(size=(len(rows), min(6, d // 4)))
        features = np.sin(latent @ rng.normal(scale=0.35, size=(latent.shape[1], len(basis))))
        points = (2 * features + rng.normal(scale=10 / len(basis), size=len(basis))) @ basis
        X[rows] = points + rng.normal(scale=0.15, size=points.shape)
    return X, y


def generate_moons(
    n: int, noise: float = 0.07, fraction: float = 0.5, seed: int = 0
) -> LabeledData:
    """Return two moons, the second with `fraction` of the points."""
    n_second = round(n * fraction)
    return make_moons((n - n_second, n_second), noise=noise, random_state=seed)


def generate_rings(n: int, k: int = 2, noise: float = 0.08, seed: int = 0) -> LabeledData:
    """Return concentric rings of radius 1 to k."""
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=n)
    radius, angle = rng.normal(y + 1, noise), rng.uniform(0, 2 * np.pi, n)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]), y


def generate_blobs(
    n: int, d: int, k: int, imbalance: float = 1, dtype: type = np.float32, seed: int = 0
) -> LabeledData:
    """Return unit Gaussians whose closest centers are 8 apart; sizes span a factor `imbalance`."""
    rng = np.random.default_rng(seed)
    fractions = np.geomspace(1, imbalance, k)
    y = rng.choice(k, size=n, p=fractions / fractions.sum())
    centers = rng.normal(size=(k, d))
    X = rng.standard_normal((n, d), np.float32)
    X += (8 / pdist(centers).min() * centers).astype(np.float32)[y]
    return X.astype(dtype, copy=False), y


def generate_quantized_sheets(n: int, d: int, k: int, seed: int = 0) -> LabeledData:
    X, y = generate_curved_sheets(n, d, k, seed)
    return np.rint((X - X.min()) * (255 / np.ptp(X))).astype(np.uint8), y


def generate_repeated_moons(n: int, copies: int = 100, seed: int = 0) -> LabeledData:
    """Return moons in which each point occurs about `copies` times."""
    X, y = generate_moons(max(n // copies, 500), seed=seed)
    rows = np.random.default_rng(seed).integers(len(X), size=n)
    return X[rows], y[rows]


def generate_uniform_noise(n: int, d: int, k: int, seed: int = 0) -> LabeledData:
    """Return points with no labels: k is only how many clusters the methods are asked for."""
    return np.random.default_rng(seed).random((n, d), np.float32), None


def generate_word_vectors(n: int, d: int, k: int, seed: int = 0) -> LabeledData:
    """Return vectors like word embeddings: k overlapping topics of 100 Zipf-sized subtopics.

    The spectrum decays slowly and norms vary, so the intrinsic dimension is high.
    """
    rng = np.random.default_rng(seed)
    frequencies = 1 / (rng.permutation(100 * k) + 20)
    subtopics = rng.choice(100 * k, size=n, p=frequencies / frequencies.sum())
    centers = 0.8 * rng.normal(size=(k, d)).repeat(100, axis=0) + 0.5 * rng.normal(
        size=(100 * k, d)
    )
    X = rng.standard_normal((n, d), np.float32) + centers.astype(np.float32)[subtopics]
    X *= np.arange(1, d + 1, dtype=np.float32) ** -0.25
    X *= rng.lognormal(sigma=0.15, size=(n, 1)).astype(np.float32)
    return X, subtopics // 100


def _count_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    pairs = rows.astype(np.int32), columns.astype(np.int32)  # scikit-learn rejects wider indices.
    return sparse.csr_array((np.ones(len(rows), np.float32), pairs), shape=shape)


def generate_topic_text(
    n: int, k: int, n_terms: int = 30_000, length: int = 80, seed: int = 0
) -> LabeledData:
    """Return TF-IDF rows of Zipf-distributed words, half of them ranked by the row's topic."""
    rng = np.random.default_rng(seed)
    y = rng.integers(k, size=n)
    rows = np.repeat(np.arange(n), length)
    ranks = (n_terms ** rng.random(len(rows))).astype(int) - 1
    vocabularies = np.array([rng.permutation(n_terms) for _ in range(k)])
    terms = np.where(rng.random(len(rows)) < 0.5, vocabularies[y[rows], ranks], ranks)
    counts = _count_pairs(rows, terms, (n, n_terms))
    return sparse.csr_array(TfidfTransformer(sublinear_tf=True).fit_transform(counts)), y


def _build_adjacency(sources: np.ndarray, targets: np.ndarray, n: int) -> sparse.csr_array:
    distinct = sources != targets
    directed = _count_pairs(sources[distinct], targets[distinct], (n, n))
    return (directed + directed.T).sign()


def generate_power_law_graph(n: int, k: int, mixing: float = 0.2, seed: int = 0) -> LabeledData:
    """Return about 10 n edges among k communities, with degrees of tail exponent 2.5.

    A fraction `mixing` of the edges ignores the communities.
    """
    rng = np.random.default_rng(seed)
    size = n // k
    degree_weights = rng.pareto(1.5, size) + 1
    sources, targets = rng.choice(size, size=(2, 10 * n), p=degree_weights / degree_weights.sum())
    source_community, random_community = rng.integers(k, size=(2, 10 * n))
    target_community = np.where(rng.random(10 * n) < mixing, random_community, source_community)
    node = rng.permutation(n)
    graph = _build_adjacency(
        node[sources * k + source_community], node[targets * k + target_community], n
    )
    return graph, np.argsort(node) % k


def generate_small_components(n: int, k: int, seed: int = 0) -> LabeledData:
    """Return a power-law graph on 80% of the nodes beside n / 10 separate pairs, left unscored."""
    n_pairs = n // 10
    core, y = generate_power_law_graph(n - 2 * n_pairs, k, seed=seed)
    first_nodes = 2 * np.arange(n_pairs)
    graph = sparse.block_diag(
        [core, _build_adjacency(first_nodes, first_nodes + 1, 2 * n_pairs)], format="csr"
    )
    order = np.random.default_rng(seed).permutation(n)
    return graph[order][:, order].sorted_indices(), np.append(y, np.full(2 * n_pairs, -1))[order]
