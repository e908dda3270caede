"""The rows of one update."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from sklearn_treestab.learners._training import (
    encode_categories,
    learn_categories,
    read_target,
    sort_classes,
)
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    numeric_column,
    read_column,
    take_rows,
)
from sklearn_treestab.utils._labels import as_factor, check_ids, encode
from sklearn_treestab.utils._validation import check_weights, require_length


class Rows:
    """The user's rows of positive weight. A column is read when it is first needed.

    ``y`` holds a regression target, or positions among ``classes``.
    """

    def __init__(
        self,
        table: Any,
        names: tuple[str, ...],
        named: bool,
        y: Any,
        sample_weight: Any,
        classify: bool,
        seen: Any = None,
        groups: Any = None,
    ) -> None:
        count = table.shape[0]
        weights = check_weights(sample_weight, count)
        used = np.arange(count) if weights is None else np.flatnonzero(weights)
        self.classes: Array | None = None
        if classify:
            labels = read_target(y, count)
            occurring, codes = np.unique(labels.positions[used], return_inverse=True)
            self.classes, ranks = sort_classes([labels.values[i] for i in occurring], y)
            self.y = ranks[codes]
        else:
            self.y = _read_numbers(y, count)[used]
        self.table = table if len(used) == count else take_rows(table, used)
        self.names, self.named = names, named
        self.weighted = weights is not None
        self.weights = np.ones(count) if weights is None else weights[used]
        #: Which rows the previous tree was fitted on; None if nobody said.
        self.seen = None if seen is None else check_seen(seen, count)[used]
        #: Each row's group, counted from 0; None if the rows are independent.
        self.groups: Array | None = None
        if groups is not None:
            require_length(groups, count, "groups")
            self.groups = encode(check_ids(groups, "groups")[used])[1].astype(np.intp)
        self._numbers: dict[int, Array] = {}
        self._factors: dict[int, Factor] = {}

    def __len__(self) -> int:
        return len(self.y)

    def numbers(self, feature: int) -> Array:
        """Return a column as floats. A feature that X lacks is missing throughout."""
        if feature >= len(self.names):
            return np.full(len(self), np.nan)
        if feature not in self._numbers:
            name = self.names[feature]
            self._numbers[feature] = numeric_column(self.table, feature, name)
        return self._numbers[feature]

    def factor(self, feature: int) -> Factor:
        """Return a column as the sorted categories that occur in it."""
        if feature >= len(self.names):
            return Factor([], np.full(len(self), -1))
        if feature not in self._factors:
            what = f"Column {self.names[feature]!r} of X"
            found = as_factor(read_column(self.table, feature), what)
            found = found._replace(declared=False)
            known = learn_categories(found, None)
            self._factors[feature] = Factor(
                list(known), encode_categories(found, known)
            )
        return self._factors[feature]


def check_seen(seen: Any, count: int) -> Array:
    """Return ``seen``, a mask of ``count`` rows or one bool for all, as a mask."""
    if isinstance(seen, (bool, np.bool_)):
        return np.full(count, seen)
    if np.iterable(seen) and not isinstance(seen, str):
        require_length(seen, count, "seen")
        mask = check_ids(seen, "seen")
        if mask.dtype == bool or set(mask.tolist()) <= {0, 1}:
            return mask.astype(bool)
    raise ValueError(
        "seen must be True, False, or a mask with True for each row that previous was "
        "fitted on. For rows given by position, pass np.isin(range(len(y)), positions)."
    )


def _read_numbers(y: Any, count: int) -> Array:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    values = column_or_1d(y, warn=True)
    require_length(values, count, "y")
    try:
        return check_array(values, dtype=np.float64, ensure_2d=False, input_name="y")
    except ValueError as error:
        raise ValueError(
            f"y must hold finite numbers ({error}). Drop the rows that have none, or "
            "use AnchoredTreeClassifier for classes."
        ) from error
