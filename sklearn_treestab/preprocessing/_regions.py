"""Transformers from trees to the regions that their leaves mark out."""

from __future__ import annotations

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.tree._export import leaf_conditions
from sklearn_treestab.tree._nodes import find_ids
from sklearn_treestab.tree._readers import require_reader
from sklearn_treestab.tree._readers._protocol import UnreadableTreeError
from sklearn_treestab.tree._unwrap import require_fitted, unwrap
from sklearn_treestab.tree._views import ModelView
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    columns_with_missing,
    writable,
)
from sklearn_treestab.utils._estimators import Wrapper, make_router, routing_enabled
from sklearn_treestab.utils._validation import require_rows

_Self = TypeVar("_Self", bound="_RegionTransformer")


class _RegionTransformer(TransformerMixin, Wrapper):
    def fit(self: _Self, X: Any, y: Any = None, **params: Any) -> _Self:
        """Fit a clone of the estimator, and list its regions.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Training rows. A frozen model only counts them into its regions.
        y : array-like of shape (n_rows,), default=None
            The target. A frozen model needs none.
        **params : dict
            Passed to the estimator's ``fit``, such as ``sample_weight``.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        core = unwrap(self.estimator, fitted=False).core
        if require_reader(core, "estimator").kind == "clusterer":
            raise TypeError(
                f"estimator is a {type(core).__name__}, whose clusters have no rules. "
                "Use a tree, or the clusterer's own predict."
            )
        model = clone(self.estimator)
        if isinstance(model, FrozenEstimator):
            require_fitted(model.estimator, "The model inside FrozenEstimator")
            require_rows(X)
        else:
            if routing_enabled():
                params = process_routing(self, "fit", **params)["estimator"]["fit"]
            model.fit(writable(X), y, **params)
        # A frozen model is still the user's, who may fit it again later.
        own = deepcopy(model) if isinstance(model, FrozenEstimator) else model
        self._catalogue = Catalogue(own, X)
        self.estimator_ = model
        return self

    @property
    def regions_(self) -> dict[str, Any]:
        """A table with one row per leaf; see the class's description."""
        check_is_fitted(self)
        return self._catalogue.table

    def get_metadata_routing(self) -> Any:
        """Route fit parameters to the estimator.

        Returns
        -------
        routing : MetadataRouter
            The routing information.
        """
        return make_router(
            type(self).__name__, estimator=(self.estimator, {"fit": "fit"})
        )

    def _leaves(self, X: Any) -> Array:
        check_is_fitted(self)
        leaves = ModelView(
            self._catalogue.model, X, "estimator", by_name=False
        ).leaves()
        return leaves.reshape(len(leaves), -1)

    def _input_names(self, input_features: Any) -> tuple[str, ...] | None:
        """Check names given to ``get_feature_names_out``, as scikit-learn does."""
        check_is_fitted(self)
        if input_features is None:
            return None
        names = tuple(map(str, input_features))
        if names != tuple(getattr(self, "feature_names_in_", names)):
            raise ValueError("input_features is not equal to feature_names_in_")
        if len(names) != getattr(self, "n_features_in_", len(names)):
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({self.n_features_in_}), got {len(names)}"
            )
        return names


