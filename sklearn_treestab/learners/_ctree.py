"""Conditional inference trees.

The statistics are the quadratic forms of Strasser and Weber's permutation tests, which
for one feature and a class reduce to an analysis of variance and to Pearson's χ².
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from sklearn_treestab.learners._growing import Draft, GrowingClassifier, build_tree
from sklearn_treestab.learners._training import (
    Training,
    check_size,
)
from sklearn_treestab.tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._validation import check_limit, check_number

_CELLS_IN_CACHE = 2**16  # small enough for the processor's cache
#: Statistics and weights that agree this closely, in relative terms, are equal.
_CLOSE = 1 - 1e-11
_CELLS_AT_ONCE = 2**18


class ConditionalInferenceTreeClassifier(GrowingClassifier):
    """A conditional inference tree (CTREE), as R's ``party::ctree`` grows it.

    Each node tests every feature for independence from the class, and splits the
    most significant one in two. Growth stops when no test is significant, so the
    tree needs no pruning, and features with many values get no advantage.

    A feature is tested, and its split is chosen, on the rows where it is known. Rows
    where it is missing then join the heavier side. There are no surrogate splits. A
    feature that is known on less weight than ``min_samples_split`` is left out, of the
    correction for multiple tests too.

    As in R, categories are ordered by a class's residual, and a known one that no row
    brings to the node stands at zero. The first feature, threshold or declared class
    wins a tie. In R rounding errors decide, so it can also list the sides of a split
    the other way round, and send such a category to the other one.

    Parameters
    ----------
    alpha : float, default=0.05
        The significance level, above 0 and at most 1. A node is split if
        ``(1 - p) ** n_features > 1 - alpha`` for its smallest p-value. This is
        ``1 - mincriterion`` in R.
    min_samples_split : int or float, default=20
        The weight that a node needs to be split; a float is a share of the total
        weight. This is R's ``minsplit``.
    min_samples_leaf : int or float, default=7
        The weight that each side of a split needs; a float is a share of the total
        weight. This is R's ``minbucket``. Each side also needs 1% of the node's
        weight, plus 1.
    max_depth : int, default=None
        The most splits on any path. None sets no limit.
    categorical_features : array-like of str, int or bool, or "from_dtype", default=None
        Columns to read as categories, by name, position or mask, in addition to
        those that hold categories, strings or booleans. "from_dtype" adds none.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels that occur in ``y``.
    categories_ : list of {tuple, None}
        For each feature, its categories in order, or None if it is numeric.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's share of the fall in Gini impurity.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if ``X`` had column names that are all strings.

    See Also
    --------
    C45Classifier : Grows a large tree by gain ratio, and prunes it.

    References
    ----------
    T. Hothorn, K. Hornik and A. Zeileis, "Unbiased recursive partitioning: a
    conditional inference framework", *Journal of Computational and Graphical
    Statistics* 15(3), 2006.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_treestab.learners import ConditionalInferenceTreeClassifier
    >>> iris = load_iris(as_frame=True)
    >>> model = ConditionalInferenceTreeClassifier(max_depth=2)
    >>> print(model.fit(iris.data, iris.target_names[iris.target]).export_text())
    petal length (cm) <= 1.9: setosa (50 rows; 100% setosa [92.4%, 100%])
    petal length (cm) > 1.9
    |   petal width (cm) <= 1.7: versicolor (54 rows; 90.7% versicolor [77.9%, 95.1%])
    |   petal width (cm) > 1.7: virginica (46 rows; 97.8% virginica [87.4%, 99.24%])
    """

    _tie_tolerance = 1e-12

    def __init__(
        self,
        *,
        alpha: float = 0.05,
        min_samples_split: float = 20,
        min_samples_leaf: float = 7,
        max_depth: int | None = None,
        categorical_features: Any = None,
    ) -> None:
        self.alpha = alpha
        self.min_samples_split = min_samples_split
        self.min_samples_leaf = min_samples_leaf
        self.max_depth = max_depth
        self.categorical_features = categorical_features

    def _grow(self, data: Training) -> Tree:
        total = data.weights.sum()
        drafts = grow(
            data,
            alpha=check_number(self.alpha, "alpha", 0, 1, "right"),
            min_split=check_size(self.min_samples_split, "min_samples_split", 2, total),
            min_leaf=check_size(self.min_samples_leaf, "min_samples_leaf", 1, total),
            max_depth=check_limit(self.max_depth, "max_depth", 1) or math.inf,
        )
        return build_tree(drafts, data, self._tie_tolerance)


class NodeSamples(NamedTuple):
    """A node's rows, grouped by class. Only the classes present are numbered."""

    rows: Array
    weights: Array
    labels: Array
    #: Where each class begins.
    starts: Array


