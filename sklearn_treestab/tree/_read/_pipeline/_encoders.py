"""Carry splits back through encoders, and steps that fill or flag missing values."""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from sklearn_treestab.tree._nodes import float32_range
from sklearn_treestab.tree._read._libraries._sklearn import input_names
from sklearn_treestab.tree._read._pipeline._monotone import plain_copy
from sklearn_treestab.tree._read._pipeline._rewrite import Mark, Split, untraceable
from sklearn_treestab.tree._routes import BLEND, NO_ROUTE, Form
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_category, is_missing, plain

ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)


def through_encoder(name: str, step: Any, splits: list[Split]) -> None:
    """Encode every category, and see which branch each one takes."""
    encoder = plain_copy(step)
    if isinstance(encoder, OneHotEncoder):
        encoder.set_params(sparse_output=True, feature_name_combiner="concat")
    tags = [f"{position}_" for position in range(encoder.n_features_in_)]
    sources = [int(out.split("_")[0]) for out in encoder.get_feature_names_out(tags)]
    by_source = defaultdict(list)
    for split in splits:
        split.leave_out_zeros()
        by_source[sources[split.column]].append(split)

    for source, group in by_source.items():
        known = step.categories_[source]
        categories = [one if is_missing(one) else as_category(one) for one in known]
        encoded = _encode_categories(encoder, step.categories_, source)
        for split in group:
            outputs, inverse = np.unique(
                _column(encoded, split.column), return_inverse=True
            )
            taken = np.array([split.branch_of(one) for one in outputs.tolist()])[
                inverse
            ].tolist()
            unseen = _unseen_branch(encoder, source, split, taken)
            branches: list[list[Any]] = [[] for _ in split.branches or (0, 1)]
            missing = {}
            for category, branch in zip(categories, taken, strict=True):
                if category is None or (
                    not isinstance(category, str) and is_missing(category)
                ):
                    missing[category is None] = branch
                elif branch == BLEND:  # the learner has never had this category
                    unseen = BLEND
                elif branch != NO_ROUTE:
                    branches[branch].append(category)
            if len(set(missing.values())) > 1:
                raise untraceable(name, step, "it tells None from NaN; use one of them")
            split.divide_into(tuple(map(tuple, branches)), unseen)
            split.column, split.has_missing, split.pool = source, bool(missing), None
            split.missing, split.none = (
                missing.get(key, unseen) for key in (False, True)
            )
            split.expects_none = list(missing) == [True]


def _column(encoded: Any, position: int) -> Array:
    if not sparse.issparse(encoded):
        return encoded[:, position]
    stored = slice(*encoded.indptr[position : position + 2])
    values = np.zeros(encoded.shape[0], dtype=encoded.dtype)
    values[encoded.indices[stored]] = encoded.data[stored]
    return values


def _encode_categories(encoder: Any, categories: list[Array], source: int) -> Any:
    """Transform one row per category of a column, with other columns held still.

    Codes stand in for the categories, since one array cannot hold those of all columns
    unchanged. Dates stand for themselves: not every release finds NaT among them.
    """
    known = categories[source]
    is_time = known.dtype.kind in "mM"
    dtype = known.dtype if is_time else np.intp
    encoder.categories_ = [np.arange(len(one)).astype(dtype) for one in categories]
    if is_time:
        encoder.categories_[source] = known
    probe = np.zeros((len(known), len(categories)), dtype=dtype)
    probe[:, source] = encoder.categories_[source]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")
        encoded = encoder.transform(probe)
    return encoded.tocsc() if sparse.issparse(encoded) else encoded


def _unseen_branch(encoder: Any, source: int, split: Split, taken: list[int]) -> int:
    """Return the branch of a category that the encoder was not fitted on."""
    if isinstance(encoder, TargetEncoder):
        means = np.atleast_1d(encoder.target_mean_)
        return split.branch_of(means[split.column % len(means)])
    if isinstance(encoder, OrdinalEncoder):
        refuses = encoder.handle_unknown == "error"
        return NO_ROUTE if refuses else split.branch_of(encoder.unknown_value)
    rare = getattr(encoder, "infrequent_categories_", None)
    pooled = encoder.handle_unknown in ("infrequent_if_exist", "warn")
    if pooled and rare is not None and rare[source] is not None:
        return taken[np.argmax(np.isin(encoder.categories_[source], rare[source]))]
    return split.branch_of(0.0)


def is_imputer(step: Any) -> bool:
    """Say whether a step is one of scikit-learn's imputers, or their indicator."""
    return type(step).__module__.startswith("sklearn.impute.")


