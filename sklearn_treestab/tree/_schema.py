"""The input columns of a tree, and how they are found among a table's."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy import sparse

from sklearn_treestab.utils._dataframes import (
    Factor,
    column_names,
    is_frame,
    plain,
    read_column,
    read_numeric,
    time_columns,
)

DEFAULT_NAME = re.compile(r"x(0|[1-9][0-9]{0,17})")
#: Ends the NumPy type, and the text, of dates that had a time zone.
IN_UTC = "+00:00"
#: What :func:`type_of` can return.
DTYPE = re.compile(
    r"text|boolean|integer|float32|float64|other"
    r"|(datetime|timedelta)64\[([YMWDhms]|[mun]s)\](\+00:00)?"
)


class Column(NamedTuple):
    """What a tree knows of one input column."""

    #: How the model reads it. Of an "ignored" column nothing else is kept.
    kind: Literal["number", "category", "any", "ignored"] = "any"
    #: Its type in the rows that the tree was read with; see :func:`type_of`.
    dtype: str | None = None
    #: The categories that the model knows, in the order of their codes.
    categories: tuple[Any, ...] = ()
    #: For a booster that was read without rows: the columns that it was taken to have
    #: read as numbers. If one of them holds categories, this column holds codes.
    rivals: tuple[int, ...] = ()
    #: Whether those rows held only whole numbers.
    whole: bool = False
    #: Special codes in those rows, such as -999, each with a bound that sets it apart.
    codes: tuple[tuple[float, float], ...] = ()


ANY, NUMBER, IGNORED = Column(), Column("number"), Column("ignored")


@dataclass(frozen=True)
class Schema:
    """A tree's input columns."""

    names: tuple[str, ...]
    columns: tuple[Column, ...]
    #: Whether the names are the user's, rather than x0, x1 and so on.
    named: bool = True
    #: Whether these are all the columns of the data, in order.
    complete: bool = True

    @classmethod
    def of(
        cls, names: Iterable[str], named: bool = True, complete: bool = True
    ) -> Schema:
        """Make the schema of columns of which only the names are known."""
        names = tuple(map(str, names))
        return cls(names, (ANY,) * len(names), bool(named), bool(complete))

    @property
    def usable(self) -> list[int]:
        """The features that the model may use."""
        return [at for at, one in enumerate(self.columns) if one.kind != "ignored"]

    def locate(self, table: Any, features: Sequence[int]) -> list[int]:
        """Find features among the columns: by name if both have names, or by place."""
        wanted = [self.names[feature] for feature in features]
        names = column_names(table)
        if names is not None and (self.named or not self._is_by_place(names)):
            spelled, counts = spelled_as(wanted, names), Counter(names)
            absent = [name for name in spelled if counts[name] != 1]
            if not absent:
                places = {name: place for place, name in enumerate(names)}
                return [places[name] for name in spelled]
            if self.named:
                refuse_misspelled(absent, [n for n in names if n not in self.names])
                raise ValueError(
                    f"The columns of X do not match the tree's features: {absent[:5]} "
                    "must each occur exactly once. Pass the columns that it was "
                    "fitted on."
                )
        width = table.shape[1]
        if self.complete:
            if width != len(self.names):
                raise ValueError(
                    f"X has {width} columns, but the tree was fitted on "
                    f"{len(self.names)} features. Pass the same columns."
                )
            return list(features)
        if self.named:
            raise ValueError(
                "X has no column names, and this tree knows its features only by name. "
                "Pass a dataframe, or give feature_names to Tree.from_nested."
            )
        positions = [int(name[1:]) for name in wanted]
        if max(positions, default=-1) >= width:
            raise ValueError(
                f"X has {width} columns, but the tree splits on feature "
                f"x{max(positions)}. Pass the columns that it was fitted on."
            )
        return positions

    def _is_by_place(self, names: list[str]) -> bool:
        """Say whether a tree without names must read these columns by place.

        Its x1 is the second column, whatever the user calls that. Only a frame that
        drops some of the default names, or adds others to all of them, is read by name.
        """
        given, own = set(names), set(self.names)
        return self.complete and not (given < own or given > own)

    def find(self, table: Any, names: Sequence[str]) -> dict[int, int]:
        """Return the position of each usable feature among a table's ``names``.

        A feature may be absent, but neither respelled nor text in place of numbers.
        """
        spelled = spelled_as(self.names, names)
        places = {name: place for place, name in enumerate(names)}
        absent = [spelled[at] for at in self.usable if spelled[at] not in places]
        refuse_misspelled(absent, places.keys() - spelled)
        found = {at: places[spelled[at]] for at in self.usable if spelled[at] in places}
        for feature, position in found.items():
            self.refuse_text(feature, table, position)
        return found

    def refuse_text(self, feature: int, table: Any, position: int) -> None:
        """Refuse text at ``position`` if the model read numbers for that feature."""
        column = self.columns[feature]
        is_coded = column.categories and all(
            type(one) in (int, float) for one in column.categories
        )
        # An array of strings has no other way to hold numbers beside categories.
        is_typed = is_frame(table) or table.dtype == object
        if (
            is_typed
            and column.dtype != "text"
            and (column.kind == "number" or is_coded)
        ):
            values = read_column(table, position)
            if (text := _first_text(values)) is not None:
                raise ValueError(
                    f"Column {self.names[feature]!r} of X holds text, such as "
                    f"{text[:40]!r}, where the model was fitted on numbers. Convert "
                    "it to numbers, and check the order of the columns."
                )