class Independence:
    """Computes every feature's statistic on the rows where the feature is known."""

    def __init__(self, data: Training) -> None:
        is_numeric = np.array([known is None for known in data.categories])
        self.numeric = np.flatnonzero(is_numeric)
        self.categorical = np.flatnonzero(~is_numeric)
        self.numbers = _stack(data, self.numeric, np.float64)
        self.numbers /= 2  # which keeps the difference of any two values finite
        self.has_missing: Any = np.isnan(self.numbers).any(axis=1)
        self.codes = _stack(data, self.categorical, np.intc)
        self.codes += 1  # so that 0 is a missing value
        self.n_codes = self.codes.max(axis=1, initial=0).astype(np.intp) + 1

    def test(self, samples: NodeSamples) -> Array:
        """Return three rows: statistics, degrees of freedom and known weights."""
        results = np.empty((3, len(self.numeric) + len(self.categorical)))
        for block in _blocks(len(self.numeric), len(samples.rows)):
            results[:, self.numeric[block]] = self._numbers(block, samples)
        for block in _blocks(len(self.categorical), len(samples.rows)):
            results[:, self.categorical[block]] = self._categories(block, samples)
        return results

    def _numbers(
        self, block: slice, samples: NodeSamples
    ) -> tuple[Array, Array, Array]:
        x = self.numbers[block].take(samples.rows, axis=1)
        # On a scale from 0 to 1, squares neither overflow nor vanish.
        x -= np.fmin.reduce(x, axis=1, keepdims=True)
        x /= _nonzero(np.fmax.reduce(x, axis=1, keepdims=True))
        weights = samples.weights[np.newaxis]
        if self.has_missing[block].any():
            weights = np.where(np.isnan(x), 0.0, weights)
            x = np.fmax(x, 0.0)
        sizes = np.add.reduceat(weights, samples.starts, axis=1)
        known = sizes.sum(axis=1)
        x -= ((x * weights).sum(axis=1) / _nonzero(known))[:, np.newaxis]
        weighted = x * weights
        sums = np.add.reduceat(weighted, samples.starts, axis=1)
        between = (sums * sums / _nonzero(sizes)).sum(axis=1)
        total = (x * weighted).sum(axis=1)
        statistic = (known - 1) * between / _nonzero(total)
        freedom = ((sizes > 0).sum(axis=1) - 1) * (total > 0)
        return statistic, freedom, np.broadcast_to(known, len(x))

    def _categories(
        self, block: slice, samples: NodeSamples
    ) -> tuple[Array, Array, Array]:
        n_codes, n_classes = self.n_codes[block], len(samples.starts)
        first = np.cumsum(n_codes) - n_codes
        # The features' tables of categories by classes, one below the other.
        cells = self.codes[block].take(samples.rows, axis=1) + first[:, np.newaxis]
        cells *= n_classes
        cells += samples.labels
        weights = np.tile(samples.weights, len(cells))
        table: Array = np.bincount(cells.ravel(), weights, n_codes.sum() * n_classes)
        table = table.reshape(-1, n_classes)
        table[first] = 0.0
        by_category = table.sum(axis=1, keepdims=True)
        by_class = np.add.reduceat(table, first)
        known = by_class.sum(axis=1)
        shares = by_class / _nonzero(known)[:, np.newaxis]
        expected = by_category * np.repeat(shares, n_codes, axis=0)
        terms = ((table - expected) ** 2 / _nonzero(expected)).sum(axis=1)
        statistic = (known - 1) / _nonzero(known) * np.add.reduceat(terms, first)
        n_present = np.add.reduceat(by_category[:, 0] > 0, first, dtype=np.intp)
        freedom = np.maximum(n_present - 1, 0) * ((by_class > 0).sum(axis=1) - 1)
        return statistic, freedom, known


def _stack(data: Training, features: Array, dtype: Any) -> Array:
    """Copy columns into the rows of a matrix."""
    columns = [data.columns[feature] for feature in features]
    return np.array(columns, dtype).reshape(len(features), len(data.labels))


