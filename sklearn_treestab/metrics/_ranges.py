"""The ranges and the categories of features, from the user's data and options."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sklearn_treestab._data import (
    Array,
    as_table,
    column,
    column_names,
    missing_mask,
    numeric_column,
)
from sklearn_treestab.metrics._options import Options, Range
from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.tree._routing import locate_columns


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
            locate_columns(nodes, self._table, [nodes.feature_names.index(name)])[0]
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
            f"The range of feature {name!r} is needed to compare cuts on it, but "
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
        """Return the distinct values of a feature in the data, without gaps."""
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
