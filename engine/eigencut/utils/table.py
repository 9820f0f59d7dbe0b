"""Results that print as a table, in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from html import escape

from eigencut.utils.pickling import PickledByTag


class Tabular(PickledByTag, ABC):
    @abstractmethod
    def _format_cells(self) -> list[list[str]]:
        """Return rows of equal length."""

    @abstractmethod
    def _format_remarks(self) -> list[str]:
        """Return the lines that follow the table."""

    def __repr__(self) -> str:
        rows = self._format_cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([*lines, *self._format_remarks()])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f'<td style="text-align: left">{escape(cell)}</td>' for cell in row)
            for row in self._format_cells()
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{table}</table>" + "".join(
            f"<p>{escape(r)}</p>" for r in self._format_remarks()
        )
