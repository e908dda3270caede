"""The columns that a refit gets: those of the previous version, in their order.

Any other column of ``X`` may be an id or the outcome itself, and a learner's settings,
such as monotone constraints, refer to columns by position.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer

from sklearn_treestab.tree._read._inputs import check_new_columns, listed_columns
from sklearn_treestab.tree._read._libraries import find_reader
from sklearn_treestab.tree._read._libraries._protocol import UnreadableTreeError
from sklearn_treestab.tree._read._model import ModelView
from sklearn_treestab.tree._read._version import schema_of
from sklearn_treestab.tree._schema import refuse_look_alikes, spelled_as
from sklearn_treestab.utils._dataframes import column_names, read_column, select_columns
from sklearn_treestab.utils._estimators import is_for_stopping
from sklearn_treestab.utils._labels import as_factor


@dataclass(frozen=True)
class Columns:
    """The names of the columns of ``X``, by what an update does with them."""

    given: list[str]
    #: Those that the learner is handed, in order, and those that it may use.
    handed: list[str]
    usable: set[str]

    @classmethod
    def of(cls, model: Any, previous: Any, X: Any) -> Columns | None:
        """Choose for an anchored model. None if ``previous`` or ``X`` has no names."""
        given = column_names(X)
        schema = None if previous is None else schema_of(previous)
        if not (given and schema and schema.named and schema.complete):
            return None
        added, learner = check_new_columns(model.new_columns, given), model._learner()
        old = spelled_as(schema.names, given)
        order = [*old, *(name for name in given if name not in old)]
        if model.estimator is None:
            listed = listed_columns(learner, order)
        else:
            listed = listed_columns(learner, given, schema)
        usable = {*(old[at] for at in schema.usable), *listed, *added}
        handed = set(usable)
        for step in learner.get_params().values():
            if isinstance(step, ColumnTransformer):  # it needs those that it drops
                keys = [key for _, part, key in step.transformers if part == "drop"]
                handed |= {*old, *(key for key in keys if isinstance(key, str))}
                handed.update(*(key for key in keys if isinstance(key, (list, tuple))))
        handed &= set(given)
        return cls(given, [name for name in order if name in handed], usable)

    @property
    def are_lacking(self) -> bool:
        """Whether ``X`` lacks a column that the previous version may use."""
        return not self.usable <= set(self.given)

    def select(self, value: Any) -> Any:
        """Pick the handed columns of ``X``, or of the frames like it in a list."""
        if type(value) in (list, tuple):
            return type(value)(map(self.select, value))
        is_alike = set(self.handed) <= set(column_names(value) or ()) <= set(self.given)
        return select_columns(value, self.handed) if is_alike else value

    def select_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Give the rows that stop a booster early the same columns."""
        return {
            key: self.select(value) if is_for_stopping(key) else value
            for key, value in params.items()
        }

    def check(self, refit: Any) -> None:
        """Refuse a refit that has let in a column which it was only handed to drop."""
        if set(self.handed) <= self.usable or not (schema := schema_of(refit)):
            return
        used = {schema.names[at] for at in schema.usable}
        if leaked := sorted(used & set(self.handed) - self.usable):
            raise ValueError(
                f"estimator uses the columns {leaked}, which previous ignored. Drop "
                "them from X, or name them in new_columns to let them in."
            )


def refuse_respelled(members: Sequence[Any], X: Any) -> None:
    """Refuse a category of a frame that merely respells one which the members know.

    They would take it for a new one, and a refit would look better than it is.
    """
    if not (given := column_names(X)):
        return
    known: dict[str, list[Any]] = {}
    tables: dict[str, Any] = {}
    for member in members:
        for name, categories, rows in _categories_of(member, X, given):
            known.setdefault(name, []).extend(categories)
            tables[name] = rows
    for name, rows in tables.items():
        read = read_column(rows, (column_names(rows) or []).index(name))
        values, codes, _ = as_factor(read, f"Column {name!r} of X")
        held = (values[code] for code in np.unique(codes[codes >= 0]))
        refuse_look_alikes(name, held, known[name])


def _categories_of(
    member: Any, X: Any, given: list[str]
) -> Iterator[tuple[str, Sequence[Any], Any]]:
    """Yield a column's name, the categories known for it, and the rows that hold it.

    Encoders know columns of ``X``, and a booster those that the steps hand it.
    """
    if (schema := schema_of(member)) and schema.named:
        names = spelled_as(schema.names, given)
        for name, column in zip(names, schema.columns, strict=True):
            if column.categories and name in given:
                yield name, column.categories, X
    view = ModelView(member, X)
    if (reader := find_reader(view.parts.core)) is None:
        return
    # The members say themselves what else is wrong with the rows.
    with suppress(UnreadableTreeError, ValueError, IndexError):
        rows = view.rows_after_steps
        if names := column_names(rows) or []:
            for at, categories in reader.categories(view.parts.core, rows).items():
                yield names[at], categories, rows
