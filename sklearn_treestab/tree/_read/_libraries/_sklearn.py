"""Readers for scikit-learn's trees, ensembles and clusterers."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, is_classifier, is_clusterer
from sklearn.calibration import CalibratedClassifierCV
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.validation import validate_data

from sklearn_treestab.tree._nodes import (
    LEAF,
    Nodes,
    binary_preorder,
    float32_bounds,
    make_nodes,
)
from sklearn_treestab.tree._read._libraries._protocol import (
    LearnerReader,
    Member,
    Reader,
    UnreadableTreeError,
)
from sklearn_treestab.tree._recipe import Recipe
from sklearn_treestab.tree._routes import PLAIN, Routes
from sklearn_treestab.tree._schema import NUMBER, Column, Schema
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_category,
    default_names,
    is_missing,
    plain,
)

#: The parameters of a tree that say which trees it could have grown.
_SETTINGS = (
    *("criterion", "splitter", "max_depth", "max_leaf_nodes", "max_features"),
    *("min_samples_leaf", "min_samples_split", "min_weight_fraction_leaf"),
    *("min_impurity_decrease", "ccp_alpha", "random_state"),
)
#: The criteria under which a node's value is its mean, and its impurity its variance.
_SQUARED_ERROR = ("squared_error", "friedman_mse")


def input_names(model: Any) -> tuple[tuple[str, ...], bool]:
    """Return the names of a fitted model's columns, and whether the user gave them."""
    names = getattr(model, "feature_names_in_", None)
    if names is None:
        return default_names(model.n_features_in_), False
    return tuple(map(str, names)), True


class DecisionTreeReader(Reader):
    """Decision trees and extra trees."""

    def accepts(self, model: Any) -> bool:
        return isinstance(model, (DecisionTreeClassifier, DecisionTreeRegressor))

    def leaves(self, model: Any, X: Any) -> Array:
        return model.apply(X)

    def nodes(self, model: Any) -> Nodes:
        if model.n_outputs_ > 1:
            raise UnreadableTreeError(
                f"model predicts {model.n_outputs_} outputs, and a Tree holds one. "
                "Fit one tree per output, or use leaf_ids and the region measures."
            )
        nodes = self.first_output(model)
        outputs = model.tree_.value[nodes.ids, 0]
        return replace(
            nodes,
            probabilities=None if nodes.classes is None else outputs,
            recipe=Recipe(_settings(model, nodes.feature_names)),
            **_counts(model, nodes, outputs),
        )

    def first_output(self, model: Any) -> Nodes:
        """Read the splits, with the predictions of the first output."""
        tree = model.tree_
        order, parent = binary_preorder(tree.children_left, tree.children_right)
        is_split = tree.children_left[order] >= 0
        feature = np.where(is_split, tree.feature[order], LEAF)
        names, named = input_names(model)
        threshold = np.where(is_split, tree.threshold[order], np.nan)
        bound, resolution = float32_bounds(threshold)
        missing_left = tree.missing_go_to_left[order].astype(bool)
        # A split that met no missing values sends them to the child with more rows.
        rows = tree.n_node_samples
        left_is_larger = rows[tree.children_left] > rows[tree.children_right]
        learned = (missing_left != left_is_larger[order]) | np.isinf(threshold)
        value, classes = tree.value[order, 0], None
        if is_classifier(model):
            classes = model.classes_ if model.n_outputs_ == 1 else model.classes_[0]
        nodes = make_nodes(
            parent=parent,
            feature=feature,
            threshold=threshold,
            bound=bound,
            resolution=resolution,
            missing=~missing_left,
            value=value[:, 0] if classes is None else value.argmax(axis=1),
            weight=tree.weighted_n_node_samples[order],
            ids=order,
            schema=Schema(names, (NUMBER,) * len(names), named),
            classes=classes,
            features_with_missing=feature[is_split & learned],
        )
        return _with_categories(nodes, model) if _native_categories(model) else nodes

    def leaf_list(self, model: Any) -> Array:
        left = model.tree_.children_left
        order, _ = binary_preorder(left, model.tree_.children_right)
        return order[left[order] < 0]

    def predictions_at(self, model: Any, leaves: Array) -> Array:
        value = model.tree_.value
        if not is_classifier(model):
            outputs = value[leaves, :, 0]
            return outputs[:, 0] if model.n_outputs_ == 1 else outputs
        winners = value.argmax(axis=2)[leaves]
        if model.n_outputs_ == 1:
            return model.classes_[winners[:, 0]]
        return np.column_stack(
            [labels[winners[:, k]] for k, labels in enumerate(model.classes_)]
        )

    def probabilities_at(self, model: Any, leaves: Array) -> Array:
        return model.tree_.value[leaves, 0]

    def training_rows(self, model: Any) -> float:
        return model.tree_.n_node_samples[0]


