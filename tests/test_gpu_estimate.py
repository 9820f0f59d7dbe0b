"""The estimator's counts of memory requests equal those worked out by hand."""

import numpy as np
import pytest

pytest.importorskip("cupy", reason="Kernels are transpiled by CuPy: install it.")

from bench.gpu_estimate import KernelSampler
from eigencut.kernels.jit import compiled, get_grid_stride, get_thread_index
from eigencut.kernels.warps import get_lane_index, get_warp_count, get_warp_index, get_warp_size
from tests.gpu import toolchain


@compiled
def _fill_by_threads(lo, hi, table):
    for row in range(lo + get_thread_index(), hi, get_grid_stride()):
        for column in range(table.shape[1]):
            table[row, column] = 1


@compiled
def _fill_by_warps(lo, hi, table):
    for row in range(lo + get_warp_index(), hi, get_warp_count()):
        for column in range(get_lane_index(), table.shape[1], get_warp_size()):
            table[row, column] = 1


def test_coalesced_rows_touch_an_eighth_of_the_sectors(tmp_path):
    if missing := toolchain.find_missing_tool():
        pytest.skip(missing)
    buffer = np.zeros(64 * 128 + 8, np.float32)
    offset = -buffer.ctypes.data % 32 // 4
    table = buffer[offset : offset + 64 * 128].reshape(64, 128)
    sampler = KernelSampler(tmp_path)
    by_threads, by_warps = (
        sampler.sample_launch(kernel, (0, 64, table))
        for kernel in (_fill_by_threads, _fill_by_warps)
    )
    assert (set(by_threads.requests), set(by_warps.requests)) == ({128}, {4})
    assert (set(by_threads.misses), set(by_warps.misses)) == ({16}, {4})
    assert list(sampler.sectors.values()) == [table.size, table.nbytes // 32]
    assert not table.any()  # The simulation undoes its writes.
