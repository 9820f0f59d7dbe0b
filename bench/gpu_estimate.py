"""Estimate the time of a fit on an H100 without one, from what a host simulation counts.

docs/gpu.md explains the model. It needs CuPy and g++, on Linux.
"""

import argparse
import ctypes
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from bench.datasets import generate_curved_sheets, generate_moons
from eigencut import SpectralClustering
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.transpile import WARP_SIZE, count_threads_per_row
from tests.gpu import toolchain
from tests.gpu.fake_gpu import use_fake_gpu
from tests.gpu.recording import get_kernel_name
from tests.gpu.transpiler import get_kernel_signature, transpile

# An H100 SXM has 132 multiprocessors at about 1.7 GHz, and 3.35 TB/s and 495 TF32 TFLOP/s at peak.
_BYTES_PER_SECOND = 2.5e12
_FLOPS = 2.5e14
_SECTOR_BYTES = 32
_L1_SECTORS_PER_SECOND = 132 * 1.7e9
_RESIDENT_WARPS = 132 * 32  # Half the maximum, as registers limit the larger kernels.
# Assumed latencies, in seconds.
_MISS, _HIT, _SHUFFLE = 400e-9, 30e-9, 20e-9
_LAUNCH, _CUPY_CALL, _SYNCHRONIZATION, _DECOMPOSITION = 50e-6, 20e-6, 30e-6, 5e-3
_SAMPLED_WARPS = 16
_SIMULATION_DIRECTORY = str(Path(toolchain.__file__).parent)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


class WarpCounts(NamedTuple):
    requests: np.ndarray
    misses: np.ndarray
    requested_sectors: np.ndarray
    distinct_sectors: np.ndarray
    barriers: np.ndarray


def estimate_launch_seconds(sample: WarpCounts, n_warps: int) -> float:
    """Return the largest of the bounds from bandwidth, the L1 cache and latency."""
    hits = sample.requests - sample.misses
    latencies = sample.misses * _MISS + hits * _HIT + sample.barriers * _SHUFFLE
    return max(
        n_warps * sample.distinct_sectors.mean() * _SECTOR_BYTES / _BYTES_PER_SECOND,
        n_warps * sample.requested_sectors.mean() / _L1_SECTORS_PER_SECOND,
        n_warps * latencies.mean() / _RESIDENT_WARPS,
        latencies.max(),
    )


class KernelSampler:
    """Simulates some warps of each launch, and adds up the estimates by kernel."""

    def __init__(self, directory: str) -> None:
        simulator = toolchain.Simulator(directory, Path(__file__).with_name("access_counter.cpp"))
        self._count_accesses = simulator.observer.count_accesses
        self._load = cache(lambda *variant: simulator.load(transpile(*variant)))
        self._rng = np.random.default_rng(0)
        self.seconds, self.launches, self.sectors, self.longest = (Counter() for _ in range(4))

    def sample_launch(self, kernel, args) -> WarpCounts:
        run_thread, packed = (
            self._load(kernel, get_kernel_signature(args)),
            toolchain.pack_arguments(args),
        )
        n_warps = ceil_div(args[1] * count_threads_per_row(kernel), WARP_SIZE)
        warps = self._rng.choice(n_warps, min(n_warps, _SAMPLED_WARPS), replace=False)
        table = np.empty((len(warps), len(WarpCounts._fields)), np.int64)
        for warp, row in zip(warps.tolist(), table, strict=True):
            self._count_accesses(run_thread, packed, warp, n_warps, row.ctypes)
        sample, name = WarpCounts(*table.T), get_kernel_name(kernel)
        self.seconds[name] += estimate_launch_seconds(sample, n_warps)
        self.launches[name] += 1
        self.sectors[name] += n_warps * sample.requested_sectors.mean()
        self.longest[name] = max(self.longest[name], sample.requests.max())
        return sample


