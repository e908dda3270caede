"""Compare two models on the rows that neither was fitted on.

A forest or a deep tree repeats the labels of its training rows. On those rows its
agreement with another model is only that model's accuracy.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sklearn_treestab.metrics._contingency import blocks, rows_of
from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._registry import Measure
from sklearn_treestab.utils import Array

#: Correlations and proximities need two rows.
MIN_UNSEEN = 2
_THE_PAIR = np.array([[0, 1]])


def count_unseen(model_set: ModelSet, pairs: Array) -> Array:
    """Count, for each pair of models, the rows of any weight that both held out."""
    masks, counts = _masks(model_set), np.empty(len(pairs), np.intp)
    for first, partners, places in blocks(pairs, len(masks[0])):
        counts[places] = (rows_of(masks, partners) & masks[first]).sum(axis=-1)
    return counts


def compare_unseen(
    measures: Sequence[Measure], model_set: ModelSet, pairs: Array
) -> dict[str, Array]:
    """Return each measure's values, every pair on the rows that both held out."""
    values = {measure.name: np.empty(len(pairs)) for measure in measures}
    if "agreement" in values and model_set.is_classification:
        values["agreement"] = _equal_labels(model_set, pairs)
        measures = [measure for measure in measures if measure.name != "agreement"]
    assert model_set.held_out is not None
    weights = 1.0 if model_set.sample_weight is None else model_set.sample_weight
    for place, (a, b) in enumerate(pairs.tolist() if measures else ()):
        two = ModelSet(
            [model_set.outputs[a], model_set.outputs[b]],
            sample_weight=(model_set.held_out[a] & model_set.held_out[b]) * weights,
        )
        for measure in measures:
            values[measure.name][place] = measure.compute(two, _THE_PAIR)[0]
    return values


def _equal_labels(model_set: ModelSet, pairs: Array) -> Array:
    """Do the default measure for many pairs at once: 500 trees have 124,750."""
    masks, labels = _masks(model_set), model_set.predictions
    shares = np.empty(len(pairs))
    for first, partners, places in blocks(pairs, len(masks[0])):
        unseen = rows_of(masks, partners) & masks[first]
        equal = unseen & (rows_of(labels, partners) == labels[first])
        shares[places] = model_set.row_mean(equal) / model_set.row_mean(unseen)
    return shares


def _masks(model_set: ModelSet) -> list[Array]:
    assert model_set.held_out is not None
    return [model_set.counted(mask) for mask in model_set.held_out]
