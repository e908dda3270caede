"""Rewrite a tree's splits in the columns and units that enter its pipeline."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_treestab.tree._nodes import LEAF, NO_ROUTE, Nodes
from sklearn_treestab.tree._pipeline._encoders import (
    ENCODERS,
    is_imputer,
    through_encoder,
    through_imputer,
)
from sklearn_treestab.tree._pipeline._monotone import forward_map, through_monotone
from sklearn_treestab.tree._pipeline._rewrite import (
    Split,
    splits_of,
    untraceable,
    with_splits,
)
from sklearn_treestab.tree._readers._protocol import UnreadableTreeError
from sklearn_treestab.tree._readers._sklearn import input_names
from sklearn_treestab.tree._unwrap import Steps, active_steps
from sklearn_treestab.utils import Array


def trace_back(nodes: Nodes, steps: Steps) -> Nodes:
    """Return the tree that routes raw rows as ``steps`` and ``nodes`` do together."""
    if not steps:
        return nodes
    splits = splits_of(nodes)
    if nodes.sparse_missing and any(_makes_sparse(step) for _, step in steps):
        for (
            split
        ) in splits:  # the model never saw a 0, only a missing value in its place
            split.sentinel = 0.0 if split.branches is None else split.sentinel
    _through_all(steps, splits)
    name, first = steps[0]
    while isinstance(first, Pipeline) and (inner := active_steps(first.steps)):
        name, first = inner[0]
    if not hasattr(first, "n_features_in_"):
        raise untraceable(name, first, "it does not say which columns it takes")
    traced = with_splits(nodes, splits, *input_names(first))
    return with_constraints(traced, nodes, lambda column: _source(column, steps))


def trail_of(nodes: Nodes, node: int, steps: Steps) -> list[tuple[str, Any]]:
    """List the transformers that make the column of one split, in their order."""
    split = splits_of(nodes)[np.searchsorted(nodes.splits, node)]
    _through_all(steps, [split])
    return split.trail[::-1]


def in_ensemble_columns(nodes: Nodes, ensemble: Any, columns: Array | None) -> Nodes:
    """Give a member's splits the columns and the names of its ensemble."""
    names, named = input_names(ensemble)
    places = np.arange(len(names)) if columns is None else columns
    moved = replace(
        nodes,
        feature=np.where(nodes.feature == LEAF, LEAF, places[nodes.feature]),
        feature_names=names,
        named=named,
        features_with_missing=frozenset(map(places.item, nodes.features_with_missing)),
    )
    return with_constraints(moved, nodes, places.item)


def with_constraints(
    nodes: Nodes, before: Nodes, source: Callable[[int], int | None] = int
) -> Nodes:
    """Name monotonic constraints by the ``source`` of each column of ``before``."""
    if not (signs := before.learner.get("monotonic_cst")):
        return nodes
    moved = {source(before.feature_names.index(name)): signs[name] for name in signs}
    named = {
        nodes.feature_names[at]: one for at, one in moved.items() if at is not None
    }
    return replace(nodes, learner={**nodes.learner, "monotonic_cst": named})


def _source(column: int, steps: Steps) -> int | None:
    """Return the input column that an output rises with, if there is one."""
    probe = Split(column, math.inf, math.inf, 0.0, math.nan, None, 0, NO_ROUTE, False)
    try:
        _through_all(steps, [probe])
    except UnreadableTreeError:
        return None
    return probe.column if probe.branches is None and not probe.is_flag else None


def _through_all(steps: Steps, splits: list[Split]) -> None:
    for name, step in reversed(steps):
        _through(name, step, splits)


