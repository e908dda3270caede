"""Where a model's routing depends on more than a row's numbers and categories.

The same number takes another side in float32 arithmetic than in float64, an imputer
fills NaN but not None, and XGBoost tells a 0 from an entry that a sparse matrix leaves
out. ``Nodes.exceptions`` holds a plain dict for each such split, with some of the keys
that docs/json-format.md lists. :func:`for_rows` picks what holds for the rows at hand.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils._dataframes import (
    Factor,
    column,
    columns_with_missing,
    is_frame,
    is_missing,
    read_column,
    read_columns,
    take_columns,
    take_rows,
)

#: Finds features among a table's columns.
Locate: TypeAlias = Callable[[Sequence[int]], list[int]]


class Form(NamedTuple):
    """How rows are held, as far as that changes what a model makes of them."""

    #: "float64", "float32", "integer" or "widened".
    dtype: str = "float64"
    is_sparse: bool = False

    @property
    def key(self) -> str:
        """The form's name in a split's exceptions."""
        return f"sparse {self.dtype}" if self.is_sparse else self.dtype

    @property
    def is_single(self) -> bool:
        """Whether the numbers are float32 at this point."""
        return self.dtype in ("float32", "widened")

    def pooled(self) -> Form:
        """Return the form once a step has put the columns into one array."""
        return PLAIN if self == WIDENED else self


#: The form that a tree's own arrays describe unless it was read with rows.
PLAIN = Form()
#: A float32 column of a pandas frame. Functions take it alone and so in float32, and
#: the first step that puts it beside wider columns makes it float64.
WIDENED = Form("widened")
_NARROW, _INTEGER = (Form("float32"), WIDENED), Form("integer")
OTHER_FORMS = (*_NARROW, _INTEGER, Form("float64", True), Form("float32", True))


class NoRouteError(ValueError):
    """A split cannot say where some rows go."""

    def __init__(self, message: str, node: int | None = None) -> None:
        super().__init__(message)
        self.node = node


def in_form(exceptions: Mapping[str, Any], form: Form) -> dict[str, Any]:
    """Return one split's exceptions as they hold for rows of one form."""
    forms = exceptions.get("forms", {})
    return {**exceptions, **forms.get(PLAIN.key, {}), **forms.get(form.key, {})}


def forms_within(X: Any) -> tuple[Form, ...]:
    """List the other forms that some of these rows' columns could take together."""
    if sparse.issparse(X):
        return OTHER_FORMS
    types = getattr(X, "dtypes", None) if is_frame(X) else [getattr(X, "dtype", "")]
    is_narrow = types is None or any(
        re.search("16|32|8", str(one)) for one in set(types)
    )
    return (*_NARROW, _INTEGER) if is_narrow else (_INTEGER,)


def for_rows(nodes: Nodes, table: Any, locate: Locate) -> Nodes:
    """Return the tree whose own arrays say where the rows of ``table`` go."""
    rows = _Rows(table, locate)
    arrays = {
        key: getattr(nodes, key).copy() for key in ("bound", "sentinel", "missing")
    }
    exceptions, branches = dict(nodes.exceptions), dict(nodes.branches)
    for node, given in nodes.exceptions.items():
        feature = int(nodes.feature[node])
        name = nodes.feature_names[feature]
        own = given
        if "forms" in given:
            own = in_form(given, rows.form_at(feature, given))
            if "refused" in own:
                message = f"Column {name!r} cannot be read in rows like those of X."
                raise NoRouteError(f"{message} {own['refused']}", node)
            arrays["bound"][node] = own.get("bound", nodes.bound[node])
            if "sentinel" in own:
                arrays["sentinel"][node] = (
                    math.nan if own["sentinel"] is None else own["sentinel"]
                )
            exceptions[node] = dict(given) | {
                key: own[key] for key in _BY_FORM if key in own
            }
        if "nan" in own:
            kinds = rows.missing_kinds(feature)
            # In one array with text, a missing time is None. In one with numbers it is
            # NaN, and the categories are then floats.
            if node in branches and rows.lacks_times_beside_text(feature):
                categories = chain.from_iterable(branches[node])
                if not any(isinstance(one, float) for one in categories):
                    kinds = {"none"}
            arrays["missing"][node] = _missing_branch(own, kinds, name, node)
        if any(map(rows.holds_categories, own.get("uncoded", ()))):
            if rows.holds_categories(feature):
                raise NoRouteError(
                    f"Column {name!r} of X holds categories, and the model does not "
                    "record which codes they have. Read it with its rows, as in "
                    "as_trees(model, X).",
                    node,
                )
            if "codes" in own:
                branches[node] = tuple(own["codes"]), ()
    unchanged = (exceptions, branches) == (nodes.exceptions, nodes.branches) and all(
        np.array_equal(array, getattr(nodes, key), equal_nan=True)
        for key, array in arrays.items()
    )
    if unchanged:
        return nodes
    return replace(nodes, exceptions=exceptions, branches=branches, **arrays)


