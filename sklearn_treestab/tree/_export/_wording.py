"""What some rows show about how to word a tree: digits, dates and missing values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab.tree._door import admit
from sklearn_treestab.tree._export._conditions import (
    Limit,
    Style,
    written_threshold,
)
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._predict import category_codes
from sklearn_treestab.tree._schema import IN_UTC
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    any_missing,
    as_table,
    numeric_column,
    read_column,
    read_numeric,
    time_columns,
)
from sklearn_treestab.utils._decimals import rounded_down
from sklearn_treestab.utils._labels import as_factor

#: Nanoseconds count to about this.
_LONGEST_DURATION = np.timedelta64(290 * 365, "D")
#: A value of fewer rows is an outlier, which a stored tree must not reveal.
_LEAST_ROWS_OF_A_CODE = 5


@dataclass(eq=False)
class Worded(Nodes):
    """A tree with what some rows have shown about how to word it. It only prints."""

    #: The categories that the rows have, for features where the tree knows them all.
    seen: Mapping[int, frozenset[Any]] = field(default_factory=dict)
    #: The splits whose thresholds are rounded.
    rounded: frozenset[int] = frozenset()
    #: The NumPy type of each feature of dates or durations that is read as a number.
    times: Mapping[int, str] = field(default_factory=dict)


class Rows:
    """What wording needs to know of each column. Many trees can share it."""

    def __init__(self, X: Any) -> None:
        self.table = as_table(X)
        self._missing: dict[int, bool] = {}
        self._numbers: dict[int, Array] = {}
        self._categories: dict[int, Array] = {}
        #: Each column's least and greatest number, if several rows share it.
        self.shared_ends: set[tuple[int, float]] = set()
        #: The type of each column of dates or durations, once its numbers are read.
        self.times: dict[int, str] = {}
        self._has_zone = time_columns(self.table)

    def has_missing(self, position: int, sparse_missing: bool) -> bool:
        """Say whether a column lacks a value, which may be one that is not stored."""
        if sparse_missing and sparse.issparse(self.table):
            start, stop = self.table.indptr[position : position + 2]
            if stop - start < self.table.shape[0]:
                return True
        if position not in self._missing:
            self._missing[position] = any_missing(read_column(self.table, position))
        return self._missing[position]

    def numbers(self, position: int, name: str) -> Array:
        """Return a column's distinct numbers, in order."""
        if position not in self._numbers:
            if position in self._has_zone:
                entries: Any = read_numeric(self.table, position)
                zone = IN_UTC * self._has_zone[position]
                self.times[position] = entries.dtype.name + zone
            values = numeric_column(self.table, position, name)
            values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            self._numbers[position], ends = values, [0, -1][: len(values)]
            shared = values[ends][counts[ends] >= _LEAST_ROWS_OF_A_CODE]
            self.shared_ends |= {(position, one) for one in shared.tolist()}
        return self._numbers[position]

    def categories(self, position: int, name: str) -> Array:
        """Return a column's distinct values."""
        if position not in self._categories:
            factor = as_factor(read_column(self.table, position), f"Column {name!r}")
            self._categories[position] = factor.distinct()[np.unique(factor.positions)]
        return self._categories[position]


