"""What can go wrong in a column: blanks, unknown categories, numbers out of range."""

from __future__ import annotations

import json
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_treestab.inspection._monitor._baseline import Baseline, Sample, scores_of
from sklearn_treestab.inspection._monitor._tally import USUAL_GROUP
from sklearn_treestab.tree import as_tree
from sklearn_treestab.tree._door import (
    missing_kinds,
    other_missing_error,
    refuse_other_missing,
)
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import category_codes
from sklearn_treestab.tree._routes import NO_ROUTE
from sklearn_treestab.tree._schema import (
    Schema,
    look_alikes,
    refuse_other_unit,
    type_of,
)
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    as_category,
    as_table,
    column,
    is_frame,
    is_missing,
    missing_mask,
    numeric_column,
    read_column,
    take_rows,
)
from sklearn_treestab.utils._text import format_number, objects

_NAMED_CATEGORIES = 3
#: A model without rules is asked about this many rows with a missing value.
_TRIED_ROWS = 1000


class Fault(NamedTuple):
    """The live rows that have one kind of value in one column."""

    column: str
    #: The kind, in words that can follow a share.
    what: str
    #: Their share at approval, or only a bound on it, which no fall can contradict.
    expected: float
    is_bound: bool
    rows: Array
    #: For unknown categories, that of each of those rows, and the known ones.
    values: Array | None = None
    known: tuple[Any, ...] = ()

    def examples(self, chosen: Array) -> str:
        """Name the commonest categories of the ``chosen`` among ``rows``."""
        if self.values is None:
            return ""
        found = [one for one, _ in Counter(self.values[chosen]).most_common()]
        twins = look_alikes(found, self.known)
        found.sort(key=lambda one: one not in twins)
        texts = [
            repr(as_category(one)) + f" (known as {twins.get(one)!r})" * (one in twins)
            for one in found[:_NAMED_CATEGORIES]
        ]
        return f" Among them: {', '.join(texts)}."


def find_faults(
    baseline: Baseline, live: Sample, reference: Sample | None
) -> Iterator[Fault]:
    """Look through the columns that the model may use.

    Without ``reference``, only the categories that a tree's splits read are known.
    """
    schema, used = baseline.schema, baseline.nodes.features_used
    samples = [live] if reference is None else [live, reference]
    if schema is None or not all(_has_columns(one.X) for one in samples):
        return
    now, *then = (as_table(one.X) for one in samples)
    alike = 1 if live.groups is None else USUAL_GROUP
    for feature in used if reference is None else schema.usable:
        name, own = schema.names[feature], schema.columns[feature]
        if (at := _place(schema, now, feature)) is None:
            continue
        if reference is None:
            if known := own.categories or baseline.nodes.listed_categories.get(feature):
                assert baseline.nodes.n_rows is not None
                # By Good and Turing, as many are new as were seen only once.
                most = alike * len(known) / max(baseline.nodes.n_rows[0], 1)
                new = _factor(now, at)
                if not own.categories:  # splits may list only some, so others pass
                    twins = look_alikes(new.values, known)
                    others = (one for one in new.values if not is_missing(one))
                    known += tuple(as_category(k) for k in others if k not in twins)
                yield _unknown(name, new, known, min(most, 1))
            continue
        if (was := _place(schema, then[0], feature)) is None:
            if feature in used and baseline.bands is None:
                raise ValueError(
                    f"X of reference lacks the column {name!r}, which the tree splits "
                    "on. Give it the columns of X."
                )
            continue
        kind, weights = type_of(then[0], was), reference.weights
        if own.kind == "number" and (baseline.bands or feature in used):
            refuse_other_unit(name, kind, now, at)
        if own.kind == "category" or (own.kind == "any" and kind == "text"):
            new, old = _factor(now, at), _factor(then[0], was)
            blanks = [missing_mask(one.distinct())[one.positions] for one in (new, old)]
            known = own.categories or tuple(
                as_category(one) for one in old.values if not is_missing(one)
            )
            rare = _is_rare(old, reference.groups, alike) & ~blanks[1]
            rare[_unknown(name, old, known, 0).rows] = True
            yield _unknown(name, new, known, np.average(rare, weights=weights))
        elif own.kind == "any" and kind == "other":
            blanks = [missing_mask(column(*one)) for one in ((now, at), (then[0], was))]
        else:
            values = numeric_column(now, at, name), numeric_column(then[0], was, name)
            blanks = [np.isnan(one) for one in values]
            # Dates leave their range as a matter of course.
            if "time" not in kind and not blanks[1].all():
                yield _out_of_range(name, values[0], values[1][~blanks[1]], alike)
        expected = np.average(blanks[1], weights=weights)
        yield Fault(name, "missing values", expected, False, np.flatnonzero(blanks[0]))


