"""The options and the output that the timing benchmarks share."""

import argparse
import os
import platform
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil

from bench.runner import GB, Limits, Result, find_fastest
from bench.tables import RESULTS_DIRECTORY, format_cell, format_markdown_table, write_json

PACKAGES = ("eigencut", "numpy", "scipy", "scikit-learn", "numba")


def make_timing_parser(name: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m bench.{name}", description=description)
    add = parser.add_argument
    add("--only", nargs="+", default=[""], help="rows whose name contains one of these")
    add("--cap", type=float, default=Limits.seconds, help="seconds allowed to one run")
    add("--memory", type=float, default=Limits.memory_bytes / GB, help="GB allowed to one run")
    add(
        "--finish-all",
        action="store_true",
        help="finish baselines that are not their family's fastest",
    )
    add(
        "--lead",
        type=float,
        default=Limits.max_time_ratio,
        help="stop baselines at this multiple of our time",
    )
    add(
        "--out",
        type=Path,
        default=RESULTS_DIRECTORY / f"{name}.json",
        help="a .md file goes beside it",
    )
    return parser


def parse_limits(args: argparse.Namespace) -> Limits:
    return Limits(
        args.cap, args.memory * GB, stop_slower=not args.finish_all, max_time_ratio=args.lead
    )


def describe_machine() -> dict:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "processor": next(models, platform.machine()),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / GB),
        "python": platform.python_version(),
    } | {package: version(package) for package in PACKAGES}


def compute_speedup(result: Result, results: list[Result], family: str) -> float | None:
    """Return how many times faster a finished run is than the fastest of a family."""
    baseline = find_fastest(results, family)
    return baseline.seconds / result.seconds if baseline and result.status == "ok" else None


def format_results(results: list[Result]) -> str:
    header = ["method", "seconds", "peak GB", "ARI", "NMI", "note"]
    rows = (
        [
            result.method,
            format_cell(result.seconds, ".3g"),
            format_cell(result.peak_bytes and result.peak_bytes / GB, ".2f"),
            format_cell(result.ari, ".3f"),
            format_cell(result.nmi, ".3f"),
            result.note,
        ]
        for result in results
    )
    return format_markdown_table(header, rows)


def save_results(path: Path, results: dict[str, list[Result]], markdown: str) -> str:
    """Write the results as JSON and the text beside it, both with the machine; return the text."""
    runs = [result for row in results.values() for result in row]
    kernels = sorted({kernel for result in runs for kernel in result.details.get("blas", [])})
    machine = describe_machine() | {"blas": ", ".join(kernels)}
    rows = {name: [asdict(result) for result in row] for name, row in results.items()}
    write_json(path, {"machine": machine, "results": rows})
    text = markdown + "\n\n" + "; ".join(f"{key}: {value}" for key, value in machine.items())
    path.with_suffix(".md").write_text(text + "\n")
    return text
