"""What the learners share as scikit-learn estimators."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_treestab.learners._training import (
    Training,
    check_categorical,
    check_table,
    encode_table,
    prepare,
)
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import LEAF, make_nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import default_names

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

        # Each categorical split owns a stretch of `lookup`, from code to branch.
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
            features_with_missing=[
                feature_
                for feature_ in set(features) - {LEAF}
                if data.is_missing(feature_).any()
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
        missing = np.isnan(seen)
        branch = (seen > bound).astype(np.intp)
        if len(self.lookup):
            coded = np.flatnonzero(np.isnan(bound) & ~missing)
            entries = self.offset[at[coded]] + seen[coded].astype(np.intp)
            branch[coded] = self.lookup[entries]
        branch[missing] = nodes.missing[at[missing]]
        return nodes.child_list[nodes.child_start[at] + branch], missing

    def descend(self, values: Array) -> tuple[Array, Array]:
        """Return each row's leaf, and whether it met a missing value on the way."""
        reached = np.zeros(values.shape[1], dtype=np.intp)
        met_missing = np.zeros(len(reached), dtype=bool)
        rows = np.arange(len(reached))
        while len(rows := rows[self.nodes.feature[reached[rows]] != LEAF]):
            reached[rows], missing = self._step(values, rows, reached[rows])
            met_missing[rows[missing]] = True
        return reached, met_missing

    def blend(self, values: Array) -> Array:
        """Return probabilities when a missing value takes every branch in part."""
        reached, met_missing = self.descend(values)
        proba = self.proba[reached]
        rows = np.flatnonzero(met_missing)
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
            child, missing = self._step(values, rows, at)
            first = nodes.child_start[at]
            copies = np.where(missing, nodes.child_start[at + 1] - first, 1)
            source = np.repeat(np.arange(len(rows)), copies)
            branch = np.arange(len(source)) - (np.cumsum(copies) - copies)[source]
            rows, shares, child = rows[source], shares[source], child[source]
            spread = np.flatnonzero(missing[source])
            child[spread] = nodes.child_list[first[source[spread]] + branch[spread]]
            shares[spread] *= (
                nodes.weight[child[spread]] / nodes.weight[at[source[spread]]]
            )
            rows, at, shares = rows[shares > 0], child[shares > 0], shares[shares > 0]
        shares, rows, at = map(np.concatenate, zip(*arrived, strict=True))
        return sparse.coo_array((shares, (rows, at)), shape=(count, len(nodes)))


Self = TypeVar("Self", bound="TreeLearner")


class TreeLearner(ClassifierMixin, BaseEstimator, ABC):
    """A tree classifier for numeric and categorical columns with missing values."""

    #: Class probabilities closer than this are tied.
    _tie_tolerance: ClassVar[float]
    categorical_features: Any

    @abstractmethod
    def _grow(self, data: Training) -> Iterable[Draft]:
        """Check the parameters, and return the tree's nodes in preorder."""

    @abstractmethod
    def _probabilities(self, values: Array) -> Array:
        """Return the class probabilities of encoded rows."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Numbers, strings, booleans or categories, with or without missing values.
        y : array-like of shape (n_rows,)
            Class labels. If their type declares an order, the first class wins ties.
        sample_weight : array-like of shape (n_rows,), default=None
            How many times each row counts; 0 drops it. If the positive weights
            average less than 1, as in boosting, they are scaled up to average 1.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        # A refit that fails must not leave the old tree with the new columns.
        self.__dict__.pop("_fitted", None)
        table = check_table(X)
        validate_data(self, table, skip_check_array=True)
        named = hasattr(self, "feature_names_in_")
        names = self.feature_names_in_.tolist() if named else None
        names = names or default_names(table.shape[1])
        if len(set(names)) < len(names):
            raise ValueError("X repeats a column name. Give each column its own.")
        chosen = check_categorical(self.categorical_features, names, named)
        data = prepare(table, y, sample_weight, names, chosen)
        fitted = FittedTree(self._grow(data), data, named, self._tie_tolerance)
        self.classes_ = data.classes
        self.categories_ = data.categories
        self._treestab_rows = len(data.labels)
        self._fitted = fitted
        return self

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each row.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Rows with the training columns. An unseen category counts as missing.

        Returns
        -------
        labels : ndarray of shape (n_rows,)
            One of ``classes_`` per row.
        """
        proba = self._probabilities(self._encode(X))
        return self.classes_[self._fitted.winners(proba)]

    def predict_proba(self, X: Any) -> Array:
        """Return each class's share of the training weight in each row's leaf.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Rows with the training columns. An unseen category counts as missing.

        Returns
        -------
        proba : ndarray of shape (n_rows, n_classes)
            Probabilities in the order of ``classes_``. Of tied classes, the one that
            :meth:`predict` returns is lifted by a rounding error if argmax needs it.
        """
        proba = self._probabilities(self._encode(X))
        return self._fitted.settle_ties(proba)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Rows with the training columns. A missing value or an unseen category
            takes the heaviest branch, so that the leaves partition the rows.

        Returns
        -------
        ids : ndarray of shape (n_rows,)
            Each leaf's position among all nodes, in preorder.
        """
        values = self._encode(X)
        return self._fitted.descend(values)[0]

    def get_depth(self) -> int:
        """Return the number of splits on the longest path.

        Returns
        -------
        depth : int
            0 for a tree that is a single leaf.
        """
        return self._treestab_tree().depth

    def get_n_leaves(self) -> int:
        """Return the number of leaves.

        Returns
        -------
        n_leaves : int
            Leaves that no training row reaches are included.
        """
        return self._treestab_tree().n_leaves

    def export_text(self) -> str:
        """Write the tree with one line per branch.

        Returns
        -------
        text : str
            The splits, and each leaf's class and training weight.
        """
        return str(self._treestab_tree())

    def _treestab_tree(self) -> Tree:
        check_is_fitted(self)
        return Tree(self._fitted.nodes)

    def _encode(self, X: Any) -> Array:
        check_is_fitted(self)
        table = check_table(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        return encode_table(table, self.categories_, self._fitted.nodes.feature_names)
