"""Notes for the report, about input that is valid but probably not what the user intended."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Array, to_host

_SAMPLE_SIZE = 200
_DOMINANT_FRACTION = 0.95  # Of two features, one then has over four times the other's deviation.
_MAX_DOMINANT = 10  # More features of a large scale are the data, and not identifiers.


def describe_dominant_features(X: Array, names: Sequence[Any] | None) -> tuple[str, ...]:
    """Return a note if each of a few columns outweighs all the rest in Euclidean distances."""
    sample = X[:: ceil_div(X.shape[0], _SAMPLE_SIZE)].astype(np.float64)
    sample = sample / (float(abs(sample).max()) or 1.0)
    if sparse.issparse(sample):
        variances = (sample**2).mean(axis=0) - sample.mean(axis=0) ** 2
    else:
        variances = to_host(sample.var(axis=0))
    order = np.argsort(-variances, kind="stable")[: np.count_nonzero(variances > 0)]
    tails = np.cumsum(variances[order][::-1])[::-1]  # of each feature and all smaller ones
    is_dominant = (variances[order] >= _DOMINANT_FRACTION * tails)[:-1][:_MAX_DOMINANT]
    if not is_dominant.any():
        return ()
    count = int(is_dominant.argmax()) + 1
    listed = ", ".join(
        str(i) if names is None else repr(str(names[i])) for i in order[:count].tolist()
    )
    subject = f"Feature {listed} makes" if count == 1 else f"Features {listed} make"
    return (
        f"{subject} up {1 - tails[count] / tails[0]:.1%} of the squared distances. If the features "
        "have different units, put sklearn.preprocessing.StandardScaler first in a Pipeline.",
    )


def describe_adjacency_matrix(X: Any) -> tuple[str, ...]:
    """Return a note if the features `X` are a sparse symmetric matrix."""
    if not (sparse.issparse(X) and X.shape[0] == X.shape[1] and X.nnz):
        return ()
    values = X.astype(np.float64)
    if abs(values - values.T).max() > 1e-6 * abs(values.data).max():
        return ()
    return (
        "X is square and symmetric, but its rows were read as features. If it is the adjacency "
        'matrix of a graph, pass affinity="precomputed".',
    )
