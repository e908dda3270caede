"""The columns of two samples that a model may use. No other column is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV

from sklearn_treestab.inspection._change._columns import Pooled, pool_column
from sklearn_treestab.learners._refitting import COMMITTEES
from sklearn_treestab.tree._read._inputs import check_new_columns, listed_columns
from sklearn_treestab.tree._read._libraries import find_reader
from sklearn_treestab.tree._read._libraries._protocol import TreeReader
from sklearn_treestab.tree._read._version import schema_behind, schema_of
from sklearn_treestab.tree._read._wrappers import Unwrapped, unwrap
from sklearn_treestab.tree._schema import ANY, IGNORED, Column, Schema, look_alikes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    column_names,
    default_names,
    is_frame,
    read_numeric,
)
from sklearn_treestab.utils._validation import ParameterError

#: A column of which a tree does not record whether its model may use it.
_UNRECORDED = Column("ignored", "other")


def unwrapped(estimator: Any) -> tuple[Unwrapped, bool]:
    """Take the wrappers off a model, and say whether it is fitted."""
    is_model = hasattr(estimator, "fit") or find_reader(estimator)
    if isinstance(estimator, type) or not is_model:
        expected = "a Tree or a model, such as DecisionTreeClassifier(max_depth=3)"
        raise ParameterError.of("estimator", expected, type(estimator))
    try:
        return unwrap(estimator, name="estimator"), True
    except ValueError:  # as NotFittedError is
        return unwrap(estimator, fitted=False, name="estimator"), False


def pool_inputs(
    estimator: Any, X_old: Any, y_old: Array, X_new: Any, new_columns: Any
) -> tuple[list[Pooled], list[str]]:
    """Join the columns that are to be tested, and say what the user should know."""
    if type(X_old) is not type(X_new) and (is_frame(X_old) or is_frame(X_new)):
        raise TypeError("Pass X_old and X_new in the same kind of table.")
    names = column_names(X_old) or list(default_names(X_old.shape[1]))
    with _reading("X_old"):
        added = [(name, ANY) for name in check_new_columns(new_columns, names)]
        read = [*read_by(estimator, X_old, y_old, names), *added]
    found: dict[str, Column] = {}
    for name, column in read:
        if column != _UNRECORDED:
            found.setdefault(name, column)
    if not found:
        raise ValueError("estimator uses no column. Name some in new_columns.")
    columns = tuple(found.get(name, IGNORED) for name in names)
    schema = Schema(tuple(names), columns, named=bool(column_names(X_old)))
    features, values = [*map(names.index, found)], []
    for name, X in (("X_old", X_old), ("X_new", X_new)):
        with _reading(name):
            places = schema.locate(X, features)
            for feature, place in zip(features, places, strict=True):
                schema.refuse_text(feature, X, place)
        values.append([read_numeric(X, place) for place in places])
    pooled, notes = [], []
    for (name, column), old, new in zip(found.items(), *values, strict=True):
        pooled.append(own := pool_column(name, old, new, column.kind == "category"))
        if own.is_categorical:
            known = own.values[np.isin(range(len(own.values)), own.codes[: len(y_old)])]
            notes += respelled(
                f"Column {name!r}", own.values, column.categories or known
            )
    if any(column == _UNRECORDED and name not in found for name, column in read):
        notes.append(
            "The tree does not record which columns its model may use, so only those "
            "that it splits on were tested. Name the others in new_columns."
        )
    return pooled, notes


def respelled(owner: str, values: Any, known: Any) -> list[str]:
    """Name the ``values`` that only respell a ``known`` one, in a sentence or none."""
    pairs = [f"{a!r} for {b!r}" for a, b in look_alikes(values, known).items()]
    more = f" and {len(pairs) - 5:,} more" * (len(pairs) > 5)
    return [
        f"{owner} has {', '.join(pairs[:5])}{more}: the spellings differ only in "
        "letter case or in spaces, and count as different values."
    ] * bool(pairs)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Say which sample an error about X is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"With {name} as X: {error}") from error


def read_by(
    estimator: Any, X: Any, y: Array, names: list[str]
) -> Iterator[tuple[str, Column]]:
    """Yield the name of each column that a model may use, and how it reads that."""
    parts, is_fitted = unwrapped(estimator)
    core = parts.core
    reader: Any = find_reader(core)
    is_tree = is_fitted and isinstance(reader, TreeReader)
    if not (parts.steps or is_tree) and (members := _members(core)):
        for member in members:
            yield from read_by(member, X, y, names)
        if not is_fitted and hasattr(core, "previous"):
            named = check_new_columns(getattr(core, "new_columns", None), names)
            if core.estimator is not None:
                named += listed_columns(core.estimator, names)
            yield from ((name, ANY) for name in named)
        return
    schema = schema_of(estimator) if is_fitted else None
    if not is_fitted and parts.steps:  # only a fit shows what the steps drop
        schema = schema_behind(tuple(parts.unfitted_steps().fit(X, y).steps), None)
    if schema is None:
        yield from ((name, ANY) for name in names)
        return
    features = schema.usable
    if (
        is_tree
        and not parts.steps
        and not (nodes := reader.nodes(core)).recipe.is_whole
    ):
        doubtful = {at for at in features if schema.columns[at].kind == "any"}
        doubtful -= set(nodes.features_used)
        features = [at for at in features if at not in doubtful]
        yield from ((schema.names[at], _UNRECORDED) for at in doubtful)
    for feature, place in zip(features, schema.locate(X, features), strict=True):
        yield names[place], schema.columns[feature]


def _members(core: Any) -> list[Any]:
    """List the models to which ``core`` hands its rows. Each may have its own steps."""
    members = []
    if isinstance(core, CalibratedClassifierCV):
        members = [getattr(core, "calibrated_classifiers_", [core])[0].estimator]
    elif isinstance(core, COMMITTEES) and not getattr(core, "passthrough", False):
        members = getattr(core, "estimators_", [one for _, one in core.estimators])
    elif hasattr(core, "previous"):
        start = core.estimator if core.previous is None else core.previous
        members = getattr(core, "estimators_", [start])
    return [one for one in members if one is not None and not isinstance(one, str)]
