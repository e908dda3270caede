"""The building blocks of reports: the page, escaped text, tables and small charts."""

from __future__ import annotations

import html
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sklearn_treestab.display._boxes import Box, fold
from sklearn_treestab.display._plot._canvas import BLUE, ORANGE, one_line
from sklearn_treestab.display._plot._features import threshold_histogram

#: These limits keep a page small, whatever the size of the tree.
_SHOWN_ROWS, LISTED_ROWS = 12, 100
_MAX_DEPTH, _MAX_ENDS, _MAX_BRANCHES = 12, 400, 50
_OPEN_NODES = 40
_MAX_LETTERS = 2000

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
#: Every rule is scoped, so that a report does not restyle a notebook.
_STYLE = """
.treestab{background:#fff;color:#16181d;font:15px/1.4 system-ui,sans-serif;
max-width:64rem;margin:0 auto;padding:1rem;overflow-wrap:anywhere;text-align:left}
.treestab,.treestab *{box-sizing:border-box;print-color-adjust:exact}
.treestab h1{font-size:24px;line-height:1.2;margin:.2em 0 .5em}
.treestab h2{font-size:18px;margin:0;display:inline}
.treestab h3{font-size:15px;margin:.4em 0 .2em;break-after:avoid}
.treestab p{margin:.35em 0;break-inside:avoid}
.treestab .soft,.treestab small{color:#454a54;font-size:13px}
.treestab .lead{background:#f3f6f9;border-left:4px solid #0072b2;padding:.3em .8em}
.treestab .lead p:first-child{font-weight:600;font-size:17px}
.treestab summary{cursor:pointer;break-after:avoid}
.treestab .part>summary{margin-top:1em;border-bottom:1px solid #b4b8c0}
.treestab .part>.soft:first-of-type{break-after:avoid}
.treestab .more>summary{padding:.3em 0;color:#005a8c;font-size:13px}
.treestab .key span{display:inline-block;padding:0 .5em;margin:1px;border-radius:4px;
color:#16181d;border:1px solid #b4b8c0}
.treestab .tree ul{list-style:none;margin:0;padding:0}
.treestab .tree ul ul{margin-left:min(.3em,.5vw);padding-left:min(.9em,1.2vw);
border-left:1px solid #b4b8c0}
.treestab .tree li{margin:2px 0}
.treestab .tree summary{display:block}
.treestab .tree details:not([open])>summary b::after{content:" (+)"}
.treestab .node{display:flex;flex-wrap:wrap;gap:0 .8em;align-items:center;
border:1px solid #8a8f98;border-radius:6px;padding:0 .5em;break-inside:avoid}
.treestab .node>span{flex:1 1 auto}
.treestab .node.leaf{border-radius:0;border-color:#d5d7db}
.treestab .node.folded{border-style:dashed}
.treestab .node small{color:#16181d}
.treestab .sides{display:grid;break-inside:avoid;break-before:avoid;gap:0 1.2em;
grid-template-columns:repeat(auto-fit,minmax(min(19rem,100%),1fr))}
.treestab .sides .node small{flex-basis:100%}
.treestab table{border-collapse:collapse;width:100%;font-size:13px;margin:0}
.treestab th,.treestab td{text-align:left;vertical-align:top;padding:2px 12px 2px 0;
border-bottom:1px solid #e6e8eb}
.treestab th{overflow-wrap:normal;vertical-align:bottom}
.treestab .short{white-space:nowrap}
.treestab tr{break-inside:avoid}
.treestab svg{display:block;width:7rem}
.treestab svg[role=img],.treestab .ends{width:12rem}
.treestab .ends{display:flex;justify-content:space-between;gap:1em}
.treestab dl{display:grid;grid-template-columns:fit-content(30%) 1fr;gap:2px 1em;
font-size:13px;margin:.35em 0}
.treestab dt{font-weight:600}
.treestab dd{margin:0}
"""
#: On a phone a table's rows become lists. On paper nothing stays folded.
_PAGE_STYLE = """
body{margin:0}
@page{margin:14mm}
@media screen and (max-width:44rem){
.treestab thead,.treestab td:empty{display:none}
.treestab tr{display:block;padding:4px 0;border-bottom:1px solid #d5d7db}
.treestab td{display:block;border:0;padding:0}
.treestab .short{white-space:normal}
.treestab td+td::before{content:attr(data-label) ": ";color:#454a54}
.treestab dl{display:block}}
@media print{
.treestab{max-width:none;padding:0;zoom:.8}
.treestab details::details-content{content-visibility:visible}
.treestab summary{list-style:none}
.treestab .tree details:not([open])>summary b::after{content:none}}
"""
#: A cell of up to this many letters is not broken across lines.
_SHORT_CELL = 26


