"""Learn digits from 30 labels, with the embedding as features: python examples/features.py

The embedding is fitted on unlabeled images, and extended to the test images.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

import eigencut

X, y = load_digits(return_X_y=True)
X_pool, X_test, y_pool, y_test = train_test_split(X, y, test_size=0.3, random_state=0)
X_few, _, y_few, _ = train_test_split(
    X_pool, y_pool, train_size=30, stratify=y_pool, random_state=0
)

embedding = eigencut.SpectralEmbedding(n_components=15).fit(X_pool)

for name, features in (("pixels", lambda rows: rows), ("embedding", embedding.transform)):
    classifier = make_pipeline(Normalizer(), KNeighborsClassifier(1))
    classifier.fit(features(X_few), y_few)
    print(f"accuracy from {name}: {classifier.score(features(X_test), y_test):.3f}")
