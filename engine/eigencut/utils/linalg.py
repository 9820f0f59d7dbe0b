"""Dense algebra on tall blocks of vectors, with results independent of the thread count."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np

from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import (
    Floats,
    Ints,
    get_device,
    get_namespace,
    map_row_blocks,
    to_device_like,
    to_host,
)
from eigencut.kernels.laplacian import COLUMN_TILE, NARROW, scale_rows

_DEPENDENT = 1e-13  # A direction with a smaller squared sine to the others is rounding noise.


def floor_to_power_of_two(value: float) -> float:
    """Return the largest power of two up to `value`, or 1 for 0. Dividing by it is exact."""
    return math.ldexp(0.5, math.frexp(value)[1]) if value > 0 else 1.0


def compute_squared_norms(rows: Floats) -> Floats:
    """Return the squared Euclidean norm of each row of a dense array."""
    return get_namespace(rows).einsum("ij,ij->i", rows, rows)


def normalize_rows(rows: Floats) -> Floats:
    """Scale each row to unit norm, in place. Zero rows stay zero."""
    xp = get_namespace(rows)
    norms = xp.sqrt(compute_squared_norms(rows))
    rows /= xp.where(norms > 0, norms, 1.0)[:, None]
    return rows


def round_up_to_tile(n_columns: int) -> int:
    """Return the widest block whose sparse product costs no more than that of `n_columns`."""
    return n_columns if n_columns <= NARROW else ceil_div(n_columns, COLUMN_TILE) * COLUMN_TILE


def _count_row_bytes(blocks: Sequence[Floats]) -> int:
    return 8 * sum(int(block.shape[1]) for block in blocks)


def view_workspace(block: Floats, n_columns: int) -> Floats:
    """Return a view of `block`'s memory with `n_columns` columns, which avoids page faults."""
    return block.reshape(-1)[: len(block) * n_columns].reshape(len(block), n_columns)


def select_columns(block: Floats, columns: Ints, workspace: Floats) -> Floats:
    """Return these ascending columns, copied into `workspace` unless they are all of `block`."""
    if len(columns) == block.shape[1]:
        return block
    out, columns = view_workspace(workspace, len(columns)), to_device_like(block, columns)

    def fill_block(rows: slice) -> None:
        out[rows] = block[rows][:, columns]

    list(map_row_blocks(get_device(block), fill_block, len(block), _count_row_bytes([block])))
    return out


def compute_inner_products(lefts: Sequence[Floats], mass: Floats, *rights: Floats) -> Floats:
    """Return `hstack(lefts).T @ (mass * hstack(rights))`, on the host."""
    device = get_device(mass)

    def multiply_block(rows: slice) -> Floats:
        weighted = (scale_rows(right[rows], mass[rows]) for right in rights)
        strips = [[left[rows].T.dot(right) for left in lefts] for right in weighted]
        return device.xp.concatenate([device.xp.concatenate(strip) for strip in strips], axis=1)

    products = map_row_blocks(
        device, multiply_block, len(mass), _count_row_bytes([*lefts, *rights])
    )
    return to_host(cast(Floats, sum(products)))


def combine_blocks_into(blocks: Sequence[Floats], coefficients: Floats, *outs: Floats) -> None:
    """Set `hstack(outs)` to `hstack(blocks) @ coefficients`, from the host. They may overlap."""
    parts = [
        [to_device_like(blocks[0], part.copy()) for part in _split_rows(strip.T, blocks)]
        for strip in _split_rows(coefficients.T, outs)
    ]

    def multiply_strip(rows: slice, strip: list[Floats]) -> Floats:
        total = blocks[0][rows].dot(strip[0])
        for block, part in zip(blocks[1:], strip[1:], strict=True):
            total += block[rows].dot(part)
        return total

    def fill_block(rows: slice) -> None:
        for out, total in zip(outs, [multiply_strip(rows, strip) for strip in parts], strict=True):
            out[rows] = total

    list(
        map_row_blocks(
            get_device(outs[0]), fill_block, len(outs[0]), _count_row_bytes([*blocks, *outs])
        )
    )


def _split_rows(matrix: Floats, blocks: Sequence[Floats]) -> list[Floats]:
    """Give each block as many rows of `matrix` as it has columns."""
    return np.split(matrix, np.cumsum([block.shape[1] for block in blocks[:-1]], dtype=int))


def combine_blocks(blocks: Sequence[Floats], coefficients: Floats) -> Floats:
    """Return `hstack(blocks) @ coefficients`, for host coefficients."""
    out = get_device(blocks[0]).xp.empty((len(blocks[0]), coefficients.shape[1]))
    combine_blocks_into(blocks, coefficients, out)
    return out


def orthogonalize_block(bases: Sequence[Floats], mass: Floats, block: Floats) -> None:
    """Make `block` orthogonal to the orthonormal columns of `bases`, in place."""
    overlaps = compute_inner_products(bases, mass, block)
    combine_blocks_into([*bases, block], np.vstack([-overlaps, np.eye(block.shape[1])]), block)


def compute_whitening(gram: Floats, floor: float) -> Floats:
    """Return C with Cᵀ gram C = I, without directions whose squared sine is under `floor`."""
    squared_norms = np.diag(gram)
    scales = np.where(squared_norms > 0, squared_norms, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(gram * scales * scales[:, None])
    kept = values > floor
    return vectors[:, kept] * scales[:, None] / np.sqrt(values[kept])


def compute_ritz_pairs(gram: Floats, stiffness: Floats, floor: float) -> tuple[Floats, Floats]:
    """Return the ascending Ritz values of a basis, and the coefficients of its Ritz vectors."""
    basis = compute_whitening(gram, floor)
    values, vectors = np.linalg.eigh(basis.T @ (stiffness + stiffness.T) @ basis / 2)
    return values, basis @ vectors


def apply_rayleigh_ritz(
    block: Floats, image: Floats, mass: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the Ritz values of `block`, its Ritz vectors, and the coefficients that make them.

    `image` is A @ block. The values and the coefficients are on the host.
    """
    gram, stiffness = np.split(compute_inner_products([block, image], mass, block), 2)
    values, coefficients = compute_ritz_pairs(gram, stiffness, _DEPENDENT)
    return values, combine_blocks([block], coefficients), coefficients
