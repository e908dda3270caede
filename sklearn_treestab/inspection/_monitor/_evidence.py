"""Evidence of a change, which may be looked at after every period.

For each period in which a change may have begun, the rows since then are compared with
those before: the approved rows, and the live ones up to then. The likelihood ratio of a
shift of a given size against none has mean 1 while nothing changes, whatever the true
rate, because the error of the approved rate is in it. So has an average over sizes,
directions and starts, and by Ville's inequality that ever reaches 1/alpha in at most
alpha of runs. This is exact for normal scores, and rates and means are brought to that
scale by their signed likelihood roots.

A change that was there from the first period has only the approved rows to show
against, so its information is bounded. Its score is then a Brownian motion on a finite
stretch, which the reflection principle bounds more tightly. That gets part of alpha.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import ndtr, rel_entr

from sklearn_treestab.inspection._monitor._baseline import Baseline
from sklearn_treestab.inspection._monitor._tally import Likeness, Sums, Tally
from sklearn_treestab.tree._rates import BORROWED_ROWS, without_luck
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import holm

#: The shifts that are looked for, in log odds. One under half of the least never
#: gathers evidence, however many rows show it.
_SIZES = np.log([1.15, 1.3, 1.6, 2.2, 4, 10])
#: No period's rate is taken as more precise than this, in log odds, since all its rows
#: share a season and a calendar.
_SHOCK = 0.06
#: The part of alpha for all segments together, and of a rate's for the reflection
#: bound. Of the rest, ``_AT_ONCE`` goes to a start in the first period, and half of
#: what is left to starts within ``_HORIZON``.
_OVERALL, _REFLECTED, _AT_ONCE, _HORIZON = 0.2, 0.6, 0.2, 12
#: Every start is tried for this many periods, every second one for twice as many, and
#: so on, which keeps the work near linear in the periods.
_RECENT = 8
#: A share matters once it has moved by both these odds and this difference.
_SHARE_ODDS, _SHARE_POINTS = 1.3, 0.01
#: How fast a strong split is believed; see :func:`without_luck`.
_DECAY = 1.5
_CELLS_AT_ONCE = 2**15
_TINY = 1e-12

#: From the last and the first periods of some windows, to normal scores and their
#: information, by account of the baseline, window, test and column. Last comes the part
#: that the windows have of all the information that they could have.
Scores: TypeAlias = Callable[[Array, Array], tuple[Array, Array, Array]]


class Evidence(NamedTuple):
    """For each period and test, the evidence so far and the change that it favours."""

    #: Already weighed by the test's part of alpha, so that it alarms at 1/alpha.
    value: Array
    #: The change's first period, and its column of the totals.
    start: Array
    column: Array


class _Side(NamedTuple):
    """Rows on one side of a start: their effective number, mean and variance."""

    size: Array
    mean: Array
    variance: Array | None = None


def rate_evidence(baseline: Baseline, tally: Tally, n_periods: int) -> Evidence:
    """Test the rate of each segment, and last of all together, in complete periods."""
    parts = np.append(np.full(len(baseline), (1 - _OVERALL) / len(baseline)), _OVERALL)
    width = tally.outcomes.totals.shape[-1]
    first = int(width == 2)
    scores, ends = _rate_scores(baseline, tally), np.arange(n_periods)
    found = _accumulate(scores, n_periods, parts * (1 - _REFLECTED), width - first)
    z, information, done = scores(ends, 0 * ends)
    z = _least(z / (1 + information * _SHOCK**2 / (ends + 1)[:, None, None]))
    pvalues = 4 * z.shape[-1] * ndtr(-np.minimum(z * np.sqrt(done), 30))
    value = parts * _REFLECTED / pvalues.min(axis=-1)
    wins = value > found.value
    return Evidence(
        np.where(wins, value, found.value),
        np.where(wins, 0, found.start),
        np.where(wins, pvalues.argmin(axis=-1), found.column) + first,
    )


def _least(z: Array) -> Array:
    """Return the size of normal scores that holds against every account."""
    return np.maximum(np.maximum(z.min(axis=0), -z.max(axis=0)), 0)


def moved_at_once(baseline: Baseline, tally: Tally, alpha: float) -> Array:
    """Say which rates, and last the overall one, have moved in the only period.

    A single look needs less evidence than endless ones: this is Holm's test.
    """
    z, information, _ = _rate_scores(baseline, tally)(*np.zeros((2, 1), dtype=np.intp))
    z = _least(z)[0]
    matters = z >= _SIZES[0] / 2 * np.sqrt(information.max(axis=0)[0])
    return holm(2 * z.shape[1] * ndtr(-(z * matters).max(axis=1))) <= alpha


def _rate_scores(baseline: Baseline, tally: Tally) -> Scores:
    """Compare each window's rates with those before it, the approved ones included."""
    nodes, leaves, likeness = baseline.nodes, baseline.nodes.leaves, tally.rate_likeness
    assert nodes.observed is not None
    assert nodes.n_effective is not None
    assert nodes.n_rows is not None
    first = int(nodes.observed.shape[1] == 2)  # of two classes, one says it all
    level = nodes.observed[0, 0] if nodes.classes is None else 0.0
    running = _running(
        tally.outcomes._replace(totals=tally.outcomes.totals[..., first:])
    )

    # The approved rows are taken to be as alike as the live ones, unless they say.
    effects = np.ones((1, len(leaves) + 1)) if likeness is None else likeness.across
    counts = np.tile(nodes.n_effective, (len(effects), 1))
    if likeness is not None and not baseline.knows_groups:
        factors = np.repeat(likeness.approved[:, -1:], len(nodes), axis=1)
        factors[:, leaves] = likeness.approved[:, :-1]
        factors[:, nodes.splits[1:]] = factors[:, leaves].min(axis=1, keepdims=True)
        plain = nodes.n_effective if tally.is_weighted else nodes.n_rows
        counts = np.minimum(counts, plain / factors)
    # Splits were chosen for their rates. A change must show against both accounts.
    accounts = [np.broadcast_to(nodes.observed, (len(counts), *nodes.observed.shape))]
    if baseline.bands is None:
        accounts.append(np.array([without_luck(nodes, one, _DECAY) for one in counts]))
    means = np.nan_to_num(np.array(accounts)[:, :, leaves, first:] - level)
    variance = typical = None
    if nodes.variance is not None:
        variance = np.nan_to_num(nodes.variance[leaves, np.newaxis])
        typical = np.nan_to_num(nodes.variance[np.maximum(nodes.parent[leaves], 0)])
        typical = np.append(typical, 0)[:, np.newaxis]
        is_amount = not (nodes.observed[leaves] < 0).any()

    def scores(ends: Array, starts: Array) -> tuple[Array, Array, Array]:
        known = ends if likeness is not None else ends[:1] * 0
        effect, count = effects[known], counts[known][:, leaves]
        if likeness is not None:  # it is taken out again below
            count = count * effect[:, :-1]
            effect[:, -1] = np.maximum(effect[:, -1], count.sum(1) / counts[known, 0])
        approved = _Side(count[..., np.newaxis], means[:, known], variance)
        before = _joined(approved, _window(running, 0 * starts, starts))
        after = _window(running, starts, ends + 1)
        before, after, gain = _with_overall(before, after)
        before = before._replace(size=before.size / effect[..., np.newaxis])
        after = _discounted(after, likeness, ends, starts)
        done = after.size / np.maximum(before.size + after.size, _TINY)
        if typical is None:
            z, information = _compare_rates(before, after)
            return z * np.sqrt(gain), information * gain, done
        found = _compare_means(before, after, typical, level if is_amount else None)
        return *found, done

    return scores


