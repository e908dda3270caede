"""The measures that compare two models' predictions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._codes import align, blocks, rows_of
from sklearn_treestab.metrics._sample import Sample


def equal_share(sample: Sample, codes: Sequence[Array], pairs: Array) -> Array:
    """Return the share of rows on which each pair's codes are equal."""
    shares = np.empty(len(pairs))
    for first, partners, places in blocks(pairs, len(codes[0])):
        shares[places] = sample.row_mean(rows_of(codes, partners) == codes[first])
    return shares


def agreement(sample: Sample, pairs: Array) -> Array:
    """Return the share of equal labels, or Lin's concordance of numbers."""
    if sample.is_classification:
        return equal_share(sample, sample.predictions, pairs)
    return _concordance(sample, pairs)


def _concordance(sample: Sample, pairs: Array) -> Array:
    """Return 1 − mean squared difference / its value for unrelated predictions."""
    values = sample.predictions
    # One common scale keeps the squares finite, and does not change the ratio.
    scale = max(abs(one).max() for one in values) or 1.0
    means = np.array([sample.row_mean(one) for one in values])
    variances = np.array(
        [
            sample.row_mean(((one - mean) / scale) ** 2)
            for one, mean in zip(values, means, strict=True)
        ]
    )
    observed = np.empty(len(pairs))
    for first, partners, places in blocks(pairs, len(values[0])):
        gaps = (rows_of(values, partners) - values[first]) / scale
        observed[places] = sample.row_mean(gaps**2)
    shifts = (means[pairs[:, 0]] - means[pairs[:, 1]]) / scale
    return _beyond_chance(values, pairs, observed, variances[pairs].sum(1) + shifts**2)


def adjusted_agreement(sample: Sample, pairs: Array) -> Array:
    """Return Cohen's kappa of the predicted labels."""
    codes = sample.predictions
    shares = np.array(
        [np.bincount(one, sample.weights, len(sample.labels)) for one in codes], float
    )
    shares /= shares.sum(axis=1, keepdims=True)
    expected = 1 - (shares @ shares.T)[pairs[:, 0], pairs[:, 1]]
    return _beyond_chance(codes, pairs, 1 - equal_share(sample, codes, pairs), expected)


def _beyond_chance(
    predictions: Sequence[Array], pairs: Array, observed: Array, expected: Array
) -> Array:
    """Return 1 − observed / expected, which is exactly 0 beside a constant."""
    varies = np.array([one.min() < one.max() for one in predictions])
    evident = varies[pairs].all(axis=1) & (expected > 0)
    return 1 - np.divide(observed, expected, out=np.ones(len(pairs)), where=evident)


def probability_distance(sample: Sample, pairs: Array) -> Array:
    """Return the mean total variation distance between class probabilities."""
    classes, columns = align(sample.gather("classes"))
    tables = []
    for given, positions in zip(sample.gather("probabilities"), columns, strict=True):
        table = given = sample.counted(given)
        if not np.array_equal(positions, range(len(classes))):
            table = np.zeros((len(given), len(classes)))
            table[:, positions] = given
        tables.append(table)
    distances = np.empty(len(pairs))
    for first, partners, places in blocks(pairs, tables[0].size):
        gaps = abs(rows_of(tables, partners) - tables[first])
        distances[places] = sample.row_mean(gaps @ np.full(len(classes), 0.5))
    return distances
