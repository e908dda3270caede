"""Check the learners' parameters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from sklearn_treestab._data import plain


def _refuse(name: str, expected: str, value: Any, kind: Any = Real) -> NoReturn:
    error = ValueError if isinstance(value, kind) else TypeError
    raise error(f"{name} must be {expected}; got {value!r}.")


def _is(value: Any, kind: Any) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def check_flag(value: Any, name: str) -> bool:
    """Return a boolean."""
    if not isinstance(value, (bool, np.bool_)):
        _refuse(name, "True or False", value, bool)
    return bool(value)


def check_level(value: Any, name: str, largest: float) -> float:
    """Return a probability above 0 and at most ``largest``."""
    if not (_is(value, Real) and 0 < value <= largest):
        _refuse(name, f"a number above 0 and at most {largest}", value)
    return float(value)


def check_depth(value: Any) -> float:
    """Return the greatest depth, which is infinite for None."""
    if value is None:
        return math.inf
    if not (_is(value, Integral) and value >= 1):
        _refuse("max_depth", "None or an integer of at least 1", value)
    return int(value)


def check_size(value: Any, name: str, least: int, total: float) -> float:
    """Return a number of rows, given as such or as a share of ``total``."""
    if _is(value, Integral) and value >= least:
        return float(min(value, 2**62))
    if _is(value, Real) and not isinstance(value, Integral) and 0 < value <= 1:
        # Rescaled weights can add up to a hair more than the number of rows.
        return float(max(least, math.ceil(float(value) * total * (1 - 1e-12))))
    _refuse(name, f"an integer of at least {least}, or a float in (0, 1]", value)


def check_categorical(value: Any, names: Sequence[str], named: bool) -> set[int]:
    """Return the positions of the features that ``categorical_features`` picks."""
    if value is None:
        return set()
    expected = "None, or a list of column names, of positions or of one bool per column"
    if isinstance(value, (str, dict)) or not np.iterable(value):
        _refuse("categorical_features", expected, value, list)
    picks = list(map(plain, value))
    if picks and all(isinstance(pick, bool) for pick in picks):
        if len(picks) != len(names):
            raise ValueError(
                f"categorical_features is a mask of {len(picks)} entries, but X has "
                f"{len(names)} columns. Pass one entry per column."
            )
        return {position for position, pick in enumerate(picks) if pick}
    if all(_is(pick, Integral) for pick in picks):
        if outside := [pick for pick in picks if not 0 <= pick < len(names)]:
            raise ValueError(
                f"categorical_features has the positions {outside[:5]}, but the "
                f"columns of X run from 0 to {len(names) - 1}."
            )
        return set(picks)
    if not all(isinstance(pick, str) for pick in picks):
        _refuse("categorical_features", expected, value, list)
    if not named:
        raise ValueError(
            "categorical_features lists names, but X has no column names. Pass "
            "positions instead; ensembles, too, hand their members plain arrays."
        )
    positions = {name: position for position, name in enumerate(names)}
    if absent := [pick for pick in picks if pick not in positions]:
        raise ValueError(
            f"categorical_features lists {absent[:5]}, which are not columns of X. "
            f"Its columns begin with {list(names[:5])}."
        )
    return {positions[pick] for pick in picks}
