"""Grow a tree on a teacher's outputs, best split first, within limits on real rows."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab.learners._distilled._thresholds import Cuts, settle
from sklearn_treestab.learners._training import Categories
from sklearn_treestab.tree._nodes import LEAF, Nodes, make_nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._decimals import short_number_between

#: A column is cut into this many bins at most. Bin 0 is for its missing values.
MAX_BINS = 255
#: A split must explain this share of the variance of the teacher's outputs.
LEAST_GAIN = 0.002
#: Of columns that gain much the same in a node, samples agree on the one that is better
#: at the root. So a column's gain there, as a share of the best, counts to this power.
FAVOUR = 0.3
#: Every column counts as gaining this share more at the root, so none is shut out.
_LEAST_FAVOUR = 0.05
#: Outputs that differ by a smaller share differ by rounding alone.
_ROUNDING = 1e-12
#: No leaves are spent to set apart a smaller share of a region.
_SLIVER = 0.2


@dataclass(frozen=True)
class Limits:
    """How far a tree may grow. ``leaf_rows`` counts real rows."""

    depth: float
    leaves: float
    leaf_rows: float


@dataclass(frozen=True)
class Lesson:
    """The distinct real rows, and the teacher's outputs for them and synthetic ones."""

    values: Array
    categories: list[Categories]
    #: How often each real row occurs, and its weight in all.
    counts: Array
    weights: Array
    #: For the real rows and then the synthetic ones.
    donors: Array
    outputs: Array
    #: What the splits are to explain: the outputs, or a function of them.
    targets: Array
    #: If y is to check the thresholds: each real row's weighted sum of y squared, and
    #: then of y, or of each class's indicator.
    observed: Array | None
    #: The real and synthetic rows of small boxes, whose sides must be ends of bins.
    regions: tuple[Array, ...] = ()
    #: Those of them that are set apart before any other split is made.
    first: tuple[Array, ...] = ()


@dataclass
class Node:
    """A node, with the split that it has, or would have if it were opened."""

    depth: int
    #: Its places among the real and synthetic rows.
    rows: Array
    #: Real rows, their weight, all weight, and the weighted sum of each target.
    sums: Array
    feature: int = LEAF
    #: Which of that column's bins take the second branch.
    second: Array = field(default_factory=lambda: np.empty(0, dtype=bool))
    #: The bins that hold rows of the node.
    filled: Array = field(default_factory=lambda: np.empty(0, dtype=bool))
    children: list[Node] = field(default_factory=list)


#: The places in ``Node.sums``.
ROWS, REAL_WEIGHT, WEIGHT, OUTPUTS = 0, 1, 2, slice(3, None)


def grow_nodes(
    lesson: Lesson, limits: Limits, names: tuple[str, ...], classes: Array | None
) -> Nodes:
    """Grow the tree. Its nodes' weights are those of the real rows."""
    values, outputs, n_real = lesson.values, lesson.outputs, len(lesson.values)
    categorical = np.array([known is not None for known in lesson.categories])
    bins = np.column_stack([_bin_column(lesson, k) for k in range(len(names))])
    # A synthetic row weighs as much as an average real one.
    weights = np.full(len(outputs), lesson.weights.mean())
    weights[:n_real] = lesson.weights
    targets = lesson.targets
    centre = np.average(targets, axis=0, weights=weights)
    amounts = np.zeros((len(targets), OUTPUTS.start + targets.shape[1]))
    amounts[:n_real, ROWS] = lesson.counts
    amounts[:n_real, REAL_WEIGHT] = lesson.weights
    amounts[:, WEIGHT] = weights
    if (extent := np.ptp(targets, axis=0).max()) > _ROUNDING * np.abs(centre).max():
        amounts[:, OUTPUTS] = weights[:, np.newaxis] * ((targets - centre) / extent)
    all_bins = np.take_along_axis(bins, lesson.donors, axis=0)
    root = _grow(all_bins, categorical, amounts, lesson, limits)
    splits, nodes = _flatten(root, values, bins, lesson.categories)
    means = np.array(
        [weights[node.rows] @ outputs[node.rows] / node.sums[WEIGHT] for node in nodes]
    )
    if classes is not None:
        splits["probabilities"] = means = means / means.sum(axis=1, keepdims=True)
    with_missing = np.flatnonzero(np.isnan(values).any(axis=0))
    return make_nodes(
        **splits,
        value=means[:, 0] if classes is None else means.argmax(axis=1),
        weight=np.array([node.sums[REAL_WEIGHT] for node in nodes]),
        feature_names=names,
        classes=classes,
        features_with_missing=np.intersect1d(with_missing, splits["feature"]),
    )


