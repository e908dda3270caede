"""Rows and columns of users' data, in whatever container they come."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab.utils import Array


def is_frame(X: Any) -> bool:
    """Say whether ``X`` is a pandas, polars or Arrow table."""
    return hasattr(X, "columns") and not isinstance(X, np.ndarray)


def take_rows(X: Any, rows: Array) -> Any:
    """Copy rows by position, and keep the container's type."""
    if X is None:
        return None
    if hasattr(X, "iloc") or type(X).__module__.startswith("pyarrow"):
        return X.take(rows)
    if sparse.issparse(X):
        return (X if X.format in ("csr", "csc") else X.tocsr())[rows]
    if isinstance(X, (list, tuple, range)):
        return [X[row] for row in rows]
    return X[rows] if hasattr(X, "__getitem__") else np.asarray(X)[rows]


def as_table(X: Any) -> Any:
    """Return ``X`` in a two-dimensional form that :func:`column` can read."""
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


def default_names(n_features: int) -> tuple[str, ...]:
    """Name unnamed features as scikit-learn does."""
    return tuple(f"x{position}" for position in range(n_features))


def column(table: Any, position: int) -> Array:
    """Return one column of :func:`as_table`'s result; None or NaN is missing."""
    if sparse.issparse(table):
        return table[:, [position]].toarray().ravel()
    if isinstance(table, np.ndarray):
        return table[:, position]
    if hasattr(table, "iloc"):
        series = table.iloc[:, position]
        if isinstance(series.dtype, np.dtype) and series.dtype != object:
            return series.to_numpy()
        return np.where(series.isna(), np.array(None), series.astype(object))
    if hasattr(table, "to_series"):
        return table.to_series(position).to_numpy()
    return table.column(position).to_numpy(zero_copy_only=False)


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


def numeric_column(table: Any, position: int, name: str) -> Array:
    """Return one column as float64, with NaN for missing values."""
    values = column(table, position)
    try:
        if values.dtype == object:
            values = np.where(missing_mask(values), np.nan, values)
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {name!r} of X must hold numbers, because a tree compares it "
            f"with a threshold ({error}). Check the order and the types of the columns."
        ) from error


def plain(value: Any) -> Any:
    """Turn a NumPy scalar into the Python one."""
    return value.item() if isinstance(value, np.generic) else value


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


def columns_with_missing(X: Any) -> frozenset[int]:
    """Return the positions of the columns that have missing values."""
    if sparse.issparse(X):
        entries = X.tocoo()
        return frozenset(entries.col[np.isnan(entries.data)].tolist())
    with suppress(ValueError):  # a list of texts, say, has no columns
        table = as_table(X)
        positions = range(table.shape[1])
        return frozenset(p for p in positions if missing_mask(column(table, p)).any())
    return frozenset()
