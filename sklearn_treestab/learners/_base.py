"""What the learners share as scikit-learn estimators: each holds one ``Tree``."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from sklearn_treestab.learners._training import check_table
from sklearn_treestab.tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import default_names


class TreeEstimator(BaseEstimator):
    """An estimator whose fitted state is a tree in the user's own columns.

    A subclass's ``fit`` begins with ``_start_fit``. It ends by setting ``_tree``,
    ``_treestab_rows`` (the number of training rows) and a classifier's ``classes_``.
    """

    _tree: Tree
    _treestab_rows: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_tree")

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the fall in Gini impurity, or in squared error."""
        nodes = self._treestab_tree()._nodes
        outputs = nodes.probabilities
        outputs = nodes.value[:, np.newaxis] if outputs is None else outputs
        parents = nodes.parent[1:]
        falls = nodes.weight[1:] * ((outputs[1:] - outputs[parents]) ** 2).sum(axis=1)
        totals = np.bincount(nodes.feature[parents], falls, len(nodes.feature_names))
        return totals / (totals.sum() or 1.0)

    def apply(self, X: Any) -> Array:
        """Return the leaf that each row reaches.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Rows with the training columns. A missing value or an unseen category
            takes one branch, so that the leaves partition the rows.

        Returns
        -------
        ids : ndarray of shape (n_rows,)
            The id of each row's leaf.
        """
        return self._treestab_tree().apply(self._check_rows(X))

    def predict(self, X: Any) -> Array:
        """Return the label or the value for each row.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Rows with the training columns.

        Returns
        -------
        predictions : ndarray of shape (n_rows,)
            One prediction per row.
        """
        return self._treestab_tree().predict(self._check_rows(X))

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
            What ``print(as_tree(model))`` shows.
        """
        return str(self._treestab_tree())

    def _treestab_tree(self) -> Tree:
        check_is_fitted(self)
        return self._tree

    def _start_fit(self, X: Any) -> tuple[Any, tuple[str, ...], bool]:
        """Return the checked table, its names, and whether the user gave them."""
        # A refit that fails must not leave the old tree with the new columns.
        self.__dict__.pop("_tree", None)
        table = check_table(X)
        validate_data(self, table, skip_check_array=True)
        if not hasattr(self, "feature_names_in_"):
            return table, default_names(table.shape[1]), False
        names = tuple(self.feature_names_in_.tolist())
        if len(set(names)) < len(names):
            raise ValueError("X repeats a column name. Give each column its own.")
        return table, names, True

    def _check_rows(self, X: Any) -> Any:
        """Return rows to predict on, as a table with the training columns."""
        check_is_fitted(self)
        table = check_table(X)
        validate_data(self, table, reset=False, skip_check_array=True)
        return table


class TreeClassifier(ClassifierMixin, TreeEstimator):
    """The base of classifiers. The tree holds the probabilities."""

    classes_: Array

    def predict_proba(self, X: Any) -> Array:
        """Return the class probabilities of each row.

        Parameters
        ----------
        X : {array-like, dataframe} of shape (n_rows, n_features)
            Rows with the training columns.

        Returns
        -------
        proba : ndarray of shape (n_rows, n_classes)
            Probabilities in the order of ``classes_``.
        """
        return self._treestab_tree().predict_proba(self._check_rows(X))


class TreeRegressor(RegressorMixin, TreeEstimator):
    """The base of regressors."""
