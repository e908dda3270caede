"""The options of the structural measures, and the ranges of the features."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_table,
    column,
    column_names,
    missing_mask,
    numeric_column,
)
from sklearn_treestab.utils._validation import (
    check_choice,
    check_flag,
    check_limit,
    check_number,
)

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
        check_choice(cost, "cost", "decision", "unit")
        self.unit = cost == "unit"
        self.ignore_empty = check_flag(ignore_empty, "ignore_empty")
        self.max_depth = check_limit(max_depth, "max_depth", 0)
        self.max_work = MAX_WORK
        if max_work is not MAX_WORK:  # the check would be felt on small trees
            self.max_work = check_number(max_work, "max_work", 0, math.inf, "right")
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


class Ranges:
    """Looks each feature up once, and only when it is asked for."""

    def __init__(self, trees: Sequence[Nodes], X: Any, y: Any, options: Options):
        self.trees, self.X, self.y, self.options = trees, X, y, options
        self._known = dict(options.feature_ranges)
        if X is not None and self._known:
            # X would quietly stand in for a misspelt name.
            names = self._names.union(column_names(X) or ())
            if unknown := [name for name in self._known if name not in names]:
                raise ValueError(
                    f"feature_ranges names {unknown[:5]}, which neither the trees nor "
                    f"X have. The features include {sorted(names)[:5]}."
                )

    @cached_property
    def _table(self) -> Any:
        return as_table(self.X)

    @cached_property
    def _layouts(self) -> list[Nodes]:
        """One tree for each way of naming and ordering the columns."""
        return list({nodes.feature_names: nodes for nodes in self.trees}.values())

    @cached_property
    def _names(self) -> set[str]:
        return set().union(*(nodes.feature_names for nodes in self._layouts))

    @cached_property
    def _sentinels(self) -> dict[str, set[float]]:
        """The numbers that stand for missing values, by feature."""
        found: dict[str, set[float]] = {}
        for nodes in self.trees:
            for node in np.flatnonzero(~np.isnan(nodes.sentinel)):
                name = nodes.feature_names[nodes.feature[node]]
                found.setdefault(name, set()).add(nodes.sentinel[node])
        return found

    @cached_property
    def n_columns(self) -> int:
        """The number of the user's columns."""
        if self.X is None or all(nodes.complete for nodes in self.trees):
            return len(self._names)
        return max(len(self._names), self._table.shape[1])

    def _position(self, name: str) -> int:
        positions = {
            nodes.schema.locate(self._table, [nodes.feature_names.index(name)])[0]
            for nodes in self._layouts
            if name in nodes.feature_names
        }
        if len(positions) > 1:
            raise ValueError(
                f"The trees expect {name!r} in different columns, and X does not name "
                "its columns. Pass a dataframe."
            )
        return positions.pop()

    def find(self, name: str) -> Range | None:
        """Return a numeric feature's range, if the options or the data give it."""
        if name not in self._known and self.X is not None:
            values = numeric_column(self._table, self._position(name), name)
            for sentinel in self._sentinels.get(name, ()):
                values = values[values != sentinel]
            if (found := _extent(values)) is not None:
                self._known[name] = found
        return self._known.get(name)

    def unknown(self, name: str) -> ValueError:
        """Make the error for a range that is needed and was not found."""
        cause = "X is not given" if self.X is None else "X has no finite value of it"
        return ValueError(
            f"The range of feature {name!r} is needed to compare thresholds on it, but "
            f"{cause}. Pass the data as X, or feature_ranges={{{name!r}: (low, high)}}."
        )

    @cached_property
    def target(self) -> Range | None:
        """The range of a regression target, if the options or the data give it."""
        if self.options.target_range is not None or self.y is None:
            return self.options.target_range
        try:
            found = _extent(np.asarray(self.y, dtype=np.float64).ravel())
        except (TypeError, ValueError):
            found = None
        if found is None:
            raise ValueError(
                "y must hold finite numbers, to give the range of the regression "
                "target. Pass the target's values, or target_range=(low, high)."
            )
        return found

    def values(self, name: str) -> list[Any]:
        """Return the distinct values of a feature in the data that are not missing."""
        if self.X is None:
            return []
        values = column(self._table, self._position(name))
        return list(dict.fromkeys(values[~missing_mask(values)].tolist()))

    def declared(self, name: str) -> list[Any]:
        """Return the categories of a pandas categorical or a polars enum, in order."""
        if name not in (column_names(self.X) or ()):
            return []
        categories = getattr(getattr(self.X[name], "dtype", None), "categories", None)
        is_list = hasattr(categories, "to_list")
        return list(categories.to_list()) if categories is not None and is_list else []


def _extent(values: Array) -> Range | None:
    values = values[np.isfinite(values)]
    if len(values) == 0:
        return None
    low, high = float(values.min()), float(values.max())
    return high - low, low
