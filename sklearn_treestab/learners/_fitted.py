"""A grown tree as flat arrays, and vectorised prediction from it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_treestab._data import Array
from sklearn_treestab.learners._training import Training
from sklearn_treestab.tree._nodes import LEAF, make_nodes

_PATHS_AT_ONCE = 2**22


class Draft(NamedTuple):
    """One node, as a learner hands it over in preorder."""

    parent: int
    #: The weight of each class, in the order of the training labels.
    counts: Any
    feature: int = LEAF
    threshold: float = math.nan
    #: The largest value that takes the first branch.
    bound: float = math.nan
    #: The branch of each category; None gives each its own.
    sides: Array | None = None


class FittedTree:
    """The nodes of a tree, with their class probabilities.

    Probabilities within ``tolerance`` are tied, and the first declared class wins.
    """

    def __init__(
        self, drafts: Iterable[Draft], data: Training, named: bool, tolerance: float
    ) -> None:
        parents, weights, features, thresholds, bounds, sides = zip(
            *drafts, strict=True
        )
        parent, feature = np.array(parents), np.array(features)
        threshold, bound = np.array(thresholds), np.array(bounds)
        counts = np.zeros((len(parent), len(data.classes)))
        counts[:, data.class_order] = weights
        weight = counts.sum(axis=1)
        # An empty node predicts as its parent does.
        for node in np.flatnonzero(weight < 1e-6).tolist():
            counts[node] = counts[parent[node]]
        self.proba = counts / counts.sum(axis=1, keepdims=True)
        self.class_order = data.class_order
        self.tolerance = tolerance

        # Each categorical test owns a stretch of `lookup`, from code to branch.
        self.offset = np.zeros(len(parent), dtype=np.intp)
        lookup: list[int] = []
        branches = {}
        for node in np.flatnonzero((feature != LEAF) & np.isnan(threshold)).tolist():
            categories = data.categories[features[node]] or ()
            self.offset[node] = len(lookup)
            if sides[node] is None:
                lookup += range(len(categories))
                branches[node] = tuple(zip(categories))
            else:
                lookup += (side := sides[node].tolist())
                pairs = list(zip(categories, side, strict=True))
                branches[node] = tuple(
                    tuple(category for category, to in pairs if to == branch)
                    for branch in (0, 1)
                )
        self.lookup = np.array(lookup, dtype=np.intp)
        self.nodes = make_nodes(
            parent=parent,
            feature=feature,
            threshold=threshold,
            bound=bound,
            resolution=np.nan_to_num(bound - threshold),
            value=self.winners(self.proba),
            weight=weight,
            feature_names=data.names,
            classes=data.classes,
            branches=branches,
            named=named,
            gappy=[
                tested for tested in set(features) - {LEAF} if data.gaps(tested).any()
            ],
        )

    def winners(self, proba: Array) -> Array:
        """Return the most probable class of each row."""
        ordered = proba[:, self.class_order]
        tied = ordered >= ordered.max(axis=1, keepdims=True) - self.tolerance
        return self.class_order[tied.argmax(axis=1)]

    def settle_ties(self, proba: Array) -> Array:
        """Lift each row's winner just above its rivals, so that argmax finds it."""
        winners = self.winners(proba)
        rows = np.flatnonzero(winners != proba.argmax(axis=1))
        rivals = proba[rows].argmax(axis=1)
        largest = proba[rows, rivals]
        proba[rows, rivals] = proba[rows, winners[rows]]
        proba[rows, winners[rows]] = np.nextafter(largest, 1.0)
        return proba

    def _step(self, values: Array, rows: Array, at: Array) -> tuple[Array, Array]:
        """Return the child that each row goes to, and whether its value is missing."""
        nodes = self.nodes
        seen, bound = values[nodes.feature[at], rows], nodes.bound[at]
        gaps = np.isnan(seen)
        branch = (seen > bound).astype(np.intp)
        if len(self.lookup):
            coded = np.flatnonzero(np.isnan(bound) & ~gaps)
            entries = self.offset[at[coded]] + seen[coded].astype(np.intp)
            branch[coded] = self.lookup[entries]
        branch[gaps] = nodes.missing[at[gaps]]
        return nodes.child_list[nodes.child_start[at] + branch], gaps

    def descend(self, values: Array) -> tuple[Array, Array]:
        """Return each row's leaf, and whether it met a missing value on the way."""
        reached = np.zeros(values.shape[1], dtype=np.intp)
        gappy = np.zeros(len(reached), dtype=bool)
        rows = np.arange(len(reached))
        while len(rows := rows[self.nodes.feature[reached[rows]] != LEAF]):
            reached[rows], gaps = self._step(values, rows, reached[rows])
            gappy[rows[gaps]] = True
        return reached, gappy

    def blend(self, values: Array) -> Array:
        """Return probabilities when a missing value takes every branch in part."""
        reached, gappy = self.descend(values)
        proba = self.proba[reached]
        rows = np.flatnonzero(gappy)
        step = max(1, _PATHS_AT_ONCE // len(self.nodes.leaves))
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            mixed = self._leaf_shares(values[:, block]) @ self.proba
            proba[block] = mixed / mixed.sum(axis=1, keepdims=True)
        return proba

    def _leaf_shares(self, values: Array) -> Any:
        """Return how much of each row ends in each node, as a sparse matrix."""
        nodes, count = self.nodes, values.shape[1]
        rows, at, shares = np.arange(count), np.zeros(count, np.intp), np.ones(count)
        arrived = []
        while len(rows):
            done = nodes.feature[at] == LEAF
            arrived.append((shares[done], rows[done], at[done]))
            rows, at, shares = rows[~done], at[~done], shares[~done]
            child, gaps = self._step(values, rows, at)
            first = nodes.child_start[at]
            copies = np.where(gaps, nodes.child_start[at + 1] - first, 1)
            source = np.repeat(np.arange(len(rows)), copies)
            branch = np.arange(len(source)) - (np.cumsum(copies) - copies)[source]
            rows, shares, child = rows[source], shares[source], child[source]
            spread = np.flatnonzero(gaps[source])
            child[spread] = nodes.child_list[first[source[spread]] + branch[spread]]
            shares[spread] *= (
                nodes.weight[child[spread]] / nodes.weight[at[source[spread]]]
            )
            rows, at, shares = rows[shares > 0], child[shares > 0], shares[shares > 0]
        shares, rows, at = map(np.concatenate, zip(*arrived, strict=True))
        return sparse.coo_array((shares, (rows, at)), shape=(count, len(nodes)))