def schema_with(
    names: Sequence[str],
    categories: Iterable[Sequence[Any] | None],
    named: bool,
    ignored: Iterable[int] = (),
) -> Schema:
    """Make a schema from each column's ``categories``, or None where it has numbers."""
    columns = [
        NUMBER if known is None else Column("category", categories=tuple(known))
        for known in categories
    ]
    for feature in ignored:
        columns[feature] = IGNORED
    return Schema(tuple(names), tuple(columns), named)


def _first_text(values: Any) -> str | None:
    if not isinstance(values, Factor) and values.dtype != object:
        return None
    entries = values.values if isinstance(values, Factor) else values
    if not any(issubclass(kind, str) for kind in set(map(type, entries))):
        return None
    return next(str(one) for one in entries if isinstance(one, str))


def type_of(table: Any, position: int) -> str:
    """Name a column's type, alike in every library.

    It is "text", "boolean", "integer", "float32", "float64", "other", or the NumPy type
    of dates or durations, which ends in ``IN_UTC`` if they have a time zone.
    """
    is_sparse = sparse.issparse(table)
    values = table.data if is_sparse else read_numeric(table, position)
    if isinstance(values, Factor) or values.dtype == object:
        entries = values.values if isinstance(values, Factor) else values
        kinds = {type(plain(one)) for one in {type(e): e for e in entries}.values()}
        for kind, name in (str, "text"), (bool, "boolean"), (int, "integer"):
            if kind in kinds and (kind is not int or float not in kinds):
                return name
        return "float64" if float in kinds else "other"
    if values.dtype.kind in "mM":
        return values.dtype.name + IN_UTC * time_columns(table)[position]
    if values.dtype.kind == "f":
        return "float32" if values.dtype == np.float32 else "float64"
    names = {"b": "boolean", "i": "integer", "u": "integer", "U": "text", "T": "text"}
    return names.get(values.dtype.kind, "other")


def refuse_other_unit(name: str, known: str | None, table: Any, position: int) -> None:
    """Refuse times that a model would count otherwise than those of type ``known``."""
    if known and "time" in known and position in time_columns(table):
        known, given = (
            one.removesuffix(IN_UTC) for one in (known, type_of(table, position))
        )
        if given != known:
            raise ValueError(
                f"Column {name!r} comes both as {given} and as {known}, and a model "
                "reads a time as a count of its unit. Give all rows the type that the "
                "model was fitted on, with astype in pandas or cast in polars."
            )


def spelled_as(fitted: Iterable[str], given: Sequence[str]) -> list[str]:
    """Spell a model's columns as ``given`` does: LightGBM replaces their spaces."""
    spelled = {name.replace(" ", "_"): name for name in given}
    spelled |= {name: name for name in given}
    return [spelled.get(name, name) for name in fitted]


def look_alikes(new: Iterable[Any], known: Iterable[Any]) -> dict[str, Any]:
    """Map each ``new`` text to a ``known`` value that differs only in spelling.

    That is in letter case, in outer spaces, or as "1" does from 1.
    """
    known = list(known)
    same, folded = set(known), {str(one).strip().casefold(): one for one in known}
    return {
        one: folded[key]
        for one in new
        if isinstance(one, str)
        and one not in same
        and (key := one.strip().casefold()) in folded
    }


def refuse_look_alikes(name: str, values: Iterable[Any], known: Iterable[Any]) -> None:
    """Refuse ``values`` of a column that merely respell a previous model's own."""
    for given, own in look_alikes(values, known).items():
        raise ValueError(
            f"Column {name!r} of X has the category {given!r} where previous has "
            f"{own!r}: they differ only in letter case or in spaces. Spell it as "
            "before, or give it a name of its own."
        )


def refuse_misspelled(absent: Iterable[str], others: Iterable[str]) -> None:
    """Refuse needed columns that are ``absent`` if ``others`` merely respell them."""
    for given, needed in look_alikes(others, absent).items():
        raise ValueError(
            f"X has the column {given!r} where the model has {needed!r}: the names "
            f"differ only in letter case or in spaces. Rename it to {needed!r}."
        )
