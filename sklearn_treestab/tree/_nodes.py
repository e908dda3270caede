"""The flat arrays behind a :class:`Tree`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from sklearn_treestab._data import Array

Branches: TypeAlias = tuple[tuple[Any, ...], ...]

LEAF = -1
NO_ROUTE = -1


@dataclass(frozen=True, eq=False)
class Nodes:
    """A tree's nodes in preorder, one array entry each. Arrays are read-only.

    A *branch* is the position of a child among its siblings. Build instances with
    :func:`make_nodes`.
    """

    #: Index of the parent; -1 at the root.
    parent: Array
    #: Index into ``feature_names``; ``LEAF`` at leaves.
    feature: Array
    #: The cut of a numeric test as its model states it; NaN at other nodes.
    threshold: Array
    #: The largest float64 that takes branch 0. It differs from ``threshold`` where
    #: the model rounds its input before it compares.
    bound: Array
    #: How far from ``bound`` the model's rounding reaches. Only printing uses it.
    resolution: Array
    #: A number that a numeric test takes for missing; NaN if there is none.
    sentinel: Array
    #: For each categorical test, the categories of each branch.
    branches: Mapping[int, Branches]
    #: The branch of missing values, or ``NO_ROUTE``.
    missing: Array
    #: The branch of categories that ``branches`` does not list, or ``NO_ROUTE``.
    unseen: Array
    #: What the node would predict as a leaf: an index into ``classes``, or a number.
    value: Array
    #: The training weight that reached the node.
    weight: Array
    #: The node's id in the model that it came from.
    ids: Array
    feature_names: tuple[str, ...]
    #: Class labels; None for regression.
    classes: Array | None
    #: Whether the names are the user's, rather than x0, x1 and so on.
    named: bool
    #: Whether ``feature_names`` lists every column of the data, in order.
    complete: bool
    #: Features for which the model is known to expect missing values.
    gappy: frozenset[int]
    #: Whether entries that a sparse matrix leaves out are missing, rather than 0.
    sparse_gaps: bool = False
    #: Whether one-category branches stand in their feature's order of categories.
    #: Behind an encoder they stand in the order of their codes.
    ordered_branches: bool = True

    def __post_init__(self) -> None:
        for field in fields(self):
            if isinstance(array := getattr(self, field.name), np.ndarray):
                array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        # Going through __init__ makes the unpickled arrays read-only again.
        return Nodes, tuple(getattr(self, field.name) for field in fields(self))

    def __len__(self) -> int:
        return len(self.parent)

    def same_as(self, other: Nodes) -> bool:
        """Say whether every field is equal."""
        for field in fields(self):
            mine, theirs = getattr(self, field.name), getattr(other, field.name)
            if isinstance(mine, np.ndarray) and isinstance(theirs, np.ndarray):
                floats = mine.dtype.kind == theirs.dtype.kind == "f"
                if not np.array_equal(mine, theirs, equal_nan=floats):
                    return False
            elif type(mine) is not type(theirs) or mine != theirs:
                return False
        return True

    @cached_property
    def child_start(self) -> Array:
        """Where each node's children begin in ``child_list``, and one final end."""
        counts = np.bincount(self.parent[1:], minlength=len(self))
        return np.concatenate([[0], np.cumsum(counts)])

    @cached_property
    def child_list(self) -> Array:
        """All nodes but the root, grouped by parent."""
        return np.argsort(self.parent[1:], kind="stable") + 1

    @cached_property
    def branch(self) -> Array:
        """Which child of its parent each node is; 0 at the root."""
        branch = np.zeros(len(self), dtype=np.intp)
        starts = self.child_start[self.parent[self.child_list]]
        branch[self.child_list] = np.arange(len(self) - 1) - starts
        return branch

    @cached_property
    def depths(self) -> Array:
        """The number of tests above each node."""
        depths = [0]
        for parent in self.parent[1:].tolist():
            depths.append(depths[parent] + 1)
        return np.array(depths)

    @cached_property
    def leaves(self) -> Array:
        """The leaves, from left to right."""
        return np.flatnonzero(self.feature == LEAF)

    @cached_property
    def tests(self) -> Array:
        """The nodes that are not leaves."""
        return np.flatnonzero(self.feature != LEAF)

    def children(self, node: int) -> Array:
        """Return a node's children in order."""
        return self.child_list[self.child_start[node] : self.child_start[node + 1]]

    def heaviest_branches(self) -> Array:
        """Return each test's heaviest branch. The last one wins a tie."""
        heaviest = np.full(len(self), NO_ROUTE, dtype=np.intp)
        ranked = np.lexsort((self.weight[1:], self.parent[1:])) + 1
        heaviest[self.tests] = self.branch[ranked[self.child_start[self.tests + 1] - 1]]
        return heaviest

    def predictions(self, nodes: Any) -> Array:
        """Return the labels or the numbers that ``nodes`` predict."""
        values = self.value[nodes]
        return values if self.classes is None else self.classes[values]


