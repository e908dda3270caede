"""Which features the resampled trees split on, and at which thresholds."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.inspection._splits import (
    MIN_ROWS,
    MIN_SIMILARITY,
    Recurrence,
)
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._text import in_order, objects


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
        Fitted, with a single tree as its estimator.
    stand_ins : bool, default=True
        Whether to add that column, which takes most of the time.
    min_similarity : float, default=0.7
        As in :func:`split_stability`. It affects only ``stand_ins``.
    min_rows : int, default=5
        As in :func:`split_stability`. It affects only ``stand_ins``.

    Returns
    -------
    table : dict of columns
        One row per column of the data, by falling frequency and then reach.

        - ``feature``, ``in_full``: its name, and whether the full-data tree splits on
          it.
        - ``frequency``, ``ci_low``, ``ci_high``: the share of trees that split on it,
          with a 95% interval (NaN below three models or repetitions).
        - ``reach``: the mean share of a tree's training weight that meets a split of
          it. Deep trees split on nearly every feature somewhere; this tells them apart.
        - ``cuts``, ``cut_support``: arrays of all its finite numeric thresholds in the
          resampled trees, in rising order, and of the share of the training weight
          at each.
        - ``full_cuts``: an array of its finite thresholds in the full-data tree.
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
    matches = Recurrence(resamples, min_similarity, min_rows) if stand_ins else None
    return feature_table(resamples, matches)


def feature_table(resamples: Resamples, matches: Recurrence | None) -> dict[str, Array]:
    """Return the result of :func:`feature_usage`."""
    full = resamples.full_tree
    features = np.arange(len(full.feature_names))
    trees = resamples.trees
    uses = [np.bincount(t.feature[t.splits], minlength=len(features)) for t in trees]
    frequency = np.mean(np.array(uses) > 0, axis=0)
    share_met = np.mean([_share_met(tree) for tree in trees], axis=0)
    low, high = resamples.share_interval(frequency)
    (thresholds, support), full_thresholds = _thresholds(trees), _thresholds([full])[0]
    is_numeric = np.array(
        [len(a) + len(b) > 0 for a, b in zip(thresholds, full_thresholds, strict=True)]
    )
    span = np.full((len(features), 2), np.nan)
    for feature, values in resamples.columns(features[is_numeric]):
        span[feature] = np.percentile(values, [1, 99])
    table = {
        "feature": objects(list(full.feature_names)),
        "in_full": np.isin(features, full.feature),
        "frequency": frequency,
        "ci_low": low,
        "ci_high": high,
        "reach": share_met,
        "cuts": thresholds,
        "cut_support": support,
        "full_cuts": full_thresholds,
        "data_low": span[:, 0],
        "data_high": span[:, 1],
    }
    if matches is not None:
        table["stand_ins"] = objects([matches.shares(one) for one in _swaps(matches)])
    return in_order(table, np.lexsort((-share_met, -frequency)))


def _share_met(nodes: Nodes) -> Array:
    """Return the share of the training weight that meets each feature."""
    share_met, ends = np.zeros(len(nodes.feature_names)), nodes.ends
    counted_until = np.zeros(len(share_met), dtype=np.intp)
    for split in nodes.splits.tolist():
        feature = nodes.feature[split]
        if split >= counted_until[feature]:
            share_met[feature] += nodes.weight[split] / nodes.weight[0]
            counted_until[feature] = ends[split]
    return np.minimum(share_met, 1)


def _thresholds(trees: list[Nodes]) -> tuple[Array, Array]:
    """Return each feature's finite thresholds and the share of weight at each."""
    feature = np.concatenate([tree.feature for tree in trees])
    threshold = np.concatenate([tree.threshold for tree in trees])
    support = np.concatenate([tree.weight / tree.weight[0] for tree in trees])
    order = np.lexsort((threshold, feature))
    order = order[np.isfinite(threshold[order]) & (feature[order] != LEAF)]
    edges = np.searchsorted(feature[order], range(1, len(trees[0].feature_names)))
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