class RegionPartitioner(_RegionTransformer):
    """Turn each row into the id of its region, for each tree of a model.

    Parameters
    ----------
    estimator : estimator
        A tree or an ensemble of trees, bare or in a pipeline or a search. A clone
        is fitted. Wrap a fitted model in :class:`~sklearn.frozen.FrozenEstimator`
        to use it as it is.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    regions_ : dict of columns
        One row per leaf: ``tree``, ``region`` (the id that ``transform`` gives),
        ``rule``, ``size`` (how many of the rows given to ``fit`` it holds) and
        ``prediction``. Behind a step with no inverse, such as PCA, rules are in
        that step's outputs.
    n_features_in_ : int
        The number of columns that the model takes.
    feature_names_in_ : ndarray of str
        Their names, if they have any.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import RegionPartitioner
    >>> X, y = [[1], [2], [8], [9]], ["low", "low", "high", "high"]
    >>> partitioner = RegionPartitioner(DecisionTreeClassifier())
    >>> partitioner.fit_transform(X, y).ravel()
    array([1, 1, 2, 2])
    >>> partitioner.regions_["rule"].tolist()
    ['x0 <= 5', 'x0 > 5']
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def transform(self, X: Any) -> Array:
        """Return the region of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows, as the model takes them.

        Returns
        -------
        regions : ndarray of shape (n_rows, n_trees)
            The model's own leaf ids.
        """
        return self._leaves(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name the output columns ``tree0``, ``tree1`` and so on.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Only checked against the columns seen in ``fit``.

        Returns
        -------
        names : ndarray of str
            One name per tree.
        """
        self._input_names(input_features)
        trees = range(len(self._catalogue.leaves))
        return np.array([f"tree{tree}" for tree in trees], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


class RegionEncoder(_RegionTransformer):
    """One-hot encode the regions of a model's trees, with rules as feature names.

    Parameters
    ----------
    estimator : estimator
        As in :class:`RegionPartitioner`.
    sparse_output : bool, default=True
        Return a CSR matrix. Pass False for an array, which ``set_output`` needs in
        order to make a dataframe.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    regions_ : dict of columns
        As in :class:`RegionPartitioner`. Row k describes output column k.
    n_features_in_ : int
        The number of columns that the model takes.
    feature_names_in_ : ndarray of str
        Their names, if they have any.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import RegionEncoder
    >>> X, y = [[1], [2], [8], [9]], ["low", "low", "high", "high"]
    >>> encoder = RegionEncoder(DecisionTreeClassifier()).fit(X, y)
    >>> encoder.transform([[0], [7]]).toarray()
    array([[1., 0.],
           [0., 1.]])
    >>> encoder.get_feature_names_out(["age"]).tolist()
    ['age <= 5', 'age > 5']
    """

    def __init__(self, estimator: Any, *, sparse_output: bool = True) -> None:
        self.estimator = estimator
        self.sparse_output = sparse_output

    def transform(self, X: Any) -> Any:
        """Mark the region of each row in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows, as the model takes them.

        Returns
        -------
        indicators : {sparse matrix, ndarray} of shape (n_rows, n_regions)
            A 1 for each tree in every row.
        """
        leaves = self._leaves(X)
        columns = self._catalogue.locate(leaves).ravel()
        starts = np.arange(0, leaves.size + 1, leaves.shape[1])
        matrix = sparse.csr_matrix(
            (np.ones(leaves.size), columns, starts),
            shape=(len(leaves), self._catalogue.size),
        )
        return matrix if self.sparse_output else matrix.toarray()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Name each output column by its rule, after its tree if there are several.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names to use in the rules, for a model that was fitted without any.

        Returns
        -------
        names : ndarray of str
            One distinct name per region.
        """
        names, table = self._input_names(input_features), self.regions_
        known = names is None or hasattr(self, "feature_names_in_")
        rules = table["rule"] if known else self._catalogue.rules(names)
        several = len(self._catalogue.leaves) > 1
        distinct: dict[str, None] = {}
        for tree, region, rule in zip(
            table["tree"], table["region"], rules, strict=True
        ):
            name = f"tree{tree}: {rule}" if several else rule
            distinct[f"{name} (region {region})" if name in distinct else name] = None
        return np.array(list(distinct), dtype=object)


class Catalogue:
    """Every leaf of a model, tree by tree and from left to right.

    Rules are written only when they are asked for, since a forest has very many.
    """

    def __init__(self, model: Any, X: Any) -> None:
        self.model = model
        view = ModelView(model, X, "estimator", by_name=False)
        self.leaves = [member.leaf_list() for member in view.members()]
        self.features_with_missing = columns_with_missing(X)
        self.size = sum(map(len, self.leaves))
        self.counts = np.bincount(self.locate(view.leaves()).ravel(), None, self.size)

    def locate(self, ids: Array) -> Array:
        """Turn leaf ids into rows of the table, with one column per tree."""
        rows = np.empty((len(ids), len(self.leaves)), dtype=np.intp)
        ids, start = ids.reshape(rows.shape), 0
        for tree, leaves in enumerate(self.leaves):
            rows[:, tree] = start + find_ids(leaves, ids[:, tree])
            start += len(leaves)
        return rows

    def rules(self, feature_names: tuple[str, ...] | None = None) -> list[str]:
        """Describe each leaf, as close to the user's columns as is possible."""
        members = ModelView(self.model).members()
        return [
            rule
            for member, leaves in zip(members, self.leaves, strict=True)
            for rule in self._describe(member, leaves, feature_names)
        ]

    def _describe(
        self, member: ModelView, leaves: Array, names: tuple[str, ...] | None
    ) -> list[str]:
        with suppress(UnreadableTreeError):
            nodes = member.nodes(splits_only=True)
            if names is not None:
                nodes = replace(nodes, feature_names=names)
            return leaf_conditions(
                nodes, nodes.features_with_missing | self.features_with_missing
            )
        with suppress(UnreadableTreeError):
            return leaf_conditions(member.nodes_after_steps())
        return [f"region {leaf}" for leaf in leaves]

    @cached_property
    def table(self) -> dict[str, Any]:
        members = ModelView(self.model).members()
        predictions = np.concatenate(
            [m.predictions_at(ids) for m, ids in zip(members, self.leaves, strict=True)]
        )
        return {
            "tree": np.repeat(range(len(members)), [len(ids) for ids in self.leaves]),
            "region": np.concatenate(self.leaves),
            "rule": np.array(self.rules(), dtype=object),
            "size": self.counts,
            "prediction": predictions
            if predictions.ndim == 1
            else predictions.tolist(),
        }
