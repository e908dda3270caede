"""The options of the structural measures, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

#: About half a minute of the compiled kernel, or a table of 1.6 GB.
MAX_WORK = 2e10


#: The width of a range, and its low end unless the user gave the width alone.
Range: TypeAlias = tuple[float, float | None]


class Options:
    """What the user chose; :func:`tree_edit_distance` describes each argument."""

    def __init__(
        self,
        feature_ranges: Any = None,
        target_range: Any = None,
        cost: Any = "decision",
        ignore_empty: Any = False,
        max_depth: Any = None,
        max_work: Any = MAX_WORK,
    ) -> None:
        if not isinstance(cost, str) or cost not in ("decision", "unit"):
            raise ValueError(f"cost must be 'decision' or 'unit'; got {cost!r}.")
        if not isinstance(ignore_empty, (bool, np.bool_)):
            raise TypeError(
                f"ignore_empty must be True or False; got {ignore_empty!r}."
            )
        if max_depth is not None and not (
            isinstance(max_depth, Integral) and _is_size(max_depth)
        ):
            raise ValueError(
                "max_depth must be a whole number of at least 0, or None to compare "
                f"whole trees; got {max_depth!r}."
            )
        if not _is_size(max_work) or max_work == 0:
            raise ValueError(
                "max_work must be a positive number, or float('inf') for no limit; "
                f"got {max_work!r}."
            )
        self.unit, self.ignore_empty = cost == "unit", bool(ignore_empty)
        self.max_depth = None if max_depth is None else int(max_depth)
        self.max_work = float(max_work)
        self.feature_ranges = _feature_ranges(feature_ranges)
        self.target_range = None if target_range is None else _range(target_range)

    def check_work(self, work: float, what: str, sizes: tuple[int, int]) -> None:
        """Refuse a pair of trees that would take too long, or too much memory."""
        if work > self.max_work:
            raise ValueError(
                f"The {what} of two trees with {sizes[0]:,} and {sizes[1]:,} nodes "
                f"takes about {work:.2g} steps, more than max_work={self.max_work:g}. "
                "Compare only their tops with max_depth, use a region measure such as "
                "'adjusted_region', which suits trees of any size, or raise max_work."
            )


def changed_options(**given: Any) -> dict[str, Any]:
    """Keep the keyword arguments that are not at their defaults."""
    defaults = {"cost": "decision", "ignore_empty": False, "max_work": MAX_WORK}
    return {
        name: value
        for name, value in given.items()
        if type(value) is not type(defaults.get(name)) or value != defaults.get(name)
    }


def _is_size(value: Any) -> bool:
    is_number = type(value) is float or isinstance(value, Real)
    return is_number and not isinstance(value, bool) and value >= 0


def _feature_ranges(given: Any) -> dict[str, Range]:
    if given is None:
        return {}
    ranges = {}
    for name, value in given.items() if hasattr(given, "items") else [(None, None)]:
        if not isinstance(name, str):
            raise TypeError(
                "feature_ranges must map feature names to ranges, such as "
                "{'age': (18, 90)}. Unnamed features are 'x0', 'x1' and so on."
            )
        ranges[name] = _range(value, name)
    return ranges


def _range(given: Any, feature: str | None = None) -> Range:
    if type(given) is float and 0 <= given < math.inf:
        return given, None
    is_pair = type(given) is tuple  # the usual case, and quicker to see than the others
    if not is_pair and _is_size(given) and math.isfinite(given):
        return float(given), None
    if is_pair or not isinstance(given, (str, bytes, Mapping)):
        try:
            low, high = map(float, given)
        except (TypeError, ValueError):
            pass
        else:
            if 0 <= high - low < math.inf:
                return high - low, low
    name = "target_range" if feature is None else f"feature_ranges[{feature!r}]"
    raise ValueError(
        f"{name} must be (low, high) with low <= high, or the width high - low, in "
        f"finite numbers; got {given!r}."
    )
