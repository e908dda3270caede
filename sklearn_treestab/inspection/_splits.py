"""How often each split of the full-data tree recurs in the resampled trees.

Two splits are compared on the rows that reach both, wherever they stand in their
trees. They match if

* they divide those rows alike: Cohen's kappa, over pairs of rows, of "the split
  separates this pair" is at least ``min_similarity``;
* those rows are at least ``MIN_SHARED_ROWS`` of the first split's. Otherwise one of a
  deep tree's many small splits would match any large split by luck;
* each split sends at least ``min_rows`` of them outside its largest branch. Otherwise
  anything that happens to part two or three rows would match a tiny split;
* the second is among the first ``MAX_SPLITS_ON_PATH`` splits on its path that divide
  the first one's rows. Otherwise a tree that keeps splitting would hit any place in the
  end. A split of a much larger node that only shaves off a ``NEGLIGIBLE_SHARE`` of them
  is no try.

Splits that get the very same rows and divide them identically always match.

A subtree is a stretch of preorder, so the rows that two nodes share are counted by
binary search. Only the few paths that hold enough of a split's rows are followed, so
the work grows as rows times depth, as routing does.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.inspection._resamples import Resamples
from sklearn_treestab.model_selection._resampling import Data
from sklearn_treestab.tree._export._rules import path_conditions, split_text
from sklearn_treestab.tree._export._twins import find_twins
from sklearn_treestab.tree._export._wording import Worded, with_rounded, worded_for
from sklearn_treestab.tree._nodes import LEAF, Nodes, join_ranges
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_table
from sklearn_treestab.utils._text import in_order, objects
from sklearn_treestab.utils._validation import check_count, check_flag, check_number

#: For two even halves, this lets 8% of the rows change sides.
MIN_SIMILARITY = 0.7
#: Fewer rows than this are parted from the rest by luck too often.
MIN_ROWS = 5
#: An interval for a threshold needs this many matches on the same feature.
_MIN_THRESHOLDS = 3
#: Well under a half, so that a split still matches one level lower in another tree.
MIN_SHARED_ROWS = 0.3
#: Two other splits may come first, as when a tree takes three features in turn.
MAX_SPLITS_ON_PATH = 3
#: A split that takes away less than this share of the rows barely divides them.
NEGLIGIBLE_SHARE = 0.1
#: Uneven halves and bootstraps vary a little less than 1, and need no widening.
_LEAST_FULL_VARIATION = 0.9
_ENTRIES_AT_ONCE = 2**21
#: Keeps a value that is right on a limit inside it, whatever the rounding.
_SLACK = 1e-9


def split_stability(
    evaluation: Any,
    *,
    min_similarity: float = MIN_SIMILARITY,
    min_rows: int = MIN_ROWS,
    rounded: bool = False,
) -> dict[str, Array]:
    """Say how often each split of the full-data tree recurs in the resampled trees.

    A split recurs in a tree that has, at any position and on any feature, a split that
    gets at least 30% of its rows and divides those rows alike. That must be one of
    the first three splits on its path to divide them, since a tree that keeps splitting
    hits any place in the end.

    Parameters
    ----------
    evaluation : StabilityCV
        Fitted, with a single tree as its estimator.
    min_similarity : float, default=0.7
        How alike the two divisions must be, as an adjusted Rand index: 0 is chance
        and 1 is equality. For two even halves, 0.7 lets 8% of the rows change sides.
    min_rows : int, default=5
        A few rows are easily parted by luck. So a split that parts fewer than this
        from the rest recurs only where the very same rows are divided identically.
    rounded : bool, default=False
        In the text, write the shortest thresholds that divide the training and the
        evaluation rows as the exact ones do, and mark them "(rounded)".

    Returns
    -------
    table : dict of columns
        One row per split, the most recurrent first.

        - ``node``, ``depth``: the node's id in the model, and the splits above it.
        - ``test``, ``where``: its condition (or its feature and the categories of each
          branch) and the conditions that lead to it, as text.
        - ``feature``, ``cut``: what it splits on. A categorical split's threshold is
          NaN.
        - ``n_rows``, ``support``: the evaluation rows there, and their share of the
          weight. A split that divides none of them cannot be seen to recur.
        - ``recurrence``, ``ci_low``, ``ci_high``: the share of trees in which it
          recurs, with a 95% interval (NaN below three models or repetitions).
        - ``same_feature``: the share of trees in which it recurs on its own feature.
        - ``cut_low``, ``cut_high``: an interval for the threshold: the central 95% of
          the thresholds of those trees, widened where training sets overlap more than
          random halves do, and then out to the next values in the data. It is NaN with
          fewer than three such thresholds.
        - ``stand_ins``: a dict from each other feature on which it recurs to the
          share of trees.
        - ``twins``: the other features that divide its training rows in exactly the
          same way, so that only column order chose among them.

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
    return Recurrence(Resamples(evaluation), min_similarity, min_rows, rounded).table


