"""The building blocks of the report: escaped text, small charts and the style sheet."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_treestab.display._boxes import RECURRENCE, Box
from sklearn_treestab.display._plot._canvas import BLUE, ORANGE, one_line
from sklearn_treestab.display._plot._features import threshold_histogram

_OPEN_LEVELS, _OPEN_NODES = 3, 40
_MAX_LETTERS = 2000
_SHOWN_ROWS, LISTED_ROWS = 12, 100

#: Every rule is scoped, so that the report does not restyle a notebook.
STYLE = """
.treestab{background:#fff;color:#16181d;font:16px/1.5 system-ui,sans-serif;
max-width:56rem;margin:0 auto;padding:1rem;overflow-wrap:anywhere;text-align:left}
.treestab,.treestab *{box-sizing:border-box;print-color-adjust:exact}
.treestab h1{font-size:1.7em;line-height:1.2;margin:.4em 0}
.treestab h2{font-size:1.25em;margin:1.8em 0 .3em;border-bottom:1px solid #d5d7db}
.treestab p{margin:.5em 0}
.treestab .soft{color:#4d525c;font-size:.9em}
.treestab .lead{background:#f3f6f9;border-left:4px solid #0072b2;padding:.3em 1em}
.treestab summary{cursor:pointer}
.treestab .key span{display:inline-block;padding:0 .5em;margin:2px;border-radius:4px}
.treestab .tree ul{list-style:none;margin:0;padding:0}
.treestab .tree ul ul{margin-left:min(.6em,1vw);padding-left:min(1.1em,1.5vw);
border-left:1px solid #b4b8c0}
.treestab .tree li{margin:.3em 0}
.treestab .node{display:inline-block;max-width:calc(100% - 1.3em);vertical-align:top;
border:1px solid #8a8f98;border-radius:6px;padding:.1em .5em}
.treestab .node.leaf{border-radius:0}
.treestab li>.node{margin-left:1.06em}
.treestab .node.folded{border-style:dashed}
.treestab .node small{color:#2b2f36;font-size:.85em;display:inline-block}
.treestab .entry{border-bottom:1px solid #e6e8eb;padding:.55em 0}
.treestab .facts{display:grid;gap:.2em 1.2em;margin-top:.2em;font-size:.9em;
grid-template-columns:repeat(auto-fill,minmax(15em,1fr));color:#33373f}
.treestab table{border-collapse:collapse;width:100%;font-size:14px}
.treestab th,.treestab td{text-align:left;vertical-align:top;padding:3px 12px 3px 0;
border-bottom:1px solid #e6e8eb}
.treestab svg{display:block;width:100%}
.treestab .ends{display:flex;justify-content:space-between}
.treestab .more>summary{padding:.6em 0;color:#005a8c}
"""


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
    return f'<p class="{style}">{escape(text)}</p>'


def section(title: str, how_to_read: str, body: str) -> str:
    """Put a heading and a line of advice over ``body``, which is HTML."""
    return f"<section><h2>{title}</h2>{paragraph(how_to_read, 'soft')}{body}</section>"


def table(
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    *,
    total: int | None = None,
    source: str = "",
) -> str:
    """Write rows of HTML cells under plain headings, and fold all but the first few.

    Where there are ``total`` rows in all, say that ``source`` lists them.
    """
    names = [escape(heading) for heading in headings]
    head = "".join(f"<th>{name}</th>" for name in names)

    def write(part: Sequence[Sequence[str]]) -> str:
        body = "</tr><tr>".join(
            "".join(
                f'<td data-label="{name}">{cell}</td>'
                for name, cell in zip(names, row, strict=True)
            )
            for row in part
        )
        return f"<table><thead><tr>{head}</tr></thead><tr>{body}</tr></table>"

    first, rest = rows[:_SHOWN_ROWS], rows[_SHOWN_ROWS:]
    markup = write(first) if first else ""
    if rest:
        summary = f"<summary>{len(rest):,} more</summary>"
        markup += f'<details class="more">{summary}{write(rest)}</details>'
    if total is not None and total > len(rows):
        markup += paragraph(f"{source} lists all {total:,}.", "soft")
    return markup


def entry(heading: str, facts: Iterable[str]) -> str:
    """Write one item of a list, from HTML. Its facts stack on a narrow screen."""
    cells = "".join(f"<div>{fact}</div>" for fact in facts if fact)
    return f'<div class="entry">{heading}<div class="facts">{cells}</div></div>'


def entries(items: Sequence[str], shown: int, total: int, source: str) -> str:
    """Show the first items, fold the others, and say where the rest of ``total`` is."""
    rest = "".join(items[shown:])
    if total > len(items):
        rest += paragraph(f"{source} lists all {total:,}.", "soft")
    if rest:
        summary = f"<summary>Show {len(items) - shown:,} more</summary>"
        rest = f'<details class="more">{summary}{rest}</details>'
    return "".join(items[:shown]) + rest


def meter(label: str, share: float, low: float = math.nan, high: float = 0.0) -> str:
    """Write plain text over a bar from 0 to 1, with a line for its interval."""
    shapes = '<rect width="100%" height="8" fill="#e6e8eb"/>'
    shapes += f'<rect width="{share:.1%}" height="8" fill="#72b4e0"/>'
    if not math.isnan(low):
        shapes += f'<rect x="{low:.1%}" width="{high - low:.1%}" y="3" height="2"/>'
    return f'{escape(label)}<svg height="8" aria-hidden="true">{shapes}</svg>'


def threshold_chart(row: Mapping[str, Any]) -> str:
    """Draw a histogram of thresholds, with the full-data tree's marked below it."""
    full_thresholds = row["full_cuts"]
    if not len(row["cuts"]):
        return ""
    heights, edges = threshold_histogram(row)
    step, heights = 100 / len(heights), np.ceil(28 * heights / (heights.max() or 1))
    bars = "".join(
        f"M{place * step:.1f} 28v-{height:.0f}h{step * 0.9:.1f}V28z"
        for place, height in enumerate(heights)
        if height
    )
    places = np.unique(
        np.round(99 * (full_thresholds - edges[0]) / (edges[-1] - edges[0]))
    )
    marks = "".join(f"M{place:.0f} 30h1v7h-1z" for place in places)
    low, high = numbers(edges[0], edges[-1])
    return (
        '<svg height="37" viewBox="0 0 100 37" preserveAspectRatio="none" role="img" '
        f'aria-label="Histogram of thresholds"><path d="{bars}" fill="{BLUE}"/>'
        '<path d="M0 28h100v1H0z" fill="#b4b8c0"/>'
        f'<path d="{marks}" fill="{ORANGE}"/></svg>'
        f'<div class="ends"><span>{low}</span><span>thresholds</span>'
        f"<span>{high}</span></div>"
    )


def numbers(low: float, high: float) -> tuple[str, str]:
    """Write the ends of a range with the digits that tell them apart."""
    size, gap = max(abs(low), abs(high)), high - low
    digits = 2 + math.ceil(math.log10(size / gap)) if gap > 0 else 6
    digits = min(max(digits, 4), 15)
    first, second = (f"{float(f'{end:.{digits}g}'):.15g}" for end in (low, high))
    return first, second


def tree_list(levels: list[list[Box]]) -> str:
    """Write a folded tree as nested lists, whose lower levels open on a click."""
    shown = np.cumsum([len(level) for level in levels])
    n_open = np.clip(np.count_nonzero(shown <= _OPEN_NODES) - 1, 1, _OPEN_LEVELS)
    items: list[str] = []
    for depth in range(len(levels) - 1, -1, -1):
        below, items = items, []
        for box in levels[depth]:
            edge = f"<i>{escape(box.edge)}:</i> " if box.edge else ""
            edge += "predict " if box.kind == "leaf" else ""
            item = (
                f'<span class="node {box.kind}" style="background:{box.fill}">{edge}'
                f"<b>{escape(box.title)}</b> "
                f"<small>{escape(' · '.join(box.details))}</small></span>"
            )
            if box.children:
                state = " open" if depth < n_open else ""
                inner = "".join(below[child] for child in box.children)
                item = f"<details{state}><summary>{item}</summary><ul>{inner}</ul>"
                item += "</details>"
            items.append(f"<li>{item}</li>")
    key = "".join(
        f'<span style="background:{fill}">{label}</span>'
        for label, fill in RECURRENCE.items()
    )
    return (
        f'<p class="key soft" style="color:#16181d">Split recurs in: {key}</p>'
        f'<div class="tree"><ul>{items[0]}</ul></div>'
    )