def keeps_types(imputer: Any) -> bool:
    """Say whether an imputer reads its input as it is, and not as floats."""
    strategy = imputer.strategy if isinstance(imputer, SimpleImputer) else None
    is_indicator = isinstance(imputer, MissingIndicator)
    return is_indicator or strategy in ("most_frequent", "constant")


def filled_columns(step: Any) -> list[int]:
    """List the inputs that an imputer hands on. Its indicators come after them."""
    indicator = step if isinstance(step, MissingIndicator) else step.indicator_
    outputs = step.get_feature_names_out()
    count = len(outputs) - (0 if indicator is None else len(indicator.features_))
    positions = {column: place for place, column in enumerate(input_names(step)[0])}
    return [positions[column] for column in outputs[:count]]


def through_imputer(name: str, step: Any, splits: list[Split], form: Form) -> None:
    """Send missing values where their replacement goes.

    Where the replacement depends on the other columns, they get no route.
    """
    indicator = step if isinstance(step, MissingIndicator) else step.indicator_
    flagged = [] if indicator is None else indicator.features_.tolist()
    kept = filled_columns(step)
    for split in splits:
        filled = NO_ROUTE
        if split.column >= len(kept):
            split.column = flagged[split.column - len(kept)]
            filled = _through_flag(step, split)
        else:
            output, split.column = split.column, kept[split.column]
            if isinstance(step, SimpleImputer):
                filled = _branch_of_fill(step, split, output, form)
        _send_marker(name, step, split, filled, form)
        if split.seeks_fill and split.branches is None and filled != NO_ROUTE:
            split.set_threshold(float(step.statistics_[split.column]))
        if not keeps_types(step):
            split.none, split.expects_none = split.missing, False
        split.enters(step.n_features_in_, keeps_type=keeps_types(step))


def _branch_of_fill(step: Any, split: Split, output: int, form: Form) -> int:
    """Return where an imputer's value goes, in the precision in which it is written."""
    fill = step.statistics_[split.column]
    if not isinstance(fill, float):
        return split.branch_of(fill)
    if form.dtype == "float32":
        return split.branch_of(np.float32(fill))
    marker = plain(step.missing_values)
    is_close = split.branch_of(_single(fill)) != split.branch_of(fill)
    if is_close and split.branches is None and isinstance(marker, (int, float)):
        # Some versions round to the type of the fitted rows, whatever these rows have.
        probe = np.full((1, step.n_features_in_), float(marker))
        fill = float(plain_copy(step).transform(probe)[0, output])
    return split.branch_of(fill)


def _through_flag(step: Any, split: Split) -> int:
    """Send all values where an indicator's 0 goes, and return the branch of its 1."""
    split.leave_out_zeros()
    present, flagged = split.branch_of(0), split.branch_of(1)
    if (
        present == 0
        and not isinstance(step.missing_values, str)
        and not _holds_text(step)
    ):
        split.set_threshold(math.inf)
    else:
        split.divide_into(((), ()), unseen=present)
    split.missing = split.none = present
    split.is_flag, split.expects_none = True, False
    return flagged


def _send_marker(name: str, step: Any, split: Split, branch: int, form: Form) -> None:
    """Send what the imputer takes for missing to ``branch``."""
    marker = plain(step.missing_values)
    if is_missing(marker):
        # NaN matches only NaN, None only None, and pandas' NA both.
        if marker is not None:
            split.missing = branch
        if not isinstance(marker, float):
            split.none = branch
        split.expects_none |= marker is None
        split.has_missing = branch != NO_ROUTE
    elif split.branches is None and not isinstance(marker, str):
        low = high = value = float(marker)
        if form.dtype == "float32" and np.full(1, value, "f4") == step.missing_values:
            low, high = float32_range(value)
        others = [mark for mark in split.marks if mark.value != value]
        split.marks = [Mark(value, low, high, branch), *others]
        split.missing = branch
    elif split.branches is None or branch == NO_ROUTE:
        raise untraceable(name, step, f"it takes {marker!r} for a missing number")
    else:
        split.send(marker, branch)
        if not isinstance(marker, str) and _single(marker) != marker:
            split.send(_single(marker), branch)


def _single(number: float) -> float:
    return float(np.float32(number))


def _holds_text(step: Any) -> bool:
    """Say whether an imputer's columns may hold something other than numbers."""
    if isinstance(step, SimpleImputer):
        return step.statistics_.dtype == object and not all(
            isinstance(plain(fill), (int, float)) for fill in step.statistics_
        )
    return isinstance(step, MissingIndicator)
