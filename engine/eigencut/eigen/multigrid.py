"""An approximate inverse of the shifted Laplacian, by aggregation multigrid."""

from dataclasses import dataclass

from eigencut.eigen.dense import build_symmetric_matrix
from eigencut.eigen.operator import Operator, ensure_positive_mass
from eigencut.graph.coarsening import Hierarchy
from eigencut.graph.graph import Graph
from eigencut.kernels.backend import Floats, get_namespace
from eigencut.kernels.groups import Groups
from eigencut.kernels.laplacian import add_prolonged, multiply_sparse_dense, scale_rows

_DAMPING = 0.85  # Of a Jacobi sweep. Under 1, it also smooths bipartite graphs.
# Interpolating by constants about doubles a smooth vector's energy, so a coarse correction comes
# out half as large as it should. Any factor under 2 keeps the cycle positive definite.
_OVERCORRECTION = 1.5
_MAX_DIRECT_NODES = 600  # Inverting a level this small costs less than cycling below it.
_W_CYCLE_COST_RATIO = 2.3  # A level this much cheaper than the one above can be visited twice.


@dataclass(frozen=True, eq=False)
class DirectSolver:
    """Solves (L + σ mass) x = b exactly."""

    inverse: Floats

    def solve(self, rhs: Floats, workspace: Floats | None = None) -> Floats:
        return self.inverse @ rhs


@dataclass(frozen=True, eq=False)
class MultigridLevel:
    """Solves (L + σ mass) x = b approximately, by Jacobi sweeps and coarse corrections."""

    graph: Graph
    # The factors with which `multiply_sparse_dense` gives -(L + σ mass) x.
    residual: tuple[Floats, Floats]
    sweep: tuple[Floats, Floats]  # Those of a Jacobi sweep: 1 - damping, and damping / diagonal.
    aggregates: Groups | None
    coarse: "MultigridLevel | DirectSolver | None"
    n_corrections: int  # Two make a W-cycle.

    def solve(self, rhs: Floats, workspace: Floats | None = None) -> Floats:
        """Overwrite `rhs`, and use `workspace` for the result if it is given."""
        rows = self.graph.rows
        solution = smoothed = scale_rows(rhs, self.sweep[1], workspace)
        if self.aggregates is None or self.coarse is None:
            smoothed[...] = multiply_sparse_dense(
                rows, *self.sweep, smoothed, 1.0, smoothed, out=rhs
            )
            return smoothed
        is_bounded = isinstance(self.coarse, DirectSolver) or self.coarse.n_corrections > 1
        gain = _OVERCORRECTION if is_bounded else 1.0
        work = rhs if self.n_corrections == 1 else get_namespace(rhs).empty_like(rhs)
        for remaining in reversed(range(self.n_corrections)):
            multiply_sparse_dense(rows, *self.residual, solution, 1.0, rhs, out=work)
            correction = self.coarse.solve(self.aggregates.sum(work))
            add_prolonged(solution, self.aggregates.labels, correction, gain, out=work)
            solution = multiply_sparse_dense(
                rows, *self.sweep, work, 1.0, smoothed, None if remaining else smoothed
            )
        return solution


def build_multigrid(
    hierarchy: Hierarchy, shift: float, n_corrections: int = 1
) -> MultigridLevel | DirectSolver:
    """Return a symmetric positive definite approximation to (L + shift · mass)⁻¹."""
    graph = hierarchy.graphs[0]
    xp = get_namespace(graph.mass)
    if graph.n_nodes <= _MAX_DIRECT_NODES:
        operator = Operator.from_graph(graph)
        scales = operator.mass**-0.5
        inverse = xp.linalg.inv(build_symmetric_matrix(operator) + shift * xp.eye(graph.n_nodes))
        return DirectSolver(inverse * scales * scales[:, None])
    aggregates = coarse = None
    if hierarchy.aggregates:
        is_cheap = _estimate_cost(hierarchy.graphs[1]) * _W_CYCLE_COST_RATIO <= _estimate_cost(
            graph
        )
        aggregates = hierarchy.aggregates[0]
        coarse = build_multigrid(hierarchy.drop_finer_levels(1), shift, 2 if is_cheap else 1)
    diagonal = graph.degrees + shift * ensure_positive_mass(graph.mass)
    sweep = xp.full(graph.n_nodes, 1 - _DAMPING), _DAMPING / diagonal
    return MultigridLevel(
        graph, (-diagonal, xp.ones(graph.n_nodes)), sweep, aggregates, coarse, n_corrections
    )


def _estimate_cost(graph: Graph) -> int:
    return graph.n_edges + 2 * graph.n_nodes
