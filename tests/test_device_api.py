"""What the source asks of CuPy exists, on lines that no test reaches too."""

import ast
import importlib.metadata
import tomllib
from functools import reduce
from pathlib import Path

import pytest
from packaging.requirements import Requirement

pytest.importorskip("cupy", reason="These tests look names up in CuPy: install it.")

import cupy

from tests.gpu.arrays import get_signature
from tests.gpu.namespace import CUBLAS_CONSTANTS, GEMM_PARAMETERS

ROOT = Path(__file__).parent.parent


def get_xp_attribute_path(node):
    """Return the names that follow `xp`, `anything.xp` or `get_namespace(...)`, or None."""
    match node:
        case ast.Name("xp") | ast.Attribute(attr="xp") | ast.Call(ast.Name("get_namespace")):
            return ()
        case ast.Attribute(value, name) if (names := get_xp_attribute_path(value)) is not None:
            return (*names, name)
    return None


def check_source(source):
    """Look up each name, and bind each call's arguments. Return the names."""
    paths = set()
    for node in ast.walk(ast.parse(source)):
        names = get_xp_attribute_path(node.func if isinstance(node, ast.Call) else node)
        if not names or names[:2] == ("cuda", "cublas"):  # That loads the library.
            continue
        paths.add(names)
        target = reduce(getattr, names, cupy)
        if not isinstance(node, ast.Call) or isinstance(target, type):
            continue
        keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
        if isinstance(target, cupy.ufunc):
            assert keywords.keys() <= {"out", "dtype", "casting"}, names
        else:
            get_signature(target).bind_partial(*node.args, **keywords)
    return paths


def test_every_name_and_argument_exists_in_cupy():
    files = [*ROOT.glob("engine/**/*.py"), *ROOT.glob("kernels/**/*.py")]
    files += ROOT.glob("bench/gpu_*.py")
    paths = set().union(*(check_source(file.read_text("utf-8")) for file in files))
    assert {("argsort",), ("linalg", "eigh"), ("cuda", "runtime", "memGetInfo")} <= paths


@pytest.mark.parametrize(
    "line",
    ["xp.errstate", "device.xp.argsort(a, order=1)", "get_namespace(a).sqrt(a, where=b)"],
)
def test_invalid_cupy_calls_are_detected(line):
    with pytest.raises((AttributeError, TypeError, AssertionError)):
        check_source(line)


def test_the_fake_gpu_has_cupys_cublas_call():
    cublas = pytest.importorskip("cupy_backends.cuda.libs.cublas", exc_type=ImportError)
    assert list(get_signature(cublas.gemmStridedBatchedEx).parameters) == GEMM_PARAMETERS.split()
    assert {name: getattr(cublas, name) for name in CUBLAS_CONSTANTS} == CUBLAS_CONSTANTS


def test_the_extra_for_the_installed_cupy_brings_the_cuda_libraries():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [Requirement(project["optional-dependencies"][f"cuda{n}"][0]) for n in (12, 13)]
    installed = {package.name: package for package in importlib.metadata.distributions()}
    if not (matches := [extra for extra in extras if extra.name in installed]):
        pytest.skip("This CuPy did not come from one of the extras.")
    package = installed[matches[0].name]
    assert package.version in matches[0].specifier
    (extra,) = matches[0].extras
    requirements = " ".join(line for line in package.requires if f'extra == "{extra}"' in line)
    assert all(library in requirements for library in ("cublas", "cusolver", "nvrtc", "cudart"))
