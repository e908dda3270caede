"""Holmes and Trigg's Table 2: C4.5 in ten times ten-fold cross-validation."""

import time
import warnings

import numpy as np
from sklearn.model_selection import RepeatedStratifiedKFold

from benchmarks import datasets
from benchmarks.timing import verdict
from sklearn_treestab import StabilityCV
from sklearn_treestab.learners import C45Classifier

RELATIVE = ("rel_to_full", "rel_between")
DISTANCES = (*RELATIVE, "dist_to_full", "dist_between")


def our_row(name):
    evaluation = StabilityCV(
        C45Classifier(),
        cv=RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0),
        measures=["edit_distance", "relative_edit_distance"],
        error_score="raise",
        n_jobs=2,
    )
    return evaluation.fit(*datasets.load(name)).holmes_row()


def is_within_tolerance(ours, published):
    """Allow three times the published ± on both relative columns."""
    return all(
        abs(ours[key] - published[key]) <= 3 * published[f"{key}_sd"]
        for key in RELATIVE
    )


def line(name, source, row):
    cells = [f"{row[key]:7.2f} ±{row[f'{key}_sd']:<5.1f}" for key in DISTANCES]
    errors = f"{row['default_error']:8.2f}{row['cv_error']:9.2f}"
    return f"{name:<15}{source:<10}{errors}  {''.join(cells)}"


def main():
    datasets.require_data()
    warnings.filterwarnings("ignore", "The least populated class")
    start, rows, differing = time.perf_counter(), [], []
    print(f"{'':<25} default cv error  {''.join(f'{key:<14}' for key in DISTANCES)}")
    for name, printed in datasets.read_table("published/holmes_table2.csv").items():
        published = {key: float(printed[key]) for key in printed if key != "name"}
        rows.append(ours := our_row(name))
        if not is_within_tolerance(ours, published):
            differing.append(name)
        print(line(name, "ours", ours) + ("differs" if name in differing else ""))
        print(line("", "published", published), flush=True)
    minutes, matched = (time.perf_counter() - start) / 60, len(rows) - len(differing)
    correlation = np.corrcoef(
        [[row["cv_error"], row["rel_to_full"]] for row in rows], rowvar=False
    )[0, 1]
    print(
        f"\nWithin tolerance: {matched} of {len(rows)} "
        f"(target 18: {verdict(matched >= 18)})"
    )
    print(f"Rows that differ: {', '.join(differing) or 'none'}")
    print(
        f"Correlation of error with relative distance: {correlation:.3f} "
        f"(published 0.74 ± 0.05: {verdict(abs(correlation - 0.74) <= 0.05)})"
    )
    print(f"Time: {minutes:.1f} minutes (limit 10: {verdict(minutes < 10)})")


if __name__ == "__main__":
    main()