def share_evidence(
    approved: Array,
    count: Array,
    sums: Sums,
    likeness: Likeness | None,
    is_bound: Array | bool = False,
) -> Evidence:
    """Test whether shares have moved by a size that matters.

    ``approved`` are the shares among ``count`` effective rows, which is by period. One
    that is only a bound may fall. Segments and columns have half of alpha each.
    """
    odds = np.array([[1 / _SHARE_ODDS], [_SHARE_ODDS]]) * approved
    low, high = odds / (odds + 1 - approved)
    edges = [np.where(is_bound, 0, np.minimum(low, approved - _SHARE_POINTS))]
    edges.append(np.maximum(high, approved + _SHARE_POINTS))
    means = np.clip(edges, 0, 1)[:, np.newaxis, :, np.newaxis]
    running = _running(sums)

    def scores(ends: Array, starts: Array) -> tuple[Array, Array, Array]:
        after = _discounted(_window(running, starts, ends + 1), likeness, ends, starts)
        before = _Side(count[ends, :, np.newaxis], means)
        return *_compare_rates(before, after), np.zeros(())

    parts = np.full(len(approved), 0.5 / len(approved))
    return _accumulate(scores, len(sums.mass), parts, 1, shock=0.0)


def _running(sums: Sums) -> list[Array]:
    """Return each sum before each period, and after the last."""
    present = (one for one in sums if one is not None)
    return [np.concatenate([0 * one[:1], one.cumsum(axis=0)]) for one in present]


