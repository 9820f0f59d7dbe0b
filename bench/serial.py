"""Measure the fraction of a one-thread fit that more cores cannot speed up (Linux only).

A second thread samples the fit every millisecond, and weights each sample by the fit's CPU time
since the last. A sample is serial if the fit is outside a parallel region or holds the interpreter
lock, which costs the sampler a second voluntary context switch after that of its sleep. Other
load on the cores lengthens that wait, and so inflates the part that holds the lock.
"""

import argparse
import re
import resource
import sys
import threading
import time
from collections import Counter
from unittest import mock

from bench import datasets
from eigencut import SpectralClustering
from eigencut.kernels.backend import CPU

_N_JOBS = 16  # The fit is divided into tasks for this many threads, which then run on one.
_OUTSIDE, _LOCKED = "outside parallel regions", "holding the lock inside one"
_CALLERS = re.compile(r"eigencut\.(?!kernels\.(jit|backend|device|threads))")
_INPUTS = {
    "moons": lambda n: (datasets.generate_moons(n)[0], 2, "auto"),
    "curved": lambda n: (datasets.generate_curved_sheets(n, 128, 20)[0], 20, "auto"),
    "network": lambda n: (datasets.generate_power_law_graph(n, 20)[0], 20, "precomputed"),
}


def _count_context_switches() -> int:
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _name_caller(frame) -> str:
    while frame.f_back and not _CALLERS.match(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}.{frame.f_code.co_name}"


def sample_fit(model: SpectralClustering, X) -> Counter:
    """Return the CPU seconds by serial state and function, and the parallel ones under None."""
    samples, fit_thread, is_done, depth = Counter(), threading.get_ident(), threading.Event(), 0

    def map_in_region(function, items):
        nonlocal depth
        items = list(items)
        for item in items:
            depth += len(items) > 1
            result = function(item)
            depth -= len(items) > 1
            yield result

    def take_samples():
        clock = time.pthread_getcpuclockid(fit_thread)
        previous = time.clock_gettime(clock)
        while not is_done.is_set():
            n_switches = _count_context_switches()
            time.sleep(0.001)
            has_waited = _count_context_switches() > n_switches + 1
            state = _OUTSIDE if not depth else _LOCKED if has_waited else None
            key = state and (state, _name_caller(sys._current_frames()[fit_thread]))
            now = time.clock_gettime(clock)
            samples[key] += now - previous
            previous = now

    sampler = threading.Thread(target=take_samples)
    with mock.patch.object(CPU, "map", map_in_region):
        sampler.start()
        try:
            model.fit(X)
        finally:
            is_done.set()
            sampler.join()
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10**6)
    parser.add_argument("--only", nargs="+", default=list(_INPUTS), choices=list(_INPUTS))
    parser.add_argument("--top", type=int, default=8, help="number of functions to list")
    args = parser.parse_args()
    for name in args.only:
        X, n_clusters, affinity = _INPUTS[name](args.points)
        model = SpectralClustering(n_clusters, affinity=affinity, device="cpu", n_jobs=_N_JOBS)
        sample_fit(model, X)  # This compiles or loads the kernels.
        samples = sample_fit(model, X)
        total, parallel_seconds = samples.total(), samples.pop(None, 0)
        print(f"{name}: {1 - parallel_seconds / total:.1%} serial, of {total:.2f} CPU seconds")
        for state in _OUTSIDE, _LOCKED:
            functions = Counter({key[1]: samples[key] for key in samples if key[0] == state})
            print(f"  {functions.total() / total:.1%} {state}")
            for function, seconds in functions.most_common(args.top):
                print(f"    {seconds / total:6.1%}  {function}")


if __name__ == "__main__":
    main()
