"""Deterministic hashes, which break ties without favoring any order."""

import numpy as np

from eigencut.kernels.backend import Array, Ints, get_namespace, launch_kernel
from eigencut.kernels.jit import compiled, vectorized
from eigencut.kernels.warps import (
    get_lane_index,
    get_warp_count,
    get_warp_index,
    get_warp_size,
    sum_over_warp,
)

xp = np


@compiled
def hash_int(number: int) -> int:
    """Return 31 well-mixed bits of a non-negative number. No product overflows int64."""
    bits = (xp.int64(number) & 0x7FFFFFFF) * 0x6F4F2A35 & 0x7FFFFFFF
    bits = (bits ^ (bits >> 15)) * 0x2C1B3C6D & 0x7FFFFFFF
    return bits ^ (bits >> 13)  # type: ignore[return-value]


@vectorized
def _hash_rows(lo: int, hi: int, words: Ints, multipliers: Ints, hashes: Ints) -> None:
    for row in range(lo + get_warp_index(), hi, get_warp_count()):
        total = xp.uint64(0)
        for column in range(get_lane_index(), words.shape[1], get_warp_size()):
            bits = (xp.uint64(words[row, column]) + multipliers[column]) * multipliers[column]
            total += (bits ^ (bits >> xp.uint64(29))) * multipliers[0]
        hashes[row] = sum_over_warp(total)


def hash_rows(block: Array, multipliers: Ints) -> Ints:
    """Return a uint64 hash of the bytes of each row, given an odd multiplier for each 4 bytes."""
    xp = get_namespace(block)
    hashes = xp.empty(len(block), xp.uint64)
    launch_kernel(_hash_rows, len(block), block.view(xp.uint32), multipliers, hashes, steps=1)
    return hashes
