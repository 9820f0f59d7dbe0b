"""Coordinates for a disconnected graph, whose first eigenvectors are constant on each component."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from eigencut.affinity.landmarks.nystrom import NystromReduction
from eigencut.eigen import Eigenpairs, smallest_eigenpairs
from eigencut.eigen.operator import ensure_positive_mass
from eigencut.graph.graph import Graph
from eigencut.graph.operations import extract_subgraph
from eigencut.kernels.arithmetic import ceil_div
from eigencut.kernels.backend import CPU, Floats, Ints, to_host
from eigencut.kernels.groups import Groups
from eigencut.pipeline.spectrum import Spectrum
from eigencut.utils.progress import time_stage

# Of the shortest side of a component's box. Under 0.25, gaps are wider than the components.
_RADIUS = 0.2
# Of a degree. Eigenvectors are constant to about this precision on parts that weaker edges join.
_WEAK_EDGE = 1e-6
_RANK_TOLERANCE = 1e-12
_N_REFERENCES = 32  # Distances to this many components decide which components are adjacent.
_MAX_HOST_NODES = 5000  # A smaller component does not repay the launches of a solve on a GPU.


def separate_components(spectrum: Spectrum, n_vectors: int) -> Eigenpairs | None:
    """Return vectors, the constant first, to use instead of the eigenvectors; None if those do.

    For a graph that the user specified they are still eigenvectors.
    """
    if isinstance(spectrum.reduction, NystromReduction):  # Its vectors are not the graph's.
        return None
    hierarchy, options = spectrum.hierarchy, spectrum.plan.options
    if options.affinity == "auto" and options.gamma is None:
        with time_stage("eigenvectors"):
            components = hierarchy.find_components_without_weak_edges(_WEAK_EDGE)
            if len(components) > 1 and (
                arranged := _arrange_components(spectrum, components, n_vectors)
            ):
                return arranged
    if len(components := hierarchy.find_components()) > n_vectors:
        return _rotate_null_space(spectrum, components, n_vectors)
    return None


def _rotate_null_space(spectrum: Spectrum, components: Groups, n_vectors: int) -> Eigenpairs:
    """Return the constant, and other eigenvectors of eigenvalue 0 that separate all components.

    Indicators would leave all but `n_vectors` components at one point.
    """
    graph, n_components = spectrum.graph, len(components)
    angles = 2 * np.pi * np.arange(n_components) / n_components
    # Harmonics are linearly independent, and the first two put the components on a circle.
    waves = [np.cos((k + 1) // 2 * angles - k % 2 * np.pi / 2) for k in range(n_vectors)]
    basis = np.column_stack([waves[0], angles] if n_vectors == 2 else waves)
    volumes = to_host(ensure_positive_mass(components.sum(graph.mass)))
    triangle = np.linalg.qr(np.sqrt(volumes)[:, None] * basis, mode="r")
    basis = solve_triangular(triangle, basis.T, trans="T").T * np.sign(triangle.diagonal())
    vectors = graph.device.put(np.ascontiguousarray(basis)).take(components.labels, axis=0)
    return Eigenpairs(np.zeros(n_vectors), vectors, np.zeros(n_vectors), True, "components", 0)


def _arrange_components(
    spectrum: Spectrum, components: Groups, n_vectors: int
) -> Eigenpairs | None:
    """Return the constant, and coordinates in which each component has its own eigenmap.

    Only `vectors` differs from the graph's eigenpairs: it is mass-orthonormal like them.
    Return None if the components have too few nodes to span that many columns.
    """
    graph, xp = spectrum.graph, spectrum.graph.device.xp
    centers, sides = _allocate_boxes(
        np.sqrt(to_host(components.sum(spectrum.reduction.sizes))),
        _locate_components(spectrum, components, n_vectors - 1),
    )
    ordered, indptr = extract_subgraph(graph, components.indices), to_host(components.indptr)
    coordinates, values = xp.empty((graph.n_nodes, n_vectors - 1)), []
    for center, side, start, stop in zip(centers, sides, indptr[:-1], indptr[1:], strict=True):
        pairs = _solve_component(spectrum, _slice_graph(ordered, int(start), int(stop)), n_vectors)
        eigenmap = graph.device.put(pairs.vectors[:, 1:])
        # The smoothest vector gets the longest side, along which components differ least.
        axes = np.eye(n_vectors - 1)[np.argsort(-side, kind="stable")[: eigenmap.shape[1]]]
        block = eigenmap @ graph.device.put(axes * _RADIUS * side.min())
        block /= xp.maximum(xp.sqrt((eigenmap**2).sum(axis=1)).max(), 1e-300)
        coordinates[components.indices[int(start) : int(stop)]] = block + graph.device.put(center)
        values.append(pairs.values)
    mass = ensure_positive_mass(graph.mass)
    coordinates -= mass @ coordinates / mass.sum()
    variances, axes = np.linalg.eigh(to_host((coordinates.T * mass) @ coordinates))
    if variances[0] <= _RANK_TOLERANCE * variances[-1]:
        return None
    # The inverse square root gives the nearest orthonormal columns.
    coordinates = coordinates @ graph.device.put((axes / np.sqrt(variances)) @ axes.T)
    constant = xp.ones((graph.n_nodes, 1)) / xp.sqrt(mass.sum())
    return replace(
        pairs,
        values=np.sort(np.concatenate(values))[:n_vectors],
        vectors=xp.concatenate([constant, coordinates], axis=1),
        residuals=np.zeros(n_vectors),
    )


def _solve_component(spectrum: Spectrum, graph: Graph, n_vectors: int) -> Eigenpairs:
    return smallest_eigenpairs(
        graph.to_device(CPU) if graph.n_nodes <= _MAX_HOST_NODES else graph,
        min(n_vectors, graph.n_nodes),
        solver=spectrum.plan.solver,
        tolerance=spectrum.plan.tolerance,
        rng=np.random.default_rng(spectrum.plan.config.seed),
    )


def _slice_graph(graph: Graph, start: int, stop: int) -> Graph:
    """Return the subgraph induced by the nodes from `start` to `stop`."""
    xp, indptr = graph.device.xp, graph.indptr[start : stop + 1]
    edges = slice(int(indptr[0]), int(indptr[-1]))
    indices = graph.indices[edges] - np.int32(start)
    kept = xp.flatnonzero((indices >= 0) & (indices < stop - start))
    indptr = xp.searchsorted(kept, indptr - edges.start)
    return Graph(indptr, indices[kept], graph.weights[edges][kept], graph.mass[start:stop])


def _locate_components(spectrum: Spectrum, components: Groups, n_axes: int) -> Floats:
    """Return approximate coordinates of the components, or zeros for a graph without distances."""
    positions = np.zeros((len(components), n_axes))
    if (node_distances := spectrum.reduction.node_distances) is not None:
        nodes = to_host(components.indices[components.indptr[:-1]])
        references = nodes[:: ceil_div(len(nodes), _N_REFERENCES)]
        distances = node_distances.compute_distances(nodes, references)
        principal = np.linalg.svd(distances - distances.mean(axis=0), full_matrices=False)[0]
        positions[:, : principal.shape[1]] = principal[:, :n_axes]
    return positions


def _allocate_boxes(weights: Floats, positions: Floats) -> tuple[Floats, Floats]:
    """Return the centers and sides of boxes that tile the unit cube, by recursive bisection.

    A box's volume is proportional to its weight, and each bisection follows `positions`.
    """
    corners, sides = np.zeros_like(positions), np.ones_like(positions)
    pending: list[Ints] = [np.arange(len(weights))]
    while pending:
        rows = pending.pop()
        if len(rows) == 1:
            continue
        axis = sides[rows[0]].argmax()
        rows = rows[np.argsort(positions[rows, axis], kind="stable")]
        fractions = np.cumsum(weights[rows])[:-1] / weights[rows].sum()
        n_lower = int(np.abs(fractions - 0.5).argmin()) + 1
        lower, upper = rows[:n_lower], rows[n_lower:]
        sides[lower, axis] *= fractions[n_lower - 1]
        sides[upper, axis] *= 1 - fractions[n_lower - 1]
        corners[upper, axis] += sides[lower[0], axis]
        pending += [lower, upper]
    return corners + sides / 2, sides
