"""What the package asks of a family of models, and the readers of its own trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._schema import spelled_as
from sklearn_treestab.tree._tree import Tree
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names


class UnreadableTreeError(ValueError):
    """A model has regions, but its splits cannot be put in the user's terms."""


class MisreadTreeError(UnreadableTreeError):
    """The tree that was read sends some rows to other leaves than its model does."""


def is_from(model: Any, library: str, *names: str) -> bool:
    """Check for a class of an optional library without importing that library."""
    return any(
        base.__name__ in names and base.__module__.split(".")[0] == library
        for base in type(model).__mro__
    )


def sides_of(categories: Sequence[Any], codes: set[int]) -> list[list[Any]]:
    """List the categories whose positions are not among ``codes``, then the others."""
    return [
        [one for code, one in enumerate(categories) if (code in codes) == side]
        for side in (False, True)
    ]


@dataclass(frozen=True)
class Member:
    """One model of an ensemble."""

    model: Any
    #: The ensemble's columns that the member sees; None for all of them.
    columns: Array | None = None
    #: The labels behind the member's integer classes; None if it has the labels.
    classes: Array | None = None
    #: Whether it predicts the target itself, and not a correction to other members.
    predicts_target: bool = True


class Reader:
    """Reads one family of models. Every ``model`` is bare: no wrapper is around it.

    A reader of single trees implements ``leaves`` and ``nodes``. A reader of
    ensembles implements ``members``, and either ``leaves`` or ``member_rows``.
    """

    kind: Literal["tree", "ensemble", "clusterer"] = "tree"
    #: Whether an ensemble's first member tells how many rows the ensemble had.
    fits_on_all_rows = True

    def accepts(self, model: Any) -> bool:
        """Say whether the model, fitted or not, is of this family."""
        raise NotImplementedError

    def fitted_names(self, model: Any, given: list[str]) -> Sequence[str] | None:
        """List the columns that the model was fitted on, spelled as in ``given``."""
        fitted = getattr(model, "feature_names_in_", None)
        if is_from(model, "catboost", "CatBoost"):  # it numbers unnamed columns
            names = model.feature_names_ or []
            fitted = None if names == [str(k) for k in range(len(names))] else names
        return None if fitted is None else spelled_as(fitted, given)

    def check_columns(self, model: Any, X: Any) -> None:
        """Refuse columns that do not match, where the model itself would not."""
        # Voting, say, leaves that to its members, and LightGBM reads by position.
        given = column_names(X) or []
        fitted = self.fitted_names(model, given) or []
        if fitted and len(given) == len(fitted) and given != list(fitted):
            raise ValueError(
                "The columns of X do not match the feature names that the "
                f"{type(model).__name__} was fitted on. Pass the same columns."
            )

    def leaves(self, model: Any, X: Any) -> Array | None:
        """Route rows as the model does: (n_rows,), or (n_rows, n_members).

        An ensemble that leaves the routing to its members returns None.
        """
        return None

    def nodes(self, model: Any) -> Nodes:
        """Return a single tree, in the model's own columns."""
        raise NotImplementedError

    def leaf_list(self, model: Any) -> Array:
        """Return the ids of a single tree's leaves, from left to right."""
        nodes = self.nodes(model)
        return nodes.ids[nodes.leaves]

    def predictions_at(self, model: Any, leaves: Array) -> Array:
        """Return what a single tree predicts at the leaves with these ids."""
        nodes = self.nodes(model)
        return nodes.predictions(nodes.positions(leaves))

    def probabilities_at(self, model: Any, leaves: Array) -> Array:
        """Return a single tree's class probabilities at the leaves with these ids."""
        raise NotImplementedError

    def members(self, model: Any, X: Any) -> list[Member]:
        """List an ensemble's models. Rows, if not None, show its columns' types."""
        raise NotImplementedError

    def categories(self, model: Any, X: Any) -> dict[int, Sequence[Any]]:
        """Return the categories that an ensemble reads from a frame, by column."""
        return {}

    def member_rows(self, model: Any, X: Any) -> Any:
        """Check rows against an ensemble, and convert them for its members."""
        raise NotImplementedError

    def training_rows(self, model: Any) -> float | None:
        """Say how many rows the model was fitted on, if it shows that."""
        return None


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
