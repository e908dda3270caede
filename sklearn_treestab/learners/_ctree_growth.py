"""Grow a conditional inference tree."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from sklearn_treestab._data import Array
from sklearn_treestab.learners._fitted import Draft
from sklearn_treestab.learners._independence import Independence, Sample
from sklearn_treestab.learners._training import Training

#: Statistics and weights that agree this closely, in relative terms, are equal.
_CLOSE = 1 - 1e-11
_CELLS_AT_ONCE = 2**18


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
            sample = Sample(rows, weights, changes.cumsum() - 1, changes.nonzero()[0])
            for feature in _candidates(independence.test(sample), alpha, min_split):
                if split := _split(data, sample, feature, min_leaf, draft):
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
    data: Training, sample: Sample, feature: int, min_leaf: float, leaf: Draft
) -> tuple[Draft, Array] | None:
    """Turn a leaf into a feature's best split, and mark the rows that go right."""
    column = data.columns[feature][sample.rows]
    known = ~data.gaps(feature, sample.rows)
    weights, n_classes = sample.weights[known], len(sample.starts)
    values, groups = np.unique(column[known], return_inverse=True)
    cells = sample.labels[known] * len(values) + groups
    table = np.bincount(cells, weights, n_classes * len(values)).reshape(n_classes, -1)
    total = weights.sum()
    least = max(min_leaf, 0.01 * total + 1) * _CLOSE
    if (categories := data.categories[feature]) is None:
        strength, cut = _best_cut(table, least)
        if not strength:
            return None
        threshold = values[cut]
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


def _best_cut(
    table: Array, least: float, allowed: Array | None = None
) -> tuple[float, int]:
    """Cut the columns of a table of classes by values, with ``least`` on each side.

    Return the largest squared standardised count of any class on the left, up to a
    factor that depends only on the total, and the last column on the left. The first
    is 0 if there is no cut.
    """
    below = table.sum(axis=0).cumsum()
    total, below = below[-1], below[:-1]
    usable = (below >= least) & (total - below >= least)
    cuts = np.flatnonzero(usable if allowed is None else usable & allowed)
    if not len(cuts):
        return 0.0, 0
    below = below[cuts]
    scores = np.zeros(len(cuts))
    step = max(1, _CELLS_AT_ONCE // table.shape[1])
    for start in range(0, len(table), step):
        running = table[start : start + step].cumsum(axis=1)
        sizes = running[:, -1:]
        variance = sizes * (total - sizes)
        excess = running[:, cuts] * total - sizes * below
        excess *= excess / np.where(variance > 0, variance, np.inf)
        np.maximum(scores, excess.max(axis=0), out=scores)
    scores /= below * (total - below)
    best = scores.max()
    return best, cuts[np.argmax(scores >= best * _CLOSE)]


def _best_subset(table: Array, least: float) -> tuple[Array, float] | None:
    """Order the categories by each class's residual, and find the best cut of all.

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
        strength, cut = _best_cut(table[:, order], least, distinct)
        if strength * _CLOSE > best:
            best, subset = strength, (residual, ordered[cut])
    return subset
