"""Region ids and labels as small integers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import Factor, missing_mask
from sklearn_treestab.utils._validation import require_rows


def compact(codes: Array, count: int) -> Array:
    """Store codes from ``range(count)`` in as few bytes as will do."""
    kind = np.uint8 if count <= 2**8 else np.uint16 if count <= 2**16 else np.int32
    return codes.astype(kind, copy=False)


def encode(values: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, and each row's position among them."""
    if values.dtype.kind in "iu":
        values = np.ascontiguousarray(values)
        low, high = int(values.min()), int(values.max())
        if low >= 0 and high < 4 * len(values) + 1024:  # no need to sort
            values = values.astype(np.intp, copy=False)
            present = np.zeros(high + 1, dtype=bool)
            present[values] = True
            distinct = np.flatnonzero(present)
            return distinct, compact(present.cumsum() - 1, len(distinct))[values]
    if values.dtype.kind not in "OT":
        distinct, codes = np.unique(values, return_inverse=True)
        return distinct, compact(codes, len(distinct))
    items = values.tolist()
    try:
        ordered = sorted(set(items))
    except TypeError:  # a mixture of types has no order of its own
        ordered = sorted(set(items), key=repr)
    positions = {value: position for position, value in enumerate(ordered)}
    codes = np.fromiter(map(positions.__getitem__, items), np.intp, len(items))
    return np.fromiter(ordered, object, len(ordered)), compact(codes, len(ordered))


def as_factor(values: Array | Factor, what: str) -> Factor:
    """Find the distinct values of a column."""
    if isinstance(values, Factor):
        return values
    try:
        distinct, codes = encode(values)
    except TypeError as error:
        raise TypeError(
            f"{what} cannot be read ({error}): each entry of the argument must be a "
            "string, a boolean or a number."
        ) from error
    # As plain values, times in nanoseconds would become integers.
    return Factor(
        list(distinct) if values.dtype.kind in "mM" else distinct.tolist(), codes
    )


def id_array(values: Any) -> Array:
    """Convert to an array, without turning a NaN among strings into "nan".

    Masked entries, which are DuckDB's NULLs, become missing values.
    """
    array = np.asarray(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        blank = np.array(None, array.dtype if array.dtype.kind in "fmM" else object)
        return np.where(values.mask, blank, array)
    is_text_list = array.dtype.kind in "US" and isinstance(values, (list, tuple))
    return np.asarray(values, dtype=object) if is_text_list else array


def check_ids(values: Any, name: str) -> Array:
    """Return the user's region ids or labels as an array with one per row."""
    require_rows(values, name)
    array = id_array(values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(
            f"{name} must have one entry per row; got shape {array.shape}. "
            "Pass one column at a time, or see pairwise_regions."
        )
    if array.dtype.kind not in "iub" and missing_mask(array).any():
        raise ValueError(
            f"{name} has NaN or None, but every row needs a value. "
            "Drop those rows, or give them a value of their own."
        )
    return array


def are_recoded(old: Sequence[Any], new: Sequence[Any]) -> bool:
    """Say whether ``new`` classes are, or may be, the ``old`` ones coded otherwise."""
    gone, fresh = set(old) - set(new), set(new) - set(old)
    spellings = [
        {str(one).strip().casefold() for one in side} for side in (gone, fresh)
    ]
    is_shifted = (
        len(old) == len(new)
        and all(isinstance(one, (int, float)) for one in (*old, *new))
        and np.ptp(np.sort(np.array(new, float)) - np.sort(np.array(old, float))) == 0
    )
    # Rare classes come and go, but not half of all classes at once.
    return bool(fresh) and bool(
        2 * len(gone) >= len(old) or spellings[0] & spellings[1] or is_shifted
    )


def align(vocabularies: Sequence[Array]) -> tuple[Array, list[Array]]:
    """Return the union of label sets, and where each set's labels stand in it."""
    union, codes = encode(np.concatenate([v.astype(object) for v in vocabularies]))
    return union, np.split(codes, np.cumsum([len(v) for v in vocabularies])[:-1])
