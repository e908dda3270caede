"""Reader for LightGBM's boosters and their scikit-learn wrappers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import float32_bounds
from sklearn_treestab.tree._read._libraries._protocol import (
    Member,
    Reader,
    UnreadableTreeError,
    is_from,
    sides_of,
)
from sklearn_treestab.tree._schema import NUMBER, Column, Schema, spelled_as
from sklearn_treestab.tree._serialize._nested import read_nested
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_category, column_names, default_names
from sklearn_treestab.utils._validation import n_rows

#: What LightGBM writes for a threshold that only separates missing values.
_INFINITE = 1e300
#: It reads every number up to this size as 0.
_ZERO = float(np.float32(1e-35))
#: It rounds an array of integers to float32, which changes them from this size on.
_EXACT_INTEGERS = 2**24


class LightGBMReader(Reader):
    """Its members are regression trees: round by round, and class by class."""

    kind = "ensemble"

    def accepts(self, model: Any) -> bool:
        return is_from(model, "lightgbm", "LGBMModel", "Booster")

    def fitted_names(self, model: Any, given: list[str]) -> list[str] | None:
        fitted, named = _names(_booster(model))
        return spelled_as(fitted, given) if named else None

    def check_columns(self, model: Any, X: Any) -> None:
        # LightGBM itself reads a dataframe by position, whatever its names.
        (fitted, named), given = _names(_booster(model)), column_names(X)
        if named and given and spelled_as(fitted, given) != given:
            raise ValueError(
                "The columns of X do not match the feature names that the LightGBM "
                "model was fitted on. Pass the same columns, in the same order."
            )

    def leaves(self, model: Any, X: Any) -> Array:
        self.check_columns(model, X)
        # A wrapper converts the rows before its booster does, so it must be asked.
        return model.predict(X, pred_leaf=True).reshape(n_rows(X), -1)

    def members(self, model: Any, X: Any) -> list[Member]:
        booster = _booster(model)
        dump, (names, named) = booster.dump_model(), _names(booster)
        categories, uncoded = _categories(booster, dump, X)
        columns, members = [NUMBER] * len(names), []
        for at in _categorical(booster):
            columns[at] = Column("category")
        for at in uncoded:
            columns[at] = Column(rivals=uncoded)
        for at, known in categories.items():
            columns[at] = Column("category", None, tuple(known), uncoded)
        schema = Schema(names, tuple(columns), named)
        for info in dump["tree_info"]:
            spec, with_missing = _nested(info["tree_structure"], names, categories)
            nodes = replace(
                read_nested(spec, names, 2**31),
                schema=schema,
                features_with_missing=with_missing,
                ordered_branches=False,
            )
            members.append(Member(Tree(nodes), predicts_target=False))
        return members

    def categories(self, model: Any, X: Any) -> dict[int, Sequence[Any]]:
        booster = _booster(model)
        return dict(_categories(booster, booster.dump_model(1), X)[0])

    def training_rows(self, model: Any) -> float | None:
        booster = _booster(model)
        root = booster.dump_model(1)["tree_info"][0]["tree_structure"]
        rows = root.get("internal_count") or root.get("leaf_count")
        options, share = _options(booster), 1.0
        if options.get("data_sample_strategy") == "goss":
            if float(options["learning_rate"]) > 1:  # it samples from round 1 / rate on
                share = float(options["top_rate"]) + float(options["other_rate"])
        elif int(options.get("bagging_freq", 0)):
            by_class = (options[f"{side}_bagging_fraction"] for side in ("pos", "neg"))
            if min(map(float, by_class)) < 1:
                return None
            share = float(options["bagging_fraction"])
        return rows / share if rows else None


def _options(booster: Any) -> dict[str, str]:
    """Return the options as the library resolved them, under their main names."""
    text = booster.model_to_string(1).rpartition("\nparameters:\n")[2]
    return dict(re.findall(r"^\[(\w+): (.*)\]$", text, flags=re.MULTILINE))


def _booster(model: Any) -> Any:
    return getattr(model, "booster_", model)


def _names(booster: Any) -> tuple[tuple[str, ...], bool]:
    names = tuple(booster.feature_name())
    if names == tuple(f"Column_{position}" for position in range(len(names))):
        return default_names(len(names)), False
    return names, True


def _categorical(booster: Any) -> list[int]:
    """List the columns that were split by sets of codes."""
    listed = _options(booster).get("categorical_feature", "")
    return sorted(map(int, re.findall(r"\d+", listed)))


def _categories(
    booster: Any, dump: dict[str, Any], X: Any
) -> tuple[dict[int, list[Any]], tuple[int, ...]]:
    """Return the categories behind the codes of each pandas categorical column.

    LightGBM stores them in a list, without their columns. Rows show those. Without
    rows they are taken to be its categorical features, and the second result lists the
    other columns that could have held such codes.
    """
    lists = [list(map(as_category, one)) for one in dump["pandas_categorical"] or []]
    if not lists:
        return {}, ()
    if X is not None:
        types = X.dtypes if hasattr(X, "iloc") else ()
        columns = [at for at, kind in enumerate(types) if kind.name == "category"]
        if len(columns) in (0, len(lists)):
            return dict(zip(columns, lists, strict=False)), ()
    columns = _categorical(booster)
    spans = [dump["feature_infos"].get(name) for name in dump["feature_names"]]
    codes = range(max(map(len, lists)))
    uncoded = tuple(
        at
        for at, span in enumerate(spans)
        if at not in columns
        and (not span or (span["min_value"] in codes and span["max_value"] in codes))
    )
    tops, n_splits = (
        [one and one["max_value"] for one in spans],
        booster.feature_importance(),
    )

    def is_in_doubt(at: int, count: int) -> bool:
        """Say whether another column fits a list of categories at least as well."""
        return (tops[at] or 0) >= count or any(
            tops[other] is not None
            and (tops[at] or 0) <= tops[other] < count
            and n_splits[at] + n_splits[other]
            for other in uncoded
        )

    if len(columns) != len(lists) or any(map(is_in_doubt, columns, map(len, lists))):
        raise UnreadableTreeError(
            "The LightGBM model does not record which of its columns its pandas "
            "categories belong to: some may be ordered, or categorical_feature may "
            "name others. Pass its rows, as in as_trees(model, X). Region and "
            "prediction measures and leaf_ids work without them."
        )
    return dict(zip(columns, lists, strict=True)), uncoded


def _nested(
    root: dict[str, Any], names: tuple[str, ...], categories: dict[int, list[Any]]
) -> tuple[dict[str, Any], frozenset[int]]:
    """Return a tree's nested form, and its features with missing values."""
    spec: dict[str, Any] = {}
    with_missing, stack = set(), [(root, spec)]
    while stack:
        node, record = stack.pop()
        if "leaf_const" in node:
            raise UnreadableTreeError(
                "The LightGBM model has linear leaves, and a Tree's leaf holds one "
                "value. leaf_ids works; for trees, fit with linear_tree=False."
            )
        if "split_feature" not in node:
            record["id"] = node.get("leaf_index", 0)
            record["value"] = node["leaf_value"]
            record["weight"] = node.get("leaf_count", 0)
            continue
        feature = node["split_feature"]
        if node["missing_type"] in ("NaN", "Zero"):
            with_missing.add(feature)
        read = _subset if node["decision_type"] == "==" else _threshold
        record |= read(node, categories.get(feature))
        record |= {"feature": names[feature], "children": [{}, {}]}
        children = node["right_child"], node["left_child"]
        stack += zip(children, record["children"][::-1], strict=True)
    return spec, frozenset(with_missing)


