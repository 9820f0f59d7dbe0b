"""All eigenvalues of a dense symmetric matrix, and only those eigenvectors that they select."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh_tridiagonal, eigvalsh_tridiagonal, lapack

from eigencut.kernels.backend import CPU, Floats, get_device, to_host

type EigenvectorGetter = Callable[[int, int], Floats]

_MIN_SIZE = 256  # For a smaller matrix, all eigenvectors take a few milliseconds.
_BLOCK_SIZE = 64  # LAPACK's workspace, in columns


def decompose_symmetric(matrix: Floats) -> tuple[Floats, EigenvectorGetter]:
    """Return the descending eigenvalues of a float64 `matrix` on the host, and a function.

    That maps `(start, stop)` to the eigenvectors of `eigenvalues[start:stop]`, as rows. On the CPU
    it starts from the tridiagonal form, so a few vectors take half the time of `eigh` in all.
    """
    device, size = get_device(matrix), len(matrix)
    if device is not CPU or size < _MIN_SIZE:
        values, vectors = device.xp.linalg.eigh(matrix)
        return to_host(values)[::-1], lambda start, stop: vectors.T[::-1][start:stop]
    reflectors, diagonal, off_diagonal, scales, _ = lapack.dsytrd(
        matrix.T, lower=True, lwork=_BLOCK_SIZE * size
    )

    def get_vectors(start: int, stop: int) -> Floats:
        if stop <= start:
            return np.empty((0, size))
        ascending = size - stop, size - start - 1
        vectors = eigh_tridiagonal(diagonal, off_diagonal, select="i", select_range=ascending)[1]
        # The reflectors are those of a QR decomposition of all rows but the first.
        vectors[1:] = lapack.dormqr(
            "L", "N", reflectors[1:, :-1], scales, vectors[1:], 2 * _BLOCK_SIZE * size
        )[0]
        return vectors.T[::-1]

    return eigvalsh_tridiagonal(diagonal, off_diagonal, lapack_driver="sterf")[::-1], get_vectors