class Report:
    """A finished page."""

    def __init__(self, title: str, body: str) -> None:
        self._title, self._body = title, body

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._title!r}: use save(path) to write it>"

    def _repr_html_(self) -> str:
        return f'<div class="treestab"><style>{_STYLE}</style>{self._body}</div>'

    def to_html(self) -> str:
        """Return the page.

        Returns
        -------
        html : str
            A whole document, without scripts or links to other files.
        """
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<link rel="icon" href="data:,"><title>{escape(self._title)}</title>'
            f"<style>{_STYLE}{_PAGE_STYLE}</style></head>"
            f'<body><main class="treestab">{self._body}</main></body></html>\n'
        )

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


def check_title(title: Any) -> None:
    """Refuse a title that is not text."""
    if not isinstance(title, str):
        raise TypeError(f"title must be a string; got {type(title).__name__}.")


def body_of(title: str, verdict: Sequence[str], parts: Sequence[str]) -> str:
    """Put a heading and a verdict of plain sentences over sections of HTML."""
    lead = "".join(paragraph(text) for text in verdict if text)
    opening = f'<h1>{escape(title)}</h1><div class="lead">{lead}</div>'
    return "\n".join([opening, *filter(None, parts)])


def escape(text: Any) -> str:
    """Make any value plain text in a page."""
    line = one_line(text)
    if len(line) > _MAX_LETTERS:
        line = f"{line[: _MAX_LETTERS // 2]} … {line[-_MAX_LETTERS // 2 :]}"
    return html.escape(line)


def rows_of(
    columns: Mapping[str, Any], limit: int | None = LISTED_ROWS
) -> Iterator[dict[str, Any]]:
    """Yield the first rows of a table."""
    for values in zip(*(column[:limit] for column in columns.values()), strict=True):
        yield dict(zip(columns, values, strict=True))


def paragraph(text: str, style: str = "") -> str:
    """Write plain text as a paragraph."""
    return f'<p class="{style}">{escape(text)}</p>' if text else ""


def aside(text: Any) -> str:
    """Write plain text that qualifies what stands before it."""
    return f' <span class="soft">{escape(text)}</span>'


def section(title: str, how_to_read: str, body: str, *, folded: bool = False) -> str:
    """Put a heading and a line of advice over ``body``, which is HTML."""
    return (
        f'<details class="part"{"" if folded else " open"}><summary><h2>{title}</h2>'
        f"</summary>{paragraph(how_to_read, 'soft')}{body}</details>"
    )


def table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    *,
    total: int | None = None,
    source: str = "",
) -> str:
    """Write rows of HTML cells under plain headings, and fold all but the first few.

    Empty columns are left out. Where there are ``total`` rows in all, say that
    ``source`` lists them.
    """
    used = [k for k in range(len(headings)) if any(row[k] for row in rows)]
    head = "".join(f"<th>{escape(headings[k])}</th>" for k in used)

    def cell(row: Sequence[str], k: int) -> str:
        style = ' class="short"' if len(row[k].split("<svg")[0]) <= _SHORT_CELL else ""
        return f'<td data-label="{escape(headings[k])}"{style}>{row[k]}</td>'

    def write(part: Sequence[Sequence[str]]) -> str:
        body = "".join(
            f"<tr>{''.join(cell(row, k) for k in used)}</tr>" for row in part
        )
        return f"<table><thead><tr>{head}</tr></thead>{body}</table>"

    first, rest = rows[:_SHOWN_ROWS], rows[_SHOWN_ROWS:]
    markup = write(first) if first else ""
    if rest:
        summary = f"<summary>{len(rest):,} more</summary>"
        markup += f'<details class="more">{summary}{write(rest)}</details>'
    if total is not None and total > len(rows):
        note = f"{source} lists all {total:,}." if source else ""
        markup += paragraph(note or f"{total - len(rows):,} more are left out.", "soft")
    return markup


