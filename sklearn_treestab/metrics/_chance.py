"""Region compatibility between partitions that have nothing to do with each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.special import gammaln

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._partitions import Partitions

#: The expected similarity of two regions, from their sizes and the total size.
_Similarity: TypeAlias = Callable[[Array, Array, float], Array]

_TABLE_CELLS = 2**15
_SHUFFLED_ROWS = 100_000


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
