"""How two samples differ in the leaves of one tree that was fitted on both.

That tree does not know which row is in which sample, so its leaves can be tested as if
they had been chosen beforehand. The leaves of the old sample's own tree cannot.
"""

from __future__ import annotations

import numpy as np
from scipy import stats

from sklearn_treestab.inspection._change._samples import ENOUGH_EXCEEDANCES, Samples
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import DECIMALS

#: Pearson's test needs this many expected rows in a cell, so smaller leaves are merged.
_MIN_EXPECTED = 5
#: An empty cell counts as this many rows, which keeps the stability index finite.
_EMPTY_CELL = 0.5
#: Shuffles for each corrected test, so that a corrected p-value can reach 0.005.
_SHUFFLES_PER_TEST = 200


def compare_segments(
    samples: Samples, leaves: Array, n_permutations: int, rng: np.random.Generator
) -> tuple[dict[str, Array], float]:
    """Return the numbers of each leaf, and the p-value of the leaves' shares.

    ``leaves`` counts from 0, and every leaf holds a row.
    """
    size, sides = int(leaves.max()) + 1, (~samples.is_new, samples.is_new)
    outcomes = _outcomes(samples)
    counts = _counts(samples, leaves)
    sums = np.array([_totals(leaves[side], outcomes[side], size) for side in sides])
    with np.errstate(invalid="ignore"):
        rates = sums / counts[:, :, np.newaxis]
    testable = counts.all(axis=0)
    n_tests = max(int(testable.sum()), 1) * outcomes.shape[1]
    if samples.groups is not None:
        shuffles = max(n_permutations, _SHUFFLES_PER_TEST * n_tests)
        inputs, pvalues = _GroupTotals(samples, leaves, outcomes).pvalues(shuffles, rng)
    elif samples.classes is None:
        inputs, pvalues = _pearson_pvalue(counts), _mean_pvalues(samples, leaves)
    else:
        inputs, pvalues = _pearson_pvalue(counts), _rate_pvalues(counts, sums)

    shown = np.arange(size), pvalues.argmin(axis=1)
    shares = counts / counts.sum(axis=1, keepdims=True)
    filled = np.maximum(counts, _EMPTY_CELL) / counts.sum(axis=1, keepdims=True)
    table = {
        "n_old": counts[0],
        "n_new": counts[1],
        "share_old": shares[0],
        "share_new": shares[1],
        "psi": (filled[1] - filled[0]) * np.log(filled[1] / filled[0]),
    }
    if samples.classes is not None:
        table["label"] = samples.classes[_tested_classes(samples)][shown[1]]
    table["rate_old"], table["rate_new"] = rates[0][shown], rates[1][shown]
    table["pvalue"] = np.where(testable, np.minimum(pvalues[shown] * n_tests, 1), 1.0)
    return table, inputs


def shares_pvalue(
    samples: Samples, leaves: Array, n_permutations: int, rng: np.random.Generator
) -> float:
    """Return the p-value of the leaves' shares alone."""
    if samples.is_new.all() or not samples.is_new.any():
        return 1.0
    if samples.groups is None:
        return _pearson_pvalue(_counts(samples, leaves))
    nothing = np.zeros((len(leaves), 1))
    return _GroupTotals(samples, leaves, nothing).pvalues(n_permutations, rng)[0]


def _counts(samples: Samples, leaves: Array) -> Array:
    """Count the old rows in each leaf, and the new ones."""
    return (
        np.bincount(2 * leaves + samples.is_new, None, 2 * leaves.max() + 2)
        .reshape(-1, 2)
        .T
    )


def _tested_classes(samples: Samples) -> Array:
    """Choose the classes to compare. Of two, the rarer one says it all."""
    sizes = np.bincount(samples.target)
    if len(sizes) == 2:
        return np.array([int(sizes[1] <= sizes[0])])
    return np.arange(len(sizes))


def _outcomes(samples: Samples) -> Array:
    """Return the columns whose means are compared: class indicators, or the values."""
    if samples.classes is None:
        return samples.y.astype(np.float64)[:, np.newaxis]
    return samples.target[:, np.newaxis] == _tested_classes(samples)


def _totals(codes: Array, columns: Array, size: int) -> Array:
    """Sum each column over the rows of each code."""
    return np.column_stack([np.bincount(codes, one, size) for one in columns.T])


def _pearson_pvalue(counts: Array) -> float:
    """Return Pearson's p-value for a table of two samples by leaves."""
    least = _MIN_EXPECTED * counts.sum() / counts.sum(axis=1).min()
    merged, pending = [], np.zeros(2)
    for leaf in np.argsort(counts.sum(axis=0), kind="stable"):
        pending = pending + counts[:, leaf]
        if pending.sum() >= least:
            merged.append(pending)
            pending = np.zeros(2)
    if len(merged) < 2:
        return 1.0
    merged[-1] += pending
    return float(stats.chi2_contingency(merged, correction=False).pvalue)


