"""numba's disk cache follows the callees and constants of a kernel, in any file."""

import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from eigencut.kernels import jit

CALLEE = """
from eigencut.kernels.jit import inlined

OFFSET = {offset}
UNUSED = {unused}

@inlined
def scale(value):
    return value * {factor}
"""
CALLER = """
import cached_callee
from cached_callee import scale
from eigencut.kernels.jit import compiled

@compiled
def evaluate(value):
    return scale(value) + cached_callee.OFFSET
"""


@pytest.fixture
def run_version(tmp_path, monkeypatch):
    """Return a function that rewrites the callee's file, imports both again and calls once."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "cached_caller.py").write_text(CALLER)

    def run(factor=2, offset=1, unused=0):
        source = CALLEE.format(factor=factor, offset=offset, unused=unused)
        (tmp_path / "cached_callee.py").write_text(source)
        importlib.invalidate_caches()
        try:
            kernel = importlib.import_module("cached_caller").evaluate
            return kernel(10), bool(kernel.stats.cache_hits)
        finally:
            del sys.modules["cached_caller"], sys.modules["cached_callee"]

    return run


def test_kernel_is_recompiled_only_if_a_callee_or_constant_changes(run_version):
    assert run_version() == (21, False)
    assert run_version() == (21, True)
    assert run_version(unused=5) == (21, True)
    assert run_version(factor=3) == (31, False)
    assert run_version(factor=3, offset=7) == (37, False)


def test_threads_that_first_call_a_kernel_together_share_one_dispatcher(monkeypatch):
    n_threads = 16
    barrier, make_dispatcher = threading.Barrier(n_threads), jit._make_dispatcher
    jit._start_numba()

    def make_after_barrier(*args, **options):
        barrier.wait(timeout=30)
        return make_dispatcher(*args, **options)

    def add_one(value):
        return value + 1

    name, kernel = add_one.__qualname__, jit.compiled(add_one)
    monkeypatch.setattr(jit, "_make_dispatcher", make_after_barrier)
    with ThreadPoolExecutor(n_threads) as pool:
        dispatchers = set(pool.map(lambda _: kernel._dispatcher, range(n_threads)))
    assert len(dispatchers) == 1
    assert add_one.__qualname__ == f"{name}_{kernel._fingerprint}"  # It names the cache file.
