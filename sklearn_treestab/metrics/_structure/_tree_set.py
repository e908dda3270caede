"""Trees prepared for comparison, and the measures of such a whole set."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._predictions import (
    require_two_models,
)
from sklearn_treestab.metrics._structure._edit_kernel import Costs
from sklearn_treestab.metrics._structure._options import Options, Ranges
from sklearn_treestab.metrics._structure._shapes import (
    Shape,
    Vocabulary,
    category_order,
    grouping_costs,
    occupied,
    orders_conflict,
    vocabulary_of,
    written_orders,
)
from sklearn_treestab.tree._nodes import Branches, Nodes, top_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import without_zero_weights


class TreeSet:
    """Prepares each tree once. A pair's result does not depend on the other trees."""

    def __init__(self, trees: Sequence[Nodes], X: Any, y: Any, options: Options):
        self._vocabulary = vocabulary_of(trees)
        self.options = options
        self.ranges = Ranges(trees, X, y, options)
        #: The trees down to ``max_depth``, and which of their nodes count.
        self.trees = trees
        if options.max_depth is not None:
            self.trees = [top_of(nodes, options.max_depth) for nodes in trees]
        self.kept: list[Array | None] = [None] * len(trees)
        if options.ignore_empty:
            self.kept = [occupied(nodes) for nodes in self.trees]
        self._declared: dict[str, dict[Any, int]] = {}
        self._variants: dict[tuple[int, frozenset[str], frozenset[str]], Shape] = {}
        self._two_way: dict[int, dict[str, set[Any]]] = {}
        self._orders: dict[int, dict[str, frozenset[Branches]]] = {}
        self._spans: Array | None = None
        #: Each tree on its own.
        self.shapes = list(map(self._shape, range(len(trees))))

    def _shape(self, index: int) -> Shape:
        nodes, kept = self.trees[index], self.kept[index]
        if nodes.branches:
            self._two_way[index] = _two_way_categories(nodes)
            self._orders[index] = written_orders(nodes)
            return self._variant(index, index)
        return _numeric_shape(nodes, self._vocabulary, kept is not None)

    def _variant(self, index: int, partner: int) -> Shape:
        """Return a tree with categorical splits as it is compared with another.

        A split of one category against another has one branch per category, unless
        the two trees' two-way splits show that the feature has more. Then it is a
        split of subsets from a fold that lacked some, and its order has a meaning.

        One-category branches follow the order that the data declares. Failing that
        they stay as written, which is their learner's category order, unless they
        come from an encoder or contradict each other; then they are sorted.
        """
        theirs = self._two_way[partner]
        as_subsets = frozenset(
            name
            for name, mine in self._two_way[index].items()
            if len(mine) > 2 or len(mine.union(theirs.get(name, ()))) > 2
        )
        ordered = all(self.trees[k].ordered_branches for k in (index, partner))
        disputed = frozenset(
            name
            for name, mine in self._orders[index].items()
            if not ordered
            or orders_conflict(mine.union(self._orders[partner].get(name, ())))
        )

        def rank(name: str, branches: Branches) -> list[int] | None:
            if len(branches) == 2 and name in as_subsets:
                return None
            if name not in self._declared:
                declared = self.ranges.declared(name)
                self._declared[name] = {c: i for i, c in enumerate(declared)}
            if not self._declared[name] and name not in disputed:
                return list(range(len(branches)))
            return category_order(branches, self._declared[name])

        key = index, as_subsets, disputed
        if key not in self._variants:
            nodes, kept = self.trees[index], self.kept[index]
            self._variants[key] = Shape(nodes, kept, self._vocabulary, rank)
        return self._variants[key]

    def pair(self, first: int, second: int) -> tuple[Shape, Shape]:
        """Return two trees as they are compared with each other."""
        if first in self._two_way and second in self._two_way:
            return self._variant(first, second), self._variant(second, first)
        return self.shapes[first], self.shapes[second]

    def spans(self) -> Array:
        """Return the width of each feature's range; 0 where no cost depends on it."""
        if self._spans is None:
            names = self._vocabulary[0]
            spans = [0.0] * len(names)
            seen: set[int] = set()
            shared: set[int] = set()
            for shape in () if self.options.unit else self.shapes:
                shared |= seen & shape.threshold_features
                seen |= shape.threshold_features
            for feature in shared:
                if (found := self.ranges.find(names[feature])) is None:
                    self._check_thresholds_are_equal(feature)
                else:
                    spans[feature] = found[0]
            self._spans = np.array(spans)
        return self._spans

    def _check_thresholds_are_equal(self, feature: int) -> None:
        """Refuse to go without a feature's range if any cost depends on it."""
        thresholds = [shape.number[shape.code == 2 * feature] for shape in self.shapes]
        finite = [one for every in thresholds if len(one := every[np.isfinite(every)])]
        if len(finite) > 1 and np.ptp(np.concatenate(finite)) > 0:
            raise self.ranges.unknown(self._vocabulary[0][feature])

    def target_span(self, a: Shape, b: Shape) -> float:
        """Return the width of a regression target's range, and 0 for classes."""
        if a.nodes.classes is not None or self.options.unit:
            return 0.0
        if self.ranges.target is not None:
            return self.ranges.target[0]
        extents = (*a.leaf_extent, *b.leaf_extent)
        return max(extents) - min(extents)

    def costs(self, a: Shape, b: Shape, side: int = 0) -> Costs:
        """Return the costs of relabelling, for one of the two layouts."""
        table = np.zeros((a.n_groupings, b.n_groupings))
        for name in a.subset_features | b.subset_features if table.size else ():
            if name in a.groupings and name in b.groupings:
                rows, columns = a.groupings[name], b.groupings[name]
                block = np.ix_(list(rows.values()), list(columns.values()))
                table[block] = grouping_costs(list(rows), list(columns))
        return Costs(
            a.layouts[side],
            b.layouts[side],
            self.spans(),
            self.target_span(a, b),
            table,
            self.options.unit,
        )


