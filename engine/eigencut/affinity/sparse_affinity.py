"""Convert a sparse affinity matrix to the weights of a graph, in parallel blocks of rows."""

import numpy as np
from scipy import sparse

from eigencut.affinity.weights import NEGLIGIBLE
from eigencut.kernels.backend import CPU, Floats, Ints, split_row_blocks
from eigencut.kernels.csr import compute_mean_row_length

_BYTES_PER_ENTRY = 32
_MULTIPLIER = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio


def find_max_off_diagonal(affinity: sparse.csr_array) -> float:
    """Return the largest entry outside the diagonal, or 0 if that is more."""

    def find_block_max(rows: slice) -> float:
        entries, sources = _locate_entries(affinity, rows)
        return float(
            (affinity.data[entries] * (affinity.indices[entries] != sources)).max(initial=0)
        )

    return max(CPU.map(find_block_max, _split_rows(affinity)), default=0.0)


def scale_affinity(
    affinity: sparse.csr_array, divisor: float, sizes: Floats | None
) -> tuple[sparse.csr_array, bool]:
    """Return `affinity / divisor` times the `sizes` of both ends, and whether that is symmetric.

    Diagonal and negligible entries become stored zeros. It is float32, and shares only `indptr`.
    """
    weights, indices = (
        np.empty(affinity.nnz, np.float32),
        np.empty(affinity.nnz, affinity.indices.dtype),
    )

    def scale_block(rows: slice) -> int:
        entries, sources = _locate_entries(affinity, rows)
        indices[entries] = targets = affinity.indices[entries]
        values = affinity.data[entries].astype(np.float64)
        values[targets == sources] = 0
        values /= divisor
        values[values < NEGLIGIBLE] = 0
        if sizes is not None:
            values *= sizes[targets] * sizes[sources]
        weights[entries] = values
        return _sum_signed_hashes(sources, targets, weights[entries])

    is_symmetric = sum(CPU.map(scale_block, _split_rows(affinity))) % 2**64 == 0
    return sparse.csr_array((weights, indices, affinity.indptr), affinity.shape), is_symmetric


def _sum_signed_hashes(sources: Ints, targets: Ints, weights: Floats) -> int:
    """Sum a hash of each nonzero entry, which its mirror image cancels. No transpose is needed."""
    differences = (sources - targets).astype(np.int64, copy=False)
    differences *= weights != 0
    hashes = (sources.astype(np.int64) + targets << 32 | np.abs(differences)).view(np.uint64)
    for term in weights.view(np.uint32), 0:
        hashes *= _MULTIPLIER
        hashes ^= hashes >> 32
        hashes += term
    hashes *= differences.view(np.uint64)
    return int(hashes.sum())


def _split_rows(affinity: sparse.csr_array) -> list[slice]:
    row_bytes = _BYTES_PER_ENTRY * compute_mean_row_length(affinity.indptr, affinity.data)
    return split_row_blocks(CPU, affinity.shape[0], row_bytes)


def _locate_entries(affinity: sparse.csr_array, rows: slice) -> tuple[slice, Ints]:
    """Return the range of the entries of `rows`, and the row of each."""
    indptr = affinity.indptr[rows.start : rows.stop + 1]
    sources = np.arange(rows.start, rows.stop, dtype=np.int32).repeat(np.diff(indptr))
    return slice(indptr[0], indptr[-1]), sources
