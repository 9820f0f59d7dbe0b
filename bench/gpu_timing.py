"""Time work on a GPU, which runs asynchronously."""

import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import cupy

from eigencut.kernels.backend import get_gpu, to_host


def is_real_gpu():
    return get_gpu().xp is cupy


def synchronize():
    to_host(get_gpu().xp.zeros(1))  # The copy queues behind all earlier work.


def time_calls(function, n_calls):
    """Return the seconds of each call, of which the first may compile, and the last result."""
    seconds = []
    for _ in range(n_calls):
        result = None  # Its memory is free for the next call.
        synchronize()
        start = time.perf_counter()
        result = function()
        synchronize()
        seconds.append(round(time.perf_counter() - start, 4))
    return seconds, result


@contextmanager
def profile_kernels():
    """Yield a counter that gets the device's seconds by kernel, cuBLAS product and sort at exit.

    CUDA events enclose each call, so an idle device also counts the host's time to launch.
    """
    gpu, intervals, seconds = get_gpu(), [], Counter()

    def record_time():
        return (
            cupy.cuda.get_current_stream().record(cupy.cuda.Event())
            if is_real_gpu()
            else time.perf_counter()
        )

    def instrument(method):
        def call(first, *args):
            start = record_time()
            result = method(first, *args)
            name = first.__name__ if method.__name__ == "launch" else method.__name__
            intervals.append((name, start, record_time()))
            return result

        return call

    names = "launch", "matmul_tf32", "group_by"
    with mock.patch.multiple(gpu, **{name: instrument(getattr(gpu, name)) for name in names}):
        yield seconds
    synchronize()
    for name, start, end in intervals:
        seconds[name] += (
            cupy.cuda.get_elapsed_time(start, end) / 1e3 if is_real_gpu() else end - start
        )
