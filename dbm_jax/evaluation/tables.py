"""Result tables, formatted for a terminal or passed to the HTML report."""

import numbers
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple


class Table(NamedTuple):
    """Rows of cells under named columns. A float shows one decimal, and None shows a dash.

    Attributes:
        notes: Sentences shown under the table.
        bars: For each row, a (value, low, high) that the HTML report draws as an error bar.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()
    bars: Sequence[tuple[float, float, float]] = ()

    def format_cells(self) -> list[list[str]]:
        """Returns the rows with each cell formatted as text."""
        return [[format_cell(cell) for cell in row] for row in self.rows]

    def with_label(self, *, synthetic: bool) -> Table:
        """Returns the table with its title marked by `label_title`."""
        return self._replace(title=label_title(self.title, synthetic=synthetic))

    def find_numeric_columns(self) -> list[bool]:
        """Returns whether each column holds numbers, and so is right-aligned."""
        return [
            any(isinstance(row[index], numbers.Real) for row in self.rows)
            for index in range(len(self.columns))
        ]

    def format_text(self) -> str:
        """Returns the title, the aligned columns and the notes as plain text."""
        header, *body = [list(self.columns), *self.format_cells()]
        widths = [max(map(_measure_width, column)) for column in zip(header, *body, strict=True)]
        rule = ["-" * width for width in widths]
        is_numeric = self.find_numeric_columns()
        lines = (
            "  ".join(map(_pad_cell, row, widths, is_numeric, strict=True))
            for row in (header, rule, *body)
        )
        return "\n".join([self.title, *map(str.rstrip, lines), *self.notes])


def format_interval(low: float, high: float) -> str:
    """Returns a confidence interval as "LOW to HIGH", with one decimal."""
    return f"{low:.1f} to {high:.1f}"


def label_title(title: str, *, synthetic: bool) -> str:
    """Returns `title`, followed by "(synthetic)" if the result is from synthetic data."""
    return f"{title} (synthetic)" if synthetic else title


def format_cell(cell: object) -> str:
    """Returns `cell` as text: a float with one decimal, and None as a dash."""
    if isinstance(cell, numbers.Real) and not isinstance(cell, numbers.Integral):
        return f"{cell:.1f}"
    return "-" if cell is None else str(cell)


def _measure_width(text: str) -> int:
    """Returns the width of `text` in terminal cells: 2 if wide, and 0 for combining marks."""
    spacing = (c for c in text if not unicodedata.combining(c))
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in spacing)


def _pad_cell(text: str, width: int, align_right: bool) -> str:
    padding = " " * (width - _measure_width(text))
    return padding + text if align_right else text + padding
