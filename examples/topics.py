"""Find the topics of short texts, from coarse to fine: python examples/topics.py

The texts are generated, so that nothing is downloaded. Put your own strings in `texts`.
"""

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score

import eigencut

# The words of each section, and those of each of its topics.
SECTIONS = {
    "space orbit mission telescope gravity sky": [
        "rocket launch crew engine fuel capsule booster pad",
        "planet moon crater rover dust ice surface probe",
        "star galaxy light nebula supernova cluster spectrum pulsar",
    ],
    "kitchen recipe taste cook salt dish": [
        "oven flour dough yeast crust loaf knead bake",
        "soup broth simmer onion garlic pot ladle stock",
        "sugar cream chocolate cake vanilla custard berry whisk",
    ],
    "sport season coach match win fans": [
        "goal striker penalty league referee pitch header keeper",
        "racket serve court volley set baseline net ace",
        "bicycle climb stage sprint wheel peloton saddle gear",
    ],
}
TOPICS = [(shared.split(), own.split()) for shared, topics in SECTIONS.items() for own in topics]
VOCABULARY = [word for shared, own in TOPICS for word in shared + own]

rng = np.random.default_rng(0)
truth = rng.integers(len(TOPICS), size=1800)
texts = [
    " ".join(
        rng.permutation([*rng.choice(shared, 5), *rng.choice(own, 7), *rng.choice(VOCABULARY, 3)])
    )
    for shared, own in (TOPICS[topic] for topic in truth)
]

vectorizer = TfidfVectorizer()
X = vectorizer.fit_transform(texts)  # Sparse, and it stays so.
words = vectorizer.get_feature_names_out()
model = eigencut.SpectralClustering(metric="cosine").fit(X)
print("Numbers of clusters that the data supports:", model.hierarchy_.levels)


def find_keywords(is_member, is_parent):
    """Return the words that most distinguish some texts from the group that contains them."""
    excess = np.ravel(X[is_member].mean(axis=0) - X[is_parent].mean(axis=0))
    return " ".join(words[np.argsort(-excess)[:4]])


sections = model.hierarchy_.get_labels(model.hierarchy_.levels[0])
for section in range(sections.max() + 1):
    in_section = sections == section
    print(f"{find_keywords(in_section, sections >= 0)} ({in_section.sum()} texts)")
    for topic in np.unique(model.labels_[in_section]):
        in_topic = model.labels_ == topic
        print(f"  {find_keywords(in_topic, in_section)} ({in_topic.sum()} texts)")
        print(f"    for example: {texts[model.exemplars_[topic][0]]}")
print(f"ARI with the true sections: {adjusted_rand_score(truth // 3, sections):.3f}")
print(f"ARI with the true topics: {adjusted_rand_score(truth, model.labels_):.3f}")
