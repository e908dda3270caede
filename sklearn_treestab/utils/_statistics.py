"""Intervals and tests that allow for dependent pairs.

Thirty trees give 435 pairs but only thirty observations, so the spread of the pairs
would understate the error. The jackknife leaves out one independent unit at a time.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from sklearn_treestab.utils import Array

MIN_UNITS = 3
#: Values that agree to this many decimals differ by rounding alone.
DECIMALS = 12


@dataclass(frozen=True)
class Estimate:
    """A value, and what it becomes when each unit in turn is left out."""

    mean: float
    #: Empty where there are too few units.
    left_out: Array

    @property
    def se(self) -> float:
        """The jackknife standard error, or NaN if there is none."""
        count = len(self.left_out)
        if count < MIN_UNITS or not np.isfinite(self.left_out).all():
            return np.nan
        return float(np.sqrt((count - 1) * np.var(self.left_out - self.left_out[0])))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """Return Student's interval on one degree of freedom fewer than units."""
        if np.isnan(self.se):
            return np.nan, np.nan
        half_width = (
            float(stats.t.ppf((1 + level) / 2, len(self.left_out) - 1)) * self.se
        )
        return self.mean - half_width, self.mean + half_width


def mean_of_pairs(values: Array, units: Array) -> Estimate:
    """Estimate a mean from the values of pairs and the two units of each pair."""
    names, codes = np.unique(units, return_inverse=True)
    first, second = codes.reshape(-1, 2).T
    mean = float(values.mean())
    if len(names) < MIN_UNITS:
        return Estimate(mean, np.empty(0))

    def per_unit(amounts: Array) -> Array:
        return np.bincount(first, amounts, len(names)) + np.bincount(
            second, amounts * (first != second), len(names)
        )

    remaining = len(values) - per_unit(np.ones(len(values)))
    return Estimate(mean, mean - per_unit(values - mean) / remaining)


def wilson_interval(shares: Array, count: Any) -> tuple[Array, Array]:
    """Return Wilson's 95% interval for shares of ``count`` independent observations."""
    prior_weight = stats.norm.ppf(0.975) ** 2 / count
    centre = (shares + prior_weight / 2) / (1 + prior_weight)
    spread = prior_weight * shares * (1 - shares) + prior_weight**2 / 4
    half_width = np.sqrt(spread) / (1 + prior_weight)
    return (
        np.clip(centre - half_width, 0, shares),
        np.clip(centre + half_width, shares, 1),
    )


def jackknife_p_value(first: Estimate, second: Estimate) -> float:
    """Return the two-sided p-value of a paired difference, by Student's t."""
    gap = Estimate(first.mean - second.mean, first.left_out - second.left_out)
    if round(gap.mean, DECIMALS) == 0:
        return 1.0
    if gap.se == 0:
        return 0.0
    return float(2 * stats.t.sf(abs(gap.mean) / gap.se, len(gap.left_out) - 1))


def friedman_p_value(values: Array) -> float:
    """Return Friedman's p-value for an (n_blocks, n_learners) array.

    SciPy's version refuses two learners, and gives NaN where all values tie.
    """
    count = values.shape[1]
    centred = stats.rankdata(values.round(DECIMALS), axis=1) - (count + 1) / 2
    if not centred.any():
        return 1.0
    statistic = (count - 1) * (centred.sum(axis=0) ** 2).sum() / (centred**2).sum()
    return float(stats.chi2.sf(statistic, count - 1))


def holm(p_values: Array) -> Array:
    """Adjust p-values so that the chance of any false alarm keeps to the level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(
        p_values[order] * np.arange(len(order), 0, -1)
    )
    return np.minimum(adjusted, 1.0)
