"""Pickle public objects under stable tags, so that their classes can move.

Pickles name `create_estimator` and `restore_value` by this module's path. It must not change.
"""

from pkgutil import resolve_name
from typing import Any, SupportsIndex

FORMAT_VERSION = 2
TAG_KEY = "eigencut_type"

_ESTIMATORS = ("SpectralClustering", "SpectralEmbedding")
_WEIGHTING_FIELDS = "weights sigma gamma min_weight max_length merge_copies"
# Tag: the path of the class under `eigencut`, and the keyword arguments that are stored. Paths may
# change, and tags may not. A new argument needs a default, which older pickles then get.
VALUE_TYPES = {
    "KnnGraph": (":KnnGraph", f"n_neighbors symmetrize {_WEIGHTING_FIELDS}"),
    "RadiusGraph": (":RadiusGraph", f"radius {_WEIGHTING_FIELDS}"),
    "FullGraph": (":FullGraph", _WEIGHTING_FIELDS),
    "PrecomputedGraph": (":PrecomputedGraph", "n_neighbors symmetrize min_weight"),
    "AnchorGraph": (":AnchorGraph", "n_landmarks n_neighbors gamma selection"),
    "NystromGraph": (":NystromGraph", "n_landmarks kernel selection may_yield"),
    "DefaultGraph": (".affinity.default:DefaultGraph", "n_neighbors"),
    "CoresetGraph": (
        ".affinity.landmarks.coreset:CoresetGraph",
        "n_landmarks n_neighbors min_cluster_size",
    ),
    "KernelGraph": (".affinity.kernel:KernelGraph", "kernel gamma parameters"),
    "TruncatedGraph": (".affinity.kernel:TruncatedGraph", "gamma n_neighbors"),
    "FunctionGraph": (".estimators.embedding:_MatrixFunction", "function"),
    "KMeansLabels": (":KMeansLabels", "unit_rows first degree_weighted"),
    "Options": (
        ".pipeline.options:Options",
        "n_clusters method n_landmarks affinity n_neighbors gamma degree coef0 kernel_params "
        "metric neighbor_search laplacian eigen_solver eigen_tol n_components assign_labels n_init "
        "min_cluster_size label_outliers device random_state n_jobs verbose",
    ),
    "BuildConfig": (".affinity.reduction:BuildConfig", "metric search seed n_clusters"),
    "GraphSummary": (
        ".affinity.reduction:GraphSummary",
        "graph search recall approximation approximation_error notes method n_neighbors gamma",
    ),
    "Report": (
        ":Report",
        "n_samples n_clusters method device device_reason graph n_nodes n_edges n_components "
        "search recall approximation approximation_error labelling eigensolver residual converged "
        "n_strays separation candidates notes seconds",
    ),
    "ClusterHierarchy": (
        ":ClusterHierarchy",
        "levels leaf_labels linkage leaf_sizes leaf_clusters",
    ),
    "CutScores": (":CutScores", "leaving sizes volumes"),
    "CountScores": (
        ":CountScores",
        "n_clusters eigengap relative_gap silhouette inertia elbow evidence best",
    ),
    "Diagnosis": (
        ":Diagnosis",
        "n_nodes n_edges edges_per_node degrees n_isolated component_sizes lambda_2 outliers "
        "findings",
    ),
    "Finding": (".diagnostics.diagnosis:Finding", "topic problem remedy"),
    "Stability": (":Stability", "resampling noise"),
    "Agreement": (".diagnostics.stability:Agreement", "aris by_cluster"),
    "Sweep": (":Sweep", "n_neighbors sigmas n_clusters n_components agreement ari"),
}
_TAGS_BY_CLASS_NAME = {path.partition(":")[2]: tag for tag, (path, _) in VALUE_TYPES.items()}


def check_format_version(version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"This pickle has format {version}, but the installed eigencut reads formats up to "
            f"{FORMAT_VERSION}. Upgrade eigencut."
        )


def get_value_class(tag: str) -> Any:
    return resolve_name(f"eigencut{VALUE_TYPES[tag][0]}")


def _find_tag(value: Any) -> str | None:
    tag = _TAGS_BY_CLASS_NAME.get(type(value).__name__)
    return tag if tag and type(value) is get_value_class(tag) else None


def encode_value(value: Any) -> Any:
    """Return an object of `VALUE_TYPES` as a tagged dictionary, and any other value unchanged."""
    if type(value) is tuple:
        return tuple(map(encode_value, value))
    if (tag := _find_tag(value)) is None:
        return value
    names = VALUE_TYPES[tag][1].split()
    return {TAG_KEY: tag} | {name: encode_value(getattr(value, name)) for name in names}


def decode_value(state: Any) -> Any:
    """Invert `encode_value`."""
    if type(state) is tuple:
        return tuple(map(decode_value, state))
    if not (type(state) is dict and TAG_KEY in state):
        return state
    arguments = {name: decode_value(value) for name, value in state.items() if name != TAG_KEY}
    return get_value_class(state[TAG_KEY])(**arguments)


def restore_value(version: int, state: dict[str, Any]) -> Any:
    check_format_version(version)
    return decode_value(state)


def create_estimator(tag: str) -> Any:
    """Return an estimator without attributes, for `__setstate__` to fill."""
    return object.__new__(resolve_name(f"eigencut:{tag}"))


class PickledByTag:
    """A mixin for public classes. A user's subclass has no tag, and is pickled by its path."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        name = type(self).__name__
        if name in _ESTIMATORS and type(self) is resolve_name(f"eigencut:{name}"):
            return create_estimator, (name,), self.__getstate__()
        if _find_tag(self):
            return restore_value, (FORMAT_VERSION, encode_value(self))
        return super().__reduce_ex__(protocol)
