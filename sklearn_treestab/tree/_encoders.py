"""Carry tests on encoded columns back to the categories."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from sklearn_treestab._data import is_missing, plain
from sklearn_treestab.tree._monotone import plain_copy
from sklearn_treestab.tree._nodes import NO_ROUTE
from sklearn_treestab.tree._splits import Split, no_way_back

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
            gaps = set()
            for category, branch in zip(categories, taken, strict=True):
                if is_missing(category):
                    gaps.add(branch)
                elif branch != NO_ROUTE:
                    branches[branch].append(category)
            if len(gaps) > 1:
                raise no_way_back(name, step, "it tells None from NaN; use one of them")
            split.divide_into(tuple(map(tuple, branches)), unseen)
            split.column, split.gappy = source, bool(gaps)
            split.missing = gaps.pop() if gaps else unseen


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
