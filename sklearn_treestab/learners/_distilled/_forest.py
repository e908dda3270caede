"""The default teacher: a smooth forest that reads the user's own columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import validate_data

from sklearn_treestab.learners._distilled._synthesis import MOST_CATEGORIES
from sklearn_treestab.learners._training import (
    Categories,
    check_numbers,
    check_table,
    encode_categories,
)
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import read_columns
from sklearn_treestab.utils._labels import as_factor

#: Leaves of a few rows keep the forest from repeating the noise in y.
N_TREES = 60
LEAF_ROWS, MOST_LEAF_SHARE = 8, 0.05
#: Nor is a node of fewer distinct rows split, unless that is over this share of them.
SPLIT_ROWS, MOST_SPLIT_SHARE = 30, 0.2
FEATURE_SHARE = 0.75


def encode_rows(
    table: Any, categories: Sequence[Categories], names: Sequence[str]
) -> Array:
    """Return numbers and category codes as floats, with NaN where there is none."""
    values = np.empty(table.shape)
    for place, column in enumerate(read_columns(table)):
        if (known := categories[place]) is None:
            values[:, place] = check_numbers(column, names[place])
        else:
            factor = as_factor(column, f"Column {names[place]!r} of X")
            codes = encode_categories(factor, known)
            values[:, place] = np.where(codes < 0, np.nan, codes)
    if len(infinite := np.flatnonzero(np.isinf(values).any(axis=0))):
        raise ValueError(
            f"Column {names[infinite[0]]!r} of X contains infinity. Replace it with a "
            "finite number, or with NaN for a missing value."
        )
    return values


class ForestColumns(BaseEstimator):
    """Turn categories into one-hot columns, and numbers into a blend with their ranks.

    Extra trees draw thresholds evenly over a column's range. On raw amounts nearly all
    would fall in the long tail, and on ranks alone too few.
    """

    def __init__(self, categories: Sequence[Categories], names: Sequence[str]) -> None:
        self.categories = categories
        self.names = names

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> ForestColumns:
        """Learn where each number lies in its column."""
        values = self._encode(X, reset=True)
        weights = np.ones(len(values)) if sample_weight is None else sample_weight
        self.scales_ = {}
        for place, column in enumerate(values.T):
            known = ~np.isnan(column)
            if self.categories[place] is None and known.any():
                knots, places = np.unique(column[known], return_inverse=True)
                shares = np.bincount(places, weights[known]) / weights[known].sum()
                lengths = (knots - knots[0]) / (np.ptp(knots) or 1)
                self.scales_[place] = knots, shares.cumsum() - shares / 2 + lengths / 2
        return self

    def transform(self, X: Any) -> Array:
        """Return the forest's columns."""
        return self.expand(self.rescale(self._encode(X, reset=False)))

    def rescale(self, values: Array) -> Array:
        """Rescale the numbers in a result of :func:`encode_rows`."""
        values = values.copy()
        for place, scale in self.scales_.items():
            known = ~np.isnan(values[:, place])
            values[known, place] = np.interp(values[known, place], *scale)
        return values

    def expand(self, values: Array) -> Array:
        """Replace each column of category codes with one-hot columns."""
        parts = []
        for column, known in zip(values.T, self.categories, strict=True):
            codes = range(min(len(known or ()) or 1, MOST_CATEGORIES))
            parts.append(column if known is None else column[:, np.newaxis] == codes)
        return np.column_stack(parts).astype(np.float32)

    def _encode(self, X: Any, reset: bool) -> Array:
        table = check_table(X)
        validate_data(self, table, reset=reset, skip_check_array=True)
        return encode_rows(table, self.categories, self.names)


def make_forest(classify: bool, total_weight: float, n_distinct: int, seed: int) -> Any:
    """Return an unfitted forest. Weight limits its leaves, since it counts rows."""
    forest = (ExtraTreesClassifier if classify else ExtraTreesRegressor)(
        N_TREES,
        max_features=FEATURE_SHARE,
        min_weight_fraction_leaf=min(LEAF_ROWS / total_weight, MOST_LEAF_SHARE),
        min_samples_split=max(2, min(SPLIT_ROWS, int(MOST_SPLIT_SHARE * n_distinct))),
        random_state=seed,
    )
    if classify:
        return forest
    # scikit-learn's trees take a target that is tiny, or far from 0, for a constant.
    return TransformedTargetRegressor(
        forest, transformer=StandardScaler(), check_inverse=False
    )


def sharpened(probabilities: Array, rates: Array) -> Array:
    """Spread the odds that the forest pulls together, given the rates of the classes.

    They are squared if no class has over 60%. As one class takes over they are left
    alone, since a tree must then rank small risks, which squaring would flatten.
    """
    powers = probabilities ** (1 + min(1, (1 - rates.max()) / 0.4) ** 2)
    return powers / powers.sum(axis=1, keepdims=True)