def _window(running: list[Array], starts: Array, stops: Array) -> _Side:
    mass, squares, *totals = (one[stops] - one[starts] for one in running)
    count = mass**2 / np.where(squares > 0, squares, np.inf)
    mean, *second = (one / np.where(mass > 0, mass, np.inf) for one in totals)
    return _Side(count, mean, *(np.maximum(one - mean**2, 0) for one in second))


def _discounted(
    side: _Side, likeness: Likeness | None, ends: Array, starts: Array
) -> _Side:
    if likeness is None:
        return side
    effect = likeness.of_windows(ends, ends + 1 - starts)
    return side._replace(size=side.size / effect[..., np.newaxis])


def _joined(first: _Side, second: _Side) -> _Side:
    count = first.size + second.size
    part, gap = second.size / np.maximum(count, _TINY), second.mean - first.mean
    if first.variance is None or second.variance is None:
        return _Side(count, first.mean + part * gap)
    variance = (1 - part) * (first.variance + part * gap**2) + part * second.variance
    return _Side(count, first.mean + part * gap, variance)


def _with_overall(before: _Side, after: _Side) -> tuple[_Side, _Side, Array]:
    """Append all segments together, in the same mix on both sides (Mantel-Haenszel).

    The last result says how many times the segments reduce the variance of a rate.
    """

    def total(values: Array) -> Array:
        return values.sum(axis=-2, keepdims=True)

    mix = before.size * after.size / np.maximum(before.size + after.size, _TINY)
    mix /= np.maximum(total(mix), _TINY)
    sides = []
    for side in (before, after):
        error = mix**2 / np.maximum(side.size, _TINY)
        count = 1 / np.where(total(error) > 0, total(error), np.inf)
        overall = [count, total(mix * side.mean)]
        if side.variance is not None:
            overall.append(count * total(error * side.variance))
        pairs: Any = zip(side, overall, strict=False)
        sides.append(_Side(*(np.concatenate(pair, axis=-2) for pair in pairs)))
    rates, gain = _joined(before, after).mean, np.ones_like(sides[0].mean)
    if before.variance is None:
        mean, within = total(mix * rates), total(mix * rates * (1 - rates))
        # Nearly pure segments have shown too little of their variance.
        ratio = mean * (1 - mean) / np.maximum(within, _TINY)
        gain[..., -1:, :] = np.clip(ratio, 1, 2)
    return sides[0], sides[1], gain


