"""The rows of one update, and what they add up to in the nodes of a tree."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, column_or_1d

from sklearn_treestab.learners._training import (
    encode_categories,
    learn_categories,
    read_target,
    sort_classes,
)
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import category_codes, router_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    as_numbers,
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
            entries = read_column(self.table, feature)
            self._numbers[feature] = as_numbers(entries, self.names[feature])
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


@dataclass(frozen=True)
class Target:
    """What the loss is taken of: class indicators, or one column of numbers.

    Either way a row has one entry that is not 0: its ``value``, in its ``column``.
    """

    column: Array
    value: Array
    #: Sample weights times class weights.
    weight: Array
    width: int

    def take(self, rows: Array) -> Target:
        """Return the target of some rows."""
        return Target(
            self.column[rows], self.value[rows], self.weight[rows], self.width
        )


def fitted_squares(sums: Array, weight: Array) -> Array:
    """Return the part of the sum of squares that each group's mean accounts for."""
    return (sums**2).sum(axis=-1) / np.where(weight > 0, weight, 1.0)


class Routed:
    """Some rows sent down one tree, with their totals in each node."""

    def __init__(self, nodes: Nodes, data: Rows, target: Target, rows: Array) -> None:
        self.nodes, self.rows, self.target = nodes, rows, target.take(rows)
        self._router = router = router_of(nodes)
        slots = np.empty((len(router.features), len(rows)))
        for slot, feature in enumerate(router.features):
            if slot in router.codes:
                factor = data.factor(feature)
                codes = category_codes(factor.distinct(), router.codes[slot])
                slots[slot] = codes[factor.positions[rows]]
            else:
                slots[slot] = data.numbers(feature)[rows]
        #: The name of each slot's feature.
        self.feature_names = [nodes.feature_names[k] for k in router.features]
        #: What the splits read, as floats: one row for each of ``rows``.
        self.values = slots.T
        self._layout = router.layout(np.arange(len(slots)))
        #: The position of each row's leaf.
        self.leaf = router.descend(self.values, self._layout)
        self._order: Array | None = None

        own = self.target
        self.count = self.total(None)
        self.weight = self.total(own.weight)
        self.sums = self.total_by_column(own.weight * own.value)
        squares = self.total(own.weight * own.value**2)
        #: Each node's squared error as a leaf that predicts its mean.
        self.loss = np.maximum(squares - fitted_squares(self.sums, self.weight), 0.0)

    def total(self, per_row: Array | None) -> Array:
        """Add up a number over the rows of each node, or count them."""
        return self.nodes.subtree_sums(np.bincount(self.leaf, per_row, len(self.nodes)))

    def total_by_column(self, per_row: Array) -> Array:
        """Do as :meth:`total`, apart for each column of the target."""
        width = self.target.width
        cells = self.leaf * width + self.target.column
        sums = np.bincount(cells, per_row, len(self.nodes) * width)
        return self.nodes.subtree_sums(sums.reshape(-1, width))

    def over_children(self, per_node: Array) -> Array:
        """Add up a number over the children of each node."""
        return 1.0 * np.bincount(self.nodes.parent[1:], per_node[1:], len(self.nodes))

    def over_leaves(self, per_node: Array) -> Array:
        """Add up a number over the leaves below each node."""
        is_leaf = self.nodes.ends == np.arange(len(self.nodes)) + 1
        return self.nodes.subtree_sums(np.where(is_leaf, per_node, 0))

    def inside(self, node: int) -> Array:
        """Return the places, among ``rows``, of those that reach a node."""
        if self._order is None:
            self._order = np.argsort(self.leaf, kind="stable")
            self._starts = np.searchsorted(
                self.leaf[self._order], np.arange(len(self.nodes) + 1)
            )
        return self._order[self._starts[node] : self._starts[self.nodes.ends[node]]]

    def descend(self, places: Array, node: int) -> Array:
        """Return the leaves that some rows reach if they start from a node."""
        places, start = np.ascontiguousarray(places), np.full(len(places), node)
        return self._router.descend(self.values, self._layout, places, start)
