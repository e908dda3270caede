"""The non-zero cells of contingency tables, in time and memory linear in rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sklearn_treestab._data import Array


class Cells(NamedTuple):
    """Cells of several tables that share their first partition, in table order."""

    #: The region of the first partition.
    first: Array
    #: ``table * width + region`` in the second partitions.
    second: Array
    #: Where each table's cells begin.
    starts: Array
    rows: Array
    #: The sum of the rows' weights; ``rows`` if there are none.
    mass: Array


def cells(
    first: Array, height: int, seconds: Array, width: int, weights: Array | None
) -> Cells:
    """Cross codes below ``height`` with each row of codes below ``width``."""
    n_tables, n_rows = seconds.shape
    shift = (height - 1).bit_length()
    table_size = width << shift
    is_small = table_size <= 2 * n_rows
    kind: Any = np.intp if is_small or n_tables * table_size >= 2**31 else np.int32
    keys = seconds.astype(kind)
    table_starts = np.arange(n_tables, dtype=kind) * kind(table_size)
    keys <<= shift
    keys |= first
    if n_tables > 1:
        keys += table_starts[:, np.newaxis]
    mass: Array
    if is_small:
        table = np.bincount(keys.ravel())
        found = np.flatnonzero(table > 0)
        mass = count = table[found]
        if weights is not None:
            mass = np.bincount(keys.ravel(), np.tile(weights, n_tables))[found]
    else:
        if weights is None:
            keys.sort(axis=1)
        else:
            order = keys.argsort(axis=1)
            keys, weights = np.take_along_axis(keys, order, 1), weights[order.ravel()]
        keys = keys.ravel()
        is_edge = np.ones(len(keys) + 1, dtype=bool)
        np.not_equal(keys[1:], keys[:-1], out=is_edge[1:-1])
        edges = np.flatnonzero(is_edge)
        found, count = keys[edges[:-1]].astype(np.intp), edges[1:] - edges[:-1]
        mass = count if weights is None else np.add.reduceat(weights, edges[:-1])
    starts = np.searchsorted(found, table_starts)
    return Cells(found & ((1 << shift) - 1), found >> shift, starts, count, mass)


def majority(codes: Array, labels: Array, weights: Array | None) -> Array:
    """Return each region's commonest label code. The smallest wins a tie."""
    height, width = int(labels.max()) + 1, int(codes.max()) + 1
    table = cells(labels, height, codes[np.newaxis], width, weights)
    starts = np.searchsorted(table.second, np.arange(width))
    # Sums of weights that differ by rounding alone still tie.
    best = np.maximum.reduceat(table.mass, starts) * (1 - 1e-12)
    candidates = np.where(table.mass >= best[table.second], table.first, height)
    return np.minimum.reduceat(candidates, starts)
