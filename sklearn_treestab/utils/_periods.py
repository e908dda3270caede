"""The one reading of ``periods``: which there are, and their order in time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import is_frame, missing_mask
from sklearn_treestab.utils._labels import encode, id_array
from sklearn_treestab.utils._validation import require_length, require_rows

_WAY_OUT = (
    'Pass dates, numbers, an ordered categorical, or text such as "2024-03" or '
    '"2023Q3".'
)
#: In English whatever the locale, unlike the names of ``calendar``.
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_YEARS = range(1800, 2200)


class Periods(NamedTuple):
    """The distinct periods in time order, and each row's position among them."""

    labels: Array
    times: Array


def read_periods(periods: Any, count: int | None = None) -> Periods:
    """Put the periods of ``count`` rows in time order.

    Dates, numbers and ordered categories have an order. Text has one only if all the
    ways to read it as dates or numbers agree. The order of the rows never matters.
    """
    require_rows(periods, "periods")
    if count is not None:
        require_length(periods, count, "periods")
    if is_frame(periods) and periods.shape[1] == 1:  # an array would lose the order
        is_pandas = hasattr(periods, "iloc")
        names = getattr(type(periods), "column_names", None)
        first = 0 if names else periods.columns[0]
        periods = periods.iloc[:, 0] if is_pandas else periods[first]
    is_coded_arrow = hasattr(getattr(periods, "type", None), "ordered")
    values = id_array(periods.to_pylist() if is_coded_arrow else periods)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(
            f"periods must have one entry per row; got shape {values.shape}. Join a "
            "year and a month into one date or number, such as 100 * year + month."
        )
    if (missing := missing_mask(values)).any():
        raise _missing(missing)
    labels, codes = encode(values)
    if values.dtype.kind in "iu":
        labels = labels.astype(values.dtype)
    if (declared := _declared_order(periods)) is not None:
        ranks = {label: rank for rank, label in enumerate(declared)}
        order = np.argsort([ranks[label] for label in labels])
    elif all(isinstance(label, (str, bytes)) for label in labels):
        texts = [x.decode() if isinstance(x, bytes) else str(x) for x in labels]
        if (blank := np.array([not text.strip() for text in texts])).any():
            raise _missing(blank[codes])
        order = _order_of_texts(texts)
    else:
        _require_order(labels)
        order = np.arange(len(labels))
    return Periods(labels[order], np.argsort(order)[codes])


def _missing(mask: Array) -> ValueError:
    return ValueError(
        f"periods has NaN, None or blanks in {mask.sum():,} of {len(mask):,} rows, "
        f"first at position {mask.argmax()}. Give each row its period, or drop it."
    )


def _declared_order(periods: Any) -> Any:
    """Return the categories of an ordered categorical, and None for anything else."""
    dtype: Any = getattr(periods, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return id_array(dtype.categories)
    if getattr(getattr(dtype, "pyarrow_dtype", None), "ordered", False):
        periods = periods.array.__arrow_array__()
    if not getattr(getattr(periods, "type", None), "ordered", False):
        return None
    lists = [
        one.dictionary.to_pylist() for one in getattr(periods, "chunks", [periods])
    ]
    longest = max(lists, key=len)
    if any(one != [x for x in longest if x in set(one)] for one in lists):
        raise ValueError(
            "periods has chunks whose ordered categories differ. Give them all one "
            "dictionary, in time order."
        )
    return id_array(longest)


def _require_order(labels: Array) -> None:
    """Refuse sorted, distinct ``labels`` that cannot be compared with each other."""
    with suppress(TypeError):
        if labels.dtype.kind != "c" and all(a < b for a, b in pairwise(labels)):
            return
    kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
    raise ValueError(
        f"periods has values of type {kinds} that have no order among them. Use one "
        f"type, with or without a time zone throughout. {_WAY_OUT}"
    )


def _order_of_texts(texts: list[str]) -> Array:
    """Return the positions of distinct texts in time order, if that is beyond doubt."""
    if len(texts) == 1:
        return np.zeros(1, np.intp)
    readings = list(_readings([text.strip().lower() for text in texts]))
    orders = {tuple(sorted(range(len(texts)), key=r.__getitem__)) for r in readings}
    if len(orders) != 1:
        why = "can be read in ways that disagree" if orders else "is no date or number"
        raise ValueError(
            f"periods is text whose order in time is unclear: {texts[:4]} {why}. A "
            f"date needs a year of four digits, and all rows one spelling. {_WAY_OUT}"
        )
    (order,) = orders
    for a, b in pairwise(order):
        if any(keys[a] == keys[b] for keys in readings):
            raise ValueError(
                f"periods has {texts[a]!r} and {texts[b]!r}, which may be one period. "
                "Spell each period in one way."
            )
    return np.array(order)


def _readings(texts: list[str]) -> Iterator[list[Any]]:
    """Yield a sort key for each lower-case text, in each way that reads them all."""
    if all(re.fullmatch(r"[-+]?\d+(\.\d+)?", text) for text in texts):
        yield [float(text) if "." in text else int(text) for text in texts]
    if all(re.fullmatch(r"\d{4}-\d\d-\d\d[t ].*(z|[-+]\d\d:\d\d)", t) for t in texts):
        with suppress(ValueError):
            yield [datetime.fromisoformat(t.replace("z", "+00:00")) for t in texts]
        return
    # Digits with the year last, such as "122023", would sort otherwise as numbers.
    texts = [re.sub(r"^(\d\d)?(\d\d?)(\d{4})$", r"\1 \2 \3", t).strip() for t in texts]
    shapes, rows = zip(*map(_fields, texts), strict=True)
    if len(set(shapes)) > 1:
        return
    shape, columns = shapes[0], list(zip(*rows, strict=True))
    years = [k for k, one in enumerate(columns) if all(x in _YEARS for x in one)]
    kinds = [token for token in shape if token in "#@"]
    if not years:
        # "week 10" counts up. "3 weeks ago", "lag 3" and "t-3" may count down.
        counts_up = r"(?!lag|[a-z] ?-)[^\W\d][^\d]*\d+"
        if kinds == ["#"] and all(re.fullmatch(counts_up, text) for text in texts):
            yield list(rows)
        return
    year = years[0]
    if year > 2 or {"am", "pm"} & set(shape):
        return
    rest = [k for k in range(len(kinds)) if k != year]
    if "@" in kinds:
        layouts = [sorted(rest, key=lambda k: k != kinds.index("@"))]
    else:
        layouts = [rest, [1, 0, *rest[2:]]] if year == 2 else [rest]
    is_day = len(rest) > 1 and (year == 2 or shape[:3] == ("#", "#", "#"))
    for layout in layouts:
        keys = [[row[k] for k in (year, *layout)] for row in rows]
        with suppress(ValueError, OverflowError):  # no such day
            yield [(date(*key[:3]), key) for key in keys] if is_day else keys


def _fields(text: str) -> tuple[tuple[str, ...], list[int]]:
    """Return a text's words, with "#" for a number and "@" for a month, and these."""
    shape, numbers = [], []
    for token in re.findall(
        r"\d+|[^\W\d_]+", re.sub(r"(?<=\d)(st|nd|rd|th)", "", text)
    ):
        months = [k for k, name in enumerate(_MONTHS, 1) if name.startswith(token)]
        if token.isdecimal():
            shape.append("#")
            numbers.append(int(token))
        elif months and len(token) > 2:
            shape.append("@")
            numbers.append(months[0])
        else:
            shape.append(token)
    return tuple(shape), numbers
