"""Record the kernel launches of a workload, so that each can be repeated elsewhere."""

import importlib
import inspect
import pkgutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
from numba.extending import is_jitted
from numpy.lib.array_utils import byte_bounds

import eigencut.kernels
from eigencut.kernels.threads import use_threads
from tests.gpu.fake_gpu import use_fake_gpu
from tests.gpu.transpiler import get_kernel_signature

_MAX_ULPS = 256  # How far reordered sums may drift, in units of the largest entry's last place.
_SAMPLED = {4**power for power in range(10)}


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: Any
    before: list  # the arguments, from `lo` and `hi` on
    after: list  # the same, as numba left them

    def repeat_on(self, device):
        """Return the arguments after a run on `device`."""
        lo, hi, *args = copy_arguments(self.before)
        device_arrays = {id(arg): device.put(arg) for arg in args if np.ndim(arg)}
        args = tuple(device_arrays.get(id(arg), arg) for arg in args)
        device.launch(self.kernel, hi, args, 1)
        return [lo, hi, *(arg if np.isscalar(arg) else device.to_host(arg) for arg in args)]


def find_kernels():
    """Return every kernel of the package by name: the compiled functions of `(lo, hi, ...)`."""
    actual = {}
    for module in pkgutil.walk_packages(eigencut.kernels.__path__, "eigencut.kernels."):
        for _, function in inspect.getmembers(importlib.import_module(module.name), is_jitted):
            if list(inspect.signature(function.py_func).parameters)[:2] == ["lo", "hi"]:
                actual[get_kernel_name(function)] = function
    return actual


def get_kernel_name(kernel):
    return f"{kernel.__module__.rpartition('.')[2]}.{kernel.__name__}"


@cache
def record_launches(workload):
    """Run `workload(device)` on the fake GPU and return a sample of its launches.

    The sample holds the 1st, 4th, 16th... launch of each kernel at each signature.
    """
    launches, n_seen = [], defaultdict(int)

    def run_kernel(kernel, args):
        key = kernel, get_kernel_signature(args)
        n_seen[key] += 1
        before = copy_arguments(args) if n_seen[key] in _SAMPLED else None
        kernel(*args)
        if before:
            launches.append(Launch(kernel, before, copy_arguments(args)))

    with use_fake_gpu() as device, use_threads():
        with mock.patch.object(device, "run_kernel", run_kernel):
            workload(device)
        return launches


def group_launches_by_kernel(steps):
    """Return the distinct launches of each kernel. Many steps begin with the same graph."""
    by_kernel, seen_keys = defaultdict(list), set()
    for step in steps:
        with suppress(Exception):  # A broken step fails its own test, and not every kernel's.
            for launch in record_launches(step):
                arrays = map(np.asarray, launch.before)
                key = launch.kernel, *((a.dtype, a.shape, a.strides, a.tobytes()) for a in arrays)
                if key not in seen_keys:
                    seen_keys.add(key)
                    by_kernel[launch.kernel].append(launch)
    return by_kernel


def copy_arguments(args):
    """Copy the arrays among `args`, keeping their strides and the memory that they share."""
    arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray) and arg.size}
    overlapping, end = [], 0
    for array in sorted(arrays.values(), key=byte_bounds):
        low, high = byte_bounds(array)
        if low >= end:
            overlapping.append([])
        overlapping[-1].append(array)
        end = max(end, high)
    copies = {}
    for group in overlapping:
        start = byte_bounds(group[0])[0]
        buffer = np.zeros(max(byte_bounds(array)[1] for array in group) - start, np.uint8)
        for array in group:
            offset = array.ctypes.data - start
            copies[id(array)] = np.ndarray(array.shape, array.dtype, buffer, offset, array.strides)
            copies[id(array)][...] = array
    return [copies.get(id(arg), arg) for arg in args]


def assert_same_result(launch, args, *, exact):
    names = launch.kernel.py_func.__code__.co_varnames
    for name, actual, expected in zip(names, args, launch.after, strict=False):
        actual, expected = np.asarray(actual), np.asarray(expected)
        message = f"`{name}` of {get_kernel_name(launch.kernel)} differs from numba's."
        if exact or expected.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected, message)
        else:
            scale = np.abs(expected).max(initial=0, where=np.isfinite(expected))
            margin = _MAX_ULPS * np.finfo(expected.dtype).eps * scale
            np.testing.assert_allclose(actual, expected, 0, margin, err_msg=message)