def make_nodes(
    *,
    parent: Any,
    feature: Any,
    threshold: Any,
    value: Any,
    weight: Any,
    feature_names: Sequence[str],
    classes: Any = None,
    branches: Mapping[int, Branches] | None = None,
    bound: Any = None,
    resolution: Any = None,
    sentinel: Any = None,
    missing: Any = None,
    unseen: Any = None,
    ids: Any = None,
    named: bool = True,
    complete: bool = True,
    gappy: Any = (),
) -> Nodes:
    """Copy preorder sequences into :class:`Nodes`, and fill in what is left out.

    By default cuts are exact, missing values take the heaviest branch, unlisted
    categories follow the missing values, and ids count the nodes.
    """

    def floats(given: Any, default: Any) -> Array:
        return np.full(len(parent), default if given is None else given, np.float64)

    def integers(given: Any) -> Array:
        return np.full(len(parent), given, np.intp)

    nodes = Nodes(
        parent=integers(parent),
        feature=integers(feature),
        threshold=floats(threshold, np.nan),
        bound=floats(bound, threshold),
        resolution=floats(resolution, 0.0),
        sentinel=floats(sentinel, np.nan),
        branches={
            int(node): tuple(map(tuple, groups))
            for node, groups in (branches or {}).items()
        },
        missing=integers(NO_ROUTE),
        unseen=integers(NO_ROUTE),
        value=floats(value, np.nan) if classes is None else integers(value),
        weight=floats(weight, np.nan),
        ids=integers(np.arange(len(parent)) if ids is None else ids),
        feature_names=tuple(map(str, feature_names)),
        classes=None if classes is None else np.array(classes),
        named=bool(named),
        complete=bool(complete),
        gappy=frozenset(map(int, gappy)),
    )
    is_test = nodes.feature != LEAF
    is_categorical = is_test & np.isnan(nodes.threshold)
    missing = nodes.heaviest_branches() if missing is None else integers(missing)
    unseen = missing if unseen is None else integers(unseen)
    return replace(
        nodes,
        missing=np.where(is_test, missing, NO_ROUTE),
        unseen=np.where(is_categorical, unseen, NO_ROUTE),
    )


def binary_preorder(left: Any, right: Any) -> tuple[Array, Array]:
    """List a binary tree's nodes in preorder, with each one's parent in that order.

    The root is node 0, and a leaf has a negative ``left``.
    """
    left, right = np.asarray(left).tolist(), np.asarray(right).tolist()
    order: list[int] = []
    parents: list[int] = []
    stack = [(0, -1)]
    while stack:
        node, parent = stack.pop()
        if left[node] >= 0:
            stack += [(right[node], len(order)), (left[node], len(order))]
        order.append(node)
        parents.append(parent)
    return np.array(order), np.array(parents)


def float32_bounds(threshold: Array) -> tuple[Array, Array]:
    """Return ``bound`` and ``resolution`` for tests of ``float32(x) <= threshold``."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = threshold.astype(np.float32)
        below = np.where(
            below > threshold, np.nextafter(below, np.float32(-np.inf)), below
        )
        gap = np.nextafter(below, np.float32(np.inf)).astype(np.float64) - below
        # The midpoint itself rounds to whichever neighbour is even.
        middle = below + gap / 2
        rounds_down = middle.astype(np.float32) == below
        bound = np.where(rounds_down, middle, np.nextafter(middle, -np.inf))
    usable = np.isfinite(gap)
    return np.where(usable, bound, threshold), np.where(usable, gap, 0.0)
