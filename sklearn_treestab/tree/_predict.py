"""Send rows down a tree."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from sklearn_treestab.tree import _traversal
from sklearn_treestab.tree._exceptions import NoRouteError, for_rows
from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Nodes
from sklearn_treestab.tree._times import for_times, require_decided
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._compiled import warn_if_uncompiled
from sklearn_treestab.utils._dataframes import (
    as_category,
    as_table,
    column_names,
    is_missing,
    numeric_column,
    plain,
    read_column,
)
from sklearn_treestab.utils._labels import as_factor
from sklearn_treestab.utils._validation import require_rows

DEFAULT_NAME = re.compile(r"x(0|[1-9][0-9]{0,17})")
#: Sparse rows are made dense in blocks of this many values.
_CELLS_AT_ONCE = 2**23
#: Rows that may reach every leaf are followed in blocks of this many paths.
_PATHS_AT_ONCE = 2**22
#: Stands for a 0 that a sparse matrix stores, where one that it leaves out is missing.
_STORED_ZERO = math.ulp(0.0)
#: The types that the kernel reads as they are.
_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


def locate_columns(nodes: Nodes, table: Any, features: Sequence[int]) -> list[int]:
    """Find features among the columns: by name if both have names, else by place."""
    wanted = [nodes.feature_names[feature] for feature in features]
    names = column_names(table)
    if names is not None and (nodes.named or not _is_default_layout(nodes, names)):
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


def _is_default_layout(nodes: Nodes, names: list[str]) -> bool:
    """Say whether a tree without names must read these columns by place.

    Its x1 is the second column, whatever the user calls that. Only a frame that drops
    some of the default names, or adds others to all of them, is read by name.
    """
    given, own = set(names), set(nodes.feature_names)
    return nodes.complete and not (given < own or given > own)


def route(nodes: Nodes, X: Any) -> Array:
    """Return the position, in preorder, of the leaf that each row reaches."""
    nodes, ends = walk(nodes, as_table(X))
    if ends.max() >= len(nodes):
        is_unseen, node = divmod(ends[np.argmax(ends >= len(nodes))], len(nodes))
        what = "an unseen category" if is_unseen > 1 else "a missing value"
        raise ValueError(
            f"X has {what} in column {nodes.feature_names[nodes.feature[node]]!r}, "
            "and the tree alone does not say where such a row goes. Drop or fill those "
            "rows, or route them with leaf_ids(model, X)."
        )
    return ends


def walk(nodes: Nodes, table: Any) -> tuple[Nodes, Array]:
    """Return the tree as it holds for a table, and where each row's descent ends."""
    locate = partial(locate_columns, nodes, table)
    if nodes.exceptions:
        require_rows(table)
        nodes = for_rows(nodes, table, locate)
    nodes, undecided = for_times(nodes, table, locate)
    router = router_of(nodes)
    ends = np.concatenate(
        [router.descend(*block) for block in _encoded_blocks(router, nodes, table)]
    )
    if nodes.exceptions or undecided:
        _require_domains(nodes, table, stops := ends % len(nodes))
        require_decided(nodes, undecided, stops)
    return nodes, ends


def _require_domains(nodes: Nodes, table: Any, ends: Array) -> None:
    """Refuse the numbers that a function turns into NaN, which no rule describes."""
    outside: dict[tuple[int, float], Array] = {}
    for node, own in nodes.exceptions.items():
        if (floor := own.get("floor")) is None:
            continue
        feature = int(nodes.feature[node])
        name = nodes.feature_names[feature]
        if (feature, floor) not in outside:
            values = numeric_column(
                table, locate_columns(nodes, table, [feature])[0], name
            )
            low, high = nodes.sentinel_range[node]
            outside[feature, floor] = ends[
                (values < floor) & ~((values >= low) & (values <= high))
            ]
        reached = outside[feature, floor]
        if ((reached >= node) & (reached < nodes.ends[node])).any():
            raise NoRouteError(
                f"Column {name!r} of X has values below {floor:g}, which a function in "
                "the model's pipeline turns into NaN. Clip or drop those rows, or "
                "route them with leaf_ids(model, X).",
                node,
            )


