"""Labeled data sets on disk, and the rules by which a clustering of one is scored.

A data directory holds `vectors/`, `text/`, `graphs/` and `suite/`, each of `.npz` files.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

KINDS = ("suite", "vectors", "text", "graphs")
UNSCORED = -1  # Noise and unlabeled rows are clustered, but left out of every score.


@dataclass(frozen=True, eq=False)
class LabeledSet:
    name: str  # "KIND/STEM"
    X: np.ndarray | sparse.csr_array  # Points, or the adjacency of a graph
    references: tuple[np.ndarray, ...]  # The first one sets the number of clusters.

    @property
    def is_graph(self) -> bool:
        return self.name.startswith("graphs/")

    @property
    def n_clusters(self) -> int:
        return count_classes(self.references[0])

    def permute_rows(self, order: np.ndarray) -> "LabeledSet":
        X = self.X[order][:, order].sorted_indices() if self.is_graph else self.X[order]
        return LabeledSet(self.name, X, tuple(y[order] for y in self.references))

    def score(self, labels: np.ndarray, *, any_k: bool = False) -> float:
        """Return the best ARI over the references with `n_clusters` classes, or over all."""
        return max(
            compute_labeled_ari(y, labels)
            for y in self.references
            if any_k or count_classes(y) == self.n_clusters
        )


def count_classes(y: np.ndarray) -> int:
    return len(np.unique(y[y != UNSCORED]))


def compute_labeled_ari(y: np.ndarray, labels: np.ndarray) -> float:
    return float(adjusted_rand_score(y[y != UNSCORED], labels[y != UNSCORED]))


def count_rows(directory: Path) -> dict[str, int]:
    """Return the number of rows of every set in a data directory, by kind and then by name."""
    rows = {}
    for kind in KINDS:
        for path in sorted((directory / kind).glob("*.npz")):
            with np.load(path) as archive:
                rows[f"{kind}/{path.stem}"] = len(archive["y0" if kind == "suite" else "y"])
    return rows


def load_labeled(directory: Path, name: str) -> LabeledSet:
    """Return one set, as floats: float32 where that holds the stored values exactly."""
    with np.load(directory / f"{name}.npz") as archive:
        if "X" in archive:
            X = archive["X"]
        else:
            parts = archive["data"], archive["indices"], archive["indptr"]
            X = sparse.csr_array(parts, shape=tuple(archive["shape"]))
        first_class = 1 if name.startswith("suite/") else 0  # The suite numbers noise 0.
        keys = sorted(key for key in archive if key.startswith("y"))
        references = tuple(archive[key].astype(np.int64) - first_class for key in keys)
    return LabeledSet(name, X.astype(np.result_type(X.dtype, np.float32)), references)
