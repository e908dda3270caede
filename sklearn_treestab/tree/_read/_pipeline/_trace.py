"""Rewrite a tree's splits in the columns and units that enter its pipeline."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from sklearn_treestab.tree._nodes import LEAF, Nodes
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._libraries._sklearn import input_names
from sklearn_treestab.tree._read._pipeline._encoders import (
    ENCODERS,
    is_imputer,
    keeps_types,
    through_encoder,
    through_imputer,
)
from sklearn_treestab.tree._read._pipeline._monotone import (
    carry_back,
    is_monotone,
    makes_floats,
    takes_sparse,
    through_monotone,
)
from sklearn_treestab.tree._read._pipeline._rewrite import (
    Split,
    split_at,
    untraceable,
    with_splits,
)
from sklearn_treestab.tree._read._wrappers import Steps, active_steps
from sklearn_treestab.tree._routes import OTHER_FORMS, PLAIN, WIDENED, Form, Routes
from sklearn_treestab.tree._schema import IGNORED, Schema
from sklearn_treestab.utils import Array


class _NeedsDenseRows(Exception):
    """A step refuses a sparse matrix, so that form of rows never reaches the tree."""


def trace_back(
    nodes: Nodes, steps: Steps, forms: tuple[Form, ...] = OTHER_FORMS
) -> Nodes:
    """Return the tree that routes raw rows as ``steps`` and ``nodes`` do together.

    It is right for dense float64 rows, and for the other ``forms``.
    """
    splits = _traced(nodes, nodes.splits.tolist(), steps, PLAIN)
    numeric = nodes.splits[[s.branches is None or s.is_flag for s in splits]].tolist()
    widening = nodes.splits[[s.widens and s.branches is None for s in splits]].tolist()
    variants: dict[Form, dict[int, Split | str]] = {}
    sparse_missing = nodes.sparse_missing
    for form in forms:
        if form.dtype == "integer" and not nodes.routes:
            continue  # only a booster's own routes tell integers from floats
        if form == WIDENED and not widening:
            continue
        places = widening if form == WIDENED else numeric
        try:
            sparse_missing &= _form_after(steps, form).is_sparse or not form.is_sparse
            again = _traced(nodes, places, steps, form)
            variants[form] = dict(zip(places, again, strict=True))
        except UnreadableTreeError as error:
            variants[form] = dict.fromkeys(places, str(error))
        except _NeedsDenseRows:
            continue
    schema = Schema.of(*_input_names(steps)) if steps else nodes.schema
    traced = with_splits(nodes, splits, variants, schema)
    return replace(traced, sparse_missing=sparse_missing)


def _traced(
    nodes: Nodes, positions: list[int], steps: Steps, form: Form
) -> list[Split]:
    """Carry some splits back to the input, for rows of one form."""
    last = _form_after(steps, form)
    splits = [split_at(nodes, node, last) for node in positions]
    _through_all(steps, splits, form)
    for split in splits:
        if len(split.marks) > 1:
            telling = split.telling_marks() or split.marks[:1]
            split.marks = list({(m.value, m.branch): m for m in telling}.values())
        if len(split.marks) > 1:
            name, step = split.trail[-1] if split.trail else ("model", nodes)
            raise untraceable(name, step, "two numbers stand for a missing value")
    return splits


def _input_names(steps: Steps) -> tuple[tuple[str, ...], bool]:
    name, first = steps[0]
    while isinstance(first, Pipeline) and (inner := active_steps(first.steps)):
        name, first = inner[0]
    if not hasattr(first, "n_features_in_"):
        raise untraceable(name, first, "it does not say which columns it takes")
    return input_names(first)


def trail_of(nodes: Nodes, node: int, steps: Steps) -> list[tuple[str, Any]]:
    """List the transformers that make the column of one split, in their order."""
    return _traced(nodes, [node], steps, PLAIN)[0].trail[::-1]


def fill_behind(steps: Steps, outputs: list[int]) -> float | None:
    """Return the number, in input units, that stands for missing ones in ``outputs``.

    These come from one input column. It is NaN if no imputer fills them with a
    constant, and None if no one number says what the steps do.
    """
    probes = [Split(column=output, seeks_fill=True) for output in outputs]
    try:
        _through_all(steps, probes, PLAIN)
    except UnreadableTreeError:
        return None
    imputers = [s for one in probes for _, s in one.trail if is_imputer(s)]
    fills = {one.bound if math.isfinite(one.bound) else math.nan for one in probes}
    if len(fills) > 1 or len({str(one.missing_values) for one in imputers}) > 1:
        return None
    return next(iter(fills), math.nan)


def in_ensemble_columns(nodes: Nodes, ensemble: Any, columns: Array | None) -> Nodes:
    """Give a member's splits the columns and the names of its ensemble."""
    names, named = input_names(ensemble)
    if columns is None:
        return nodes.renamed(names, named)
    known = dict(zip(columns.tolist(), nodes.schema.columns, strict=True))
    kinds = tuple(known.get(place, IGNORED) for place in range(len(names)))
    return replace(
        nodes.renamed([names[place] for place in columns]),
        schema=Schema(names, kinds, named),
        feature=np.where(nodes.feature == LEAF, LEAF, columns[nodes.feature]),
        features_with_missing=frozenset(map(columns.item, nodes.features_with_missing)),
        routes={at: _in_one_array(own) for at, own in nodes.routes.items()},
    )


