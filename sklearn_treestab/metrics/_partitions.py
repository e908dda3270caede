"""Several partitions of the same rows, and the sums that compare two of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sklearn_treestab._data import Array
from sklearn_treestab.metrics._cells import cells
from sklearn_treestab.metrics._codes import blocks, rows_of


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
        sums = np.zeros((3, len(pairs)))
        sums[2] = 1.0
        distinct = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
        for first, partners, places in blocks(pairs[distinct], self.n_rows):
            sums[:, distinct[places]] = self._compare(first, partners, labels)
        return Overlaps(*sums)

    def _compare(
        self, first: int, partners: Array, labels: Sequence[Array] | None
    ) -> tuple[Array, Array, Array]:
        widths = self.n_regions[partners]
        width = int(widths.max())
        table = cells(
            self.codes[first],
            int(self.n_regions[first]),
            rows_of(self.codes, partners),
            width,
            self.weights,
        )
        occupied = np.arange(width) < widths[:, np.newaxis]

        def per_cell(per_region: Sequence[Array]) -> tuple[Array, Array]:
            padded = np.zeros(occupied.shape)
            padded[occupied] = np.concatenate([per_region[p] for p in partners])
            return per_region[first][table.first], padded.ravel()[table.second]

        def per_pair(values: Array) -> Array:
            return np.add.reduceat(values, table.starts)

        a, b = per_cell(self.masses)
        c = table.mass.astype(np.float64)
        only_a, only_b = a - c, b - c
        if self.weights is None:
            differ = only_a + only_b > 0
        else:  # sums of weights round, so let the counts say what is identical
            rows_a, rows_b = per_cell(self.counts)
            more_a, more_b = rows_a > table.rows, rows_b > table.rows
            only_a, only_b = abs(only_a) * more_a, abs(only_b) * more_b
            differ = more_a | more_b
        unmatched = c * differ
        jaccard = c * (a * only_a + b * only_b) / (a + only_b)
        if labels is not None:
            jaccard = np.where(np.equal(*per_cell(labels)), jaccard, c * (a + b))
        return (
            per_pair(jaccard) / self.total**2,
            per_pair(unmatched * (a + b)) / self.total**2,
            1 - per_pair(unmatched) / per_pair(c),
        )