def _rate_pvalues(counts: Array, sums: Array) -> Array:
    """Return twice the smaller tail of Fisher's exact test, by leaf and class."""
    rows, hits = counts[:, :, np.newaxis], np.rint(sums)
    null = stats.hypergeom(rows.sum(axis=0), hits.sum(axis=0), rows[1])
    return 2 * np.minimum(null.cdf(hits[1]), null.sf(hits[1] - 1))


def _mean_pvalues(samples: Samples, leaves: Array) -> Array:
    """Return the larger of Student's and Welch's p-values, by leaf.

    On skewed values in samples of unequal size, each errs in the tail where the other
    does not.
    """
    size, moments = int(leaves.max()) + 1, []
    with np.errstate(invalid="ignore", divide="ignore"):
        for side in (~samples.is_new, samples.is_new):
            own, values = leaves[side], samples.target[side]
            count = np.bincount(own, minlength=size)
            mean = np.bincount(own, values, size) / count
            variance = np.bincount(own, (values - mean[own]) ** 2, size) / (count - 1)
            # Equal values must not differ by the rounding of their sums.
            floor = 10.0**-DECIMALS * np.abs(samples.target).max()
            moments += [mean, np.maximum(np.sqrt(variance), floor), count]
        pvalues = np.maximum(
            stats.ttest_ind_from_stats(*moments, equal_var=True).pvalue,
            stats.ttest_ind_from_stats(*moments, equal_var=False).pvalue,
        )
    return np.nan_to_num(pvalues, nan=1.0)[:, np.newaxis]


class _GroupTotals:
    """What each group has in each leaf, which is all that a shuffle of groups moves.

    Each difference between the samples is a sum over groups, and is divided by the root
    of the sum of its squared terms, so that a few large groups cannot decide it.
    """

    def __init__(self, samples: Samples, leaves: Array, outcomes: Array) -> None:
        self.size, even = int(leaves.max()) + 1, samples.even_rows
        samples, leaves, outcomes = samples.take(even), leaves[even], outcomes[even]
        assert samples.groups is not None
        self.samples = samples
        cells, cell = np.unique(
            samples.groups * self.size + leaves, return_inverse=True
        )
        self.group, self.leaf = np.divmod(cells, self.size)
        rows = np.bincount(leaves, minlength=self.size)
        self.shares = rows / len(leaves)
        means = _totals(leaves, outcomes, self.size) / np.maximum(rows, 1)[:, None]
        residuals = outcomes - means[leaves]
        residuals[np.abs(residuals) < 10.0**-DECIMALS * np.abs(means).max()] = 0
        columns = np.column_stack([np.ones(len(leaves)), residuals])
        #: For each sample and cell: its rows, then its summed residuals.
        self.old, self.new = (
            _totals(cell[side], columns[side], len(cells))
            for side in (~samples.is_new, samples.is_new)
        )

    def pvalues(self, limit: int, rng: np.random.Generator) -> tuple[float, Array]:
        """Return the p-value of the shares, and those of each leaf's outcomes."""
        observed = self._statistics(np.zeros(self.group[-1] + 1, dtype=bool))
        exceeded, draws = np.zeros((2, len(observed)))
        for _ in range(limit):
            open_ = exceeded < ENOUGH_EXCEEDANCES
            if not open_.any():
                break
            drawn = self._statistics(self.samples.swapped_groups(rng))
            exceeded += open_ & (drawn >= observed - 10.0**-DECIMALS)
            draws += open_
        pvalues = sequential_pvalue(exceeded, draws)
        return float(pvalues[0]), pvalues[1:].reshape(self.size, -1)

    def _statistics(self, swapped: Array) -> Array:
        moves, leaf = swapped[self.group, np.newaxis], self.leaf
        old = np.where(moves, self.new, self.old)
        new = self.old + self.new - old
        in_old, in_new = (
            np.maximum(np.bincount(leaf, side[:, 0], self.size), 1)
            for side in (old, new)
        )
        terms = new[:, 1:] / in_new[leaf, None] - old[:, 1:] / in_old[leaf, None]
        rates = _ratio(
            _totals(leaf, terms, self.size) ** 2, _totals(leaf, terms**2, self.size)
        )
        # A group's term for a leaf is its own share less that leaf's part of its total.
        own = new[:, 0] / new[:, 0].sum() - old[:, 0] / old[:, 0].sum()
        total = np.bincount(self.group, own)
        products = own * (own - 2 * self.shares[leaf] * total[self.group])
        sums, squares = _totals(leaf, np.column_stack([own, products]), self.size).T
        squares += self.shares**2 * (total @ total)
        shares = _ratio(sums**2, squares) @ (1 - self.shares)
        return np.append(shares, rates)


def _ratio(above: Array, below: Array) -> Array:
    """Divide, with 0 where nothing varies."""
    return np.divide(above, below, out=np.zeros_like(above), where=below > 0)


def sequential_pvalue(exceeded: Array, draws: Array) -> Array:
    """Return the p-values of shuffles that stop once there are enough exceedances."""
    stopped = exceeded >= ENOUGH_EXCEEDANCES
    return np.where(stopped, exceeded / draws, (exceeded + 1) / (draws + 1))
