"""Reader for LightGBM's boosters and their scikit-learn wrappers."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from sklearn_treestab.tree._readers._protocol import (
    Member,
    Reader,
    UnreadableTreeError,
    is_from,
)
from sklearn_treestab.tree._serialize._nested import read_nested
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names, default_names, plain
from sklearn_treestab.utils._validation import n_rows

#: What LightGBM writes for a threshold that only separates missing values.
_INFINITE = 1e300


class LightGBMReader(Reader):
    """Its members are regression trees: round by round, and class by class."""

    kind = "ensemble"

    def accepts(self, model: Any) -> bool:
        return is_from(model, "lightgbm", "LGBMModel", "Booster")

    def fitted_names(self, model: Any, given: list[str]) -> list[str] | None:
        fitted, named = _names(_booster(model))
        spelled = {name.replace(" ", "_"): name for name in given}
        return [spelled.get(name, name) for name in fitted] if named else None

    def check_columns(self, model: Any, X: Any) -> None:
        # LightGBM itself reads a dataframe by position, whatever its names.
        (fitted, named), given = _names(_booster(model)), column_names(X)
        if named and given and tuple(n.replace(" ", "_") for n in given) != fitted:
            raise ValueError(
                "The columns of X do not match the feature names that the LightGBM "
                "model was fitted on. Pass the same columns, in the same order."
            )

    def leaves(self, model: Any, X: Any) -> Array:
        self.check_columns(model, X)
        return _booster(model).predict(X, pred_leaf=True).reshape(n_rows(X), -1)

    def members(self, model: Any, X: Any) -> list[Member]:
        booster = _booster(model)
        dump, (names, named) = booster.dump_model(), _names(booster)
        categories = _categories(booster, dump)
        members = []
        for info in dump["tree_info"]:
            spec, features_with_missing = _nested(
                info["tree_structure"], names, categories
            )
            nodes = replace(
                read_nested(spec, names, 2**31),
                named=named,
                features_with_missing=features_with_missing,
                ordered_branches=False,
            )
            members.append(Member(Tree(nodes), predicts_target=False))
        return members

    def training_rows(self, model: Any) -> float | None:
        root = _booster(model).dump_model(1)["tree_info"][0]["tree_structure"]
        rows = root.get("internal_count") or root.get("leaf_count")
        share = model.subsample if getattr(model, "subsample_freq", 0) else 1.0
        return rows / share if rows else None


def _booster(model: Any) -> Any:
    return getattr(model, "booster_", model)


def _names(booster: Any) -> tuple[tuple[str, ...], bool]:
    names = tuple(booster.feature_name())
    if names == tuple(f"Column_{position}" for position in range(len(names))):
        return default_names(len(names)), False
    return names, True


def _categories(booster: Any, dump: dict[str, Any]) -> dict[int, list[Any]]:
    """Return the categories behind the codes of each pandas categorical column."""
    lists = dump["pandas_categorical"] or []
    # A fitted booster and one loaded from a file use different aliases.
    params = booster.params
    columns = (
        params.get("categorical_column") or params.get("categorical_feature") or []
    )
    if not lists:
        return {}
    if len(columns) != len(lists):
        raise UnreadableTreeError(
            "The LightGBM model does not record which of its columns its pandas "
            "categories belong to, because some are ordered or categorical_feature "
            "names others. leaf_ids works; for trees, make exactly the categorical "
            "features unordered 'category' columns."
        )
    return dict(zip(sorted(map(int, columns)), lists, strict=True))


def _nested(
    root: dict[str, Any], names: tuple[str, ...], categories: dict[int, list[Any]]
) -> tuple[dict[str, Any], frozenset[int]]:
    """Return a tree's nested form, and the features that had missing values."""
    spec: dict[str, Any] = {}
    features_with_missing = set()
    stack = [(root, spec)]
    while stack:
        node, record = stack.pop()
        if "leaf_const" in node:
            raise UnreadableTreeError(
                "The LightGBM model has linear leaves, and a Tree's leaf holds one "
                "value. leaf_ids works; for trees, fit with linear_tree=False."
            )
        if "split_feature" not in node:
            record["id"], record["value"] = (
                node.get("leaf_index", 0),
                node["leaf_value"],
            )
            record["weight"] = node.get("leaf_count", 0)
            continue
        feature = node["split_feature"]
        if node["missing_type"] == "NaN":
            features_with_missing.add(feature)
        record |= {"feature": names[feature], "children": [{}, {}]}
        if node["decision_type"] == "==":
            record |= _subset(node, categories.get(feature))
        else:
            record |= _numeric_split(node)
        stack += zip(
            (node["left_child"], node["right_child"]), record["children"], strict=True
        )
    return spec, frozenset(features_with_missing)


def _subset(node: dict[str, Any], known: list[Any] | None) -> dict[str, Any]:
    """Listed categories go left; all others, and missing values, go right."""
    codes = [int(code) for code in str(node["threshold"]).split("||")]
    branches: list[list[Any]] = [codes, []]
    if known is not None:
        branches = [[], []]
        for code, category in enumerate(known):
            branches[code not in codes].append(plain(category))
    return {"branches": branches, "missing": 1}


def _numeric_split(node: dict[str, Any]) -> dict[str, Any]:
    threshold = node["threshold"] if node["threshold"] < _INFINITE else math.inf
    split = {"threshold": threshold, "missing": int(not node["default_left"])}
    if node["missing_type"] == "None":  # it then reads NaN as 0
        split["missing"] = int(threshold < 0)
    elif node["missing_type"] == "Zero":
        split["sentinel"] = 0.0
    if abs(threshold) < 1e-34:  # how it sets 0 apart from its neighbours
        split["resolution"] = 1e-34
    return split
