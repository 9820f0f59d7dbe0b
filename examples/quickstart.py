"""Cluster a million noisy points on two moons: python examples/quickstart.py [--points N]"""

import argparse

from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

import eigencut

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=1_000_000, help="how many points to make")
X, moons = make_moons(parser.parse_args().points, noise=0.07, random_state=0)

model = eigencut.SpectralClustering(n_clusters=2).fit(X)

print(model.report_)
print(f"ARI with the true moons: {adjusted_rand_score(moons, model.labels_):.3f}")
