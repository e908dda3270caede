"""The sections of the report, each from finished tables to HTML."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from sklearn_treestab.display._boxes import fold, percent, plural, recurrence_boxes
from sklearn_treestab.display._html import (
    cut_chart,
    entries,
    entry,
    escape,
    meter,
    numbers,
    paragraph,
    section,
    tree_list,
)
from sklearn_treestab.metrics._measures import MEASURES
from sklearn_treestab.model_selection._summary import interval_text, number
from sklearn_treestab.tree._conditions import format_number
from sklearn_treestab.tree._nodes import Nodes

Table = Mapping[str, Any]

#: These limits keep the page small, whatever the size of the tree.
_SHOWN, _LISTED = 8, 100
_TREE_LIMITS = 12, 400, 50


def rows_of(table: Table, limit: int | None = _LISTED) -> Iterator[dict[str, Any]]:
    """Yield the first rows of a table."""
    for values in zip(*(column[:limit] for column in table.values()), strict=True):
        yield dict(zip(table, values, strict=True))


def _stand_ins(shares: Mapping[str, float]) -> str:
    named = [f"{name} ({percent(share)})" for name, share in shares.items()]
    more = f" and {len(named) - 3} more" if len(named) > 3 else ""
    return escape(f"Stand-ins: {', '.join(named[:3])}{more}") if named else ""


def tree_section(nodes: Nodes, splits: Table, rules: Table) -> str:
    """Show the marked-up tree."""
    return section(
        "The tree",
        "This is the tree of all rows. A test recurs in a resampled tree that divides "
        "the same rows in nearly the same way, on whichever feature. Trust the blue "
        "ones: a test on pure noise can still recur in over half of the trees, all the "
        "more if they share training rows. Click a test to open or close it.",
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
    """List the tests, with the intervals of their cuts."""
    items = []
    for row in rows_of(splits):
        share = row["recurrence"], row["ci_low"], row["ci_high"]
        facts = [meter(f"Recurs in {percent(share[0])} of trees", *share)]
        if not math.isnan(row["cut_low"]):
            low, high = numbers(row["cut_low"], row["cut_high"])
            facts.append(f"Cut between {low} and {high}")
        where = f"where {row['where']}" if row["depth"] else "at the root"
        heading = (
            f'<b>{escape(row["test"])}</b> <span class="soft">{escape(where)}</span>'
        )
        items.append(entry(heading, [*facts, _stand_ins(row["stand_ins"])]))
    if not items:
        return ""
    return section(
        "The tests",
        "The most recurrent come first. The range of a cut comes from the trees that "
        "repeat the test on its own feature. A stand-in is another feature on which a "
        "tree divides the same rows, so the data barely favours one over the other.",
        entries(items, _SHOWN, len(splits["test"]), "split_stability"),
    )


def feature_section(usage: Table) -> str:
    """List the features that any tree tests."""
    used = (usage["frequency"] > 0) | usage["in_full"]
    items = []
    for row in rows_of({name: column[used] for name, column in usage.items()}):
        share = row["frequency"], row["ci_low"], row["ci_high"]
        note = "" if row["in_full"] else "not in the tree above"
        facts = [
            meter(f"Tested by {percent(share[0])} of trees", *share)
            + meter(f"Met by {percent(row['reach'])} of rows", row["reach"]),
            cut_chart(row),
            _stand_ins(row["stand_ins"]),
        ]
        heading = f'<b>{escape(row["feature"])}</b> <span class="soft">{note}</span>'
        items.append(entry(heading, facts))
    body = entries(items, _SHOWN, used.sum(), "feature_usage")
    if not used.all():
        body += paragraph(
            f"Number of features that no tree tests: {(~used).sum():,}.", "soft"
        )
    return section(
        "The features",
        "Deep trees test nearly every feature somewhere, so look also at the share of "
        "rows that meet it. Blue bars are the resampled trees' cuts, by the rows that "
        "they divide, and orange marks are the cuts of the tree above. One narrow peak "
        "means a firm threshold.",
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
