"""Score the default clustering, beside its baselines, on every labeled set in a directory.

Each seed also shuffles the rows. Scores are kept in a JSON file: a baseline's are reused,
eigencut's are measured afresh. A failed run scores 0.
"""

import argparse
import json
import multiprocessing
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np

from bench.labeled import count_rows, load_labeled
from bench.quality_methods import METHODS, NOTES, Task, find_exact_neighbors
from bench.tables import RESULTS_DIRECTORY, format_markdown_table, write_json

LARGE_ROWS = 12_000
Key = tuple[str, str, int]  # Set, method, seed
Scores = dict[Key, dict]

_load = lru_cache(maxsize=1)(load_labeled)
_find_cached_neighbors = lru_cache(maxsize=1)(lambda data: find_exact_neighbors(data.X))


def score_run(directory: Path, name: str, method: str, seed: int) -> dict:
    original = _load(directory, name)
    order = np.random.default_rng(seed).permutation(original.X.shape[0])
    data = original.permute_rows(order)

    def find_neighbors() -> tuple[np.ndarray, np.ndarray]:
        indices, distances = _find_cached_neighbors(original)
        return np.argsort(order)[indices[order]], distances[order]

    with warnings.catch_warnings(action=None if method.startswith("eigencut") else "ignore"):
        task = Task(data.X, data.is_graph, data.n_clusters, seed, find_neighbors)
        labels = METHODS[method].cluster(task)
    return {
        "ari": data.score(labels),
        "ari_any_k": data.score(labels, any_k=True),
        "n_clusters": len(np.unique(labels[labels >= 0])),
    }


def score_runs(directory: Path, keys: Iterable[Key], timeout: float) -> Iterator[tuple[Key, dict]]:
    """Score in one worker, which keeps its compiled code and is replaced after a timeout."""
    remaining = iter(keys)
    while True:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            for key in remaining:
                try:
                    yield key, pool.apply_async(score_run, (directory, *key)).get(timeout)
                except multiprocessing.TimeoutError:
                    yield key, {"failure": f"timeout after {timeout:g} s"}
                    break
                except Exception as error:
                    yield key, {"failure": f"{type(error).__name__}: {error}"}
            else:
                return


def read_scores(path: Path) -> Scores:
    rows = json.loads(path.read_text())
    return {(row.pop("set"), row.pop("method"), row.pop("seed")): row for row in rows}


def write_scores(path: Path, scores: Scores) -> None:
    fields = ("set", "method", "seed")
    write_json(path, [dict(zip(fields, key, strict=True)) | row for key, row in scores.items()])


def group_sets(rows: dict[str, int]) -> dict[str, list[str]]:
    def list_sets(kind: str) -> list[str]:
        return sorted(name for name in rows if name.startswith(f"{kind}/"))

    suite = [name for name in list_sets("suite") if rows[name] < LARGE_ROWS]
    skin = [name for name in rows if name == "vectors/skin"]
    return {
        "suite": suite,
        "suite, 1st half": suite[::2],
        "suite, 2nd half": suite[1::2],
        "vectors but skin": [name for name in list_sets("vectors") if name not in skin],
        "text": list_sets("text"),
        "graphs": list_sets("graphs"),
        "large suite, skin": [name for name in list_sets("suite") if name not in suite] + skin,
    }


def format_mean_cell(scores_by_set: list[list[dict]], field: str) -> str:
    """Return the mean over sets of the mean over seeds, marked if runs failed or are missing."""
    measured = [runs for runs in scores_by_set if runs]
    if not measured:
        return ""
    mean = fmean(fmean(run.get(field, 0.0) for run in runs) for runs in measured)
    failed = any("failure" in run for runs in measured for run in runs)
    partial = f" ({len(measured)} sets)" if len(measured) < len(scores_by_set) else ""
    return f"{mean:.3f}{'!' if failed else ''}{partial}"


def format_report(scores: Scores, names: list[str], groups: dict[str, list[str]]) -> str:
    runs = defaultdict(list)
    for (name, method, _), score in scores.items():
        runs[name, method].append(score)
    present = [method for method in METHODS if any(runs[name, method] for name in names)]

    def format_table(
        title: str, lines: dict[str, list[str]], methods: list[str], field: str
    ) -> str:
        body = (
            [label, *(format_mean_cell([runs[name, m] for name in sets], field) for m in methods)]
            for label, sets in lines.items()
        )
        return f"## {title}\n\n{format_markdown_table(['', *methods], body)}"

    given = [method for method in present if method != "eigencut-auto"]
    finding = [method for method in present if METHODS[method].finds_k]
    chosen = {label: [name for name in sets if name in names] for label, sets in groups.items()}
    by_group = {f"{label} ({len(sets)})": sets for label, sets in chosen.items() if sets}
    parts = [
        format_table(f"Mean ARI by {unit}, {mode}", lines, methods, field)
        for unit, lines in [("set", {name: [name] for name in names}), ("group", by_group)]
        for mode, methods, field in [("true k", given, "ari"), ("k found", finding, "ari_any_k")]
        if methods
    ]
    failures = [
        f"! {method} on {name}, seed {seed}, scores 0: {score['failure'].splitlines()[0]}"
        for (name, method, seed), score in scores.items()
        if name in names and "failure" in score
    ]
    return "\n\n".join([*parts, "\n".join([NOTES, *failures])])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="directory of labeled sets")
    add("--only", nargs="+", default=[""], help="sets whose KIND/NAME contains one of these")
    add("--max-rows", type=int, default=sys.maxsize, help="leave out larger sets")
    add("--methods", nargs="*", default=METHODS, choices=METHODS, help="none: only print")
    add("--seeds", type=int, default=3)
    add("--cap", type=float, default=600, help="seconds allowed to one run")
    add("--out", type=Path, default=RESULTS_DIRECTORY / "quality.json")
    add("--reuse", type=Path, nargs="+", default=[], help="further files of scores to start from")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    rows = count_rows(args.data)
    names = [
        name
        for name in rows
        if rows[name] <= args.max_rows and any(part in name for part in args.only)
    ]
    if not names:
        sys.exit(f"None of the {len(rows)} sets in {args.data} is chosen: check --data and --only.")
    files = [*args.reuse, args.out] if args.out.exists() else args.reuse
    scores = {key: score for path in files for key, score in read_scores(path).items()}
    pending = [
        (name, method, seed)
        for name, method, seed in product(
            sorted(names, key=rows.get), args.methods, range(args.seeds)
        )
        if METHODS[method].takes_graphs or not name.startswith("graphs/")
        if method.startswith("eigencut") or "ari" not in scores.get((name, method, seed), {})
    ]
    for key, score in score_runs(args.data, pending, args.cap):
        scores[key] = score
        write_scores(args.out, scores)
        print(*key, score.get("failure") or f"{score['ari']:.3f}", file=sys.stderr)
    shown = {key: score for key, score in scores.items() if key[2] < args.seeds}
    print(format_report(shown, names, group_sets(rows)))


if __name__ == "__main__":
    main()
