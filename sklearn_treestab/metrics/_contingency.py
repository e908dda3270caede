"""Contingency tables of partitions: their cells, their sums, and the level of chance.

Only the cells that are not zero are made, so time and memory are linear in rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.special import gammaln

from sklearn_treestab.metrics import _overlap_kernel
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._compiled import warn_if_uncompiled

#: Work on many pairs is done in blocks of about this many rows, to stay in cache.
_BLOCK = 2**17
#: Rows that are neighbours in one tree mostly are in the others, so one tree's order
#: keeps the look-ups of all in cache. It pays above this many pairs per partition.
_PAIRS_TO_REORDER = 3
_TABLE_CELLS = 2**15
_SHUFFLED_ROWS = 100_000


def blocks(pairs: Array, row_size: int) -> Iterator[tuple[int, Array, Array]]:
    """Yield one model, a few of its partners, and those pairs' places in ``pairs``."""
    order = np.argsort(pairs[:, 0], kind="stable")
    step = max(1, _BLOCK // row_size)
    for group in np.split(order, np.flatnonzero(np.diff(pairs[order, 0])) + 1):
        for start in range(0, len(group), step):
            places = group[start : start + step]
            yield int(pairs[places[0], 0]), pairs[places, 1], places


def rows_of(arrays: Sequence[Array], chosen: Array) -> Array:
    """Stack the chosen arrays, without a copy where there is one."""
    if len(chosen) == 1:
        return arrays[chosen[0]][np.newaxis]
    return np.array([arrays[index] for index in chosen.tolist()])


class Cells(NamedTuple):
    """The cells of a table that are not zero, in order of ``second`` and ``first``."""

    #: The regions in the two partitions.
    first: Array
    second: Array
    rows: Array
    #: The sum of the rows' weights; ``rows`` if there are none.
    mass: Array


def cells(
    first: Array, height: int, second: Array, width: int, weights: Array | None
) -> Cells:
    """Cross codes below ``height`` with codes below ``width``."""
    keys = second.astype(np.int64) * height + first
    if height * width <= 2 * len(keys):  # counting is quicker than sorting
        counts = np.bincount(keys)
        found = np.flatnonzero(counts)
        rows = counts[found]
        mass = rows if weights is None else np.bincount(keys, weights)[found]
    elif weights is None:
        found, rows = np.unique(keys, return_counts=True)
        mass = rows
    else:
        found, places, rows = np.unique(keys, return_inverse=True, return_counts=True)
        mass = np.bincount(places, weights)
    return Cells(found % height, found // height, rows, mass)


def majority(codes: Array, labels: Array, weights: Array | None) -> Array:
    """Return each region's commonest label code. The smallest wins a tie."""
    height, width = int(labels.max()) + 1, int(codes.max()) + 1
    table = cells(labels, height, codes, width, weights)
    starts = np.searchsorted(table.second, np.arange(width))
    # Sums of weights that differ by rounding alone still tie.
    best = np.maximum.reduceat(table.mass, starts) * (1 - 1e-12)
    candidates = np.where(table.mass >= best[table.second], table.first, height)
    return np.minimum.reduceat(candidates, starts)


class Overlaps(NamedTuple):
    """One entry per pair of partitions."""

    #: The square of region compatibility with the Jaccard kernel.
    jaccard: Array
    #: The same with the identity kernel.
    identity: Array
    #: The share of rows in regions that both partitions have.
    shared: Array


class Partitions:
    """Consecutive region codes, and positive row weights or None for equal ones."""

    def __init__(self, codes: Sequence[Array], weights: Array | None) -> None:
        self.codes, self.weights = codes, weights
        self.n_rows = len(codes[0])
        self.total = float(self.n_rows if weights is None else weights.sum())
        self.counts = [np.bincount(one).astype(np.float64) for one in codes]
        self.masses: list[Array] = self.counts
        if weights is not None:
            self.masses = [np.bincount(one, weights) for one in codes]
        self.n_regions = np.array([len(counts) for counts in self.counts])

    def overlaps(self, pairs: Array, labels: Sequence[Array] | None = None) -> Overlaps:
        """Compare pairs. With region ``labels``, only equal labels can overlap."""
        warn_if_uncompiled(_overlap_kernel)
        marks: Sequence[Array | None] = [None] * len(self.codes)
        if labels is not None:
            marks = [one.astype(np.intp) for one in labels]
        # Per pair: the two squares, the mass in unmatched regions, and all the mass.
        sums = np.tile([0.0, 0.0, 0.0, 1.0], (len(pairs), 1))
        distinct = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
        codes, all_weights = self.codes, self.weights
        if len(distinct) > _PAIRS_TO_REORDER * len(codes):
            order = self._by_region(0, codes[0])[1]
            codes = [one.take(order) for one in codes]
            all_weights = None if all_weights is None else all_weights[order]
        for first in np.unique(pairs[distinct, 0]).tolist():
            starts, order = self._by_region(first, codes[first])
            weights = None if all_weights is None else all_weights[order]
            for place in distinct[pairs[distinct, 0] == first].tolist():
                second = pairs[place, 1]
                sums[place] = _overlap_kernel.overlap_sums(
                    starts,
                    codes[second].take(order).astype(np.intc, copy=False),
                    weights,
                    self.masses[first],
                    self.masses[second],
                    self.counts[second],
                    marks[first],
                    marks[second],
                )
        jaccard, identity, unmatched, total = sums.T
        square = self.total**2
        return Overlaps(jaccard / square, identity / square, 1 - unmatched / total)

    def _by_region(self, index: int, codes: Array) -> tuple[Array, Array]:
        """Return where each region begins, and the rows in order of their regions."""
        starts = np.append(0, np.cumsum(self.counts[index])).astype(np.intp)
        return starts, _overlap_kernel.group_rows(codes.astype(np.intc), starts)


#: The expected similarity of two regions, from their sizes and the total size.
_Similarity: TypeAlias = Callable[[Array, Array, float], Array]


def expected_square(
    partitions: Partitions, pairs: Array, kernel: str = "jaccard", exact: bool = True
) -> Array:
    """Return E[RC²] for each pair, over shuffles of the rows."""
    if exact and partitions.weights is not None:
        return _by_shuffling(partitions, pairs, kernel)
    similarity = {
        ("jaccard", True): _exact_jaccard,
        ("jaccard", False): _approximate_jaccard,
        ("identity", True): _exact_identity,
        ("identity", False): _never_identical,
    }[kernel, exact]
    return _by_sizes(partitions, pairs, similarity)


def is_trivial(partitions: Partitions) -> Array:
    """Mark the partitions that no shuffle changes: one region, or one per row."""
    return (partitions.n_regions == 1) | (partitions.n_regions == partitions.n_rows)


def _by_sizes(partitions: Partitions, pairs: Array, similarity: _Similarity) -> Array:
    """Put the expected similarities into Wang's formula.

    They depend on sizes alone, so one table over the distinct sizes serves every
    pair. It is symmetric, and is made a strip at a time.
    """
    sizes, positions = np.unique(np.concatenate(partitions.masses), return_inverse=True)
    owners = np.repeat(np.arange(len(partitions.masses)), partitions.n_regions)
    shape = len(partitions.masses), len(sizes)
    regions = np.bincount(owners * len(sizes) + positions, minlength=np.prod(shape))
    shares = regions.reshape(shape) * (sizes / partitions.total)

    half = np.zeros(shape)
    step = max(1, _TABLE_CELLS // len(sizes))
    for start in range(0, len(sizes), step):
        stop = start + step
        strip = similarity(sizes[start:stop, None], sizes[start:], partitions.total)
        strip[:, :step] /= 2  # the mirror image has the diagonal block too
        half[:, start:stop] = shares[:, start:] @ strip.T
    cross = half @ shares.T
    squares = shares @ (sizes / partitions.total)
    first, second = pairs.T
    expected = squares[first] + squares[second]
    expected -= 2 * (cross[first, second] + cross[second, first])
    alike = partitions.n_regions[first] == partitions.n_regions[second]
    if similarity in (_exact_jaccard, _exact_identity):
        expected[alike & is_trivial(partitions)[first]] = 0.0
    return np.maximum(expected, 0.0)


def _exact_jaccard(n: Array, m: Array, total: float) -> Array:
    """Return E[k / (n + m − k)] for a hypergeometric overlap k.

    With (x)_r a falling factorial, k / (n + m − k) = Σ_r (k)_r / (n + m − 1)_r, and
    E[(k)_r] = (n)_r (m)_r / (total)_r. So the mean is a finite series. Its terms
    shrink by a factor of about min(n, m) / total, and never by less than about a
    half, so a few of them give full precision however large the regions are.
    """
    term = n * m / (total * (n + m - 1))
    mean = term.copy()
    for r in range(1, int(min(n.max(), m.max()))):
        # Where r has reached n or m the term is 0, whatever the denominator.
        term *= (n - r) / (total - r) * (m - r)
        term /= np.maximum(n - 1 - r + m, 1)
        mean += term
        if (term <= 1e-17 * mean).all():
            break
    return mean


def _approximate_jaccard(n: Array, m: Array, total: float) -> Array:
    """Return Wang's Theorem 8: the Jaccard index at the mean overlap."""
    return n * m / (total * (n + m) - n * m)


def _exact_identity(n: Array, m: Array, total: float) -> Array:
    """Return the chance that a shuffle lays one region exactly on another."""
    ways = gammaln(total + 1) - gammaln(n + 1) - gammaln(total - n + 1)
    return np.where(n == m, np.exp(-ways), 0.0)


def _never_identical(n: Array, m: Array, total: float) -> Array:
    """Return Wang's Theorem 7, which takes it that no region is shared."""
    return np.zeros((len(n), len(m)))


def _by_shuffling(partitions: Partitions, pairs: Array, kernel: str) -> Array:
    """Average over seeded shuffles of the ids, while weights stay on their rows.

    Each partition is held still in turn, so the result is symmetric. Rows and
    regions are first put in a canonical order, so their given order has no effect.
    """
    n_shuffles = int(np.clip(_SHUFFLED_ROWS // partitions.n_rows, 4, 2000))
    directed = np.concatenate([pairs, pairs[:, ::-1]])
    means = np.zeros(len(directed))
    against_first = np.column_stack([[0] * n_shuffles, range(1, n_shuffles + 1)])
    for still in np.unique(directed[:, 0]):
        codes, weights = _canonical(partitions, still)
        for place in np.flatnonzero(directed[:, 0] == still):
            counts = np.sort(partitions.counts[directed[place, 1]]).astype(np.intp)
            ids = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
            # The legacy generator's stream is the same in every NumPy release.
            generator = np.random.RandomState(0)
            shuffled = [generator.permutation(ids) for _ in range(n_shuffles)]
            sums = Partitions([codes, *shuffled], weights).overlaps(against_first)
            means[place] = getattr(sums, kernel).mean()
    return means.reshape(2, -1).mean(axis=0)


def _canonical(partitions: Partitions, index: int) -> tuple[Array, Array]:
    """Sort regions by size and by their weights' moments, and rows by weight."""
    assert partitions.weights is not None
    by_weight = np.argsort(partitions.weights)
    codes, weights = partitions.codes[index][by_weight], partitions.weights[by_weight]
    # Rounding keeps the order the same when all weights are scaled.
    moments = [np.bincount(codes, weights**p).astype(np.float32) for p in (3, 2, 1, 0)]
    codes = np.lexsort(moments).argsort()[codes]
    order = np.argsort(codes, kind="stable")
    return codes[order], weights[order]
