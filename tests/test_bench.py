import os
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from bench import datasets, fastest, matrix, quality
from bench.job import REPEAT_SECONDS, BenchmarkedMethod, StageTimer
from bench.labeled import count_rows, load_labeled
from bench.matrix_rows import ROWS
from bench.other_methods import time_without_compiling
from bench.report import compute_speedup
from bench.runner import Limits, Result, compare_methods

MB = 2**20
SIGNS = datasets.Dataset("signs", 4, 2, lambda n: (np.array([[1], [1], [-1], [-1]]), TRUTH))
TRUTH = np.array([0, 0, 1, -1])


def cluster_by_sign(problem, timer, timed=0.0, untimed=0.0, megabytes=0):
    time.sleep(untimed)
    with timer:
        np.ones(megabytes * MB, np.uint8)
        time.sleep(timed)
    return (problem.X[:, 0] > 0).astype(int)


def report_seconds(problem, timer, seconds):
    with timer:
        timer.seconds += seconds


def raise_error(problem, timer):
    raise ValueError("job failed")


def exit_process(problem, timer):
    os._exit(3)


def block_until_timeout(problem, timer):
    if problem.n_clusters == 99:  # The warm-up asks for fewer.
        with timer:
            time.sleep(600)


def test_failures_are_recorded_and_later_methods_still_run():
    results = compare_methods(
        SIGNS,
        [BenchmarkedMethod(f.__name__, f) for f in (raise_error, exit_process, cluster_by_sign)],
        Limits(),
    )
    assert [result.status for result in results] == ["error", "error", "ok"]
    assert results[0].note == "ValueError: job failed"
    assert "exit code 3" in results[1].note
    assert results[2].ari == results[2].nmi == 1  # The unlabeled row is not scored.


def test_a_timed_out_run_counts_as_the_timeout():
    baseline = BenchmarkedMethod("baseline", block_until_timeout, "baseline")
    results = compare_methods(replace(SIGNS, n_clusters=99), [baseline], Limits(seconds=0.2))
    assert (results[0].status, results[0].seconds) == ("timeout", 0.2)
    assert compute_speedup(
        Result("eigencut", "", "ok", 0.05), results, "baseline"
    ) == pytest.approx(4)


def test_untimed_work_has_a_separate_timeout():
    slow_setup = [BenchmarkedMethod("slow setup", partial(cluster_by_sign, untimed=0.6))]
    assert compare_methods(SIGNS, slow_setup, Limits(seconds=0.5))[0].status == "ok"
    assert "untimed" in compare_methods(SIGNS, slow_setup, Limits(untimed_seconds=0.2))[0].note


@pytest.mark.parametrize(("stop_slower", "slow_status"), [(True, "slower"), (False, "ok")])
def test_slower_methods_are_stopped_only_within_a_family(stop_slower, slow_status):
    cases = [("fast", 2, "a"), ("slow", 3, "a"), ("other family", 4, "b")]
    methods = [
        BenchmarkedMethod(name, partial(report_seconds, seconds=s), family)
        for name, s, family in cases
    ]
    results = compare_methods(SIGNS, methods, Limits(stop_slower=stop_slower))
    assert [result.status for result in results] == ["ok", slow_status, "ok"]
    assert results[1].note == ("slower than fast" if stop_slower else "")


def test_peak_memory_counts_x_and_the_job_but_not_the_generator():
    def generate_with_temporary(n):
        np.ones(500 * MB, np.uint8)
        return np.ones((n, 1024), np.uint8), None

    # The sizes are well above the libraries' pages, which the system may drop at any time.
    methods = [
        BenchmarkedMethod(f"{mb} MB", partial(cluster_by_sign, megabytes=mb)) for mb in (0, 200)
    ]
    idle, busy = compare_methods(
        replace(SIGNS, generate=generate_with_temporary), methods, Limits()
    )
    large = replace(SIGNS, n_points=200 * 1024, generate=generate_with_temporary)
    (loaded,) = compare_methods(large, methods[:1], Limits())
    assert idle.peak_bytes < 500 * MB
    assert busy.peak_bytes - idle.peak_bytes == pytest.approx(200 * MB, rel=0.2)
    assert loaded.peak_bytes - idle.peak_bytes == pytest.approx(200 * MB, rel=0.2)
    capped = compare_methods(SIGNS, methods, Limits(memory_bytes=idle.peak_bytes + 100 * MB))
    assert [result.status for result in capped] == ["ok", "memory"]


@pytest.mark.parametrize("n_features", [2, 40])
def test_the_expert_search_reaches_its_recall(n_features):
    pytest.importorskip("pykdtree")
    from bench.expert_search import find_expert_neighbors

    X, _ = datasets.generate_blobs(1000, n_features, 5)
    actual = find_expert_neighbors(X, StageTimer())
    true = NearestNeighbors(n_neighbors=10).fit(X).kneighbors(return_distance=False)
    assert (true[:, :, None] == actual[:, None, :]).any(axis=2).mean() >= 0.9


@pytest.mark.parametrize(
    "generator", [datasets.generate_power_law_graph, datasets.generate_small_components]
)
def test_generated_graphs_are_simple_and_follow_their_labels(generator):
    graph, y = generator(2000, k=4)
    rows, columns = graph.nonzero()
    assert (graph != graph.T).nnz == 0
    assert not graph.diagonal().any()
    assert np.mean(y[rows] == y[columns]) > 0.75