def _in_one_array(routes: Routes) -> Routes:
    """Let all columns decide the form: bagging hands its members parts of one array."""
    table = {form: one for form, one in routes.table.items() if form != WIDENED}
    return Routes(table, keeps_type=True, knows_times=routes.knows_times)


def _through_all(steps: Steps, splits: list[Split], form: Form) -> None:
    """Rewrite splits on the last step's outputs, in place, as splits on the input."""
    forms = [form]
    for step in steps[:-1]:
        forms.append(_form_after((step,), forms[-1]))
    for (name, step), given in reversed(list(zip(steps, forms, strict=False))):
        _through(name, step, splits, given)


def _through(name: str, step: Any, splits: list[Split], form: Form) -> None:
    """Rewrite splits on a step's outputs as splits on its input, which has ``form``."""
    if not splits or does_nothing(step):
        return
    if not isinstance(step, (FrozenEstimator, Pipeline)):
        for split in splits:
            split.trail.append((name, step))
    if isinstance(step, FrozenEstimator):
        _through(name, step.estimator, splits, form)
    elif isinstance(step, Pipeline):
        inner = tuple((f"{name}__{key}", one) for key, one in active_steps(step.steps))
        _through_all(inner, splits, form)
    elif isinstance(step, (ColumnTransformer, FeatureUnion)):
        _through_parts(name, step, parts_of(name, step), splits, form)
    elif isinstance(step, SelectorMixin):
        _renumber(splits, step.get_support(indices=True))
        for split in splits:
            split.enters(step.n_features_in_, keeps_type=True)
    elif type(step) in ENCODERS:
        through_encoder(name, step, splits)
    elif is_imputer(step):
        through_imputer(name, step, splits, form)
    elif is_monotone(step):
        through_monotone(name, step, splits, form)
    else:
        raise untraceable(name, step)


def does_nothing(step: Any) -> bool:
    is_function = type(step) is FunctionTransformer
    return isinstance(step, str) or (is_function and step.func is None)


def _form_after(steps: Steps, form: Form) -> Form:
    """Return the form in which rows leave the steps."""
    for _, step in steps:
        if isinstance(step, FrozenEstimator):
            form = _form_after((("", step.estimator),), form)
        elif isinstance(step, Pipeline):
            form = _form_after(active_steps(step.steps), form)
        elif isinstance(step, (ColumnTransformer, FeatureUnion)):
            form = _form_of_stack(step, form)
        elif isinstance(step, SelectorMixin):
            form = form.pooled()
        elif not does_nothing(step):
            form = _form_of_output(step, form)
    return form


def _form_of_stack(step: Any, form: Form) -> Form:
    if isinstance(step, ColumnTransformer):
        spans = step.output_indices_
        parts = [
            one
            for key, one, _ in step.transformers_
            if spans[key].stop > spans[key].start
        ]
    else:
        parts = [one for _, one in step.transformer_list if one != "drop"]
    forms = [_form_after((("", part),), form).pooled() for part in parts]
    # An indicator's booleans take the type of their neighbours.
    pairs = zip(parts, forms, strict=True)
    dtypes = {
        one.dtype for part, one in pairs if not isinstance(part, MissingIndicator)
    }
    is_sparse = getattr(step, "sparse_output_", any(one.is_sparse for one in forms))
    return Form(dtypes.pop() if len(dtypes) == 1 else "float64", bool(is_sparse))