def _subset(node: dict[str, Any], known: list[Any] | None) -> dict[str, Any]:
    """Listed categories go left; all others, and missing values, go right."""
    codes = [int(code) for code in str(node["threshold"]).split("||")]
    branches = [codes, []] if known is None else sides_of(known, set(codes))[::-1]
    return {"branches": branches, "missing": 1}


def _threshold(node: dict[str, Any], known: list[Any] | None) -> dict[str, Any]:
    threshold = node["threshold"] if node["threshold"] < _INFINITE else math.inf
    missing = int(not node["default_left"])
    zero_is_missing = node["missing_type"] == "Zero"
    if node["missing_type"] == "None":  # it then reads NaN as 0
        missing = int(threshold < 0)
    if known is not None:  # ordered categories, whose codes it takes for numbers
        right = {code for code in range(len(known)) if code > threshold}
        if zero_is_missing:
            right = right | {0} if missing else right - {0}
        return {"branches": sides_of(known, right), "missing": missing}
    split = {"threshold": threshold, "missing": missing}
    if zero_is_missing:
        split |= {"sentinel": 0.0, "sentinel_low": -_ZERO, "sentinel_high": _ZERO}
    if abs(threshold) < 1e-34:  # how it sets 0 apart from its neighbours
        split["resolution"] = 1e-34
    if threshold == -_ZERO:
        split["routes"] = {"float64": {"bound": math.nextafter(threshold, -math.inf)}}
    elif _EXACT_INTEGERS <= abs(threshold) < math.inf:
        rounded = float(float32_bounds(np.array([threshold]))[0][0])
        split["routes"] = {"float64": {}, "integer": {"bound": rounded}}
    return split
