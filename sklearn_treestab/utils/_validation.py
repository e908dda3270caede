"""Checks of arguments: rows, weights, seeds and parameters."""

from __future__ import annotations

import math
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from sklearn_treestab.utils import Array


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


class ParameterError(ValueError, TypeError):
    """An argument has a wrong type or value. Either ``except`` clause catches it."""

    @classmethod
    def of(cls, name: str, expected: str, value: Any) -> ParameterError:
        """Make the error that says what an argument must be."""
        return cls(f"{name} must be {expected}; got {value!r}.")


def check_number(
    value: Any,
    name: str,
    low: float = 0,
    high: float = math.inf,
    closed: Literal["left", "right", "both", "neither"] = "left",
) -> float:
    """Return a number from an interval; by default, a finite one of 0 or more."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    expected = f"a number in {opening}{low}, {high}{closing}"
    limits = {"min_val": low, "max_val": high, "include_boundaries": closed}
    return float(_check_scalar(value, name, expected, Real, **limits))


def check_count(value: Any, name: str, least: int) -> int:
    """Return an integer that is at least ``least``."""
    expected = f"an integer of {least} or more"
    return int(_check_scalar(value, name, expected, Integral, min_val=least))


def check_limit(value: Any, name: str, least: int) -> int | None:
    """Return an integer that is at least ``least``, or None for no limit."""
    if value is None:
        return None
    expected = f"an integer of {least} or more, or None for no limit"
    return int(_check_scalar(value, name, expected, Integral, min_val=least))


def _check_scalar(
    value: Any, name: str, expected: str, kind: Any, **limits: Any
) -> Any:
    with suppress(TypeError, ValueError):
        # check_scalar lets booleans and NaN through.
        if not isinstance(value, bool) and value == value:
            return check_scalar(value, name, kind, **limits)
    raise ParameterError.of(name, expected, value)


def check_flag(value: Any, name: str) -> bool:
    """Return a boolean."""
    if not isinstance(value, (bool, np.bool_)):
        raise ParameterError.of(name, "True or False", value)
    return bool(value)


def check_choice(value: Any, name: str, *choices: str) -> None:
    """Refuse an argument that is not one of a few strings."""
    if not isinstance(value, str) or value not in choices:
        raise ParameterError.of(name, f"one of {list(choices)}", value)


def fixed_seed(random_state: Any) -> int:
    """Turn any ``random_state`` into one seed, so that every use draws alike."""
    try:
        generator = check_random_state(random_state)
    except ValueError as error:
        expected = "None, a seed from 0 to 2**32 - 1, or a numpy.random.RandomState"
        raise ParameterError.of("random_state", expected, random_state) from error
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(generator.randint(np.iinfo(np.int32).max))