def worded_for(nodes: Nodes, *tables: Any, style: Style = "uniform") -> Worded:
    """Prepare a tree to be printed beside the rows of some tables, or :class:`Rows`.

    Its conditions then mention missing values and unseen categories only where the
    rows have them, and a threshold gets more digits where a row needs them.
    """
    samples = [one if isinstance(one, Rows) else Rows(one) for one in tables]
    nodes, _ = admit(nodes, samples[0].table)
    features = nodes.features_used
    listed = nodes.listed_categories
    numeric = nodes.splits[~np.isnan(nodes.threshold[nodes.splits])]
    with_thresholds = set(nodes.feature[numeric].tolist())
    resolution, with_missing = nodes.resolution.copy(), set()
    seen: dict[int, frozenset[Any]] = dict.fromkeys(listed, frozenset())
    numbers: dict[int, list[Array]] = {}
    times: dict[int, str] = {}
    shared: dict[int, set[float]] = {feature: set() for feature in with_thresholds}
    for rows in samples:
        positions = nodes.schema.locate(rows.table, features)
        for feature, position in zip(features, positions, strict=True):
            name = nodes.feature_names[feature]
            if rows.has_missing(position, nodes.sparse_missing):
                with_missing.add(feature)
            if feature in seen:
                known = listed[feature]
                codes = {category: code for code, category in enumerate(known)}
                found = category_codes(rows.categories(position, name), codes)
                if len(known) in found:
                    del seen[feature]
                else:
                    seen[feature] |= {known[int(k)] for k in found[~np.isnan(found)]}
            if feature in with_thresholds:
                numbers.setdefault(feature, []).append(rows.numbers(position, name))
                shared[feature] |= {v for at, v in rows.shared_ends if at == position}
                if position in rows.times:
                    times[feature] = rows.times[position]
    bound, columns = nodes.bound.copy(), list(nodes.schema.columns)
    for feature, parts in numbers.items():
        values = np.unique(np.concatenate(parts)) if parts[1:] else parts[0]
        splits = numeric[nodes.feature[numeric] == feature]
        ends = shared[feature] - {*nodes.sentinel[splits]}
        columns[feature] = columns[feature]._replace(
            whole=bool(len(values)) and bool((values == np.floor(values)).all()),
            codes=()
            if feature in times
            else _special_codes(values, ends, bound[splits]),
        )
        for split in _too_short(nodes, splits, values, style):
            place = np.searchsorted(values, nodes.bound[split])
            nearest = values[max(place - 1, 0) : place + 1]
            resolution[split] = np.abs(nearest - nodes.bound[split]).min()
        if feature in times and style != "names":
            apart = splits[bound[splits] < _earliest(values, times[feature])]
            bound[apart], resolution[apart] = -math.inf, 0.0
    changes: dict[str, Any] = {
        "schema": replace(nodes.schema, columns=tuple(columns)),
        "bound": bound,
        "times": {} if style == "names" else times,
        "resolution": resolution,
        "features_with_missing": frozenset(with_missing),
        "seen": seen,
        "routes": {},
    }
    return Worded(**nodes.state() | changes)


def _special_codes(
    values: Array, shared: set[float], bounds: Array
) -> tuple[tuple[float, float], ...]:
    """Pair each code with the ``bounds`` that part it from all other ``values``.

    A code is a ``shared`` end of the values that lies further from the others than
    these do from each other, or that alone is negative, or is all nines.
    """
    found = []
    for code, rest in (values[:1], values[1:]), (values[-1:], values[-2::-1]):
        if len(rest) < 3 or (end := code.item()) not in shared or math.isinf(end):
            continue
        gap, low = abs(end - rest[0]), min(end, rest[0])
        is_nines = set(f"{abs(end):g}") <= {"9", "."} and gap > abs(end) / 2
        if gap > abs(rest[-1] - rest[0]) or end < 0 <= rest[0] or is_nines:
            apart = bounds[(bounds >= low) & (bounds < max(end, rest[0]))]
            found += [(end, one) for one in np.unique(apart).tolist()]
    return tuple(found)


def _earliest(values: Array, time_type: str) -> float:
    """Return the time below which a threshold only parts off the missing times."""
    long_ago = -_ticks(_LONGEST_DURATION, time_type)
    return float(values.min(initial=long_ago))


def _ticks(duration: Any, time_type: str) -> float:
    """Count a duration in the unit of a NumPy type of dates or durations."""
    unit = time_type.removesuffix(IN_UTC).replace("datetime", "timedelta")
    return float(duration / np.ones(1, unit)[0])


