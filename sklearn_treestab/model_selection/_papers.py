"""A run's results in the terms of the two papers."""

from __future__ import annotations

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import Bunch

from sklearn_treestab._data import Array, take_rows
from sklearn_treestab.metrics import perturbation_curve
from sklearn_treestab.metrics._chance import is_trivial
from sklearn_treestab.metrics._codes import check_ids, encode
from sklearn_treestab.model_selection._run import Run


def yardstick(run: Run) -> int | None:
    """Pick the model whose regions are perturbed, if swaps can change any.

    The curve's height follows the sizes of the regions, so it is the resampled model
    of median Σa². The model of all rows can have twice as many leaves.
    """
    if run.sample.readings[0].regions is None:
        return None
    partitions = run.sample.partitions
    usable = np.flatnonzero(~is_trivial(partitions)[: len(run.alive)])
    squares = [partitions.masses[index] @ partitions.masses[index] for index in usable]
    ranked = usable[np.argsort(squares, kind="stable")]
    return int(ranked[len(ranked) // 2]) if len(ranked) else None


def perturbation(run: Run) -> Bunch:
    """Place the pairs' region compatibility on a typical model's curve."""
    if (chosen := yardstick(run)) is None:
        raise ValueError(
            "Swapping rows needs the models' regions, and more than one of them. "
            "Include a region measure, and use a tree that splits."
        )
    partitions = run.sample.partitions
    # The copies of a large partition differ so little that a few will do.
    n_copies = int(np.clip(300_000 // partitions.n_rows, 1, 30))
    curve = perturbation_curve(
        partitions.codes[chosen], n_copies=n_copies, sample_weight=partitions.weights
    )
    values = np.sqrt(run.sample.overlaps(run.plan.design.pairs(run.alive)).jaccard)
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


def holmes_row(run: Run) -> dict[str, float]:
    """Return one row of Holmes and Trigg's Table 2."""
    data, design = run.plan.data, run.plan.design
    if (
        design.n_repeats < 2
        or not is_classifier(run.plan.job.estimator)
        or not {"edit_distance", "relative_edit_distance"} <= set(run.matrices)
    ):
        raise ValueError(
            "Holmes and Trigg's row needs a classifier, a repeated splitter such as "
            "RepeatedStratifiedKFold(n_splits=10, n_repeats=10), and "
            "measures=['edit_distance', 'relative_edit_distance']."
        )
    y = check_ids(data.y, "y")
    wrong = [
        run.fits[split].model.predict(take_rows(data.X, rows)) != y[rows]
        for split in run.alive
        if len(rows := design.splits[split][1])
    ]
    row = {
        "default_error": 100 * float(1 - np.bincount(encode(y)[1]).max() / len(y)),
        "cv_error": 100 * float(np.concatenate(wrong).mean()),
    }
    for prefix, name, scale in [
        ("rel", "relative_edit_distance", 100),
        ("dist", "edit_distance", 1),
    ]:
        for suffix, values, splits in [
            ("to_full", run.matrices[name][-1, run.alive], run.alive),
            ("between", run.pair_values(name), run.pairs[:, 0]),
        ]:
            means = scale * _group_means(values, design.repetition[splits])
            row[f"{prefix}_{suffix}"] = float(means.mean())
            row[f"{prefix}_{suffix}_sd"] = float(means.std(ddof=1))
    return row


def _group_means(values: Array, groups: Array) -> Array:
    codes = encode(groups)[1]
    return np.bincount(codes, values) / np.bincount(codes)