def facts(items: Sequence[tuple[str, str]]) -> str:
    """List plain texts under their names."""
    pairs = (f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in items)
    return f"<dl>{''.join(pairs)}</dl>"


def bar(share: float, low: float = math.nan, high: float = 0.0) -> str:
    """Draw a bar from 0 to 1, with a line for its interval."""
    shapes = '<rect width="100%" height="7" fill="#e6e8eb"/>'
    shapes += f'<rect width="{share:.1%}" height="7" fill="#72b4e0"/>'
    if not math.isnan(low):
        shapes += f'<rect x="{low:.1%}" width="{high - low:.1%}" y="2.5" height="2"/>'
    return f'<svg height="7" aria-hidden="true">{shapes}</svg>'


def meter(label: str, share: float, low: float = math.nan, high: float = 0.0) -> str:
    """Write plain text over a :func:`bar`."""
    return escape(label) + bar(share, low, high)


def threshold_chart(row: Mapping[str, Any]) -> str:
    """Draw a histogram of thresholds, with the full-data tree's marked below it."""
    own = row["full_cuts"]
    if not len(row["cuts"]):
        return ""
    heights, edges = threshold_histogram(row)
    step, heights = 100 / len(heights), np.ceil(16 * heights / (heights.max() or 1))
    bars = "".join(
        f"M{place * step:.1f} 16v-{height:.0f}h{step * 0.9:.1f}V16z"
        for place, height in enumerate(heights)
        if height
    )
    places = np.unique(np.round(99 * (own - edges[0]) / (edges[-1] - edges[0])))
    marks = "".join(f"M{place:.0f} 18h1v5h-1z" for place in places)
    low, high = numbers(edges[0], edges[-1])
    return (
        '<svg height="23" viewBox="0 0 100 23" preserveAspectRatio="none" role="img" '
        f'aria-label="Histogram of thresholds"><path d="{bars}" fill="{BLUE}"/>'
        '<path d="M0 16h100v1H0z" fill="#b4b8c0"/>'
        f'<path d="{marks}" fill="{ORANGE}"/></svg>'
        f'<div class="ends"><span>{low}</span><span>{high}</span></div>'
    )


def numbers(low: float, high: float) -> tuple[str, str]:
    """Write the ends of a range with the digits that tell them apart."""
    size, gap = max(abs(low), abs(high)), high - low
    digits = 2 + math.ceil(math.log10(size / gap)) if gap > 0 else 6
    digits = min(max(digits, 4), 15)
    first, second = (f"{float(f'{end:.{digits}g}'):.15g}" for end in (low, high))
    return first, second


def colour_key(title: str, fills: Mapping[str, str]) -> str:
    """Say what the colours of a tree mean."""
    swatches = "".join(
        f'<span style="background:{fill}">{label}</span>'
        for label, fill in fills.items()
    )
    return f'<p class="key soft">{title} {swatches}</p>'


def tree_list(boxes: list[Box]) -> str:
    """Write a tree as nested lists. The lower levels of a large one open on a click."""
    levels = fold(boxes, _MAX_DEPTH, _MAX_ENDS, _MAX_BRANCHES)
    shown = np.cumsum([len(level) for level in levels])
    n_open = max(int(np.sum(shown <= _OPEN_NODES)) - 1, 1)
    items: list[str] = []
    for depth in range(len(levels) - 1, -1, -1):
        below, items = items, []
        for box in levels[depth]:
            item = _node(box)
            if box.children:
                state = " open" if depth < n_open else ""
                inner = "".join(below[child] for child in box.children)
                item = f"<details{state}><summary>{item}</summary><ul>{inner}</ul>"
                item += "</details>"
            items.append(f"<li>{item}</li>")
    return f'<div class="tree"><ul>{items[0]}</ul></div>'


def _node(box: Box) -> str:
    edge = f"<i>{escape(box.edge)}:</i> " if box.edge else ""
    edge += "predict " if box.kind == "leaf" else ""
    return (
        f'<span class="node {box.kind}" style="background:{box.fill}">'
        f"<span>{edge}<b>{escape(box.title)}</b></span> "
        f"<small>{escape(' · '.join(box.details))}</small>"
        f"{bar(*box.bar) if box.bar else ''}</span>"
    )
