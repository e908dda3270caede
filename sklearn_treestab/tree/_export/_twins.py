"""Splits that another column could have made, with the same rows on each side."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import Factor, numeric_column, read_column
from sklearn_treestab.utils._labels import as_factor

#: Among fewer rows, some column or other is a twin by luck.
_LEAST_ROWS = 20
#: A column with more categories, such as an identifier, can part any rows.
_MOST_CATEGORIES = 64


def find_twins(nodes: Nodes, table: Any, reached: Array) -> dict[int, tuple[int, ...]]:
    """List, by split, the other features that divide its rows in the same way.

    ``reached`` is the position of each row's leaf. Only splits in two are tried.
    """
    order = np.argsort(reached, kind="stable")
    first = np.searchsorted(reached[order], np.arange(len(nodes) + 1))
    splits = nodes.splits[np.diff(nodes.child_start)[nodes.splits] == 2]
    start, stop = first[splits], first[nodes.ends[splits]]
    middle = first[nodes.ends[splits + 1]]
    tried = (start < middle) & (middle < stop)
    tried &= stop - start >= min(_LEAST_ROWS, len(reached))
    splits, edges = splits[tried], np.column_stack([start, middle, stop])[tried].ravel()

    def sides(reduce: np.ufunc, values: Array) -> Array:
        """Reduce the values of each split's left rows, and of its right rows."""
        padded = np.append(values[order], values[:1])
        return reduce.reduceat(padded, edges).reshape(-1, 3)[:, :2].T

    twins: dict[int, tuple[int, ...]] = {}
    for feature in nodes.schema.usable if len(splits) else ():
        found = np.zeros(len(splits), dtype=bool)
        with suppress(ValueError, TypeError):  # a column that the rows lack
            position = nodes.schema.locate(table, [feature])[0]
            values = read_column(table, position)
            kind = nodes.schema.columns[feature].kind
            if kind == "category" or isinstance(values, Factor):
                codes = as_factor(values, "X").positions + 1
                if codes.max() < _MOST_CATEGORIES:
                    bits = np.uint64(1) << codes.astype(np.uint64)
                    found = np.bitwise_and(*sides(np.bitwise_or, bits)) == 0
            else:
                numbers = numeric_column(table, position, "")
                # Missing values may take either side, but all the same one.
                for fill in (-np.inf, np.inf)[: 1 + np.isnan(numbers).any()]:
                    filled = np.where(np.isnan(numbers), fill, numbers)
                    low, high = sides(np.minimum, filled), sides(np.maximum, filled)
                    found |= (high < low[::-1]).any(axis=0)
        for split in splits[found & (nodes.feature[splits] != feature)].tolist():
            twins[split] = (*twins.get(split, ()), feature)
    return dict(sorted(twins.items()))
