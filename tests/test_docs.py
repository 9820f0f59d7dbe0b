"""Run the examples in the manual and in the docstrings."""

import doctest
import importlib
import importlib.util
import re
from pathlib import Path

import matplotlib
import pytest

import eigencut

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(?:<!-- needs: (\w+) -->\s*)?```python\n(.*?)```", re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE_PAGES = [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))]
MODULES = {getattr(getattr(eigencut, name), "__module__", "eigencut") for name in eigencut.__all__}


@pytest.mark.parametrize("page", EXAMPLE_PAGES, ids=lambda page: page.name)
def test_examples_on_a_page_run(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for requirement, code in BLOCK.findall(page.read_text("utf-8")):
        compiled = compile(code, str(page), "exec")
        if not requirement or (requirement != "gpu" and importlib.util.find_spec(requirement)):
            exec(compiled, namespace)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_their_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in list_anchors(target), f"{path} has no heading #{anchor}"


def test_docstring_examples_print_what_they_show():
    results = [doctest.testmod(importlib.import_module(name)) for name in sorted(MODULES)]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0
