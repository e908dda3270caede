"""The results of a run as one table, and in words."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_treestab._data import n_rows
from sklearn_treestab.model_selection._jackknife import MIN_UNITS
from sklearn_treestab.model_selection._run import Run
from sklearn_treestab.tree._unwrap import unwrap

WIDTH = 88
_COLUMNS = ("mean", "se", "ci_low", "ci_high", "min", "max", "to_full")


def summary_table(run: Run) -> dict[str, Any]:
    """Return one row per measure. A measure of a set has no pairs to describe."""
    rows = []
    for measure in run.measures:
        estimate, of_pairs = run.estimate(measure), [np.nan] * 3
        if not measure.of_set:
            values = run.pair_values(measure.name)
            to_full = run.matrices[measure.name][-1, run.alive].mean()
            of_pairs = [values.min(), values.max(), to_full]
        rows.append([estimate.mean, estimate.se, *estimate.interval(), *of_pairs])
    names = np.array([measure.name for measure in run.measures], dtype=object)
    return {"measure": names, **dict(zip(_COLUMNS, np.array(rows).T, strict=True))}


def describe_design(run: Run) -> str:
    """Say what was fitted and what was compared."""
    design, data = run.plan.design, run.plan.data
    splits = f"{len(run.fits)} splits"
    if design.n_repeats > 1:
        each = len(run.fits) // design.n_repeats
        splits = f"{design.n_repeats} repetitions of {each} splits"
    rows = f"{n_rows(data.X_eval):,}"
    pairs = f"{len(run.pairs):,} pair{'s' if len(run.pairs) > 1 else ''} of models"
    where = f"{rows} fresh rows" if data.fresh else f"all {rows} rows"
    return f"{pairs}, from {splits}, compared on {where}."


def caveats(run: Run, overlap: float) -> list[str]:
    """List what a reader must know before trusting the numbers."""
    design = run.plan.design
    if overlap == 0:
        notes = ["Paired models share no training rows (overlap 0%)."]
    else:
        notes = [
            f"Paired models share {overlap:.0%} of their training rows. This overlap "
            "makes them look more stable than new data would: an adjusted score can "
            "be well above 0 on pure noise. Disjoint halves (cv=None) avoid that."
        ]
    unit = "repetitions" if design.n_repeats > 1 else "models"
    if run.n_units < MIN_UNITS:
        notes.append(
            f"There are no intervals: they need {MIN_UNITS} {unit}, and this run has "
            f"{run.n_units}."
        )
    else:
        notes.append(
            f"Intervals (jackknife over {run.n_units} {unit}) describe resampling "
            "noise on this data set, not the population."
        )
        times_tested = np.bincount(np.concatenate([test for _, test in design.splits]))
        if design.n_repeats == 1 and times_tested.max(initial=0) <= 1:
            notes[-1] += " Folds are not independent, so they are approximate."
    if failed := len(run.fits) - len(run.alive):
        notes.append(f"{failed} of the {len(run.fits)} fits failed and are left out.")
    if run.full.error is not None:
        notes.append("The fit on all rows failed, so nothing is compared with it.")
    regions = [reading.regions for reading in run.sample.readings[: len(run.alive)]]
    if unsplit := sum(codes is not None and not codes.any() for codes in regions):
        notes.append(
            f"{unsplit} of the models put every row in one region. That is no evidence "
            "of stability: adjusted scores count it as 0, the others as they are."
        )
    return notes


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


def summary_text(
    run: Run,
    table: Mapping[str, Any],
    results: Mapping[str, Any],
    overlap: float,
    findings: Sequence[str] = (),
) -> str:
    """Write the report that ``StabilityCV.summary`` returns."""
    rows = [["measure", "mean", "95% interval", "min", "max", "to full"]]
    for row, name in enumerate(table["measure"]):
        mean, _, low, high, *rest = (table[column][row] for column in _COLUMNS)
        rows.append([name, number(mean), interval_text(low, high), *map(number, rest)])
    tested = {k: v[run.alive] for k, v in results.items() if k.startswith("test_")}
    scores = [
        f"{key} {number(values.mean())} (sd {number(values.std())})"
        for key, values in tested.items()
    ]
    parts = unwrap(run.plan.job.estimator, fitted=False)
    model = " in ".join(
        [repr(parts.core), *(type(w).__name__ for w in parts.wrappers[::-1])]
    )
    sections = [
        [
            wrap(f"Stability of {textwrap.shorten(model, 240)}", "  "),
            wrap(describe_design(run)),
        ],
        text_table(rows),
        [wrap(f"On held-out rows: {', '.join(scores)}.", "  ")] if scores else [],
        [wrap(finding) for finding in findings],
        [wrap(f"{measure.name} ({measure.meaning})", "  ") for measure in run.measures],
        [wrap(f"* {note}", "  ") for note in caveats(run, overlap)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
