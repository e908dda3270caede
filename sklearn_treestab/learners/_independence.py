"""Test each feature for independence from the class, among the rows of one node.

These are the quadratic forms of Strasser and Weber's permutation statistics, which
for one feature and a class reduce to an analysis of variance and to Pearson's χ².
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.learners._training import Training

_CELLS_AT_ONCE = 2**16  # small enough for the processor's cache


class Sample(NamedTuple):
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
        self.gappy: Any = np.isnan(self.numbers).any(axis=1)
        self.codes = _stack(data, self.categorical, np.intc)
        self.codes += 1  # so that 0 is a missing value
        self.n_codes = self.codes.max(axis=1, initial=0).astype(np.intp) + 1

    def test(self, sample: Sample) -> Array:
        """Return three rows: statistics, degrees of freedom and known weights."""
        results = np.empty((3, len(self.numeric) + len(self.categorical)))
        for block in _blocks(len(self.numeric), len(sample.rows)):
            results[:, self.numeric[block]] = self._numbers(block, sample)
        for block in _blocks(len(self.categorical), len(sample.rows)):
            results[:, self.categorical[block]] = self._categories(block, sample)
        return results

    def _numbers(self, block: slice, sample: Sample) -> tuple[Array, Array, Array]:
        x = self.numbers[block].take(sample.rows, axis=1)
        # On a scale from 0 to 1, squares neither overflow nor vanish.
        x -= np.fmin.reduce(x, axis=1, keepdims=True)
        x /= _nonzero(np.fmax.reduce(x, axis=1, keepdims=True))
        weights = sample.weights[np.newaxis]
        if self.gappy[block].any():
            weights = np.where(np.isnan(x), 0.0, weights)
            x = np.fmax(x, 0.0)
        sizes = np.add.reduceat(weights, sample.starts, axis=1)
        known = sizes.sum(axis=1)
        x -= ((x * weights).sum(axis=1) / _nonzero(known))[:, np.newaxis]
        weighted = x * weights
        sums = np.add.reduceat(weighted, sample.starts, axis=1)
        between = (sums * sums / _nonzero(sizes)).sum(axis=1)
        total = (x * weighted).sum(axis=1)
        statistic = (known - 1) * between / _nonzero(total)
        freedom = ((sizes > 0).sum(axis=1) - 1) * (total > 0)
        return statistic, freedom, np.broadcast_to(known, len(x))

    def _categories(self, block: slice, sample: Sample) -> tuple[Array, Array, Array]:
        n_codes, n_classes = self.n_codes[block], len(sample.starts)
        first = np.cumsum(n_codes) - n_codes
        # The features' tables of categories by classes, one below the other.
        cells = self.codes[block].take(sample.rows, axis=1) + first[:, np.newaxis]
        cells *= n_classes
        cells += sample.labels
        weights = np.tile(sample.weights, len(cells))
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
    step = max(1, _CELLS_AT_ONCE // n_rows)
    return (slice(start, start + step) for start in range(0, n_features, step))


def _nonzero(divisor: Array) -> Array:
    """Guard a divisor that is zero only where the dividend is."""
    return np.where(divisor > 0, divisor, 1.0)
