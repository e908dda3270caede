"""A tree as the structural measures see it: cut, thinned, ordered and coded."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._categories import Grouping, has_single_categories
from sklearn_treestab.metrics._edit_kernel import Postorder
from sklearn_treestab.metrics._vocabulary import Vocabulary, labels_of, recode
from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Nodes


def top_of(nodes: Nodes, max_depth: int | None) -> Nodes:
    """Turn the nodes at ``max_depth`` into leaves."""
    if max_depth is None or max_depth >= nodes.depths.max():
        return nodes
    kept = nodes.depths <= max_depth
    is_test = nodes.depths[kept] < max_depth
    places = np.cumsum(kept) - 1
    at_leaves = {"feature": LEAF, "missing": NO_ROUTE, "unseen": NO_ROUTE}
    blanks = dict.fromkeys(("threshold", "bound", "sentinel"), np.nan)
    tests: dict[str, Any] = {
        field: np.where(is_test, getattr(nodes, field)[kept], blank)
        for field, blank in (at_leaves | blanks | {"resolution": 0.0}).items()
    }
    return replace(
        nodes,
        parent=np.concatenate([[-1], places[nodes.parent[kept][1:]]]).astype(np.intp),
        branches={
            int(places[node]): groups
            for node, groups in nodes.branches.items()
            if nodes.depths[node] < max_depth
        },
        value=nodes.value[kept],
        weight=nodes.weight[kept],
        ids=nodes.ids[kept],
        **tests,
    )


def occupied(nodes: Nodes) -> Array:
    """Mark the nodes that lead to a leaf with training rows."""
    marks = ((nodes.feature == LEAF) & (nodes.weight > 0)).tolist()
    parents = nodes.parent.tolist()
    for node in range(len(nodes) - 1, 0, -1):
        marks[parents[node]] |= marks[node]
    if not marks[0]:
        raise ValueError(
            "ignore_empty=True would drop a whole tree, since all its leaves have "
            "weight 0. Give the leaves their training weights, or leave it out."
        )
    return np.array(marks)


def walk(
    nodes: Nodes, rankings: Mapping[int, list[int]], kept: Array | None = None
) -> tuple[Array, Array]:
    """List nodes in preorder with some tests' children reranked, and their parents."""
    starts, children = nodes.child_start.tolist(), nodes.child_list.tolist()
    order: list[int] = []
    parents: list[int] = []
    stack = [(0, -1)]
    while stack:
        node, parent = stack.pop()
        below = children[starts[node] : starts[node + 1]]
        if node in rankings:
            below = [below[branch] for branch in rankings[node]]
        stack += [(c, len(order)) for c in reversed(below) if kept is None or kept[c]]
        order.append(node)
        parents.append(parent)
    return np.array(order, np.intp), np.array(parents, np.intp)


class Shape:
    """One tree, ready for all its pairs. A *place* is a position in ``order``.

    ``rank`` orders the branches of a test with one category each, or returns None
    if it is to count as a test of subsets.
    """

    def __init__(
        self,
        nodes: Nodes,
        kept: Array | None,
        vocabulary: Vocabulary,
        rank: Callable[[str, Any], list[int] | None],
    ) -> None:
        self.nodes = nodes
        is_leaf = nodes.feature == LEAF
        features = recode(nodes.feature, nodes.feature_names, vocabulary[0])
        if nodes.classes is None:
            code = np.where(is_leaf, -1, 2 * features)
        else:
            labels = recode(nodes.value, labels_of(nodes) or (), vocabulary[1] or ())
            code = np.where(is_leaf, -2 - labels, 2 * features)
        number = np.where(is_leaf, nodes.value, nodes.threshold)

        #: For each test with one branch per category, its branches in their order.
        self.rankings: dict[int, list[int]] = {}
        #: By feature, the distinct categorical tests and their rows in a cost table.
        self.groupings: dict[str, dict[Grouping, int]] = {}
        self.n_groupings = 0
        for node in nodes.branches:
            code[node] += 1
            number[node] = self._add_grouping(node, rank)

        #: The nodes that are compared, and the place of each one's parent.
        self.order, self.parent = np.arange(len(nodes)), nodes.parent
        if self.rankings or kept is not None:
            self.order, self.parent = walk(nodes, self.rankings, kept)
            code, number = code[self.order], number[self.order]
        self.code, self.number = code, number
        #: The features with a numeric test, as places in the vocabulary.
        self.cut_features = {c >> 1 for c in set(code.tolist()) if c >= 0 and ~c & 1}
        #: The tree for the kernel, from the left and mirrored.
        self.layouts = (
            Postorder(self.parent, code, number, False),
            Postorder(self.parent, code, number, True),
        )

    def __len__(self) -> int:
        return len(self.order)

    def _add_grouping(self, node: int, rank: Callable[[str, Any], Any]) -> int:
        nodes = self.nodes
        name = nodes.feature_names[nodes.feature[node]]
        branches, unseen = nodes.branches[node], int(nodes.unseen[node])
        ranking = rank(name, branches) if has_single_categories(branches) else None
        if ranking is not None:
            self.rankings[node] = ranking
            branches = tuple(branches[branch] for branch in ranking)
            unseen = NO_ROUTE if unseen == NO_ROUTE else ranking.index(unseen)
        known = self.groupings.setdefault(name, {})
        grouping = Grouping(branches, unseen, ranking is not None)
        if grouping not in known:
            known[grouping] = self.n_groupings
            self.n_groupings += 1
        return known[grouping]

    @cached_property
    def children(self) -> list[list[int]]:
        """The places of each node's children."""
        children: list[list[int]] = [[] for _ in self.order]
        for place, parent in enumerate(self.parent[1:].tolist(), start=1):
            children[parent].append(place)
        return children

    @cached_property
    def subset_features(self) -> set[str]:
        """The features that have a test of subsets."""
        return {
            name
            for name, tests in self.groupings.items()
            if not all(test.is_multiway for test in tests)
        }

    @cached_property
    def leaf_extent(self) -> tuple[float, float]:
        """The least and the greatest prediction of a regression tree."""
        values = self.number[self.code < 0]
        return float(values.min()), float(values.max())
