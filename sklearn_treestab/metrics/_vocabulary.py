"""The features and the labels that some trees share, matched by name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.tree._nodes import Nodes

#: The features, and the labels (None for regression). Codes are places in these.
Vocabulary: TypeAlias = tuple[tuple[str, ...], tuple[Any, ...] | None]


def labels_of(nodes: Nodes) -> tuple[Any, ...] | None:
    """Return a tree's classes as plain values."""
    return None if nodes.classes is None else tuple(nodes.classes.tolist())


def vocabulary_of(trees: Sequence[Nodes]) -> Vocabulary:
    """Collect the trees' features and labels, or refuse to compare the trees."""
    own = [(nodes.feature_names, labels_of(nodes)) for nodes in trees]
    if own.count(own[0]) == len(own):
        return own[0]
    _check_comparable(trees)
    features = dict.fromkeys(name for names, _ in own for name in names)
    labels = dict.fromkeys(label for _, classes in own for label in classes or ())
    return tuple(features), tuple(labels) or None


def recode(codes: Array, own: tuple[Any, ...], shared: tuple[Any, ...]) -> Array:
    """Turn places among a tree's own names into places among the shared ones."""
    if own == shared or not own:
        return codes
    places = {item: place for place, item in enumerate(shared)}
    return np.array([places[item] for item in own], np.intp)[codes]


def _check_comparable(trees: Sequence[Nodes]) -> None:
    """Refuse trees whose leaves or features could differ only in appearance."""
    if len({nodes.classes is None for nodes in trees}) > 1:
        raise ValueError(
            "A classification tree cannot be compared with a regression tree by "
            "structure. Pass trees of one kind, or use a region measure."
        )
    named = {name for nodes in trees if nodes.named for name in nodes.feature_names}
    unnamed = [nodes for nodes in trees if not nodes.named and nodes.feature_names]
    widths = {len(nodes.feature_names) for nodes in unnamed if nodes.complete}
    if named and any(named.isdisjoint(nodes.feature_names) for nodes in unnamed):
        cause = "one tree has column names and another has none"
    elif len(widths) > 1:
        cause = f"the trees have {min(widths)} and {max(widths)} unnamed columns"
    else:
        return
    raise ValueError(
        f"Features are matched by name, but {cause}. Fit the models on dataframes, "
        "or name the columns with as_tree(model, feature_names=...)."
    )
