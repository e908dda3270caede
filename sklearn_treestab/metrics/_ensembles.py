"""Whether ensembles put the same rows together, and lean on the same features.

The *proximity* of two rows is the share of an ensemble's trees in which they reach
the same leaf (after Breiman). No rows-by-rows matrix is made: the rows stand in a
ring, in a fixed shuffled order, and each is paired with the next few. With few rows
that gives every pair; with many, an even sample of the pairs.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._predictions import require_two_models
from sklearn_treestab.metrics._structure import _tree_set
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import DECIMALS

#: Every pair of 1,448 rows. Of more rows, so many pairs give the score to about 0.01.
MAX_PAIRS = 2**20


def proximity_agreement(model_set: ModelSet, pairs: Array) -> Array:
    """Return Lin's concordance of the proximities, over pairs of distinct rows.

    That is 1 − their mean squared difference / its mean over shuffles of the rows.
    For two single trees it is the adjusted Rand index.
    """
    moments = _moments(model_set, pairs)
    first, second = pairs.T
    shifts = moments.means[first] - moments.means[second]
    chance = moments.variances.sum(axis=1)[pairs].sum(axis=1) + shifts**2
    return _concordance(moments.covariances.sum(axis=1), chance)


def adjusted_proximity(model_set: ModelSet, pairs: Array) -> Array:
    """Return the concordance of centred proximity times the row's centred score.

    Forests fitted on pure noise still put nearby rows together, so shuffling the rows
    is too low a bar. What they do not share is which way such a group leans from the
    average prediction. Here chance keeps the leaves, and makes the leanings unrelated.
    """
    moments = _moments(model_set, pairs)
    leanings = _leanings(model_set, moments.rows)
    spreads = np.array(
        [
            (leaning**2).sum(axis=1) @ variances
            for leaning, variances in zip(leanings, moments.variances, strict=True)
        ]
    )
    shared = [
        (leanings[first] * leanings[second]).sum(axis=1) @ covariances
        for (first, second), covariances in zip(pairs, moments.covariances, strict=True)
    ]
    return _concordance(np.array(shared), spreads[pairs].sum(axis=1))


def feature_stability(model_set: ModelSet, members: Array) -> float:
    """Return Nogueira's stability of the features that models split on.

    Nearly every feature is in some tree of an ensemble. So where a single tree has a 1
    or a 0, an ensemble has the share of training weight that meets the feature.
    """
    tables = model_set.gather("share_met")
    if all(table is None for table in tables):
        return _tree_set.feature_stability(model_set, members)
    if any(table is None or table.shape[1] != tables[0].shape[1] for table in tables):
        raise ValueError(
            "'feature_stability' compares single trees, or ensembles with the same "
            "columns. Pass models of one kind."
        )
    require_two_models(members)
    depth = model_set.options.get("max_depth")
    shares = np.array([tables[member][:depth].sum(axis=0) for member in members])
    if not np.ptp(shares.round(DECIMALS)):
        return 0.0
    return float(1 - shares.var(axis=0, ddof=1).mean() / shares.var())


def _concordance(shared: Array, chance: Array) -> Array:
    """Return 2 · shared / chance, and 0 where nothing varies."""
    ratio = np.divide(2 * shared, chance, out=np.zeros(len(chance)), where=chance > 0)
    return np.clip(ratio, -1, 1)


def _leanings(model_set: ModelSet, rows: Array) -> list[Array]:
    """Return each model's scores on the rows, less their mean, on one common scale."""
    if model_set.outputs[0].probabilities is None:
        tables = [one[:, np.newaxis] for one in model_set.predictions]
    else:
        tables = model_set.class_probabilities
    # A common scale keeps the squares finite, and does not change the ratio.
    scale = max(float(abs(table).max()) for table in tables) or 1.0
    leanings = []
    for table in tables:
        # A constant then centres to exactly 0, whatever the rounding of its mean.
        shifted = (table.astype(np.float64) - table[0]) / scale
        leanings.append(shifted[rows] - model_set.row_mean(shifted.T))
    return leanings


