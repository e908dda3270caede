"""Check and encode what ``fit`` and ``predict`` are given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from sklearn_treestab.tree._predict import category_codes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    as_category,
    as_numbers,
    is_frame,
    is_missing,
    plain,
    read_columns,
    read_series,
)
from sklearn_treestab.utils._labels import as_factor
from sklearn_treestab.utils._validation import (
    ParameterError,
    check_count,
    check_number,
    check_weights,
    require_length,
    require_rows,
)

# Beyond this, adding one row's weight to a total no longer changes it.
_MAX_WEIGHT = 2.0**53

#: A feature's categories in order, or None if it is numeric.
Categories: TypeAlias = tuple[Any, ...] | None


def holds_categories(values: Array | Factor, name: str) -> bool:
    """Say whether a column's type, or else its entries, make it categorical."""
    if isinstance(values, Factor):
        return True
    if values.dtype != object:
        return values.dtype.kind in "bSUT"
    kinds = set(map(type, values))
    words = {kind for kind in kinds if issubclass(kind, (str, bytes, bool, np.bool_))}
    if words and words != kinds:
        others = (value for value in values if type(value) not in words)
        for value in others:
            if not np.isscalar(value) and hasattr(value, "__len__"):
                break  # as_factor says what is wrong with a container
            if not is_missing(value):
                raise TypeError(
                    f"Column {name!r} of X mixes strings or booleans with values such "
                    f"as {value!r}. Convert it to one type, or name it in "
                    "categorical_features."
                )
    return bool(words)


def learn_categories(factor: Factor, used: Array | None) -> tuple[Any, ...]:
    """Return the declared categories, or else those of the ``used`` rows, sorted."""
    values = factor.values
    if factor.declared and set(map(type, values)) == {str}:
        return tuple(values)
    if not factor.declared:
        seen = np.zeros(len(values) + 1, dtype=bool)
        seen[factor.positions if used is None else factor.positions[used]] = True
        values = [values[place] for place in np.flatnonzero(seen[:-1]).tolist()]
        values = [as_category(value) for value in values if not is_missing(value)]
        values.sort(
            key=lambda v: (0, v) if isinstance(v, (int, float)) else (1, str(v))
        )
    return tuple(dict.fromkeys(_simplify(as_category(value)) for value in values))


def _simplify(category: Any) -> Any:
    """Return a string or a number, which is all that a stored tree can hold."""
    if isinstance(category, float) and category.is_integer():
        return int(
            category
        )  # missing values, or an ensemble, turn integer codes into floats
    return category


def encode_categories(factor: Factor, categories: tuple[Any, ...]) -> Array:
    """Return each row's position in ``categories``; -1 if it has none."""
    if factor.declared and tuple(factor.values) == categories:
        return factor.positions
    known = {category: code for code, category in enumerate(categories)}
    codes = category_codes(factor.distinct(), known)
    return np.where(codes < len(categories), codes, -1).astype(np.intc)[
        factor.positions
    ]


def check_numbers(values: Array | Factor, name: str) -> Array:
    """Return a numeric column as floats. Dates would pass for numbers unnoticed."""
    if not isinstance(values, Factor) and values.dtype.kind in "mM":
        raise TypeError(
            f"Column {name!r} of X holds dates or durations. Convert them to numbers, "
            "or name the column in categorical_features."
        )
    return as_numbers(values, name)


@dataclass(frozen=True)
class Training:
    """The rows that have a positive weight, ready for a learner."""

    #: Floats with NaN for missing values, or category codes with -1. They may be the
    #: user's own arrays, and must not be changed.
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
    #: Selects these rows from all that were given.
    used: Array | slice

    def is_missing(self, feature: int, rows: Any = ...) -> Array:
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


def prepare(
    table: Any, y: Any, sample_weight: Any, names: Sequence[str], chosen: set[int]
) -> Training:
    """Encode the training data. The features in ``chosen`` are made categorical."""
    target = read_target(y, table.shape[0])
    weights = check_weights(sample_weight, table.shape[0])
    used = None if weights is None or weights.all() else weights > 0
    columns = []
    categories: list[Categories] = []
    for feature, entries in enumerate(read_columns(table)):
        if feature in chosen or holds_categories(entries, names[feature]):
            factor = as_factor(entries, f"Column {names[feature]!r} of X")
            categories.append(known := learn_categories(factor, used))
            columns.append(encode_categories(factor, known))
        else:
            categories.append(None)
            columns.append(
                np.ascontiguousarray(_finite_numbers(entries, names[feature]))
            )

    occurring = np.flatnonzero(np.bincount(target.positions))
    classes, ranks = sort_classes([target.values[place] for place in occurring], y)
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
        weights=as_counts(weights),
        classes=classes,
        class_order=ranks[order],
        n_declared=len(target.values if target.declared else order),
        used=slice(None) if used is None else used,
    )


def _finite_numbers(column: Array | Factor, name: str) -> Array:
    numbers = check_numbers(column, name)
    if np.isinf(numbers).any():
        raise ValueError(
            f"Column {name!r} of X contains infinity. Replace it with a finite number, "
            "or with NaN for a missing value."
        )
    return numbers


def as_counts(weights: Array) -> Array:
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


def read_target(y: Any, count: int) -> Factor:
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


def sort_classes(labels: list[Any], y: Any) -> tuple[Array, Array]:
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


def check_size(value: Any, name: str, least: int, total: float) -> float:
    """Return a number of rows, given as such or as a share of ``total``."""
    if isinstance(value, Integral):
        return float(min(check_count(value, name, least), 2**62))
    share = check_number(value, f"{name}, unless it is an integer,", 0, 1, "right")
    # Rescaled weights can add up to a hair more than the number of rows.
    return float(max(least, math.ceil(share * total * (1 - 1e-12))))


def check_categorical(value: Any, names: Sequence[str], named: bool) -> set[int]:
    """Return the positions of the features that ``categorical_features`` picks."""
    if value is None or (isinstance(value, str) and value == "from_dtype"):
        return set()
    refusal = ParameterError.of(
        "categorical_features",
        "None, 'from_dtype', or a list of names, positions or one bool per column",
        value,
    )
    if isinstance(value, (str, dict)) or not np.iterable(value):
        raise refusal
    picks = list(map(plain, value))
    if picks and all(isinstance(pick, bool) for pick in picks):
        if len(picks) != len(names):
            raise ValueError(
                f"categorical_features is a mask of {len(picks)} entries, but X has "
                f"{len(names)} columns. Pass one entry per column."
            )
        return {position for position, pick in enumerate(picks) if pick}
    if all(type(pick) is int for pick in picks):
        if outside := [pick for pick in picks if not 0 <= pick < len(names)]:
            raise ValueError(
                f"categorical_features has the positions {outside[:5]}, but the "
                f"columns of X run from 0 to {len(names) - 1}."
            )
        return set(picks)
    if not all(isinstance(pick, str) for pick in picks):
        raise refusal
    if not named:
        raise ValueError(
            "categorical_features lists names, but X has no column names. Pass "
            "positions instead; ensembles, too, hand their members plain arrays."
        )
    positions = {name: position for position, name in enumerate(names)}
    if absent := [pick for pick in picks if pick not in positions]:
        raise ValueError(
            f"categorical_features lists {absent[:5]}, which are not columns of X. "
            f"Its columns begin with {list(names[:5])}."
        )
    return {positions[pick] for pick in picks}
