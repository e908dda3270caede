"""Categorical tests: the order of their children, and the cost between two."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.tree._nodes import NO_ROUTE, Branches, Nodes


class Grouping(NamedTuple):
    """A categorical test, with its branches in the order in which they compare."""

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
    """Return the share of categories that change child, for tests of one feature.

    The share is of the categories that either test lists and that both can route.
    """
    columns: dict[Any, int] = {}
    for test in (*first, *second):
        for group in test.branches:
            for category in group:
                columns.setdefault(category, len(columns))
    goes_b, listed_b = _routes(second, columns)
    unseen_b = np.array([test.unseen for test in second])
    multiway_b = np.array([test.is_multiway for test in second])
    costs = np.empty((len(first), len(second)))
    for row, test, goes, listed in zip(
        costs, first, *_routes(first, columns), strict=True
    ):
        either = listed | listed_b
        counted = either & (goes != NO_ROUTE) & (goes_b != NO_ROUTE)
        total = counted.sum(axis=1)
        # Tests that list nothing tell missing values from all others.
        row[:] = either.any(axis=1) | (unseen_b != test.unseen)
        changed = (counted & (goes != goes_b)).sum(axis=1)
        np.divide(changed, total, out=row, where=total > 0)
        row[multiway_b & test.is_multiway] = 0
    return costs


def _routes(tests: Sequence[Grouping], columns: dict[Any, int]) -> tuple[Array, Array]:
    """Return the branch of every category at every test, and which ones it lists."""
    goes = np.empty((len(tests), len(columns)), np.int32)
    listed = np.zeros(goes.shape, bool)
    for row, test in enumerate(tests):
        goes[row] = test.unseen
        for branch, group in enumerate(test.branches):
            places = [columns[category] for category in group]
            goes[row, places], listed[row, places] = branch, True
    return goes, listed
