"""Reader for histogram boosting, which has no public way to its trees."""

from __future__ import annotations

import copy
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)

from sklearn_treestab.tree._nodes import LEAF, Nodes, binary_preorder, make_nodes
from sklearn_treestab.tree._read._libraries._protocol import (
    Member,
    MisreadTreeError,
    Reader,
)
from sklearn_treestab.tree._read._libraries._sklearn import (
    input_names,
    with_category_splits,
)
from sklearn_treestab.tree._schema import NUMBER, Schema
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array


class HistogramBoostingReader(Reader):
    """Its members are regression trees: round by round, and class by class."""

    kind = "ensemble"

    def accepts(self, model: Any) -> bool:
        families = HistGradientBoostingClassifier, HistGradientBoostingRegressor
        return isinstance(model, families)

    def leaves(self, model: Any, X: Any) -> Array:
        # The model routes the rows itself, in a copy that has one output for each
        # tree, and whose nodes predict their own ids.
        trees, probe = _trees(model), copy.copy(model)
        probe._predictors = [list(map(_predicting_ids, trees))]
        probe.n_trees_per_iteration_ = len(trees)
        probe._baseline_prediction = np.zeros(1)
        leaves = probe._raw_predict(X).astype(np.intp)
        scores = model._raw_predict(X)
        sums = np.zeros_like(scores) + model._baseline_prediction
        for place, tree in enumerate(trees):
            sums[:, place % sums.shape[1]] += tree.nodes["value"][leaves[:, place]]
        if not np.allclose(sums, scores, rtol=1e-9, atol=0):
            raise MisreadTreeError(
                f"The trees of this {type(model).__name__} do not add up to its "
                "predictions, so they are refused. Compare predictions instead, with "
                "a measure such as 'agreement'."
            )
        return leaves

    def members(self, model: Any, X: Any) -> list[Member]:
        names, named = input_names(model)
        schema = Schema(names, (NUMBER,) * len(names), named)
        columns, encoded = np.arange(len(names)), self.categories(model, X)
        if model.is_categorical_ is not None:  # it moves those columns to the front
            columns = np.argsort(~model.is_categorical_, kind="stable")
        return [
            Member(Tree(_nodes(tree, schema, columns, encoded)), predicts_target=False)
            for tree in _trees(model)
        ]

    def categories(self, model: Any, X: Any) -> dict[int, Any]:
        if model.is_categorical_ is None:
            return {}
        encoder = model._preprocessor.named_transformers_["encoder"]
        columns = np.flatnonzero(model.is_categorical_).tolist()
        return dict(zip(columns, encoder.categories_, strict=True))

    def training_rows(self, model: Any) -> float:
        rows = int(model._predictors[0][0].nodes["count"][0])
        held_out = (model.do_early_stopping_ and model.validation_fraction) or 0
        if isinstance(held_out, Integral):
            return rows + int(held_out)
        return rows / (1 - held_out)


def _trees(model: Any) -> list[Any]:
    return list(chain.from_iterable(model._predictors))


def _predicting_ids(tree: Any) -> Any:
    tree = copy.copy(tree)
    tree.nodes = tree.nodes.copy()
    tree.nodes["value"] = np.arange(len(tree.nodes))
    return tree


def _nodes(
    tree: Any, schema: Schema, columns: Array, encoded: dict[int, Array]
) -> Nodes:
    """Read one tree. ``columns`` gives the user's position of each of its features."""
    own = tree.nodes
    left = np.where(own["is_leaf"], -1, own["left"].astype(np.intp))
    order, parent = binary_preorder(left, own["right"])
    rows, own = own["count"], own[order]
    is_split, missing_left = own["is_leaf"] == 0, own["missing_go_to_left"] != 0
    feature = np.where(is_split, columns[own["feature_idx"]], LEAF)
    threshold = np.where(is_split, own["num_threshold"], np.nan)
    # A split that met no missing values sends them to the child with more rows.
    learned = missing_left != (rows[own["left"]] > rows[own["right"]])
    nodes = make_nodes(
        parent=parent,
        feature=feature,
        threshold=threshold,
        missing=~missing_left,
        value=own["value"],
        weight=own["count"],
        ids=order,
        schema=schema,
        features_with_missing=feature[is_split & (learned | np.isinf(threshold))],
    )
    # Only leaves hold the learning rate, so a split gets the mean of its leaves.
    means = nodes.subtree_sums(~is_split * nodes.weight * nodes.value) / nodes.weight
    nodes = replace(nodes, value=np.where(is_split, means, nodes.value))
    taken = {}
    for node in np.flatnonzero(is_split & (own["is_categorical"] != 0)).tolist():
        words = tree.raw_left_cat_bitsets[own["bitset_idx"][node]]
        codes = np.arange(len(encoded[feature[node]]))
        taken[node] = 1 - (words[codes // 32] >> codes % 32 & 1)
    return with_category_splits(nodes, encoded, taken) if encoded else nodes