def worded_tree(resamples: Resamples, rounded: Any = False) -> Worded:
    """Prepare the tree of all rows to be printed beside the evaluation's rows."""
    nodes, views = resamples.full_tree, rows_of_full_tree(resamples)
    worded = worded_for(nodes, *(view.own_rows for view in views))
    training = as_table(views[0].own_rows), views[0].leaf_positions()
    worded = replace(worded, twins=find_twins(worded, *training))
    if not check_flag(rounded, "rounded"):
        return worded
    return with_rounded(worded, *((v.own_rows, v.leaf_positions()) for v in views))


def rows_of_full_tree(resamples: Resamples) -> list[ModelView]:
    """View the model of all rows on the training rows, and on any other given ones."""
    full, data = resamples.full, resamples.data
    return [ModelView(full.model, data.X, full.name), full] if data.fresh else [full]


class Recurrence:
    """The match of each split of the full-data tree in each resampled tree."""

    def __init__(
        self,
        resamples: Resamples,
        min_similarity: Any = MIN_SIMILARITY,
        min_rows: Any = MIN_ROWS,
        rounded: Any = False,
    ) -> None:
        limits = (
            check_number(min_similarity, "min_similarity", 0, 1, "right"),
            check_count(min_rows, "min_rows", 1),
        )
        self.resamples, full = resamples, resamples.full_tree
        self.nodes = worded_tree(resamples, rounded)
        weights = resamples.weights
        self.routed = Routed(full, resamples.reached(resamples.full, full), weights)
        shape = len(resamples.trees), len(full.splits)
        #: Each match's feature and threshold; LEAF and NaN where there is none.
        self.features, self.thresholds = np.full(shape, LEAF), np.full(shape, np.nan)
        for index, tree in enumerate(resamples.trees):
            reached = resamples.reached(resamples.views[index], tree)
            other = Routed(tree, reached, weights)
            matches = match_splits(self.routed, other, *limits)[full.splits]
            found = matches >= 0
            self.features[index, found] = tree.feature[matches[found]]
            self.thresholds[index, found] = tree.threshold[matches[found]]

    @cached_property
    def table(self) -> dict[str, Array]:
        """The result of :func:`split_stability`."""
        nodes, splits = self.nodes, self.nodes.splits
        same = self.features == nodes.feature[splits]
        recurrence = (self.features != LEAF).mean(axis=0)
        low, high = self.resamples.share_interval(recurrence)
        threshold_low, threshold_high = self._threshold_intervals(same)
        support = self.routed.mass[splits] / self.routed.mass[0]
        table = {
            "node": nodes.ids[splits],
            "depth": nodes.depths[splits],
            "test": objects([split_text(nodes, split) for split in splits.tolist()]),
            "where": objects(path_conditions(nodes, splits)),
            "feature": objects([nodes.feature_names[f] for f in nodes.feature[splits]]),
            "cut": nodes.threshold[splits],
            "n_rows": self.routed.count[splits],
            "support": support,
            "recurrence": recurrence,
            "ci_low": low,
            "ci_high": high,
            "same_feature": same.mean(axis=0),
            "cut_low": threshold_low,
            "cut_high": threshold_high,
            "stand_ins": objects(
                [
                    self.shares(Counter(found[~own & (found != LEAF)].tolist()))
                    for found, own in zip(self.features.T, same.T, strict=True)
                ]
            ),
            "twins": objects(
                [
                    [nodes.feature_names[one] for one in nodes.twins.get(split, ())]
                    for split in splits.tolist()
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

    def _threshold_intervals(self, same: Array) -> tuple[Array, Array]:
        nodes = self.nodes
        own = nodes.threshold[nodes.splits]
        low, high = np.full((2, len(own)), np.nan)
        usable = same & np.isfinite(self.thresholds) & np.isfinite(own)
        for split in np.flatnonzero(usable.sum(axis=0) >= _MIN_THRESHOLDS):
            thresholds = self.thresholds[usable[:, split], split]
            low[split] = min(own[split], np.quantile(thresholds, 0.025, method="lower"))
            high[split] = max(
                own[split], np.quantile(thresholds, 0.975, method="higher")
            )
        factor = _widening(self.resamples.data, self.resamples.alive)
        features, known = nodes.feature[nodes.splits], ~np.isnan(low)
        for feature, values in self.resamples.columns(np.unique(features[known])):
            at, values = known & (features == feature), np.sort(values)
            ends = np.array([low[at], high[at]])
            ends += (factor - 1) * (ends - own[at])
            # The data cannot tell apart the thresholds between two neighbouring values.
            places = np.searchsorted(values, ends, "right") - np.array([[1], [0]])
            below, above = values.take(places, mode="clip")
            low[at], high[at] = np.minimum(low[at], below), np.maximum(high[at], above)
        return low, high


def _widening(data: Data, alive: Array) -> float:
    """Say how many times more fresh data would move an estimate than the splits do.

    That is one over the coefficient of variation of the number of times that a row
    is drawn: 1 for halves and for bootstraps, and 3 for ten folds.
    """
    draws = (np.bincount(data.splits[s][0], None, data.n_rows) for s in alive)
    variation = float(np.mean([times.std() / times.mean() for times in draws]))
    return 1 / variation if 0 < variation < _LEAST_FULL_VARIATION else 1.0


class Routed:
    """A tree, with the leaf and the weight of each row."""

    def __init__(self, nodes: Nodes, reached: Array, weights: Array) -> None:
        self.nodes, self.reached, self.weights = nodes, reached, weights
        self.ends = nodes.ends
        #: Rows in order of their leaves. A node's are ``rows[first : first + count]``.
        self.rows = np.argsort(reached, kind="stable")
        self.first = np.searchsorted(reached[self.rows], np.arange(len(nodes)))
        self.count = np.searchsorted(reached[self.rows], self.ends) - self.first
        self.mass = nodes.subtree_sums(np.bincount(reached, weights, len(nodes)))


class _SharedRows:
    """Counts the rows that some nodes of one tree share with any node of another."""

    def __init__(self, own: Routed, chosen: Array, other: Routed) -> None:
        owner, places = join_ranges(own.first[chosen], own.count[chosen])
        rows, self.other = own.rows[places], other
        keys = chosen[owner] * len(other.nodes) + other.reached[rows]
        self.running = None
        if own.weights.min() == own.weights.max() == 1:
            keys.sort()
        else:
            order = keys.argsort()
            keys, weights = keys[order], own.weights[rows[order]]
            self.running = np.cumsum(np.append(0, weights), dtype=np.longdouble)
        self.keys = keys

    def __call__(self, mine: Array, theirs: Array) -> tuple[Array, Array]:
        """Return the number and the weight of the rows that reach both nodes."""
        base = mine * len(self.other.nodes)
        low = np.searchsorted(self.keys, base + theirs)
        high = np.searchsorted(self.keys, base + self.other.ends[theirs])
        mass = high - low
        if self.running is not None:
            mass = self.running[high] - self.running[low]
        return high - low, mass.astype(np.float64)


class _Division(NamedTuple):
    """How one split of each pair divides the rows that the pair shares."""

    #: Per branch.
    rows: Array
    mass: Array
    #: Per pair: the rows outside the largest branch, and the branches with rows.
    minority: Array
    used: Array
    #: Per pair: the weight of the ordered pairs of rows that stay together.
    together: Array


def _divide(pair: Array, branch: Array, count: Array, mass: Array) -> _Division:
    """Sum cells by ``branch``, given the ``pair`` that each branch belongs to."""
    count, mass = np.bincount(branch, count), np.bincount(branch, mass)
    largest = np.maximum.reduceat(count, np.flatnonzero(np.diff(pair, prepend=-1)))
    return _Division(
        count,
        mass,
        minority=np.bincount(pair, count) - largest,
        used=np.bincount(pair, count > 0),
        together=np.bincount(pair, mass**2),
    )


def match_splits(
    own: Routed, other: Routed, min_similarity: float, min_rows: int
) -> Array:
    """Return, for each node of ``own``, the split of ``other`` that matches, or -1.

    Of several matches, one on the same feature wins, and then the one with the
    greatest product of similarity and shared weight.
    """
    best = np.full(len(own.nodes), -1)
    splits = own.nodes.splits[own.count[own.nodes.splits] > 1]
    if not len(splits) or len(other.nodes) == 1:
        return best
    block = own.count[splits].cumsum() // _ENTRIES_AT_ONCE
    found = [
        level
        for part in np.split(splits, np.flatnonzero(np.diff(block)) + 1)
        for level in _descend(own, part, other, min_similarity, min_rows)
    ]
    mine, theirs, score = map(np.concatenate, zip(*found, strict=True))
    differs = own.nodes.feature[mine] != other.nodes.feature[theirs]
    order = np.lexsort((theirs, -score, differs, mine))
    winners = order[np.unique(mine[order], return_index=True)[1]]
    best[mine[winners]] = theirs[winners]
    return best


def _descend(
    own: Routed, mine: Array, other: Routed, min_similarity: float, min_rows: int
) -> list[tuple[Array, Array, Array]]:
    """Walk down ``other`` with all of the splits ``mine``, and list the matches."""
    shared = _SharedRows(own, own.nodes.children_of(mine)[1], other)
    theirs, tries, found = np.zeros_like(mine), np.zeros_like(mine), []
    while len(mine):
        # One cell for each child of mine with each child of theirs.
        my_pair, my_children = own.nodes.children_of(mine)
        their_pair, their_children = other.nodes.children_of(theirs)
        widths = np.bincount(their_pair)
        row, col = join_ranges((widths.cumsum() - widths)[my_pair], widths[my_pair])
        count, mass = shared(my_children[row], their_children[col])
        pair = my_pair[row]
        a, b = _divide(my_pair, row, count, mass), _divide(their_pair, col, count, mass)

        total, rows = np.bincount(pair, mass), np.bincount(pair, count)
        similarity = _kappa(a.together, b.together, np.bincount(pair, mass**2), total)
        identical = (rows == own.count[mine]) & (rows == other.count[theirs])
        identical &= (np.bincount(pair, count > 0) == a.used) & (a.used == b.used)
        alike = similarity >= min_similarity - _SLACK
        alike &= np.minimum(a.minority, b.minority) >= min_rows
        hit = alike | (identical & (a.used > 1))
        found.append((mine[hit], theirs[hit], (similarity * total)[hit]))

        is_negligible = b.minority < NEGLIGIBLE_SHARE * rows
        is_negligible &= rows < MIN_SHARED_ROWS * other.count[theirs]
        tries = tries + ((b.used > 1) & ~is_negligible)
        mine, theirs, tries = mine[their_pair], their_children, tries[their_pair]
        enough = b.mass >= (MIN_SHARED_ROWS - _SLACK) * own.mass[mine]
        enough &= (a.minority[their_pair] >= min_rows) & (tries < MAX_SPLITS_ON_PATH)
        onward = enough | (b.rows == own.count[mine])
        onward &= other.nodes.feature[theirs] != LEAF
        mine, theirs, tries = mine[onward], theirs[onward], tries[onward]
    return found


def _kappa(first: Array, second: Array, both: Array, total: Array) -> Array:
    """Return the agreement beyond chance on which pairs of rows stay together."""
    pairs = np.where(total > 0, total**2, 1.0)
    first, second, both = first / pairs, second / pairs, both / pairs
    expected = first + second - 2 * first * second
    observed = first + second - 2 * both
    ratio = np.divide(observed, expected, out=np.ones(len(total)), where=expected > 0)
    return 1 - ratio
