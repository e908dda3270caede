"""Carry thresholds back through transformers that keep each column's order."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from sklearn import config_context, preprocessing

from sklearn_treestab.tree._nodes import float32_bounds
from sklearn_treestab.tree._read._pipeline._rewrite import Mark, Split, untraceable
from sklearn_treestab.tree._routes import PLAIN, Form
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._decimals import roundings

#: Maps values, each with the index of its column, to the step's outputs.
Forward: TypeAlias = Callable[[Array, Array], Array]

#: Increasing functions, each with the number below which it gives NaN.
_INCREASING = {
    **dict.fromkeys((np.log, np.log2, np.log10, np.sqrt), 0.0),
    np.log1p: -1.0,
    **dict.fromkeys(
        (np.exp, np.expm1, np.cbrt, np.arcsinh, np.arctan, np.tanh), -math.inf
    ),
}
_SCALERS = (
    *(preprocessing.StandardScaler, preprocessing.RobustScaler),
    *(preprocessing.MaxAbsScaler, preprocessing.MinMaxScaler),
)
_CURVES = (preprocessing.QuantileTransformer, preprocessing.PowerTransformer)
_STAIRS = (preprocessing.Binarizer, preprocessing.KBinsDiscretizer)
#: For each precision, the integer of the same size, and an input beyond all data.
_SEARCHED: dict[str, tuple[Any, float]] = {
    "float64": (np.int64, 2.0**512),
    "float32": (np.int32, 2.0**100),
}
#: A search tries about so many values at once, since each call of a step is slow.
_TRIED_AT_ONCE = 2**11
#: A range of inputs counts as one number up to this width, relative to its size.
_ONE_NUMBER = 1e-5


def plain_copy(step: Any) -> Any:
    """Copy a fitted step so that it takes and returns unnamed arrays."""
    step = copy.copy(step)
    vars(step).pop("feature_names_in_", None)
    # A shallow copy shares its dicts, and set_output writes into one of them.
    for key, value in vars(step).items():
        if isinstance(value, dict):
            setattr(step, key, dict(value))
    return step.set_output(transform="default")


def is_monotone(step: Any) -> bool:
    """Say whether a step maps each column by itself, and never reverses an order."""
    if type(step) is preprocessing.FunctionTransformer:
        increasing = any(step.func is function for function in _INCREASING)
        return increasing and not step.kw_args
    is_ordinal = getattr(step, "encode", "ordinal") == "ordinal"
    return type(step) in (*_SCALERS, *_CURVES, *_STAIRS) and is_ordinal


def takes_sparse(step: Any) -> bool:
    """Say whether a monotone step can keep a sparse matrix sparse."""
    dense = (
        preprocessing.MinMaxScaler,
        preprocessing.PowerTransformer,
        preprocessing.KBinsDiscretizer,
    )
    if isinstance(step, preprocessing.RobustScaler):
        return True  # it leaves a sparse matrix uncentred, and does not say so
    return not isinstance(step, dense) and _centre(step) is None


def makes_floats(step: Any) -> bool:
    """Say whether a step is monotone and first casts its input to floats."""
    as_given = preprocessing.FunctionTransformer, preprocessing.Binarizer
    return is_monotone(step) and type(step) not in as_given


def through_monotone(name: str, step: Any, splits: list[Split], form: Form) -> None:
    """Move each threshold to the largest input that the step sends to branch 0."""
    is_function = type(step) is preprocessing.FunctionTransformer
    for split in splits:
        if type(step) in _STAIRS:
            split.threshold, split.resolution = (
                split.bound,
                0.0,
            )  # their edges are exact
        if form.is_sparse and type(step) is preprocessing.QuantileTransformer:
            split.marks.append(Mark(0.0, 0.0, 0.0, split.branch_of(0.0), True))
        if form.is_sparse and type(step) is preprocessing.Binarizer:
            # It drops the zeros that it makes, beside those that were never stored.
            split.marks += [
                m._replace(is_absence=False) for m in split.marks if m.is_absence
            ]
        keeps_type = not makes_floats(step)
        split.enters(step.n_features_in_, keeps_type=keeps_type, apart=is_function)
    if not is_function:
        form = form.pooled()
    carry_back(name, step, _forward_map(step, form), splits, form)
    for split in splits:
        split.none, split.expects_none = split.missing, False  # None becomes NaN
        lowest = split.unseen if split.branches else int(split.bound == -math.inf)
        if is_function and split.missing != lowest:
            split.floor = max(split.floor, _INCREASING[step.func])


def _centre(step: Any) -> Array | None:
    if isinstance(step, preprocessing.StandardScaler):
        return step.mean_ if step.with_mean else None
    return getattr(step, "center_", None)


def _forward_map(step: Any, form: Form) -> Forward:
    if type(step) is preprocessing.FunctionTransformer:
        return lambda x, _: step.func(x)
    if type(step) in _SCALERS and (form.is_sparse or form.dtype != "float32"):
        return partial(_scaled, step, form.is_sparse)
    return _by_transform(step)


def _scaled(step: Any, is_sparse: bool, x: Array, columns: Array) -> Array:
    """Do a scaler's arithmetic, which is faster than calling it."""
    x, limits = x.copy(), (-1.0, 1.0)
    if (centre := _centre(step)) is not None and not is_sparse:
        x -= centre[columns]
    if isinstance(step, preprocessing.MinMaxScaler):
        x, limits = x * step.scale_[columns] + step.min_[columns], step.feature_range
    elif step.scale_ is not None and is_sparse:
        x *= (1 / step.scale_)[columns]
    elif step.scale_ is not None:
        x /= step.scale_[columns]
    return np.clip(x, *limits) if getattr(step, "clip", False) else x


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
        probe = np.ones((rows.max() + 1, step.n_features_in_), dtype=x.dtype)
        probe[rows, columns] = np.where(outside, 1.0, x)
        # Far probes may overflow, which orders them correctly all the same.
        with config_context(assume_finite=True):
            outputs = np.asarray(step.transform(probe))
        return np.where(outside, -np.inf, outputs[rows, columns])

    return forward


