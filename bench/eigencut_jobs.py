"""eigencut's features as jobs for the runner."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np

from bench.job import BenchmarkedMethod, Problem, StageTimer


def make_estimator(problem: Problem, **options):
    from eigencut import SpectralClustering

    affinity = "precomputed" if problem.is_graph else "auto"
    return SpectralClustering(**{"n_clusters": problem.n_clusters, "affinity": affinity} | options)


def _fit_timed_model(problem: Problem, timer: StageTimer, **options):
    model = make_estimator(problem, **options)
    with timer:
        model.fit(problem.X)
    report = model.report_
    timer.details |= {"recall": report.recall, "stage_s": dict(report.seconds)}
    return model


def time_fit(problem: Problem, timer: StageTimer, **options) -> np.ndarray:
    return _fit_timed_model(problem, timer, **options).labels_


def time_fit_and_embedding(problem: Problem, timer: StageTimer, **options) -> np.ndarray:
    """Time the fit, and apart from it the first access to `embedding_`."""
    model = _fit_timed_model(problem, timer, **options)
    start = perf_counter()
    _ = model.embedding_
    timer.details["embedding_s"] = perf_counter() - start
    return model.labels_


def time_weighted_fit(problem: Problem, timer: StageTimer, **options) -> np.ndarray:
    weights = np.random.default_rng(0).uniform(0.5, 2, problem.X.shape[0])
    model = make_estimator(problem, **options)
    with timer:
        return model.fit(problem.X, sample_weight=weights).labels_


def time_predict(problem: Problem, timer: StageTimer, **options) -> np.ndarray:
    """Time `predict` on all the rows, after a fit on half of them."""
    model = make_estimator(problem, **options).fit(problem.X[::2])
    with timer:
        return model.predict(problem.X)


def time_recut(problem: Problem, timer: StageTimer, **options) -> np.ndarray:
    """Time `recut` to the true number of clusters, after a fit with two more."""
    model = make_estimator(problem, n_clusters=problem.n_clusters + 2, **options).fit(problem.X)
    with timer:
        return model.recut(problem.n_clusters).labels_


def make_method(
    job: Callable[..., np.ndarray] = time_fit, name: str = "eigencut", **options
) -> BenchmarkedMethod:
    """Return a method that runs one of these jobs with the estimator's `options`."""
    return BenchmarkedMethod(name, partial(job, **options), compiles=True)
