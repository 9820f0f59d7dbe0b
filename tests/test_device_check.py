"""`python -m bench.gpu_check` runs from a bare checkout, and goes on after any failure."""

import json
import os
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from bench.gpu_check import Worker

ROOT = Path(__file__).parent.parent
ABSENT = ["faiss", "psutil", "tqdm", "matplotlib", "dask", "pandas", "networkx", "pytest", "torch"]
# None in sys.modules would be shorter, but scikit-learn 1.6 takes that for pandas.
HIDE_ABSENT = f"""
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *args: None if name in {ABSENT} else find(name, *args)
"""


def run_bare(directory, *arguments):
    """Run the command where eigencut is not installed and the packages `ABSENT` do not import."""
    pytest.importorskip("cupy", reason="The command needs CuPy: install it.")
    (directory / "sitecustomize.py").write_text(HIDE_ABSENT)
    # A directory on PYTHONPATH is searched, but the hooks of its editable installs do not run.
    paths = [str(directory), sysconfig.get_path("purelib")]
    command = [sys._base_executable, "-s", "-m", "bench.gpu_check", "--out", directory / "out.json"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([*command, *arguments], cwd=ROOT, env=environment, check=False)
    return done.returncode, json.loads((directory / "out.json").read_text())


def test_it_runs_to_its_end_on_the_fake_gpu(tmp_path):
    # test_kernels and test_device_features run all the comparisons.
    only = (
        r"kdtree\._search|feature graph|(fit|eigenvectors|lanczos) \w+ 1500$|moons 1500 (1$|flash)"
    )
    code, outcomes = run_bare(tmp_path, "--fake-gpu", "--sizes", "1500", "--only", only)
    assert [each["task"] for each in outcomes if each["status"] != "ok"] == ["time_baseline"]
    assert code == 0
    results = {(each["task"], *each["of"]): each.get("result") for each in outcomes}
    assert results["compare_kernel", "kdtree._search_tree"]["launches"] > 0
    assert ("compare_feature", "graph") in results
    assert results["time_fit", "moons", 1500]["k given"]["ari"] > 0.9
    assert results["time_cpu_fit", "moons", 1500, 1]["k given"]["ari"] > 0.9
    for name in "moons", "sheets":
        profile = results["profile_fit", name, 1500]
        assert {"neighbours", "graph", "hierarchy", "labels"} <= profile["host ms"].keys()
        assert {"_hash_rows", "group_by"} <= profile["device ms"].keys()
        for table in profile.values():
            assert list(table.values()) == sorted(table.values(), reverse=True)
        ours, theirs = (
            results[task, name, 1500]["eigenvalues"]
            for task in ("time_eigenvectors", "time_cupyx_lanczos")
        )
        # Lanczos can miss copies of a repeated value, and then returns later values instead.
        assert any(ours[-1] == pytest.approx(value, rel=1e-3) for value in theirs)
        shared = [value for value in theirs if value < 1.001 * ours[-1]]
        assert len(shared) >= 3
        for value in shared:
            assert any(own == pytest.approx(value, rel=1e-3, abs=1e-6) for own in ours)


def test_without_a_gpu_it_says_so_and_ends(tmp_path):
    code, (outcome,) = run_bare(tmp_path)
    assert code == 1
    assert "GPU is not available" in outcome["error"]


def misbehave(pipe, _):
    while True:
        (task,) = pipe.recv()
        if task == "die":
            os._exit(1)
        time.sleep(600 * (task == "hang"))
        pipe.send(({"status": "ok", "result": os.getpid()}, task != "lose the device"))


@pytest.mark.parametrize(
    ("task", "seconds", "error"),
    [("die", 60, "died"), ("hang", 0.1, "stopped"), ("lose the device", 60, "")],
)
def test_a_spoiled_worker_is_replaced(task, seconds, error):
    worker = Worker(False, misbehave)
    before = worker.run(("work",), 60)["result"]
    assert worker.run(("work",), 60)["result"] == before
    assert error in worker.run((task,), seconds).get("error", "")
    assert worker.run(("work",), 60)["result"] != before
    assert worker.run(("work",), 0)["status"] == "skipped"
    worker.stop()
