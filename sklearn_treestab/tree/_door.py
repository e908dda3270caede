"""The door of a tree: all that depends on the types of rows is settled here.

Behind it a split is one float64 bound or one set of categories, with one branch for
missing values.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._routes import (
    INTEGER,
    OTHER_FORMS,
    PLAIN,
    SINGLE,
    WIDENED,
    Form,
    NoRouteError,
    Route,
    Routes,
)
from sklearn_treestab.tree._schema import refuse_other_unit, type_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    column,
    columns_with_missing,
    holds_pandas_na,
    is_frame,
    is_missing,
    numeric_column,
    read_column,
    read_columns,
    read_numeric,
    take_columns,
    take_rows,
    time_columns,
)

#: Finds features among a table's columns.
Locate: TypeAlias = Callable[[Sequence[int]], list[int]]

_MISSING_KINDS = {"none": "None", "nan": "NaN", "na": "pd.NA"}
_LOWEST_COUNT = float(np.iinfo(np.int64).min)


class Barred(NamedTuple):
    """Rows that must not reach a split, since it cannot say where they go."""

    split: int
    rows: Array
    #: What the rows have in the split's column, and the way out.
    cause: str

    def check(self, nodes: Nodes, ends: Array) -> None:
        """Refuse the rows if any of them ended at or below the split."""
        reached = ends[self.rows]
        if ((reached >= self.split) & (reached < nodes.ends[self.split])).any():
            name = nodes.feature_names[nodes.feature[self.split]]
            raise NoRouteError(f"Column {name!r} of X has {self.cause}", self.split)


def admit(nodes: Nodes, table: Any) -> tuple[Nodes, list[Barred]]:
    """Check a table, and return the tree whose own arrays say where its rows go."""
    locate = partial(nodes.schema.locate, table)
    features = nodes.features_used
    for feature, position in zip(features, locate(features), strict=True):
        nodes.schema.refuse_text(feature, table, position)
    nodes, barred = for_times(for_types(nodes, table, locate), table, locate)
    return nodes, barred + _outside_domains(nodes, table, locate)


def forms_within(X: Any) -> tuple[Form, ...]:
    """List the other forms that some of these rows' columns could take together."""
    if sparse.issparse(X):
        return OTHER_FORMS
    types = getattr(X, "dtypes", None) if is_frame(X) else [getattr(X, "dtype", "")]
    is_narrow = types is None or any(
        re.search("16|32|8", str(one)) for one in set(types)
    )
    return (SINGLE, WIDENED, INTEGER) if is_narrow else (INTEGER,)


def for_types(nodes: Nodes, table: Any, locate: Locate) -> Nodes:
    """Pick each split's route for the types of ``table``."""
    columns = nodes.schema.columns
    if not nodes.routes and not any(columns[at].rivals for at in nodes.features_used):
        return nodes
    types, entries = _Types(table, locate), {}
    for node, routes in nodes.routes.items():
        feature = int(nodes.feature[node])
        is_alone = len(routes.table) == 1
        route = routes.of(PLAIN if is_alone else types.form_at(feature, routes))
        if route.refused:
            raise NoRouteError(
                f"Column {nodes.feature_names[feature]!r} cannot be read in rows like "
                f"those of X. {route.refused}",
                node,
            )
        missing = _missing_branch(nodes, node, route, types)
        route = route._replace(missing=missing, nan=missing, none=missing)
        if changes := route.differences(nodes.route_at(node)):
            entries[node] = changes
    return _for_rivals(nodes.with_entries(entries) if entries else nodes, types)


def _missing_branch(nodes: Nodes, node: int, route: Route, types: _Types) -> int:
    if route.nan == route.none:
        return route.nan
    feature = int(nodes.feature[node])
    kinds = types.missing_kinds(feature)
    # In one array with text, a missing time is None. In one with numbers it is NaN, and
    # the categories are then floats.
    if node in nodes.branches and types.lacks_times_beside_text(feature):
        categories = chain.from_iterable(nodes.branches[node])
        if not any(isinstance(one, float) for one in categories):
            kinds = {"none"}
    # An encoder that tells None from NaN takes pandas' NA for an unseen category.
    na = nodes.branch_at("unseen", node) if node in nodes.branches else route.nan
    branches = {na if kind == "na" else getattr(route, kind) for kind in kinds}
    if len(branches) > 1:
        raise NoRouteError(
            f"Column {nodes.feature_names[feature]!r} of X has {_named(kinds)}, and "
            "the model sends them different ways. Use one of them for all missing "
            "values.",
            node,
        )
    return next(iter(branches), route.missing)


def _named(kinds: set[str]) -> str:
    return " and ".join(text for kind, text in _MISSING_KINDS.items() if kind in kinds)


