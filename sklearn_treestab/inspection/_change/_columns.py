"""How each column differs between an old and a new sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import cached_property
from numbers import Real

import numpy as np
from scipy import sparse, stats

from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import Factor, as_category, missing_mask
from sklearn_treestab.utils._decimals import short_number_between
from sklearn_treestab.utils._labels import as_factor, compact, encode
from sklearn_treestab.utils._text import in_order, objects

#: Categories beyond the commonest, and those with fewer rows, share one bin.
MAX_BINS, _MIN_CATEGORY_ROWS = 250, 5
#: The bins of a numeric column in its test, and in its stability index.
TEST_BINS, _INDEX_BINS = 20, 10
#: An empty bin counts as this many rows, which keeps the stability index finite.
_EMPTY_BIN = 0.5


@dataclass(frozen=True)
class Pooled:
    """One column of both samples, the old rows first."""

    name: str
    #: The distinct values, in order.
    values: Array
    #: Each row's position in ``values``. A missing value has ``len(values)``.
    codes: Array
    is_categorical: bool

    def counts(self, weights: Array | None = None) -> Array:
        """Sum the rows' weights for each value, and last for the missing ones."""
        return np.bincount(self.codes, weights, len(self.values) + 1)

    def bins(self, limit: int, weights: Array | None = None) -> Array:
        """Give each code a bin. Missing values have the last one to themselves.

        Numbers get at most ``limit`` bins, by their quantiles under ``weights``.
        """
        counts, bins = self.counts(weights)[:-1], np.arange(len(self.values))
        if self.is_categorical:
            common = np.argsort(-counts, kind="stable")[:MAX_BINS]
            common = common[counts[common] >= _MIN_CATEGORY_ROWS]
            bins = np.where(np.isin(bins, common), bins, len(bins))
        elif len(bins) > limit and counts.any():
            middle = (counts.cumsum() - counts / 2) / counts.sum()
            bins = np.minimum(middle * limit, limit - 1).astype(np.intp)
        elif len(bins) > limit:
            bins[:] = 0
        return encode(np.append(bins, bins.max(initial=0) + 1))[1].astype(np.intp)

    def overlap(self, design: Design) -> float:
        """Return the share of weight that the column alone cannot place in a sample."""
        old, new = (self.counts(side) / side.sum() for side in design.sides)
        if self.is_categorical:
            return float(np.minimum(old, new).sum())
        return 1 - float(np.abs(np.cumsum(old - new)).max())

    def describe(self, inside: Array) -> str:
        """Write the condition that holds for the codes which ``inside`` marks."""
        name, at = self.name, np.flatnonzero(inside[:-1])
        if not len(at) or inside[:-1].all():
            return f"{name} is {'not ' * bool(len(at))}missing"
        if self.is_categorical:
            negated = 2 * len(at) > len(self.values)
            listed = [str(one) for one in self.values[inside[:-1] != negated]]
            text = f"{name} {'not ' * negated}in {{{', '.join(listed)}}}"
            if len(listed) == 1:
                text = f"{name} {'!' * negated}= {listed[0]}"
        else:
            text = f"{name} <= {self._threshold(at[-1])}"
            if at[0]:
                low = self._threshold(at[0] - 1)
                text = f"{name} > {low}" if inside[-2] else f"{low} < {text}"
        return f"({text} or missing)" if inside[-1] and self.counts()[-1] else text

    def _threshold(self, code: int) -> str:
        """Write a short value from that of ``code`` up to below the next one."""
        pair = self.values[code : code + 2]
        if pair.dtype.kind != "f":
            return as_category(pair[0])
        low = float(pair[0])
        if not low.is_integer() and np.isfinite(pair).all():
            low = short_number_between(low, float(pair[-1]))
        return repr(low).removesuffix(".0")


