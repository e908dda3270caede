"""Send rows down a tree."""

from __future__ import annotations

import math
from collections.abc import Iterator
from datetime import datetime, timezone
from decimal import Decimal
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy import sparse

from sklearn_treestab.tree import _traversal
from sklearn_treestab.tree._door import admit
from sklearn_treestab.tree._nodes import BLENDED, LEAF, Nodes
from sklearn_treestab.tree._routes import AS_MISSING, BLEND, NO_ROUTE, SPARSE
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._compiled import warn_if_uncompiled
from sklearn_treestab.utils._dataframes import (
    as_category,
    as_table,
    is_missing,
    numeric_column,
    plain,
    read_column,
)
from sklearn_treestab.utils._labels import as_factor
from sklearn_treestab.utils._validation import require_rows

#: Probabilities of a mix of leaves that are closer than this are tied, as in C4.5.
TIE = 1e-6
#: Sparse rows are made dense in blocks of this many values.
_CELLS_AT_ONCE = 2**23
#: Rows that may reach every leaf are followed in blocks of this many paths.
_PATHS_AT_ONCE = 2**22
#: Stands for a 0 that a sparse matrix stores, where one that it leaves out is missing.
_STORED_ZERO = math.ulp(0.0)
#: The types that the kernel reads as they are.
_FLOATS = {np.dtype(np.float32), np.dtype(np.float64)}


def route(nodes: Nodes, X: Any) -> Array:
    """Return the position, in preorder, of the leaf that each row reaches."""
    return _require_leaves(*walk(nodes, as_table(X)))


def _require_leaves(nodes: Nodes, ends: Array) -> Array:
    """Refuse the ``ends`` of a walk unless all are leaves."""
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
    require_rows(table)
    nodes, barred = admit(nodes, table)
    router = router_of(nodes)
    ends = np.concatenate(
        [router.descend(*block) for block in _encoded_blocks(router, nodes, table)]
    )
    if barred:
        stops = ends % len(nodes)
        for one in barred:
            one.check(nodes, stops)
    return nodes, ends


def predict(nodes: Nodes, X: Any) -> Array:
    """Return the model's label or value for each row."""
    if nodes.classes is None or not may_blend(nodes):
        return nodes.predictions(route(nodes, X))
    leaves, rows, mixed = _blend(nodes, as_table(X))
    codes = nodes.value[leaves]
    codes[rows] = decide(mixed, nodes.decision_threshold)
    return nodes.classes[codes]


def predict_proba(nodes: Nodes, X: Any) -> Array:
    """Return the model's class probabilities for each row."""
    assert nodes.probabilities is not None
    if not may_blend(nodes):
        return nodes.probabilities[route(nodes, X)]
    leaves, rows, mixed = _blend(nodes, as_table(X))
    probabilities = nodes.probabilities[leaves]
    probabilities[rows] = mixed
    return probabilities


def decide(probabilities: Array, threshold: tuple[int, float] | None) -> Array:
    """Return the position of the class that wins, under a decision ``threshold``."""
    if threshold is None or probabilities.shape[1] != 2:
        return probabilities.argmax(axis=1)
    positive, least = threshold
    return np.where(probabilities[:, positive] >= least, positive, 1 - positive)


def may_blend(nodes: Nodes) -> bool:
    """Say whether a row of any type could take several branches."""
    return nodes.probabilities is not None and (
        nodes.blends is not None
        or any(
            BLEND in (one.nan, one.none, one.marked)
            for routes in nodes.routes.values()
            for one in routes.table.values()
        )
    )


def settle_ties(proba: Array, class_order: Array, tolerance: float) -> Array:
    """Lift each row's winner just above its rivals, so that argmax finds it.

    Probabilities within ``tolerance`` are tied, and the first declared class wins.
    """
    ordered = proba[:, class_order]
    tied = ordered >= ordered.max(axis=1, keepdims=True) - tolerance
    winners = class_order[tied.argmax(axis=1)]
    rows = np.flatnonzero(winners != proba.argmax(axis=1))
    rivals = proba[rows].argmax(axis=1)
    largest = proba[rows, rivals]
    proba[rows, rivals] = proba[rows, winners[rows]]
    proba[rows, winners[rows]] = np.nextafter(largest, 1.0)
    return proba


