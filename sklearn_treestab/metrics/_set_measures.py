"""The measures of a set, each from a sample and some of its models to a number."""

from __future__ import annotations

import math

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._codes import align, check_ids, encode
from sklearn_treestab.metrics._comparison import comparison_of
from sklearn_treestab.metrics._sample import Sample


def feature_stability(sample: Sample, members: Array) -> float:
    """Return Nogueira's stability of the sets of features that the trees test."""
    count = _at_least_two(members)
    comparison = comparison_of(sample, "ignore_empty")

    def usage() -> Array:
        codes = [shape.code[shape.code >= 0] // 2 for shape in comparison.shapes]
        width = 1 + max(one.max(initial=-1) for one in codes)
        return np.array([np.bincount(one, minlength=width) > 0 for one in codes])

    users = sample.cached("features_used", usage)[members].sum(axis=0)
    total, everything = int(users.sum()), count * comparison.ranges.n_columns
    if total in (0, everything):
        return 0.0
    shares = users / count
    spread = count / (count - 1) * (shares * (1 - shares)).sum()
    return float(1 - spread / (total / count * (1 - total / everything)))


def size_variation(sample: Sample, members: Array) -> float:
    """Return the coefficient of variation of the trees' node counts."""
    return _variation([len(shape) for shape in comparison_of(sample).shapes], members)


def depth_variation(sample: Sample, members: Array) -> float:
    """Return the coefficient of variation of the trees' depths."""
    shapes = comparison_of(sample).shapes
    depths = sample.cached(
        "depths", lambda: [shape.nodes.depths[shape.order].max() for shape in shapes]
    )
    return _variation(depths, members)


def _variation(per_model: list[int], members: Array) -> float:
    _at_least_two(members)
    values = np.array(per_model)[members]
    return float(values.std(ddof=1) / values.mean()) if values.any() else 0.0


def prediction_stability(sample: Sample, members: Array) -> float:
    """Return the mean share of the models that vote for a row's commonest label."""
    count = _at_least_two(members)
    return float(sample.row_mean(_votes(sample, members, None).max(axis=0) / count))


def generalization_bound(sample: Sample, members: Array) -> float:
    """Return Breiman's bound on the error of the vote, from held-out rows."""
    _at_least_two(members)
    truth, held_out = sample.cached("truth", lambda: _truth_and_held_out(sample))
    votes = _votes(sample, members, held_out)
    voters = votes.sum(axis=0)
    weights = (voters > 0) * (1.0 if sample.weights is None else sample.weights)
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
        own, predicted = weights * held_out[member], sample.predictions[member]
        if own.any():
            q1 = np.average(predicted == truth, weights=own)
            q2 = np.average(is_rival[predicted, rows] * parts, weights=own)
            deviations.append(math.sqrt(max(q1 + q2 - (q1 - q2) ** 2, 0)))
    if not any(deviations):
        return math.inf
    variance = np.average((margins - strength) ** 2, weights=weights)
    correlation = variance / np.mean(deviations) ** 2
    return float(correlation * (1 - strength**2) / strength**2)


def _truth_and_held_out(sample: Sample) -> tuple[Array, list[Array]]:
    """Code y as the predictions are, with one more code for all other labels."""
    if sample.held_out is None:
        raise ValueError(
            "'generalization_bound' must know which rows each model was fitted on. "
            "Pass them to set_stability as train_indices."
        )
    classes, codes = encode(sample.counted(check_ids(sample.y, "y")))
    union, (predicted, true) = align([sample.labels, classes])
    places = np.full(len(union), len(predicted))
    places[predicted] = np.arange(len(predicted))
    return places[true][codes], [sample.counted(mask) for mask in sample.held_out]


def _votes(sample: Sample, members: Array, held_out: list[Array] | None) -> Array:
    """Count votes by label and row. A last label stands for those never predicted."""
    predictions = sample.predictions
    rows = np.arange(len(predictions[0]))

    def count(models: Array) -> Array:
        votes = np.zeros((len(sample.labels) + 1, len(rows)), np.int32)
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
    total = sample.cached(("votes", held_out is None), lambda: count(everyone))
    return total - count(others)


def _at_least_two(members: Array) -> int:
    if len(members) < 2:
        raise ValueError(
            f"A measure of a set needs at least two models; got {len(members)}. "
            "Pass more models."
        )
    return len(members)
