"""How often each test of the full-data tree recurs in the resampled trees."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab._params import check_count
from sklearn_treestab.inspection._matching import Routed, match_tests
from sklearn_treestab.inspection._resamples import Resamples, in_order, objects
from sklearn_treestab.model_selection._design import Design
from sklearn_treestab.tree._conditions import any_value
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._text import branch_text

MIN_SIMILARITY = 0.7
MIN_ROWS = 5
_MIN_CUTS = 3


def split_stability(
    evaluation: Any, *, min_similarity: float = MIN_SIMILARITY, min_rows: int = MIN_ROWS
) -> dict[str, Array]:
    """Say how often each test of the full-data tree recurs in the resampled trees.

    A test recurs in a tree that has, at any position and on any feature, a test that
    gets at least 30% of its rows and divides those rows alike. That must be one of
    the first three tests on its path to divide them, since a tree that keeps cutting
    hits any place in the end.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted, with a single tree as its estimator.
    min_similarity : float, default=0.7
        How alike the two divisions must be, as an adjusted Rand index: 0 is chance
        and 1 is equality. For two even halves, 0.7 lets 8% of the rows change sides.
    min_rows : int, default=5
        A few rows are easily parted by luck. So a test that parts fewer than this
        from the rest recurs only where the very same rows are divided identically.

    Returns
    -------
    table : dict of columns
        One row per test, the most recurrent first.

        - ``node``, ``depth``: the node's id in the model, and the tests above it.
        - ``test``, ``where``: its first branch (all of them if there are more than
          two) and the conditions that lead to it, as text.
        - ``feature``, ``cut``: what it tests. A categorical test's cut is NaN.
        - ``n_rows``, ``support``: the evaluation rows there, and their share of the
          weight. A test that divides none of them cannot be seen to recur.
        - ``recurrence``, ``ci_low``, ``ci_high``: the share of trees in which it
          recurs, with a 95% interval (NaN below three models or repetitions).
        - ``same_feature``: the share of trees in which it recurs on its own feature.
        - ``cut_low``, ``cut_high``: an interval for the cut: the central 95% of the
          cuts of those trees, widened where training sets overlap more than random
          halves do, and then out to the next values in the data. It is NaN with fewer
          than three such cuts.
        - ``stand_ins``: a dict from each other feature on which it recurs to the
          share of trees.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> from sklearn_treestab.inspection import split_stability
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> splits = split_stability(StabilityCV(tree).fit(X, y))
    >>> splits["test"][0], float(splits["recurrence"][0])
    ('petal width (cm) <= 0.8', 1.0)
    """
    return Recurrence(Resamples(evaluation), min_similarity, min_rows).table


class Recurrence:
    """The match of each test of the full-data tree in each resampled tree."""

    def __init__(
        self,
        resamples: Resamples,
        min_similarity: Any = MIN_SIMILARITY,
        min_rows: Any = MIN_ROWS,
    ) -> None:
        if not isinstance(min_similarity, Real) or not 0 < float(min_similarity) <= 1:
            raise ValueError(
                f"min_similarity must be above 0 and at most 1; got {min_similarity!r}."
            )
        limits = float(min_similarity), check_count(min_rows, "min_rows", 1)
        self.resamples, full = resamples, resamples.full_tree
        self.nodes = replace(full, gappy=full.gappy | resamples.gappy)
        weights = resamples.weights
        self.routed = Routed(full, resamples.reached(resamples.full, full), weights)
        shape = len(resamples.trees), len(full.tests)
        #: The feature and the cut of each match; LEAF and NaN where there is none.
        self.features, self.cuts = np.full(shape, LEAF), np.full(shape, np.nan)
        for index, tree in enumerate(resamples.trees):
            reached = resamples.reached(resamples.views[index], tree)
            other = Routed(tree, reached, weights)
            matches = match_tests(self.routed, other, *limits)[full.tests]
            found = matches >= 0
            self.features[index, found] = tree.feature[matches[found]]
            self.cuts[index, found] = tree.threshold[matches[found]]

    @cached_property
    def table(self) -> dict[str, Array]:
        """The result of :func:`split_stability`."""
        nodes, tests = self.nodes, self.nodes.tests
        same = self.features == nodes.feature[tests]
        recurrence = (self.features != LEAF).mean(axis=0)
        low, high = self.resamples.share_interval(recurrence)
        cut_low, cut_high = self._cut_intervals(same)
        support = self.routed.mass[tests] / self.routed.mass[0]
        table = {
            "node": nodes.ids[tests],
            "depth": nodes.depths[tests],
            "test": objects([_test_text(nodes, test) for test in tests.tolist()]),
            "where": objects(_conditions_above(nodes)),
            "feature": objects([nodes.feature_names[f] for f in nodes.feature[tests]]),
            "cut": nodes.threshold[tests],
            "n_rows": self.routed.count[tests],
            "support": support,
            "recurrence": recurrence,
            "ci_low": low,
            "ci_high": high,
            "same_feature": same.mean(axis=0),
            "cut_low": cut_low,
            "cut_high": cut_high,
            "stand_ins": objects(
                [
                    self.shares(Counter(found[~own & (found != LEAF)].tolist()))
                    for found, own in zip(self.features.T, same.T, strict=True)
                ]
            ),
        }
        return in_order(table, np.lexsort((-support, -recurrence)))

    def shares(self, counts: Counter[int]) -> dict[str, float]:
        """Turn counts of trees by feature into shares by name, the largest first."""
        return {
            self.nodes.feature_names[feature]: count / len(self.features)
            for feature, count in sorted(counts.items(), key=lambda c: (-c[1], c[0]))
        }

    def _cut_intervals(self, same: Array) -> tuple[Array, Array]:
        nodes, run = self.nodes, self.resamples.run
        own = nodes.threshold[nodes.tests]
        low, high = np.full((2, len(own)), np.nan)
        usable = same & np.isfinite(self.cuts) & np.isfinite(own)
        for test in np.flatnonzero(usable.sum(axis=0) >= _MIN_CUTS):
            cuts = self.cuts[usable[:, test], test]
            low[test] = min(own[test], np.quantile(cuts, 0.025, method="lower"))
            high[test] = max(own[test], np.quantile(cuts, 0.975, method="higher"))
        factor = _widening(run.plan.design, run.alive)
        features, known = nodes.feature[nodes.tests], ~np.isnan(low)
        for feature, values in self.resamples.columns(np.unique(features[known])):
            at, values = known & (features == feature), np.sort(values)
            ends = np.array([low[at], high[at]])
            ends += (factor - 1) * (ends - own[at])
            # The data cannot tell apart the cuts between two neighbouring values.
            places = np.searchsorted(values, ends, "right") - np.array([[1], [0]])
            below, above = values.take(places, mode="clip")
            low[at], high[at] = np.minimum(low[at], below), np.maximum(high[at], above)
        return low, high


def _widening(design: Design, alive: Array) -> float:
    """Say how many times more fresh data would move an estimate than the splits do.

    That is one over the coefficient of variation of the number of times that a row
    is drawn: 1 for halves and for bootstraps, and 3 for ten folds.
    """
    draws = (np.bincount(design.splits[s][0], None, design.n_rows) for s in alive)
    variation = float(np.mean([times.std() / times.mean() for times in draws]))
    # Uneven halves and bootstraps differ from 1 by a little.
    return 1 / variation if 0 < variation < 0.9 else 1.0


def _test_text(nodes: Nodes, test: int) -> str:
    count = len(nodes.children(test))
    shown = range(count if count > 2 else 1)
    return " | ".join(branch_text(nodes, test, branch) for branch in shown)


def _conditions_above(nodes: Nodes) -> list[str]:
    """Describe the rows that reach each test, with one condition per feature."""
    boxes: dict[int, dict[tuple[int, bool], tuple[Any, str]]] = {0: {}}
    for test in nodes.tests[1:].tolist():
        parent = int(nodes.parent[test])
        feature = int(nodes.feature[parent])
        box, key = boxes[parent], (feature, parent in nodes.branches)
        before = box[key][0] if key in box else any_value(nodes, parent)
        after = before.narrowed(nodes, parent, nodes.branch[test])
        text = after.describe(nodes.feature_names[feature], feature in nodes.gappy)
        boxes[test] = box | {key: (after, text)}
    return [
        " and ".join(text for _, text in boxes[test].values()) or "always"
        for test in nodes.tests.tolist()
    ]
