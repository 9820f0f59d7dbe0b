"""Thread and memory limits that the environment sets are respected."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

from eigencut.kernels import device, threads
from eigencut.kernels.cgroups import iterate_cgroup_free_bytes
from eigencut.kernels.threads import get_thread_count, use_threads


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(threads, "count_usable_cores", lambda: 8)
    with threadpool_limits(8):
        yield


@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpool_limits_set_the_default_thread_count(eight_cores, user_api):
    assert get_thread_count() == 8
    with threadpool_limits(3, user_api):
        with use_threads():
            assert get_thread_count() == 3
        with use_threads(5):
            assert get_thread_count() == 5
        with use_threads(-1):
            assert get_thread_count() == 8


def test_one_call_does_not_limit_a_concurrent_call(eight_cores):
    def count_threads():
        with threadpool_limits(8, "openmp"), use_threads():  # Each thread has its OpenMP limit.
            return get_thread_count()

    with use_threads(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(count_threads).result() == 8


def test_omp_num_threads_sets_the_default_thread_count():
    program = (
        "from eigencut.kernels import threads; threads.count_usable_cores = lambda: 8; "
        "import numpy; print(threads.get_thread_count())"
    )
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=environment | {"OMP_NUM_THREADS": "1"}
    )
    assert int(output) == 1


V2_JOB, V1_JOB = "sys/fs/cgroup/slurm/job_7", "sys/fs/cgroup/memory/slurm/job_7"
CGROUP_TREES = {
    "v2, limit on an ancestor": {
        "proc/self/cgroup": "0::/slurm/job_7/task_0\n",
        f"{V2_JOB}/memory.max": "1000\n",
        f"{V2_JOB}/memory.stat": "anon 300\nfile 600\n",
        f"{V2_JOB}/task_0/memory.max": "max\n",
        f"{V2_JOB}/task_0/memory.stat": "anon 100\n",
    },
    "v1": {
        "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/slurm/job_7\n0::/\n",
        f"{V1_JOB}/memory.limit_in_bytes": "1000\n",
        f"{V1_JOB}/memory.stat": "total_rss 300\n",
    },
    "container without a cgroup namespace": {
        "proc/self/cgroup": "0::/docker/abc\n",
        "sys/fs/cgroup/memory.max": "1000\n",
        "sys/fs/cgroup/memory.stat": "anon 300\n",
    },
}


@pytest.mark.parametrize("name", CGROUP_TREES)
def test_free_memory_is_within_the_limit_of_the_cgroup(name, tmp_path, monkeypatch):
    assert not list(iterate_cgroup_free_bytes(tmp_path))
    for path, text in CGROUP_TREES[name].items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    free_bytes = iterate_cgroup_free_bytes(tmp_path)
    monkeypatch.setattr(device, "iterate_cgroup_free_bytes", lambda: free_bytes)
    assert device.CPU.get_free_bytes() == 700
