"""What the rows in each node show: their number, their rates or mean, and intervals."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import stats
from scipy.special import betaln, rel_entr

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
    nodes: Nodes,
    positions: Array,
    y: Any,
    weights: Array | None = None,
    groups: Array | None = None,
) -> Nodes:
    """Record what ``y`` shows in each node, given the position of each row's leaf.

    Rows with the same code in ``groups`` may depend on each other.
    """
    require_length(y, len(positions), "y")
    target = encode_target(nodes, y)
    return with_encoded_target(nodes, positions, target, weights, groups)


def with_encoded_target(
    nodes: Nodes,
    positions: Array,
    target: Array,
    weights: Array | None,
    groups: Array | None = None,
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
        sums = _class_sums(nodes, positions, target, weights)
        observed = np.minimum(sums / divisor[:, np.newaxis], 1.0)
    n_effective = mass**2 / np.where(squares > 0, squares, 1.0)
    # Kish's number is too high where the weights follow the target.
    if weights[weights > 0].min() < 1:
        worth = _worth_for_means if nodes.classes is None else _worth_for_rates
        with np.errstate(divide="ignore", invalid="ignore"):
            found = worth(nodes, positions, target, weights)
        n_effective = np.fmin(n_effective, np.maximum(found, 1))
    if groups is not None:
        n_effective /= _design_effects(nodes, positions, target, weights, groups)
    return replace(
        nodes,
        n_rows=total(1.0 * (weights > 0)),
        n_effective=n_effective,
        observed=observed,
        variance=variance,
    )


def _class_sums(nodes: Nodes, positions: Array, target: Array, values: Array) -> Array:
    assert nodes.classes is not None
    width = len(nodes.classes)
    cells = np.bincount(positions * width + target, values, len(nodes) * width)
    return nodes.subtree_sums(cells.reshape(-1, width))


def _worth_for_rates(
    nodes: Nodes, positions: Array, target: Array, weights: Array
) -> Array:
    """Return how many unweighted rows would give each node's rates as precisely."""
    rows, mass, squares = (
        _class_sums(nodes, positions, target, values)
        for values in (1.0 * (weights > 0), weights, weights**2)
    )
    # One typical row of each class is added, since a node may lack the heavy class.
    mass, squares = (one + one[0] / np.maximum(rows[0], 1) for one in (mass, squares))
    total = mass.sum(axis=1, keepdims=True)
    rates = mass / total
    purity = np.square(rates).sum(axis=1, keepdims=True)
    error = (squares * (1 - 2 * rates + purity)).sum(axis=1, keepdims=True) / total**2
    return np.where(error > 0, (1 - purity) / error, np.nan)[:, 0]


def _worth_for_means(nodes: Nodes, positions: Array, y: Array, weights: Array) -> Array:
    """Return how many unweighted rows would give each node's mean as precisely."""

    def moments(per_row: Array) -> tuple[Array, Array, Array]:
        mass, sums = (
            nodes.subtree_sums(np.bincount(positions, one, len(nodes)))
            for one in (per_row, per_row * y)
        )
        mean = sums / mass
        return mass, mean, _squared_deviations(nodes, positions, y, per_row, mean, mass)

    mass, mean, deviations = moments(weights)
    squares, centre, around_centre = moments(weights**2)
    error = around_centre + squares * (centre - mean) ** 2
    # What is left in a node of one value is a rounding error.
    varies = deviations > mass * (1e-12 * mean) ** 2
    return np.where(varies, mass * deviations / error, np.nan)


def _design_effects(
    nodes: Nodes, positions: Array, target: Array, weights: Array, groups: Array
) -> Array:
    """Say how many times the likeness within groups raises each node's variance."""
    kept, count = weights > 0, int(groups.max()) + 1
    keys, cells = np.unique((positions * count + groups)[kept], return_inverse=True)
    places, owners = np.divmod(keys, count)
    target, weights = target[kept], weights[kept]
    axes = [target] if nodes.classes is None else (target == k for k in set(target))
    likeness = _likeness_in_cells(axes, weights, cells, places)
    mass, together = np.bincount(cells, weights), np.zeros(len(nodes))
    for depth in range(int(nodes.depths.max()), -1, -1):
        here = nodes.depths[places] == depth
        together += np.bincount(places[here], mass[here] ** 2, len(nodes))
        places = np.where(here & (depth > 0), nodes.parent[places], places)
        keys, merged = np.unique(places * count + owners, return_inverse=True)
        (places, owners), mass = np.divmod(keys, count), np.bincount(merged, mass)
    apart = nodes.subtree_sums(np.bincount(positions[kept], weights**2, len(nodes)))
    sizes = np.divide(together, apart, out=np.ones(len(nodes)), where=apart > 0)
    return 1 + likeness * (sizes - 1)


