"""Carry thresholds back through transformers that keep each column's order."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from sklearn import config_context, preprocessing

from sklearn_treestab.tree._pipeline._rewrite import Split, untraceable
from sklearn_treestab.utils import Array

#: Maps values, each with the index of its column, to the step's outputs.
Forward: TypeAlias = Callable[[Array, Array], Array]

_INCREASING = (
    *(np.log, np.log1p, np.log2, np.log10, np.exp, np.expm1),
    *(np.sqrt, np.cbrt, np.arcsinh, np.arctan, np.tanh),
)
_FAR = 2.0**512


def plain_copy(step: Any) -> Any:
    """Copy a fitted step so that it takes and returns unnamed arrays."""
    step = copy.copy(step)
    vars(step).pop("feature_names_in_", None)
    # A shallow copy shares its dicts, and set_output writes into one of them.
    for key, value in vars(step).items():
        if isinstance(value, dict):
            setattr(step, key, dict(value))
    return step.set_output(transform="default")


def forward_map(step: Any) -> Forward | None:
    """Return a step's arithmetic if it never reverses an order, and else None."""
    kind = type(step)
    if kind is preprocessing.StandardScaler:
        return _centre_and_scale(step, step.mean_ if step.with_mean else None)
    if kind is preprocessing.RobustScaler:
        return _centre_and_scale(step, step.center_)
    if kind is preprocessing.MaxAbsScaler:
        return _centre_and_scale(step, None)
    if kind is preprocessing.MinMaxScaler:
        # Clipping changes no side, as thresholds lie within the fitted range.
        return lambda x, columns: x * step.scale_[columns] + step.min_[columns]
    if kind is preprocessing.FunctionTransformer:
        increasing = any(step.func is function for function in _INCREASING)
        return (lambda x, _: step.func(x)) if increasing else None
    if kind in (
        preprocessing.QuantileTransformer,
        preprocessing.PowerTransformer,
        preprocessing.Binarizer,
    ) or (kind is preprocessing.KBinsDiscretizer and step.encode == "ordinal"):
        return _by_transform(step)
    return None


def _centre_and_scale(step: Any, centre: Array | None) -> Forward:
    def forward(x: Array, columns: Array) -> Array:
        x = x if centre is None else x - centre[columns]
        return x if step.scale_ is None else x / step.scale_[columns]

    return forward


def _by_transform(step: Any) -> Forward:
    """Ask the step itself, with each column's values stacked in that column."""
    step = plain_copy(step)
    positive_only = getattr(step, "method", None) == "box-cox"

    def forward(x: Array, columns: Array) -> Array:
        order = np.argsort(columns, kind="stable")
        rows = np.empty_like(order)
        rows[order] = np.arange(len(x)) - np.searchsorted(
            columns[order], columns[order]
        )
        outside = positive_only & (x <= 0)
        probe = np.ones((rows.max() + 1, step.n_features_in_))
        probe[rows, columns] = np.where(outside, 1.0, x)
        # Far probes may overflow, which orders them correctly all the same.
        with config_context(assume_finite=True):
            outputs = np.asarray(step.transform(probe))
        return np.where(outside, -np.inf, outputs[rows, columns])

    return forward


def through_monotone(
    name: str, step: Any, forward: Forward, splits: list[Split]
) -> None:
    """Move each threshold to the largest input that the step sends to branch 0."""
    if any(s.branches is not None or not math.isnan(s.sentinel) for s in splits):
        raise untraceable(
            name,
            step,
            "its outputs are later read as categories, or as marks for missing",
        )
    numeric = [split for split in splits if math.isfinite(split.bound)]
    if not numeric:
        return
    columns = np.array([split.column for split in numeric] * 2)
    limits = [s.bound for s in numeric] + [s.bound - _blur(s) for s in numeric]
    with np.errstate(all="ignore"):
        inputs = _largest_input(lambda x: forward(x, columns), np.array(limits))
    for split, bound, lower in zip(
        numeric, *inputs.reshape(2, -1).tolist(), strict=True
    ):
        split.set_threshold(
            bound, bound - lower if math.isfinite(bound - lower) else 0.0
        )


def _blur(split: Split) -> float:
    """Say how far rounding may have moved a threshold in a step's output.

    A threshold near 0 between two scaled values carries their rounding, not its own.
    scikit-learn separates only values that are 1e-7 apart, so no training row
    lies within half of that.
    """
    rounds_input = split.bound != split.threshold
    return max(split.resolution, 5e-8) if rounds_input else split.resolution


def _largest_input(function: Callable[[Array], Array], limits: Array) -> Array:
    """Bisect the floats. NaN, as from the logarithm of -1, counts as very low."""
    low, high = np.full(len(limits), -_FAR), np.full(len(limits), _FAR)
    nothing_fits, all_fits = function(low) > limits, function(high) <= limits
    low, high = _rank(low), _rank(high)
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        above = function(_rank(middle).view(np.float64)) > limits
        low, high = np.where(above, low, middle), np.where(above, middle, high)
    largest = _rank(low).view(np.float64)
    return np.select([nothing_fits, all_fits], [-np.inf, np.inf], largest)


def _rank(values: Array) -> Array:
    """Swap between floats and integers in the same order; it is its own inverse."""
    bits = values.view(np.int64)
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
