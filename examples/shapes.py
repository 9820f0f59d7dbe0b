"""Shapes on which k-means fails, even given k: python examples/shapes.py [--save FILE]"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import eigencut

COLORS = np.array(["#2a78c2", "#f28e2b", "#2fa36b", "#d6455d", "#8e6bc8"])
rng = np.random.default_rng(0)


def generate_polar_points(radii, angles, noise):
    points = np.column_stack([radii * np.cos(angles), radii * np.sin(angles)])
    return points + rng.normal(0, noise, points.shape)


def generate_arc(radius, n_points, noise, start=0.0, stop=2 * np.pi):
    return generate_polar_points(radius, rng.uniform(start, stop, n_points), noise)


def generate_spiral_arm(turn):
    along = np.sqrt(rng.uniform(0.03, 1, 2000))
    return generate_polar_points(along, 2.2 * np.pi * along + turn, 0.018)


def generate_blob(center, spread, n_points):
    return rng.normal(center, spread, (n_points, 2))


def stack_with_labels(*groups):
    return np.vstack(groups), np.repeat(range(len(groups)), [len(group) for group in groups])


SHAPES = [
    make_moons(5000, noise=0.07, random_state=0),
    stack_with_labels(
        generate_arc(3, 3000, 0.1), generate_arc(1.9, 2000, 0.1), generate_arc(0.8, 1000, 0.1)
    ),
    stack_with_labels(*(generate_spiral_arm(turn * 2 * np.pi / 3) for turn in range(3))),
    stack_with_labels(
        *(generate_blob((0, y), (1.3, 0.08), 1400) @ [[0.8, 0.6], [-0.6, 0.8]] for y in range(4))
    ),
    stack_with_labels(
        generate_arc(3, 3000, 0.08),
        generate_arc(1.8, 1000, 0.09, 1.15 * np.pi, 1.85 * np.pi),
        generate_blob((-1, 0.9), 0.22, 500),
        generate_blob((1, 0.9), 0.22, 500),
    ),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--save", help="write the plot to this file, rather than show it")
path = parser.parse_args().save

figure, axes = plt.subplots(2, len(SHAPES), figsize=(12, 4.8), layout="constrained")
for (X, truth), column in zip(SHAPES, axes.T, strict=True):
    spectral_labels = eigencut.SpectralClustering().fit_predict(X)
    kmeans_labels = KMeans(truth.max() + 1, n_init=3, random_state=0).fit_predict(X)
    for ax, labels in zip(column, (spectral_labels, kmeans_labels), strict=True):
        ax.scatter(*X.T, s=2, color=COLORS[labels % len(COLORS)], linewidths=0)
        ax.set(xticks=[], yticks=[], frame_on=False, box_aspect=1)
    scores = [adjusted_rand_score(truth, labels) for labels in (spectral_labels, kmeans_labels)]
    n_clusters = spectral_labels.max() + 1
    print(f"{n_clusters} clusters found. ARI: eigencut {scores[0]:.2f}, k-means {scores[1]:.2f}")
axes[0, 0].set_ylabel("eigencut\nno arguments", fontsize=14, fontweight="bold")
axes[1, 0].set_ylabel("k-means\ngiven k", fontsize=14, color="dimgrey")

if path:
    figure.savefig(path, dpi=120)
else:
    plt.show()
