"""Rows and columns of users' data, in whatever container they come."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable

from sklearn_treestab.utils import Array
from sklearn_treestab.utils._validation import ParameterError


class Factor(NamedTuple):
    """A column as its distinct values, and each row's position among them.

    Position -1 is a missing value. Unless the column's type ``declared`` the values,
    they may include missing ones.
    """

    values: list[Any]
    positions: Array
    declared: bool = False

    def distinct(self) -> Array:
        """Return the values and then None, so that ``positions`` can index them."""
        return np.fromiter([*self.values, None], object, len(self.values) + 1)


def is_frame(X: Any) -> bool:
    """Say whether ``X`` is a pandas, polars or Arrow table."""
    return hasattr(X, "columns") and not isinstance(X, np.ndarray)


def take_rows(X: Any, rows: Array) -> Any:
    """Copy rows by position, and keep the container's type."""
    if X is None:
        return None
    # scikit-learn 1.6 cannot index Arrow, nor later releases of polars.
    library = type(X).__module__.partition(".")[0]
    if library in ("pyarrow", "polars"):
        return X.take(rows) if library == "pyarrow" else X[rows]
    return _safe_indexing(*indexable(X), rows)


def as_table(X: Any) -> Any:
    """Return ``X`` in a two-dimensional form that :func:`read_column` can read."""
    if is_frame(X):
        return X
    if sparse.issparse(X):
        return X.tocsc()
    # An object array keeps the numbers in a mixed list from becoming strings.
    table = np.asarray(X, dtype=object if isinstance(X, (list, tuple)) else None)
    if table.ndim != 2:
        raise ValueError(
            f"X must have shape (n_rows, n_features); got shape {table.shape}. "
            "Use X.reshape(1, -1) for one row or X.reshape(-1, 1) for one feature."
        )
    return table


def column_names(X: Any) -> list[str] | None:
    """Return a dataframe's column names, if all of them are strings."""
    if not is_frame(X):
        return None
    names = list(X.column_names if hasattr(type(X), "column_names") else X.columns)
    return names if all(isinstance(name, str) for name in names) else None


def select_columns(X: Any, names: list[str]) -> Any:
    """Pick a dataframe's columns by name, or return it whole if it cannot give them."""
    given = column_names(X) or []
    places = {name: place for place, name in enumerate(given)}
    if given == names or len(places) < len(given) or not places.keys() >= set(names):
        return X
    return take_columns(X, [places[name] for name in names])


def take_columns(frame: Any, positions: list[int]) -> Any:
    """Pick a dataframe's columns by position."""
    if hasattr(frame, "iloc"):  # narwhals refuses a frame that repeats any name
        return frame.iloc[:, positions]
    return nw.from_native(frame, eager_only=True)[:, positions].to_native()


def default_names(n_features: int) -> tuple[str, ...]:
    """Name unnamed features as scikit-learn does."""
    return tuple(f"x{position}" for position in range(n_features))


def read_column(table: Any, position: int) -> Array | Factor:
    """Read one column of :func:`as_table`'s result."""
    if sparse.issparse(table):
        return table[:, [position]].toarray().ravel()
    if isinstance(table, np.ndarray):
        return table[:, position]
    if hasattr(table, "iloc"):  # narwhals refuses a frame that repeats any name
        return read_series(table.iloc[:, position])
    return read_series(nw.from_native(table, eager_only=True)[:, position].to_native())


def time_columns(table: Any) -> dict[int, bool]:
    """Find the columns of dates or durations, and say whether each has a time zone."""
    if not is_frame(table):
        is_time = table.dtype.kind in "mM"
        return dict.fromkeys(range(table.shape[1]), False) if is_time else {}
    if hasattr(table, "iloc"):
        return {
            at: getattr(getattr(one, "pyarrow_dtype", one), "tz", None) is not None
            for at, one in enumerate(table.dtypes.to_numpy())
            if one.kind in "mM"
        }
    return {
        at: getattr(one, "time_zone", None) is not None
        for at, one in enumerate(nw.from_native(table, eager_only=True).schema.values())
        if isinstance(one, (nw.Date, nw.Datetime, nw.Duration))
    }


def read_numeric(table: Any, position: int) -> Array | Factor:
    """Read a column for its thresholds: dates with a time zone become dates in UTC."""
    values = read_column(table, position)
    if isinstance(values, Factor) or values.dtype != object:
        return values
    if not time_columns(table).get(position):
        return values
    series = nw.from_native(take_columns(table, [position]), eager_only=True)[:, 0]
    return series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()


def read_columns(table: Any) -> Iterator[Array | Factor]:
    """Read every column, which pandas does faster than one at a time."""
    if hasattr(table, "iloc"):
        return (read_series(series) for _, series in table.items())
    return (read_column(table, position) for position in range(table.shape[1]))


def read_series(native: Any) -> Array | Factor:
    """Read a series. It is a factor if its type holds categories, text or booleans."""
    own_type: Any = getattr(native, "dtype", None)
    if isinstance(own_type, np.dtype):
        return native.to_numpy()
    if getattr(own_type, "name", None) == "category":
        return Factor(own_type.categories.tolist(), native.array.codes, True)
    series = nw.from_native(native, series_only=True)
    dtype, missing = series.dtype, series.is_null().to_numpy()
    is_plain_time = dtype.is_temporal() and not getattr(dtype, "time_zone", None)
    if dtype.is_float() or is_plain_time or (dtype.is_integer() and not missing.any()):
        return series.to_numpy()
    if dtype not in (nw.String, nw.Boolean, nw.Categorical, nw.Enum):
        # As objects, large integers keep every digit beside a missing value.
        return np.where(missing, np.array(None), np.fromiter(series.to_list(), object))
    known = series.filter(~series.is_null())
    if dtype != nw.Boolean:
        known = known.cast(nw.String)
    listed = isinstance(dtype, nw.Enum) and list(dtype.categories)
    values = listed or known.unique().to_list()
    positions = np.full(len(missing), -1)
    if values:
        codes = known.replace_strict(values, range(len(values)), return_dtype=nw.Int64)
        positions[~missing] = codes.to_numpy()
    return Factor(values, positions, bool(listed))


