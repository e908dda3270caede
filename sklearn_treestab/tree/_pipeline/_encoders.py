"""Carry splits back through encoders, and steps that fill or flag missing values."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from sklearn_treestab.tree._nodes import NO_ROUTE
from sklearn_treestab.tree._pipeline._monotone import plain_copy
from sklearn_treestab.tree._pipeline._rewrite import Split, untraceable
from sklearn_treestab.tree._readers._sklearn import input_names
from sklearn_treestab.utils._dataframes import is_missing, plain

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
        by_source[sources[split.column]].append(split)

    for source, group in by_source.items():
        categories = [plain(category) for category in encoder.categories_[source]]
        encoded = _encode_categories(encoder, source)
        for split in group:
            outputs = encoded[:, [split.column]]
            outputs = outputs.toarray() if sparse.issparse(outputs) else outputs
            taken = [split.branch_of(value) for value in outputs.ravel().tolist()]
            unseen = _unseen_branch(encoder, source, split, taken)
            branches: list[list[Any]] = [[] for _ in split.branches or (0, 1)]
            missing = set()
            for category, branch in zip(categories, taken, strict=True):
                if is_missing(category):
                    missing.add(branch)
                elif branch != NO_ROUTE:
                    branches[branch].append(category)
            if len(missing) > 1:
                raise untraceable(name, step, "it tells None from NaN; use one of them")
            split.divide_into(tuple(map(tuple, branches)), unseen)
            split.column, split.has_missing = source, bool(missing)
            split.missing = missing.pop() if missing else unseen


def _encode_categories(encoder: Any, source: int) -> Any:
    """Transform one row per category of a column, with other columns held still."""
    shape = len(encoder.categories_[source]), encoder.n_features_in_
    probe = np.empty(shape, dtype=object)
    for position, categories in enumerate(encoder.categories_):
        probe[:, position] = categories if position == source else categories[0]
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
        return taken[list(encoder.categories_[source]).index(rare[source][0])]
    return split.branch_of(0.0)


def is_imputer(step: Any) -> bool:
    """Say whether a step is one of scikit-learn's imputers, or their indicator."""
    return type(step).__module__.startswith("sklearn.impute.")


def through_imputer(name: str, step: Any, splits: list[Split]) -> None:
    """Send missing values where their replacement goes.

    Where the replacement depends on the other columns, they get no route.
    """
    indicator = step if isinstance(step, MissingIndicator) else step.indicator_
    flagged = [] if indicator is None else indicator.features_.tolist()
    outputs = step.get_feature_names_out()
    positions = {column: place for place, column in enumerate(input_names(step)[0])}
    kept = [positions[column] for column in outputs[: len(outputs) - len(flagged)]]
    marker = plain(step.missing_values)

    for split in splits:
        if split.column < len(kept):
            split.column = kept[split.column]
            missing = NO_ROUTE
            if isinstance(step, SimpleImputer):
                missing = split.branch_of(step.statistics_[split.column])
        else:
            split.column, split.is_flag = flagged[split.column - len(kept)], True
            present, missing = split.branch_of(0), split.branch_of(1)
            if present == 0 and not isinstance(marker, str) and not _holds_text(step):
                split.set_threshold(math.inf)
            else:
                split.divide_into(((), ()), unseen=present)
        if not math.isnan(split.sentinel) and (
            missing != split.missing or not is_missing(marker)
        ):
            raise untraceable(name, step, "a later step has another mark for missing")
        if is_missing(marker):
            split.missing, split.has_missing = missing, missing != NO_ROUTE
        elif split.branches is None and not isinstance(marker, str):
            split.missing, split.sentinel = missing, float(marker)
        elif split.branches is None or missing == NO_ROUTE:
            raise untraceable(name, step, f"it takes {marker!r} for a missing number")
        else:
            split.branches = tuple(
                tuple(category for category in group if category != marker)
                + ((marker,) if branch == missing else ())
                for branch, group in enumerate(split.branches)
            )


def _holds_text(step: Any) -> bool:
    """Say whether an imputer's columns may hold something other than numbers."""
    if isinstance(step, SimpleImputer):
        return step.statistics_.dtype == object and any(
            isinstance(fill, str) for fill in step.statistics_
        )
    return isinstance(step, MissingIndicator)
