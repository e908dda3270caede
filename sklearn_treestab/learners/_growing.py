"""Classifiers that grow their own tree, and how their nodes become a ``Tree``."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from sklearn_treestab.learners._base import TreeClassifier
from sklearn_treestab.learners._training import (
    Training,
    check_categorical,
    check_numbers,
    prepare,
)
from sklearn_treestab.tree import Tree
from sklearn_treestab.tree._nodes import LEAF, Nodes, make_nodes
from sklearn_treestab.tree._predict import route, settle_ties
from sklearn_treestab.tree._rates import with_encoded_target
from sklearn_treestab.tree._recipe import LEARNERS, Recipe
from sklearn_treestab.tree._schema import schema_with
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import plain, read_column

Self = TypeVar("Self", bound="GrowingClassifier")

#: A node that weighs less than this holds no rows.
_EMPTY = 1e-6


class Draft(NamedTuple):
    """One node, as a grower lists it in preorder."""

    parent: int
    #: The weight of each class, in the order of the training labels.
    counts: Any
    feature: int = LEAF
    threshold: float = math.nan
    #: The largest value that takes the first branch.
    bound: float = math.nan
    #: The branch of each category; None gives each its own.
    sides: Array | None = None


def build_tree(drafts: Iterable[Draft], data: Training, tolerance: float) -> Tree:
    """Make the tree of a grower's nodes. Ties are as in :func:`settle_ties`."""
    parents, weights, features, thresholds, bounds, sides = zip(*drafts, strict=True)
    feature, threshold, bound = map(np.array, (features, thresholds, bounds))
    counts = np.zeros((len(parents), len(data.classes)))
    counts[:, data.class_order] = weights
    weight = counts.sum(axis=1)
    # An empty node predicts as its parent does.
    for node in np.flatnonzero(weight < _EMPTY).tolist():
        counts[node] = counts[parents[node]]
    proba = counts / counts.sum(axis=1, keepdims=True)
    proba = settle_ties(proba, data.class_order, tolerance)

    branches = {}
    for node in np.flatnonzero((feature != LEAF) & np.isnan(threshold)).tolist():
        categories = data.categories[features[node]] or ()
        if sides[node] is None:
            branches[node] = tuple(zip(categories))
        else:
            pairs = list(zip(categories, sides[node].tolist(), strict=True))
            branches[node] = tuple(
                tuple(category for category, side in pairs if side == branch)
                for branch in (0, 1)
            )
    used = set(features) - {LEAF}
    nodes = make_nodes(
        parent=parents,
        feature=feature,
        threshold=threshold,
        bound=bound,
        resolution=np.nan_to_num(bound - threshold),
        value=proba.argmax(axis=1),
        probabilities=proba,
        weight=weight,
        feature_names=data.names,
        classes=data.classes,
        branches=branches,
        features_with_missing=[one for one in used if data.is_missing(one).any()],
    )
    return Tree(nodes)


class GrowingClassifier(TreeClassifier, ABC):
    """A tree classifier for numeric and categorical columns with missing values."""

    #: Class probabilities closer than this are tied.
    _tie_tolerance: ClassVar[float]
    categorical_features: Any

    @abstractmethod
    def _grow(self, data: Training) -> Tree:
        """Check the parameters, and grow the tree."""

    @staticmethod
    def _as_it_predicts(nodes: Nodes, class_order: Array) -> Nodes:
        """Add to a tree what it needs in order to predict as this learner does."""
        return nodes

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the tree.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Numbers, strings, booleans or categories, with or without missing values.
            In prediction, an unseen category counts as missing.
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
        table, names, named = self._start_fit(X)
        chosen = check_categorical(self.categorical_features, names, named)
        data = prepare(table, y, sample_weight, names, chosen)
        settings = {key: plain(value) for key, value in self.get_params().items()}
        stock = (k for k in type(self).__mro__ if k.__name__ in LEARNERS)
        settings |= {"name": next(stock).__name__}
        settings["categorical_features"] = [names[at] for at in sorted(chosen)]
        schema = schema_with(names, data.categories, named)
        nodes = replace(self._grow(data)._nodes, schema=schema, recipe=Recipe(settings))
        nodes = self._as_it_predicts(nodes, data.class_order)
        if nodes.features_with_missing or (data.weights != 1).any():
            reached = route(nodes, table)[data.used]
            target = data.class_order[data.labels]
            nodes = with_encoded_target(nodes, reached, target, data.weights)
        else:  # the grower's weights count whole rows already
            assert nodes.probabilities is not None
            rates = np.where(nodes.weight[:, np.newaxis], nodes.probabilities, np.nan)
            nodes = replace(
                nodes, n_rows=nodes.weight, n_effective=nodes.weight, observed=rates
            )

        self.classes_ = data.classes
        self.categories_ = data.categories
        self._treestab_rows = len(data.labels)
        self._tree = Tree(nodes)
        return self

    def _check_rows(self, X: Any) -> Any:
        # Columns in another order often show in those that the tree does not read.
        table = super()._check_rows(X)
        if not isinstance(table, np.ndarray) or table.dtype.kind != "f":
            for feature, name in enumerate(self._tree.feature_names):
                if self.categories_[feature] is None:
                    check_numbers(read_column(table, feature), name)
        return table
