"""Results as JSON files and as Markdown tables."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

RESULTS_DIRECTORY = Path(__file__).parent / "results"


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table whose columns line up, so that it also reads well in a terminal."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def format_cell(value: float | None, spec: str) -> str:
    return "" if value is None else format(value, spec)


def write_json(path: Path, content: object) -> None:
    """Replace the file in one step, so that an interrupted benchmark leaves it whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(content, indent=1))
    partial.replace(path)
