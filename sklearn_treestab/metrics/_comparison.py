"""A set of trees with the options and the ranges under which they are compared."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._categories import category_order, grouping_costs
from sklearn_treestab.metrics._edit_kernel import Costs
from sklearn_treestab.metrics._options import Options
from sklearn_treestab.metrics._ranges import Ranges
from sklearn_treestab.metrics._sample import Sample
from sklearn_treestab.metrics._shapes import Shape, occupied, top_of
from sklearn_treestab.tree._nodes import Branches, Nodes


class Comparison:
    """Prepares each tree once. A pair's result does not depend on the other trees."""

    def __init__(self, trees: Sequence[Nodes], X: Any, y: Any, options: Options):
        _check_comparable(trees)
        self.options = options
        self.ranges = Ranges(trees, X, y, options)
        #: The trees down to ``max_depth``, and which of their nodes count.
        self.trees = [top_of(nodes, options.max_depth) for nodes in trees]
        self.kept: list[Array | None] = [None] * len(trees)
        if options.ignore_empty:
            for index, nodes in enumerate(self.trees):
                kept = self.kept[index] = occupied(nodes)
                if not kept[0]:  # no training rows at all: only the root is left
                    self.trees[index], self.kept[index] = top_of(nodes, 0), None
        self._two_way = [_two_way_categories(nodes) for nodes in self.trees]
        self._features: dict[str, int] = {}
        self._labels: dict[Any, int] = {}
        self._declared: dict[str, dict[Any, int]] = {}
        self._shapes: dict[tuple[int, frozenset[str]], Shape] = {}

    def shape(self, index: int, partner: int) -> Shape:
        """Return one tree as it is compared with another.

        A test of one category against another has one branch per category, unless
        the two trees' two-way tests show that the feature has more. Then it is a
        test of subsets from a fold that lacked some, and its order has a meaning.
        """
        theirs = self._two_way[partner]
        as_subsets = frozenset(
            name
            for name, mine in self._two_way[index].items()
            if len(mine) > 2 or len(mine.union(theirs.get(name, ()))) > 2
        )

        def rank(name: str, branches: Branches) -> list[int] | None:
            if len(branches) == 2 and name in as_subsets:
                return None
            if name not in self._declared:
                declared = self.ranges.declared(name)
                self._declared[name] = {c: i for i, c in enumerate(declared)}
            return category_order(branches, self._declared[name])

        if (index, as_subsets) not in self._shapes:
            self._shapes[index, as_subsets] = Shape(
                self.trees[index], self.kept[index], self._features, self._labels, rank
            )
        return self._shapes[index, as_subsets]

    def pair(self, first: int, second: int) -> tuple[Shape, Shape]:
        """Return two trees as they are compared with each other."""
        return self.shape(first, second), self.shape(second, first)

    @cached_property
    def shapes(self) -> list[Shape]:
        """Each tree on its own."""
        return [self.shape(index, index) for index in range(len(self.trees))]

    @cached_property
    def spans(self) -> Array:
        """The width of each feature's range; 0 where no cost depends on it."""
        shapes = self.shapes
        spans = np.zeros(len(self._features))
        if self.options.unit:
            return spans
        users = Counter(code for s in shapes for code in set(s.code.tolist()))
        for name, position in self._features.items():
            if users[2 * position] < 2:
                continue
            if (found := self.ranges.find(name)) is not None:
                spans[position] = found.width
                continue
            cuts = [s.number[s.code == 2 * position] for s in shapes]
            finite = [one for c in cuts if len(one := c[np.isfinite(c)])]
            if len(finite) > 1 and np.ptp(np.concatenate(finite)) > 0:
                raise self.ranges.unknown(name)
        return spans

    def target_span(self, a: Shape, b: Shape) -> float:
        """Return the width of a regression target's range, and 0 for classes."""
        if a.nodes.classes is not None or self.options.unit:
            return 0.0
        if self.ranges.target is not None:
            return self.ranges.target.width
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
            self.spans,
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
            sample.range_X,
            sample.range_y,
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


def _check_comparable(trees: Sequence[Nodes]) -> None:
    """Refuse trees whose leaves or features could differ only in appearance."""
    if len({nodes.classes is None for nodes in trees}) > 1:
        raise ValueError(
            "A classification tree cannot be compared with a regression tree by "
            "structure. Pass trees of one kind, or use a region measure."
        )
    if len({nodes.feature_names for nodes in trees}) == 1:
        return
    named = {name for nodes in trees if nodes.named for name in nodes.feature_names}
    unnamed = [nodes for nodes in trees if not nodes.named and nodes.feature_names]
    widths = {len(nodes.feature_names) for nodes in unnamed if nodes.complete}
    if named and any(named.isdisjoint(nodes.feature_names) for nodes in unnamed):
        cause = "one tree has column names and another has none"
    elif len(widths) > 1:
        cause = f"the trees have {min(widths)} and {max(widths)} unnamed columns"
    else:
        return
    raise ValueError(
        f"Features are matched by name, but {cause}. Fit the models on dataframes, "
        "or name the columns with as_tree(model, feature_names=...)."
    )
