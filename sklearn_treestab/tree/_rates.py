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

#: A small leaf's variance is unknown or too low, so it borrows its parent's, with the
#: weight of this many rows.
BORROWED_ROWS = 4
#: An interval is at most this many times as wide as the plain one, as long as its ends
#: keep enough of their margins: this part, and less the more luck it spans, but this
#: part of the margin of the rows that an end rests on.
_WIDTH, _MARGIN, _OWN_MARGIN = 1.08, 0.85, 0.75
#: A split is overwhelming if luck explains no more than this part of it.
_OVERWHELMING = 1 / 6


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
        batch_rows=None,
    )


def with_rates_behind_weights(nodes: Nodes) -> Nodes:
    """Give a tree its observed rates, where they follow from its class weights."""
    factors, learner = nodes.learner.get("class_weight"), nodes.learner
    if nodes.observed is not None or nodes.probabilities is None:
        return nodes
    is_raw = not learner.get("monotonic_cst") and "calibration" not in learner
    if factors is None or nodes.n_rows is None or not is_raw:
        return nodes
    masses = nodes.probabilities * nodes.weight[:, np.newaxis]
    if factors == "balanced":
        # The factors are those under which each node's classes add up to its rows.
        inverse, _, rank, _ = np.linalg.lstsq(masses, nodes.n_rows, rcond=None)
        if rank < len(inverse) or not np.allclose(masses @ inverse, nodes.n_rows, 1e-9):
            return nodes
        factors = 1 / inverse
    if min(factors) <= 0:
        return nodes
    rows = masses / factors
    # Sample weights leave no record of how many rows they are worth.
    is_counted = np.allclose(rows.sum(axis=1), nodes.n_rows, 1e-9)
    return replace(
        nodes,
        observed=rows / rows.sum(axis=1, keepdims=True),
        n_effective=nodes.n_rows if is_counted else None,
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
    too extreme. The truth lies near the stretch from the observed rate to the one
    without luck, and the longer that is, the less margin its ends need. ``fresh``
    rows, which the tree was not grown on, get the plain interval.
    """
    assert nodes.observed is not None
    assert nodes.n_effective is not None
    count = np.where(nodes.n_effective > 0, nodes.n_effective, np.nan)

    def around(centre: Array, variance: Array | None) -> Array:
        if variance is None:
            return np.array(wilson_interval(np.clip(centre, 0, 1), count[:, None]))
        half_width = _half_width_of_mean(nodes, variance, count)[:, np.newaxis]
        return np.array([centre - half_width, centre + half_width])

    plain = around(nodes.observed, nodes.variance)
    floor: Any = -np.inf
    if nodes.learner.get("criterion") == "poisson" and not nodes.recipe.target:
        floor = np.minimum(nodes.observed, 0)
    if fresh:
        return np.maximum(plain[0], floor), plain[1]
    lost, variance = _luck(nodes, count, 1), nodes.variance
    stretch = _stretch(nodes, nodes.observed, lost)
    if variance is None:
        stretch = np.clip(stretch, 0, 1)
    else:  # a leaf that missed a tail by luck has missed its spread too
        variance = _stretch(nodes, np.sqrt(variance)[:, None], lost)[1, :, 0] ** 2
    margins = around(stretch, variance)[[0, 1], [0, 1]] - stretch
    width, gap, full = (
        np.maximum(high - low, 1e-300) for low, high in (plain, stretch, margins)
    )
    # Among many categories luck is vast, and it lasts however strong the split is.
    is_vast = _luck_of_subsets(nodes, count)[1, nodes.parent] > 0
    # An end is as uncertain as the rows that it rests on. That at the observed rate
    # needs its margin, since the splits may have had little choice.
    pool = np.where(is_vast, count[nodes.parent], count[0])
    own = np.where(stretch == nodes.observed, 1, np.sqrt(count / pool)[:, np.newaxis])
    least = np.maximum(_MARGIN * width / (width + gap), _OWN_MARGIN * own)
    ends = stretch + margins * np.clip((_WIDTH * width - gap) / full, least, 1)
    is_sure = (lost <= _OVERWHELMING) & ~is_vast
    for level in nodes.levels:
        is_sure[level] &= is_sure[nodes.parent[level]]
    excess = np.maximum(np.ptp(ends, axis=0) / (_WIDTH * width), 1)
    ends[:, is_sure] = (nodes.observed + (ends - nodes.observed) / excess)[:, is_sure]
    low, high = ends if variance is not None else np.clip(ends, 0, 1)
    return np.maximum(low, floor), high


def without_luck(nodes: Nodes, count: Array, decay: float) -> Array:
    """Return ``nodes.observed`` less what the choice of each split may have added."""
    assert nodes.observed is not None
    lost = _luck(nodes, np.where(count > 0, count, np.nan), decay)[:, np.newaxis]
    shrunk = nodes.observed.copy()
    for level in nodes.levels:
        parent = nodes.parent[level]
        step = nodes.observed[level] - nodes.observed[parent]
        shrunk[level] = shrunk[parent] + (1 - lost[level]) * step
    return shrunk if nodes.classes is None else np.clip(shrunk, 0, 1)


def _stretch(nodes: Nodes, values: Array, lost: Array) -> Array:
    """Return each node's least and greatest value, if luck began at some split above.

    From there on, each node loses a part of its step away from its parent's value.
    """
    assert nodes.observed is not None
    variance = nodes.variance
    if variance is None:
        variance = np.maximum(1 - np.square(nodes.observed).sum(axis=1), 0)
    above = variance[nodes.parent]
    # Luck is made of a node's own noise, which a real split can leave small.
    noise = np.sqrt(variance / np.where(above > 0, above, np.nan))
    noise = np.fmin(lost + (1 - lost) * noise, 1)[:, np.newaxis]
    shifts = np.zeros((2, *values.shape))
    for level in nodes.levels:
        parent = nodes.parent[level]
        luck = lost[level, np.newaxis] * (values[level] - values[parent])
        low, high = noise[level] * (shifts[:, parent] - luck)
        shifts[:, level] = np.minimum(low, 0), np.maximum(high, 0)
    return values + shifts


def _luck(nodes: Nodes, count: Array, decay: float) -> Array:
    """Return the part of each node's step away from its parent that may be luck.

    ``count`` is each node's effective number of rows. A split that is no better than
    the best of pure noise gives up its whole step, and a better one the ratio of the
    two to the power of ``decay``.
    """
    assert nodes.observed is not None
    observed, parent = nodes.observed, nodes.parent[1:]
    # Both are the likelihood ratio per row. They are capped, since a tree can single
    # out any few rows of a rare class, or any few outliers.
    if nodes.variance is None:
        size = np.minimum(2 * rel_entr(observed[1:], observed[parent]).sum(axis=1), 5)
    else:
        squares, variance = (observed[1:, 0] - observed[parent, 0]) ** 2, nodes.variance
        spread = np.maximum(variance[parent], variance[1:] + squares / 3)
        size = squares / np.where(spread > 0, spread, math.inf)
    # The largest of m squared normal scores is about 2 log m, and n rows give about
    # log² n thresholds that are as good as independent.
    columns = [nodes.schema.columns[at] for at in nodes.schema.usable]
    tries = max(len(columns), 1) * (1 + np.log1p(count[parent]) ** 2)
    tries += sum(len(one.categories) for one in columns)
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
    return lost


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


def _half_width_of_mean(nodes: Nodes, variance: Array, count: Array) -> Array:
    freedom = np.maximum(count - 1, 0)
    variance = variance * count / np.maximum(freedom, 1)
    for level in nodes.levels:
        borrowed = BORROWED_ROWS * variance[nodes.parent[level]]
        own = freedom[level] * variance[level]
        variance[level] = (own + borrowed) / (freedom[level] + BORROWED_ROWS)
    return stats.t.ppf(0.975, freedom + BORROWED_ROWS) * np.sqrt(variance / count)