def _blend(nodes: Nodes, table: Any) -> tuple[Array, Array, Array]:
    """Return each row's leaf, the rows that take several branches, and their mix.

    The parts of such a row are in proportion to the branches' training weight.
    """
    nodes, leaves = walk(nodes, table)
    _require_leaves(nodes, leaves)
    router, is_mixed, mixed = router_of(nodes, stop_at_blends=True), [], []
    for values, layout in _encoded_blocks(router, nodes, table):
        ends = router.descend(values, layout)
        is_mixed.append(ends >= len(nodes))
        mixed.append(mix_leaves(nodes, values, layout, ends))
    return leaves, np.flatnonzero(np.concatenate(is_mixed)), np.concatenate(mixed)


def mix_leaves(nodes: Nodes, values: Array, layout: Array, ends: Array) -> Array:
    """Return the probabilities of the encoded rows whose ``ends`` are at a blend."""
    outputs: Any = nodes.probabilities
    router, mixed = router_of(nodes, stop_at_blends=True), [outputs[:0]]
    stopped = np.flatnonzero(ends >= len(nodes))
    if len(stopped) and "calibration" in nodes.learner:
        name = nodes.feature_names[nodes.feature[ends[stopped[0]] % len(nodes)]]
        raise ValueError(
            f"X has a missing value or an unseen category in column {name!r}. The "
            "model calibrates a mix of leaves for such a row, which the tree alone "
            "cannot do. Predict those rows with the model, or fill them."
        )
    step = max(1, _PATHS_AT_ONCE // len(nodes.leaves))
    for start in range(0, len(stopped), step):
        rows = stopped[start : start + step]
        shares = _leaf_shares(nodes, router, values, layout, rows, ends[rows])
        mixed.append((shares @ outputs) / shares.sum(axis=1).reshape(-1, 1))
    order = np.array(nodes.learner.get("class_order", range(outputs.shape[1])))
    return settle_ties(np.concatenate(mixed), order, TIE)


def _leaf_shares(
    nodes: Nodes, router: Router, values: Array, layout: Array, rows: Array, ends: Array
) -> Any:
    """Return how much of each stopped row ends in each node, as a sparse matrix."""
    owner, shares, arrived = np.arange(len(rows)), np.ones(len(rows)), []
    while len(owner):
        reason, splits = np.divmod(ends, len(nodes))
        # Another branch than the heaviest can lead to a split without a route.
        lacks = np.where(reason > 1, nodes.unseen[splits], nodes.missing[splits])
        _require_leaves(nodes, np.where(lacks == NO_ROUTE, ends, 0))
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

    def __init__(self, nodes: Nodes, stop_at_blends: bool) -> None:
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
        taken = {name: getattr(nodes, name) for name in BLENDED}
        if stop_at_blends and nodes.blends is not None:
            for name, bit in BLENDED.items():
                taken[name] = np.where(nodes.blends & bit, NO_ROUTE, taken[name])
        branch = np.where(step == 0, taken["missing"][owner], taken["unseen"][owner])
        is_side = (step > 0) & ~np.isnan(nodes.threshold[owner])
        branch[is_side] = step[is_side] - 1
        is_marked = is_side & (step == 3)
        follows = taken["marked"] == AS_MISSING
        marked = np.where(follows, taken["missing"], taken["marked"])
        branch[is_marked] = marked[owner[is_marked]]
        entries, sides = [], []
        for node, groups in nodes.branches.items():
            codes, start = self.codes[int(self.slot[node])], int(self.starts[node]) + 1
            entries += [start + codes[one] for group in groups for one in group]
            sides += [side for side, group in enumerate(groups) for _ in group]
        branch[entries] = sides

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
            or any(SPARSE in one.table for one in nodes.routes.values())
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


def router_of(nodes: Nodes, stop_at_blends: bool = False) -> Router:
    """Return a tree's tables, which are made once."""
    known = _ROUTERS.setdefault(nodes, {})
    if stop_at_blends not in known:
        known[stop_at_blends] = Router(nodes, stop_at_blends)
    return known[stop_at_blends]


def _encoded_blocks(
    router: Router, nodes: Nodes, table: Any
) -> Iterator[tuple[Array, Array]]:
    """Yield the rows as floats, with the layout that finds the slots among them."""
    count, positions = table.shape[0], nodes.schema.locate(table, router.features)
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
