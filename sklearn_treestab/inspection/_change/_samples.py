"""An old and a new sample as one, and the ways to shuffle rows between them."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse, stats
from sklearn.utils.multiclass import type_of_target

from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import (
    as_table,
    column,
    is_frame,
    missing_mask,
    take_rows,
)
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._validation import require_length, require_rows

#: A shuffle stops at this many results as extreme as the observed one, since the
#: p-value is then known well enough (Besag and Clifford, 1991).
ENOUGH_EXCEEDANCES = 10
#: Repeated rows must be this unlikely to fall as they do before they count as shared.
_SHARED_ROWS_LEVEL = 1e-3
#: With fewer groups, no shuffle can give a p-value of 5%.
_MIN_GROUPS = 6
#: The samples' mean rows per group may stand in this ratio before one is thinned out.
_EVEN_ENOUGH = 0.8


@dataclass(frozen=True)
class Samples:
    """The rows of both samples."""

    X: Any
    y: Array
    #: The class labels, or None for regression.
    classes: Array | None
    #: Each row's position in ``classes``, or its value less the mean.
    target: Array
    is_new: Array
    #: Each row's group, counted from 0. None where the rows are independent.
    groups: Array | None

    @cached_property
    def _presence(self) -> Array:
        """Whether each group has rows in the old sample, and in the new one."""
        assert self.groups is not None
        present = np.zeros((2, self.groups.max() + 1), dtype=bool)
        present[self.is_new.astype(np.intp), self.groups] = True
        return present

    @cached_property
    def even_rows(self) -> Array:
        """Mark the rows to shuffle: not all, if one sample's groups have clearly more.

        A year of each customer against a quarter is told from any shuffle by the sizes
        alone, and that hides a real change.
        """
        if self.groups is None:
            return np.ones(len(self.y), dtype=bool)
        sizes = np.bincount(self.is_new) / self._presence.sum(axis=1)
        if sizes.min() >= _EVEN_ENOUGH * sizes.max():
            return np.ones(len(self.y), dtype=bool)
        parts = 2 * self.groups + self.is_new
        counts, order = np.bincount(parts), np.argsort(parts, kind="stable")
        rank = np.empty_like(order)  # the rows are in a random order already
        rank[order] = np.arange(len(order)) - (counts.cumsum() - counts)[parts[order]]
        kept_share = (sizes.min() / sizes)[self.is_new.astype(np.intp)]
        return rank < np.maximum(np.rint(counts[parts] * kept_share), 1)

    def take(self, marked: Array) -> Samples:
        """Keep the marked rows."""
        if marked.all():
            return self
        rows = np.flatnonzero(marked)
        groups = self.groups
        if groups is not None:
            groups = np.unique(groups[rows], return_inverse=True)[1]
        columns = self.target[rows], self.is_new[rows], groups
        return Samples(take_rows(self.X, rows), self.y[rows], self.classes, *columns)

    def halves(self, rng: np.random.Generator) -> tuple[Samples, Samples]:
        """Divide the rows or the groups at random, with half of each sample in each."""
        units = np.arange(len(self.y)) if self.groups is None else self.groups
        kinds = self.is_new if self.groups is None else [1, 2] @ self._presence
        order = np.lexsort((rng.random(len(kinds)), kinds))
        is_first = np.isin(units, order[::2])
        return self.take(is_first), self.take(~is_first)

    def swapped_groups(self, rng: np.random.Generator) -> Array:
        """Draw the groups whose rows change sample.

        A group that is in both samples swaps its two parts or keeps them. The others
        are dealt anew, so that each sample keeps its number of them.
        """
        in_old, in_new = self._presence
        swapped, alone = rng.random(len(in_old)) < 0.5, in_old != in_new
        swapped[alone] = rng.permutation(in_new[alone]) != in_new[alone]
        return swapped

    def shuffled(self, rng: np.random.Generator) -> Array:
        """Draw ``is_new`` as it might have been, had nothing changed."""
        if self.groups is None:
            return rng.permutation(self.is_new)
        return self.is_new ^ self.swapped_groups(rng)[self.groups]


def pool_samples(
    old: tuple[Any, Any, Any],
    new: tuple[Any, Any, Any],
    classifies: bool,
    rng: np.random.Generator,
) -> Samples:
    """Check two samples, each as (X, y, groups), and join them in a random order.

    The order hides how the samples were sorted from a learner that depends on it.
    """
    sizes = require_rows(old[0], "X_old"), require_rows(new[0], "X_new")
    order = rng.permutation(sum(sizes))
    y = _stack_ids(old[1], new[1], "y", sizes)[order]
    classes, target = _class_codes(y) if classifies else (None, _centred(y))
    is_new = order >= sizes[0]
    if classes is not None and not set(target[is_new]) & set(target[~is_new]):
        raise ValueError(
            f"y_old and y_new have no label in common: they hold {classes[:6].tolist()}"
            ". Code the target in the same way in both."
        )
    groups = _group_codes(old[2], new[2], sizes)
    samples = Samples(
        take_rows(_stack_rows(old[0], new[0]), order),
        y,
        classes,
        target,
        is_new,
        None if groups is None else groups[order],
    )
    if shared := _shared_rows(samples):
        warnings.warn(
            f"X_old and X_new seem to share {shared:,} rows, which makes a change "
            "harder to find. Pass each row in one sample only. If these are the same "
            "customers or patients at two times, pass groups_old and groups_new.",
            UserWarning,
            stacklevel=3,
        )
    return samples


def _stack_ids(old: Any, new: Any, name: str, sizes: tuple[int, int]) -> Array:
    """Join the labels, values or groups of the two samples."""
    parts = []
    for values, age, size in zip((old, new), ("old", "new"), sizes, strict=True):
        require_length(values, size, f"{name}_{age}", f"X_{age}")
        part = check_ids(values, f"{name}_{age}")
        parts.append(np.array(part.tolist()) if part.dtype == object else part)
    if len({part.dtype.kind in "biuf" for part in parts}) > 1:
        raise ValueError(
            f"One of {name}_old and {name}_new holds numbers, and the other does not. "
            "Code them in the same way."
        )
    return np.concatenate(parts)


def _class_codes(y: Array) -> tuple[Array, Array]:
    if y.dtype.kind == "f" and type_of_target(y) == "continuous":
        raise ValueError(
            "y_old and y_new hold continuous values, but estimator is a classifier. "
            "Pass labels, or a regressor."
        )
    classes, codes = encode(y)
    return classes.astype(y.dtype), codes.astype(np.intp)


def _centred(y: Array) -> Array:
    if y.dtype.kind not in "biuf" or not np.isfinite(y).all():
        raise ValueError(
            "y_old and y_new must hold finite numbers, because estimator is a "
            "regressor. For labels, pass a classifier."
        )
    return y - y.mean(dtype=np.float64)


def _group_codes(old: Any, new: Any, sizes: tuple[int, int]) -> Array | None:
    if old is None and new is None:
        return None
    if old is None or new is None:
        raise ValueError(
            f"groups_{'old' if old is None else 'new'} is missing. Pass the groups of "
            "both samples, or of neither."
        )
    names, codes = encode(_stack_ids(old, new, "groups", sizes))
    if len(names) < _MIN_GROUPS:
        raise ValueError(
            f"groups_old and groups_new hold {len(names)} groups, and shuffling fewer "
            f"than {_MIN_GROUPS} can show no change. Pass the unit whose rows belong "
            "together, such as the customer, and not the period."
        )
    return codes.astype(np.intp)


def _stack_rows(old: Any, new: Any) -> Any:
    """Put the new rows under the old ones, in the container of the old ones."""
    if is_frame(old) or is_frame(new):
        if type(old) is not type(new):
            raise TypeError(
                f"X_old is a {type(old).__module__.split('.')[0]} {type(old).__name__}"
                f" and X_new is not. Pass both samples in the same kind of table."
            )
        return _stack_frames(nw.from_native(old), nw.from_native(new)).to_native()
    old, new = as_table(old), as_table(new)
    if old.shape[1] != new.shape[1]:
        raise ValueError(
            f"X_old has {old.shape[1]} columns and X_new has {new.shape[1]}. "
            "Pass the same columns."
        )
    if sparse.issparse(old) or sparse.issparse(new):
        return sparse.vstack([old, new], format="csr")
    return np.concatenate([old, new])


def _stack_frames(old: Any, new: Any) -> Any:
    if unmatched := set(old.columns) ^ set(new.columns):
        raise ValueError(
            f"The columns {sorted(unmatched, key=str)[:5]} are in only one of X_old "
            "and X_new. Pass the columns that both have."
        )
    new, schemas = new.select(nw.col(old.columns)), (old.schema, new.schema)
    types = {name: [schema[name] for schema in schemas] for name in old.columns}
    categorical = [
        name for name in types if schemas[0][name] in (nw.Categorical, nw.Enum)
    ]
    if not old.implementation.is_pandas_like():  # only pandas finds common types itself
        casts = [
            nw.col(name).cast(
                nw.Float64 if a.is_numeric() or b.is_numeric() else nw.String
            )
            for name, (a, b) in types.items()
            if a != b or a == nw.Categorical
        ]
        if casts:
            old, new = old.with_columns(casts), new.with_columns(casts)
    both = nw.concat([old, new])
    schema = both.schema
    # Samples with different categories leave the column as plain text or numbers.
    lost = [
        name for name in categorical if schema[name] not in (nw.Categorical, nw.Enum)
    ]
    return both.with_columns(nw.col(lost).cast(nw.Categorical)) if lost else both


def _row_codes(X: Any) -> Array:
    """Give equal rows the same number."""
    if sparse.issparse(X):
        # Different rows almost never have the same random projection.
        X = (X @ np.random.default_rng(0).random(X.shape[1]))[:, np.newaxis]
    table = as_table(X)
    codes = np.zeros(table.shape[0], dtype=np.int64)
    for position in range(table.shape[1]):
        values = column(table, position)
        present, own = ~missing_mask(values), np.zeros_like(codes)
        if present.any():
            own[present] = encode(values[present])[1].astype(np.int64) + 1
        codes = encode(codes * (own.max() + 1) + own)[1].astype(np.int64)
        if codes.max() == len(codes) - 1:
            break
    return codes


def _shared_rows(samples: Samples) -> int:
    """Count the rows that are in both samples, or return 0 if chance explains them.

    Coarse data repeats rows by itself, but within the samples as well as across them.
    """
    inputs, outcomes = _row_codes(samples.X), encode(samples.target)[1]
    codes = encode(inputs * (int(outcomes.max()) + 1) + outcomes)[1]
    old, new = (
        np.bincount(codes[rows], minlength=int(codes.max()) + 1)
        for rows in (~samples.is_new, samples.is_new)
    )
    shared = int(np.minimum(old, new).sum())
    if np.array_equal(old, new):
        return shared
    if samples.groups is not None:
        # A customer's inputs can stay the same. The outcome then does not always.
        in_both = np.intersect1d(inputs[samples.is_new], inputs[~samples.is_new])
        if len(in_both) > np.count_nonzero(old * new):
            return 0
    twice, share = old + new == 2, samples.is_new.mean()
    across = np.count_nonzero(twice & (old == 1))
    chance = stats.binom.sf(across - 1, twice.sum(), 2 * share * (1 - share))
    return shared if chance < _SHARED_ROWS_LEVEL else 0