def _form_of_output(step: Any, form: Form) -> Form:
    stays_sparse = isinstance(step, (SimpleImputer, MissingIndicator)) or (
        is_monotone(step) and takes_sparse(step)
    )
    if form.is_sparse and not stays_sparse:
        raise _NeedsDenseRows
    if isinstance(step, MissingIndicator):
        return Form("float64", form.is_sparse if step.sparse == "auto" else step.sparse)
    if type(step) in ENCODERS:
        is_single = getattr(step, "dtype", float) == np.float32
        is_sparse = getattr(step, "sparse_output", False)
        return Form("float32" if is_single else "float64", is_sparse)
    if form.dtype == "integer" and not keeps_types(step):
        return form._replace(dtype="float64")
    return form if type(step) is FunctionTransformer else form.pooled()


def _renumber(splits: list[Split], columns: Any) -> None:
    for split in splits:
        split.column = int(columns[split.column])


#: A part's name, its transformer, its input columns and its output columns.
_Part = tuple[str, Any, Array, range]


def _through_parts(
    name: str, step: Any, parts: list[_Part], splits: list[Split], form: Form
) -> None:
    groups = [[split for split in splits if split.column in part[3]] for part in parts]
    makes_sparse = _form_of_stack(step, form).is_sparse
    # An encoder's output has its own type, whatever that of its input.
    stacked = np.concatenate(
        [inputs for _, one, inputs, outputs in parts if outputs and _passes_type(one)]
        or [np.arange(step.n_features_in_)]
    )
    # A selector keeps a polars frame's float32, which a scaler beside it then widens.
    has_scaler = any(makes_floats(one) for _, one, _, outputs in parts if outputs)
    for (part, transformer, inputs, outputs), group in zip(parts, groups, strict=True):
        if not group:
            continue
        made = _form_after(((part, transformer),), form)
        pools = [None if split.pool is None else stacked for split in group]
        for split, pool in zip(group, pools, strict=True):
            split.column, split.pool = split.column - outputs.start, None
            if makes_sparse and not made.is_sparse:
                split.leave_out_zeros()
            if part in (step.transformer_weights or {}):
                split.pool, split.is_apart = pool, False
                split.enters(len(inputs), keeps_type=False, apart=True)
        factor = (step.transformer_weights or {}).get(part)
        if factor is not None:
            if factor <= 0:
                raise untraceable(name, step, f"the weight of {part!r} is not positive")
            carry_back(name, step, _times(factor), group, made)
        _through(f"{name}__{part}", transformer, group, form)
        _renumber(group, inputs)
        for split, pool in zip(group, pools, strict=True):
            split.pool = pool if split.pool is None else inputs[split.pool]
            if has_scaler and isinstance(transformer, SelectorMixin):
                split.pool, split.keeps_type = stacked, False


def _passes_type(step: Any) -> bool:
    steps = (("", step),)
    return _form_after(steps, PLAIN) != _form_after(steps, Form("float32"))


def _times(factor: float) -> Any:
    return lambda x, _: x * factor


def parts_of(name: str, step: ColumnTransformer | FeatureUnion) -> list[_Part]:
    """List the transformers that a fitted step sets side by side."""
    if isinstance(step, FeatureUnion):
        return _union_parts(name, step)
    names = list(input_names(step)[0])
    unused = np.ones(len(names), dtype=bool)
    parts = []
    for part, transformer, key in step.transformers_:
        # The remainder comes last. Reading its own list of columns can warn.
        is_rest = part == "remainder"
        inputs = np.flatnonzero(unused) if is_rest else positions_of(key, names)
        unused[inputs] = False
        outputs = step.output_indices_[part]
        parts.append((part, transformer, inputs, range(outputs.start, outputs.stop)))
    return parts


def positions_of(key: Any, names: list[str]) -> Array:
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