def carry_back(
    name: str, step: Any, forward: Forward, splits: list[Split], form: Form
) -> None:
    """Rewrite every number in the splits as the input that ``forward`` maps to it."""
    if any(any(split.branches or ()) for split in splits):
        raise untraceable(name, step, "its outputs are later read as categories")
    splits = [split for split in splits if split.branches is None]
    asked = [_limits(split, blurred=form == PLAIN) for split in splits]
    columns = np.repeat([split.column for split in splits], [len(one) for one in asked])
    limits = np.array([limit for one in asked for limit in one])
    dtype = "float32" if form.is_single else "float64"
    found, finite = limits.copy(), np.isfinite(limits)
    if finite.any():
        width = getattr(step, "n_features_in_", 1)
        with np.errstate(all="ignore"):
            found[finite] = _largest_input(
                forward, columns[finite], limits[finite], dtype, width
            )
    if dtype == "float32":
        found = float32_bounds(found)[0]
    inputs = iter(found.tolist())
    for split in splits:
        bound, lower, floor = next(inputs), next(inputs), next(inputs)
        absences = [mark for mark in split.marks if mark.is_absence]
        marks = [
            _moved(mark, next(inputs), next(inputs)) for mark in _stored_marks(split)
        ]
        split.set_threshold(
            bound, bound - lower if math.isfinite(bound - lower) else 0.0
        )
        split.floor = floor if floor == -math.inf else math.nextafter(floor, math.inf)
        split.marks = absences[:1] + [mark for mark in marks if mark.low <= mark.high]
        if any(math.isnan(mark.value) for mark in split.marks):
            cause = "a whole range of its inputs becomes the model's mark for missing"
            raise untraceable(name, step, cause)


def _stored_marks(split: Split) -> list[Mark]:
    return split.marks and [m for m in split.telling_marks() if not m.is_absence]


def _limits(split: Split, blurred: bool) -> list[float]:
    """List the outputs for which a split needs the largest input that gives no more."""
    lower = split.bound - _blur(split) if blurred else math.nan
    limits = [split.bound, lower, math.nextafter(split.floor, -math.inf)]
    for mark in _stored_marks(split):
        limits += [math.nextafter(mark.low, -math.inf), mark.high]
    return limits


def _moved(mark: Mark, below: float, high: float) -> Mark:
    """Give a mark the inputs in (``below``, ``high``], and name it by the shortest."""
    low = math.nextafter(below, math.inf)
    if below == high:
        return mark._replace(low=math.inf, high=-math.inf)
    if not high - low <= _ONE_NUMBER * max(min(abs(low), abs(high)), 1.0):
        return Mark(math.nan, low, high, mark.branch)
    short = next(x for x in roundings((low + high) / 2) if low <= x <= high)
    return Mark(short, low, high, mark.branch)


def _blur(split: Split) -> float:
    """Say how far rounding may have moved a threshold in a step's output.

    A threshold near 0 between two scaled values carries their rounding, not its own.
    scikit-learn separates only values that are 1e-7 apart, so no training row
    lies within half of that.
    """
    rounds_input = split.bound != split.threshold
    return max(split.resolution, 5e-8) if rounds_input else split.resolution


def _largest_input(
    forward: Forward, columns: Array, limits: Array, dtype: str, width: int
) -> Array:
    """Search the floats. NaN, as from the logarithm of -1, counts as very low."""
    integer, far = _SEARCHED[dtype]

    def rank(bits: Array) -> Array:
        """Swap between a float's bits and an integer that keeps its order."""
        return np.where(bits < 0, np.iinfo(integer).min - bits, bits).astype(integer)

    def is_above(ranks: Array) -> Array:
        outputs = forward(
            rank(ranks.ravel()).view(dtype), columns.repeat(ranks.shape[1])
        )
        return outputs.reshape(ranks.shape) > limits[:, np.newaxis]

    ends = np.tile(rank(np.array([-far, far], dtype).view(integer)), (len(limits), 1))
    nothing_fits, some_is_above = is_above(ends).T
    each = _TRIED_AT_ONCE // (len(limits) * (1 + width // 8))
    halvings, every = min(max(each.bit_length() - 1, 1), 8), np.arange(len(limits))
    for _ in range(math.ceil(8 * ends.itemsize / halvings)):
        tried = ends
        for _ in range(halvings):
            low, high = tried[:, :-1], tried[:, 1:]
            tried = tried.repeat(2, axis=1)[:, :-1]
            tried[:, 1::2] = (low >> 1) + (high >> 1) + (low & high & 1)
        above = np.column_stack([is_above(tried[:, 1:-1]), np.ones(len(every), bool)])
        last = above.argmax(axis=1)
        ends = np.column_stack([tried[every, last], tried[every, last + 1]])
    largest = rank(ends[:, 0]).view(dtype).astype(np.float64)
    return np.select([nothing_fits, ~some_is_above], [-np.inf, np.inf], largest)
