"""Eigenpairs from the full matrix, by LAPACK or cuSOLVER."""

from eigencut.eigen.operator import Operator
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, to_host
from eigencut.kernels.laplacian import densify_weights
from eigencut.utils.memory import require_memory

_BYTES_PER_ENTRY = 40  # The matrix, the solver's copy, two more of workspace, and the vectors.


def require_dense_memory(graph: Graph) -> None:
    require_memory(
        graph.device,
        _BYTES_PER_ENTRY * graph.n_nodes**2,
        f"A dense eigendecomposition of {graph.n_nodes:,} nodes",
        'Use method="sparse", "nystrom" or "anchor", and leave eigen_solver at None.',
    )


def build_symmetric_matrix(operator: Operator) -> Floats:
    """Return the dense M^½ A M^-½."""
    xp = operator.graph.device.xp
    scales = operator.mass**-0.5
    matrix = densify_weights(operator.graph.rows)
    matrix *= scales
    matrix *= -scales[:, None]
    nodes = xp.arange(len(matrix))
    matrix[nodes, nodes] = operator.diagonal
    return matrix


def compute_dense_eigenpairs(
    operator: Operator, n_pairs: int, null: Floats | None = None
) -> tuple[Floats, Floats]:
    """Return the smallest values, on the host, and their mass-orthonormal vectors.

    The orthonormal eigenvectors `null` are moved above the rest of the spectrum.
    """
    xp = operator.graph.device.xp
    matrix, sqrt_mass = build_symmetric_matrix(operator), xp.sqrt(operator.mass)[:, None]
    if null is not None:
        matrix += (2 * operator.bound * sqrt_mass * null) @ (sqrt_mass * null).T
    values, vectors = xp.linalg.eigh(matrix)
    vectors = vectors[:, :n_pairs] / sqrt_mass
    return to_host(values[:n_pairs]), xp.ascontiguousarray(vectors)
