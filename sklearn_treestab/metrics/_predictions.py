"""Measures of predictions: between two models, and of the vote of a whole set."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sklearn_treestab.metrics._contingency import blocks, rows_of
from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import align, check_ids, encode


def equal_share(model_set: ModelSet, codes: Sequence[Array], pairs: Array) -> Array:
    """Return the share of rows on which each pair's codes are equal."""
    shares = np.empty(len(pairs))
    for first, partners, places in blocks(pairs, len(codes[0])):
        shares[places] = model_set.row_mean(rows_of(codes, partners) == codes[first])
    return shares


def agreement(model_set: ModelSet, pairs: Array) -> Array:
    """Return the share of equal labels, or Lin's concordance of numbers."""
    if model_set.is_classification:
        return equal_share(model_set, model_set.predictions, pairs)
    return _concordance(model_set, pairs)


def _concordance(model_set: ModelSet, pairs: Array) -> Array:
    """Return 1 − mean squared difference / its value for unrelated predictions."""
    values = model_set.predictions
    # One common scale keeps the squares finite, and does not change the ratio.
    scale = max(abs(one).max() for one in values) or 1.0
    means = np.array([model_set.row_mean(one) for one in values])
    variances = np.array(
        [
            model_set.row_mean(((one - mean) / scale) ** 2)
            for one, mean in zip(values, means, strict=True)
        ]
    )
    observed = np.empty(len(pairs))
    for first, partners, places in blocks(pairs, len(values[0])):
        gaps = (rows_of(values, partners) - values[first]) / scale
        observed[places] = model_set.row_mean(gaps**2)
    shifts = (means[pairs[:, 0]] - means[pairs[:, 1]]) / scale
    return _beyond_chance(values, pairs, observed, variances[pairs].sum(1) + shifts**2)


def adjusted_agreement(model_set: ModelSet, pairs: Array) -> Array:
    """Return Cohen's kappa of the predicted labels."""
    codes = model_set.predictions
    shares = np.array(
        [np.bincount(one, model_set.weights, len(model_set.labels)) for one in codes],
        float,
    )
    shares /= shares.sum(axis=1, keepdims=True)
    expected = 1 - (shares @ shares.T)[pairs[:, 0], pairs[:, 1]]
    return _beyond_chance(
        codes, pairs, 1 - equal_share(model_set, codes, pairs), expected
    )


def _beyond_chance(
    predictions: Sequence[Array], pairs: Array, observed: Array, expected: Array
) -> Array:
    """Return 1 − observed / expected, which is exactly 0 beside a constant."""
    varies = np.array([one.min() < one.max() for one in predictions])
    evident = varies[pairs].all(axis=1) & (expected > 0)
    return 1 - np.divide(observed, expected, out=np.ones(len(pairs)), where=evident)


def probability_distance(model_set: ModelSet, pairs: Array) -> Array:
    """Return the mean total variation distance between class probabilities."""
    tables = model_set.class_probabilities
    distances = np.empty(len(pairs))
    for first, partners, places in blocks(pairs, tables[0].size):
        gaps = abs(rows_of(tables, partners) - tables[first])
        distances[places] = model_set.row_mean(gaps @ np.full(gaps.shape[-1], 0.5))
    return distances


def rank_agreement(model_set: ModelSet, pairs: Array) -> Array:
    """Return Spearman's correlation of predictions, or its mean over the classes.

    Equal values share their mean rank. A class whose probability is constant in one
    model counts as 0, and is left out if it is so in both.
    """
    if model_set.outputs[0].probabilities is None:
        tables = [values[:, np.newaxis] for values in model_set.predictions]
    else:
        tables = model_set.class_probabilities
    width = tables[0].shape[1]
    sums, counts = np.zeros((2, len(pairs)))
    for column in range(width == 2, width):  # one of two classes ranks as the other
        ranks = [_standard_ranks(model_set, table[:, column]) for table in tables]
        counts += np.array([one.any() for one in ranks])[pairs].any(axis=1)
        for first, partners, places in blocks(pairs, len(ranks[0])):
            sums[places] += model_set.row_mean(rows_of(ranks, partners) * ranks[first])
    return np.clip(sums / np.maximum(counts, 1), -1, 1)


