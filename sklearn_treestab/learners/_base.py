"""What the two learners share as scikit-learn estimators."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar, TypeVar

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_treestab._data import Array, default_names
from sklearn_treestab.learners._fitted import Draft, FittedTree
from sklearn_treestab.learners._parameters import check_categorical
from sklearn_treestab.learners._training import (
    Training,
    check_table,
    encode_table,
    prepare,
)
from sklearn_treestab.tree import Tree

Self = TypeVar("Self", bound="TreeLearner")


class TreeLearner(ClassifierMixin, BaseEstimator, ABC):
    """A tree classifier for numeric and categorical columns with gaps."""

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
        """Return the number of tests on the longest path.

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
            The tests, and each leaf's class and training weight.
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
