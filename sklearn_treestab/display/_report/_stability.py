"""One HTML page on which parts of a tree can be trusted."""

from __future__ import annotations

import math
import os
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sklearn_treestab.display._boxes import RECURS_RELIABLY, fold, recurrence_boxes
from sklearn_treestab.display._report._html import (
    STYLE,
    entries,
    entry,
    escape,
    meter,
    numbers,
    paragraph,
    rows_of,
    section,
    threshold_chart,
    tree_list,
)
from sklearn_treestab.inspection._features import feature_table
from sklearn_treestab.inspection._resamples import NotInspectableError, Resamples
from sklearn_treestab.inspection._rules import rule_table
from sklearn_treestab.inspection._splits import Recurrence
from sklearn_treestab.metrics._registry import MEASURES
from sklearn_treestab.model_selection._summary import caveats, describe_design, findings
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._readers._protocol import UnreadableTreeError
from sklearn_treestab.utils._text import (
    format_number,
    interval_text,
    number,
    percent,
    plural,
)

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
#: The measures on which 0 is chance, the preferred one first, and what they compare.
_AGAINST_CHANCE = {
    "adjusted_region": "group the rows",
    "adjusted_agreement": "label the rows",
    "feature_stability": "choose features",
}
#: These limits keep the page small, whatever the size of the tree.
_SHOWN, _LISTED = 8, 100
_TREE_LIMITS = 12, 400, 50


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

    It needs neither matplotlib nor a network. It holds names, labels, thresholds and
    leaf values, but no rows. Where a model has no single tree that can be read, such as
    a forest, the page says so and shows the rest.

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
    run, omissions = resamples.run, []

    def attempt(make: Any) -> Any:
        try:
            return make(resamples)
        except (NotInspectableError, UnreadableTreeError) as error:
            omissions.append(str(error))
            return None

    found, rules = attempt(Recurrence), attempt(rule_table)
    overlap, *notes = caveats(run)
    lead = [_verdict(evaluation.summary_), _agreement(evaluation.summary_, resamples)]
    parts = []
    if rules is not None:
        if found is not None:
            parts.append(tree_section(found.nodes, found.table, rules))
        parts.append(rule_section(rules))
    if found is not None:
        lead.append(_recurrence(found.table))
        parts.append(split_section(found.table))
        parts.append(feature_section(feature_table(resamples, found)))
    notes = [*_scores(evaluation, resamples), *findings(run), *notes]
    parts.append(measure_section(evaluation.summary_, notes))
    model = textwrap.shorten(repr(run.estimator), 240)
    opening = [
        f"<h1>{escape(title)}</h1>",
        paragraph(f"{model}: {describe_design(run)}", "soft"),
        '<div class="lead">',
        *(paragraph(text) for text in (*lead, overlap) if text),
        "</div>",
        *(paragraph(f"Parts are left out. {cause}", "soft") for cause in omissions[:1]),
    ]
    return StabilityReport(title, "\n".join(opening + parts))


def _verdict(summary: Table) -> str:
    rows = {row["measure"]: row for row in rows_of(summary, None)}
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


def _agreement(summary: Table, resamples: Resamples) -> str:
    means = dict(zip(summary["measure"], summary["mean"], strict=True))
    if "agreement" not in means:
        return ""
    if resamples.traits.task == "classification":
        share = percent(means["agreement"])
        return f"On average, two of them give the same label to {share} of rows."
    return f"Their predictions have a concordance of {means['agreement']:.2f}, of 1."


def _recurrence(splits: Table) -> str:
    shares = splits["recurrence"]
    if not len(shares):
        return "The tree of all rows has no splits: it predicts the same for every row."
    firm = int((shares >= RECURS_RELIABLY).sum())
    return (
        f"The tree of all rows has {plural(len(shares), 'test')}, of which "
        f"{firm or 'none'} recur{'s' if firm < 2 else ''} in at least "
        f"{percent(RECURS_RELIABLY)} of the resampled trees."
    )


def _scores(evaluation: Any, resamples: Resamples) -> list[str]:
    scores = [
        f"{key.removeprefix('split_')} {number(values[resamples.run.alive].mean())}"
        for key, values in evaluation.cv_results_.items()
        if key.startswith("split_")
    ]
    text = f"Stable is not the same as right. On held-out rows: {', '.join(scores)}."
    return [text] if scores else []


Table = Mapping[str, Any]


def _surrogates(shares: Mapping[str, float]) -> str:
    named = [f"{name} ({percent(share)})" for name, share in shares.items()]
    more = f" and {len(named) - 3} more" if len(named) > 3 else ""
    return escape(f"Surrogates: {', '.join(named[:3])}{more}") if named else ""


def tree_section(nodes: Nodes, splits: Table, rules: Table) -> str:
    """Show the marked-up tree."""
    return section(
        "The tree",
        "This is the tree of all rows. A split recurs in a resampled tree that divides "
        "the same rows in nearly the same way, on whichever feature. Trust the blue "
        "ones: a split on pure noise can still recur in over half of the trees, all "
        "the more if they share training rows. Click a split to open or close it.",
        tree_list(fold(recurrence_boxes(nodes, splits, rules), *_TREE_LIMITS)),
    )


