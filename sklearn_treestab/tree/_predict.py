"""Send rows down a tree."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_table,
    column,
    column_names,
    is_missing,
    numeric_column,
    take_rows,
)
from sklearn_treestab.utils._validation import require_rows

DEFAULT_NAME = re.compile(r"x(0|[1-9][0-9]{0,17})")
_CELLS_AT_ONCE = 2**23


def locate_columns(nodes: Nodes, table: Any, features: Sequence[int]) -> list[int]:
    """Find features among the columns: by name if both have names, else by place."""
    wanted = [nodes.feature_names[feature] for feature in features]
    names = column_names(table)
    if names is not None:
        if not set(wanted) <= set(names):  # LightGBM stores spaces as underscores
            names = [
                name if name in wanted else name.replace(" ", "_") for name in names
            ]
        counts = Counter(names)
        absent = [name for name in wanted if counts[name] != 1]
        if not absent:
            places = {name: place for place, name in enumerate(names)}
            return [places[name] for name in wanted]
        if nodes.named:
            raise ValueError(
                f"The columns of X do not match the tree's features: {absent[:5]} "
                "must each occur exactly once. Pass the columns that it was fitted on."
            )
    width = table.shape[1]
    if nodes.complete:
        if width != len(nodes.feature_names):
            raise ValueError(
                f"X has {width} columns, but the tree was fitted on "
                f"{len(nodes.feature_names)} features. Pass the same columns."
            )
        return list(features)
    if nodes.named:
        raise ValueError(
            "X has no column names, and this tree knows its features only by name. "
            "Pass a dataframe, or give feature_names to Tree.from_nested."
        )
    positions = [int(name[1:]) for name in wanted]
    if max(positions, default=-1) >= width:
        raise ValueError(
            f"X has {width} columns, but the tree splits on feature x{max(positions)}. "
            "Pass the columns that it was fitted on."
        )
    return positions


def route(nodes: Nodes, X: Any) -> Array:
    """Return the index, in preorder, of the leaf that each row reaches."""
    table = as_table(X)
    count = require_rows(table)
    router = _Router(nodes)
    positions = locate_columns(nodes, table, router.features)
    step = max(1, _CELLS_AT_ONCE // max(1, len(positions)))
    if count <= step:
        return router.descend(router.encode(table, positions))
    blocks = np.split(np.arange(count), range(step, count, step))
    return np.concatenate(
        [
            router.descend(router.encode(take_rows(table, rows), positions))
            for rows in blocks
        ]
    )


def category_codes(values: Array, codes: dict[Any, int]) -> Array:
    """Look categories up: NaN for a missing one, ``len(codes)`` for an unseen one.

    Files store categories as text, so the number 2 also finds the category "2".
    """

    def look_up(value: Any) -> float:
        if is_missing(value):
            return np.nan
        if value in codes:
            return codes[value]
        whole = isinstance(value, float) and value.is_integer()
        text = str(int(value)) if whole else str(value)
        return codes.get(text, codes.get(str(value), len(codes)))

    return np.fromiter(map(look_up, values.tolist()), np.float64, len(values))


class _Router:
    """Moves all rows one level down at a time.

    The values that splits read sit in the rows of one float matrix, the *slots*. A
    feature has one slot for its numbers and one for its category codes.
    """

    def __init__(self, nodes: Nodes) -> None:
        self.nodes = nodes
        self.is_categorical = np.isnan(nodes.threshold)
        keys = 2 * nodes.feature[nodes.splits] + self.is_categorical[nodes.splits]
        slots, inverse = np.unique(keys, return_inverse=True)
        self.features = (slots // 2).tolist()
        self.slot = np.zeros(len(nodes), dtype=np.intp)
        self.slot[nodes.splits] = inverse

        self.codes: dict[int, dict[Any, int]] = {}
        for node, groups in nodes.branches.items():
            codes = self.codes.setdefault(int(self.slot[node]), {})
            for group in groups:
                for category in group:
                    codes.setdefault(category, len(codes))
        # Each categorical split owns a stretch of `lookup`, from code to branch.
        self.offset = np.zeros(len(nodes), dtype=np.intp)
        lookup: list[int] = []
        for node, groups in nodes.branches.items():
            codes = self.codes[int(self.slot[node])]
            self.offset[node] = start = len(lookup)
            lookup += [int(nodes.unseen[node])] * (len(codes) + 1)
            for branch, group in enumerate(groups):
                for category in group:
                    lookup[start + codes[category]] = branch
        self.lookup = np.array(lookup, dtype=np.intp)

    def encode(self, table: Any, positions: list[int]) -> Array:
        values = np.empty((len(positions), table.shape[0]))
        for slot, position in enumerate(positions):
            if slot in self.codes:
                values[slot] = category_codes(column(table, position), self.codes[slot])
            else:
                name = self.nodes.feature_names[self.features[slot]]
                values[slot] = numeric_column(table, position, name)
            if self.nodes.sparse_missing and sparse.issparse(table):
                stored = table.indices[
                    table.indptr[position] : table.indptr[position + 1]
                ]
                values[
                    slot, np.isin(np.arange(table.shape[0]), stored, invert=True)
                ] = np.nan
        return values

    def descend(self, values: Array) -> Array:
        nodes = self.nodes
        reached = np.zeros(values.shape[1], dtype=np.intp)
        rows = np.arange(len(reached))
        while len(rows := rows[nodes.feature[reached[rows]] != LEAF]):
            at = reached[rows]
            seen = values[self.slot[at], rows]
            is_missing_value = np.isnan(seen) | (seen == nodes.sentinel[at])
            branch = np.where(
                is_missing_value, nodes.missing[at], seen > nodes.bound[at]
            )
            if self.codes:
                coded = self.is_categorical[at] & ~is_missing_value
                entries = self.offset[at[coded]] + seen[coded].astype(np.intp)
                branch[coded] = self.lookup[entries]
            if (stuck := branch == NO_ROUTE).any():
                first = np.argmax(stuck)
                what = (
                    "a missing value"
                    if is_missing_value[first]
                    else "an unseen category"
                )
                raise ValueError(
                    f"X has {what} in column "
                    f"{nodes.feature_names[nodes.feature[at[first]]]!r}, and the tree "
                    "alone does not say where such a row goes. Drop or fill those "
                    "rows, or route them with leaf_ids(model, X)."
                )
            reached[rows] = nodes.child_list[nodes.child_start[at] + branch]
        return reached
