"""The parts of a report on a forest, a booster, or another model without one tree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_treestab.display._report._html import (
    escape,
    meter,
    numbers,
    paragraph,
    rows_of,
    section,
    table,
)
from sklearn_treestab.inspection._importance._stability import (
    STEADY_SHARE,
    ImportanceStability,
    findings,
    importance_stability,
    rank_range,
)
from sklearn_treestab.inspection._resamples import NotInspectableError, Resamples
from sklearn_treestab.inspection._rows import row_table
from sklearn_treestab.utils._text import in_order, number, percent, pvalue_text
from sklearn_treestab.utils._validation import ParameterError

_LISTED_MOVERS = 12
#: Beside the typical row, the verdict names the one that this share of rows exceeds.
_TAIL = 0.05


def ensemble_sections(
    evaluation: Any, importance: ImportanceStability | None = None
) -> tuple[list[str], list[str]]:
    """Return sentences for the verdict, and sections on the drivers and the rows."""
    resamples = Resamples(evaluation)
    if importance is not None and not (
        isinstance(importance, ImportanceStability)
        and len(importance.importances) == len(resamples.views)
    ):
        expected = "the result of importance_stability on the same evaluation"
        raise ParameterError.of("importance", expected, importance)
    sentences, parts = [], []
    try:
        if importance is None:
            importance = importance_stability(evaluation, n_jobs=evaluation.n_jobs)
        verdict, *details = findings(importance)
        sentences.append(verdict)
        parts.append(_driver_section(importance, details))
    except NotInspectableError as error:
        parts.append(paragraph(f"The drivers are left out. {error}", "soft"))
    try:
        verdict, part = _rows(resamples)
        sentences.append(verdict)
        parts.append(part)
    except NotInspectableError as error:
        parts.append(paragraph(f"The rows are left out. {error}", "soft"))
    return sentences, parts


def _driver_section(result: ImportanceStability, details: list[str]) -> str:
    scale, rows = max(result.features["importance_max"].max(), 0) or 1.0, []
    for row in rows_of(result.features):
        mean, low, high = (row[f"importance{end}"] for end in ("", "_min", "_max"))
        shares = np.clip(np.array([mean, low, high]) / scale, 0, 1)
        rows.append(
            [
                escape(row["feature"]),
                _driver_verdict(row, result.alpha),
                meter(f"{number(mean)} ({number(low)} to {number(high)})", *shares),
                rank_range(row["rank_min"], row["rank_max"]),
                escape(percent(row["top_share"])),
                escape(pvalue_text(row["pvalue"])) if "pvalue" in row else "",
            ]
        )
    advice = (
        f"Importance is the {result.unit}: its mean, and its range over the refits."
    )
    if result.method == "permutation":
        advice += (
            " A driver holds if shuffling it does more harm than chance would, and "
            f"does harm in at least {percent(STEADY_SHARE)} of the refits. The model "
            "then relies on it, which does not make it a cause. Correlated features "
            "replace each other, so each can matter less than they do together."
        )
    top = f"In top {result.top_k}"
    headings = ["Feature", "Verdict", "Importance", "Rank", top, "p-value"]
    total = len(result.features["feature"])
    body = table(headings, rows, total=total, source="importance_stability")
    return section("The drivers", advice, body + "".join(map(paragraph, details)))


def _driver_verdict(row: Mapping[str, Any], alpha: float) -> str:
    if "holds" not in row:
        return ""
    if row["holds"]:
        return "<b>holds</b>"
    return "in some refits only" if row["pvalue"] <= alpha else "not shown to matter"


def _rows(resamples: Resamples) -> tuple[str, str]:
    """Return a sentence on how far scores move, and the rows that move most."""
    # A forest memorises its training rows, so those would seem to move the most.
    held_out = resamples.data.holds_out_twice()
    columns = row_table(resamples, held_out)
    key = next(key for key in ("probability_std", "std", "flip_rate") if key in columns)
    counted = resamples.rows[np.isfinite(columns[key][resamples.rows])]
    if not len(counted):
        raise NotInspectableError("No row that counts was held out from two models.")
    spreads = columns[key][counted]
    worst = counted[np.argsort(-spreads, kind="stable")[:_LISTED_MOVERS]]
    prefix, rows = key.removesuffix("std"), []
    for row in rows_of(in_order(columns, worst)):
        cells = [str(row["row"]), "", "", "", ""]
        if "probability_of" in row:
            cells[1] = escape(f"P({row['probability_of']})")
        if key != "flip_rate":
            cells[2] = f"{row[f'{prefix}mean']:.3g} (sd {row[key]:.2g})"
            ends = row[f"{prefix}min"], row[f"{prefix}max"]
            cells[3] = " to ".join(numbers(*ends))
            if prefix:
                cells[3] = meter(f"{ends[0]:.2f} to {ends[1]:.2f}", 0, *ends)
        if "flip_rate" in row:
            cells[4] = escape(percent(row["flip_rate"]))
        rows.append(cells)
    score = "Mean" if key == "probability_std" else "Prediction"
    headings = ["Row", "Probability", score, "Range", "Refits with another label"]
    which = "the refits that did not train on it" if held_out else "all the refits"
    advice = (
        f"Each row is scored by {which}, and named by its position in "
        f"{'X_eval' if resamples.data.fresh else 'X'}, from 0. row_instability lists "
        "every row."
    )
    part = section("The rows that move most", advice, table(headings, rows))
    return _movement(key, spreads), part


def _movement(key: str, spreads: Any) -> str:
    if key == "flip_rate":
        share = percent(np.mean(spreads > 0))
        return f"Some refit gives another label to {share} of rows."
    typical, tail = np.quantile(spreads, [0.5, 1 - _TAIL])
    score = "probability" if key == "probability_std" else "prediction"
    return (
        f"Between refits, the {score} of the median row has a standard deviation of "
        f"{typical:.2g}; for {percent(_TAIL)} of rows it is {tail:.2g} or more."
    )
