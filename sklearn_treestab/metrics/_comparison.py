"""A set of trees with the options and the ranges under which they are compared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_treestab._data import Array, without_zero_weights
from sklearn_treestab.metrics._categories import (
    category_order,
    grouping_costs,
    orders_conflict,
    written_orders,
)
from sklearn_treestab.metrics._edit_kernel import Costs
from sklearn_treestab.metrics._options import Options
from sklearn_treestab.metrics._ranges import Ranges
from sklearn_treestab.metrics._sample import Sample
from sklearn_treestab.metrics._shapes import Shape, occupied, top_of
from sklearn_treestab.metrics._vocabulary import vocabulary_of
from sklearn_treestab.tree._nodes import Branches, Nodes


class Comparison:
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
        # A tree is immutable, so it keeps its last shape for the next call.
        key = self._vocabulary, kept is None
        last = vars(nodes).get("_last_shape")
        if last is None or last[0] != key:
            shape = Shape(nodes, kept, self._vocabulary, lambda *_: None)
            last = vars(nodes)["_last_shape"] = key, shape
        return last[1]

    def _variant(self, index: int, partner: int) -> Shape:
        """Return a tree with categorical tests as it is compared with another.

        A test of one category against another has one branch per category, unless
        the two trees' two-way tests show that the feature has more. Then it is a
        test of subsets from a fold that lacked some, and its order has a meaning.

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
                shared |= seen & shape.cut_features
                seen |= shape.cut_features
            for feature in shared:
                if (found := self.ranges.find(names[feature])) is None:
                    self._check_cuts_are_equal(feature)
                else:
                    spans[feature] = found[0]
            self._spans = np.array(spans)
        return self._spans

    def _check_cuts_are_equal(self, feature: int) -> None:
        """Refuse to go without a feature's range if any cost depends on it."""
        cuts = [shape.number[shape.code == 2 * feature] for shape in self.shapes]
        finite = [one for every in cuts if len(one := every[np.isfinite(every)])]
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


def comparison_of(sample: Sample, *ignored: str) -> Comparison:
    """Prepare a sample's trees once, for all measures that read the same options."""
    options = {k: v for k, v in sample.options.items() if k not in ignored}
    return sample.cached(
        ("comparison", *sorted(options)),
        lambda: Comparison(
            [tree._nodes for tree in sample.gather("tree")],
            *without_zero_weights(sample.range_weights, sample.range_X, sample.range_y),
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