def _too_short(nodes: Nodes, splits: Array, values: Array, style: Style) -> list[int]:
    """List the splits that have one of ``values`` between threshold and written one."""
    bound, reach = nodes.bound[splits], nodes.resolution[splits]
    below = np.searchsorted(values, bound, "right")
    is_near = np.searchsorted(values, bound - 2 * reach) < np.searchsorted(
        values, bound + 2 * reach, "right"
    )

    def count_below(split: int) -> int:
        limit = Limit(float(nodes.bound[split]), float(nodes.resolution[split]))
        number, is_in = written_threshold(limit, style)
        return int(np.searchsorted(values, number, "right" if is_in else "left"))

    return [
        split
        for split, count in zip(splits[is_near].tolist(), below[is_near], strict=True)
        if count_below(split) != count
    ]


def checked_on(nodes: Nodes, X: Any) -> Nodes:
    """Let a tree keep what it needs so that its rules hold for the rows of ``X``."""
    worded = worded_for(nodes, X)
    with_missing = nodes.features_with_missing | worded.features_with_missing
    return replace(
        nodes,
        features_with_missing=with_missing,
        schema=worded.schema,
        missing=worded.missing,
        resolution=worded.resolution,
    )


def with_rounded(nodes: Worded, *samples: tuple[Any, Array]) -> Worded:
    """Shorten each threshold as far as it still divides its split's rows alike.

    Each sample is a table, and the position of the leaf of each of its rows.
    """
    tables = [as_table(X) for X, _ in samples]
    reached = np.concatenate([leaves for _, leaves in samples])
    order = np.argsort(reached, kind="stable")
    first = np.searchsorted(reached[order], np.arange(len(nodes) + 1))
    bound, resolution = nodes.bound.copy(), nodes.resolution.copy()
    numeric, rounded = nodes.splits[np.isfinite(nodes.bound[nodes.splits])], set()
    features = np.unique(nodes.feature[numeric]).tolist()
    positions = [nodes.schema.locate(table, features) for table in tables]
    for feature, *places in zip(features, *positions, strict=True):
        names = [nodes.feature_names[feature]] * len(tables)
        values = np.concatenate(list(map(numeric_column, tables, places, names)))[order]
        for split in numeric[nodes.feature[numeric] == feature].tolist():
            own = values[first[split] : first[nodes.ends[split]]]
            own = own[own != nodes.sentinel[split]]
            below, above = own[own <= bound[split]], own[own > bound[split]]
            if not (len(below) and len(above)):
                continue
            gap, exact = (float(below.max()), float(above.min())), float(bound[split])
            if feature in nodes.times:
                short = _roundest_time(*gap, exact, nodes.times[feature])
            else:
                limit = Limit(exact, float(resolution[split]))
                exact = written_threshold(limit, "uniform")[0]
                short = _shortest_between(*gap, exact)
            if short != exact:
                bound[split], resolution[split] = short, 0.0
                rounded.add(split)
    columns = tuple(
        one._replace(
            codes=tuple(
                (code, float(new))
                for code, old in one.codes
                for new in bound[(nodes.feature == at) & (nodes.bound == old)]
            )
        )
        for at, one in enumerate(nodes.schema.columns)
    )
    return replace(
        nodes,
        schema=replace(nodes.schema, columns=columns),
        bound=bound,
        resolution=resolution,
        rounded=frozenset(rounded),
    )


def _shortest_between(low: float, high: float, exact: float) -> float:
    """Return the shortest number from ``low`` to below ``high``, near to ``exact``."""
    for digits in range(1, 18):
        options = [rounded_down(exact, digits), -rounded_down(-exact, digits), 0.0]
        # A reader may compare float32 rows in float32.
        with np.errstate(over="ignore"):
            fits = [
                one
                for one in options
                if low <= one < high and np.float32(one) != np.float32(high)
            ]
        if fits:
            return min(fits, key=lambda one: abs(one - exact))
    return exact


def _roundest_time(low: float, high: float, exact: float, time_type: str) -> float:
    """Return a whole day, or else hour and so on, from ``low`` to below ``high``."""
    for seconds in (86_400, 3600, 60, 1):
        step = _ticks(np.timedelta64(seconds, "s"), time_type)
        for one in (exact // step * step, (exact // step + 1) * step):
            if low <= one < high:
                return one
    return exact
