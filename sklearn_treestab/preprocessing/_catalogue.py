"""The table of a fitted model's regions."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab._data import Array, as_table, column, missing_mask
from sklearn_treestab.tree._reader import UnreadableTreeError
from sklearn_treestab.tree._text import leaf_conditions
from sklearn_treestab.tree._views import ModelView


def gappy_columns(X: Any) -> frozenset[int]:
    """Return the positions of the columns that have missing values."""
    if sparse.issparse(X):
        entries = X.tocoo()
        return frozenset(entries.col[np.isnan(entries.data)].tolist())
    with suppress(ValueError):  # a list of texts, say, has no columns
        table = as_table(X)
        positions = range(table.shape[1])
        return frozenset(p for p in positions if missing_mask(column(table, p)).any())
    return frozenset()


class Catalogue:
    """Every leaf of a model, tree by tree and from left to right.

    Rules are written only when they are asked for, since a forest has very many.
    """

    def __init__(self, model: Any, X: Any) -> None:
        self.model = model
        view = ModelView(model, X, "estimator")
        self.leaves = [member.leaf_list() for member in view.members()]
        self.gappy = gappy_columns(X)
        self.size = sum(map(len, self.leaves))
        self.counts = np.bincount(self.locate(view.leaves()).ravel(), None, self.size)

    def locate(self, ids: Array) -> Array:
        """Turn leaf ids into rows of the table, with one column per tree."""
        rows = np.empty((len(ids), len(self.leaves)), dtype=np.intp)
        ids, start = ids.reshape(rows.shape), 0
        for tree, leaves in enumerate(self.leaves):
            order = np.argsort(leaves)
            rows[:, tree] = start + order[np.searchsorted(leaves[order], ids[:, tree])]
            start += len(leaves)
        return rows

    def rules(self, feature_names: tuple[str, ...] | None = None) -> list[str]:
        """Describe each leaf, as close to the user's columns as is possible."""
        members = ModelView(self.model).members()
        return [
            rule
            for member, leaves in zip(members, self.leaves, strict=True)
            for rule in self._describe(member, leaves, feature_names)
        ]

    def _describe(
        self, member: ModelView, leaves: Array, names: tuple[str, ...] | None
    ) -> list[str]:
        with suppress(UnreadableTreeError):
            nodes = member.nodes(tests_only=True)
            if names is not None:
                nodes = replace(nodes, feature_names=names)
            return leaf_conditions(nodes, nodes.gappy | self.gappy)
        with suppress(UnreadableTreeError):
            return leaf_conditions(member.nodes_after_steps())
        return [f"region {leaf}" for leaf in leaves]

    @cached_property
    def table(self) -> dict[str, Any]:
        members = ModelView(self.model).members()
        predictions = np.concatenate(
            [m.predictions_at(ids) for m, ids in zip(members, self.leaves, strict=True)]
        )
        return {
            "tree": np.repeat(range(len(members)), [len(ids) for ids in self.leaves]),
            "region": np.concatenate(self.leaves),
            "rule": np.array(self.rules(), dtype=object),
            "size": self.counts,
            "prediction": predictions
            if predictions.ndim == 1
            else predictions.tolist(),
        }
