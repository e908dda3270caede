"""Sums for each period and segment, from rows or from a table of counts."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time, tzinfo
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from sklearn_treestab.inspection._monitor import _pairs_kernel
from sklearn_treestab.inspection._monitor._baseline import Baseline, Sample
from sklearn_treestab.tree._rates import encode_target
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._compiled import warn_if_uncompiled
from sklearn_treestab.utils._dataframes import (
    as_category,
    is_frame,
    missing_mask,
    take_rows,
)
from sklearn_treestab.utils._labels import encode, id_array
from sklearn_treestab.utils._periods import Periods, read_periods
from sklearn_treestab.utils._validation import require_length, require_rows

#: Where groups come back in later periods, their full size is not known for long. Those
#: of the approved rows are then taken to have at least this many: a year of months.
USUAL_GROUP = 12
_MAX_PERIODS = 5000
_ISO_TIME = re.compile(r"\d{4}(-\d\d(-\d\d([ T][\d:.]+)?)?)?")


class Sums(NamedTuple):
    """What some rows add up to, with axes for period, segment and column."""

    #: The sum of the weights, and of their squares. Both have one column.
    mass: Array
    squares: Array
    #: The weighted sum of each class, or of the target less the approved mean.
    totals: Array
    #: For regression, the weighted sum of the squares of that.
    total_squares: Array | None = None


class Likeness(NamedTuple):
    """How many times dependent rows raise a variance, as known by each period.

    Each array has a row for each period. For rates it has a column for each segment and
    one for all, and for shares that last one alone.
    """

    #: Among the rows of one period, and among those of all periods so far.
    within: Array
    across: Array
    #: The number of periods that a group's rows spread over.
    reach: Array
    #: What is assumed of the approved rows, if their own groups are unknown.
    approved: Array

    def of_windows(self, ends: Array, lengths: Array) -> Array:
        """Return the factors for runs of periods, by their last period and length."""
        within, reach = self.within[ends], np.maximum(self.reach[ends] - 1, 1e-9)
        part = np.minimum((lengths[:, np.newaxis] - 1) / reach, 1)
        return within + part * (self.across[ends] - within)


@dataclass(frozen=True)
class Tally:
    """All that the monitor keeps of the live rows."""

    periods: Array
    #: The rows in each period and segment, and those whose outcome has arrived.
    n_rows: Array
    n_outcomes: Array
    #: The sums of all rows, with the weight of each segment as their columns.
    shares: Sums
    #: The sums of the rows whose outcome has arrived.
    outcomes: Sums
    is_weighted: bool = False
    #: The effect of groups on rates and on shares. None for independent rows.
    rate_likeness: Likeness | None = None
    share_likeness: Likeness | None = None

    def n_complete(self, complete_until: Any) -> int:
        """Count the leading periods whose outcomes count towards the rates."""
        if complete_until is None:
            waiting = (self.n_outcomes < self.n_rows).any(axis=1)
            return int(np.append(waiting, True).argmax())
        if np.ndim(complete_until) or isinstance(complete_until, bool):
            raise ValueError(
                "complete_until must be one period, the last whose outcomes are all "
                f"in; got {complete_until!r}."
            )
        text, texts = period_text(complete_until), list(map(period_text, self.periods))
        with suppress(TypeError, ValueError):
            zone = getattr(self.periods[0], "tzinfo", None)
            last, *times = (_as_time(x, zone) for x in (complete_until, *self.periods))
            # A month covers all its days.
            return sum(bool(one.astype(last.dtype) <= last) for one in times)
        if text in texts:
            return texts.index(text) + 1
        with suppress(TypeError, ValueError):
            if self.periods.dtype.kind != "M":
                return int(read_periods([*self.periods, complete_until]).times[-1])
        raise ValueError(
            f"complete_until is {complete_until!r}, which has no place among periods "
            f"such as {texts[-1]!r}. Write it as they are written."
        )


def _as_time(period: Any, zone: tzinfo | None) -> np.datetime64:
    """Read a date, or its ISO 8601 text, by the clock of the periods' ``zone``."""
    if isinstance(period, datetime) and period.tzinfo:
        period = period.astimezone(zone or period.tzinfo).replace(tzinfo=None)
    if isinstance(period, Number) or not _ISO_TIME.fullmatch(str(period)):
        raise ValueError(f"{period!r} is no date.")
    return np.datetime64(str(period))


