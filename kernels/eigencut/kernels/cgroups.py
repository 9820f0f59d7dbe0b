"""Read the memory limits of Linux control groups, which Slurm, systemd and containers set."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By controller name, which is empty in cgroup v2: the limit's file, and the entry of memory.stat
# that cannot be reclaimed.
_MEMORY_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def iterate_cgroup_free_bytes(root: Path = Path("/")) -> Iterator[int]:
    """Yield the bytes left under each limit on this process's cgroup or on an ancestor of it."""
    for controller, group in _read_memory_groups(root):
        limit_file, usage_key = _MEMORY_FILES[controller]
        # A container may mount its own group as the root, where the full path does not exist.
        for ancestor in (group, *group.parents):
            directory = root / "sys/fs/cgroup" / controller / ancestor
            with suppress(OSError, ValueError, KeyError):  # No limit reads as "max" or no file.
                usage = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield max(int((directory / limit_file).read_text()) - int(usage[usage_key]), 0)


def _read_memory_groups(root: Path) -> Iterator[tuple[str, PurePosixPath]]:
    with suppress(OSError):  # Other systems have no such file.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            for controller in _MEMORY_FILES.keys() & controllers.split(","):
                yield controller, PurePosixPath(path.lstrip("/"))
