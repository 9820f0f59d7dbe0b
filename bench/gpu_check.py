"""Compare a GPU with the CPU, time and profile it, and write one JSON file.

It runs from a bare checkout with CuPy, numba and scikit-learn. Tasks run in other processes,
since a fault in one kernel invalidates the CUDA context, and a hung one cannot be stopped.
"""

import argparse
import importlib.util
import json
import multiprocessing
import os
import sys
import threading
import time
import traceback
from collections import Counter, deque
from pathlib import Path

ROOT = Path(__file__).parent.parent
_TIMEOUT, _QUICK_TIMEOUT = 465, 170  # Starting and stopping take a few seconds more.
_QUICK_PATTERN = "compare_kernel|labels, (of many|in many)|time_fit|profile_fit"
_COMPARISON_FRACTION = 0.5  # of the timeout, so that slow compilers leave time for the timings
_TASK_FRACTION = 0.4
_MAX_WORKERS = 8  # Comparisons mostly wait for compilers, so they run in parallel.


def import_checkout():
    """Import the package from its two source directories, installed or not."""
    sys.path.insert(0, str(ROOT / "engine"))
    import eigencut

    eigencut.__path__.append(str(ROOT / "kernels" / "eigencut"))
    from eigencut.kernels.backend import CPU

    if not importlib.util.find_spec("psutil"):  # Neither CuPy nor scikit-learn brings it.
        CPU.get_free_bytes = lambda: os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _serve_tasks(pipe, on_fake_gpu):
    """Answer each task with its outcome, and with whether this process can take another."""
    tasks = None
    while True:
        name, *arguments = pipe.recv()
        try:
            if tasks is None:
                import_checkout()
                tasks = importlib.import_module("bench.gpu_tasks")
            result = tasks.run_task(name, arguments, on_fake_gpu)
            pipe.send(({"status": "ok", "result": result}, True))
        except Exception as error:
            outcome = {"status": "failed", "error": traceback.format_exc(-8)[-4000:]}
            if name == "time_baseline" and isinstance(error, ModuleNotFoundError):
                outcome = {"status": "absent", "error": str(error)}
            pipe.send((outcome, tasks is not None and tasks.is_device_usable()))


class Worker:
    """A process that runs tasks. It is replaced once it hangs, dies or loses the device."""

    def __init__(self, on_fake_gpu, serve=_serve_tasks):
        self._on_fake_gpu, self._serve, self._process = on_fake_gpu, serve, None

    def run(self, task, timeout):
        if timeout <= 0:
            return {"status": "skipped", "error": "No time was left."}
        if self._process is None:
            self._start()
        start, is_reusable = time.monotonic(), False
        outcome = {"status": "failed", "error": f"It was stopped after {timeout:.0f} s."}
        try:
            self._pipe.send(task)
            if self._pipe.poll(timeout):
                outcome, is_reusable = self._pipe.recv()
        except (EOFError, OSError):
            outcome["error"] = "The process died."
        if not is_reusable:
            self.stop()
        return outcome | {"wall_seconds": round(time.monotonic() - start, 2)}

    def _start(self):
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork.
        self._pipe, child_pipe = context.Pipe()
        arguments = child_pipe, self._on_fake_gpu
        self._process = context.Process(target=self._serve, args=arguments, daemon=True)
        self._process.start()
        child_pipe.close()

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.join(2)
            self._process = None


class OutcomeLog:
    """The outcomes so far, printed and saved after each one."""

    def __init__(self, path):
        self.outcomes, self._path, self._lock = [], path, threading.Lock()
        path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, task, outcome):
        with self._lock:
            self.outcomes.append({"task": task[0], "of": list(task[1:]), **outcome})
            self._path.write_text(json.dumps(self.outcomes, indent=1))
            print(f"{outcome['status']:<8}", *task, outcome.get("error", ""), flush=True)
            if not task[0].startswith("compare"):
                for name, value in outcome.get("result", {}).items():
                    print(f"{'':<10}{name}: {value}", flush=True)


def _run_tasks(tasks, workers, log, deadline, task_timeout):
    queue = deque(tasks)

    def drain_queue(worker):
        while True:
            try:
                task = queue.popleft()
            except IndexError:
                return
            log.add(task, worker.run(task, min(task_timeout, deadline - time.monotonic())))

    threads = [threading.Thread(target=drain_queue, args=(w,), daemon=True) for w in workers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def _parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--data", help="a data directory, to time MNIST")
    parser.add_argument("--quick", action="store_true", help="kernels and fits, in three minutes")
    parser.add_argument("--sizes", type=int, nargs="+", help="row counts; by default 1M and 10M")
    parser.add_argument("--seconds", type=float, help="the timeout for everything")
    parser.add_argument("--only", help="a regular expression for the tasks to run")
    parser.add_argument("--fake-gpu", action="store_true", help="use the tests' fake GPU")
    parser.set_defaults(sizes=[10**6, 10**7], seconds=_TIMEOUT, only="")
    if parser.parse_args(argv).quick:
        parser.set_defaults(sizes=[10**6], seconds=_QUICK_TIMEOUT, only=_QUICK_PATTERN)
    return parser.parse_args(argv)


def main(argv=None):
    """Return 0 if every task was done, apart from baselines that are not installed."""
    options, start = _parse_arguments(argv), time.monotonic()
    log, task_timeout = OutcomeLog(options.out), _TASK_FRACTION * options.seconds
    n_workers = min(max((os.cpu_count() or 1) // 2, 1), _MAX_WORKERS)
    first, *others = workers = [Worker(options.fake_gpu) for _ in range(n_workers)]
    machine = first.run(("describe_machine",), task_timeout)
    log.add(("describe_machine",), machine)
    if machine["status"] == "ok":
        listed = first.run(("list_tasks", options.only, options.sizes, options.data), task_timeout)
        log.add(("list_tasks",), {key: listed[key] for key in listed if key != "result"})
        comparisons, timings = listed.get("result", ([], []))
        deadline = start + _COMPARISON_FRACTION * options.seconds
        _run_tasks(comparisons, workers, log, deadline, task_timeout)
        for worker in others:
            worker.stop()
        _run_tasks(timings, [first], log, start + options.seconds, task_timeout)
    first.stop()
    counts = Counter(outcome["status"] for outcome in log.outcomes)
    print(f"{dict(counts)} in {time.monotonic() - start:.0f} s: see {options.out}")
    return int(not counts.keys() <= {"ok", "absent"})


if __name__ == "__main__":
    sys.exit(main())
