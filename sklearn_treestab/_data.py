"""Rows and columns of users' data, in whatever container they come."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]


def is_frame(X: Any) -> bool:
    """Say whether ``X`` is a pandas, polars or Arrow table."""
    return hasattr(X, "columns") and not isinstance(X, np.ndarray)


def n_rows(X: Any, name: str = "X") -> int:
    """Count the rows of ``X``, which the caller knows as ``name``."""
    shape = getattr(X, "shape", None)
    if shape:
        return int(shape[0])
    if hasattr(X, "__len__") and shape is None and not isinstance(X, (str, dict)):
        return len(X)
    if hasattr(X, "__array__") and np.ndim(array := np.asarray(X)):
        return len(array)
    raise TypeError(
        f"{name} must be an array, a dataframe or a list with one entry per row; "
        f"got {type(X).__name__}."
    )


def require_rows(X: Any, name: str = "X") -> int:
    """Count the rows of ``X``, and refuse to go on without any."""
    count = n_rows(X, name)
    if count == 0:
        raise ValueError(f"{name} has no rows. Pass at least one row.")
    return count


def require_length(values: Any, expected: int, name: str, like: str = "X") -> None:
    """Refuse ``values`` unless it has as many rows as ``like``."""
    count = n_rows(values, name)
    if count != expected:
        raise ValueError(
            f"{name} and {like} differ in length: {count} and {expected} rows. "
            f"Pass one entry of {name} for each row of {like}."
        )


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
    """Return one column of :func:`as_table`'s result, with None or NaN for gaps."""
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
    """Return one column as float64, with NaN for gaps."""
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


def check_weights(
    sample_weight: Any, count: int, name: str = "sample_weight", like: str = "X"
) -> Array | None:
    """Return valid row weights as float64, or None if there are none."""
    if sample_weight is None:
        return None
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold one number per row ({error}).") from error
    if weights.ndim == 0:  # scikit-learn reads a scalar as every row's weight
        weights = np.full(count, weights)
    if weights.ndim != 1:
        raise ValueError(
            f"{name} must be one-dimensional; got shape {weights.shape}. "
            "Pass one weight per row."
        )
    require_length(weights, count, name, like)
    if not np.isfinite(weights).all():
        raise ValueError(f"{name} has NaN or infinite values. Use 0 to drop a row.")
    if (weights < 0).any():
        raise ValueError(f"{name} has negative values. Use 0 to drop a row.")
    if not weights.any():
        raise ValueError(
            f"{name} is all zero, so no row counts. Give some rows a positive weight."
        )
    return weights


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
