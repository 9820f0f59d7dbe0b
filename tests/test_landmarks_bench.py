from sklearn.metrics import adjusted_rand_score

from bench import baselines, methods
from bench.datasets import generate_blobs
from bench.job import Problem, StageTimer


def test_kernel_kmeans_finds_blobs():
    X, y = generate_blobs(300, 50, 3)
    assert adjusted_rand_score(y, baselines.run_kernel_kmeans(Problem(X, 3), StageTimer())) == 1


def test_a_failure_is_a_row_and_results_accumulate(tmp_path):
    out = tmp_path / "methods.json"
    common = ["--only", "blobs", "--sizes", "300", "600", "--out", str(out), "--resume"]
    methods.main([*common, "--methods", "kernel k-means", "--memory", "0.001"])
    methods.main([*common, "--sizes", "300", "--methods", "k-means"])
    results = methods.load_results(out)
    assert [result.status for result in results["blobs", 300]] == ["memory", "ok"]
    assert [result.status for result in results["blobs", 600]] == ["skipped"]
    assert "failed on fewer points" in out.with_suffix(".md").read_text()
    assert len(list(tmp_path.glob("methods-*.png"))) == 3
