"""Where a threshold on dates or durations sends the missing ones.

A model reads a time as the count of its unit. Among other times, a missing one is the
lowest count. In one array with a polars frame's floats, it is NaN. A tree does not show
which columns shared that array, so it learns the branch from rows, and keeps it as the
same exception for NaN and for None.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_treestab.tree._exceptions import Locate, NoRouteError
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import read_numeric, time_columns

_LOWEST_COUNT = float(np.iinfo(np.int64).min)


def for_times(
    nodes: Nodes, table: Any, locate: Locate
) -> tuple[Nodes, dict[int, Array]]:
    """Return the tree that routes a table's missing times, as far as that is known.

    Also return the splits where it is not, each with the rows that lack its value.
    """
    times = time_columns(table)
    if not times:
        return nodes, {}
    numeric = nodes.splits[~np.isnan(nodes.threshold[nodes.splits])]
    features = np.unique(nodes.feature[numeric]).tolist()
    may_be_floats = not hasattr(table, "iloc") and len(times) < table.shape[1]
    missing, undecided = nodes.missing.copy(), {}
    for feature, position in zip(features, locate(features), strict=True):
        if position not in times:
            continue
        values: Any = read_numeric(table, position)
        splits = numeric[nodes.feature[numeric] == feature].tolist()
        if not may_be_floats:
            _require_finest_unit(nodes, splits[0], values.dtype, table)
        for split in splits:
            lowest = int(nodes.bound[split] < _LOWEST_COUNT)
            if missing[split] == lowest or _was_learned(nodes, split):
                continue
            if may_be_floats:
                undecided[split] = np.flatnonzero(values != values)
            else:
                missing[split] = lowest
    if not np.array_equal(missing, nodes.missing):
        nodes = replace(nodes, missing=missing)
    return nodes, undecided


def require_decided(nodes: Nodes, undecided: dict[int, Array], ends: Array) -> None:
    """Refuse the rows that met a split whose branch for a missing time is unknown."""
    for split, rows in undecided.items():
        if ((ends[rows] >= split) & (ends[rows] < nodes.ends[split])).any():
            raise NoRouteError(
                f"Column {nodes.feature_names[nodes.feature[split]]!r} of X has "
                "missing dates or durations, and the tree alone does not say where "
                "they go. Read it with such rows, as in as_tree(model, X).",
                split,
            )


def learn_times(nodes: Nodes, table: Any, locate: Locate, reached: Array) -> Nodes:
    """Send missing times where the model does, given each row's own leaf."""
    nodes, undecided = for_times(nodes, table, locate)
    missing, exceptions = nodes.missing.copy(), dict(nodes.exceptions)
    for split, rows in undecided.items():
        ends = reached[rows]
        ends = ends[(ends > split) & (ends < nodes.ends[split])]
        taken = set((ends >= nodes.children(split)[1]).tolist())
        if len(taken) == 1:
            missing[split] = branch = int(taken.pop())
            learned = {"nan": branch, "none": branch, "usual": "nan"}
            exceptions[split] = {**exceptions.get(split, {}), **learned}
    if not undecided:
        return nodes
    return replace(nodes, missing=missing, exceptions=exceptions)


def _was_learned(nodes: Nodes, split: int) -> bool:
    own = nodes.exceptions.get(split, {})
    return "nan" in own and own["nan"] == own["none"]


def _require_finest_unit(nodes: Nodes, split: int, own: Any, table: Any) -> None:
    """Refuse a column that would be counted in another's unit, if they met."""
    for position in time_columns(table):
        other: Any = read_numeric(table, position)
        if other.dtype.kind == own.kind and np.promote_types(own, other.dtype) != own:
            raise NoRouteError(
                f"Column {nodes.feature_names[nodes.feature[split]]!r} of X is "
                f"{own}, and the model may count it in the unit of another column, "
                f"which is {other.dtype}. Give them one unit.",
                split,
            )
