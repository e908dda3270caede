"""Numbers and tables, as people read them."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_treestab.utils import Array

WIDTH = 88


def number(value: float) -> str:
    """Write a cell of a table. A value that does not exist is a dash."""
    return "-" if np.isnan(value) else f"{round(value, 3) + 0.0:.3f}"


def interval_text(low: float, high: float) -> str:
    """Write an interval as a cell of a table."""
    return "-" if np.isnan(low) else f"{number(low)} to {number(high)}"


def text_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align the first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
        for row in rows
    ]


def wrap(text: str, indent: str = "") -> str:
    """Break a paragraph into lines."""
    return textwrap.fill(text, WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def format_number(value: float) -> str:
    """Write a prediction or a weight with about six significant digits."""
    return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


def percent(share: float) -> str:
    """Write a share. Only none and all are 0% and 100%."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-12 else f"{share:.0%}"


def short_number(value: float, digits: int = 4) -> str:
    """Write a few significant digits, without an exponent for large numbers."""
    return format_number(float(f"{value:.{digits}g}"))


def pvalue_text(pvalue: float) -> str:
    """Write a p-value with the digits that matter."""
    return "<0.001" if pvalue < 0.001 else f"{pvalue:.{3 if pvalue < 0.1 else 2}f}"


def plural(count: int, noun: str, ending: str = "s") -> str:
    """Write a count with its noun."""
    return f"{count:,} {noun}{'' if count == 1 else ending}"


def objects(items: list[Any]) -> Array:
    """Make a column that holds each item as it is, arrays and dicts too."""
    return np.fromiter(items, dtype=object, count=len(items))


def in_order(table: dict[str, Array], order: Array) -> dict[str, Array]:
    """Reorder the rows of a table."""
    return {name: column[order] for name, column in table.items()}


def as_columns(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Turn rows into a table, with the columns that every row has."""
    names = ("learner", "first", "second")
    return {
        key: np.fromiter((row[key] for row in rows), object)
        if key in names
        else np.array([row[key] for row in rows])
        for key in rows[0]
        if all(key in row for row in rows)
    }