@dataclass(frozen=True)
class _Moments:
    """Weighted moments of proximities over pairs of rows, split between the rows."""

    #: The rows of the ring, as positions among the rows that count.
    rows: Array
    #: Each model's mean proximity.
    means: Array
    #: Each row's part of each model's variance: (n_models, n_rows).
    variances: Array
    #: Each row's part of each pair of models' covariance: (n_pairs, n_rows).
    covariances: Array


def _moments(model_set: ModelSet, pairs: Array) -> _Moments:
    """Compare proximities once, for both measures."""

    def compute() -> _Moments:
        ring = _Ring(model_set)
        counts = [ring.shared_leaves(leaves) for leaves in model_set.gather("leaves")]
        n_trees = [len(leaves) for leaves in model_set.gather("leaves")]
        means = np.array([ring.mean(one) for one in counts])

        def covariance(first: int, second: int) -> Array:
            product = counts[first] - means[first]
            product *= product if first == second else counts[second] - means[second]
            return ring.per_row(product) / (n_trees[first] * n_trees[second])

        own = np.array([covariance(model, model) for model in range(len(counts))])
        shared = [own[a] if a == b else covariance(a, b) for a, b in pairs.tolist()]
        return _Moments(ring.rows, means / n_trees, own, np.array(shared))

    return model_set.cached(("proximities", pairs.tobytes()), compute)


class _Ring:
    """The pairs of rows. Entry [step, i] of a table is for rows i and i + step + 1."""

    def __init__(self, model_set: ModelSet) -> None:
        sampled = model_set.outputs[0].leaf_rows
        assert sampled is not None
        counted = model_set.counted(np.arange(model_set.outputs[0].n_rows))
        #: The ring's rows among those whose leaves were read, and those that count.
        self.kept = np.flatnonzero(np.isin(sampled, counted))
        self.rows = np.searchsorted(counted, sampled[self.kept])
        count = len(self.rows)
        if count < 2:
            raise ValueError(
                "Proximities are between pairs of rows, but fewer than two of the "
                f"{len(sampled):,} rows compared have any weight. Pass more rows, and "
                "leave out those of weight 0."
            )
        self.n_steps = min(count // 2, MAX_PAIRS // count + 1)
        weights = np.ones(count)
        if model_set.weights is not None:
            weights = model_set.weights[self.rows]
        self.weights = self._partners(weights / weights.max()) * weights
        if 2 * self.n_steps == count:  # opposite rows meet each other twice
            self.weights[-1] /= 2
        self.weights /= self.weights.sum()

    def _partners(self, values: Array) -> Array:
        """View the values of each row's partners, without copying them."""
        wrapped = np.concatenate([values[1:], values[: self.n_steps]])
        return sliding_window_view(wrapped, len(values))

    def shared_leaves(self, leaves: Array) -> Array:
        """Count, for each pair of rows, the trees in which they share a leaf."""
        counts = np.zeros(self.weights.shape, np.min_scalar_type(len(leaves)))
        together = np.empty(counts.shape, dtype=bool)
        for codes in leaves.take(self.kept, axis=1):
            np.equal(self._partners(codes), codes, out=together)
            counts += together.view(np.uint8)
        return counts

    def mean(self, counts: Array) -> float:
        """Average over the pairs. The mean of a constant is that constant exactly."""
        least = counts.min()
        return float(least + ((counts - least) * self.weights).sum())

    def per_row(self, values: Array) -> Array:
        """Weigh the pairs' values, in place, and give half of each to both its rows."""
        values *= self.weights
        count = len(self.rows)
        sums = np.zeros(count + self.n_steps)
        sums[:count] = values.sum(axis=0)
        for step, row in enumerate(values, start=1):
            sums[step : step + count] += row
        sums[: self.n_steps] += sums[count:]
        return sums[:count] / 2