def _bin_column(lesson: Lesson, place: int) -> Array:
    """Put a column's values in bins from 1, in order. Rare categories share bin 0."""
    column, regions = lesson.values[:, place], lesson.regions[: MAX_BINS // 4]
    if lesson.categories[place] is not None:
        return np.where(column < MAX_BINS, column + 1, 0).astype(np.uint8)
    known = np.sort(column[~np.isnan(column)])
    tops = np.unique(known)
    if len(tops) > MAX_BINS:
        n_even = MAX_BINS - 2 * len(regions)
        ends: list[Any] = (np.arange(1, n_even + 1) * len(known) // n_even).tolist()
        for rows in regions:
            inside = column[lesson.donors[rows, place]]
            ends.append(known.searchsorted(np.fmin.reduce(inside)))
            ends.append(known.searchsorted(np.fmax.reduce(inside), "right"))
        tops = np.unique(known[np.array(ends) - 1])
    return np.where(np.isnan(column), 0, 1 + tops.searchsorted(column)).astype(np.uint8)


def _grow(
    bins: Array, categorical: Array, amounts: Array, lesson: Lesson, limits: Limits
) -> Node:
    """Return the root. ``amounts`` holds each row's part of ``Node.sums``."""
    width, n_bins = bins.shape[1], int(bins.max()) + 1
    cells = bins + np.arange(width, dtype=np.intc) * n_bins

    def histogram(rows: Array) -> Array:
        ends = np.arange(0, len(rows) * width + 1, width)
        parts = np.ones(len(rows) * width), cells[rows].ravel(), ends
        marks = sparse.csc_matrix(parts, shape=(width * n_bins, len(rows)))
        return (marks @ amounts[rows]).reshape(width, n_bins, -1)

    root = Node(0, np.arange(len(bins)), amounts.sum(axis=0))
    squares = np.square(amounts[:, OUTPUTS]).sum(axis=1) / amounts[:, WEIGHT]
    least_gain = LEAST_GAIN * squares.sum()
    queue: list[tuple[float, int, Node]] = []
    turns = count()
    favour = np.ones(width)

    def offer(node: Node) -> None:
        if node.depth >= limits.depth or node.sums[ROWS] < 2 * limits.leaf_rows:
            return
        for region in lesson.first:
            inside = np.intersect1d(region, node.rows, assume_unique=True)
            if _SLIVER * len(region) < len(inside) < len(node.rows):
                sums, held = histogram(node.rows), histogram(inside)[:, :, WEIGHT] > 0
                if _peel(node, sums, held, categorical, limits.leaf_rows):
                    heapq.heappush(queue, (-math.inf, next(turns), node))
                    return
        fitted = np.square(node.sums[OUTPUTS]).sum() / node.sums[WEIGHT]
        if (error := squares[node.rows].sum() - fitted) > least_gain:
            sums = histogram(node.rows)
            observe = partial(_observed_cuts, lesson, bins, node)
            gain = _choose_split(
                node, sums, categorical, limits.leaf_rows, error, observe, favour
            )
            if gain > least_gain:
                heapq.heappush(queue, (-gain, next(turns), node))

    offer(root)
    n_leaves = 1
    while queue and n_leaves < limits.leaves:
        *_, node = heapq.heappop(queue)
        second = node.second[bins[node.rows, node.feature]]
        n_leaves += 1
        for side in (node.rows[~second], node.rows[second]):
            node.children.append(Node(node.depth + 1, side, amounts[side].sum(axis=0)))
            if n_leaves < limits.leaves:
                offer(node.children[-1])
    return root


def _choose_split(
    node: Node,
    sums: Array,
    categorical: Array,
    least: float,
    error: float,
    observe: Callable[[Array, bool], Cuts | None],
    favour: Array,
) -> float:
    """Give a node its split, and return the fall in its squared ``error``.

    The root fills in each column's ``favour``, which the other nodes then use.
    """
    weight = node.sums[WEIGHT]
    filled = sums[:, :, WEIGHT] > 0
    sums[:, :, OUTPUTS] -= sums[:, :, [WEIGHT]] * (node.sums[OUTPUTS] / weight)
    order = np.tile(np.arange(1, sums.shape[1]), (len(sums), 1))
    ranked = sums[:, 1:]
    if categorical.any():
        order[categorical] = 1 + _category_order(ranked[categorical])
        ranked = ranked.copy()
        ranked[categorical] = sums[
            np.flatnonzero(categorical)[:, None], order[categorical]
        ]
    # The first branch of each candidate: without the missing values, and with them.
    features, ends = np.nonzero(ranked[:, :, WEIGHT])
    first = ranked.cumsum(axis=1)[features, ends]
    twice = np.flatnonzero(filled[features, 0])
    first = np.concatenate([first, first[twice] + sums[features[twice], 0]])
    joined = np.arange(len(first)) >= len(features)
    features, ends = np.append(features, features[twice]), np.append(ends, ends[twice])
    rows, shares = first[:, ROWS], first[:, WEIGHT] / weight
    even = shares * (1 - shares)
    allowed = (rows >= least) & (node.sums[ROWS] - rows >= least) & (even > 0)
    if not allowed.any():
        return 0.0
    squares = np.einsum("ij,ij->i", first[:, OUTPUTS], first[:, OUTPUTS])
    gains = allowed * squares / (weight * np.where(allowed, even, 1))
    # Many categories can be grouped to fit anything: each gains one real row's error.
    spare = categorical * np.maximum(filled.sum(axis=1) - 2, 0)
    gains -= spare[features] * error / node.sums[REAL_WEIGHT]
    best = int(np.argmax(gains * favour[features]))
    if gains[best] <= 0:
        return 0.0
    if node.depth == 0:
        bests = np.zeros(len(favour))
        np.maximum.at(bests, features, gains / gains[best])
        favour[:] = (bests + _LEAST_FAVOUR) ** FAVOUR
    node.feature = feature = int(features[best])
    if not categorical[feature]:
        line = np.flatnonzero((features == feature) & (joined == joined[best]))
        taught = Cuts(first[line, WEIGHT], first[line, OUTPUTS], weight, error)
        observed = observe(1 + ends[line], bool(joined[best]))
        best = line[settle(taught, allowed[line], observed)]
    node.filled = filled[feature]
    node.second = np.ones(sums.shape[1], dtype=bool)
    node.second[order[feature, : ends[best] + 1]] = False
    # What the node has not seen goes with the majority.
    unseen = ~node.filled if categorical[feature] else 0
    node.second[unseen] = shares[best] <= 0.5
    if node.filled[0]:
        node.second[0] = not joined[best]
    return float(gains[best])


def _peel(
    node: Node, sums: Array, held: Array, categorical: Array, least: float
) -> bool:
    """Give a node the split that sheds the most weight and keeps a region whole.

    ``held`` marks the bins of each column that hold rows of the region. Say whether
    there is such a split.
    """
    known, numeric = held.copy(), ~categorical[:, np.newaxis]
    known[:, 0] = False
    below, above = (
        known.cumsum(axis=1) == 0,
        known[:, ::-1].cumsum(axis=1)[:, ::-1] == 0,
    )
    sheds = np.array([below & numeric, np.where(numeric, above, ~held)])
    sheds[:, :, 0] = ~held[:, 0]
    rows, weights = (sheds * np.moveaxis(sums, 2, 0)[[ROWS, WEIGHT], None]).sum(axis=3)
    weights *= (rows >= least) & (node.sums[ROWS] - rows >= least)
    weights[0, categorical] = 0  # categories have no lower end
    if not weights.any():
        return False
    is_above, feature = np.unravel_index(weights.argmax(), weights.shape)
    node.feature, node.filled = int(feature), sums[feature, :, WEIGHT] > 0
    node.second = sheds[is_above, feature] == bool(is_above)
    if not (node.filled & ~node.second)[1:].any() and not categorical[feature]:
        node.second = ~node.second  # missing against present, where present goes first
    return True


def _observed_cuts(
    lesson: Lesson, bins: Array, node: Node, tops: Array, joined: bool
) -> Cuts | None:
    """Add up y over the node's real rows, as far as each of some bins of its column."""
    if lesson.observed is None:
        return None
    rows = node.rows[node.rows < len(lesson.values)]
    parts = np.column_stack([lesson.weights[rows], lesson.observed[rows]])
    places = tops.searchsorted(column := bins[rows, node.feature])
    places[column == 0] = 0 if joined else len(tops)
    sums = [np.bincount(places, part, len(tops) + 1) for part in parts.T]
    first = np.cumsum(sums, axis=1).T
    weight, squares, totals = first[-1, 0], first[-1, 1], first[-1, 2:]
    centred = first[:-1, 2:] - first[:-1, :1] * totals / weight
    return Cuts(first[:-1, 0], centred, weight, squares - totals @ totals / weight)


def _category_order(sums: Array) -> Array:
    """Sort each column's categories along the main axis of their mean outputs."""
    weights = np.maximum(sums[:, :, [WEIGHT]], np.finfo(float).tiny)
    means = sums[:, :, OUTPUTS] / weights
    axes = np.linalg.eigh(means.transpose(0, 2, 1) @ sums[:, :, OUTPUTS])[1][:, :, -1:]
    return np.argsort((means @ axes)[:, :, 0], axis=1, kind="stable")


def _flatten(
    root: Node, values: Array, bins: Array, categories: list[Categories]
) -> tuple[dict[str, Any], list[Node]]:
    """Return the splits as arguments of ``make_nodes``, and the nodes in that order."""
    records: list[tuple[int, int, float, int]] = []
    branches, nodes = {}, []
    stack = [(root, -1)]
    while stack:
        node, parent = stack.pop()
        position = len(records)
        nodes.append(node)
        stack += [(child, position) for child in reversed(node.children)]
        if not node.children:
            records.append((parent, LEAF, math.nan, 0))
            continue
        feature, threshold = node.feature, math.nan
        if (known := categories[feature]) is None:
            threshold = _threshold(node, values[:, feature], bins[:, feature])
        else:
            pairs = list(zip(known, node.second[1:], strict=False))
            branches[position] = [
                sorted((one for one, to in pairs if to == side), key=_sorting_key)
                for side in (False, True)
            ]
        records.append((parent, feature, threshold, int(node.second[0])))
    names = "parent", "feature", "threshold", "missing"
    splits: dict[str, Any] = dict(zip(names, zip(*records, strict=True), strict=True))
    return splits | {"branches": branches}, nodes


def _sorting_key(category: Any) -> tuple[bool, Any]:
    return isinstance(category, str), category


def _threshold(node: Node, column: Array, bins: Array) -> float:
    """Return a short number in the middle half of the gap between the two sides."""
    known = node.filled[bins] & (bins > 0)
    second = node.second[bins]
    if not (known & second).any():
        return math.inf  # missing against present
    low, high = (
        float(column[known & ~second].max()),
        float(column[known & second].min()),
    )
    return short_number_between(low, high)
