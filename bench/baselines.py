"""Other ways to cluster in time linear in n, or by the same kernel, as jobs for the runner."""

import numpy as np

from bench.job import Problem, StageTimer

N_LANDMARKS = 1000  # as in eigencut's Nyström
MAX_ITERATIONS = 100


def choose_gamma(problem: Problem) -> float:
    """Return the gamma that eigencut would choose, so that all kernel methods share one."""
    from eigencut.affinity.kernel import choose_bandwidth
    from eigencut.affinity.reduction import BuildConfig

    return choose_bandwidth(problem.X, None, BuildConfig(n_clusters=problem.n_clusters)) ** -2


def run_kmeans(problem: Problem, timer: StageTimer) -> np.ndarray:
    from sklearn.cluster import KMeans

    with timer:
        return KMeans(problem.n_clusters, random_state=0).fit_predict(problem.X)


def run_kernel_kmeans(problem: Problem, timer: StageTimer) -> np.ndarray:
    """Run Lloyd's method in the feature space of the full rbf kernel, starting from k-means."""
    from sklearn.metrics.pairwise import rbf_kernel

    gamma, labels = choose_gamma(problem), run_kmeans(problem, timer)
    with timer:
        kernel = rbf_kernel(problem.X, gamma=gamma)
        for _ in range(MAX_ITERATIONS):
            members = np.eye(problem.n_clusters, dtype=kernel.dtype)[labels]
            members /= np.maximum(members.sum(axis=0), 1)
            products = kernel @ members
            previous, labels = labels, (2 * products - (members * products).sum(axis=0)).argmax(1)
            if np.array_equal(previous, labels):
                break
    return labels


def run_dask_nystrom(problem: Problem, timer: StageTimer) -> np.ndarray:
    from dask_ml.cluster import SpectralClustering

    model = SpectralClustering(
        problem.n_clusters,
        n_components=min(N_LANDMARKS, len(problem.X) // 2),
        gamma=choose_gamma(problem),
        assign_labels="sklearn-kmeans",  # Its own k-means is slower on one machine.
        random_state=0,
    )
    with timer:
        return np.asarray(model.fit(problem.X).labels_)
