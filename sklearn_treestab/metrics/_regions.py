"""Measures of partitions: of two given as region ids, and of pairs of models."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab.metrics._contingency import expected_square, is_trivial, majority
from sklearn_treestab.metrics._outputs import ModelOutputs, ModelSet
from sklearn_treestab.metrics._predictions import equal_share
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import check_ids, compact, encode
from sklearn_treestab.utils._validation import (
    check_choice,
    check_weights,
    require_length,
)

_PAIR = np.array([[0, 1]])


def region_compatibility(
    a: ArrayLike,
    b: ArrayLike,
    *,
    kernel: str = "jaccard",
    sample_weight: ArrayLike | None = None,
) -> float:
    """Measure the distance between two partitions, as Wang et al. define it.

    It is ``sqrt(Σ a_i² + Σ b_j² − 2 Σ a_i b_j J_ij)``, where ``a_i`` and ``b_j`` are
    the regions' shares of the rows and ``J_ij`` is their similarity. It falls as
    regions multiply, so compare trees of different sizes with
    :func:`adjusted_region_score` instead.

    Parameters
    ----------
    a, b : array-like of shape (n_rows,)
        Each row's region id under the two trees. The ids themselves are arbitrary.
    kernel : {"jaccard", "identity"}, default="jaccard"
        ``J_ij`` is the Jaccard index, or 1 for identical regions and 0 otherwise.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.

    Returns
    -------
    distance : float
        Exactly 0 for equal partitions, and less than √2.

    References
    ----------
    Wang, Li, Yu and Liu (2018). Region compatibility based stability assessment
    for decision trees. Definition 4.

    Examples
    --------
    >>> from sklearn_treestab import region_compatibility
    >>> a = [0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 2, 2]
    >>> b = [0, 0, 0, 1, 2, 2, 1, 1, 2, 2, 2, 1]
    >>> round(region_compatibility(a, b), 4)
    0.4482
    """
    check_choice(kernel, "kernel", "jaccard", "identity")
    overlaps = _two(a, b, sample_weight).overlaps(_PAIR)
    return float(np.sqrt(getattr(overlaps, kernel)[0]))


def adjusted_region_score(
    a: ArrayLike, b: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Measure how alike two partitions are, corrected for chance.

    It is ``1 − RC² / E[RC²]``, where RC is :func:`region_compatibility` and the
    expectation is over shuffles of the rows. A partition with one region, or with
    one per row, gives no evidence and scores 0.

    Parameters
    ----------
    a, b : array-like of shape (n_rows,)
        Each row's region id under the two trees.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows. Unequal weights are not repeat
        counts: they stay on their rows in a fixed set of shuffles, whose mean
        stands in for the exact expectation.

    Returns
    -------
    score : float
        1 for equal partitions and about 0 for unrelated ones. It can be negative.

    Examples
    --------
    >>> from sklearn_treestab import adjusted_region_score
    >>> a = [0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 2, 2]
    >>> b = [0, 0, 0, 1, 2, 2, 1, 1, 2, 2, 2, 1]
    >>> round(adjusted_region_score(a, b), 4)
    0.242
    """
    return float(adjusted_region(_two(a, b, sample_weight), _PAIR)[0])


