"""Cluster handwritten digits with a few known labels: python examples/known_labels.py

Five images of each digit are labeled, except for the digit 6, which must be found without help.
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import eigencut

X, digits = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
known_labels = np.full(len(X), -1)
for digit in (0, 1, 2, 3, 4, 5, 7, 8, 9):
    known_labels[rng.choice(np.flatnonzero(digits == digit), 5, replace=False)] = digit
is_known = known_labels >= 0

model = eigencut.SpectralClustering(10)
plain = model.fit_predict(X)
guided = model.fit_predict(X, known_labels=known_labels)
for name, labels in ("no labels", plain), (f"{is_known.sum()} labels", guided):
    print(f"ARI with {name}: {adjusted_rand_score(digits[~is_known], labels[~is_known]):.3f}")

# Clusters are numbered by size. The known rows say which class each one is.
classes = np.full(model.n_clusters_, -1)
classes[guided[is_known]] = known_labels[is_known]
unnamed = digits[classes[guided] == -1]
print(
    f"The cluster without known rows has {len(unnamed)} images; sixes: {np.mean(unnamed == 6):.2f}"
)
