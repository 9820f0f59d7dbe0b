"""Random blocks of vectors, made on the device and the same on every device."""

import numpy as np

from eigencut.kernels.backend import Floats, Ints, get_device, launch_kernel
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index

xp = np


@compiled
def _fill_noise(lo: int, hi: int, block: Floats, seeds: Ints, amplitudes: Floats) -> None:
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        for column in range(block.shape[1]):
            bits = (xp.uint64(row) + seeds[column]) * seeds[column]
            bits = (bits ^ (bits >> xp.uint64(31))) * seeds[column]
            bits = (bits ^ (bits >> xp.uint64(29))) * seeds[column]
            uniform = xp.float64(bits >> xp.uint64(32)) / 2147483648.0 - 1.0
            block[row, column] = amplitudes[row] * uniform


def generate_noise(amplitudes: Floats, n_columns: int, rng: np.random.Generator) -> Floats:
    """Return a float64 block, each row uniform between minus and plus its amplitude."""
    device, n_rows = get_device(amplitudes), len(amplitudes)
    seeds = rng.integers(2**64, size=n_columns, dtype=np.uint64) | np.uint64(1)
    block = device.xp.empty((n_rows, n_columns))
    launch_kernel(_fill_noise, n_rows, block, device.put(seeds), amplitudes, steps=n_columns)
    return block
