"""Transformers from trees to the regions that their leaves mark out."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.preprocessing._leaves import Catalogue, Leaves
from sklearn_treestab.tree._read._libraries import find_reader, require_reader
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._wrappers import require_fitted, unwrap
from sklearn_treestab.tree._schema import spelled_as
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_table, column_names, writable
from sklearn_treestab.utils._estimators import Wrapper, make_router, routing_enabled
from sklearn_treestab.utils._text import objects
from sklearn_treestab.utils._validation import (
    check_choice,
    check_flag,
    check_weights,
    require_rows,
)

_Self = TypeVar("_Self", bound="_RegionTransformer")


class _RowsOfATree(TransformerMixin, BaseEstimator):
    """Lends a transformer's tags where there is no estimator to take them from."""


def _as_it_is(estimator: Any) -> Any:
    """Return the ``Tree`` or the booster, frozen or not, that no fit can change."""
    inner = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    return inner if not hasattr(inner, "fit") and find_reader(inner) else None


class _RegionTransformer(TransformerMixin, Wrapper):
    estimator: Any
    #: The names of the columns given to ``fit``, and their number for a ``Tree``.
    _columns: tuple[int, list[str] | None] = 0, None

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self: _Self, X: Any, y: Any = None, **params: Any) -> _Self:
        """Fit a clone of the estimator, and list its regions.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Training rows. A frozen model or a ``Tree`` only counts them into its
            regions.
        y : array-like of shape (n_rows,), default=None
            The target. A frozen model or a ``Tree`` needs none.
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
        given = [v for k, v in params.items() if k.split("__")[-1] == "sample_weight"]
        self._columns = 0, column_names(X)
        if (model := _as_it_is(self.estimator)) is not None:
            own = model if isinstance(model, Tree) else deepcopy(model)
            require_rows(X)
            self._columns = as_table(X).shape[1], column_names(X)
        elif isinstance(model := clone(self.estimator), FrozenEstimator):
            require_fitted(model.estimator, "The model inside FrozenEstimator")
            require_rows(X)
            own = deepcopy(model)  # it is still the user's, who may fit it again
        else:
            if routing_enabled():
                params = process_routing(self, "fit", **params)["estimator"]["fit"]
            own = model.fit(writable(X), y, **params)
        weights = check_weights(given[-1], require_rows(X)) if given else None
        view = ModelView(own, X, "estimator", by_name=False)
        self._catalogue = Catalogue.read(view, y, weights, style="names")
        self.estimator_ = model
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if (catalogue := state.pop("_catalogue", None)) is not None:
            state["_model"] = catalogue.model
            state["_trees"] = [tree.state() for tree in catalogue.trees]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "_trees" in state:
            trees = list(map(Leaves.from_state, state.pop("_trees")))
            state["_catalogue"] = Catalogue(state.pop("_model"), trees, "names")
        super().__setstate__(state)

    def __sklearn_tags__(self) -> Tags:
        if _as_it_is(self.estimator) is None:
            return super().__sklearn_tags__()
        tags = _RowsOfATree().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.categorical = tags.input_tags.string = True
        return tags

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in ``fit``."""
        if _as_it_is(self._treestab_inner()) is not None:
            return self._columns[0]
        return super().n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns seen in ``fit``, if they had any."""
        given = self._columns[1]
        if _as_it_is(self._treestab_inner()) is not None and given is not None:
            return objects(given)
        return objects(spelled_as(list(super().feature_names_in_), given or []))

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
        if _as_it_is(self.estimator) is not None:
            return make_router(type(self).__name__)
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

    def _names_for_rules(self, input_features: Any) -> tuple[str, ...] | None:
        """Return the given names, if the model has none of its own."""
        names, model = self._input_names(input_features), self.estimator_
        if isinstance(model, Tree):
            return names if model._nodes.complete and not model._nodes.named else None
        return None if hasattr(self, "feature_names_in_") else names


class RegionPartitioner(_RegionTransformer):
    """Turn each row into the id of its region, for each tree of a model.

    Parameters
    ----------
    estimator : estimator or Tree
        A tree or an ensemble of trees, bare or in a pipeline or a search. A clone
        is fitted. A :class:`~sklearn_treestab.Tree` is used as it is, and so is a
        fitted model inside :class:`~sklearn.frozen.FrozenEstimator`.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    regions_ : dict of columns
        One row per leaf: ``tree``, ``region`` (the id that ``transform`` gives),
        ``rule``, ``size`` (how many of the rows given to ``fit`` it holds) and
        ``prediction``. Behind a step with no inverse, such as PCA, rules are in
        that step's outputs. With one target, ``rate`` is the observed share of class
        ``rate_of`` among those rows, or their mean, and ``rate_low`` and
        ``rate_high`` are its 95% interval. Sample weights count, and class weights do
        not. Without ``y``, a single tree gives those of its training rows.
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
        trees = range(len(self._catalogue.trees))
        return np.array([f"tree{tree}" for tree in trees], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags


class RegionEncoder(_RegionTransformer):
    """One-hot encode the regions of a model's trees, with rules as feature names.

    Parameters
    ----------
    estimator : estimator or Tree
        As in :class:`RegionPartitioner`.
    sparse_output : bool, default=True
        Return a CSR matrix. Pass False for an array, which ``set_output`` needs in
        order to make a dataframe.
    names : {"rule", "plain"}, default="rule"
        Name each column by its rule, or as ``tree0_region3``. XGBoost and LightGBM
        refuse the characters of a rule.
    merge_duplicates : bool, default=False
        Give one column to the leaves of an ensemble that have the same conditions, in
        any order. It is that of the first such leaf.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model.
    regions_ : dict of columns
        As in :class:`RegionPartitioner`. Row k describes output column k. With
        ``merge_duplicates``, ``n_trees`` counts the trees that have the rule.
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

    def __init__(
        self,
        estimator: Any,
        *,
        sparse_output: bool = True,
        names: Literal["rule", "plain"] = "rule",
        merge_duplicates: bool = False,
    ) -> None:
        self.estimator = estimator
        self.sparse_output = sparse_output
        self.names = names
        self.merge_duplicates = merge_duplicates

    #: With merged rules: the leaf of each column, and how many leaves it stands for.
    _merged: tuple[Array, Array] | None = None

    def fit(self, X: Any, y: Any = None, **params: Any) -> RegionEncoder:
        """Fit a clone of the estimator, and give each of its regions a column.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Training rows, as for :meth:`RegionPartitioner.fit`.
        y : array-like of shape (n_rows,), default=None
            The target. A frozen model or a ``Tree`` needs none.
        **params : dict
            Passed to the estimator's ``fit``, such as ``sample_weight``.

        Returns
        -------
        self : object
            The fitted transformer.
        """
        check_choice(self.names, "names", "rule", "plain")
        merge = check_flag(self.merge_duplicates, "merge_duplicates")
        super().fit(X, y, **params)
        self._merged = None
        if merge:
            first = self._catalogue.first_of_each_rule()
            self._merged = np.unique(first, return_counts=True)
        return self

    @property
    def regions_(self) -> dict[str, Any]:
        """A table with one row per output column; see the class's description."""
        table = super().regions_
        if self._merged is None:
            return table
        return self._of_columns(table) | {"n_trees": self._merged[1]}

    def _of_columns(self, table: dict[str, Any]) -> dict[str, Any]:
        """Keep the rows of a table of leaves that have a column."""
        if self._merged is None:
            return table
        kept = self._merged[0]
        return {
            name: [one[k] for k in kept] if isinstance(one, list) else one[kept]
            for name, one in table.items()
        }

    def transform(self, X: Any) -> Any:
        """Mark the region of each row in each tree.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            Rows, as the model takes them.

        Returns
        -------
        indicators : {sparse matrix, ndarray} of shape (n_rows, n_regions)
            A 1 for each rule that a row meets: one per tree, unless they are merged.
        """
        leaves = self._leaves(X)
        columns = self._catalogue.locate(leaves).ravel()
        starts = np.arange(0, leaves.size + 1, leaves.shape[1])
        matrix = sparse.csr_matrix(
            (np.ones(leaves.size), columns, starts),
            shape=(len(leaves), self._catalogue.size),
        )
        if self._merged is not None:
            matrix = matrix[:, self._merged[0]]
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
        names, catalogue = self._names_for_rules(input_features), self._catalogue
        if self.names == "plain":
            keys = zip(*self._of_columns(catalogue.keys).values(), strict=True)
            return objects([f"tree{tree}_region{region}" for tree, region in keys])
        rules = catalogue.table["rule"] if names is None else catalogue.rules(names)
        table = self._of_columns(catalogue.keys | {"rule": rules})
        several = len(catalogue.trees) > 1 and self._merged is None
        distinct: dict[str, None] = {}
        for tree, region, rule in zip(*table.values(), strict=True):
            name = f"tree{tree}: {rule}" if several else rule
            if name in distinct and self._merged is not None:
                name = f"tree{tree}: {rule}"
            distinct[f"{name} (region {region})" if name in distinct else name] = None
        return objects(list(distinct))
