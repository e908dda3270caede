"""Several partitions of the same rows, and the sums that compare two of them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._cells import Cells, cells
from sklearn_treestab.metrics._codes import blocks, rows_of

_PIECE_ROWS = 2**16
#: A table with more cells than this may need 64-bit keys, which sort slowly.
_MAX_CELLS = 2**30


class _Piece(NamedTuple):
    """Some whole regions of a partition: their rows, and those rows' codes from 0."""

    rows: Any
    regions: slice
    codes: Array


class Overlaps(NamedTuple):
    """One entry per pair of partitions."""

    #: The square of region compatibility with the Jaccard kernel.
    jaccard: Array
    #: The same with the identity kernel.
    identity: Array
    #: The share of rows in regions that both partitions have.
    shared: Array


class Partitions:
    """Region codes without gaps, and positive row weights or None for equal ones."""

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
        """Compare pairs. With region ``labels``, only equal labels can overlap.

        Take a cell of mass c, in regions of masses a and b. Each a² is the sum of
        c·a over the region's cells, so Wang's Σa² + Σb² − 2 Σ a b J becomes a sum
        over cells of c (a (a − c) + b (b − c)) / (a + b − c). No term is negative,
        so nothing cancels, and identical regions add exactly 0.
        """
        # Per pair: the two squares, the mass in unmatched regions, and all the mass.
        sums = np.zeros((4, len(pairs)))
        distinct = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
        sums[3, pairs[:, 0] == pairs[:, 1]] = 1.0
        by_first = groupby(blocks(pairs[distinct], self.n_rows), key=itemgetter(0))
        for first, group in by_first:
            pieces = self._pieces(first)
            for _, partners, places in group:
                sums[:, distinct[places]] = self._sums(first, pieces, partners, labels)
        jaccard, identity = sums[:2] / self.total**2
        return Overlaps(jaccard, identity, 1 - sums[2] / sums[3])

    def _pieces(self, index: int) -> list[_Piece]:
        """Cut a partition with very many regions into runs of whole regions.

        Each run's cells are then sorted within the cache, and by 32-bit keys.
        """
        codes, height = self.codes[index], int(self.n_regions[index])
        if height * int(self.n_regions.max()) < _MAX_CELLS:
            return [_Piece(slice(None), slice(0, height), codes)]
        order = np.argsort(codes, kind="stable")
        starts = np.append(0, np.cumsum(self.counts[index])).astype(np.intp)
        cuts = np.searchsorted(starts, range(0, self.n_rows, _PIECE_ROWS))
        return [
            _Piece(rows, slice(low, high), codes[rows] - codes[rows[0]])
            for low, high in pairwise(np.unique([*cuts, height]).tolist())
            for rows in [order[starts[low] : starts[high]]]
        ]

    def _sums(
        self,
        first: int,
        pieces: list[_Piece],
        partners: Array,
        labels: Sequence[Array] | None,
    ) -> Array:
        widths = self.n_regions[partners]
        occupied = np.arange(widths.max()) < widths[:, np.newaxis]

        def both(per_region: Sequence[Array]) -> tuple[Array, Array]:
            padded = np.zeros(occupied.shape)
            padded[occupied] = np.concatenate([per_region[p] for p in partners])
            return per_region[first], padded.ravel()

        masses = both(self.masses)
        counts = None if self.weights is None else both(self.counts)
        region_labels = None if labels is None else both(labels)
        seconds, sums = rows_of(self.codes, partners), np.zeros((4, len(partners)))
        for rows, regions, codes in pieces:
            weights = None if self.weights is None else self.weights[rows]
            height, width = regions.stop - regions.start, occupied.shape[1]
            taken = seconds if isinstance(rows, slice) else seconds.take(rows, axis=1)
            table = cells(codes, height, taken, width, weights)
            at_cells = (
                pair and (pair[0][regions][table.first], pair[1][table.second])
                for pair in (masses, counts, region_labels)
            )
            for total, terms in zip(sums, _terms(table, *at_cells), strict=True):
                total += np.add.reduceat(terms, table.starts)
        return sums


def _terms(table: Cells, masses: Any, counts: Any, labels: Any) -> tuple[Array, ...]:
    """Return what each cell adds to the sums, from values of its two regions."""
    (a, b), c = masses, table.mass.astype(np.float64)
    only_a, only_b = a - c, b - c
    if counts is None:
        differ = only_a + only_b > 0
    else:  # sums of weights round, so let the counts say what is identical
        more_a, more_b = counts[0] > table.rows, counts[1] > table.rows
        only_a, only_b = abs(only_a) * more_a, abs(only_b) * more_b
        differ = more_a | more_b
    unmatched = c * differ
    jaccard = c * (a * only_a + b * only_b) / (a + only_b)
    if labels is not None:
        jaccard = np.where(np.equal(*labels), jaccard, c * (a + b))
    return jaccard, unmatched * (a + b), unmatched, c
