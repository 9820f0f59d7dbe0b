"""A host loop that runs the Lanczos method on the Laplacians of all clusters at once."""

import numpy as np

from eigencut.kernels.jit import Floats, Ints, vectorized


@vectorized
def _run_lanczos(
    indptr: Ints, indices: Ints, weights: Floats, degrees: Floats, mass: Floats, labels: Ints,
    volumes: Floats, vectors: Floats, sums: Floats, tridiagonals: Floats,
) -> None:  # fmt: skip
    vector, previous, image = vectors[0], vectors[1], vectors[2]
    means, norms, scales, quotients = sums[0], sums[1], sums[2], sums[3]
    for step in range(tridiagonals.shape[1]):
        for cluster in range(len(volumes)):
            means[cluster], norms[cluster], quotients[cluster] = 0, 0, 0
        for node in range(len(labels)):
            means[labels[node]] += mass[node] * vector[node] / volumes[labels[node]]
        for node in range(len(labels)):
            vector[node] -= means[labels[node]]
            norms[labels[node]] += mass[node] * vector[node] ** 2
        for cluster in range(len(volumes)):
            norms[cluster] = np.sqrt(norms[cluster])
            # Otherwise the cluster's Krylov space is exhausted, and its vector stays zero.
            is_active = norms[cluster] > 1e-6 and (step == 0 or scales[cluster] > 0)
            scales[cluster] = 1 / norms[cluster] if is_active else 0.0
        for node in range(len(labels)):
            vector[node] *= scales[labels[node]]
        for node in range(len(labels)):
            total = degrees[node] * vector[node]
            for edge in range(np.uint64(indptr[node]), np.uint64(indptr[node + 1])):
                total -= weights[edge] * vector[np.uint32(indices[edge])]
            image[node] = total / mass[node]
            quotients[labels[node]] += vector[node] * total
        for cluster in range(len(volumes)):
            is_active = scales[cluster] > 0
            tridiagonals[cluster, step, step] = quotients[cluster] if is_active else 2.0
            tridiagonals[cluster, step, step - 1] = norms[cluster] * is_active * (step > 0)
        for node in range(len(labels)):
            label = labels[node]
            residual = image[node] - quotients[label] * vector[node] - norms[label] * previous[node]
            vector[node], previous[node] = residual, vector[node]


def tridiagonalize_clusters(
    rows: tuple[Ints, Ints, Floats], degrees: Floats, mass: Floats, labels: Ints, n_steps: int
) -> Floats:
    """Return (n_clusters, n_steps, n_steps) lower triangles, without each constant eigenvector.

    No edge of `rows` may join two clusters, and `mass` must be positive.
    """
    volumes, vectors = np.bincount(labels, mass), np.zeros((3, len(labels)))
    vectors[0] = np.random.default_rng(0).standard_normal(len(labels)) / np.sqrt(mass)
    tridiagonals = np.zeros((len(volumes), n_steps, n_steps))
    sums = np.zeros((4, len(volumes)))
    _run_lanczos(*rows, degrees, mass, labels, volumes, vectors, sums, tridiagonals)
    return tridiagonals