#: The exceptions that routing reads, and that a form can change.
_BY_FORM = ("sentinel_branch", "sentinel_range", "floor")


def _missing_branch(
    own: Mapping[str, Any], kinds: set[str], name: str, node: int
) -> int:
    taken = {own[kind] for kind in kinds or [own["usual"]]}
    if len(taken) > 1:
        raise NoRouteError(
            f"Column {name!r} of X has both None and NaN, and the model sends them "
            "different ways. Use one of them for all missing values.",
            node,
        )
    return taken.pop()


class _Rows:
    """What a table's types say, as scikit-learn would see them. Each is found once."""

    def __init__(self, table: Any, locate: Locate) -> None:
        self.table, self.locate = table, locate
        self.form, self.own_form = cache(self._form), cache(self._own_form)
        self.missing_kinds = cache(self._missing_kinds)
        self.holds_categories = cache(self._holds_categories)
        self.lacks_times_beside_text = cache(self._lacks_times_beside_text)

    def form_at(self, feature: int, exceptions: Mapping[str, Any]) -> Form:
        """Return the form in which these rows reach a split."""
        pool = tuple(exceptions.get("columns", ()))
        if hasattr(self.table, "iloc"):
            if "apart" in exceptions:
                return self.own_form(feature)
            may_widen = WIDENED.key in exceptions["forms"]
            if may_widen and self.own_form(feature).dtype == "float32":
                pooled = self.form(pool, False)
                return pooled if pooled.dtype == "float32" else WIDENED
        return self.form(pool, "keeps_type" in exceptions)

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
        return Form("float32") if is_nullable_single else _form_of_array(values)

    def _any_missing(self, features: tuple[int, ...]) -> bool:
        table = self.table
        pooled = take_columns(table, self.locate(features)) if features else table
        return bool(columns_with_missing(pooled))

    def _missing_kinds(self, feature: int) -> set[str]:
        """Say whether missing values are "none" or "nan", if the types tell."""
        position = self.locate([feature])[0]
        values = read_column(self.table, position)
        is_pandas = hasattr(self.table, "iloc")
        if isinstance(values, Factor):
            if not (values.positions < 0).any():
                return set()
            if is_pandas:
                return {"nan"}
            return set() if _are_flags(values) else {"none"}
        if values.dtype != object:
            return (
                {"nan"}
                if values.dtype.kind == "f" and np.isnan(values).any()
                else set()
            )
        kinds = {"none" if v is None else "nan" for v in values if is_missing(v)}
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
        with suppress(
            ValueError
        ):  # a column that the tree does not need may be lacking
            values = read_column(self.table, self.locate([feature])[0])
            if isinstance(values, Factor):
                return values.declared or not _are_flags(values)
        return False


def _form_of_array(array: Any) -> Form:
    is_sparse = sparse.issparse(array)
    if array.dtype.kind in "iu" and not is_sparse:
        return Form("integer")
    return Form("float32" if array.dtype == np.float32 else "float64", is_sparse)


def _are_flags(factor: Factor) -> bool:
    return any(isinstance(value, bool) for value in factor.values[:1])
