"""The measures of regions, each from a sample and pairs of its models to numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._cells import majority
from sklearn_treestab.metrics._chance import expected_square, is_trivial
from sklearn_treestab.metrics._codes import check_ids, compact, encode
from sklearn_treestab.metrics._prediction_measures import equal_share
from sklearn_treestab.metrics._sample import Sample


def jaccard_compatibility(sample: Sample, pairs: Array) -> Array:
    """Return Wang's RC_Jac."""
    return np.sqrt(sample.overlaps(pairs).jaccard)


def identity_compatibility(sample: Sample, pairs: Array) -> Array:
    """Return Wang's RC_ID."""
    return np.sqrt(sample.overlaps(pairs).identity)


def labeled_compatibility(sample: Sample, pairs: Array) -> Array:
    """Return RC_Jac where only regions with the same label overlap."""
    partitions = sample.partitions
    labels = [
        majority(codes, predicted, sample.weights)
        for codes, predicted in zip(partitions.codes, sample.predictions, strict=True)
    ]
    return np.sqrt(partitions.overlaps(pairs, labels).jaccard)


def adjusted_region(sample: Sample, pairs: Array) -> Array:
    """Return 1 − RC² / E[RC²], and 0 where a partition gives no evidence."""
    observed = sample.overlaps(pairs).jaccard
    evident: Any = ~is_trivial(sample.partitions)[pairs].any(axis=1)
    scores = evident.astype(np.float64)
    differing = evident & (observed > 0)
    if differing.any():
        expected = expected_square(sample.partitions, pairs[differing])
        scores[differing] -= observed[differing] / expected
    return scores


def region_stability(sample: Sample, pairs: Array) -> Array:
    """Return Wang's equation 3."""
    return sample.overlaps(pairs).shared


def region_agreement(sample: Sample, pairs: Array) -> Array:
    """Return Wang's equation 4."""
    classes, truth = encode(sample.counted(check_ids(sample.y, "y")))
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            "region_agreement needs class labels, but y is continuous. "
            "For regression use 'agreement' or 'adjusted_region'."
        )
    votes = [
        compact(majority(codes, truth, sample.weights), len(classes))[codes]
        for codes in sample.partitions.codes
    ]
    return equal_share(sample, votes, pairs)