def refuse_other_blanks(
    model: Any, baseline: Baseline, live: Sample, reference: Sample | None
) -> None:
    """Refuse missing values that the model takes for other than those it knows.

    Their segments would seem to have moved. Blanks in a column that had none are left
    to be a warning.
    """
    schema = baseline.schema
    samples = [live] if reference is None else [live, reference]
    if schema is None or not all(_has_columns(one.X) for one in samples):
        return
    now, *then = (as_table(one.X) for one in samples)
    own = None
    if baseline.bands is None:
        # The baseline's own tree has taken note of the live rows' missing values.
        own = as_tree(model)._nodes
    for feature in schema.usable if own is None else own.features_used:
        if (at := _place(schema, now, feature)) is None:
            continue
        was = _place(schema, then[0], feature) if then else None
        known = set() if was is None else missing_kinds(then[0], was)
        if known and missing_kinds(now, at) <= known:
            continue
        if own is not None:
            if known or _has_seen_missing(own, feature):
                refuse_other_missing(own, now, {feature: at})
            elif was is None and feature in own.features_with_missing:
                try:  # an imputer does not record whether it has met any
                    refuse_other_missing(own, now, {feature: at})
                except ValueError as error:
                    warnings.warn(str(error), UserWarning, stacklevel=3)
        elif was is not None and known in ({"nan"}, {"none"}):
            # One of the tables can hold either kind: polars and Arrow have only nulls.
            trial = now, at, np.nan if "nan" in known else None
            if is_frame(now) and not hasattr(now, "iloc"):
                trial = then[0], was, None
            if _scores_change(model, *trial):
                kinds = missing_kinds(now, at)
                raise other_missing_error(schema.names[feature], kinds, known.pop())


def _has_seen_missing(nodes: Nodes, feature: int) -> bool:
    """Say whether a tree shows that its model was fitted on a column with blanks."""
    if nodes.recipe.is_whole and "Imputer" not in json.dumps(nodes.recipe.steps):
        return feature in nodes.features_with_missing
    return any(
        nodes.feature[node] == feature
        and nodes.missing[node] not in (NO_ROUTE, nodes.unseen[node])
        and not groups[nodes.missing[node]]
        for node, groups in nodes.branches.items()
    )


def _scores_change(model: Any, table: Any, position: int, blank: Any) -> bool:
    """Say whether a model scores a column's missing values otherwise than ``blank``."""
    rows = np.flatnonzero(missing_mask(column(table, position)))[:_TRIED_ROWS]
    given, other = take_rows(table, rows), take_rows(table, rows)
    blanks = np.full(len(rows), blank, object)
    if hasattr(other, "iloc"):
        other = other.copy()
        other.isetitem(position, type(other)(blanks, other.index, dtype=object))
    elif isinstance(other, np.ndarray):
        other[:, position] = blanks
    with suppress(TypeError, ValueError):  # a booster may insist on categories
        return not np.allclose(scores_of(model, given), scores_of(model, other))
    return False


def _has_columns(X: Any) -> bool:
    """Say whether rows are a dense table, and not texts or counts of words."""
    shape = X.shape if hasattr(X, "shape") else (len(X), *np.shape(X[0]))
    return len(shape) == 2 and not sparse.issparse(X)


def _place(schema: Schema, table: Any, feature: int) -> int | None:
    with suppress(ValueError):  # rows may lack a column that no split reads
        return schema.locate(table, [feature])[0]
    return None


def _factor(table: Any, position: int) -> Factor:
    values = read_column(table, position)
    if isinstance(values, Factor):
        return values
    if values.dtype != object:
        distinct, codes = np.unique(values, return_inverse=True)
        return Factor(list(distinct), codes)
    places: dict[Any, int] = {}
    codes = np.array([places.setdefault(one, len(places)) for one in values])
    return Factor(list(places), codes)


def _is_rare(factor: Factor, groups: Array | None, alike: int) -> Array:
    """Mark the rows whose category is in one group only, or in ``alike`` rows."""
    codes = factor.positions.astype(np.int64) + 1
    if groups is None:
        return np.bincount(codes)[codes] <= alike
    return np.bincount(np.unique([codes, groups], axis=1)[0])[codes] == 1


def _unknown(name: str, factor: Factor, known: tuple[Any, ...], most: float) -> Fault:
    codes = {one: code for code, one in enumerate(dict.fromkeys(known))}
    distinct = objects([*factor.values, None])
    is_unknown = category_codes(distinct, codes) == len(codes)
    rows = np.flatnonzero(is_unknown[factor.positions])
    values = distinct[factor.positions[rows]]
    return Fault(name, "unknown categories", most, True, rows, values, known)


def _out_of_range(name: str, values: Array, old: Array, alike: int) -> Fault:
    low, high = old.min(), old.max()
    # The same numbers may come in float32.
    slack = 1e-6 * np.abs(np.nan_to_num([low, high]))
    rows = np.flatnonzero((values < low - slack[0]) | (values > high + slack[1]))
    what = f"values outside {format_number(low)} to {format_number(high)}"
    return Fault(name, what, min(2 * alike / (len(old) + 1), 1), True, rows)
