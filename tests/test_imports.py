"""Imports lead from higher layers to lower ones, and no modules import each other in a cycle."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    ["kernels"],
    ["utils"],
    ["input", "graph"],
    ["neighbors", "eigen", "streaming"],
    ["affinity", "partition"],
    ["pipeline"],
    ["persistence"],
    ["estimators"],
    ["diagnostics"],
    ["plot"],
]
LAYER_INDICES = {
    f"eigencut.{package}": index for index, layer in enumerate(LAYERS) for package in layer
} | {"eigencut": len(LAYERS)}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT / source).with_suffix("").parts).removesuffix(".__init__"): path
    for source in ("engine", "kernels")
    for path in (ROOT / source).rglob("*.py")
}


def get_package(module):
    return ".".join(module.split(".")[:2])


def find_imports(source):
    """Return the eigencut modules that `source` imports, at module level or in a function."""
    modules = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"Line {node.lineno} has a relative import."
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            modules.update(name if name in MODULE_PATHS else node.module for name in names)
    return {module for module in modules if module.partition(".")[0] == "eigencut"}


def find_layer_violations(module, source):
    package = get_package(module)
    return {
        imported
        for imported in find_imports(source)
        if get_package(imported) != package
        and LAYER_INDICES[get_package(imported)] >= LAYER_INDICES[package]
    }


def test_every_package_has_a_layer():
    assert set(map(get_package, MODULE_PATHS)) == LAYER_INDICES.keys()


def test_packages_import_only_from_lower_layers():
    violations = {
        (module, imported)
        for module, path in MODULE_PATHS.items()
        for imported in find_layer_violations(module, path.read_text("utf-8"))
    }
    assert not violations


def test_modules_have_no_import_cycle():
    imports = {name: find_imports(path.read_text("utf-8")) for name, path in MODULE_PATHS.items()}
    assert set(TopologicalSorter(imports).static_order()) == MODULE_PATHS.keys()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from eigencut.utils.memory import require_memory", set()),
        ("import eigencut.pipeline.fit", {"eigencut.pipeline.fit"}),
        ("from eigencut import SpectralClustering", {"eigencut"}),
        ("def load():\n    from eigencut.input import points", {"eigencut.input.points"}),
    ],
)
def test_upward_and_same_layer_imports_are_detected(source, expected):
    assert find_layer_violations("eigencut.graph.graph", source) == expected