def refuse_other_missing(nodes: Nodes, table: Any, places: Mapping[int, int]) -> None:
    """Refuse missing values that the model would not take for those that it knows.

    ``places`` has the position of each feature that the table holds.
    """
    types = _Types(table, lambda features: [places[one] for one in features])
    for node, routes in nodes.routes.items():
        feature, route = int(nodes.feature[node]), routes.of(PLAIN)
        if feature not in places:
            continue
        if _missing_branch(nodes, node, route, types) != route.missing:
            raise other_missing_error(
                nodes.feature_names[feature],
                types.missing_kinds(feature),
                "nan" if route.missing == route.nan else "none",
            )


def missing_kinds(table: Any, position: int) -> set[str]:
    """Say which of "none", "nan" and "na" a column has, if the types tell."""
    return _Types(table, list).missing_kinds(position)


def other_missing_error(name: str, kinds: set[str], known: str) -> ValueError:
    """Explain that a column has ``kinds`` of missing values, and not the ``known``."""
    given = (_named(kinds - {known}) or "None").replace("None", "None or null")
    known, value = _MISSING_KINDS[known], "np.nan" if known == "nan" else "None"
    return ValueError(
        f"Column {name!r} of X has {given} for missing values, and the model takes "
        f"only {known} for missing there. Pass them as {known}, in a pandas frame: "
        f"column.astype(object).where(column.notna(), {value})."
    )


def _for_rivals(nodes: Nodes, types: _Types) -> Nodes:
    """Hold a booster's guess at which columns had categories against these rows."""
    for feature in nodes.features_used:
        own = nodes.schema.columns[feature]
        if not any(map(types.holds_categories, own.rivals)):
            continue
        splits = np.flatnonzero(nodes.feature == feature).tolist()
        if types.holds_categories(feature):
            raise NoRouteError(
                f"Column {nodes.feature_names[feature]!r} of X holds categories, and "
                "the model does not record which codes they have. Read it with its "
                "rows, as in as_trees(model, X).",
                splits[0],
            )
        if codes := {one: code for code, one in enumerate(own.categories)}:
            listed = {at: nodes.branches[at][0] for at in splits}
            coded = {at: (tuple(map(codes.get, listed[at])), ()) for at in splits}
            nodes = replace(nodes, branches={**nodes.branches, **coded})
    return nodes


def _outside_domains(nodes: Nodes, table: Any, locate: Locate) -> list[Barred]:
    """Bar the numbers that a function turns into NaN, which no rule describes."""

    @cache
    def outside(feature: int, floor: float, low: float, high: float) -> Array:
        name = nodes.feature_names[feature]
        values = numeric_column(table, locate([feature])[0], name)
        return np.flatnonzero((values < floor) & ((values < low) | (values > high)))

    barred = []
    for node in np.flatnonzero(nodes.floor > -np.inf).tolist():
        floor, ends = nodes.floor[node], nodes.sentinel_range[node]
        cause = (
            f"values below {floor:g}, which a function in the model's pipeline turns "
            "into NaN. Clip or drop those rows, or route them with leaf_ids(model, X)."
        )
        rows = outside(nodes.feature[node], floor, *np.nan_to_num(ends, nan=np.inf))
        barred.append(Barred(node, rows, cause))
    return barred


def for_times(nodes: Nodes, table: Any, locate: Locate) -> tuple[Nodes, list[Barred]]:
    """Route a table's missing dates and durations, and bar them where that is unknown.

    A model reads a time as the count of its unit. Among other times, a missing one is
    the lowest count. In one array with a polars frame's floats, it is NaN. A tree does
    not show which columns shared that array, so it must learn the branch from rows.
    """
    times = time_columns(table)
    if not times:
        return nodes, []
    numeric = nodes.splits[~np.isnan(nodes.threshold[nodes.splits])]
    features = np.unique(nodes.feature[numeric]).tolist()
    may_be_floats = not hasattr(table, "iloc") and len(times) < table.shape[1]
    entries, barred = {}, []
    cause = (
        "missing dates or durations, and the tree alone does not say where they go. "
        "Read it with such rows, as in as_tree(model, X)."
    )
    for feature, position in zip(features, locate(features), strict=True):
        if position not in times:
            continue
        known = nodes.schema.columns[feature].dtype
        refuse_other_unit(nodes.feature_names[feature], known, table, position)
        values: Any = read_numeric(table, position)
        splits = numeric[nodes.feature[numeric] == feature].tolist()
        if not may_be_floats:
            _require_finest_unit(nodes, splits[0], values.dtype, table)
        for split in splits:
            lowest = int(nodes.bound[split] < _LOWEST_COUNT)
            if nodes.missing[split] == lowest or nodes.routes_at(split).knows_times:
                continue
            if may_be_floats:
                barred.append(Barred(split, np.flatnonzero(values != values), cause))
            else:
                entries[split] = {"missing": lowest}
    return nodes.with_entries(entries), barred


