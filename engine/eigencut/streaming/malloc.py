"""Let a Dask worker reuse the memory of temporary arrays while it runs one of our tasks.

Dask starts workers with MALLOC_TRIM_THRESHOLD_ set. glibc then asks the system for every array
over 128 kB anew, and the page faults of a search's tiles take twice as long as their arithmetic.
"""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_USUAL_MMAP_BYTES = b"131072"
_REUSED_BYTES, _KEPT_BYTES = 2**23, 2**26  # the largest array that is reused, and all together

_lock = threading.Lock()
_tasks: set[int] = set()  # the threads that are inside


@cache
def _read_initial_thresholds() -> tuple[int, int] | None:
    """Return what glibc read at the start. A LocalCluster changes its client's os.environ later."""
    at_start = Path("/proc/self/environ")
    if platform.libc_ver()[0] != "glibc" or not at_start.exists():
        return None
    given = dict(entry.partition(b"=")[::2] for entry in at_start.read_bytes().split(b"\0"))
    mmap_bytes = given.get(b"MALLOC_MMAP_THRESHOLD_", _USUAL_MMAP_BYTES)
    trim_bytes = given.get(b"MALLOC_TRIM_THRESHOLD_", b"")
    is_set = mmap_bytes.isdigit() and trim_bytes.isdigit()
    return (int(mmap_bytes), int(trim_bytes)) if is_set else None


def _set_thresholds(mmap_bytes: int, trim_bytes: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, mmap_bytes)
    libc.mallopt(_M_TRIM_THRESHOLD, trim_bytes)


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Raise the process's thresholds, until the last task that is inside leaves."""
    if not (given := _read_initial_thresholds()):
        yield
        return
    with _lock:
        _tasks.add(threading.get_ident())
        _set_thresholds(_REUSED_BYTES, _KEPT_BYTES)
    try:
        yield
    finally:
        with _lock:
            _tasks.discard(threading.get_ident())
            if not _tasks:
                _set_thresholds(*given)
