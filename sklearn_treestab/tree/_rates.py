"""What the rows in each node show: their number, their rates or mean, and intervals."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import rel_entr

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._statistics import wilson_interval
from sklearn_treestab.utils._validation import require_length


def encode_target(nodes: Nodes, y: Any) -> Array:
    """Return positions among a tree's classes, or a regression target as floats."""
    values = check_ids(y, "y")
    if nodes.classes is None:
        try:
            numbers = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"y must hold numbers, because this is a regression tree ({error}). "
                "Pass the target that it was fitted on."
            ) from error
        if np.isinf(numbers).any():
            raise ValueError("y has infinite values. Drop those rows.")
        return numbers
    labels, codes = encode(values)
    places = {label: place for place, label in enumerate(nodes.classes.tolist())}
    if unknown := [label for label in labels.tolist() if label not in places]:
        raise ValueError(
            f"y has values such as {unknown[:3]}, which are not among the tree's "
            f"classes {list(places)[:10]}. Pass the target that it was fitted on."
        )
    return np.array([places[label] for label in labels.tolist()])[codes]


def with_observed(
    nodes: Nodes, positions: Array, y: Any, weights: Array | None = None
) -> Nodes:
    """Record what ``y`` shows in each node, given the position of each row's leaf."""
    require_length(y, len(positions), "y")
    return with_encoded_target(nodes, positions, encode_target(nodes, y), weights)


def with_encoded_target(
    nodes: Nodes, positions: Array, target: Array, weights: Array | None
) -> Nodes:
    """Do as :func:`with_observed`, given the result of :func:`encode_target`."""
    weights = np.ones(len(target)) if weights is None else weights / weights.max()

    def total(per_row: Array) -> Array:
        return nodes.subtree_sums(np.bincount(positions, per_row, len(nodes)))

    mass, squares = total(weights), total(weights**2)
    divisor = np.where(mass > 0, mass, np.nan)
    variance = None
    if nodes.classes is None:
        mean = total(weights * target) / divisor
        variance = _squared_deviations(nodes, positions, target, weights, mean, mass)
        observed, variance = mean[:, np.newaxis], variance / divisor
    else:
        width = len(nodes.classes)
        cells = np.bincount(positions * width + target, weights, len(nodes) * width)
        sums = nodes.subtree_sums(cells.reshape(-1, width))
        observed = np.minimum(sums / divisor[:, np.newaxis], 1.0)
    return replace(
        nodes,
        n_rows=total(1.0 * (weights > 0)),
        n_effective=mass**2 / np.where(squares > 0, squares, 1.0),
        observed=observed,
        variance=variance,
    )


def _squared_deviations(
    nodes: Nodes, positions: Array, y: Array, weights: Array, mean: Array, mass: Array
) -> Array:
    """Sum squares within leaves and between children, so that nothing cancels."""
    mean = np.nan_to_num(mean)
    within = np.bincount(positions, weights * (y - mean[positions]) ** 2, len(nodes))
    parents = nodes.parent[1:]
    between = mass[1:] * (mean[1:] - mean[parents]) ** 2
    return nodes.subtree_sums(within + np.bincount(parents, between, len(nodes)))


def leaf_intervals(nodes: Nodes, *, fresh: bool = False) -> tuple[Array, Array]:
    """Return the ends of a 95% interval for each entry of ``nodes.observed``.

    Splits are chosen to make their children differ, so rates from training rows are
    too extreme. Each interval therefore also spans the rate that is left once every
    split above has given up what the best split of pure noise would show. That is
    not needed for ``fresh`` rows, which the tree was not grown on.
    """
    assert nodes.observed is not None
    assert nodes.n_effective is not None
    count = np.where(nodes.n_effective > 0, nodes.n_effective, np.nan)[:, np.newaxis]
    centres = [nodes.observed] if fresh else [nodes.observed, _shrunk(nodes, count)]
    if nodes.classes is not None:
        ends = [wilson_interval(centre, count) for centre in centres]
    else:
        half_width = _half_width_of_mean(nodes, count[:, 0], fresh)[:, np.newaxis]
        ends = [(centre - half_width, centre + half_width) for centre in centres]
    return np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))


def _shrunk(nodes: Nodes, count: Array) -> Array:
    """Shrink each node's step away from its parent by the part that luck explains."""
    assert nodes.observed is not None
    observed, shrunk = nodes.observed, nodes.observed.copy()
    for level in nodes.levels:
        parent = nodes.parent[level]
        own, above = observed[level], observed[parent]
        # Both are the likelihood ratio per row. Pearson's would overrate a few rows
        # of a rare class.
        if nodes.variance is None:
            size = 2 * rel_entr(own, above).sum(axis=1, keepdims=True)
        else:
            variance = nodes.variance[parent, np.newaxis]
            size = (own - above) ** 2 / np.where(variance > 0, variance, math.inf)
        # The largest of m squared normal scores is about 2 log m, and n rows give
        # about log² n thresholds that are as good as independent.
        tries = max(len(nodes.feature_names), 1) * (1 + np.log1p(count[parent]) ** 2)
        luck = 2 * np.log(tries) + max(observed.shape[1] - 2, 0)
        luck *= np.maximum(1 / count[level] - 1 / count[parent], 0)
        kept = np.maximum(1 - luck / np.where(size > 0, size, math.inf), 0)
        shrunk[level] = shrunk[parent] + kept * (own - above)
    return shrunk if nodes.classes is None else np.clip(shrunk, 0, 1)


#: A small leaf's variance is unknown or too low, so it borrows its parent's, with the
#: weight of this many rows.
_BORROWED_ROWS = 4


def _half_width_of_mean(nodes: Nodes, count: Array, fresh: bool) -> Array:
    assert nodes.variance is not None
    freedom = np.maximum(count - 1, 0)
    variance = nodes.variance * count / np.maximum(freedom, 1)
    for level in nodes.levels:
        borrowed = _BORROWED_ROWS * variance[nodes.parent[level]]
        own = freedom[level] * variance[level]
        variance[level] = (own + borrowed) / (freedom[level] + _BORROWED_ROWS)
    return stats.t.ppf(0.975, freedom + _BORROWED_ROWS) * np.sqrt(variance / count)
