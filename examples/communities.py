"""Find the communities of a network, and their number: python examples/communities.py

The network is generated: five communities of uneven size, with hubs. It needs NetworkX.
"""

import networkx as nx
import numpy as np
from sklearn.metrics import adjusted_rand_score

import eigencut

SIZES = 600, 400, 300, 200, 100

network = nx.disjoint_union_all(nx.barabasi_albert_graph(size, 4, seed=size) for size in SIZES)
planted = np.repeat(range(len(SIZES)), SIZES)
random_edges = np.random.default_rng(0).integers(len(network), size=(len(network), 2))
network.add_edges_from(random_edges.tolist())

model = eigencut.SpectralClustering().fit(network)

conductances = eigencut.cut_scores(network, model.labels_).conductances
for community, conductance in enumerate(conductances):
    members = np.flatnonzero(model.labels_ == community).tolist()
    hub = max(members, key=network.degree)
    print(
        f"community {community}: {len(members)} members, hub {hub}, conductance {conductance:.2f}"
    )
print(f"ARI with the planted communities: {adjusted_rand_score(planted, model.labels_):.3f}")