def period_text(period: Any) -> str:
    """Write a period alike whatever its type. Midnight is that of its own zone."""
    if isinstance(period, datetime) and period.time() == time():
        period = period.date()
    is_whole = isinstance(period, (float, np.floating)) and period.is_integer()
    is_month = isinstance(period, np.datetime64) and len(str(period)) < 10
    shown = int(period) if is_whole else period if is_month else as_category(period)
    return str(shown).removesuffix(" 00:00:00")


def _distinct(values: Any) -> tuple[Any, Array]:
    """Return one row of each value in a column, and each row's position among those.

    Reading only those is what keeps text and dates fast.
    """
    count = require_rows(values, "periods")
    values = id_array(values) if isinstance(values, np.ma.MaskedArray) else values
    if hasattr(values, "factorize") and hasattr(values, "iloc"):  # pandas
        codes = values.factorize()[0] + 1
    elif isinstance(values, np.ndarray) and values.ndim == 1:
        codes = values.view(np.int64) if values.dtype.kind in "mM" else values
        codes = values.view(np.uint8) if values.dtype == bool else codes
        if values.dtype.kind in "mMfU":
            codes = np.searchsorted(np.unique(codes), codes)
    elif type(values).__module__.startswith("polars.series"):
        codes = values.rank("dense").fill_null(0).to_numpy()
    else:
        return values, np.arange(count)
    codes = encode(codes)[1]
    rows = np.zeros(int(codes.max()) + 1, dtype=np.intp)
    rows[codes] = np.arange(len(codes))
    return take_rows(values, rows), codes


def check_periods(periods: Any, count: int | None = None) -> Periods:
    """Read the periods of ``count`` rows, and refuse raw times."""
    if count is not None:
        require_length(periods, count, "periods")
    try:
        distinct, codes = _distinct(periods)
        series = nw.from_native(distinct, series_only=True, pass_through=True)
        if isinstance(series, nw.Series) and getattr(series.dtype, "time_zone", None):
            distinct = series.to_list()  # an array would be in UTC
        labels, times = read_periods(distinct)
        found = Periods(labels, times[codes])
    except ValueError:  # for a message that counts the rows
        found = read_periods(periods)
    if len(found.labels) > _MAX_PERIODS:
        raise ValueError(
            f"There are {len(found.labels):,} distinct periods, and at most "
            f"{_MAX_PERIODS:,} can be watched. Round them to days, weeks or months."
        )
    return found


def read_outcomes(baseline: Baseline, y: Any, count: int) -> tuple[Array, Array]:
    """Return the encoded target, with 0 where it is missing, and where it is not."""
    kind = np.float64 if baseline.nodes.classes is None else np.intp
    if y is None:
        return np.zeros(count, kind), np.zeros(count, dtype=bool)
    codes = None
    if baseline.nodes.classes is not None:
        y, codes = _distinct(y)
    values = id_array(y)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise ValueError(f"y must have one entry per row; got shape {values.shape}.")
    arrived = ~missing_mask(values)
    target = np.zeros(len(values), kind)
    if arrived.any():
        target[arrived] = encode_target(baseline.nodes, values[arrived])
    return (target, arrived) if codes is None else (target[codes], arrived[codes])


