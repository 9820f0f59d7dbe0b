"""Keep identical rows together where a graph holds them as separate nodes."""

from dataclasses import replace

from eigencut.affinity.reduction import Reduction
from eigencut.affinity.rows import RowReduction
from eigencut.kernels.backend import get_namespace
from eigencut.partition.classic import fill_empty_clusters
from eigencut.partition.multilevel import Partition


def unify_duplicate_labels(
    partition: Partition, reduction: Reduction, n_clusters: int
) -> Partition:
    """Give duplicates their representative's label, and refill any cluster that this empties."""
    if not isinstance(reduction, RowReduction) or reduction.representatives is None:
        return partition
    representatives, sizes, xp = (
        reduction.representatives,
        reduction.sizes,
        get_namespace(partition.labels),
    )
    unique_nodes = xp.flatnonzero(representatives == xp.arange(len(representatives)))
    labels = partition.labels.copy()
    labels[unique_nodes] = fill_empty_clusters(
        partition.labels[unique_nodes], sizes[unique_nodes, None], n_clusters
    )
    return replace(partition, labels=labels[representatives])