def _compare_rates(before: _Side, after: _Side) -> tuple[Array, Array]:
    """Return the normal score of a rise, and the information on its log odds."""
    count, rate, _ = _joined(before, after)
    rate, deviance = np.clip(rate, _TINY, 1 - _TINY), 0.0
    for side in (before, after):
        own = np.clip(side.mean, 0, 1)
        deviance += side.size * (rel_entr(own, rate) + rel_entr(1 - own, 1 - rate))
    z = np.copysign(np.sqrt(2 * np.maximum(deviance, 0)), after.mean - before.mean)
    return z, before.size * after.size / np.maximum(count, _TINY) * rate * (1 - rate)


def _compare_means(
    before: _Side, after: _Side, typical: Array, level: float | None
) -> tuple[Array, Array]:
    """Do as :func:`_compare_rates` for means, with half a deviation as the unit.

    A segment borrows from the ``typical`` variance. If the target is an amount, from
    which ``level`` was taken off, the unit is at most its mean.
    """
    assert before.variance is not None
    assert after.variance is not None
    count, mean, _ = _joined(before, after)
    freedom = np.maximum(count - 2, 0) + BORROWED_ROWS
    pooled = before.size * before.variance + after.size * after.variance
    pooled = (pooled + BORROWED_ROWS * typical) / freedom
    # Means of equal values differ by rounding.
    pooled = np.maximum(pooled, (1e-7 * (np.abs(mean) + abs(level or 0))) ** 2 + 1e-200)
    # A few rows of a skewed target miss its tail, or hold one value from far out.
    error = sum(
        np.maximum(pooled, variance) / np.maximum(count, _TINY)
        for count, variance in (
            (before.size, before.variance),
            (after.size, after.variance),
        )
    )
    gap, unit = after.mean - before.mean, np.sqrt(pooled) / 2
    # Wallace's normal score of Student's t.
    z = np.sqrt((freedom - 0.5) * np.log1p(gap**2 / error / freedom))
    if level is not None:
        unit = np.clip(mean + level, unit / 10, unit)
    return np.copysign(z, gap), unit**2 / error


def _accumulate(
    scores: Scores,
    n_periods: int,
    parts: Array,
    n_columns: int,
    shock: float = _SHOCK,
) -> Evidence:
    """Average the likelihood ratios of all changes that may have begun by each period.

    ``parts`` are the tests' parts of alpha.
    """
    shape = n_periods, len(parts)
    found = Evidence(np.zeros(shape), np.zeros(shape, int), np.zeros(shape, int))
    times = np.arange(n_periods)
    priors = (1 - _AT_ONCE) * _HORIZON / (times + _HORIZON) / (times + _HORIZON + 1)
    priors[:1] += _AT_ONCE
    expiry = np.where(times, times + _RECENT * (times & -times), n_periods)
    step = max(_CELLS_AT_ONCE // (2 * _RECENT * len(parts) * n_columns), 1)
    for block in np.split(times, range(step, n_periods, step)) if n_periods else ():
        owners, starts = np.nonzero(
            (times <= block[:, None]) & (block[:, None] < expiry)
        )
        z, information, _ = scores(block[owners], starts)
        if shock:
            most = (block[owners] + 1 - starts)[:, np.newaxis, np.newaxis] / shock**2
            kept = most / np.maximum(information, most)
            z, information = z * np.sqrt(kept), information * kept
        slope, ratios = z * np.sqrt(information), np.zeros(z.shape[1:])
        for size in _SIZES:
            for shift in (size, -size):
                logs = (shift * slope - shift**2 / 2 * information).min(axis=0)
                ratios += np.exp(np.clip(logs, -50, 500))
        ratios *= priors[starts, None, None] / (2 * len(_SIZES) * n_columns)
        fit = _least(z) ** 2 / 2 + np.log(priors[starts, None, None])
        for owner, period in enumerate(block):
            own = slice(*np.searchsorted(owners, [owner, owner + 1]))
            found.value[period] = parts * ratios[own].sum(axis=(0, 2))
            best = fit[own].transpose(1, 0, 2).reshape(len(parts), -1).argmax(axis=1)
            found.start[period] = starts[own][best // n_columns]
            found.column[period] = best % n_columns
    return found
