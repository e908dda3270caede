"""Reader for XGBoost's boosters and their scikit-learn wrappers."""

from __future__ import annotations

import json
import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import float32_bounds
from sklearn_treestab.tree._readers._protocol import (
    Member,
    Reader,
    UnreadableTreeError,
    is_from,
)
from sklearn_treestab.tree._serialize._nested import read_nested
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import default_names
from sklearn_treestab.utils._validation import n_rows


class XGBoostReader(Reader):
    """Its members are regression trees, whose weights are sums of Hessians."""

    kind = "ensemble"

    def accepts(self, model: Any) -> bool:
        linear = getattr(model, "booster", None) == "gblinear"
        return is_from(model, "xgboost", "XGBModel", "Booster") and not linear

    def fitted_names(self, model: Any, given: list[str]) -> list[str] | None:
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        return booster.feature_names

    def leaves(self, model: Any, X: Any) -> Array:
        if hasattr(model, "get_booster"):
            leaves = model.apply(X)
        else:
            from xgboost import DMatrix

            rows = DMatrix(
                X, feature_types=model.feature_types, enable_categorical=True
            )
            leaves = model.predict(rows, pred_leaf=True)
        return leaves.reshape(n_rows(X), -1)

    def members(self, model: Any, X: Any) -> list[Member]:
        wrapped = hasattr(model, "get_booster")
        booster = model.get_booster() if wrapped else model
        learner = json.loads(booster.save_raw("json"))["learner"]
        forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])[
            "model"
        ]
        trees = forest.get("trees", [])
        if not trees or int(trees[0]["tree_param"]["size_leaf_vector"]) > 1:
            raise UnreadableTreeError(
                "The XGBoost model has no trees with one value per leaf. Fit it with "
                "booster='gbtree' and multi_strategy='one_output_per_tree'."
            )
        if wrapped and hasattr(model, "best_iteration"):  # its predictions stop there
            trees = trees[: forest["iteration_indptr"][model.best_iteration + 1]]
        named = bool(booster.feature_names)
        names = (
            booster.feature_names if named else default_names(booster.num_features())
        )
        marker = model.missing if wrapped and model.missing is not None else math.nan
        members = []
        for tree in trees:
            nodes = read_nested(_nested(tree, names, forest, marker), names, 2**31)
            nodes = replace(
                nodes, named=named, sparse_missing=True, ordered_branches=False
            )
            members.append(Member(Tree(nodes), predicts_target=False))
        return members


def _nested(
    tree: dict[str, Any], names: Any, forest: dict[str, Any], marker: float
) -> dict[str, Any]:
    """Walk down from the root, since the arrays also hold nodes that were pruned."""
    thresholds = np.array(tree["split_conditions"], dtype=np.float32)
    # The split is float32(x) < threshold, so a tie goes right.
    below = np.nextafter(thresholds, np.float32(-np.inf)).astype(np.float64)
    bounds, spacings = float32_bounds(below)
    listed = {
        node: tree["categories"][start : start + size]
        for node, start, size in zip(
            *(tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes")),
            strict=True,
        )
    }
    spec: dict[str, Any] = {}
    stack = [(0, spec)]
    while stack:
        node, record = stack.pop()
        record["id"] = node
        children = tree["left_children"][node], tree["right_children"][node]
        if children[0] < 0:
            record |= {
                "value": float(thresholds[node]),
                "weight": tree["sum_hessian"][node],
            }
            continue
        feature = tree["split_indices"][node]
        record |= {"feature": names[feature], "children": [{}, {}]}
        record["missing"] = int(not tree["default_left"][node])
        if tree["split_type"][node]:
            record |= {
                "branches": _branches(listed[node], forest, feature),
                "unseen": 0,
            }
        else:
            record["threshold"], record["bound"] = float(thresholds[node]), bounds[node]
            record["resolution"] = spacings[node]
            if not math.isnan(marker):
                record["sentinel"] = marker
        stack += zip(children, record["children"], strict=True)
    return spec


def _branches(
    codes: list[int], forest: dict[str, Any], feature: int
) -> list[list[Any]]:
    """Listed categories go right."""
    if "cats" not in forest:
        raise UnreadableTreeError(
            "This XGBoost model does not store the categories behind its codes. "
            "leaf_ids works; for trees, fit it with XGBoost 3.1 or later."
        )
    encodings = forest["cats"]["enc"]
    known = encodings[feature]["values"] if encodings else []
    if not known:  # the user passed the codes themselves
        return [[], codes]
    if offsets := encodings[feature].get("offsets"):
        text = bytes(byte % 256 for byte in known)
        if not text.isascii() and _version() < (3, 4):
            raise UnreadableTreeError(
                "This release of XGBoost garbles the names of categories beyond ASCII "
                "when it stores them. leaf_ids works; for trees, fit with XGBoost 3.4 "
                "or later, or rename the categories."
            )
        known = [text[start:stop].decode() for start, stop in pairwise(offsets)]
    right = set(codes)
    return [
        [category for code, category in enumerate(known) if (code in right) == side]
        for side in (False, True)
    ]


def _version() -> tuple[int, ...]:
    from xgboost import __version__

    return tuple(map(int, __version__.split(".")[:2]))
