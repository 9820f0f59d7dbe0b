"""Every public name has a NumPy-style docstring that passes numpydoc's validation."""

import doctest
import inspect
from pkgutil import resolve_name

import pytest
from numpydoc.validate import validate

import eigencut
from eigencut import plot

IGNORED_CHECKS = {
    "GL01",  # The summary starts on the line of the opening quotes, as in PEP 257.
    "ES01",  # The extended summary, See Also and Examples are optional.
    "SA01",
    "EX01",
    "RT02",  # A single return value may have a name, as in scikit-learn.
}
DEEP_PATHS = [
    "eigen.Eigenpairs",
    "eigen.rough_eigenvectors",
    "eigen.scale_vectors",
    "eigen.smallest_eigenpairs",
    "eigen.with_laplacian",
    "graph.graph.Graph",
    "graph.graph.Graph.from_matrix",
    "input.points.CoordinateTransform.to_metric",
    "input.points.Points",
    "input.points.Points.of",
    "neighbors.Index.neighbors",
    "neighbors.Index.query",
    "neighbors.Neighbors",
    "neighbors.build_index",
    "partition.classic.assign_labels",
]
# Methods by which the pipeline calls an options object. Users do not call them.
INTERNAL_METHODS = {"build_graph", "build_from_neighbors", "build_from_source"}


def list_public_methods(cls):
    """Return the names of the public methods that eigencut defines on `cls` or its bases."""
    return [
        name
        for name, member in inspect.getmembers_static(cls, inspect.isfunction)
        if not name.startswith("_")
        and name not in INTERNAL_METHODS
        and member.__module__.startswith("eigencut")
    ]


def list_public_paths():
    paths = [*DEEP_PATHS, *(f"plot.{name}" for name in plot.__all__)]
    for name in eigencut.__all__:
        paths.append(name)
        if inspect.isclass(cls := getattr(eigencut, name)):
            paths += [f"{name}.{method}" for method in list_public_methods(cls)]
    return [f"eigencut.{path}" for path in paths]


@pytest.mark.parametrize("path", list_public_paths())
def test_docstring_passes_numpydoc_validation(path):
    errors = [error for error in validate(path)["errors"] if error[0] not in IGNORED_CHECKS]
    assert not errors


@pytest.mark.parametrize(
    "path", [path for path in list_public_paths() if ">>>" in (resolve_name(path).__doc__ or "")]
)
def test_docstring_examples_run(path):
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(resolve_name(path)), {}, path, "", 0)
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed == 0
