"""Products of a graph's weights with a block of vectors."""

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import Floats, Ints, get_namespace, launch_kernel
from eigencut.kernels.csr import compute_mean_row_length
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index, vectorized
from eigencut.kernels.warps import get_lane_index, get_warp_count, get_warp_index, get_warp_size

xp = np

COLUMN_TILE = 4  # Columns that share one pass over a row's edges, each summed in a register.
NARROW = 2  # Up to this many columns, a pass for each is faster.
_WIDE = 12  # From here on, vector instructions over whole rows are faster.
_CHUNK_SIZE = 64  # Rows whose squared residuals one thread sums.


# Three variants of one loop. `while` stops the unrolling of rows too short to repay its branches.
@compiled
def _multiply_by_columns(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats, diagonal: Floats,
    row_scales: Floats, block: Floats, coefficient: float, addend: Floats, out: Floats,
) -> None:  # fmt: skip
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        node = xp.uint32(row)
        for column in range(block.shape[1]):
            total, edge, end = 0.0, indptr[node], indptr[node + 1]
            while edge < end:
                entry = xp.uint64(edge)
                total += weights[entry] * block[xp.uint32(indices[entry]), column]
                edge += 1
            total = row_scales[node] * total + diagonal[node] * block[node, column]
            out[node, column] = total + coefficient * addend[node, column]


@compiled
def _multiply_by_tiles(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats, diagonal: Floats,
    row_scales: Floats, block: Floats, coefficient: float, addend: Floats, out: Floats,
) -> None:  # fmt: skip
    last = block.shape[1] - 1
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        node = xp.uint32(row)
        for first in range(0, last + 1, 4):
            a, b = xp.uint32(first), xp.uint32(min(first + 1, last))
            c, d = xp.uint32(min(first + 2, last)), xp.uint32(min(first + 3, last))
            sum_a, sum_b, sum_c, sum_d = 0.0, 0.0, 0.0, 0.0
            edge, end = indptr[node], indptr[node + 1]
            while edge < end:
                neighbor, weight = xp.uint32(indices[xp.uint64(edge)]), weights[xp.uint64(edge)]
                sum_a += weight * block[neighbor, a]
                sum_b += weight * block[neighbor, b]
                sum_c += weight * block[neighbor, c]
                sum_d += weight * block[neighbor, d]
                edge += 1
            sum_a = (
                row_scales[node] * sum_a
                + diagonal[node] * block[node, a]
                + coefficient * addend[node, a]
            )
            sum_b = (
                row_scales[node] * sum_b
                + diagonal[node] * block[node, b]
                + coefficient * addend[node, b]
            )
            sum_c = (
                row_scales[node] * sum_c
                + diagonal[node] * block[node, c]
                + coefficient * addend[node, c]
            )
            sum_d = (
                row_scales[node] * sum_d
                + diagonal[node] * block[node, d]
                + coefficient * addend[node, d]
            )
            out[node, a] = sum_a
            out[node, b] = sum_b
            out[node, c] = sum_c
            out[node, d] = sum_d


@vectorized
def _multiply_by_rows(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats, diagonal: Floats,
    row_scales: Floats, block: Floats, coefficient: float, addend: Floats, out: Floats,
) -> None:  # fmt: skip
    for row in range(lo + get_warp_index(), hi, get_warp_count()):
        node = xp.uint32(row)
        factor = diagonal[node]
        for column in range(get_lane_index(), block.shape[1], get_warp_size()):
            out[node, column] = factor * block[node, column] + coefficient * addend[node, column]
        edge, last, factor = indptr[node], indptr[node + 1] - 1, row_scales[node]
        while edge <= last:  # Four edges share one pass over the columns.
            a, b = xp.uint64(edge), xp.uint64(min(edge + 1, last))
            c, d = xp.uint64(min(edge + 2, last)), xp.uint64(min(edge + 3, last))
            row_a, weight_a = xp.uint32(indices[a]), factor * weights[a]
            row_b, weight_b = xp.uint32(indices[b]), factor * weights[b] * (edge + 1 <= last)
            row_c, weight_c = xp.uint32(indices[c]), factor * weights[c] * (edge + 2 <= last)
            row_d, weight_d = xp.uint32(indices[d]), factor * weights[d] * (edge + 3 <= last)
            for column in range(get_lane_index(), block.shape[1], get_warp_size()):
                first = weight_a * block[row_a, column] + weight_b * block[row_b, column]
                second = weight_c * block[row_c, column] + weight_d * block[row_d, column]
                out[node, column] += first + second
            edge += 4