def _blocks(n_features: int, n_rows: int) -> Iterator[slice]:
    step = max(1, _CELLS_IN_CACHE // n_rows)
    return (slice(start, start + step) for start in range(0, n_features, step))


def _nonzero(divisor: Array) -> Array:
    """Guard a divisor that is zero only where the dividend is."""
    return np.where(divisor > 0, divisor, 1.0)


def grow(
    data: Training, *, alpha: float, min_split: float, min_leaf: float, max_depth: float
) -> Iterator[Draft]:
    """Yield the tree's nodes in preorder."""
    independence = Independence(data)
    stack = [(np.argsort(data.labels, kind="stable"), -1, 0)]
    position = -1
    while stack:
        rows, parent, depth = stack.pop()
        position += 1
        labels, weights = data.labels[rows], data.weights[rows]
        counts = np.bincount(labels, weights, len(data.class_order))
        draft = Draft(parent, counts)
        large = counts.sum() >= max(min_split, 2 * min_leaf) * _CLOSE
        if large and depth < max_depth and labels[0] != labels[-1]:
            changes = np.append(True, labels[1:] != labels[:-1])
            samples = NodeSamples(
                rows, weights, changes.cumsum() - 1, changes.nonzero()[0]
            )
            for feature in _candidates(independence.test(samples), alpha, min_split):
                if split := _split(data, samples, feature, min_leaf, draft):
                    draft, right = split
                    stack.append((rows[right], position, depth + 1))
                    stack.append((rows[~right], position, depth + 1))
                    break
        yield draft


def _candidates(results: Array, alpha: float, min_split: float) -> Iterator[int]:
    """Yield the most significant feature, and then the second if it is significant."""
    statistic, freedom, known = results
    # A feature that is known too rarely is neither tested nor corrected for.
    counted = known >= min_split * _CLOSE
    n_tests = max(1, int(counted.sum()))
    p_values = chdtrc(np.maximum(freedom, 1), np.maximum(statistic, 0.0))
    # Below about 1e-16 all p-values give 1 here, and the statistic decides, as in R.
    criterion = (1 - p_values) ** n_tests
    # The p-value at which the criterion is 1 - alpha, exact for a tiny alpha too.
    level = -math.expm1(math.log1p(-alpha) / n_tests) if alpha < 1 else 1.0
    eligible = counted & (freedom > 0) & (p_values < level)
    for _ in range(2):
        if not eligible.any():
            return
        best = eligible & (criterion == criterion[eligible].max())
        leader = np.where(best, statistic, -1.0).argmax()
        tied = (freedom == freedom[leader]) & (statistic >= statistic[leader] * _CLOSE)
        yield (feature := int((eligible & tied).argmax()))
        eligible[feature] = False


def _split(
    data: Training, samples: NodeSamples, feature: int, min_leaf: float, leaf: Draft
) -> tuple[Draft, Array] | None:
    """Turn a leaf into a feature's best split, and mark the rows that go right."""
    column = data.columns[feature][samples.rows]
    known = ~data.is_missing(feature, samples.rows)
    weights, n_classes = samples.weights[known], len(samples.starts)
    values, groups = np.unique(column[known], return_inverse=True)
    cells = samples.labels[known] * len(values) + groups
    table = np.bincount(cells, weights, n_classes * len(values)).reshape(n_classes, -1)
    total = weights.sum()
    least = max(min_leaf, 0.01 * total + 1) * _CLOSE
    if (categories := data.categories[feature]) is None:
        strength, place = _best_division(table, least)
        if not strength:
            return None
        threshold = values[place]
        goes_right = column[known] > threshold
        draft = leaf._replace(feature=feature, threshold=threshold, bound=threshold)
    else:
        if (subset := _best_subset(table, least)) is None:
            return None
        residual, limit = subset
        # A category that is absent from the node has no residual.
        sides = np.full(len(categories), limit >= 0, dtype=np.intp)
        sides[values] = residual <= limit
        goes_right = (residual <= limit)[groups]
        draft = leaf._replace(feature=feature, sides=sides)
    right = np.full(
        len(column), weights[goes_right].sum() >= weights[~goes_right].sum()
    )
    right[known] = goes_right
    return draft, right


def _best_division(
    table: Array, least: float, allowed: Array | None = None
) -> tuple[float, int]:
    """Cut the columns of a table of classes by values, with ``least`` on each side.

    Return the largest squared standardised count of any class on the left, up to a
    factor that depends only on the total, and the last column on the left. The first
    is 0 if there is no division.
    """
    below = table.sum(axis=0).cumsum()
    total, below = below[-1], below[:-1]
    usable = (below >= least) & (total - below >= least)
    places = np.flatnonzero(usable if allowed is None else usable & allowed)
    if not len(places):
        return 0.0, 0
    below = below[places]
    scores = np.zeros(len(places))
    step = max(1, _CELLS_AT_ONCE // table.shape[1])
    for start in range(0, len(table), step):
        running = table[start : start + step].cumsum(axis=1)
        sizes = running[:, -1:]
        variance = sizes * (total - sizes)
        excess = running[:, places] * total - sizes * below
        excess *= excess / np.where(variance > 0, variance, np.inf)
        np.maximum(scores, excess.max(axis=0), out=scores)
    scores /= below * (total - below)
    best = scores.max()
    return best, places[np.argmax(scores >= best * _CLOSE)]


def _best_subset(table: Array, least: float) -> tuple[Array, float] | None:
    """Order the categories by each class's residual, and find the best division of all.

    Return that class's residuals, and the largest one that goes right.
    """
    sizes = table.sum(axis=0)
    total = sizes.sum()
    spread = np.sqrt(sizes * (total - sizes))
    residuals = table * total - table.sum(axis=1, keepdims=True) * sizes
    residuals /= np.where(spread > 0, spread, np.inf)
    best, subset = 0.0, None
    for residual in residuals:
        order = np.argsort(residual, kind="stable")
        ordered = residual[order]
        distinct = np.diff(ordered) > (1 - _CLOSE) * np.abs(ordered[1:])
        strength, place = _best_division(table[:, order], least, distinct)
        if strength * _CLOSE > best:
            best, subset = strength, (residual, ordered[place])
    return subset