def tally_rows(baseline: Baseline, sample: Sample, periods: Periods) -> Tally:
    """Add up rows. Those of weight 0 count nowhere."""
    nodes, weights, groups = baseline.nodes, sample.weights, sample.groups
    assert nodes.observed is not None
    shape = len(periods.labels), len(baseline)
    target, arrived = read_outcomes(baseline, sample.y, len(periods.times))
    times, segments = periods.times, baseline.segments_of(sample.X)
    cells = times * shape[1]
    cells += segments

    def add(values: Array | None, codes: Array = cells, width: int = 1) -> Array:
        sums = np.bincount(codes, values, shape[0] * shape[1] * width)
        return sums.reshape(*shape, width).astype(np.float64)

    # The weights of the rows with an outcome. None, for all ones, is much faster.
    known = None if arrived.all() else arrived
    if weights is None:
        n_rows = all_mass = all_squares = add(None)
        n_outcomes = mass = squares = n_rows if known is None else add(known)
    else:
        known = weights * arrived
        n_rows, all_mass, all_squares = add(weights > 0), add(weights), add(weights**2)
        n_outcomes, mass, squares = add(known > 0), add(known), add(known**2)
    if nodes.classes is None:
        centred = target - nodes.observed[0, 0]
        weighted = centred if known is None else centred * known
        outcomes = Sums(mass, squares, add(weighted), add(weighted * centred))
    else:
        width = len(nodes.classes)
        outcomes = Sums(mass, squares, add(known, cells * width + target, width))

    rate_likeness = share_likeness = None
    if weights is not None or groups is not None:
        known = np.ones(len(cells)) if known is None else 1.0 * known
        approved = np.nan_to_num(nodes.observed[nodes.leaves])
        if nodes.classes is None:
            errors = [target - approved[segments, 0]]
        else:
            tested = range(width == 2, width)
            errors = [(target == k) - approved[segments, k] for k in tested]
        if weights is not None:
            factors = _effect_of_weights(add, known, np.square(errors).sum(axis=0))
            outcomes = outcomes._replace(squares=squares * factors)
        if groups is not None:
            every = np.ones(len(cells)) if weights is None else weights
            columns = [every, known, *(known * one for one in errors)]
            rate_likeness, share_likeness = _effect_of_groups(
                *_pair_sums(columns, times, segments, groups, shape)
            )
    return Tally(
        periods.labels,
        n_rows[..., 0].astype(np.int64),
        n_outcomes[..., 0].astype(np.int64),
        _shares(all_mass, all_squares),
        outcomes,
        weights is not None,
        rate_likeness,
        share_likeness,
    )


def _shares(mass: Array, squares: Array) -> Sums:
    """Make each segment's sums the rate of being in it, among all rows."""
    every = np.ones_like(mass)
    whole, squares = (every * one.sum(axis=1, keepdims=True) for one in (mass, squares))
    return Sums(whole, squares, mass)


def _ratio(above: Array, below: Array, default: float) -> Array:
    return np.where(below > 0, above / np.where(below > 0, below, 1), default)


def _effect_of_weights(add: Any, weights: Array, squared_errors: Array) -> Array:
    """Say how much more than by Kish's rule the weights raise each cell's variance.

    They do if heavy rows have large errors. A segment may not have met such a row yet,
    so it gets at least the factor of all segments.
    """
    terms = weights, weights**2, weights * squared_errors, weights**2 * squared_errors
    own = np.cumsum([add(one) for one in terms], axis=1)
    factors = [
        _ratio(mass * heavy, squares * errors, 1)
        for mass, squares, errors, heavy in (own, own.sum(axis=2, keepdims=True))
    ]
    return np.maximum(np.maximum(*factors), 1)


def _pair_sums(
    columns: list[Array], times: Array, segments: Array, groups: Array, shape: Any
) -> list[Array]:
    """Sum each column's products over pairs of rows, up to each period.

    Return the sums within each segment, and those among all rows. The axes are column,
    kind, period and segment. The kinds of pair are a row with itself, two of a group in
    one period, and two of a group in any.
    """
    warn_if_uncompiled(_pairs_kernel)
    groups = np.ascontiguousarray(groups, np.intp)
    by_time = np.argsort(times.astype(np.uint16), kind="stable")  # in linear time
    sizes, order = np.bincount(groups), np.empty_like(by_time)
    _pairs_kernel.order_by_group(by_time, groups, sizes.cumsum() - sizes, order)
    sums = np.zeros((shape[0], shape[1] + 1, len(columns), 3))
    last = np.full((shape[1] + 1, 2), -1, np.intp)
    running = np.zeros((len(last), len(columns), 2))
    table = np.empty((len(columns), len(order)))
    for values, ordered in zip(columns, table, strict=True):
        values.take(order, out=ordered, mode="clip")  # this mode needs no buffer
    groups, times, segments = (
        np.asarray(one, np.intp).take(order) for one in (groups, times, segments)
    )
    _pairs_kernel.add_pairs(groups, times, segments, table, last, running, sums)
    return np.split(sums.cumsum(axis=0).transpose(2, 3, 0, 1), [-1], axis=3)


