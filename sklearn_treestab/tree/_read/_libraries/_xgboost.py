"""Reader for XGBoost's boosters and their scikit-learn wrappers."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise, repeat
from typing import Any

import numpy as np

from sklearn_treestab.tree._nodes import Nodes, float32_bounds, float32_range
from sklearn_treestab.tree._read._libraries._protocol import (
    Member,
    Reader,
    UnreadableTreeError,
    is_from,
    sides_of,
)
from sklearn_treestab.tree._schema import NUMBER, Column, Schema
from sklearn_treestab.tree._serialize._nested import read_nested
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    as_category,
    column_names,
    default_names,
    is_frame,
    read_column,
)
from sklearn_treestab.utils._validation import n_rows

#: Gives the categories behind a feature's codes, if they are known.
_Categories = Callable[[int], "list[Any] | None"]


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
        outer = learner["gradient_booster"]
        forest = outer.get("gbtree", outer)["model"]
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
        marker = (
            float(model.missing) if wrapped and model.missing is not None else math.nan
        )
        # Dropout rescales whole trees, and keeps their factors apart from them.
        factors = forest.get("weight_drop") or outer.get("weight_drop") or repeat(1.0)
        categories = cache(partial(_categories, forest, X))
        members = []
        for tree, factor in zip(trees, factors, strict=False):
            spec = _nested(tree, names, categories, marker)
            nodes = read_nested(spec, names, 2**31)
            nodes = replace(
                nodes,
                value=nodes.value * factor,
                schema=_schema(nodes, named, categories),
                sparse_missing=True,
                ordered_branches=False,
            )
            members.append(Member(Tree(nodes), predicts_target=False))
        return members

    def categories(self, model: Any, X: Any) -> dict[int, Any]:
        booster = model.get_booster() if hasattr(model, "get_booster") else model
        places = [
            at for at, one in enumerate(booster.feature_types or ()) if one == "c"
        ]
        if not places:
            return {}
        outer = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
        forest = outer.get("gbtree", outer)["model"]
        return {at: _categories(forest, None, at) or [] for at in places}


def new_categories(model: Any, X: Any) -> Iterator[tuple[str, list[Any], list[Any]]]:
    """List the columns with categories that XGBoost refuses: name, those, its own."""
    reader = XGBoostReader()
    if not (given := column_names(X)) or not reader.accepts(model):
        return
    names = reader.fitted_names(model, given)
    for place, known in reader.categories(model, X).items():
        if not names or (name := names[place]) not in given:
            continue
        column = read_column(X, given.index(name))
        values = column.values if isinstance(column, Factor) else ()
        if known and (new := set(values) - set(known)):
            yield name, sorted(new, key=str), known


def _nested(
    tree: dict[str, Any], names: Any, categories: _Categories, marker: float
) -> dict[str, Any]:
    """Walk down from the root, since the arrays also hold nodes that were pruned."""
    conditions = np.array(tree["split_conditions"], dtype=np.float32)
    # The split is float32(x) < condition, so a tie goes right.
    below = np.nextafter(conditions, np.float32(-np.inf)).astype(np.float64)
    bounds, resolutions = float32_bounds(below)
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
        record["id"], condition = node, float(conditions[node])
        children = tree["left_children"][node], tree["right_children"][node]
        if children[0] < 0:
            record |= {"value": condition, "weight": tree["sum_hessian"][node]}
            continue
        feature = tree["split_indices"][node]
        record |= {"feature": names[feature], "children": [{}, {}]}
        record["missing"] = missing = int(not tree["default_left"][node])
        if tree["split_type"][node]:
            right = set(listed[node])  # listed categories go right
            if marker.is_integer():
                right = right | {int(marker)} if missing else right - {int(marker)}
            known = categories(feature)
            sides = [[], sorted(right)] if known is None else sides_of(known, right)
            record |= {"branches": sides, "unseen": 0}
        else:
            record["threshold"], record["bound"] = condition, bounds[node]
            record["resolution"] = resolutions[node]
            if not math.isnan(marker):
                record["sentinel"] = marker  # it compares in float32
                record["sentinel_low"], record["sentinel_high"] = float32_range(marker)
        stack += zip(children, record["children"], strict=True)
    return spec


def _schema(nodes: Nodes, named: bool, categories: _Categories) -> Schema:
    """Describe the columns that one tree splits on."""
    columns = list(nodes.schema.columns)
    for node in nodes.splits.tolist():
        columns[feature := int(nodes.feature[node])] = NUMBER
        if node in nodes.branches:
            known = categories(feature)
            rivals = (feature,) if known is None else ()
            columns[feature] = Column("category", None, tuple(known or ()), rivals)
    return Schema(nodes.feature_names, tuple(columns), named)


def _categories(forest: dict[str, Any], X: Any, feature: int) -> list[Any] | None:
    """Return the categories behind a feature's codes; None if the rows hold codes.

    A booster that has lost them, as a slice may, takes the codes that the rows have.
    """
    encodings = forest.get("cats", {}).get("enc")
    known = encodings[feature]["values"] if encodings else []
    if not known:
        given = read_column(X, feature) if is_frame(X) else None
        if isinstance(given, Factor) and given.declared:
            return list(map(as_category, given.values))
        if "cats" not in forest and X is None:
            raise UnreadableTreeError(
                "This XGBoost model does not store the categories behind its codes. "
                "Pass its rows, as in as_trees(model, X), or fit it with XGBoost 3.1 "
                "or later."
            )
        return None
    if offsets := encodings[feature].get("offsets"):
        text = bytes(byte % 256 for byte in known)
        if not text.isascii() and _version() < (3, 4):
            raise UnreadableTreeError(
                "This release of XGBoost garbles the names of categories beyond ASCII "
                "when it stores them. leaf_ids works; for trees, fit with XGBoost 3.4 "
                "or later, or rename the categories."
            )
        known = [text[start:stop].decode() for start, stop in pairwise(offsets)]
    return known


def _version() -> tuple[int, ...]:
    from xgboost import __version__

    return tuple(map(int, __version__.split(".")[:2]))