def multiply_sparse_dense(
    rows: tuple[Ints, Ints, Floats],
    diagonal: Floats,
    row_scales: Floats,
    block: Floats,
    coefficient: float = 0.0,
    addend: Floats | None = None,
    out: Floats | None = None,
) -> Floats:
    """Return `diagonal * block + row_scales * (W @ block) + coefficient * addend`.

    Blocks are float64 and C-ordered. `diagonal` and `row_scales` hold one factor per node.
    A product with the Laplacian, a Jacobi sweep and a Chebyshev step all have this form.
    `out` may be `addend`, but not `block`.
    """
    out = get_namespace(block).empty_like(block) if out is None else out
    addend = block if addend is None else addend
    n_columns = block.shape[1]
    kernel = (
        _multiply_by_columns
        if n_columns <= NARROW
        else _multiply_by_tiles
        if n_columns < _WIDE
        else _multiply_by_rows
    )
    steps = (compute_mean_row_length(rows[0], rows[2]) + 2) * n_columns
    launch_kernel(
        kernel,
        len(block),
        *rows,
        diagonal,
        row_scales,
        block,
        coefficient,
        addend,
        out,
        steps=steps,
    )
    return out


@compiled
def _weigh_residuals(
    lo: int, hi: int, product: Floats, block: Floats, values: Floats, mass: Floats,
    n_nodes: int, partial_sums: Floats,
) -> None:  # fmt: skip
    for chunk in range(lo + get_thread_index(), hi, get_grid_stride()):
        for column in range(block.shape[1]):
            total, value = 0.0, values[column]
            for row in range(chunk * _CHUNK_SIZE, min((chunk + 1) * _CHUNK_SIZE, n_nodes)):
                node = xp.uint32(row)
                residual = product[node, column] - value * block[node, column]
                product[node, column] = mass[node] * residual
                total += mass[node] * residual * residual
            partial_sums[column, chunk] = total


def weigh_residuals(product: Floats, block: Floats, values: Floats, mass: Floats) -> Floats:
    """Replace `product` by `mass * r`, r = `product - values * block`. Return each rᵀ mass r."""
    n_columns = block.shape[1]
    partial_sums = get_namespace(block).empty((n_columns, ceil_div(len(block), _CHUNK_SIZE)))
    arguments = product, block, values, mass, len(block), partial_sums
    launch_kernel(
        _weigh_residuals, partial_sums.shape[1], *arguments, steps=_CHUNK_SIZE * n_columns
    )
    return partial_sums.sum(axis=1)


@compiled
def _scatter_rows(
    lo: int, hi: int, indptr: Ints, indices: Ints, weights: Floats, matrix: Floats
) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        for edge in range(indptr[node], indptr[node + 1]):
            matrix[node, indices[edge]] += weights[edge]


def densify_weights(rows: tuple[Ints, Ints, Floats]) -> Floats:
    """Return the float64 (n_nodes, n_nodes) matrix of a graph's weights."""
    indptr, _, weights = rows
    matrix = get_namespace(weights).zeros((len(indptr) - 1,) * 2)
    launch_kernel(
        _scatter_rows, len(matrix), *rows, matrix, steps=compute_mean_row_length(indptr, weights)
    )
    return matrix


@compiled
def _add_prolonged(
    lo: int,
    hi: int,
    block: Floats,
    aggregates: Ints,
    coarse: Floats,
    coefficient: float,
    out: Floats,
) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        parent = xp.uint32(aggregates[node])
        for column in range(block.shape[1]):
            out[node, column] = block[node, column] + coefficient * coarse[parent, column]


def add_prolonged(
    block: Floats, aggregates: Ints, coarse: Floats, coefficient: float, out: Floats
) -> None:
    """Set `out` to `block + coefficient * coarse[aggregates]`, without the temporaries."""
    launch_kernel(
        _add_prolonged,
        len(block),
        block,
        aggregates,
        coarse,
        coefficient,
        out,
        steps=block.shape[1],
    )


@compiled
def _scale_rows(lo: int, hi: int, block: Floats, factors: Floats, out: Floats) -> None:
    for node in range(lo + get_thread_index(), hi, get_grid_stride()):
        factor = factors[node]
        for column in range(block.shape[1]):
            out[node, column] = factor * block[node, column]


def scale_rows(block: Floats, factors: Floats, out: Floats | None = None) -> Floats:
    """Return `block * factors[:, None]`. NumPy broadcasts slowly over so few columns."""
    out = get_namespace(block).empty_like(block) if out is None else out
    launch_kernel(_scale_rows, len(block), block, factors, out, steps=block.shape[1])
    return out
