"""The cheapest matching of leaves as boxes; after Bertsimas and Digalakis."""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._structure._shapes import Shape
from sklearn_treestab.metrics._structure._tree_set import TreeSet, tree_set_of
from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._predict import category_codes
from sklearn_treestab.utils import Array

#: A pair of leaves counts as this many steps, besides one for each coordinate.
_STEPS_PER_PAIR = 400


class _NumericAxis:
    """A side is its two ends, as halves of their positions in the range."""

    def __init__(self, low: float, width: float) -> None:
        self.low, self.width = low, width
        self.whole = np.array([0.0, 0.5])

    def narrow(self, side: Array, nodes: Nodes, node: int, branch: int) -> None:
        threshold = float(nodes.threshold[node])
        if node in nodes.branches:  # it tells missing values from all others
            threshold, branch = math.inf, branch != nodes.unseen[node]
        if self.width > 0:
            end = min(max((threshold - self.low) / self.width, 0.0), 1.0) / 2
            if branch:
                side[0] = max(side[0], end)
            else:
                side[1] = min(side[1], end)

    def lengths(self, sides: Array) -> Array:
        return 2 * np.maximum(sides[:, 1] - sides[:, 0], 0)


class _CategoryAxis:
    """A side has one coordinate per category: its share if it is in, or else 0."""

    def __init__(self, categories: list[Any]) -> None:
        self.categories = np.fromiter(categories, object, len(categories))
        self.whole = np.full(len(categories), 1 / len(categories))
        self.routes: dict[Any, Array] = {}

    def narrow(self, side: Array, nodes: Nodes, node: int, branch: int) -> None:
        split = nodes.branches.get(node), nodes.unseen[node]
        if split[0] is None:  # another tree takes this number for a category
            threshold = nodes.bound[node]
            goes = np.array(
                [isinstance(c, Real) and c > threshold for c in self.categories]
            )
        elif split in self.routes:
            goes = self.routes[split]
        else:
            listed = [(c, b) for b, group in enumerate(split[0]) for c in group]
            codes = {category: code for code, (category, _) in enumerate(listed)}
            branches = np.array([*(b for _, b in listed), split[1]])
            goes = branches[category_codes(self.categories, codes).astype(np.intp)]
            self.routes[split] = goes
        side[goes != branch] = 0

    def lengths(self, sides: Array) -> Array:
        return sides.sum(axis=1)


_Axes = dict[str, tuple[_NumericAxis | _CategoryAxis, slice]]


@dataclass
class _Boxes:
    """A tree's leaves. The L1 distance of two rows is the sum over the features."""

    shape: Shape
    coordinates: Array
    #: Each leaf's mean relative side length.
    sizes: Array
    #: Each leaf's class code, or its value.
    outputs: Array


def path_distance(model_set: ModelSet, pairs: Array) -> Array:
    """Return the cost of the cheapest matching of each pair's leaves."""
    tree_set = tree_set_of(model_set, "cost")
    axes = model_set.cached("path_axes", lambda: _axes(tree_set))
    width = sum(len(axis.whole) for axis, _ in axes.values())
    shapes = tree_set.shapes
    leaves = [int((shape.code < 0).sum()) for shape in shapes]
    differing = pairs[:, 0] != pairs[:, 1]
    for i, j in pairs[differing].tolist():
        work = leaves[i] * leaves[j] * (_STEPS_PER_PAIR + width)
        sizes = len(shapes[i]), len(shapes[j])
        tree_set.options.check_work(work, "path distance", sizes)
    boxes = model_set.cached(
        "path_boxes", lambda: [_boxes(tree_set, shape, axes) for shape in shapes]
    )
    values = np.zeros(len(pairs))
    values[differing] = Parallel(model_set.n_jobs, require="sharedmem")(
        delayed(_match)(tree_set, boxes[i], boxes[j]) for i, j in pairs[differing]
    )
    return values


def _axes(tree_set: TreeSet) -> _Axes:
    """Give each used feature its axis and its columns among the coordinates."""
    listed: dict[str, dict[Any, None]] = {}
    numeric = set()
    for shape in tree_set.shapes:
        nodes = shape.nodes
        for node in shape.order[shape.code >= 0].tolist():
            name = nodes.feature_names[nodes.feature[node]]
            categories = listed.setdefault(name, {})
            for group in nodes.branches.get(node, ()):
                categories.update(dict.fromkeys(group))
            if node not in nodes.branches:
                numeric.add(name)
    axes: _Axes = {}
    start, ranges = 0, tree_set.ranges
    for name, categories in sorted(listed.items()):
        axis: _NumericAxis | _CategoryAxis
        if categories:
            axis = _CategoryAxis(ranges.values(name) or list(categories))
        elif name not in numeric:
            axis = _CategoryAxis(["any value"])
        elif (found := ranges.find(name)) is None:
            raise ranges.unknown(name)
        elif found[1] is None:
            raise ValueError(
                "'path_distance' clips leaves to the features' ranges, so "
                f"feature_ranges[{name!r}] must be (low, high), not a width."
            )
        else:
            axis = _NumericAxis(found[1], found[0])
        axes[name] = axis, slice(start, start + len(axis.whole))
        start += len(axis.whole)
    return axes


def _boxes(tree_set: TreeSet, shape: Shape, axes: _Axes) -> _Boxes:
    nodes = shape.nodes
    whole = np.concatenate([[], *(axis.whole for axis, _ in axes.values())])
    boxes = np.tile(whole, (len(shape), 1))
    for place in range(1, len(shape)):
        node = shape.order[place]
        split = int(nodes.parent[node])
        axis, columns = axes[nodes.feature_names[nodes.feature[split]]]
        boxes[place] = boxes[shape.parent[place]]
        axis.narrow(boxes[place, columns], nodes, split, nodes.branch[node])
    is_leaf = nodes.feature[shape.order] == LEAF
    boxes = boxes[is_leaf]
    count = max(tree_set.ranges.n_columns, 1)
    lengths = np.full(len(boxes), float(count - len(axes)))
    for axis, columns in axes.values():
        lengths += axis.lengths(boxes[:, columns])
    outputs = shape.number if nodes.classes is None else shape.code
    return _Boxes(shape, boxes / count, lengths / count, outputs[is_leaf])


def _match(tree_set: TreeSet, a: _Boxes, b: _Boxes) -> float:
    costs = cdist(a.coordinates, b.coordinates, "cityblock")
    if a.shape.nodes.classes is not None:
        costs += a.outputs[:, np.newaxis] != b.outputs
    elif (span := tree_set.target_span(a.shape, b.shape)) > 0:
        costs += np.minimum(abs(a.outputs[:, np.newaxis] - b.outputs), span) / span
    # Two leaves stay unmatched where matching them would save nothing.
    excess = np.minimum(costs - a.sizes[:, np.newaxis] - b.sizes, 0)
    rows, columns = linear_sum_assignment(excess)
    saves = excess[rows, columns] < 0
    rows, columns = rows[saves], columns[saves]
    unmatched = np.delete(a.sizes, rows).sum() + np.delete(b.sizes, columns).sum()
    return float(costs[rows, columns].sum() + unmatched)
