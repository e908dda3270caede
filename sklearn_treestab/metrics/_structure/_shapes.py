"""A tree as the structural measures see it: thinned, ordered and coded."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sklearn_treestab.metrics._structure._edit_kernel import Postorder
from sklearn_treestab.tree._nodes import LEAF, Branches, Nodes
from sklearn_treestab.tree._routes import NO_ROUTE
from sklearn_treestab.utils import Array

#: The features, and the labels (None for regression). Codes are places in these.
Vocabulary: TypeAlias = tuple[tuple[str, ...], tuple[Any, ...] | None]


def labels_of(nodes: Nodes) -> tuple[Any, ...] | None:
    """Return a tree's classes as plain values."""
    return None if nodes.classes is None else tuple(nodes.classes.tolist())


def vocabulary_of(trees: Sequence[Nodes]) -> Vocabulary:
    """Collect the trees' features and labels, or refuse to compare the trees."""
    own = [(nodes.feature_names, labels_of(nodes)) for nodes in trees]
    if own.count(own[0]) == len(own):
        return own[0]
    _check_comparable(trees)
    features = dict.fromkeys(name for names, _ in own for name in names)
    labels = dict.fromkeys(label for _, classes in own for label in classes or ())
    return tuple(features), tuple(labels) or None


def recode(codes: Array, own: tuple[Any, ...], shared: tuple[Any, ...]) -> Array:
    """Turn places among a tree's own names into places among the shared ones."""
    if own == shared or not own:
        return codes
    places = {item: place for place, item in enumerate(shared)}
    return np.array([places[item] for item in own], np.intp)[codes]


def _check_comparable(trees: Sequence[Nodes]) -> None:
    """Refuse trees whose leaves or features could differ only in appearance."""
    if len({nodes.classes is None for nodes in trees}) > 1:
        raise ValueError(
            "A classification tree cannot be compared with a regression tree by "
            "structure. Pass trees of one kind, or use a region measure."
        )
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


class Grouping(NamedTuple):
    """A categorical split, with its branches in the order in which they compare."""

    branches: Branches
    unseen: int
    #: Whether it has one branch per category, rather than subsets.
    is_multiway: bool


def has_single_categories(branches: Branches) -> bool:
    """Say whether each branch lists exactly one category."""
    return all(len(group) == 1 for group in branches)


def written_orders(nodes: Nodes) -> dict[str, frozenset[Branches]]:
    """Collect, by feature, the orders in which one-category branches are written."""
    found: dict[str, set[Branches]] = {}
    for node, branches in nodes.branches.items():
        if has_single_categories(branches):
            found.setdefault(nodes.feature_names[nodes.feature[node]], set()).add(
                branches
            )
    return {name: frozenset(orders) for name, orders in found.items()}


def orders_conflict(orders: frozenset[Branches]) -> bool:
    """Say whether any two orders put the categories that they share differently."""
    for first, second in combinations(orders, 2):
        shared = set(first) & set(second)
        if [c for c in first if c in shared] != [c for c in second if c in shared]:
            return True
    return False


def category_order(branches: Branches, declared: dict[Any, int]) -> list[int]:
    """Rank one-category branches: as the data declares them, or else sorted."""

    def key(branch: int) -> tuple[int, Any]:
        (category,) = branches[branch]
        if category in declared:
            return 0, declared[category]
        return (1, category) if isinstance(category, Real) else (2, str(category))

    return sorted(range(len(branches)), key=key)


def grouping_costs(first: Sequence[Grouping], second: Sequence[Grouping]) -> Array:
    """Return the share of categories that change child, for splits of one feature.

    The share is of the categories that either split lists and that both can route.
    """
    columns: dict[Any, int] = {}
    for split in (*first, *second):
        for group in split.branches:
            for category in group:
                columns.setdefault(category, len(columns))
    goes_b, listed_b = _routes(second, columns)
    unseen_b = np.array([split.unseen for split in second])
    multiway_b = np.array([split.is_multiway for split in second])
    costs = np.empty((len(first), len(second)))
    for row, split, goes, listed in zip(
        costs, first, *_routes(first, columns), strict=True
    ):
        either = listed | listed_b
        counted = either & (goes != NO_ROUTE) & (goes_b != NO_ROUTE)
        total = counted.sum(axis=1)
        # Splits that list nothing tell missing values from all others.
        row[:] = either.any(axis=1) | (unseen_b != split.unseen)
        changed = (counted & (goes != goes_b)).sum(axis=1)
        np.divide(changed, total, out=row, where=total > 0)
        row[multiway_b & split.is_multiway] = 0
    return costs


def _routes(splits: Sequence[Grouping], columns: dict[Any, int]) -> tuple[Array, Array]:
    """Return the branch of every category at every split, and which ones it lists."""
    goes = np.empty((len(splits), len(columns)), np.int32)
    listed = np.zeros(goes.shape, bool)
    for row, split in enumerate(splits):
        goes[row] = split.unseen
        for branch, group in enumerate(split.branches):
            places = [columns[category] for category in group]
            goes[row, places], listed[row, places] = branch, True
    return goes, listed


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
    """List nodes in preorder with some splits' children reranked, and their parents."""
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

    ``rank`` orders the branches of a split with one category each, or returns None
    if it is to count as a split of subsets.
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

        #: For each split with one branch per category, its branches in their order.
        self.rankings: dict[int, list[int]] = {}
        #: By feature, the distinct categorical splits and their rows in a cost table.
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
        #: The features with a numeric split, as places in the vocabulary.
        self.threshold_features = {
            c >> 1 for c in set(code.tolist()) if c >= 0 and ~c & 1
        }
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
        """The features that have a split of subsets."""
        return {
            name
            for name, splits in self.groupings.items()
            if not all(split.is_multiway for split in splits)
        }

    @cached_property
    def leaf_extent(self) -> tuple[float, float]:
        """The least and the greatest prediction of a regression tree."""
        values = self.number[self.code < 0]
        return float(values.min()), float(values.max())