def _likeness_in_cells(
    axes: Iterable[Array], weights: Array, cells: Array, leaves: Array
) -> float:
    """Return the correlation of two rows of one *cell*: one group in one leaf.

    A leaf follows its own groups, so each is measured from the mean of the others.
    """
    mass = np.bincount(cells, weights)
    others = np.bincount(leaves, mass)[leaves] - mass
    has_others = (np.bincount(leaves)[leaves] > 1) & (others > 0)
    partners = weights * (mass[cells] - weights)
    products = squares = 0.0
    for values in axes:
        centred = values - np.average(values, weights=weights)
        sums = np.bincount(cells, weights * centred)
        rest = np.bincount(leaves, sums)[leaves] - sums
        means = np.divide(rest, others, out=np.zeros(len(mass)), where=has_others)
        errors = centred - means[cells]
        own = weights * errors
        products += float(own @ (np.bincount(cells, own)[cells] - own))
        squares += float(partners @ errors**2)
    return min(max(products / squares, 0.0), 1.0) if squares > 0 else 0.0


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


def without_luck(nodes: Nodes, count: Array, decay: float) -> Array:
    """Return ``nodes.observed`` less what the choice of each split may have added.

    ``count`` is each node's effective number of rows. A split that is no better than
    the best of pure noise gives up its whole step, and a better one the ratio of the
    two to the power of ``decay``.
    """
    assert nodes.observed is not None
    observed, parent = nodes.observed, nodes.parent[1:]
    count = np.where(count > 0, count, np.nan)
    steps = observed[1:] - observed[parent]
    # Both are the likelihood ratio per row. Pearson's would overrate a few rows of a
    # rare class, and the parent's variance alone would overrate a few outliers.
    if nodes.variance is None:
        size = 2 * rel_entr(observed[1:], observed[parent]).sum(axis=1)
    else:
        squares = steps[:, 0] ** 2
        spread = np.maximum(nodes.variance[parent], nodes.variance[1:] + squares / 3)
        size = squares / np.where(spread > 0, spread, math.inf)
    # The largest of m squared normal scores is about 2 log m, and n rows give about
    # log² n thresholds that are as good as independent.
    tries = max(len(nodes.feature_names), 1) * (1 + np.log1p(count[parent]) ** 2)
    best, lasting = _luck_of_subsets(nodes, count)[:, parent]
    luck = 2 * np.logaddexp(np.log(np.nan_to_num(tries, nan=1)), best / 2)
    luck += max(observed.shape[1] - 2, 0)
    noise = np.maximum(1 / count[1:] - 1 / count[parent], 0)
    noise /= np.where(size > 0, size, math.inf)
    lost = np.maximum(np.minimum(luck * noise, 1) ** decay, lasting * noise)
    lost = np.append(0, np.minimum(np.nan_to_num(lost), 1))
    # Two children are one choice, so they give up the same part.
    pairs = nodes.child_start[:-1][np.diff(nodes.child_start) == 2]
    twins = nodes.child_list[[pairs, pairs + 1]]
    lost[twins] = lost[twins].max(axis=0)
    shrunk = observed.copy()
    for level in nodes.levels:
        kept = (1 - lost[level, np.newaxis]) * steps[level - 1]
        shrunk[level] = shrunk[nodes.parent[level]] + kept
    return shrunk if nodes.classes is None else np.clip(shrunk, 0, 1)


def _luck_of_subsets(nodes: Nodes, count: Array) -> Array:
    """Return two chi-squares for each split of categories into two sets.

    The first is what the best such split of noise can show. The second is what noise
    adds however strong the split is, since each category picks its side by its own
    rows. Sorting c normal scores into two sets explains 2/π of their squares.
    """
    found = np.zeros((2, len(nodes)))
    for split, groups in nodes.branches.items():
        if len(groups) != 2 or not count[split] > 0:
            continue
        sides, node = [set(group) for group in groups], split
        while node:  # the categories that went another way are no longer a choice
            node, branch = int(nodes.parent[node]), nodes.branch[node]
            if nodes.feature[node] == nodes.feature[split]:
                for other, gone in enumerate(nodes.branches.get(node, ())):
                    if other != branch:
                        sides = [side.difference(gone) for side in sides]
        left, right = (max(len(side), 1) for side in sides)
        subsets = -2 * (betaln(left + 1, right + 1) + math.log(left + right + 1))
        present = min(left + right, count[split])
        mean = 2 / math.pi * present
        found[0, split] = min(subsets, mean + 2.5 * math.sqrt(present))
        found[1, split] = max(min(subsets, mean) - 2 * math.log(left + right), 0)
    return found


#: A small leaf's variance is unknown or too low, so it borrows its parent's, with the
#: weight of this many rows.
BORROWED_ROWS = 4


def _half_width_of_mean(nodes: Nodes, count: Array, fresh: bool) -> Array:
    assert nodes.variance is not None
    freedom = np.maximum(count - 1, 0)
    variance = nodes.variance * count / np.maximum(freedom, 1)
    for level in nodes.levels:
        borrowed = BORROWED_ROWS * variance[nodes.parent[level]]
        own = freedom[level] * variance[level]
        variance[level] = (own + borrowed) / (freedom[level] + BORROWED_ROWS)
    return stats.t.ppf(0.975, freedom + BORROWED_ROWS) * np.sqrt(variance / count)
