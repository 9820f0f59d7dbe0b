"""The graph that every later stage works on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from eigencut.kernels.backend import CPU, Device, Floats, Ints, get_device, to_host
from eigencut.kernels.csr import sum_rows


@dataclass(frozen=True, eq=False)
class Graph:
    """An undirected graph in CSR form, which defines the eigenproblem L x = λ · mass · x.

    Each edge is stored in both its rows, in no particular order. There are no self-loops: they
    change no cut, so they only add to `mass`. All arrays are on one device.

    Parameters
    ----------
    indptr : ndarray of shape (n_nodes + 1,)
        The int64 offset of each row.
    indices : ndarray of shape (2 * n_edges,)
        The int32 column of each entry.
    weights : ndarray of shape (2 * n_edges,)
        The positive float32 weight of each entry, of order 1.
    mass : ndarray of shape (n_nodes,)
        The float64 volume of each node, which is zero only if the node has no edges.
    """

    indptr: Ints
    indices: Ints
    weights: Floats
    mass: Floats

    @classmethod
    def from_rows(cls, indptr: Ints, indices: Ints, weights: Floats) -> "Graph":
        """Return the graph whose mass is its degrees."""
        graph = cls(indptr, indices, weights, sum_rows(indptr, weights))
        vars(graph)["degrees"] = graph.mass  # the cache of that property
        return graph

    @classmethod
    def from_matrix(cls, affinity: Any) -> "Graph":
        """Build the graph of an affinity matrix, ignoring its diagonal.

        Parameters
        ----------
        affinity : array-like or sparse matrix of shape (n_nodes, n_nodes)
            Symmetric, non-negative weights on the host.

        Returns
        -------
        Graph
            The graph, whose mass is its degrees.
        """
        matrix = sparse.csr_array(affinity, dtype=np.float32)
        rows = np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))
        dropped = np.flatnonzero((matrix.indices == rows) | (matrix.data == 0))
        indptr = matrix.indptr.astype(np.int64) - np.searchsorted(dropped, matrix.indptr)
        indices = np.delete(matrix.indices, dropped).astype(np.int32, copy=False)
        return cls.from_rows(indptr, indices, np.delete(matrix.data, dropped))

    @property
    def n_nodes(self) -> int:
        return len(self.mass)

    @property
    def n_edges(self) -> int:
        return len(self.indices) // 2

    @property
    def device(self) -> Device:
        return get_device(self.mass)

    @property
    def rows(self) -> tuple[Ints, Ints, Floats]:
        """The three CSR arrays, as kernels take them."""
        return self.indptr, self.indices, self.weights

    @cached_property
    def degrees(self) -> Floats:
        """(n_nodes,) float64 weight of each node's edges: the diagonal of L."""
        return sum_rows(self.indptr, self.weights)

    def replace_mass(self, mass: Floats) -> "Graph":
        return replace(self, mass=mass)

    def to_device(self, device: Device) -> "Graph":
        """Return this graph on `device`, copying it if it is elsewhere."""
        if device is self.device:
            return self
        return Graph(*(device.put(to_host(array)) for array in (*self.rows, self.mass)))

    def to_matrix(self) -> sparse.csr_array:
        """Return the weights as a SciPy array on the host, which shares no memory."""
        indptr, indices, weights = self.to_device(CPU).rows
        if len(indices) < 2**31:  # scikit-learn takes only 32-bit indices.
            indptr = indptr.astype(np.int32)
        return sparse.csr_array((weights, indices, indptr), (self.n_nodes,) * 2, copy=True)