def test_matrix_rows_have_distinct_names():
    assert len({row.data.name for row in ROWS}) == len(ROWS)


def test_the_matrix_sorts_by_failure_then_by_speedup():
    def make_result(name, ari, baseline_seconds):
        row = replace(ROWS[0], data=replace(SIGNS, name=name, n_points=20_000), ari_floor=0.9)
        baseline = Result("baseline", "sklearn", "ok", baseline_seconds, ari=0.5)
        return row, [Result("eigencut", "", "ok", 1.0, ari=ari), baseline]

    rows = [("best", 1, 9), ("good", 1, 4), ("slow", 1, 2), ("wrong", 0.8, 50)]
    lines = matrix.format_table([make_result(*row) for row in rows]).splitlines()[2:]
    cells = [[text.strip() for text in line.split("|")] for line in lines]
    assert [(line[1], line[-2]) for line in cells] == [
        ("wrong", "ARI under 0.9"),
        ("slow", "under 3x sklearn"),
        ("good", ""),
        ("best", ""),
    ]


@pytest.fixture
def directory(tmp_path):
    for kind in ("suite", "graphs"):
        (tmp_path / kind).mkdir()
    np.savez(
        tmp_path / "suite/toy.npz",
        X=np.array([[0], [1], [10], [11], [100], [101]], np.uint8),
        y0=[1, 1, 2, 2, 2, 2],
        y1=[1, 0, 1, 1, 2, 2],
        y2=[1, 1, 2, 2, 3, 3],
    )
    pairs = sparse.csr_array(np.kron(np.eye(3), [[0, 1], [1, 0]]).astype(np.uint8))
    parts = {name: getattr(pairs, name) for name in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "graphs/pairs.npz", y=[0, 0, 1, 1, -1, -1], **parts)
    return tmp_path


def test_the_score_is_the_best_over_references_with_k_classes_and_ignores_noise(directory):
    toy = load_labeled(directory, "suite/toy")
    assert toy.n_clusters == 2
    assert toy.score(np.array([0, 1, 0, 0, 1, 1])) == 1
    assert toy.score(np.array([0, 0, 1, 1, 2, 2])) == pytest.approx(6 / 11)  # Against y1
    assert toy.score(np.array([0, 0, 1, 1, 2, 2]), any_k=True) == 1


def test_a_reordered_graph_keeps_its_edges_within_its_labels(directory):
    graph = load_labeled(directory, "graphs/pairs").permute_rows(np.array([4, 0, 2, 5, 3, 1]))
    rows, columns = graph.X.nonzero()
    assert graph.n_clusters == 2
    np.testing.assert_array_equal(graph.references[0][rows], graph.references[0][columns])


def test_a_failed_quality_run_scores_zero_and_is_named(directory):
    keys = [("suite/toy", "sklearn", 0), ("suite/toy", "kmeans", 0)]  # Too few rows for a graph
    quality.write_scores(
        directory / "scores.json", dict(quality.score_runs(directory, keys, timeout=60))
    )
    scores = quality.read_scores(directory / "scores.json")
    text = quality.format_report(scores, ["suite/toy"], quality.group_sets(count_rows(directory)))
    assert "| suite/toy | 0.000!  | 1.000  |" in text
    assert "! sklearn on suite/toy, seed 0, scores 0: ValueError" in text


def test_the_suite_splits_into_alternate_halves_of_its_small_sets():
    rows = {"suite/d": 9, "suite/a": 9, "suite/b": 12_000, "suite/c": 9, "vectors/skin": 9}
    groups = quality.group_sets(rows)
    assert groups["suite, 1st half"] == ["suite/a", "suite/d"]
    assert groups["suite, 2nd half"] == ["suite/c"]
    assert groups["large suite, skin"] == ["suite/b", "vectors/skin"]
    assert groups["vectors but skin"] == []


def compile_once(problem, timer, cache):
    import numba

    if problem.n_clusters == 99:
        with timer:
            timer.seconds += 0 if cache.exists() else numba.njit(lambda: 100.0)()
            time.sleep(REPEAT_SECONDS)
        cache.touch()


def test_a_run_that_compiled_is_timed_again_in_a_new_process(tmp_path):
    method = BenchmarkedMethod(
        "jit", partial(compile_once, cache=tmp_path / "cache"), compiles=True
    )
    (result,) = compare_methods(replace(SIGNS, n_clusters=99), [method], Limits())
    assert result.seconds < 100
    assert result.note == ""


def hold_compiler_lock(problem, seconds):
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock, global_compiler_lock:
        time.sleep(seconds)


def test_compiling_neither_counts_nor_causes_a_timeout():
    timer, states = StageTimer(), []
    timer.send_state = states.append
    time_without_compiling(partial(hold_compiler_lock, seconds=0.5), None, timer)
    assert [state.running for state in states] == [True, False, True, False]
    assert timer.seconds < 0.5


def test_a_stopped_baseline_is_printed_as_a_lower_bound():
    results = [
        Result("eigencut", "", "ok", 0.3, ari=1.0),
        Result("EVoC", "EVoC", "timeout", 1.1),
        Result("Leiden", "Leiden", "ok", 0.6, ari=0.5),
        Result("expert", "expert", "error"),
    ]
    cells = [fastest.format_baseline(results, family) for family in fastest.FAMILIES]
    assert cells == ["> 3.6×", "", "2.0×, 0.500", "failed"]
