"""Turn columns of any type into numbers or category codes."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sklearn_treestab._data import Array, column, is_missing, missing_mask, plain
from sklearn_treestab.tree._routing import category_codes

#: A feature's categories in order, or None if it is numeric.
Categories: TypeAlias = tuple[Any, ...] | None


class Factor(NamedTuple):
    """A column as its distinct values, and each row's position among them.

    Position -1 is a missing value. Unless the column's type ``declared`` the values,
    they are in no order and may include missing ones.
    """

    values: list[Any]
    positions: Array
    declared: bool = False


def read_series(series: Any) -> Array | Factor:
    """Read a pandas or polars series. It is a factor if its type says so."""
    dtype = series.dtype
    if hasattr(series, "iloc"):
        if isinstance(dtype, np.dtype):
            return series.to_numpy()
        if dtype.name == "category":
            return Factor(dtype.categories.tolist(), series.array.codes, True)
        if dtype.kind == "f":
            return series.to_numpy(dtype=np.float64, na_value=np.nan)
        if dtype.kind in "mM":
            return series.to_numpy()
        if dtype.kind in "iu" and not series.hasnans:
            return series.to_numpy(dtype=f"{dtype.kind}8")
        positions, values = series.factorize()
        if dtype.kind == "b" or dtype.name.startswith(("str", "dictionary")):
            return Factor(values.tolist(), positions)
        return np.append(values.to_numpy(dtype=object), np.array(None))[positions]
    if type(dtype).__name__ == "Enum":
        positions = series.to_physical().cast(int).fill_null(-1).to_numpy()
        return Factor(dtype.categories.to_list(), positions, True)
    return series.to_numpy()


def read_columns(table: Any) -> Iterator[Array | Factor]:
    """Yield the columns of an array or a dataframe."""
    if hasattr(table, "iloc"):
        yield from (read_series(series) for _, series in table.items())
    elif hasattr(table, "get_columns"):
        yield from map(read_series, table.get_columns())
    else:
        yield from (column(table, position) for position in range(table.shape[1]))


def as_factor(values: Array | Factor, what: str) -> Factor:
    """Find the distinct values of a column."""
    if isinstance(values, Factor):
        return values
    if values.dtype.kind not in "OT":
        distinct, positions = np.unique(values, return_inverse=True)
        return Factor(distinct.tolist(), positions)
    items = values.tolist()
    try:
        index = {value: place for place, value in enumerate(dict.fromkeys(items))}
    except TypeError as error:
        raise TypeError(
            f"{what} cannot be read ({error}): each entry of the argument must be a "
            "string, a boolean or a number."
        ) from error
    return Factor(list(index), np.fromiter(map(index.get, items), np.intp, len(items)))


def holds_categories(values: Array | Factor, name: str) -> bool:
    """Say whether a column's type, or else its entries, make it categorical."""
    if isinstance(values, Factor):
        return True
    if values.dtype != object:
        return values.dtype.kind in "bSUT"
    kinds = set(map(type, values))
    words = {kind for kind in kinds if issubclass(kind, (str, bytes, bool, np.bool_))}
    if words and words != kinds:
        others = (value for value in values if type(value) not in words)
        for value in others:
            if not np.isscalar(value) and hasattr(value, "__len__"):
                break  # as_factor says what is wrong with a container
            if not is_missing(value):
                raise TypeError(
                    f"Column {name!r} of X mixes strings or booleans with values such "
                    f"as {value!r}. Convert it to one type, or name it in "
                    "categorical_features."
                )
    return bool(words)


def learn_categories(factor: Factor, used: Array | None) -> tuple[Any, ...]:
    """Return the declared categories, or else those of the ``used`` rows, sorted."""
    values = factor.values
    if factor.declared and set(map(type, values)) == {str}:
        return tuple(values)
    if not factor.declared:
        seen = np.zeros(len(values) + 1, dtype=bool)
        seen[factor.positions if used is None else factor.positions[used]] = True
        values = [values[place] for place in np.flatnonzero(seen[:-1]).tolist()]
        values = [plain(value) for value in values if not is_missing(value)]
        values.sort(
            key=lambda v: (0, v) if isinstance(v, (int, float)) else (1, str(v))
        )
    return tuple(dict.fromkeys(_simplify(plain(value)) for value in values))


def _simplify(category: Any) -> Any:
    """Return a string or a number, which is all that a stored tree can hold."""
    if isinstance(category, float) and category.is_integer():
        return int(category)  # gaps, or an ensemble, turn integer codes into floats
    # Other values are found again by their text.
    return category if isinstance(category, (str, int, float)) else str(category)


def encode_categories(factor: Factor, categories: tuple[Any, ...]) -> Array:
    """Return each row's position in ``categories``; -1 if it has none."""
    if factor.declared and tuple(factor.values) == categories:
        return factor.positions
    values = np.fromiter([*factor.values, None], object, len(factor.values) + 1)
    codes = category_codes(values, {v: code for code, v in enumerate(categories)})
    return np.where(codes < len(categories), codes, -1).astype(np.intc)[
        factor.positions
    ]


def encode_numbers(values: Array | Factor, name: str) -> Array:
    """Return a numeric column as float64, with NaN for gaps."""
    if isinstance(values, Factor):
        distinct = np.fromiter([*values.values, None], object, len(values.values) + 1)
        values = distinct[values.positions]
    if values.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: column {name!r} of X is complex. Pass its "
            "real and imaginary parts as two columns."
        )
    if values.dtype.kind in "mM":
        raise TypeError(
            f"Column {name!r} of X holds dates or durations. Convert them to numbers, "
            "or name the column in categorical_features."
        )
    try:
        if values.dtype == object and not all(
            issubclass(kind, Number) for kind in set(map(type, values))
        ):
            values = np.where(missing_mask(values), np.nan, values)
        return values.astype(np.float64, copy=False)
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} of X must hold numbers or strings ({error}). Convert it, "
            "or name it in categorical_features."
        ) from error
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"Column {name!r} of X is read as numeric, but holds other values "
            f"({error}). Check the order and the types of the columns."
        ) from error
