"""How well each rule of the full-data tree holds in the resampled trees."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.inspection._splits import MIN_ROWS, rows_of_full_tree, worded_tree
from sklearn_treestab.metrics._contingency import cells
from sklearn_treestab.model_selection._resampling import Data
from sklearn_treestab.preprocessing._leaves import Catalogue, _leaves_alone
from sklearn_treestab.tree._export._rules import path_conditions
from sklearn_treestab.tree._rates import encode_target, leaf_intervals, with_observed
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._text import in_order, objects
from sklearn_treestab.utils._validation import check_count, check_flag


def rule_stability(
    evaluation: Any, *, min_rows: int = MIN_ROWS, rounded: bool = False
) -> dict[str, Array]:
    """Say how well each rule of the full-data tree holds in the resampled trees.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted, with a single tree of one target as its estimator.
    min_rows : int, default=5
        Rules with fewer evaluation rows go last, since they match easily by luck.
    rounded : bool, default=False
        Write the shortest thresholds that divide the training and the evaluation rows
        as the exact ones do, and mark them "(rounded)".

    Returns
    -------
    table : dict of columns
        One row per leaf, the most trustworthy first: by ``jaccard`` times
        ``prediction_holds``, or for regression by ``jaccard``.

        - ``node``, ``rule``, ``prediction``: the leaf's id in the model, its
          conditions as text, and its label or value.
        - ``rate``, ``rate_low``, ``rate_high``: the observed share of class ``rate_of``
          among its training rows, or their mean, with a 95% interval that allows for
          the splits having been chosen on them, and for ``groups``. Sample weights
          count, and class weights do not. ``rate_of`` is the rarer of two classes, and
          of more the leaf's label.
        - ``n_rows``, ``support``: its evaluation rows, and their share of the weight.
          Where there are none, the columns below are NaN.
        - ``jaccard``, ``ci_low``, ``ci_high``: the mean over the resampled trees of
          the Jaccard index between its rows and those of the closest leaf, with the
          jackknife's 95% interval (NaN below three models or repetitions).
        - ``prediction_holds``, for classification: the mean share of its rows to which
          a resampled tree gives the same label.
        - ``prediction_shift``, for regression: the root mean square difference between
          its value and what the resampled trees predict for its rows.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.inspection import rule_stability
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> rules = rule_stability(StabilityCV(tree).fit(X, y))
    >>> rules["rule"][0], int(rules["n_rows"][0])
    ('petal width (cm) <= 0.8', 50)
    """
    options = check_count(min_rows, "min_rows", 1), check_flag(rounded, "rounded")
    return rule_table(Resamples(evaluation), *options)


def rule_table(
    resamples: Resamples, min_rows: int = MIN_ROWS, rounded: bool = False
) -> dict[str, Array]:
    """Return the result of :func:`rule_stability`."""
    resamples.require_single_trees()
    resamples.require_predictions()
    full, rows, weights = resamples.full, resamples.rows, resamples.weights
    data, training = resamples.data, rows_of_full_tree(resamples)[0]
    catalogue = Catalogue.read(training, data.y, data.weights)
    leaves, size = dict(catalogue.table), catalogue.size
    if data.groups is not None and "rate" in leaves:
        leaves |= _intervals_under_groups(catalogue, training, data)
    if rounded or catalogue.trees[0].in_user_terms:
        nodes = worded_tree(resamples, rounded)
        leaves["rule"] = objects(path_conditions(nodes, nodes.leaves))
    leaf = catalogue.locate(full.leaves())[rows, 0]
    count, mass = np.bincount(leaf, None, size), np.bincount(leaf, weights, size)
    stated = leaves["prediction"][leaf]
    classifies = resamples.traits.task == "classification"

    best = np.zeros((len(resamples.views), size))
    per_row = np.zeros(len(rows))
    for scores, view in zip(best, resamples.views, strict=True):
        other = encode(view.leaves()[rows])[1]
        sizes = np.bincount(other, weights)
        both = cells(leaf, size, other, len(sizes), weights)
        either = mass[both.first] + sizes[both.second] - both.mass
        np.maximum.at(scores, both.first, np.minimum(both.mass / either, 1))
        predicted = view.predict().ravel()[rows]
        per_row += predicted == stated if classifies else (predicted - stated) ** 2

    empty = np.where(count, 0.0, np.nan)
    per_rule = np.bincount(leaf, weights * (per_row / len(best)), size) / (mass + empty)
    jaccard = best.mean(axis=0) + empty
    low, high = resamples.mean_interval(best)
    table = {
        "node": leaves["region"],
        "rule": leaves["rule"],
        "prediction": leaves["prediction"],
        **{name: column for name, column in leaves.items() if name.startswith("rate")},
        "n_rows": count,
        "support": mass / mass.sum(),
        "jaccard": jaccard,
        "ci_low": low + empty,
        "ci_high": high + empty,
    }
    if classifies:
        table["prediction_holds"] = per_rule
    else:
        table["prediction_shift"] = np.sqrt(per_rule)
    trust = jaccard * per_rule if classifies else jaccard
    return in_order(table, np.lexsort((-mass, -trust, count < min_rows)))


def _intervals_under_groups(
    catalogue: Catalogue, training: ModelView, data: Data
) -> dict[str, Array]:
    """Widen the leaves' intervals, as far as the rows of a group are alike."""
    (tree,), core = catalogue.trees, training.parts.core
    nodes = tree.nodes or _leaves_alone(tree.ids, core.n_features_in_)
    shown = np.zeros(catalogue.size, dtype=np.intp)
    if "rate_of" in catalogue.table:
        nodes = replace(nodes, classes=np.array(core.classes_))
        shown = encode_target(nodes, catalogue.table["rate_of"])
    reached = nodes.leaves[catalogue.locate(training.leaves())[:, 0]]
    groups = encode(check_ids(data.groups, "groups"))[1]
    ends = leaf_intervals(with_observed(nodes, reached, data.y, data.weights, groups))
    low, high = (end[nodes.leaves, shown] for end in ends)
    return {"rate_low": low, "rate_high": high}
