"""A run in words, for printed summaries and for reports."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from sklearn_treestab.metrics import perturbation_curve
from sklearn_treestab.metrics._contingency import is_trivial
from sklearn_treestab.model_selection._resampling import SUMMARY_COLUMNS, Run
from sklearn_treestab.tree._unwrap import unwrap
from sklearn_treestab.utils._statistics import MIN_UNITS
from sklearn_treestab.utils._text import interval_text, number, text_table, wrap
from sklearn_treestab.utils._validation import n_rows


def describe_design(run: Run) -> str:
    """Say what was fitted and what was compared."""
    data = run.data
    splits = f"{len(run.models)} splits"
    if data.n_repeats > 1:
        each = len(run.models) // data.n_repeats
        splits = f"{data.n_repeats} repetitions of {each} splits"
    rows = f"{n_rows(data.X_eval):,}"
    pairs = f"{len(run.pairs):,} pair{'s' if len(run.pairs) > 1 else ''} of models"
    where = f"{rows} fresh rows" if data.fresh else f"all {rows} rows"
    return f"{pairs}, from {splits}, compared on {where}."


def caveats(run: Run) -> list[str]:
    """List what a reader must know before trusting the numbers."""
    data = run.data
    if (overlap := data.overlap(run.alive)) == 0:
        notes = ["Paired models share no training rows (overlap 0%)."]
    else:
        notes = [
            f"Paired models share {overlap:.0%} of their training rows. This overlap "
            "makes them look more stable than new data would: an adjusted score can "
            "be well above 0 on pure noise. Disjoint halves (cv=None) avoid that."
        ]
    unit = "repetitions" if data.n_repeats > 1 else "models"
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
        times_tested = np.bincount(np.concatenate([test for _, test in data.splits]))
        if data.n_repeats == 1 and times_tested.max(initial=0) <= 1:
            notes[-1] += " Folds are not independent, so they are approximate."
    if failed := len(run.models) - len(run.alive):
        notes.append(f"{failed} of the {len(run.models)} fits failed and are left out.")
    if run.full is None:
        notes.append("The fit on all rows failed, so nothing is compared with it.")
    regions = [output.regions for output in run.model_set.outputs[: len(run.alive)]]
    if unsplit := sum(codes is not None and not codes.any() for codes in regions):
        notes.append(
            f"{unsplit} of the models put every row in one region. That is no evidence "
            "of stability: adjusted scores count it as 0, the others as they are."
        )
    return notes


def summary_text(run: Run, table: Mapping[str, Any]) -> str:
    """Write the report that ``StabilityCV.summary`` returns."""
    rows = [["measure", "mean", "95% interval", "min", "max", "to full"]]
    for row, name in enumerate(table["measure"]):
        mean, _, low, high, *rest = (table[column][row] for column in SUMMARY_COLUMNS)
        rows.append([name, number(mean), interval_text(low, high), *map(number, rest)])
    tested = {k: v[run.alive] for k, v in run.results.items() if k.startswith("test_")}
    scores = [
        f"{key} {number(values.mean())} (sd {number(values.std())})"
        for key, values in tested.items()
    ]
    parts = unwrap(run.estimator, fitted=False)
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
        [wrap(finding) for finding in findings(run)],
        [wrap(f"{measure.name} ({measure.meaning})", "  ") for measure in run.measures],
        [wrap(f"* {note}", "  ") for note in caveats(run)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def findings(run: Run) -> list[str]:
    """List what the run shows beyond its table."""
    if yardstick(run) is None:
        return []
    return [perturbation_sentence(perturbation(run).equivalent_ratio)]


def yardstick(run: Run) -> int | None:
    """Pick the model whose regions are perturbed, if swaps can change any.

    The curve's height follows the sizes of the regions, so it is the resampled model
    of median Σa². The model of all rows can have twice as many leaves.
    """
    if run.model_set.outputs[0].regions is None:
        return None
    partitions = run.model_set.partitions
    usable = np.flatnonzero(~is_trivial(partitions)[: len(run.alive)])
    squares = [partitions.masses[index] @ partitions.masses[index] for index in usable]
    ranked = usable[np.argsort(squares, kind="stable")]
    return int(ranked[len(ranked) // 2]) if len(ranked) else None


def perturbation(run: Run) -> Bunch:
    """Place the pairs' region compatibility on a typical model's curve."""
    return run.model_set.cached("perturbation", lambda: _perturbation(run))


def _perturbation(run: Run) -> Bunch:
    if (chosen := yardstick(run)) is None:
        raise ValueError(
            "Swapping rows needs the models' regions, and more than one of them. "
            "Include a region measure, and use a tree that splits."
        )
    partitions = run.model_set.partitions
    # The copies of a large partition differ so little that a few will do.
    n_copies = int(np.clip(300_000 // partitions.n_rows, 1, 30))
    curve = perturbation_curve(
        partitions.codes[chosen], n_copies=n_copies, sample_weight=partitions.weights
    )
    values = np.sqrt(run.model_set.overlaps(run.data.pairs(run.alive)).jaccard)
    observed = {"min": values.min(), "mean": values.mean(), "max": values.max()}
    return Bunch(
        curve=curve,
        index=int(run.alive[chosen]),
        region_compatibility={key: float(rc) for key, rc in observed.items()},
        equivalent_ratio={
            key: curve.equivalent_ratio(rc) for key, rc in observed.items()
        },
    )


def perturbation_sentence(ratios: dict[str, float]) -> str:
    """Put equivalent ratios in plain words."""

    def percent(ratio: float) -> str:
        return "under 1%" if 0 < ratio < 0.005 else f"{ratio:.0%}"

    text = (
        f"These trees differ as much as swapping {percent(ratios['mean'])} of row "
        f"pairs between leaves would ({percent(ratios['min'])} for the closest two, "
        f"{percent(ratios['max'])} for the furthest)."
    )
    if ratios["max"] == 0.5:
        text += " 50% is the end of the scale, which trees of unlike sizes can pass."
    return text