def _standard_ranks(model_set: ModelSet, values: Array) -> Array:
    """Return weighted ranks with mean 0 and variance 1, or zeros for a constant."""
    codes = np.unique(values, return_inverse=True)[1]
    masses = np.bincount(codes, model_set.weights)
    masses = masses / masses.sum()
    ranks = np.cumsum(masses) - masses / 2 - 0.5
    return ranks[codes] / (math.sqrt(masses @ ranks**2) or 1.0)


def prediction_stability(model_set: ModelSet, members: Array) -> float:
    """Return the mean share of the models that vote for a row's commonest label."""
    require_two_models(members)
    held_out = None
    if model_set.only_held_out:
        held_out = [model_set.counted(mask) for mask in model_set.held_out or ()]
    votes = _votes(model_set, members, held_out)
    voters = votes.sum(axis=0)
    shares = votes.max(axis=0) / np.maximum(voters, 1) * (voters > 1)
    return float(model_set.row_mean(shares) / model_set.row_mean(voters > 1))


def generalization_bound(model_set: ModelSet, members: Array) -> float:
    """Return Breiman's bound on the error of the vote, from held-out rows."""
    require_two_models(members)
    truth, held_out = model_set.cached("truth", lambda: _truth_and_held_out(model_set))
    votes = _votes(model_set, members, held_out)
    voters = votes.sum(axis=0)
    weights = (voters > 0) * (1.0 if model_set.weights is None else model_set.weights)
    if not weights.any():
        raise ValueError(
            "'generalization_bound' needs rows that models were not fitted on, and "
            "there are none. Fit the models on resamples, or evaluate on fresh rows."
        )
    rows = np.arange(len(truth))
    right = votes[truth, rows]
    votes[truth, rows] = 0
    strongest = votes.max(axis=0)
    margins = (right - strongest) / np.maximum(voters, 1)
    strength = np.average(margins, weights=weights)
    if strength < 1e-12:  # margins that cancel can leave a rounding error
        return math.inf
    if np.ptp(margins[weights > 0]) == 0:
        return 0.0
    # Tied rivals share the part, so that the order of the labels does not matter.
    is_rival = (votes == strongest) & (votes > 0)
    parts = 1 / np.maximum(is_rival.sum(axis=0), 1)
    deviations = []
    for member in members.tolist():
        own, predicted = weights * held_out[member], model_set.predictions[member]
        if own.any():
            q1 = np.average(predicted == truth, weights=own)
            q2 = np.average(is_rival[predicted, rows] * parts, weights=own)
            deviations.append(math.sqrt(max(q1 + q2 - (q1 - q2) ** 2, 0)))
    if not any(deviations):
        return math.inf
    variance = np.average((margins - strength) ** 2, weights=weights)
    correlation = variance / np.mean(deviations) ** 2
    return float(correlation * (1 - strength**2) / strength**2)


def _truth_and_held_out(model_set: ModelSet) -> tuple[Array, list[Array]]:
    """Code y as the predictions are, with one more code for all other labels."""
    if model_set.held_out is None:
        raise ValueError(
            "'generalization_bound' must know which rows each model was fitted on. "
            "Pass them to set_stability as train_indices."
        )
    classes, codes = encode(model_set.counted(check_ids(model_set.y, "y")))
    union, (predicted, true) = align([model_set.labels, classes])
    places = np.full(len(union), len(predicted))
    places[predicted] = np.arange(len(predicted))
    return places[true][codes], [model_set.counted(mask) for mask in model_set.held_out]


def _votes(model_set: ModelSet, members: Array, held_out: list[Array] | None) -> Array:
    """Count votes by label and row. A last label stands for those never predicted."""
    predictions = model_set.predictions
    rows = np.arange(len(predictions[0]))

    def count(models: Array) -> Array:
        votes = np.zeros((len(model_set.labels) + 1, len(rows)), np.int32)
        for model in models.tolist():
            votes[predictions[model], rows] += (
                1 if held_out is None else held_out[model]
            )
        return votes

    # The jackknife leaves out few models at a time: take their votes from the total.
    everyone = np.arange(len(predictions))
    others = np.setdiff1d(everyone, members)
    if len(others) >= len(members) or len(others) + len(members) != len(everyone):
        return count(members)
    total = model_set.cached(("votes", held_out is None), lambda: count(everyone))
    return total - count(others)


def require_two_models(members: Array) -> int:
    if len(members) < 2:
        raise ValueError(
            f"A measure of a set needs at least two models; got {len(members)}. "
            "Pass more models."
        )
    return len(members)