def _effect_of_groups(by_segment: Array, overall: Array) -> tuple[Likeness, Likeness]:
    """Turn :func:`_pair_sums` into the likeness of outcomes, and that of segments.

    All segments share one correlation, and each has its own sizes of groups. For
    shares, the rows of a group count as copies.
    """
    _, within, across = overall[0]
    recurs = (across > within * (1 + 1e-9)) | (np.arange(len(within)) == 0)[:, None]
    least, rates = np.where(recurs, USUAL_GROUP, 1), []
    for sums in (by_segment, overall):
        known, errors = sums[1], sums[2:].sum(axis=0)
        found, expected, pooled = (
            one.sum(axis=2, keepdims=True)
            for one in (
                errors[1:] - errors[0],
                (known[1:] - known[0]) * _ratio(errors[0], known[0], 0),
                known,
            )
        )
        likeness = np.clip(_ratio(found, expected, 1), 0, 1)
        sizes = _ratio(known[1:], known[0], 1)
        within, across = 1 + likeness * (sizes - 1)
        usual = np.maximum(sizes[1], np.maximum(_ratio(pooled[2], pooled[0], 1), least))
        across = np.maximum(across, within)
        approved = np.maximum(1 + likeness[1] * (usual - 1), across)
        rates.append([within, across, sizes[1] / sizes[0], approved])
    within, across = _ratio(overall[0, 1:], overall[0, 0], 1)
    shares = Likeness(within, across, across / within, np.maximum(across, least))
    return Likeness(*np.concatenate(rates, axis=2)), shares


def tally_counts(baseline: Baseline, counts: Any) -> Tally:
    """Check a table of counts, and lay it out by period and segment."""
    table, nodes = _Counts(counts), baseline.nodes
    assert nodes.observed is not None
    require_rows(table.column("period"), "counts")
    labels, times = check_periods(table.column("period"))
    leaves = table.numbers("leaf", blank="a row that the tree refuses has no leaf")
    if len(unknown := np.setdiff1d(leaves, baseline.ids)):
        raise ValueError(
            f"counts has leaf {unknown[0]:g}, which this tree lacks: its ids are "
            f"{baseline.ids[:20].tolist()}. Count with the SQL of this very version."
        )
    order = np.argsort(baseline.ids)
    segments = order[np.searchsorted(baseline.ids[order], leaves)]

    def require(holds: Array, fault: str) -> None:
        if not holds.all():
            row = holds.argmin()
            raise ValueError(
                f"For period {period_text(labels[times[row]])} and leaf "
                f"{leaves[row]:g}, counts has {fault}"
            )

    cells = times * len(baseline) + segments
    require(np.bincount(cells)[cells] == 1, "several rows. Group by these two alone.")
    n_rows = table.numbers("n_rows")
    has_outcomes = any(name.startswith(("n_outcomes", "total")) for name in table.names)
    n_outcomes = table.numbers("n_outcomes") if has_outcomes else 0 * n_rows
    for name, values in {"n_rows": n_rows, "n_outcomes": n_outcomes}.items():
        is_count = (values >= 0) & (values == values.round())
        require(is_count, f"an {name} that is no count. Use COUNT, without weights.")
    require(
        n_outcomes <= n_rows,
        "more outcomes than rows. n_rows is COUNT(*), and n_outcomes is COUNT(target).",
    )

    def total(name: str) -> Array:
        # SQL's sum of no values is NULL.
        return (
            table.numbers(name, unused=n_outcomes == 0) if has_outcomes else 0 * n_rows
        )

    def lay_out(*columns: Array) -> Array:
        found = np.zeros((len(labels), len(baseline), len(columns)))
        found[times, segments] = np.column_stack(columns)
        return found

    if nodes.classes is None:
        first, second, mean = total("total"), total("total_squares"), nodes.observed[0]
        require(
            first**2 <= second * n_outcomes * (1 + 1e-4),
            "a total_squares too small for its total. It is SUM(target * target).",
        )
        centred = first - n_outcomes * mean
        sums = [lay_out(centred), lay_out(second - mean * (first + centred))]
    else:
        names = [f"total_{label}" for label in nodes.classes]
        named = [name.lower() in table.names for name in names]
        if len(names) != 2 or all(named):
            totals = [total(name) for name in names]
        elif any(named) or not has_outcomes:
            totals = [total(names[named[1]])]
            totals.insert(named[0], n_outcomes - totals[0])
        else:
            low, high = nodes.classes.tolist()
            if isinstance(low, str):
                raise ValueError(
                    "The classes are text, so counts must say which one its total "
                    f"counts. Name that column {names[0]!r} or {names[1]!r}."
                )
            second = (total("total") - low * n_outcomes) / (high - low)
            totals = [n_outcomes - second, second]
        require(
            np.all(np.abs(np.round(totals)) == totals, axis=0)
            & (np.sum(totals, axis=0) == n_outcomes),
            "totals that do not fit n_outcomes. total is SUM(target), and "
            "total_<class> counts the rows of one of the classes "
            f"{nodes.classes.tolist()[:10]}.",
        )
        sums = [lay_out(*totals)]
    rows, known = lay_out(n_rows), lay_out(n_outcomes)
    if not rows.any():
        raise ValueError("n_rows of counts is all zero. Count at least one row.")
    n_rows, n_known = (one[..., 0].astype(np.int64) for one in (rows, known))
    return Tally(
        labels, n_rows, n_known, _shares(rows, rows), Sums(known, known, *sums)
    )


