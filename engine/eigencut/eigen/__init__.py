"""The smallest eigenpairs of a graph's Laplacian: L x = λ · mass · x."""

from eigencut.eigen.approximate import rough_eigenvectors
from eigencut.eigen.laplacian import LAPLACIANS, laplacian_matrix, scale_vectors, with_laplacian
from eigencut.eigen.solve import SOLVERS, Eigenpairs, smallest_eigenpairs

__all__ = [
    "LAPLACIANS",
    "SOLVERS",
    "Eigenpairs",
    "laplacian_matrix",
    "rough_eigenvectors",
    "scale_vectors",
    "smallest_eigenpairs",
    "with_laplacian",
]
