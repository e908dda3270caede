"""Standard errors that leave out one independent unit at a time.

Thirty trees give 435 pairs but only thirty observations, so the spread of the pairs
would understate the error.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import stats

from sklearn_treestab._data import Array

MIN_UNITS = 3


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
        reach = float(stats.t.ppf((1 + level) / 2, len(self.left_out) - 1)) * self.se
        return self.mean - reach, self.mean + reach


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