def pool_column(
    name: str, old: Array | Factor, new: Array | Factor, is_categorical: bool = False
) -> Pooled:
    """Join two results of ``read_numeric``, which must hold the same kind of values.

    With ``is_categorical``, numbers are codes of categories.
    """
    sides = [_distinct(name, side) for side in (old, new)]
    filled = [values for values, _ in sides if len(values)] or [np.empty(0)]
    kinds = [_KINDS[values.dtype.kind] for values in filled]
    if kinds[0] != kinds[-1]:
        first, second = (
            as_category(max(one, key=lambda v: isinstance(v, str))) for one in filled
        )
        raise ValueError(
            f"Column {name!r} holds {kinds[0]} in the old rows, such as {first!r}, and "
            f"{kinds[1]} in the new ones, such as {second!r}. Give it one type in both."
        )
    values, places = np.concatenate(filled), np.empty(0, np.int32)
    if any(one.dtype == np.float32 for one in filled):  # its 0.1 is float64's 0.1
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
    if len(values):
        values, places = encode(values)
    codes = [
        np.append(own.astype(np.int32), np.int32(len(values)))[positions]
        for own, (_, positions) in zip(
            np.split(places, [len(sides[0][0])]), sides, strict=True
        )
    ]
    is_declared = any(getattr(side, "declared", False) for side in (old, new))
    if is_categorical := is_categorical or is_declared or kinds[0] == "text":
        plain = map(as_category, values)
        values = objects(
            [int(v) if type(v) is float and v.is_integer() else v for v in plain]
        )
    joined = compact(np.concatenate(codes), len(values) + 1)
    return Pooled(name, values, joined, is_categorical)


_KINDS = {"f": "numbers", "M": "dates", "m": "durations", "O": "text"}


def _distinct(name: str, column: Array | Factor) -> tuple[Array, Array]:
    """List the values that occur, and each row's position, or -1 if it is missing."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biufmM":
        values, positions = np.unique(column, return_inverse=True)
    else:
        factor = as_factor(column, f"Column {name!r}")
        used, positions = np.unique(factor.positions, return_inverse=True)
        values = factor.distinct()[used]
    present = ~missing_mask(values)
    values, places = values[present], np.where(present, present.cumsum() - 1, -1)
    types = set(map(type, values)) if values.dtype == object else {values.dtype.type}
    if values.dtype.kind in "mM" or values.dtype == np.float32:
        pass
    elif all(issubclass(one, (Real, Decimal, np.bool_)) for one in types):
        values = values.astype(np.float64)
    elif all(issubclass(one, date) for one in types):
        texts = [as_category(one).removesuffix("+00:00") for one in values]
        values = np.array(texts, "datetime64[us]")
    else:
        values = objects([as_category(one) for one in values])
    return values, places[positions]


@dataclass(frozen=True)
class Design:
    """Which sample each row is in, what it weighs, and which rows belong together."""

    is_new: Array
    #: Scaled so that they add up to about the effective number of rows.
    weights: Array
    #: Each row's group, counted from 0. An independent row is a group of its own.
    groups: Array

    @cached_property
    def share_new(self) -> float:
        """The new sample's share of the weight."""
        return float(np.average(self.is_new, weights=self.weights))

    @cached_property
    def presence(self) -> Array:
        """Whether each group has rows in the old sample, and in the new one."""
        return np.array([np.bincount(self.groups, s) > 0 for s in self.sides])

    @cached_property
    def sides(self) -> Array:
        """The rows' weights in the old sample and in the new: 0 in the other one."""
        return np.array([~self.is_new, self.is_new]) * self.weights

    def odds_of_staying(self, chance_new: Array, importance: Array) -> Array:
        """Return each group's odds of keeping its sample, were that drawn again.

        ``chance_new`` is each row's weighted probability of being new. A sample with
        heavier groups has fewer of them, and the weights that count for that are those
        of rows of high ``importance``. A group that is in both samples swaps its two
        parts or keeps them, at even odds.
        """
        in_old, in_new = self.presence
        mean = np.bincount(self.groups, chance_new) / np.bincount(self.groups)
        sizes = self.sides @ importance / np.bincount(self.is_new, importance)
        sizes *= np.bincount(self.is_new) / self.presence.sum(axis=1)
        odds = mean / (1 - mean) * sizes[0] / sizes[1]
        return np.where(in_old & in_new, 1.0, np.where(in_new, odds, 1 / odds))


