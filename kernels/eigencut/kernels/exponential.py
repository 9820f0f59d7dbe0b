"""The exponential of negative float64 numbers, which NumPy vectorizes only under AVX-512."""

import numpy as np

from eigencut.kernels.backend import Floats, launch_kernel
from eigencut.kernels.jit import get_grid_stride, get_thread_index, inlined, vectorized

xp = np

_MIN_EXPONENT = -300.0  # Products of two values avoid slow subnormal numbers.


@vectorized
def _compute_clipped_exp(lo: int, hi: int, values: Floats) -> None:
    # Taylor's series at x / 1024, squared ten times. Inner loops would prevent vectorization.
    for item in range(lo + get_thread_index(), hi, get_grid_stride()):
        exponent = values[xp.uint64(item)]
        exponent = exponent if exponent > _MIN_EXPONENT else _MIN_EXPONENT
        x = (exponent if exponent < 0.0 else 0.0) * (1 / 1024)
        x2 = x * x
        x4 = x2 * x2
        low = 1 + x + x2 * (1 / 2 + x * (1 / 6))
        middle = 1 / 24 + x * (1 / 120) + x2 * (1 / 720 + x * (1 / 5040))
        high = 1 / 40320 + x * (1 / 362880) + x2 * (1 / 3628800 + x * (1 / 39916800))
        values[xp.uint64(item)] = _raise_to_power_32(
            _raise_to_power_32(low + x4 * (middle + x4 * high))
        )


@inlined
def _raise_to_power_32(base: float) -> float:
    square = base * base
    fourth = square * square
    eighth = fourth * fourth
    sixteenth = eighth * eighth
    return sixteenth * sixteenth


def compute_clipped_exp(exponents: Floats) -> Floats:
    """Return exp of `exponents` clipped to -300..0, accurate to 11 digits. May overwrite them."""
    values = exponents.reshape(-1)
    launch_kernel(_compute_clipped_exp, len(values), values, steps=1)
    return values.reshape(exponents.shape)
