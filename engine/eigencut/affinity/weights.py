"""Edge weighting and pruning, shared by the builders that take features."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Literal, get_args

import numpy as np

from eigencut.affinity.default import make_selection_builder
from eigencut.affinity.edges import Edges
from eigencut.affinity.reduction import GraphBuilder, GraphSummary, Reduction
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Bools, Floats, get_namespace
from eigencut.utils.linalg import floor_to_power_of_two
from eigencut.utils.validation import check_choice, check_positive

type WeightName = Literal[
    "local", "gaussian", "binary", "shared", "cosine", "exp_cosine", "geodesic"
]

WEIGHTS = get_args(WeightName.__value__)
NEGLIGIBLE = 1e-37  # Beside an edge of weight 1, float32 holds nothing smaller.
_PERCENTILE = re.compile(r"(100|\d?\d(\.\d+)?)%")
_MAX_GAMMA = 700  # exp(this) is near the largest float64.


@dataclass(frozen=True, kw_only=True, repr=False)
class Weighting(GraphBuilder):
    """The options that `KnnGraph`, `RadiusGraph` and `FullGraph` share and document."""

    weights: WeightName | Callable[[Floats], Floats] = "local"
    sigma: float | str = "median"
    gamma: float = 1.0
    min_weight: float | None = None
    max_length: float | None = None
    merge_copies: bool = False

    def __post_init__(self) -> None:
        if not callable(self.weights):
            check_choice("weights", self.weights, WEIGHTS, "a function of the distances")
        if not isinstance(self.sigma, str):
            check_positive("sigma", self.sigma)
        elif not _PERCENTILE.fullmatch(self.sigma):
            check_choice("sigma", self.sigma, ("mean", "median"), 'a number or one like "90%"')
        check_positive("gamma", self.gamma)
        if self.gamma > _MAX_GAMMA:
            raise ValueError(f"gamma must be at most {_MAX_GAMMA}, got {self.gamma}.")
        for name in ("min_weight", "max_length"):
            if getattr(self, name) is not None:
                check_positive(name, getattr(self, name))
        check_choice("merge_copies", self.merge_copies, (True, False))

    def _build_reduction(
        self, edges: Edges, symmetrize: Callable[[Floats], Graph], *, is_directed: bool
    ) -> Reduction:
        """Weight `edges`, and call `symmetrize` for the graph. Directed edges have one owner."""
        indexed_points, xp, details = edges.indexed_points, get_namespace(edges.lengths), ""
        if self.weights == "geodesic":
            edges = replace(edges, lengths=edges.compute_geodesics())
        if self.weights in ("gaussian", "geodesic"):
            distances = indexed_points.index.frame.to_metric(edges.lengths)
            sigma = self._choose_sigma(distances)
            with np.errstate(over="ignore"):
                weights, details = xp.exp(-0.5 * (distances / sigma) ** 2), f", σ={sigma:.4g}"
        else:
            weights = self._compute_weights(edges)
        weights = xp.where(self._select_edges(edges, weights, is_directed), weights, 0)
        unit = floor_to_power_of_two(float(weights.max()) if weights.size else 0.0)
        weights /= unit
        if (sizes := indexed_points.relative_sizes) is not None:
            weights *= sizes[edges.sources] * (1 if is_directed else sizes[edges.targets])
            unit *= float(indexed_points.sizes.mean()) ** (1 if is_directed else 2)
        weights *= weights >= NEGLIGIBLE
        graph = symmetrize(weights.astype(np.float32, copy=False))
        neighbors = edges.neighborhoods
        summary = GraphSummary(
            graph=f"{self!r}{details}",
            search=neighbors.search,
            recall=neighbors.recall,
            n_neighbors=neighbors.indices.shape[1] if is_directed else None,
        )
        selection_builder = (
            None if self._defines_clusters else make_selection_builder(indexed_points)
        )
        return indexed_points.build_reduction(
            graph, summary, unit=unit, selection_builder=selection_builder
        )

    @property
    def _defines_clusters(self) -> bool:
        """Whether the user set a scale or a similarity, so that k is selected on this graph."""
        is_plain = self.weights in ("local", "gaussian", "binary", "shared", "geodesic")
        has_limit = self.min_weight is not None or self.max_length is not None
        return not is_plain or has_limit or not isinstance(self.sigma, str)

    def _compute_weights(self, edges: Edges) -> Floats:
        xp = get_namespace(edges.lengths)
        match self.weights:
            case "local":
                return edges.compute_local_weights()
            case "binary":
                return xp.ones_like(edges.lengths)
            case "shared":
                return edges.compute_shared_neighbors()
            case "cosine":
                return xp.maximum(edges.compute_cosines(), 0)
            case "exp_cosine":
                return xp.exp(self.gamma * edges.compute_cosines())
        assert callable(self.weights)
        return _call_on_distances(self.weights, edges)

    def _choose_sigma(self, distances: Floats) -> float:
        if not isinstance(self.sigma, str):
            return float(self.sigma)
        positive = distances[(distances > 0) & (distances < np.inf)]  # without duplicates
        if not positive.size:
            return 1.0
        if self.sigma == "mean":
            return float(positive.mean())
        percent = 50.0 if self.sigma == "median" else float(self.sigma[:-1])
        return float(get_namespace(positive).percentile(positive, percent))

    def _select_edges(self, edges: Edges, weights: Floats, is_directed: bool) -> Bools:
        is_kept = edges.lengths < np.inf
        if self.min_weight is not None:
            is_kept &= weights >= self.min_weight
        if self.max_length is not None:
            scales = edges.scales[edges.sources]
            if not is_directed:  # Either end may keep the edge, as in the union of directed ones.
                scales = get_namespace(scales).maximum(scales, edges.scales[edges.targets])
            is_kept &= edges.lengths <= self.max_length * scales
        return is_kept

    def __repr__(self) -> str:
        """Name the first option, and the others that differ from their defaults."""
        options = sorted(fields(self), key=lambda option: bool(option.kw_only))
        shown = (
            f"{option.name}={getattr(self, option.name)!r}"
            for option in options
            if not option.kw_only or getattr(self, option.name) != option.default
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def _call_on_distances(function: Callable[[Floats], Floats], edges: Edges) -> Floats:
    xp, is_edge = get_namespace(edges.lengths), edges.lengths < np.inf
    distances = edges.indexed_points.index.frame.to_metric(edges.lengths[is_edge])
    values = xp.asarray(function(distances), dtype=np.float64)
    if values.shape != distances.shape or not ((values >= 0) & (values < np.inf)).all():
        raise ValueError(
            "The weights function must return one finite, non-negative weight for each distance "
            "in the array that it is given. Identical rows can lie at distance 0."
        )
    weights = xp.zeros(edges.lengths.shape)
    weights[is_edge] = values
    return weights
