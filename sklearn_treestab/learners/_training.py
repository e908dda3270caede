"""Check and encode what ``fit`` and ``predict`` are given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from sklearn_treestab._data import (
    Array,
    check_weights,
    is_frame,
    is_missing,
    plain,
    require_length,
    require_rows,
)
from sklearn_treestab.learners._columns import (
    Categories,
    Factor,
    as_factor,
    encode_categories,
    encode_numbers,
    holds_categories,
    learn_categories,
    read_columns,
    read_series,
)

# Beyond this, adding one row's weight to a total no longer changes it.
_MAX_WEIGHT = 2.0**53


@dataclass(frozen=True)
class Training:
    """The rows that have a positive weight, ready for a learner."""

    #: Floats with NaN for gaps, or category codes with -1. They may be the user's own
    #: arrays, and must not be changed.
    columns: list[Array]
    categories: list[Categories]
    names: Sequence[str]
    #: Each row's class, as a position in ``class_order``.
    labels: Array
    weights: Array
    #: The sorted labels that occur in ``y``.
    classes: Array
    #: The positions in ``classes`` of the classes with weight, in declared order.
    class_order: Array
    #: How many classes ``y`` declares.
    n_declared: int

    def gaps(self, feature: int, rows: Any = ...) -> Array:
        """Mark the rows where a feature is missing."""
        column = self.columns[feature][rows]
        return np.isnan(column) if self.categories[feature] is None else column < 0


def check_table(X: Any) -> Any:
    """Return ``X`` as a dataframe or a dense array with at least one cell."""
    if hasattr(type(X), "collect"):
        raise TypeError("X is a lazy frame. Call X.collect() first.")
    if not is_frame(X):
        # An object array keeps the numbers in a mixed list from becoming strings.
        dtype = object if isinstance(X, (list, tuple)) else None
        if isinstance(X, np.ma.MaskedArray):
            raise TypeError(
                "X is a masked array. Mark missing values with NaN instead."
            )
        return check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X")
    require_rows(X)
    if X.shape[1] == 0:
        raise ValueError("X has no columns. Pass at least one feature.")
    return X


def encode_table(
    table: Any, categories: Sequence[Categories], names: Sequence[str]
) -> Array:
    """Encode new rows: one row of floats per feature, with NaN for all gaps."""
    values = np.empty(table.shape[::-1])
    for feature, column in enumerate(read_columns(table)):
        if (known := categories[feature]) is None:
            values[feature] = _finite_numbers(column, names[feature])
        else:
            factor = as_factor(column, f"Column {names[feature]!r} of X")
            codes = encode_categories(factor, known)
            values[feature] = np.where(codes < 0, np.nan, codes)
    return values


def prepare(
    table: Any, y: Any, sample_weight: Any, names: Sequence[str], chosen: set[int]
) -> Training:
    """Encode the training data. The features in ``chosen`` are made categorical."""
    target = _read_target(y, table.shape[0])
    weights = check_weights(sample_weight, table.shape[0])
    used = None if weights is None or weights.all() else weights > 0
    columns = []
    categories: list[Categories] = []
    for feature, column in enumerate(read_columns(table)):
        if feature in chosen or holds_categories(column, names[feature]):
            factor = as_factor(column, f"Column {names[feature]!r} of X")
            categories.append(known := learn_categories(factor, used))
            columns.append(encode_categories(factor, known))
        else:
            categories.append(None)
            columns.append(
                np.ascontiguousarray(_finite_numbers(column, names[feature]))
            )

    occurring = np.flatnonzero(np.bincount(target.positions))
    classes, ranks = _sort_classes([target.values[place] for place in occurring], y)
    places = target.positions
    if weights is None:
        weights = np.ones(len(places))
    elif used is not None:
        columns = [column[used] for column in columns]
        places, weights = places[used], weights[used]
    weighty = np.bincount(places, minlength=len(target.values))[occurring] > 0
    order = np.flatnonzero(weighty)
    if not target.declared:
        order = order[np.argsort(ranks[order])]
    labels = np.zeros(len(target.values), dtype=np.intp)
    labels[occurring[order]] = np.arange(len(order))
    return Training(
        columns=columns,
        categories=categories,
        names=names,
        labels=labels[places],
        weights=_as_counts(weights),
        classes=classes,
        class_order=ranks[order],
        n_declared=len(target.values if target.declared else order),
    )


def _finite_numbers(column: Array | Factor, name: str) -> Array:
    numbers = encode_numbers(column, name)
    if np.isinf(numbers).any():
        raise ValueError(
            f"Column {name!r} of X contains infinity. Replace it with a finite number, "
            "or with NaN for a missing value."
        )
    return numbers


def _as_counts(weights: Array) -> Array:
    """Scale weights up to a mean of 1, as boosting's would not fill one leaf."""
    largest = weights.max()
    if largest > _MAX_WEIGHT or (total := weights.sum()) > _MAX_WEIGHT:
        raise ValueError(
            "sample_weight adds up to more than 2**53. Weights count rows here, so "
            "divide them by their mean."
        )
    if total >= len(weights):
        return weights
    weights = weights / largest
    return weights / weights.mean()


def _read_target(y: Any, count: int) -> Factor:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    target = None
    if hasattr(y, "to_frame") and hasattr(y, "dtype"):
        target = read_series(y)
    if not isinstance(target, Factor):
        if target is not None:
            y = target
        elif isinstance(y, (list, tuple)):  # NumPy would turn a NaN into the text "nan"
            y = np.array(y, dtype=object)
        target = as_factor(column_or_1d(y, warn=True), "y")
    require_length(target.positions, count, "y")
    if target.positions.min() < 0 or any(map(is_missing, target.values)):
        raise ValueError("y contains NaN or missing labels. Drop those rows.")
    return target


def _sort_classes(labels: list[Any], y: Any) -> tuple[Array, Array]:
    """Return the sorted classes, and each label's position among them."""
    labels = list(map(plain, labels))
    if all(isinstance(label, str) for label in labels):
        typed = getattr(y, "dtype", None)
        is_text = isinstance(typed, np.dtype) and typed.kind == "U"
        array = np.array(labels, dtype=typed if is_text else object)
    elif all(
        isinstance(label, Integral) or (isinstance(label, float) and label.is_integer())
        for label in labels
    ):
        native = isinstance(y, np.ndarray) and y.dtype != object
        array = np.array(labels, dtype=y.dtype if native else None)
    else:
        floats = all(isinstance(label, (int, float)) for label in labels)
        raise ValueError(
            f"Unknown label type: {'continuous' if floats else 'unknown'}. y must hold "
            "classes, either all strings or all whole numbers; got values such as "
            f"{labels[:3]}."
        )
    classes, ranks = np.unique(array, return_inverse=True)
    return classes, ranks
