"""Synthetic rows that could be real.

Each takes every value from a real row, its *base*, or from one near neighbour of it.
So a synthetic row is a list of *donors*: for each column, the real row that gives it.
"""

from __future__ import annotations

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from sklearn_treestab.utils import Array

N_NEIGHBOURS = 10
#: Neighbours are sought among this many rows, which keeps the search linear.
_POOL = 2000
#: Numbers with no more distinct values than this may be codes or flags.
_FEW_VALUES = 10
#: Only a column's commonest categories count in distances and in checks of pairs.
MOST_CATEGORIES = 100
#: A correlation matrix's eigenvalue below this is an exact linear relation.
_SINGULAR = 1e-9
#: Neighbours are found on a grid of this many steps to a standard deviation.
_GRID = 4096


def draw_donors(
    values: Array,
    categorical: Array,
    weights: Array,
    count: int,
    generator: np.random.Generator,
) -> Array:
    """Return the donors of ``count`` rows, given real ones with NaN where missing."""
    total, width = values.shape
    # Evenly spaced draws give each row its due, which independent ones would not.
    marks = (np.arange(count) + generator.random()) / count * weights.sum()
    bases = np.minimum(np.searchsorted(np.cumsum(weights), marks), total - 1)
    pool = generator.permutation(total)[:_POOL]
    distinct, places = np.unique(bases, return_inverse=True)
    points = _points(values[np.append(pool, distinct)], categorical)
    search = NearestNeighbors(n_neighbors=min(N_NEIGHBOURS + 1, len(pool)))
    search.set_params(algorithm="brute").fit(points[: len(pool)])
    near = pool[search.kneighbors(points[len(pool) :], return_distance=False)]
    partners = near[places, generator.integers(near.shape[1], size=count)]
    swapped = generator.random((count, width)) < 0.5
    swapped = swapped[:, _linked_columns(values, categorical)]
    donors = np.where(swapped, partners[:, np.newaxis], bases[:, np.newaxis])
    unreal = _has_new_pair(values, categorical, donors)
    unreal |= _breaks_an_order(values[:, ~categorical], donors[:, ~categorical])
    donors[unreal] = bases[unreal, np.newaxis]
    return donors


def assemble(table: Any, donors: Array) -> Any:
    """Build the rows in the user's own container, with the types of its columns."""
    if isinstance(table, np.ndarray):
        return np.take_along_axis(table, donors, axis=0)
    frame = nw.from_native(table, eager_only=True)
    parts = [
        nw.maybe_reset_index(frame[:, [place]][rows, :])
        for place, rows in enumerate(np.ascontiguousarray(donors.T))
    ]
    return nw.concat(parts, how="horizontal").to_native()


def _standardized(values: Array) -> Array:
    """Scale columns to unit variance, with missing values at the mean."""
    known = ~np.isnan(values)
    values = np.where(known, values, 0)
    values = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    means = values.sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    centred = np.where(known, values - means, 0)
    spread = centred.std(axis=0)
    return centred / np.where(spread > 0, spread, 1)


def _points(values: Array, categorical: Array) -> Array:
    """Place rows so that another category is as far as a typical other number."""
    missing = np.isnan(values)
    parts = [_standardized(values[:, ~categorical]), missing[:, missing.any(axis=0)]]
    for codes in values[:, categorical].T:
        parts.append(codes[:, np.newaxis] == np.unique(codes[codes < MOST_CATEGORIES]))
    # On a grid, distances are exact, so no unit's rounding errors decide their ties.
    return np.round(np.column_stack([*parts, np.zeros(len(values))]) * _GRID)


def _linked_columns(values: Array, categorical: Array) -> Array:
    """Give one label to linearly related columns, such as one-hot ones or totals."""
    labels = np.arange(values.shape[1])
    numeric = np.flatnonzero(~categorical & ~np.isnan(values).all(axis=0))
    rows = values[:, numeric]
    complete = ~np.isnan(rows).any(axis=1)
    if complete.sum() <= len(numeric):  # too few rows: look among complete columns
        numeric = numeric[~np.isnan(rows).any(axis=0)]
        rows, complete = values[:, numeric], np.ones(len(values), dtype=bool)
    if not 1 < len(numeric) < complete.sum():
        return labels
    rows = _standardized(rows[complete])
    sizes, axes = np.linalg.eigh(rows.T @ rows / len(rows))
    relations = axes[:, sizes < _SINGULAR]
    linked = np.abs(relations @ relations.T) > np.sqrt(_SINGULAR)
    parts = connected_components(linked, directed=False)[1]
    labels[numeric] = numeric[np.unique(parts, return_index=True)[1]][parts]
    return labels


def _has_new_pair(values: Array, categorical: Array, donors: Array) -> Array:
    """Mark rows with two categories, flags or missing values that no real row joins."""
    columns, states, start = [], [], 0
    for place, column in enumerate(values.T):
        if categorical[place]:
            column = np.minimum(column, MOST_CATEGORIES)
        elif len(np.unique(column[~np.isnan(column)])) > _FEW_VALUES:
            column = np.isnan(column)
        kinds, codes = np.unique(column, return_inverse=True)
        if len(kinds) > 1:
            columns.append(place)
            states.append(start + codes)
            start += len(kinds)
    if len(columns) < 2:
        return np.zeros(len(donors), dtype=bool)

    def indicators(codes: Array) -> Any:
        ends = np.arange(0, codes.size + 1, len(columns))
        ones = np.ones(codes.size, dtype=np.float32)
        return sparse.csr_matrix((ones, codes.ravel(), ends), shape=(len(codes), start))

    codes = np.column_stack(states)
    real = indicators(codes)
    never = ((real.T @ real).toarray() == 0).astype(np.float32)
    made = np.take_along_axis(codes, donors[:, columns], axis=0)
    return np.take_along_axis(indicators(made) @ never, made, axis=1).max(axis=1) > 0


def _breaks_an_order(values: Array, donors: Array) -> Array:
    """Mark rows where a column exceeds another that it exceeds in no real row."""
    broken = np.zeros(len(donors), dtype=bool)
    made = np.take_along_axis(values, donors, axis=0)
    highest, lowest = np.fmax.reduce(values), np.fmin.reduce(values)
    for place in range(values.shape[1]):
        above = np.flatnonzero(highest[place] > lowest)
        for rows in np.split(values, [10, 100, 1000]):  # most pairs go in a few rows
            above = above[~(rows[:, [place]] > rows[:, above]).any(axis=0)]
        broken |= (made[:, [place]] > made[:, above]).any(axis=1)
    return broken