@contextmanager
def time_simulation():
    """Yield a list whose item adds up the seconds in the simulation. Other code is not slowed."""
    monitoring, seconds, depth, start = sys.monitoring, [0.0], 0, 0.0
    events, tool = monitoring.events, monitoring.PROFILER_ID

    def count_frame(step, may_disable, code, *_):
        nonlocal depth, start
        if not code.co_filename.startswith(_SIMULATION_DIRECTORY):
            return monitoring.DISABLE if may_disable else None
        if depth == 0:
            start = time.perf_counter()
        depth += step
        if depth == 0:
            seconds[0] += time.perf_counter() - start
        return None

    steps = dict.fromkeys([events.PY_START, events.PY_RESUME, events.PY_THROW], 1)
    steps |= dict.fromkeys([events.PY_RETURN, events.PY_YIELD, events.PY_UNWIND], -1)
    monitoring.use_tool_id(tool, "gpu_estimate")
    for event, step in steps.items():
        may_disable = event not in (events.PY_THROW, events.PY_UNWIND)
        monitoring.register_callback(tool, event, partial(count_frame, step, may_disable))
    monitoring.set_events(tool, sum(steps))
    try:
        yield seconds
    finally:
        monitoring.set_events(tool, 0)
        monitoring.free_tool_id(tool)


def estimate_fit(X, n_clusters, device_bytes):
    """Return the estimated seconds by term, the device's counters and the kernels' sampler."""
    with tempfile.TemporaryDirectory() as directory, use_fake_gpu(device_bytes) as device:
        sampler, X = KernelSampler(directory), device.put(X)

        def run_kernel(kernel, args):
            sampler.sample_launch(kernel, args)
            kernel(*args)

        with mock.patch.object(device, "run_kernel", run_kernel):
            SpectralClustering(n_clusters).fit(X)  # This also compiles the host's loops.
        device.counts.reset()
        with time_simulation() as simulated:
            start = time.perf_counter()
            SpectralClustering(n_clusters).fit(X)
            host_seconds = time.perf_counter() - start - simulated[0]
    counts = device.counts
    terms = {
        "kernels": sampler.seconds.total(),
        "memory traffic of CuPy calls": counts.bytes_accessed / _BYTES_PER_SECOND,
        "tensor core arithmetic": counts.tensor_core_flops / _FLOPS,
        "cuSOLVER": counts.decompositions * _DECOMPOSITION,
        "overhead of launches": counts.launches * _LAUNCH,
        "overhead of CuPy calls": counts.operations * _CUPY_CALL,
        "overhead of synchronizations": counts.synchronizations * _SYNCHRONIZATION,
        "work on the host, measured": host_seconds,
    }
    return terms, counts, sampler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6)
    parser.add_argument("--features", type=int, default=128, help="2 selects the moons")
    parser.add_argument("--gigabytes", type=float, default=80, help="the device's memory")
    parser.add_argument("--auto", action="store_true", help='fit with n_clusters="auto"')
    options = parser.parse_args()
    # Returning the simulated device's memory to the system would count as work on the host.
    for parameter, value in (_M_TRIM_THRESHOLD, -1), (_M_MMAP_MAX, 0):
        ctypes.CDLL(None).mallopt(parameter, value)
    is_plane = options.features == 2
    X, y = (
        generate_moons(options.rows)
        if is_plane
        else generate_curved_sheets(options.rows, options.features, 20)
    )
    n_clusters = "auto" if options.auto else int(y.max()) + 1
    terms, counts, sampler = estimate_fit(X, n_clusters, int(options.gigabytes * 1e9))
    print(f"{'kernel':<34}{'ms':>8}{'launches':>10}{'M sectors':>11}{'most requests':>15}")
    for name, seconds in sampler.seconds.most_common(15):
        row = sampler.launches[name], sampler.sectors[name] / 1e6, sampler.longest[name]
        print(f"{name:<34}{1e3 * seconds:8.1f}{row[0]:10}{row[1]:11.0f}{row[2]:15}")
    print(
        f"\n{counts.launches} launches, {counts.operations} CuPy calls, "
        f"{counts.synchronizations} synchronizations\n"
    )
    for term, seconds in [*terms.items(), ("estimate, with no overlap", sum(terms.values()))]:
        print(f"{term:<34}{1e3 * seconds:8.1f} ms")


if __name__ == "__main__":
    main()