def region_stability(
    a: ArrayLike, b: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the share of rows in regions that both partitions have exactly.

    Parameters
    ----------
    a, b : array-like of shape (n_rows,)
        Each row's region id under the two trees.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.

    Returns
    -------
    share : float
        From 0 to 1, which is best.

    References
    ----------
    Wang, Li, Yu and Liu (2018), equation 3.

    Examples
    --------
    >>> from sklearn_treestab.metrics import region_stability
    >>> region_stability([0, 1, 1, 2], [5, 6, 7, 7])
    0.25
    """
    return float(region_stability_of_pairs(_two(a, b, sample_weight), _PAIR)[0])


def region_agreement(
    a: ArrayLike, b: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
) -> float:
    """Return the share of rows whose two regions have the same majority label.

    Parameters
    ----------
    a, b : array-like of shape (n_rows,)
        Each row's region id under the two trees.
    y : array-like of shape (n_rows,)
        The true labels. A tied vote goes to the smallest label.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows, in the votes too.

    Returns
    -------
    share : float
        From 0 to 1, which is best.

    References
    ----------
    Wang, Li, Yu and Liu (2018), equation 4.

    Examples
    --------
    >>> from sklearn_treestab.metrics import region_agreement
    >>> region_agreement([0, 0, 1, 1], [0, 0, 0, 1], ["no", "no", "yes", "yes"])
    0.75
    """
    model_set = _two(a, b, sample_weight)
    model_set.y = _beside(a, y, "y")
    return float(region_agreement_of_pairs(model_set, _PAIR)[0])


def labeled_region_compatibility(
    a: ArrayLike,
    b: ArrayLike,
    labels_a: ArrayLike,
    labels_b: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return :func:`region_compatibility` with ``J_ij = 0`` where labels differ.

    Parameters
    ----------
    a, b : array-like of shape (n_rows,)
        Each row's region id under the two trees.
    labels_a, labels_b : array-like of shape (n_rows,)
        Each row's label under the two trees. A region whose rows disagree takes
        their majority label, and the smallest in a tie.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.

    Returns
    -------
    distance : float
        0 for equal partitions with equal labels, and at most √2.

    Examples
    --------
    >>> from sklearn_treestab.metrics import labeled_region_compatibility
    >>> labeled_region_compatibility([0, 1], [0, 1], ["no", "yes"], ["yes", "no"])
    1.0
    """
    model_set = _two(a, b, sample_weight)
    given = _beside(a, labels_a, "labels_a"), _beside(a, labels_b, "labels_b")
    for output, labels in zip(model_set.outputs, given, strict=True):
        output.labels, output.predictions = encode(labels)
    return float(labeled_compatibility(model_set, _PAIR)[0])


def expected_region_compatibility(
    a: ArrayLike,
    b: ArrayLike,
    *,
    kernel: str = "jaccard",
    method: str = "exact",
    sample_weight: ArrayLike | None = None,
) -> float:
    """Return the region compatibility of unrelated partitions with these sizes.

    Parameters
    ----------
    a, b : array-like of shape (n_rows,)
        Each row's region id under the two trees.
    kernel : {"jaccard", "identity"}, default="jaccard"
        As in :func:`region_compatibility`.
    method : {"exact", "approximate"}, default="exact"
        ``"exact"`` is ``sqrt(E[RC²])`` over all shuffles of the rows.
        ``"approximate"`` is Wang's closed form, which overstates the distance
        between partitions with small regions.
    sample_weight : array-like of shape (n_rows,), default=None
        As in :func:`adjusted_region_score`.

    Returns
    -------
    distance : float
        The level of chance for :func:`region_compatibility`.

    References
    ----------
    Wang, Li, Yu and Liu (2018), Theorems 7 and 8.

    Examples
    --------
    >>> from sklearn_treestab.metrics import expected_region_compatibility
    >>> round(expected_region_compatibility([0, 0, 1, 1], [0, 1, 0, 1]), 4)
    0.4714
    """
    check_choice(kernel, "kernel", "jaccard", "identity")
    check_choice(method, "method", "exact", "approximate")
    partitions = _two(a, b, sample_weight).partitions
    square = expected_square(partitions, _PAIR, kernel, exact=method == "exact")
    return float(np.sqrt(square[0]))


def _two(a: Any, b: Any, sample_weight: Any) -> ModelSet:
    ids = check_ids(a, "a"), _beside(a, b, "b")
    return ModelSet(
        [ModelOutputs(regions=encode(one)[1]) for one in ids],
        sample_weight=check_weights(sample_weight, len(ids[0]), like="a"),
    )


def _beside(a: Any, values: Any, name: str) -> Any:
    checked = check_ids(values, name)
    require_length(checked, len(a), name, like="a")
    return checked


def jaccard_compatibility(model_set: ModelSet, pairs: Array) -> Array:
    """Return Wang's RC_Jac."""
    return np.sqrt(model_set.overlaps(pairs).jaccard)


def identity_compatibility(model_set: ModelSet, pairs: Array) -> Array:
    """Return Wang's RC_ID."""
    return np.sqrt(model_set.overlaps(pairs).identity)


def labeled_compatibility(model_set: ModelSet, pairs: Array) -> Array:
    """Return RC_Jac where only regions with the same label overlap."""
    partitions = model_set.partitions
    labels = [
        majority(codes, predicted, model_set.weights)
        for codes, predicted in zip(
            partitions.codes, model_set.predictions, strict=True
        )
    ]
    return np.sqrt(partitions.overlaps(pairs, labels).jaccard)


def adjusted_region(model_set: ModelSet, pairs: Array) -> Array:
    """Return 1 − RC² / E[RC²], and 0 where a partition gives no evidence."""
    observed = model_set.overlaps(pairs).jaccard
    evident: Any = ~is_trivial(model_set.partitions)[pairs].any(axis=1)
    scores = evident.astype(np.float64)
    differing = evident & (observed > 0)
    if differing.any():
        expected = expected_square(model_set.partitions, pairs[differing])
        scores[differing] -= observed[differing] / expected
    return scores


def region_stability_of_pairs(model_set: ModelSet, pairs: Array) -> Array:
    """Return Wang's equation 3."""
    return model_set.overlaps(pairs).shared


def region_agreement_of_pairs(model_set: ModelSet, pairs: Array) -> Array:
    """Return Wang's equation 4."""
    classes, truth = encode(model_set.counted(check_ids(model_set.y, "y")))
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            "region_agreement needs class labels, but y is continuous. "
            "For regression use 'agreement' or 'adjusted_region'."
        )
    votes = [
        compact(majority(codes, truth, model_set.weights), len(classes))[codes]
        for codes in model_set.partitions.codes
    ]
    return equal_share(model_set, votes, pairs)
