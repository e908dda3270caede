"""Which features the resampled trees split on, and at which thresholds."""

from __future__ import annotations

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.inspection._resamples import NotInspectableError, Resamples
from sklearn_treestab.inspection._splits import (
    MIN_ROWS,
    MIN_SIMILARITY,
    Recurrence,
)
from sklearn_treestab.metrics._feature_usage import share_met
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names
from sklearn_treestab.utils._text import in_order, objects
from sklearn_treestab.utils._validation import check_flag


def feature_usage(
    evaluation: Any,
    *,
    stand_ins: bool = True,
    min_similarity: float = MIN_SIMILARITY,
    min_rows: int = MIN_ROWS,
) -> dict[str, Array]:
    """Say how often the resampled trees split on each feature, and at which thresholds.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted, with a tree or an ensemble of trees as its estimator. Of an ensemble,
        every member counts as a tree. Its members split on noise too, so for its
        drivers see :func:`importance_stability`.
    stand_ins : bool, default=True
        Whether to add that column, which takes most of the time. An ensemble has none.
    min_similarity : float, default=0.7
        As in :func:`split_stability`. It affects only ``stand_ins``.
    min_rows : int, default=5
        As in :func:`split_stability`. It affects only ``stand_ins``.

    Returns
    -------
    table : dict of columns
        One row per column of the data, by falling frequency and then reach; for an
        ensemble, by reach first.

        - ``feature``, ``in_full``: its name, and whether the full-data tree splits on
          it.
        - ``frequency``, ``ci_low``, ``ci_high``: the share of trees that split on it,
          with a 95% interval (NaN below three models or repetitions).
        - ``reach``: the mean share of a tree's training weight that meets a split of
          it. Deep trees split on nearly every feature somewhere; this tells them apart.
        - ``cuts``, ``cut_support``: arrays of all its finite numeric thresholds in the
          resampled trees, in rising order, and of the share of the training weight
          at each.
        - ``full_cuts``: an array of its finite thresholds in the full-data tree. An
          ensemble has their ``full_cut_support`` too.
        - ``data_low``, ``data_high``: its 1st and 99th percentiles, as a scale for the
          thresholds; NaN if it has no thresholds.
        - ``stand_ins``: a dict from each feature that replaces it in a split of the
          full-data tree, or that it replaces, to the share of trees where it does.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.inspection import feature_usage
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> features = feature_usage(StabilityCV(tree).fit(X, y))
    >>> features["feature"][0], float(features["frequency"][0])
    ('petal width (cm)', 1.0)
    """
    resamples = Resamples(evaluation)
    if not resamples.traits.has_leaves:
        raise NotInspectableError(
            f"The estimator of evaluation is {resamples.traits.name}, which has no "
            "trees that can be read. Use importance_stability, which takes any model."
        )
    matches = None
    if check_flag(stand_ins, "stand_ins") and resamples.traits.kind != "ensemble":
        matches = Recurrence(resamples, min_similarity, min_rows)
    return feature_table(resamples, matches)


def feature_table(resamples: Resamples, matches: Recurrence | None) -> dict[str, Array]:
    """Return the result of :func:`feature_usage`."""
    is_ensemble = resamples.traits.kind == "ensemble"
    if is_ensemble:
        # One model at a time, since all the trees of all the refits are many.
        full_trees = _members(resamples, resamples.full.model)
        models = [_usage(_members(resamples, view.model)) for view in resamples.views]
    else:
        full_trees = [resamples.full_tree]
        models = [_usage([tree]) for tree in resamples.trees]
    full, names = _usage(full_trees), full_trees[0].feature_names
    frequencies = np.array([model.frequency for model in models])
    frequency = frequencies.mean(axis=0)
    reach = np.minimum(np.mean([model.reach for model in models], axis=0), 1)
    if is_ensemble:
        low, high = resamples.mean_interval(frequencies)
    else:
        low, high = resamples.share_interval(frequency)
    thresholds, support = _by_feature(models)
    full_thresholds, full_support = _by_feature([full])
    is_numeric = [
        len(a) + len(b) > 0 for a, b in zip(thresholds, full_thresholds, strict=True)
    ]
    span = np.full((len(names), 2), np.nan)
    for feature, values in resamples.columns(np.flatnonzero(is_numeric), full_trees[0]):
        span[feature] = np.percentile(values, [1, 99])
    table = {
        # LightGBM writes the spaces in a name as underscores.
        "feature": objects(
            list((is_ensemble and column_names(resamples.data.X)) or names)
        ),
        "in_full": full.frequency > 0,
        "frequency": frequency,
        "ci_low": low,
        "ci_high": high,
        "reach": reach,
        "cuts": thresholds,
        "cut_support": support,
        "full_cuts": full_thresholds,
        "data_low": span[:, 0],
        "data_high": span[:, 1],
    }
    if is_ensemble:
        table["full_cut_support"] = full_support
    if matches is not None:
        table["stand_ins"] = objects([matches.shares(one) for one in _swaps(matches)])
    keys = (-frequency, -reach) if is_ensemble else (-reach, -frequency)
    return in_order(table, np.lexsort(keys))


def _members(resamples: Resamples, model: Any) -> list[Nodes]:
    """Read an ensemble's trees through a view of its own, which holds their leaves."""
    members = resamples.run.view(model).members()
    return [member.nodes(splits_only=True) for member in members]


class _Usage(NamedTuple):
    """What the trees of one model do with the features."""

    #: For each feature, the share of the trees and of the weight that meet it.
    frequency: Array
    reach: Array
    #: For each split at a finite threshold.
    feature: Array
    threshold: Array
    support: Array


def _usage(trees: list[Nodes]) -> _Usage:
    width = len(trees[0].feature_names)
    used = np.concatenate([np.unique(tree.feature[tree.splits]) for tree in trees])
    splits = [
        (tree.feature[at], tree.threshold[at], tree.weight[at] / tree.weight[0])
        for tree in trees
        for at in [tree.splits[np.isfinite(tree.threshold[tree.splits])]]
    ]
    return _Usage(
        np.bincount(used, minlength=width) / len(trees),
        share_met(trees).sum(axis=0),
        *map(np.concatenate, zip(*splits, strict=True)),
    )


def _by_feature(models: list[_Usage]) -> tuple[Array, Array]:
    """Return each feature's thresholds and the share of weight at each."""
    feature = np.concatenate([model.feature for model in models])
    threshold = np.concatenate([model.threshold for model in models])
    support = np.concatenate([model.support for model in models])
    order = np.lexsort((threshold, feature))
    edges = np.searchsorted(feature[order], range(1, len(models[0].reach)))
    return (
        objects(np.split(threshold[order], edges)),
        objects(np.split(support[order], edges)),
    )


def _swaps(recurrence: Recurrence) -> list[Counter[int]]:
    """Count the trees in which two features take each other's place."""
    full = recurrence.nodes
    own = full.feature[full.splits].tolist()
    counts: list[Counter[int]] = [Counter() for _ in full.feature_names]
    for found in recurrence.features.tolist():
        pairs = {(a, b) for a, b in zip(own, found, strict=True) if b not in (a, LEAF)}
        for first, second in pairs | {(b, a) for a, b in pairs}:
            counts[first][second] += 1
    return counts
