"""Readers for this package's own trees."""

from __future__ import annotations

from typing import Any

from sklearn_treestab._data import Array
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._reader import Reader
from sklearn_treestab.tree._tree import Tree


class TreeReader(Reader):
    """Lets a :class:`Tree` stand wherever a fitted model can."""

    def accepts(self, model: Any) -> bool:
        return isinstance(model, Tree)

    def leaves(self, model: Any, X: Any) -> Array:
        return model.apply(X)

    def nodes(self, model: Any) -> Nodes:
        return model._nodes


class LearnerReader(TreeReader):
    """Reads estimators that hand over their tree through ``_treestab_tree()``.

    They also have ``apply``, and count their training rows in ``_treestab_rows``.
    """

    def accepts(self, model: Any) -> bool:
        return hasattr(type(model), "_treestab_tree")

    def nodes(self, model: Any) -> Nodes:
        return model._treestab_tree()._nodes

    def training_rows(self, model: Any) -> float:
        return model._treestab_rows
