import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_example(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    plt.switch_backend("agg")
    yield run_example
    plt.close("all")


def parse_numbers_after(pattern, output):
    return [float(number) for number in re.findall(rf"{pattern} (-?[\d.]*\d)", output)]


@pytest.mark.parametrize("command", ["quickstart --points 20000", "communities"])
def test_the_true_groups_are_found(run, command):
    (ari,) = parse_numbers_after("ARI with .*:", run(*command.split()))
    assert ari > 0.95


def test_labels_are_written_back_to_parquet():
    # Worker processes import the main module, so the script runs as a process of its own.
    command = [sys.executable, EXAMPLES / "parquet_embeddings.py", "--rows", "8000"]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert parse_numbers_after("ARI with .*:", output)[0] > 0.95


def test_topics_are_found_on_both_levels(run):
    assert min(parse_numbers_after("ARI with .*:", run("topics"))) > 0.95


def test_known_labels_improve_the_digits_and_leave_room_for_another(run):
    output = run("known_labels")
    plain, guided = parse_numbers_after("ARI with .*:", output)
    assert guided > max(plain, 0.9)
    assert parse_numbers_after("sixes:", output)[0] > 0.9


def test_shapes_are_found_where_kmeans_fails(run, tmp_path):
    output = run("shapes", "--save", tmp_path / "shapes.png")
    assert min(parse_numbers_after("eigencut", output)) >= 0.99
    assert max(parse_numbers_after("k-means", output)) < 0.5
    assert plt.imread(tmp_path / "shapes.png").std() > 0


def test_segments_follow_the_colors_of_the_photograph(run, tmp_path):
    output = run("segmentation", "--pixels", 20_000, "--save", tmp_path / "segments.png")
    assert parse_numbers_after("explain", output)[0] > 60
    assert parse_numbers_after("regions:", output)[0] <= 12


def test_the_embedding_beats_the_pixels_when_labels_are_few(run):
    from_pixels, from_embedding = parse_numbers_after("accuracy .*:", run("features"))
    assert from_embedding > from_pixels + 0.03