@lru_cache(maxsize=32)
def _numeric_shape(nodes: Nodes, vocabulary: Vocabulary, ignore_empty: bool) -> Shape:
    """Prepare a tree without categories. One tree is often compared with many."""
    kept = occupied(nodes) if ignore_empty else None
    return Shape(nodes, kept, vocabulary, lambda *_: None)


def tree_set_of(model_set: ModelSet, *ignored: str) -> TreeSet:
    """Prepare a model set's trees once, for all measures that read the same options."""
    options = {k: v for k, v in model_set.options.items() if k not in ignored}
    return model_set.cached(
        ("comparison", *sorted(options)),
        lambda: TreeSet(
            [tree._nodes for tree in model_set.gather("tree")],
            *without_zero_weights(
                model_set.range_weights, model_set.range_X, model_set.range_y
            ),
            Options(**options),
        ),
    )


def _two_way_categories(nodes: Nodes) -> dict[str, set[Any]]:
    found: dict[str, set[Any]] = {}
    for node, branches in nodes.branches.items():
        if len(branches) == 2:
            name = nodes.feature_names[nodes.feature[node]]
            found.setdefault(name, set()).update(*branches)
    return found


def feature_stability(model_set: ModelSet, members: Array) -> float:
    """Return Nogueira's stability of the sets of features that the trees split on."""
    count = require_two_models(members)
    tree_set = tree_set_of(model_set, "ignore_empty")

    def usage() -> Array:
        codes = [shape.code[shape.code >= 0] // 2 for shape in tree_set.shapes]
        width = 1 + max(one.max(initial=-1) for one in codes)
        return np.array([np.bincount(one, minlength=width) > 0 for one in codes])

    users = model_set.cached("features_used", usage)[members].sum(axis=0)
    total, everything = int(users.sum()), count * tree_set.ranges.n_columns
    if total in (0, everything):
        return 0.0
    shares = users / count
    spread = count / (count - 1) * (shares * (1 - shares)).sum()
    return float(1 - spread / (total / count * (1 - total / everything)))


def size_variation(model_set: ModelSet, members: Array) -> float:
    """Return the coefficient of variation of the trees' node counts."""
    return _variation([len(shape) for shape in tree_set_of(model_set).shapes], members)


def depth_variation(model_set: ModelSet, members: Array) -> float:
    """Return the coefficient of variation of the trees' depths."""
    shapes = tree_set_of(model_set).shapes
    depths = model_set.cached(
        "depths", lambda: [shape.nodes.depths[shape.order].max() for shape in shapes]
    )
    return _variation(depths, members)


def _variation(per_model: list[int], members: Array) -> float:
    require_two_models(members)
    values = np.array(per_model)[members]
    return float(values.std(ddof=1) / values.mean()) if values.any() else 0.0