def column(table: Any, position: int) -> Array:
    """Return one column as an array, in which None or NaN is missing."""
    return _expanded(read_column(table, position))


def _expanded(values: Array | Factor) -> Array:
    return values.distinct()[values.positions] if isinstance(values, Factor) else values


def as_numbers(values: Array | Factor, name: str) -> Array:
    """Return a column as float64, with NaN for missing values. It may be no copy."""
    values = _expanded(values)
    if values.dtype.kind == "c":
        raise ValueError(
            f"Complex data not supported: column {name!r} of X is complex. Pass its "
            "real and imaginary parts as two columns."
        )
    try:
        if values.dtype == object and not all(
            issubclass(kind, Number) for kind in set(map(type, values))
        ):
            values = np.where(missing_mask(values), np.nan, values)
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ParameterError(
            f"Column {name!r} of X is read as numeric, so it must hold numbers "
            f"({error}). Check the order and the types of the columns."
        ) from error


def numeric_column(table: Any, position: int, name: str) -> Array:
    """Return one column as :func:`as_numbers` does, with NaN for missing times too."""
    values = read_numeric(table, position)
    numbers = as_numbers(values, name)
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        numbers[np.isnat(values)] = np.nan
    return numbers


def is_missing(value: Any) -> bool:
    """Say whether a scalar is None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True


def missing_mask(values: Array) -> Array:
    """Mark the missing entries of a one-dimensional array."""
    if values.dtype == object:
        return np.fromiter(map(is_missing, values), dtype=bool, count=len(values))
    return values != values


def any_missing(values: Array | Factor) -> bool:
    """Say whether a column has a missing value."""
    if isinstance(values, Factor):
        return bool((values.positions < 0).any())
    return bool(missing_mask(values).any())


def holds_pandas_na(table: Any, position: int) -> bool:
    """Say whether a column hands scikit-learn pandas' NA, and not NaN in its place."""
    if isinstance(table, np.ndarray):
        values = table[:, position]
    elif hasattr(table, "iloc"):
        series = table.iloc[:, position]
        is_text = series.dtype.kind in "OU"  # it makes floats of nullable numbers
        values = np.asarray(series[series.isna()] if is_text else [])
    else:
        return False
    return any(kind.__name__ == "NAType" for kind in set(map(type, values)))


def columns_with_missing(X: Any) -> frozenset[int]:
    """Return the positions of the columns that have missing values."""
    if sparse.issparse(X):
        entries = X.tocoo()
        return frozenset(entries.col[np.isnan(entries.data)].tolist())
    with suppress(ValueError):  # a list of texts, say, has no columns
        return frozenset(
            position
            for position, one in enumerate(read_columns(as_table(X)))
            if any_missing(one)
        )
    return frozenset()


def plain(value: Any) -> Any:
    """Turn a NumPy scalar into the Python one."""
    return value.item() if isinstance(value, np.generic) else value


def as_category(value: Any) -> Any:
    """Return a category as a string or a number, which is all that a tree stores.

    Equal dates and durations get the same text, whatever their type and their unit.
    """
    if isinstance(value, np.datetime64):
        exact = value.astype("datetime64[us]")
        if exact != value:
            return str(value).replace("T", " ")
        value = exact.item()
    if isinstance(value, datetime):
        value = value.astimezone(timezone.utc) if value.tzinfo else value
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, np.timedelta64):
        return _duration(int(value.astype("timedelta64[ns]").astype(np.int64)))
    if isinstance(value, timedelta):
        whole = value // timedelta(microseconds=1)
        return _duration(1000 * whole + getattr(value, "nanoseconds", 0))
    value = plain(value)
    return value if isinstance(value, (str, int, float)) else str(value)


def _duration(nanoseconds: int) -> str:
    seconds, rest = divmod(abs(nanoseconds), 10**9)
    days, seconds = divmod(seconds, 86_400)
    parts = [f"{days} day{'s' * (days != 1)}"] if days else []
    if seconds or rest or not days:
        parts.append(
            str(timedelta(seconds=seconds)) + f".{rest:09}".rstrip("0.") * bool(rest)
        )
    return "-" * (nanoseconds < 0) + " ".join(parts)


def writable(X: Any) -> Any:
    """Copy float32 rows that may be read-only, where NaN crashes some trees."""
    if isinstance(X, np.ndarray):
        return np.array(X) if X.dtype == np.float32 and not X.flags.writeable else X
    is_float32 = hasattr(X, "iloc") and is_frame(X) and (X.dtypes == np.float32).all()
    return X.copy() if is_float32 else X


def without_zero_weights(weights: Array | None, X: Any, y: Any) -> tuple[Any, Any]:
    """Drop the rows of weight 0. Nothing is copied if there are none."""
    if weights is None or weights.all():
        return X, y
    rows = np.flatnonzero(weights)
    return take_rows(X, rows), take_rows(y, rows)