def _settings(model: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """Return a tree's parameters as plain values."""
    stock = (
        one for one in type(model).__mro__ if one.__module__.startswith("sklearn.")
    )
    settings: dict[str, Any] = {"name": next(stock).__name__}
    if encoded := _native_categories(model):
        settings["categorical_features"] = [names[feature] for feature in encoded]
        settings["splits_by_sets"] = True
    for key in _SETTINGS:
        value = plain(getattr(model, key))
        if value is None or isinstance(value, (str, int, float)):
            settings[key] = value
    if model.monotonic_cst is not None:
        signs = zip(names, model.monotonic_cst, strict=True)
        settings["monotonic_cst"] = {name: int(sign) for name, sign in signs if sign}
    weights = getattr(model, "class_weight", None)
    if isinstance(weights, dict):
        weights = [float(weights.get(label, 1.0)) for label in model.classes_]
    if weights is not None:
        settings["class_weight"] = weights
    return settings


def _counts(model: Any, nodes: Nodes, outputs: Array) -> dict[str, Any]:
    """Return what a tree truly holds of its rows.

    Weights leave no record of their spread or of whether they were a class's, and
    constraints clip the outputs, so such a tree holds only the number of its rows.
    """
    rows = model.tree_.n_node_samples[nodes.ids].astype(np.float64)
    has_moments = is_classifier(model) or model.criterion in _SQUARED_ERROR
    if (
        not has_moments
        or getattr(model, "class_weight", None) is not None
        or model.monotonic_cst is not None
        or not np.array_equal(rows, nodes.weight)
    ):
        return {"n_rows": rows}
    counts = {"n_rows": rows, "n_effective": rows, "observed": outputs}
    if nodes.classes is None:
        counts["variance"] = np.maximum(model.tree_.impurity[nodes.ids], 0.0)
    return counts


def known_categories(categories: Array) -> tuple[Any, ...]:
    """Return an encoder's categories of one column, as a tree stores them."""
    return tuple(as_category(one) for one in categories if not is_missing(one))


def _native_categories(model: Any) -> dict[int, Array]:
    """Return the categories behind the codes of each column that is split by them."""
    if getattr(model, "is_categorical_", None) is None:
        return {}
    features = np.flatnonzero(model.is_categorical_).tolist()
    return dict(zip(features, model._categorical_encoder.categories_, strict=True))


def _with_categories(nodes: Nodes, model: Any) -> Nodes:
    """Read native categorical splits, by asking each where it sends every code."""
    encoded, taken = _native_categories(model), {}
    kind, (_, n_classes, n_outputs, n_categories), state = model.tree_.__reduce__()
    for node in np.flatnonzero(np.isin(nodes.feature, list(encoded))).tolist():
        known = encoded[feature := nodes.feature[node]]
        three = state["nodes"][[nodes.ids[node], *nodes.ids[nodes.leaves[:2]]]]
        three[0]["left_child"], three[0]["right_child"], three[0]["feature"] = 1, 2, 0
        stump = kind(1, n_classes, n_outputs, n_categories[[feature]])
        parts = {"node_count": 3, "nodes": three, "values": state["values"][:3]}
        stump.__setstate__(state | parts)
        taken[node] = stump.apply(np.arange(len(known), dtype=np.float32)[:, None]) - 1
    return with_category_splits(nodes, encoded, taken)


def with_category_splits(
    nodes: Nodes, encoded: dict[int, Array], sides: dict[int, Array]
) -> Nodes:
    """Make splits on categories. Unseen ones go where NaN does.

    ``encoded`` holds an encoder's categories by feature, and ``sides`` the branch of
    each of them by node.
    """
    columns = list(nodes.schema.columns)
    for feature, known in encoded.items():
        columns[feature] = Column("category", categories=known_categories(known))
    branches, entries, routes = {}, {}, {}
    for node, taken in sides.items():
        known, missing = encoded[nodes.feature[node]], nodes.missing[node]
        branches[node] = tuple(known_categories(known[taken == b]) for b in (0, 1))
        entries[node] = {"threshold": np.nan, "bound": np.nan, "resolution": 0.0}
        entries[node]["unseen"] = missing
        for none in taken[[one is None for one in known]].tolist():  # it has a code
            entries[node]["missing"] = none
            route = nodes.route_at(node)._replace(bound=np.nan, missing=none, none=none)
            routes[node] = Routes({PLAIN: route})
    blank = {at for at, known in encoded.items() if any(map(is_missing, known))}
    return replace(
        nodes.with_entries(entries),
        schema=replace(nodes.schema, columns=tuple(columns)),
        branches=branches,
        routes=routes,
        ordered_branches=not branches,
        features_with_missing=nodes.features_with_missing - encoded.keys() | blank,
    )


class _EnsembleReader(Reader):
    kind = "ensemble"
    families: tuple[type, ...]

    def accepts(self, model: Any) -> bool:
        return isinstance(model, self.families)

    def member_rows(self, model: Any, X: Any) -> Any:
        return validate_data(
            model,
            X,
            reset=False,
            dtype=None,
            accept_sparse=["csr", "csc"],
            ensure_all_finite=False,
        )


class ForestReader(_EnsembleReader):
    """Random forests and extra trees, whose members know classes as integers."""

    families = (
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
        ensemble.RandomTreesEmbedding,
    )

    def leaves(self, model: Any, X: Any) -> Array:
        return model.apply(X)

    def members(self, model: Any, X: Any) -> list[Member]:
        classes = getattr(model, "classes_", None)
        trees = model.estimators_
        if _native_categories(model):  # only the forest has the encoder
            trees = list(map(copy.copy, trees))
            for tree in trees:
                tree._categorical_encoder = model._categorical_encoder
        return [Member(tree, classes=classes) for tree in trees]

    def training_rows(self, model: Any) -> float:
        if not model.bootstrap:
            return model.estimators_[0].tree_.n_node_samples[0]
        return _rows_drawn_from(model)


class BaggingReader(_EnsembleReader):
    """Bagging, whose members also see their own choice of columns."""

    families = (ensemble.BaggingClassifier, ensemble.BaggingRegressor)

    def members(self, model: Any, X: Any) -> list[Member]:
        classes = getattr(model, "classes_", None)
        pairs = zip(model.estimators_, model.estimators_features_, strict=True)
        return [Member(member, columns, classes) for member, columns in pairs]

    def training_rows(self, model: Any) -> float:
        return _rows_drawn_from(model)


def _rows_drawn_from(model: Any) -> int:
    """Count rows by the last that any member drew, which misses very few."""
    return 1 + max(int(rows.max()) for rows in model.estimators_samples_)


class AdaBoostReader(_EnsembleReader):
    """AdaBoost, which may hold fewer members than ``n_estimators``."""

    families = (ensemble.AdaBoostClassifier, ensemble.AdaBoostRegressor)

    def members(self, model: Any, X: Any) -> list[Member]:
        return [Member(member) for member in model.estimators_]


class GradientBoostingReader(_EnsembleReader):
    """Gradient boosting: one regression tree per stage and class, stage by stage."""

    families = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)

    def members(self, model: Any, X: Any) -> list[Member]:
        trees = model.estimators_.ravel()
        return [Member(tree, predicts_target=False) for tree in trees]

    def training_rows(self, model: Any) -> float:
        rows = model.estimators_[0, 0].tree_.n_node_samples[0] / model.subsample
        held_out = model.validation_fraction if model.n_iter_no_change else 0.0
        return rows / (1 - held_out)


class CalibratedReader(Reader):
    """A calibrated classifier that averages one model for each of its folds."""

    kind = "ensemble"
    fits_on_all_rows = False

    def accepts(self, model: Any) -> bool:
        if not isinstance(model, CalibratedClassifierCV):
            return False
        inner = model.estimator
        while hasattr(inner, "steps"):
            inner = inner.steps[-1][1]
        return DecisionTreeReader().accepts(inner) or LearnerReader().accepts(inner)

    def members(self, model: Any, X: Any) -> list[Member]:
        members = []
        for pair in model.calibrated_classifiers_:
            alone = copy.copy(model)
            alone.calibrated_classifiers_ = [pair]
            members.append(Member(alone))
        return members

    def member_rows(self, model: Any, X: Any) -> Any:
        return X


class ClustererReader(Reader):
    """Those that can place new rows, as k-means can and DBSCAN cannot."""

    kind = "clusterer"

    def accepts(self, model: Any) -> bool:
        if not isinstance(model, BaseEstimator) or not hasattr(model, "predict"):
            return False
        mixtures = GaussianMixture, BayesianGaussianMixture
        return is_clusterer(model) or isinstance(model, mixtures)

    def leaves(self, model: Any, X: Any) -> Array:
        return model.predict(X)
