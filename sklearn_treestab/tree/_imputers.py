"""Carry tests back through steps that fill or flag missing values."""

from __future__ import annotations

import math
from typing import Any

from sklearn.impute import MissingIndicator, SimpleImputer

from sklearn_treestab._data import is_missing, plain
from sklearn_treestab.tree._nodes import NO_ROUTE
from sklearn_treestab.tree._sklearn import input_names
from sklearn_treestab.tree._splits import Split, no_way_back


def is_imputer(step: Any) -> bool:
    """Say whether a step is one of scikit-learn's imputers, or their indicator."""
    return type(step).__module__.startswith("sklearn.impute.")


def through_imputer(name: str, step: Any, splits: list[Split]) -> None:
    """Send missing values where their replacement goes.

    Where the replacement depends on the other columns, they get no route.
    """
    indicator = step if isinstance(step, MissingIndicator) else step.indicator_
    flagged = [] if indicator is None else indicator.features_.tolist()
    outputs = step.get_feature_names_out()
    positions = {column: place for place, column in enumerate(input_names(step)[0])}
    kept = [positions[column] for column in outputs[: len(outputs) - len(flagged)]]
    marker = plain(step.missing_values)

    for split in splits:
        if split.column < len(kept):
            split.column = kept[split.column]
            gaps = NO_ROUTE
            if isinstance(step, SimpleImputer):
                gaps = split.branch_of(step.statistics_[split.column])
        else:
            split.column = flagged[split.column - len(kept)]
            present, gaps = split.branch_of(0), split.branch_of(1)
            if present == 0 and not isinstance(marker, str) and not _holds_text(step):
                split.cut_at(math.inf)
            else:
                split.divide_into(((), ()), unseen=present)
        if not math.isnan(split.sentinel) and (
            gaps != split.missing or not is_missing(marker)
        ):
            raise no_way_back(name, step, "a later step has another mark for missing")
        if is_missing(marker):
            split.missing, split.gappy = gaps, gaps != NO_ROUTE
        elif split.branches is None and not isinstance(marker, str):
            split.missing, split.sentinel = gaps, float(marker)
        elif split.branches is None or gaps == NO_ROUTE:
            raise no_way_back(name, step, f"it takes {marker!r} for a missing number")
        else:
            split.branches = tuple(
                tuple(category for category in group if category != marker)
                + ((marker,) if branch == gaps else ())
                for branch, group in enumerate(split.branches)
            )


def _holds_text(step: Any) -> bool:
    """Say whether an imputer's columns may hold something other than numbers."""
    if isinstance(step, SimpleImputer):
        return step.statistics_.dtype == object and any(
            isinstance(fill, str) for fill in step.statistics_
        )
    return isinstance(step, MissingIndicator)
