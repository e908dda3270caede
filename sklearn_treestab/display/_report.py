"""One HTML page on which parts of a tree can be trusted."""

from __future__ import annotations

import math
import os
import textwrap
from pathlib import Path
from typing import Any

from sklearn_treestab.display import _sections
from sklearn_treestab.display._boxes import RECURS_RELIABLY, percent, plural
from sklearn_treestab.display._html import STYLE, escape, paragraph
from sklearn_treestab.inspection._features import feature_table
from sklearn_treestab.inspection._resamples import NotInspectableError, Resamples
from sklearn_treestab.inspection._rules import rule_table
from sklearn_treestab.inspection._splits import Recurrence
from sklearn_treestab.model_selection._summary import caveats, describe_design, number
from sklearn_treestab.tree._reader import UnreadableTreeError

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
#: The measures on which 0 is chance, the preferred one first, and what they compare.
_AGAINST_CHANCE = {
    "adjusted_region": "group the rows",
    "adjusted_agreement": "label the rows",
    "feature_stability": "choose features",
}


class StabilityReport:
    """The page that :func:`stability_report` makes. A notebook shows it as it is.

    The constructor is not public.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import stability_report
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> stability_report(evaluation, title="Iris")
    <StabilityReport 'Iris': use save(path) to write it>
    """

    def __init__(self, title: str, body: str) -> None:
        self._title, self._body = title, body

    def __repr__(self) -> str:
        return f"<StabilityReport {self._title!r}: use save(path) to write it>"

    def _repr_html_(self) -> str:
        return f'<div class="treestab"><style>{STYLE}</style>{self._body}</div>'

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
            f"<style>body{{margin:0}}{STYLE}</style></head>"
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


def stability_report(
    evaluation: Any, *, title: str = "Stability report"
) -> StabilityReport:
    """Make one self-contained page on how stable a model is, and which parts are.

    It needs neither matplotlib nor a network. It holds names, labels, cuts and leaf
    values, but no rows. Where a model has no single tree that can be read, such as a
    forest, the page says so and shows the rest.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted.
    title : str, default="Stability report"
        The heading of the page.

    Returns
    -------
    report : StabilityReport
        Use ``save(path)``, or show it in a notebook.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.display import stability_report
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> "The rules" in stability_report(evaluation).to_html()
    True
    """
    resamples = Resamples(evaluation)
    if not isinstance(title, str):
        raise TypeError(f"title must be a string; got {type(title).__name__}.")
    run, gaps = resamples.run, []

    def attempt(make: Any) -> Any:
        try:
            return make(resamples)
        except (NotInspectableError, UnreadableTreeError) as error:
            gaps.append(str(error))
            return None

    found, rules = attempt(Recurrence), attempt(rule_table)
    overlap, *notes = caveats(run, evaluation.overlap_)
    lead = [_verdict(evaluation.summary_), _agreement(evaluation.summary_, resamples)]
    parts = []
    if rules is not None:
        if found is not None:
            parts.append(_sections.tree_section(found.nodes, found.table, rules))
        parts.append(_sections.rule_section(rules))
    if found is not None:
        lead.append(_recurrence(found.table))
        parts.append(_sections.split_section(found.table))
        parts.append(_sections.feature_section(feature_table(resamples, found)))
    notes = [*_scores(evaluation, resamples), *evaluation._findings(), *notes]
    parts.append(_sections.measure_section(evaluation.summary_, notes))
    model = textwrap.shorten(repr(run.plan.job.estimator), 240)
    opening = [
        f"<h1>{escape(title)}</h1>",
        paragraph(f"{model}: {describe_design(run)}", "soft"),
        '<div class="lead">',
        *(paragraph(text) for text in (*lead, overlap) if text),
        "</div>",
        *(paragraph(f"Parts are left out. {gap}", "soft") for gap in gaps[:1]),
    ]
    return StabilityReport(title, "\n".join(opening + parts))


def _verdict(summary: _sections.Table) -> str:
    rows = {row["measure"]: row for row in _sections.rows_of(summary, None)}
    name = next((name for name in _AGAINST_CHANCE if name in rows), None)
    if name is None:
        return (
            "None of the measures below is corrected for chance, so they can look good "
            "on pure noise. For a tree, add adjusted_region."
        )
    mean, low, high = (rows[name][key] for key in ("mean", "ci_low", "ci_high"))
    how = f"in {'very' if round(mean, 2) >= 0.8 else 'fairly'} similar ways"
    if low <= 0 or mean <= 0:
        how = "in ways that cannot be told from chance"
    elif round(mean, 2) < 0.5:
        how = "in quite different ways"
    interval = "" if math.isnan(low) else f" (95% interval {low:.2f} to {high:.2f})"
    return (
        f"Models fitted on different samples of the data {_AGAINST_CHANCE[name]} "
        f"{how}. They score {mean:.2f}{interval}, where 0 is chance and 1 is "
        "identical."
    )


def _agreement(summary: _sections.Table, resamples: Resamples) -> str:
    means = dict(zip(summary["measure"], summary["mean"], strict=True))
    if "agreement" not in means:
        return ""
    if resamples.traits.task == "classification":
        share = percent(means["agreement"])
        return f"On average, two of them give the same label to {share} of rows."
    return f"Their predictions have a concordance of {means['agreement']:.2f}, of 1."


def _recurrence(splits: _sections.Table) -> str:
    shares = splits["recurrence"]
    if not len(shares):
        return "The tree of all rows has no tests: it predicts the same for every row."
    firm = int((shares >= RECURS_RELIABLY).sum())
    return (
        f"The tree of all rows has {plural(len(shares), 'test')}, of which "
        f"{firm or 'none'} recur{'s' if firm < 2 else ''} in at least "
        f"{percent(RECURS_RELIABLY)} of the resampled trees."
    )


def _scores(evaluation: Any, resamples: Resamples) -> list[str]:
    scores = [
        f"{key.removeprefix('test_')} {number(values[resamples.run.alive].mean())}"
        for key, values in evaluation.cv_results_.items()
        if key.startswith("test_")
    ]
    text = f"Stable is not the same as right. On held-out rows: {', '.join(scores)}."
    return [text] if scores else []