def stability_index(counts: Array) -> Array:
    """Return each bin's part of the PSI, from its old and new rows: (2, n_bins)."""
    shares = np.maximum(counts, _EMPTY_BIN) / counts.sum(axis=1, keepdims=True)
    return (shares[1] - shares[0]) * np.log(shares[1] / shares[0]) * counts.any(axis=0)


def compare_columns(columns: Sequence[Pooled], design: Design) -> dict[str, Array]:
    """Return the table that ``ChangeTest.columns`` describes."""
    ones = np.ones(len(design.is_new))
    odds = design.odds_of_staying(design.share_new * ones, ones)
    rows = []
    for column in columns:
        old, new = counts = np.array([column.counts(side) for side in design.sides])
        bins = column.bins(
            _INDEX_BINS, None if column.is_categorical else design.sides[0]
        )
        alone = (counts[::-1, :-1] > 0) & (counts[:, :-1] == 0) & column.is_categorical
        rows.append(
            (
                column.name,
                old[-1] / old.sum(),
                new[-1] / new.sum(),
                *(tuple(column.values[one].tolist()) for one in alone),
                stability_index(np.array([np.bincount(bins, c) for c in counts])).sum(),
                min(len(columns) * _pvalue(column, design, odds), 1.0),
            )
        )
    keys = (
        *("column", "missing_old", "missing_new"),
        *("new_categories", "vanished_categories", "psi", "pvalue"),
    )
    table = {
        key: np.array(cells) if isinstance(cells[0], float) else objects(list(cells))
        for key, cells in zip(keys, zip(*rows, strict=True), strict=True)
    }
    return in_order(table, np.lexsort((-table["psi"], table["pvalue"])))


def _pvalue(column: Pooled, design: Design, odds: Array) -> float:
    """Test the share of each bin, and of numbers also the level and the spread.

    ``odds`` is the result of ``odds_of_staying``. A variance is the largest of three:
    as the groups show it, as redrawn groups would, and as independent rows would. On
    rare values in samples of unequal size, each errs where another does not.
    """
    bins = column.bins(TEST_BINS)[column.codes]
    shares = np.bincount(bins, design.weights) / design.weights.sum()
    scores = np.eye(len(shares))[:, shares > 0]
    scores = scores[:, :1] if scores.shape[1] == 2 else scores  # one says it all
    levels = np.full(scores.shape[1], 1 / scores.shape[1])
    if not column.is_categorical and len(levels) > 2:
        present = np.arange(len(shares)) < len(shares) - bool(column.counts()[-1])
        ranks = (shares.cumsum() - shares / 2) / shares[present].sum()
        normal = stats.norm.ppf(np.where(present, ranks, 0.5))
        scores = np.column_stack([scores, normal, (normal**2 - 1) * present])
        levels = np.append(levels / 2, [0.35, 0.15])
    scores -= shares @ scores
    share = design.share_new
    terms = design.weights * (design.is_new - share)
    sums = sparse.csr_array((terms, (design.groups, bins)))
    variances = [
        *(((sums.T * f) @ sums @ scores * scores).sum(axis=0) for f in (1, odds)),
        share * (1 - share) * np.bincount(bins, design.weights**2) @ scores**2,
    ]
    errors = np.sqrt(np.maximum(np.max(variances, axis=0), 1e-12))
    tails = 2 * stats.norm.sf(np.abs(sums.sum(axis=0) @ scores) / errors)
    return float(np.min(tails / levels))