def rule_section(rules: Table) -> str:
    """List the rules."""
    items, classifies = [], "prediction_holds" in rules
    for row in rows_of(rules):
        outcome = row["prediction"] if classifies else format_number(row["prediction"])
        start = "Always" if row["rule"] == "always" else f"If {row['rule']} then"
        facts = [escape(f"{plural(row['n_rows'], 'row')} ({percent(row['support'])})")]
        if row["n_rows"]:
            match = row["jaccard"], row["ci_low"], row["ci_high"]
            facts.append(meter(f"Match {match[0]:.2f}", *match))
            if classifies:
                holds = row["prediction_holds"]
                facts.append(meter(f"Prediction holds: {percent(holds)}", holds))
            else:
                facts.append(f"Prediction shifts by {row['prediction_shift']:.3g}")
        items.append(entry(f"{escape(start)} <b>{escape(outcome)}</b>", facts))
    ending = (
        "The prediction holds where a resampled tree gives a row the same label."
        if classifies
        else "The shift is the typical gap to what a resampled tree predicts."
    )
    return section(
        "The rules",
        "The most trustworthy come first. The match is 1 if every resampled tree has a "
        "leaf with exactly these rows, and near 0 if none has a similar one; the black "
        f"line is its 95% interval. {ending}",
        entries(items, _SHOWN, len(rules["rule"]), "rule_stability"),
    )


def split_section(splits: Table) -> str:
    """List the splits, with the intervals of their thresholds."""
    items = []
    for row in rows_of(splits):
        share = row["recurrence"], row["ci_low"], row["ci_high"]
        facts = [meter(f"Recurs in {percent(share[0])} of trees", *share)]
        if not math.isnan(row["cut_low"]):
            low, high = numbers(row["cut_low"], row["cut_high"])
            facts.append(f"Threshold between {low} and {high}")
        where = f"where {row['where']}" if row["depth"] else "at the root"
        heading = (
            f'<b>{escape(row["test"])}</b> <span class="soft">{escape(where)}</span>'
        )
        items.append(entry(heading, [*facts, _surrogates(row["stand_ins"])]))
    if not items:
        return ""
    return section(
        "The splits",
        "The most recurrent come first. The range of a threshold comes from the trees "
        "that repeat the split on its own feature. A surrogate is another feature on "
        "which a tree divides the same rows, so the data barely favours either.",
        entries(items, _SHOWN, len(splits["test"]), "split_stability"),
    )


def feature_section(usage: Table) -> str:
    """List the features that any tree splits on."""
    used = (usage["frequency"] > 0) | usage["in_full"]
    items = []
    for row in rows_of({name: column[used] for name, column in usage.items()}):
        share = row["frequency"], row["ci_low"], row["ci_high"]
        note = "" if row["in_full"] else "not in the tree above"
        facts = [
            meter(f"Split on by {percent(share[0])} of trees", *share)
            + meter(f"Met by {percent(row['reach'])} of rows", row["reach"]),
            threshold_chart(row),
            _surrogates(row["stand_ins"]),
        ]
        heading = f'<b>{escape(row["feature"])}</b> <span class="soft">{note}</span>'
        items.append(entry(heading, facts))
    body = entries(items, _SHOWN, used.sum(), "feature_usage")
    if not used.all():
        body += paragraph(
            f"Number of features that no tree splits on: {(~used).sum():,}.", "soft"
        )
    return section(
        "The features",
        "Deep trees split on nearly every feature somewhere, so look also at the share "
        "of rows that meet it. Blue bars are the resampled trees' thresholds, by the "
        "rows that they divide, and orange marks are those of the tree above. One "
        "narrow peak means a firm threshold.",
        body,
    )


def measure_section(summary: Table, notes: list[str]) -> str:
    """List the measures, and the notes that qualify them."""
    items = []
    for row in rows_of(summary, None):
        measure, mean = MEASURES[row["measure"]], f"Mean <b>{number(row['mean'])}</b>"
        if not math.isnan(row["ci_low"]):
            mean += f" ({interval_text(row['ci_low'], row['ci_high'])})"
        facts = [mean]
        if not measure.of_set:
            facts.append(f"Pairs from {number(row['min'])} to {number(row['max'])}")
        if not math.isnan(row["to_full"]):
            facts.append(f"Against the full model: {number(row['to_full'])}")
        better = "Higher" if measure.greater_is_better else "Lower"
        meaning = escape(f"{measure.meaning}. {better} is more stable.")
        heading = f'<b>{measure.name}</b> <span class="soft">{meaning}</span>'
        items.append(entry(heading, facts))
    return section(
        "The measures",
        "Each compares the resampled models with each other, with a 95% interval in "
        "brackets.",
        "".join(items) + "".join(paragraph(note, "soft") for note in notes),
    )