def _through(name: str, step: Any, splits: list[Split]) -> None:
    """Rewrite splits on a step's outputs, in place, as splits on its inputs."""
    if not splits or isinstance(step, str):
        return
    if not isinstance(step, (FrozenEstimator, Pipeline)):
        for split in splits:
            split.trail.append((name, step))
    if isinstance(step, FrozenEstimator):
        _through(name, step.estimator, splits)
    elif isinstance(step, Pipeline):
        for inner_name, inner in reversed(active_steps(step.steps)):
            _through(f"{name}__{inner_name}", inner, splits)
    elif isinstance(step, ColumnTransformer):
        _through_parts(name, step, _column_parts(step), splits)
    elif isinstance(step, FeatureUnion):
        _through_parts(name, step, _union_parts(name, step), splits)
    elif isinstance(step, SelectorMixin):
        _renumber(splits, step.get_support(indices=True))
    elif type(step) in ENCODERS:
        through_encoder(name, step, splits)
    elif is_imputer(step):
        through_imputer(name, step, splits)
    elif (forward := forward_map(step)) is not None:
        through_monotone(name, step, forward, splits)
    elif type(step) is not FunctionTransformer or step.func is not None:
        raise untraceable(name, step)


def _makes_sparse(step: Any) -> bool:
    if isinstance(step, (Pipeline, FeatureUnion)):
        parts = step.steps if isinstance(step, Pipeline) else step.transformer_list
        return any(_makes_sparse(part) for _, part in parts)
    return bool(getattr(step, "sparse_output_", getattr(step, "sparse_output", False)))


def _renumber(splits: list[Split], columns: Any) -> None:
    for split in splits:
        split.column = int(columns[split.column])


#: A part's name, its transformer, its input columns and its output columns.
_Part = tuple[str, Any, Array, range]


def _through_parts(
    name: str, step: Any, parts: list[_Part], splits: list[Split]
) -> None:
    groups = [[split for split in splits if split.column in part[3]] for part in parts]
    for (part, transformer, inputs, outputs), group in zip(parts, groups, strict=True):
        for split in group:
            split.column -= outputs.start
        factor = (step.transformer_weights or {}).get(part)
        if factor is not None and group:
            if factor <= 0:
                raise untraceable(name, step, f"the weight of {part!r} is not positive")
            through_monotone(name, step, _times(factor), group)
        _through(f"{name}__{part}", transformer, group)
        _renumber(group, inputs)


def _times(factor: float) -> Any:
    return lambda x, _: x * factor


def _column_parts(step: ColumnTransformer) -> list[_Part]:
    names = list(input_names(step)[0])
    unused = np.ones(len(names), dtype=bool)
    parts = []
    for part, transformer, key in step.transformers_:
        # The remainder comes last. Reading its own list of columns can warn.
        is_rest = part == "remainder"
        inputs = np.flatnonzero(unused) if is_rest else _positions(key, names)
        unused[inputs] = False
        outputs = step.output_indices_[part]
        parts.append((part, transformer, inputs, range(outputs.start, outputs.stop)))
    return parts


def _positions(key: Any, names: list[str]) -> Array:
    """Resolve any of the ways in which a ColumnTransformer selects columns."""
    if isinstance(key, slice):
        if isinstance(key.start, str) or isinstance(key.stop, str):
            start = None if key.start is None else names.index(key.start)
            stop = None if key.stop is None else names.index(key.stop) + 1
            key = slice(start, stop, key.step)
        return np.arange(len(names))[key]
    keys: list[Any] = [key] if np.isscalar(key) else list(key)
    if all(isinstance(one, str) for one in keys):
        places = {column: place for place, column in enumerate(names)}
        return np.array([places[one] for one in keys], dtype=np.intp)
    return np.arange(len(names))[np.asarray(keys)]


def _union_parts(name: str, step: FeatureUnion) -> list[_Part]:
    parts: list[_Part] = []
    inputs, start = np.arange(step.n_features_in_), 0
    for part, transformer in step.transformer_list:
        if transformer == "drop":
            continue
        try:
            same = transformer == "passthrough"
            width = len(inputs if same else transformer.get_feature_names_out())
        except AttributeError:
            cause = "it does not name its outputs"
            raise untraceable(f"{name}__{part}", transformer, cause) from None
        parts.append((part, transformer, inputs, range(start, start + width)))
        start += width
    return parts