def _require_finest_unit(nodes: Nodes, split: int, own: Any, table: Any) -> None:
    """Refuse a column that would be counted in another's unit, if they met."""
    for position in time_columns(table):
        other: Any = read_numeric(table, position)
        if other.dtype.kind == own.kind and np.promote_types(own, other.dtype) != own:
            raise NoRouteError(
                f"Column {nodes.feature_names[nodes.feature[split]]!r} of X is "
                f"{own}, and the model may count it in the unit of another column, "
                f"which is {other.dtype}. Give them one unit.",
                split,
            )


class _Types:
    """What a table's types say, as scikit-learn would see them. Each is found once."""

    def __init__(self, table: Any, locate: Locate) -> None:
        self.table, self.locate = table, locate
        self.form, self.own_form = cache(self._form), cache(self._own_form)
        self.missing_kinds = cache(self._missing_kinds)
        self.holds_categories = cache(self._holds_categories)
        self.lacks_times_beside_text = cache(self._lacks_times_beside_text)

    def form_at(self, feature: int, routes: Routes) -> Form:
        """Return the form in which these rows reach a split."""
        if hasattr(self.table, "iloc"):
            if routes.apart:
                return self.own_form(feature)
            if WIDENED in routes.table and self.own_form(feature).dtype == "float32":
                pooled = self.form(routes.pool, False)
                return pooled if pooled.dtype == "float32" else WIDENED
        return self.form(routes.pool, routes.keeps_type)

    def _form(self, features: tuple[int, ...], keeps_type: bool) -> Form:
        """Return the form of some features, or of all, once they share an array."""
        table = self.table
        if not is_frame(table):
            return _form_of_array(table)
        with suppress(ValueError, TypeError):  # text, or columns that are not at hand
            first = take_rows(table, np.arange(1))
            first = take_columns(first, self.locate(features)) if features else first
            floats = None if keeps_type else (np.float64, np.float32)
            array = check_array(first, dtype=floats, ensure_all_finite=False)
            # The first row does not show that a later null makes floats of integers.
            if array.dtype.kind not in "iu" or not self._any_missing(features):
                return _form_of_array(array)
        return PLAIN

    def _own_form(self, feature: int) -> Form:
        values = column(self.table, self.locate([feature])[0])
        is_nullable_single = values.dtype.name in ("Float32", "float[pyarrow]")
        return SINGLE if is_nullable_single else _form_of_array(values)

    def _any_missing(self, features: tuple[int, ...]) -> bool:
        table = self.table
        pooled = take_columns(table, self.locate(features)) if features else table
        return bool(columns_with_missing(pooled))

    def _missing_kinds(self, feature: int) -> set[str]:
        """Say which of ``_MISSING_KINDS`` a column has, if the types tell."""
        position = self.locate([feature])[0]
        values = read_column(self.table, position)
        is_pandas = hasattr(self.table, "iloc")
        if isinstance(values, Factor):
            if not (values.positions < 0).any():
                return set()
            if is_pandas:
                return {"na" if holds_pandas_na(self.table, position) else "nan"}
            return set() if _are_flags(values) else {"none"}
        if values.dtype != object:
            return (
                {"nan"}
                if values.dtype.kind == "f" and np.isnan(values).any()
                else set()
            )
        named = {"NoneType": "none", "NAType": "na"}
        kinds = {named.get(type(v).__name__, "nan") for v in values if is_missing(v)}
        is_plain = is_pandas and self.table.dtypes.iloc[position].name == "object"
        if is_plain or not is_frame(self.table):
            return kinds
        is_number = any(isinstance(value, int) for value in values)
        return {"nan"} if kinds and is_number else set()

    def _lacks_times_beside_text(self, feature: int) -> bool:
        """Say whether a polars or Arrow table has text, and missing times here."""
        table = self.table
        if hasattr(table, "iloc") or not is_frame(table):
            return False
        values = read_column(table, self.locate([feature])[0])
        if isinstance(values, Factor) or values.dtype.kind not in "mM":
            return False
        return bool(np.isnat(values).any()) and any(
            isinstance(one, Factor) for one in read_columns(table)
        )

    def _holds_categories(self, feature: int) -> bool:
        with suppress(ValueError):  # X may lack a column that no split needs
            position = self.locate([feature])[0]
            is_declared = getattr(read_column(self.table, position), "declared", False)
            return is_declared or type_of(self.table, position) == "text"
        return False


def _form_of_array(array: Any) -> Form:
    is_sparse = sparse.issparse(array)
    if array.dtype.kind in "iu" and not is_sparse:
        return INTEGER
    return Form("float32" if array.dtype == np.float32 else "float64", is_sparse)


def _are_flags(factor: Factor) -> bool:
    return any(isinstance(value, bool) for value in factor.values[:1])
