"""The splits that a learner could have chosen at a node, in the kernel's form."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from sklearn_treestab.tree._nodes import Nodes
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    Factor,
    as_numbers,
    as_table,
    is_missing,
    missing_mask,
    read_column,
)
from sklearn_treestab.utils._labels import as_factor

#: A sequence of rows, and for each a key. One side of a candidate is all the rows up
#: to a change of key.
Scan = tuple[Array, Array]


@dataclass(frozen=True)
class Scans:
    """Scans end to end. ``blocks`` are their keys, and ``starts`` ends with the end."""

    rows: Array
    blocks: Array
    starts: Array

    @classmethod
    def join(cls, scans: Iterable[Scan]) -> Scans:
        rows, blocks = [np.empty(0, np.intc)], [np.empty(0, np.intc)]
        for order, keys in scans:
            if len(order):
                rows.append(order.astype(np.intc))
                changes = np.append(False, keys[1:] != keys[:-1])
                blocks.append(np.cumsum(changes, dtype=np.intc))
        starts = np.cumsum([len(order) for order in rows], dtype=np.intp)
        return cls(np.concatenate(rows), np.concatenate(blocks), starts)

    def subset(self, chosen: Array) -> Scans:
        """Keep the rows of a mask, and number them afresh."""
        kept = np.flatnonzero(chosen[self.rows])
        numbers = np.cumsum(chosen, dtype=np.intc) - 1
        starts = np.unique(np.searchsorted(kept, self.starts))
        return Scans(numbers[self.rows[kept]], self.blocks[kept], starts)


class Columns:
    """The columns of the rows with weight, as a tree's learner may have read them."""

    def __init__(self, nodes: Nodes, X: Any, used: Array) -> None:
        self.nodes, self.table, self.used = nodes, as_table(X), used
        features = nodes.schema.usable
        if not nodes.complete:  # the tree does not list the columns that it passed over
            features = np.unique(nodes.feature[nodes.splits]).tolist()
        places = nodes.schema.locate(self.table, features)
        #: The column of each feature, and all columns that were on offer.
        self.places = dict(zip(features, places, strict=True))
        self.offered = places if nodes.complete else range(self.table.shape[1])
        #: Whether the tree shows that its learner does more than single categories out.
        self.groups_categories = any(
            len(groups) > 2 or min(map(len, groups)) > 1
            for groups in nodes.branches.values()
        )
        #: For each column of categories, a code per row; 0 is a missing value.
        self.codes: dict[int, Array] = {}
        self.scans = Scans.join(self._all_scans())

    def _all_scans(self) -> Iterator[Scan]:
        nodes = self.nodes
        categorical = {self.places[nodes.feature[node]] for node in nodes.branches}
        sentinels: dict[int, list[float]] = {}
        for node in np.flatnonzero(~np.isnan(nodes.threshold)).tolist():
            place = self.places[nodes.feature[node]]
            sentinels.setdefault(place, []).append(nodes.sentinel[node])
        for place in self.offered:
            values = read_column(self.table, place)
            has_numbers = place in sentinels or (
                place not in categorical and _holds_numbers(values)
            )
            if has_numbers:
                numbers = self._numbers(values, place, sentinels.get(place, []))
                yield from threshold_scans(numbers[self.used])
            if place in categorical or not has_numbers:
                self.codes[place] = codes = _codes(values, place)[self.used]
                yield from category_scans(codes)
                yield from _imputed_scans(codes)
                if self.groups_categories:  # as behind an OrdinalEncoder
                    yield from threshold_scans(np.where(codes > 0, codes, np.nan))

    def _numbers(self, values: Any, place: int, sentinels: list[float]) -> Array:
        numbers = as_numbers(values, f"number {place}")
        missing = np.isin(numbers, np.unique(sentinels))
        if not isinstance(values, Factor) and values.dtype.kind in "mM":
            missing |= missing_mask(values)
        if self.nodes.sparse_missing and sparse.issparse(self.table):
            start, stop = self.table.indptr[place : place + 2]
            missing |= ~np.isin(np.arange(len(numbers)), self.table.indices[start:stop])
        return np.where(missing, np.nan, numbers)


def threshold_scans(numbers: Array) -> Iterator[Scan]:
    """Yield all thresholds of a column, with its missing values on either side.

    Both ends are scanned towards 0, so the zeros of sparse data cost nothing.
    """
    missing = np.flatnonzero(np.isnan(numbers))
    for signed in (numbers, -numbers):
        rows = np.flatnonzero(signed < 0)
        rows = rows[np.argsort(signed[rows])]
        yield rows, signed[rows]
        if len(missing):
            keys = np.append(np.zeros(len(missing)), signed[rows])
            yield np.append(missing, rows), keys


def category_scans(codes: Array) -> Iterator[Scan]:
    """Yield each category against all others."""
    order = np.argsort(codes, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
        yield rows, codes[rows]


def _imputed_scans(codes: Array) -> Iterator[Scan]:
    """Yield the commonest category with the missing values, as after imputing."""
    counts = np.bincount(codes)
    if counts[0] and len(counts) > 1:
        rows = np.flatnonzero((codes == 0) | (codes == 1 + counts[1:].argmax()))
        yield rows, np.zeros(len(rows))


def _holds_numbers(values: Array | Factor) -> bool:
    if isinstance(values, Factor):
        return False
    if values.dtype == object:
        return all(isinstance(value, Real) or is_missing(value) for value in values)
    return values.dtype.kind in "fiumM"


def _codes(values: Array | Factor, place: int) -> Array:
    """Number the categories from 1, in their sorted order."""
    factor = as_factor(values, f"Column {place} of X")
    distinct = factor.distinct()
    known = ~missing_mask(distinct)
    codes = np.zeros(len(distinct), dtype=np.intp)
    if known.any():
        codes[known] = 1 + as_factor(distinct[known], "X").positions.astype(np.intp)
    return codes[factor.positions]