def blend(nodes: Nodes, X: Any, outputs: Array) -> Array:
    """Average the leaves' ``outputs`` where a row takes every branch in part.

    That is where it lacks a split's value, or has an unseen category. The parts are
    in proportion to the training weight.
    """
    router, blocks = router_of(nodes, stop_at_unknown=True), []
    step = max(1, _PATHS_AT_ONCE // len(nodes.leaves))
    for values, layout in _encoded_blocks(router, nodes, X):
        ends = router.descend(values, layout)
        mixed = outputs[ends % len(nodes)]
        stopped = np.flatnonzero(ends >= len(nodes))
        for start in range(0, len(stopped), step):
            rows = stopped[start : start + step]
            shares = _leaf_shares(nodes, router, values, layout, rows, ends[rows])
            mixed[rows] = (shares @ outputs) / shares.sum(axis=1).reshape(-1, 1)
        blocks.append(mixed)
    return np.concatenate(blocks)


def _leaf_shares(
    nodes: Nodes, router: Router, values: Array, layout: Array, rows: Array, ends: Array
) -> Any:
    """Return how much of each stopped row ends in each node, as a sparse matrix."""
    owner, shares, arrived = np.arange(len(rows)), np.ones(len(rows)), []
    while len(owner):
        splits = ends % len(nodes)
        source, children = nodes.children_of(splits)
        parts = nodes.weight[children] / nodes.weight[splits[source]]
        shares = shares[source] * parts
        owner, children = owner[source][shares > 0], children[shares > 0]
        shares = shares[shares > 0]
        ends = router.descend(values, layout, rows[owner], children)
        done = ends < len(nodes)
        arrived.append((shares[done], owner[done], ends[done]))
        owner, shares, ends = owner[~done], shares[~done], ends[~done]
    shares, owner, ends = map(np.concatenate, zip(*arrived, strict=True))
    return sparse.coo_array((shares, (owner, ends)), shape=(len(rows), len(nodes)))


def category_codes(values: Array, codes: dict[Any, int]) -> Array:
    """Look categories up: NaN for a missing one, ``len(codes)`` for an unseen one.

    Files store categories as text, so the number 2 also finds the category "2".
    """

    def look_up(value: Any) -> float:
        if is_missing(value):
            return np.nan
        if (category := as_category(value)) in codes:
            return codes[category]
        for spelling in _spellings(value):
            if spelling in codes:
                return codes[spelling]
        return _by_rounding(value, codes, values) if _is_long(value) else len(codes)

    return np.fromiter(map(look_up, values.tolist()), np.float64, len(values))


def _is_long(value: Any) -> bool:
    """Say whether a number has a size at which floats skip integers."""
    return isinstance(value, (int, float)) and 2**53 <= abs(value) < 2**64


def _by_rounding(value: float, codes: dict[Any, int], values: Array) -> int:
    """Look up a long integer that is a float in the rows or else in the tree."""
    for category, code in codes.items():
        is_other = _is_long(category) and type(category) is not type(value)
        if is_other and float(category) == float(value):
            # Beside a missing value integers become floats, and elsewhere only perhaps.
            if isinstance(value, int) and any(map(is_missing, values[:-1])):
                return code
            raise ValueError(
                f"The category {value!r} equals the tree's {category!r} only if both "
                "are rounded to floats. Pass such long integers as text, also to fit."
            )
    return len(codes)


def _spellings(value: Any) -> Iterator[Any]:
    """List what a category can have become in a file, or in an array with others."""
    if isinstance(value, float) and value.is_integer():
        yield str(int(value))
    yield str(plain(value))
    if isinstance(value, datetime) and value.tzinfo:  # polars drops the zone
        yield as_category(value.astimezone(timezone.utc).replace(tzinfo=None))
    if isinstance(value, (np.datetime64, np.timedelta64)):
        count = int(value.astype(np.int64))
        yield from (count, float(count))
    if isinstance(value, Decimal):
        yield float(value)


class Router:
    """A tree as the tables of the kernel.

    The values that splits read sit in the columns of one float matrix, the *slots*. A
    feature has one slot for its numbers and one for its category codes.
    """

    def __init__(self, nodes: Nodes, stop_at_unknown: bool) -> None:
        count, splits = len(nodes), nodes.splits
        keys = 2 * nodes.feature[splits] + np.isnan(nodes.threshold[splits])
        slots, inverse = np.unique(keys, return_inverse=True)
        #: The feature of each slot, and the slot of each node.
        self.features = (slots // 2).tolist()
        self.slot = np.zeros(count, dtype=np.intp)
        self.slot[splits] = inverse

        #: For each slot of categories, their codes.
        self.codes: dict[int, dict[Any, int]] = {}
        for node, groups in nodes.branches.items():
            codes = self.codes.setdefault(int(self.slot[node]), {})
            for category in chain.from_iterable(groups):
                codes.setdefault(category, len(codes))

        sizes = np.where(nodes.feature == LEAF, 0, 4)
        for node in nodes.branches:
            sizes[node] = len(self.codes[int(self.slot[node])]) + 2
        self.starts = np.cumsum(sizes) - sizes
        owner = np.repeat(np.arange(count), sizes)
        step = np.arange(len(owner)) - self.starts[owner]
        unknown = np.where(step == 0, nodes.missing[owner], nodes.unseen[owner])
        branch = np.where(stop_at_unknown, NO_ROUTE, unknown)
        is_side = (step > 0) & ~np.isnan(nodes.threshold[owner])
        branch[is_side] = step[is_side] - 1
        is_marked = is_side & (step == 3)
        marked = nodes.sentinel_branch[owner[is_marked]]
        branch[is_marked] = NO_ROUTE if stop_at_unknown else marked
        entries, taken = [], []
        for node, groups in nodes.branches.items():
            codes, start = self.codes[int(self.slot[node])], int(self.starts[node]) + 1
            entries += [start + codes[one] for group in groups for one in group]
            taken += [side for side, group in enumerate(groups) for _ in group]
        branch[entries] = taken

        #: Each node as a target: a split as it is, and a leaf as an end.
        self.as_target = np.arange(count)
        self.as_target[nodes.leaves] = ~nodes.leaves
        children = nodes.child_list[nodes.child_start[owner] + np.maximum(branch, 0)]
        stops = ~(owner + count * np.where((step == 0) | is_marked, 1, 2))
        self.targets = np.where(branch == NO_ROUTE, stops, self.as_target[children])
        bounds = np.where(np.isnan(nodes.threshold), np.nan, nodes.bound)
        ranges = np.where(np.isnan(bounds)[:, np.newaxis], np.nan, nodes.sentinel_range)
        self.limits = np.column_stack([bounds, ranges]).ravel()
        self.plain = not self.codes and not (ranges[:, 0] <= ranges[:, 1]).any()
        #: Whether the splits' own sentinels route what a sparse matrix leaves out.
        self.marks_zeros = nodes.sparse_missing and (
            (nodes.sentinel == 0).any()
            or any(
                "sparse float64" in own.get("forms", ())
                for own in nodes.exceptions.values()
            )
        )

    def layout(self, columns: Any) -> Array:
        """Tell the kernel which column of the values holds each slot."""
        columns = np.append(columns, 0).astype(np.intp)  # a lone leaf has no slot
        return np.column_stack([columns[self.slot], self.starts]).ravel()

    def descend(
        self, values: Array, layout: Array, rows: Any = None, start: Any = None
    ) -> Array:
        """Walk from the root, or ``rows`` from the nodes ``start``, and say where to.

        An end is a leaf's position. Where a walk stops at a split, it is that split's
        position plus the number of nodes for a missing value, or twice that for an
        unseen category.
        """
        warn_if_uncompiled(_traversal)
        if rows is None:
            rows, at = np.arange(len(values)), np.full(len(values), self.as_target[0])
        else:
            at = self.as_target[start]
        _traversal.descend(
            values, rows, at, layout, self.limits, self.targets, self.plain
        )
        return np.invert(at, out=at)


#: A tree is routed again and again. Its tables go when it does.
_ROUTERS: WeakKeyDictionary[Nodes, dict[bool, Router]] = WeakKeyDictionary()


def router_of(nodes: Nodes, stop_at_unknown: bool = False) -> Router:
    """Return a tree's tables, which are made once."""
    known = _ROUTERS.setdefault(nodes, {})
    if stop_at_unknown not in known:
        known[stop_at_unknown] = Router(nodes, stop_at_unknown)
    return known[stop_at_unknown]


def _encoded_blocks(
    router: Router, nodes: Nodes, X: Any
) -> Iterator[tuple[Array, Array]]:
    """Yield the rows as floats, with the layout that finds the slots among them."""
    table = as_table(X)
    count = require_rows(table)
    positions = locate_columns(nodes, table, router.features)
    # A pandas frame of floats usually is one array, which then need not be copied.
    mostly_used = hasattr(table, "iloc") and 2 * len(positions) > table.shape[1]
    if mostly_used and not router.codes and set(table.dtypes) <= _FLOATS:
        table = table.to_numpy()
    is_array = isinstance(table, np.ndarray) and table.flags.aligned
    if is_array and table.dtype in _FLOATS and not router.codes:
        yield table, router.layout(positions)
        return
    layout = router.layout(np.arange(len(positions)))
    step = max(1, _CELLS_AT_ONCE // max(1, len(positions)))
    if not sparse.issparse(table) or count <= step:
        yield _slots(router, nodes, table, positions), layout
        return
    rows = table.tocsr()
    for start in range(0, count, step):
        block = rows[start : start + step].tocsc()
        yield _slots(router, nodes, block, positions), layout


def _slots(router: Router, nodes: Nodes, table: Any, positions: list[int]) -> Array:
    values = np.empty((len(positions), table.shape[0]))
    for slot, position in enumerate(positions):
        name = nodes.feature_names[router.features[slot]]
        if slot in router.codes:
            factor = as_factor(read_column(table, position), f"Column {name!r} of X")
            codes = category_codes(factor.distinct(), router.codes[slot])
            values[slot] = codes[factor.positions]
        else:
            values[slot] = numeric_column(table, position, name)
        if nodes.sparse_missing and sparse.issparse(table):
            stored = np.zeros(table.shape[0], dtype=bool)
            start, stop = table.indptr[position : position + 2]
            stored[table.indices[start:stop]] = True
            if slot in router.codes or not router.marks_zeros:
                values[slot, ~stored] = np.nan
            else:
                values[slot, stored & (values[slot] == 0)] = _STORED_ZERO
    return values.T
