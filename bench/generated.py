"""Score the defaults on random tasks with known labels, with k given and with "auto".

Each family stresses one assumption of the cluster tree. Rows with the label -1 are not scored.
"""

import argparse
from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from bench.tables import format_markdown_table
from eigencut import SpectralClustering

SOLVED_ARI = 0.95
Task = tuple[np.ndarray | sparse.csr_array, np.ndarray]  # points or an adjacency matrix, and labels


def draw_sizes(rng: np.random.Generator, count: int, low: int, high: int) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), count)).astype(int)


def stack_clusters(rng: np.random.Generator, clusters: list[np.ndarray]) -> Task:
    labels = np.repeat(np.arange(len(clusters)), [len(cluster) for cluster in clusters])
    order = rng.permutation(len(labels))
    return np.vstack(clusters)[order], labels[order]


def generate_surfaces(rng: np.random.Generator, scale: int) -> Task:
    """Spheres in three dimensions with equal density, so that their sizes differ a hundredfold."""
    sizes = draw_sizes(rng, rng.integers(2, 9), 60, 6000)
    radii = np.sqrt(sizes)
    positions = np.cumsum(2 * radii + 40) - radii
    clusters = []
    for size, radius, position in zip(scale * sizes, radii, positions, strict=True):
        directions = rng.normal(size=(size, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        clusters.append(radius * directions + [position, 0, 0])
    return stack_clusters(rng, clusters)


def generate_cluttered_rings(rng: np.random.Generator, scale: int) -> Task:
    """Concentric rings, with up to 10% of uniform background noise."""
    clusters = []
    for radius, size in enumerate(draw_sizes(rng, rng.integers(2, 5), 600, 3000), 1):
        angles = rng.uniform(0, 2 * np.pi, scale * size)
        radii = radius + rng.uniform(-0.05, 0.05, len(angles))
        clusters.append(radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)]))
    n_noise = int(rng.uniform(0, 0.1) * sum(map(len, clusters)))
    noise = rng.uniform(-len(clusters), len(clusters), (n_noise, 2))
    X, labels = stack_clusters(rng, [*clusters, noise])
    return X, np.where(labels == len(clusters), -1, labels)


def generate_unimodal(rng: np.random.Generator, scale: int) -> Task:
    """One cluster: a helix, or a skewed or heavy-tailed cloud in 1 to 50 dimensions."""
    shape = scale * draw_sizes(rng, 1, 100, 5000)[0], draw_sizes(rng, 1, 1, 50)[0]
    angles = rng.uniform(0, 12, shape[0])
    choices = (
        np.column_stack([np.cos(angles), np.sin(angles), angles / 3]),
        rng.lognormal(0, 0.5, shape),
        rng.standard_t(4, shape),
    )
    return stack_clusters(rng, [choices[rng.integers(len(choices))]])


def generate_majority(rng: np.random.Generator, scale: int) -> Task:
    """One large Gaussian and up to 80 small ones, in 10 to 100 dimensions."""
    sizes = [3000, *draw_sizes(rng, rng.integers(1, 81), 8, 60)]
    n_features = rng.integers(10, 101)
    centers = rng.normal(size=(len(sizes), n_features)) * 20 / np.sqrt(n_features)
    pairs = zip(centers, sizes, strict=True)
    return stack_clusters(rng, [rng.normal(c, 1, (scale * n, n_features)) for c, n in pairs])


def generate_communities(rng: np.random.Generator, scale: int) -> Task:
    """A planted partition of 2 to 300 communities, in which 10% to 50% of the edges are random."""
    sizes = scale * draw_sizes(rng, draw_sizes(rng, 1, 2, 300)[0], 20, 300)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    sources = np.repeat(np.arange(len(labels)), 8)
    targets = (np.cumsum(sizes) - sizes)[labels[sources]] + rng.integers(sizes[labels[sources]])
    is_random = rng.random(len(sources)) < rng.uniform(0.1, 0.5)
    targets[is_random] = rng.integers(len(labels), size=is_random.sum())
    directed = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (len(labels),) * 2)
    return (directed + directed.T).sign(), labels


FAMILIES: dict[str, Callable[[np.random.Generator, int], Task]] = {
    "surfaces": generate_surfaces,
    "cluttered_rings": generate_cluttered_rings,
    "unimodal": generate_unimodal,
    "majority": generate_majority,
    "communities": generate_communities,
}


def score_task(family: str, seed: int, scale: int = 1) -> tuple[float, float]:
    """Return the ARI with the true number of clusters, and with "auto"."""
    X, labels = FAMILIES[family](np.random.default_rng(seed), scale)
    affinity, is_scored = "precomputed" if sparse.issparse(X) else "auto", labels >= 0
    model = SpectralClustering(affinity=affinity, random_state=0).fit(X)
    given, selected = (
        adjusted_rand_score(labels[is_scored], fit.labels_[is_scored])
        for fit in (model.recut(int(labels.max()) + 1), model)
    )
    return given, selected


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.generated", description=__doc__)
    parser.add_argument("--families", nargs="+", default=FAMILIES, choices=FAMILIES)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scale", type=int, default=1, help="factor on the number of rows")
    args = parser.parse_args()
    rows = []
    for family in args.families:
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        scores = np.array([score_task(family, seed, args.scale) for seed in seeds])
        cells = [f"{(column >= SOLVED_ARI).mean():.0%}, {column.mean():.3f}" for column in scores.T]
        rows.append([family, *cells])
    print(format_markdown_table(["Solved, mean ARI", "k given", '"auto"'], rows))


if __name__ == "__main__":
    main()
