"""Tests of whether learners differ in stability."""

from __future__ import annotations

import numpy as np
from scipy import stats

from sklearn_treestab._data import Array
from sklearn_treestab.model_selection._jackknife import Estimate

#: Values that agree to this many decimals differ by rounding alone.
DECIMALS = 12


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
