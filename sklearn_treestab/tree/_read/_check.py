"""Check a tree that was read against the leaves that its model gives to rows.

Reading a model repeats another library's routing, and no list of cases can show that
it does so rightly. The rows at hand can.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sklearn_treestab.tree._door import for_times
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import walk
from sklearn_treestab.tree._routes import BLEND, NoRouteError
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_category,
    as_table,
    column,
    is_missing,
    missing_mask,
    numeric_column,
)

#: How far float32 arithmetic can move a threshold, relative to a column's size: a few
#: steps, each of which rounds to 24 bits.
_ROUNDING = 2.0**-20


def reconcile(nodes: Nodes, X: Any, reached: Array, every_row: bool) -> Nodes:
    """Return the tree, once each row of ``X`` gets to its position in ``reached``.

    The side of a row right on a threshold, and whether a null arrives as None or as
    NaN, depend on how each step converts the rows. That much is learned from them.
    Any other difference is a :class:`NoRouteError`, and so with ``every_row`` is a
    row for which the tree does not claim to know the way.
    """
    table = as_table(X)
    nodes = _with_times(nodes, table)
    mended: set[int] = set()
    while True:
        try:
            nodes, ends = walk(_learn_times(nodes, table, reached), table)
        except ValueError as error:
            raise NoRouteError(str(error), getattr(error, "node", None)) from error
        faults = _faults(nodes, ends, reached)
        if not faults:
            break
        for node, rows in faults.items():
            mend = (
                _mend_missing if _are_missing(nodes, node, table, rows) else _mend_bound
            )
            better = None if node in mended else mend(nodes, node, table, reached)
            if better is None:
                raise NoRouteError(_describe(nodes, node, table, rows), node)
            nodes = better
        mended.update(faults)
    if every_row and ends.max() >= len(nodes):
        node = int(ends.max() % len(nodes))
        raise NoRouteError(
            f"Where a missing value in column {_name(nodes, node)!r} goes depends on "
            "the row's other columns, so no rule describes the rows of a leaf.",
            node,
        )
    return nodes


def _with_times(nodes: Nodes, table: Any) -> Nodes:
    """Name the dates that reached an encoder as numbers, beside a column of numbers."""
    types, branches = {}, dict(nodes.branches)
    for node, groups in nodes.branches.items():
        if any(isinstance(one, str) for group in groups for one in group):
            continue
        if (feature := nodes.feature[node]) not in types:
            types[feature] = column(table, _position(nodes, node, table)).dtype
        if types[feature].kind in "mM":
            times = (np.array(group, np.int64).view(types[feature]) for group in groups)
            branches[node] = tuple(tuple(map(as_category, one)) for one in times)
    return nodes if branches == nodes.branches else replace(nodes, branches=branches)


def _learn_times(nodes: Nodes, table: Any, reached: Array) -> Nodes:
    """Send missing times where the model does, given each row's own leaf."""
    nodes, barred = for_times(nodes, table, partial(nodes.schema.locate, table))
    for split, rows, _ in barred:
        if len(taken := set(_sides(nodes, split, reached[rows])[1].tolist())) == 1:
            nodes = _learned(nodes, split, missing=taken.pop())
            known = nodes.routes_at(split)._replace(knows_times=True)
            nodes = replace(nodes, routes={**nodes.routes, split: known})
    return nodes


def _faults(nodes: Nodes, ends: Array, reached: Array) -> dict[int, Array]:
    """Group the rows that go astray by the split where they do."""
    rows = np.flatnonzero(ends != reached)
    if not len(rows):
        return {}
    stops, theirs = ends[rows] % len(nodes), reached[rows]
    forks = stops.copy()
    while (below := (theirs < forks) | (theirs >= nodes.ends[forks])).any():
        forks[below] = nodes.parent[forks[below]]
    # A row that stops on its model's path, for want of a route, has not gone astray.
    rows, forks = rows[forks != stops], forks[forks != stops]
    return {node: rows[forks == node] for node in np.unique(forks).tolist()}


def _name(nodes: Nodes, node: int) -> str:
    return nodes.feature_names[nodes.feature[node]]


def _position(nodes: Nodes, node: int, table: Any) -> int:
    return nodes.schema.locate(table, [nodes.feature[node]])[0]


def _are_missing(nodes: Nodes, node: int, table: Any, rows: Array) -> bool:
    return bool(missing_mask(column(table, _position(nodes, node, table))[rows]).all())


def _sides(nodes: Nodes, node: int, reached: Array) -> tuple[Array, Array]:
    """Return the rows that the model sends through a split, and their branches."""
    rows = np.flatnonzero((reached >= node) & (reached < nodes.ends[node]))
    return rows, np.searchsorted(nodes.children(node), reached[rows], "right") - 1


def _mend_missing(nodes: Nodes, node: int, table: Any, reached: Array) -> Nodes | None:
    """Take the route of the other kind of missing value, if the rows all do."""
    kinds = {
        b for one in nodes.routes_at(node).table.values() for b in (one.nan, one.none)
    }
    options = {nodes.heaviest_branches()[node] if b == BLEND else b: b for b in kinds}
    rows, branches = _sides(nodes, node, reached)
    values = column(table, _position(nodes, node, table))[rows]
    taken = set(branches[missing_mask(values)].tolist())
    if len(taken) > 1 or not taken <= options.keys():
        return None
    return _learned(nodes, node, missing=options[taken.pop()])


def _mend_bound(nodes: Nodes, node: int, table: Any, reached: Array) -> Nodes | None:
    """Move a threshold past the rows that only rounding puts on its other side."""
    if node in nodes.branches or not np.isfinite(old := nodes.bound[node]):
        return None
    rows, branches = _sides(nodes, node, reached)
    values = numeric_column(table, _position(nodes, node, table), _name(nodes, node))
    size = abs(old) + np.abs(values[np.isfinite(values)]).sum() / len(values)
    values, (first, last) = values[rows], nodes.sentinel_range[node]
    known = ~np.isnan(values) & ~((values >= first) & (values <= last))
    low = values[known & (branches == 0)].max(initial=-np.inf)
    high = np.nextafter(values[known & (branches == 1)].min(initial=np.inf), -np.inf)
    new = min(max(old, low), high)
    if low > high or not 0 < abs(new - old) <= _ROUNDING * size:
        return None
    return _learned(nodes, node, bound=new)


def _learned(nodes: Nodes, node: int, **entries: Any) -> Nodes:
    """Set a split's ``bound``, or its branch of ``missing`` values, for all rows."""
    if "missing" in entries:
        entries["nan"] = entries["none"] = entries["missing"]
    if node in nodes.routes:
        edited = nodes.routes[node].edited(**entries)
        nodes = replace(nodes, routes={**nodes.routes, node: edited})
    return nodes.with_entries({node: entries})


def _describe(nodes: Nodes, node: int, table: Any, rows: Array) -> str:
    value = column(table, _position(nodes, node, table))[rows[0]]
    shown = "a missing value" if is_missing(value) else repr(as_category(value))
    return (
        f"A split on column {_name(nodes, node)!r} would send {len(rows)} of the "
        f"{table.shape[0]} rows of X the wrong way, first row {rows[0]}, which has "
        f"{shown}."
    )