class _Counts:
    """A user's table, whose names may be in any letter case, as SQL engines give."""

    def __init__(self, counts: Any) -> None:
        if is_frame(counts) and hasattr(counts, "shape"):
            frame = nw.from_native(counts, eager_only=True, pass_through=True)
            if isinstance(frame, nw.DataFrame):
                counts = {name: frame[name].to_native() for name in frame.columns}
        elif isinstance(counts, list) and counts and hasattr(counts[0], "keys"):
            counts = {name: [row[name] for row in counts] for name in dict(counts[0])}
        if not isinstance(counts, Mapping):
            raise TypeError(
                "counts must be a dataframe, a dict of columns, or a list of rows "
                f"with named columns that is not empty; got {type(counts).__name__}. "
                "Fetch the query's result, as pandas.read_sql(query, connection) does."
            )
        self.given = list(counts)
        self.names = {str(name).lower(): one for name, one in counts.items()}
        # Classes may differ in their letter case alone.
        self.names |= {str(name): one for name, one in counts.items()}

    def column(self, name: str) -> Any:
        values = self.names.get(name, self.names.get(name.lower()))
        if values is None:
            raise ValueError(
                f"counts lacks the column {name!r}: it has {self.given[:12]}. It needs "
                "period, leaf and n_rows, and for outcomes n_outcomes and total, with "
                "total_squares for regression, or total_<class> for each class."
            )
        return values

    def numbers(self, name: str, *, unused: Any = False, blank: str = "") -> Array:
        """Read a column of finite numbers, which may be missing where ``unused``."""
        values = id_array(self.column(name))
        if values.shape != (len(self.column("period")),):
            raise ValueError(
                f"Columns 'period' and {name!r} of counts differ in length."
            )
        try:
            numbers = np.where(missing_mask(values), np.nan, values).astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Column {name!r} of counts must hold numbers.") from error
        numbers[np.isnan(numbers) & unused] = 0
        if not np.isfinite(numbers).all():
            raise ValueError(
                f"Column {name!r} of counts has missing or infinite values"
                f"{f' ({blank})' * bool(blank)}. Leave those rows out of the query."
            )
        return numbers
