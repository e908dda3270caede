"""Check a tree that was read against the leaves that its model gives to rows.

Reading a model repeats another library's routing, and no list of cases can show that
it does so rightly. The rows at hand can.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import NO_ROUTE, Nodes
from sklearn_treestab.tree._predict import locate_columns, route
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_table,
    column,
    is_missing,
    missing_mask,
    numeric_column,
    plain,
)

#: How far float32 arithmetic can move a threshold, relative to a column's size: a few
#: steps, each of which rounds to 24 bits.
_ROUNDING = 2.0**-20


@dataclass
class Mismatch(Exception):
    """A split sends rows elsewhere than the model does."""

    #: The position of the split; None if the tree cannot read the rows at all.
    node: int | None
    what: str


def reconcile(nodes: Nodes, X: Any, reached: Array, every_row: bool) -> Nodes:
    """Return the tree, once each row of ``X`` gets to its position in ``reached``.

    Which side a row right on a threshold takes depends on the precision in which the
    model computes, and so on the types of the rows. That much is learned from them.
    Rows that the tree gives no route are a mismatch only with ``every_row``.
    """
    table = as_table(X)
    mended: set[int] = set()
    while faults := _faults(nodes, table, reached):
        for node, rows in faults.items():
            better = None if node in mended else _mended(nodes, node, table, reached)
            if better is None:
                raise Mismatch(node, _describe(nodes, node, table, rows))
            nodes = better
        mended.update(faults)
    if every_row:
        _require_routes(nodes, table, reached)
    return nodes


def _faults(nodes: Nodes, table: Any, reached: Array) -> dict[int, Array]:
    """Group the rows that go astray by the split where they do."""
    total = replace(
        nodes, missing=np.maximum(nodes.missing, 0), unseen=np.maximum(nodes.unseen, 0)
    )
    try:
        ours = route(total, table)
    except ValueError as error:
        raise Mismatch(None, str(error)) from error
    rows = np.flatnonzero(ours != reached)
    forks, theirs = ours[rows], reached[rows]
    while (below := (theirs < forks) | (theirs >= nodes.ends[forks])).any():
        forks[below] = nodes.parent[forks[below]]
    faults = {}
    for node in np.unique(forks).tolist():
        astray = rows[forks == node]
        astray = astray[~_without_route(nodes, node, table, astray)]
        if len(astray):
            faults[node] = astray
    return faults


def _position(nodes: Nodes, node: int, table: Any) -> int:
    return locate_columns(nodes, table, [nodes.feature[node]])[0]


def _rows_below(nodes: Nodes, node: int, reached: Array) -> Array:
    return np.flatnonzero((reached >= node) & (reached < nodes.ends[node]))


def _without_route(nodes: Nodes, node: int, table: Any, rows: Array) -> Array:
    """Mark the rows for which a split does not claim to know the way."""
    if nodes.missing[node] != NO_ROUTE:
        return np.zeros(len(rows), dtype=bool)
    values = column(table, _position(nodes, node, table))[rows]
    return missing_mask(values) | (values == nodes.sentinel[node])


def _require_routes(nodes: Nodes, table: Any, reached: Array) -> None:
    for node in nodes.splits[nodes.missing[nodes.splits] == NO_ROUTE].tolist():
        if _without_route(nodes, node, table, _rows_below(nodes, node, reached)).any():
            name = nodes.feature_names[nodes.feature[node]]
            raise Mismatch(
                node,
                f"Where a missing value in column {name!r} goes depends on the row's "
                "other columns, so no rule describes the rows of a leaf.",
            )


def _mended(nodes: Nodes, node: int, table: Any, reached: Array) -> Nodes | None:
    """Move a threshold past the rows that only rounding puts on its other side."""
    if node in nodes.branches or not np.isfinite(old := nodes.bound[node]):
        return None
    rows = _rows_below(nodes, node, reached)
    values = numeric_column(table, _position(nodes, node, table), "")
    size = abs(old) + np.abs(values[np.isfinite(values)]).sum() / len(values)
    values, right = values[rows], reached[rows] >= nodes.children(node)[1]
    known = ~np.isnan(values) & (values != nodes.sentinel[node])
    low = values[known & ~right].max(initial=-np.inf)
    high = np.nextafter(values[known & right].min(initial=np.inf), -np.inf)
    new = min(max(old, low), high)
    if low > high or not 0 < abs(new - old) <= _ROUNDING * size:
        return None
    bound = nodes.bound.copy()
    bound[node] = new
    return replace(nodes, bound=bound)


def _describe(nodes: Nodes, node: int, table: Any, rows: Array) -> str:
    value = column(table, _position(nodes, node, table))[rows[0]]
    shown = "a missing value" if is_missing(value) else f"the value {plain(value)!r}"
    return (
        f"A split on column {nodes.feature_names[nodes.feature[node]]!r} would send "
        f"{len(rows)} of the {table.shape[0]} rows of X the wrong way, first row "
        f"{rows[0]}, which has {shown}."
    )
