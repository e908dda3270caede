"""A finished page, and the Jinja environment that renders one from ``templates``.

A page is a function that computes, a template that holds the wording and the markup,
and a subclass of :class:`Report`. ``templates/parts.html`` has the building blocks.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jinja2

from sklearn_treestab.display._boxes import fold
from sklearn_treestab.display._plot._canvas import one_line
from sklearn_treestab.tree._export._rate_text import class_text, share_text
from sklearn_treestab.utils import _text

#: These limits keep a page small, whatever the size of the tree.
LISTED_ROWS, _MAX_LETTERS = 100, 2000


class Report:
    """A finished page. It holds text alone, so a pickle of it opens in any release."""

    def __init__(self, title: str, body: str) -> None:
        self._title, self._body = title, body

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._title!r}: use save(path) to write it>"

    def _repr_html_(self) -> str:
        return render("notebook.html", body=self._body)

    def to_html(self) -> str:
        """Return the page.

        Returns
        -------
        html : str
            A whole document, without scripts or links to other files.
        """
        return render("document.html", title=self._title, body=self._body)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page to a file.

        Parameters
        ----------
        path : str or path-like
            Such as ``"report.html"``. An existing file is replaced.
        """
        if not isinstance(path, (str, os.PathLike)):
            raise TypeError(
                f"path must be a file name; got {type(path).__name__}. "
                "For an open file, write to_html() to it."
            )
        Path(path).write_text(self.to_html(), encoding="utf-8")


def check_title(title: Any) -> str:
    """Refuse a title that is not text."""
    if not isinstance(title, str):
        raise TypeError(f"title must be a string; got {type(title).__name__}.")
    return str(title)


def render(template: str, **values: Any) -> str:
    """Fill in a file of ``templates``. Values are escaped, and none may be lacking."""
    markup = _TEMPLATES.get_template(template).render(values)
    return re.sub(r"\n\s*", " ", markup).strip()


def rows_of(
    columns: Mapping[str, Any], limit: int | None = LISTED_ROWS
) -> Iterator[dict[str, Any]]:
    """Yield the first rows of a table."""
    for values in zip(*(column[:limit] for column in columns.values()), strict=True):
        yield dict(zip(columns, values, strict=True))


def numbers(low: float, high: float) -> tuple[str, str]:
    """Write the ends of a range with the digits that tell them apart."""
    size, gap = max(abs(low), abs(high)), high - low
    digits = 2 + math.ceil(math.log10(size / gap)) if gap > 0 else 6
    digits = min(max(digits, 4), 15)
    first, second = (f"{float(f'{end:.{digits}g}'):.15g}" for end in (low, high))
    return first, second


def amount(value: float, digits: int = 4) -> str:
    """Write a few significant digits, with commas in a large number."""
    text = _text.short_number(value, digits)
    return f"{float(text):,.0f}" if 1e4 <= abs(value) < 1e15 else text


def _as_text(value: Any) -> Any:
    """Put whatever a template prints on one line of bounded length, unless markup."""
    if hasattr(value, "__html__"):
        return value
    line = one_line(value)
    if len(line) > _MAX_LETTERS:
        return f"{line[: _MAX_LETTERS // 2]} … {line[-_MAX_LETTERS // 2 :]}"
    return line


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    extensions=["jinja2.ext.do"],
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(
    rows_of=rows_of, fold=fold, numbers=numbers, interval=_text.interval_text
)
_TEMPLATES.filters.update(
    amount=amount,
    f=format,
    label=class_text,
    rate=share_text,
    number=_text.number,
    percent=_text.percent,
    plural=_text.plural,
    pvalue=_text.pvalue_text,
    short=_text.short_number,
)
_TEMPLATES.tests["nan"] = math.isnan
