"""What each refit loses on its held-out rows when a feature is shuffled.

scikit-learn's ``permutation_importance`` gives one score per shuffle. This keeps the
loss of each row, which yields a standard error over the rows, and predicts
many shuffled copies at once, which spares a forest's overhead per call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse, stats
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.inspection._resamples import NotInspectableError, Resamples
from sklearn_treestab.model_selection._scorer import accepts_weights
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import as_table, is_frame, take_rows
from sklearn_treestab.utils._labels import align, check_ids, encode
from sklearn_treestab.utils._statistics import MIN_UNITS

#: A refit is tried on about this many rows. Fewer are shuffled several times, or the
#: luck of one shuffle would pass for a difference between refits.
MAX_ROWS, _MAX_SHUFFLES = 5000, 5
#: Rows, or groups of them, are pooled into at most this many independent blocks.
_MAX_BLOCKS = 1024
#: The most rows, and the most cells, that one call of ``predict`` gets.
_BATCH_ROWS, _BATCH_CELLS = 2**15, 2**22


@dataclass(frozen=True)
class _HeldOut:
    """The rows that refits are tried on. It has one entry per row in each field."""

    X: Any
    y: Any
    weights: Array | None
    blocks: Array


def permutation_importances(
    resamples: Resamples,
    columns: Sequence[Array],
    scorer: Any,
    max_rows: int | None,
    seed: int,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """Shuffle each set of columns. Return (n_refits, n_sets) drops, and p-values."""
    held_out, choices = _held_out_rows(resamples)
    is_classifier = resamples.traits.task == "classification"
    tasks = (
        delayed(_of_refit)(
            view.model,
            held_out,
            rows,
            columns,
            scorer,
            max_rows,
            (seed, index),
            is_classifier,
        )
        for index, (view, rows) in enumerate(zip(resamples.views, choices, strict=True))
    )
    drops, rises, masses = [], 0, 0
    for drop, rise, mass in Parallel(n_jobs=n_jobs)(tasks):
        drops.append(drop)
        rises, masses = rises + rise, masses + mass
    table = np.array(drops)
    if scorer is None:
        table /= _variance(held_out, is_classifier) or 1.0
    if not np.isfinite(table).all():
        raise ValueError(
            "A score on held-out rows is not finite, so there is no importance. Use "
            "another scoring, larger test sets, or a higher max_rows."
        )
    return table, _p_values(np.array(rises), np.array(masses))


def _held_out_rows(resamples: Resamples) -> tuple[_HeldOut, list[Array]]:
    """Return the labelled rows, and for each refit those that it has not seen."""
    data = resamples.data
    if data.y is None:
        raise NotInspectableError(
            "Permutation importance needs a target, and evaluation was fitted without "
            "y. Pass y, or use method='model'."
        )
    if data.fresh and data.y_eval is not None:
        X, y, weights, groups = data.X_eval, data.y_eval, data.weights_eval, None
        choices = [np.arange(len(y))] * len(resamples.alive)
    else:
        X, y, weights, groups = data.X, data.y, data.weights, data.groups
        tested = (data.splits[split][1] for split in resamples.alive)
        choices = [
            rows[~data.trained_on(split)[rows]]
            for split, rows in zip(resamples.alive, tested, strict=True)
        ]
    if weights is not None:
        weights = weights / weights.max()
        choices = [rows[weights[rows] > 0] for rows in choices]
    if min(map(len, choices)) < 2:
        raise NotInspectableError(
            "Permutation importance needs two or more held-out rows for each refit, "
            "and a split of evaluation has fewer. Use cv=None, or pass X_eval and "
            "y_eval."
        )
    counted = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    units = np.zeros(len(y), np.intp)
    units[counted] = encode(counted if groups is None else np.ravel(groups)[counted])[1]
    table = as_table(X)
    table = table.tocsr() if sparse.issparse(table) else table
    blocks = units % _MAX_BLOCKS
    return _HeldOut(table, check_ids(y, "y"), weights, blocks), choices


def _of_refit(
    model: Any,
    held_out: _HeldOut,
    rows: Array,
    columns: Sequence[Array],
    scorer: Any,
    max_rows: int | None,
    seed: tuple[int, int],
    is_classifier: bool,
) -> tuple[Array, Array, Array]:
    """Return each set's drop, its rise in loss by block, and the blocks' weights."""
    generator = np.random.RandomState(seed)
    rows = generator.permutation(rows)[:max_rows]
    wanted = min(max_rows or MAX_ROWS, MAX_ROWS) // len(rows)
    steps = range(max(1, min(wanted, _MAX_SHUFFLES, len(rows) - 1)))
    # The rows are in random order, so each takes the values of those just before it.
    givers = np.concatenate([np.roll(rows, k + 1) for k in steps])
    rows = np.tile(rows, len(steps))
    weights = np.ones(len(rows)) if held_out.weights is None else held_out.weights[rows]
    if np.ptp(weights):  # a row gives its values as often as its weight says
        givers = generator.permutation(rows[_by_weight(weights)])
    own, donors = take_rows(held_out.X, rows), take_rows(held_out.X, givers)
    y = held_out.y[rows]

    def by_block(values: Array) -> Array:
        return np.bincount(held_out.blocks[rows], values * weights, _MAX_BLOCKS)

    def score(X: Any) -> float:
        if not np.ptp(weights):
            return scorer(model, X, y)
        if accepts_weights(scorer):
            return scorer(model, X, y, sample_weight=weights)
        drawn = _by_weight(weights)
        return scorer(model, take_rows(X, drawn), y[drawn])

    before = _losses(model, own, y, is_classifier)[0]
    rises, scores = [], []
    for copies in _shuffled_copies(own, donors, columns):
        after = _losses(model, _stack(copies), y, is_classifier)
        rises += [by_block(losses - before) for losses in after]
        if scorer is not None:
            scores += [score(copy) for copy in copies]
    drops = np.sum(rises, axis=1) / weights.sum()
    if scorer is not None:
        drops = score(own) - np.array(scores)
    return drops, np.array(rises), by_block(np.ones(len(rows)))


def _by_weight(weights: Array) -> Array:
    """Draw as many positions as there are weights, each as often as its share says."""
    steps = (np.arange(len(weights)) + 0.5) / len(weights)
    return np.searchsorted(np.cumsum(weights) / weights.sum(), steps)


def _shuffled_copies(
    own: Any, donors: Any, columns: Sequence[Array]
) -> Iterator[list[Any]]:
    """Yield, a batch at a time, copies of ``own`` with some columns from ``donors``."""
    count, width = own.shape
    step = max(1, min(_BATCH_ROWS, _BATCH_CELLS // width) // count)
    for start in range(0, len(columns), step):
        yield [_mixed(own, donors, chosen) for chosen in columns[start : start + step]]


def _mixed(own: Any, donors: Any, chosen: Array) -> Any:
    if is_frame(own):
        theirs = nw.from_native(donors, eager_only=True)
        taken = [theirs[:, position] for position in chosen.tolist()]
        return nw.from_native(own, eager_only=True).with_columns(taken).to_native()
    if sparse.issparse(own):
        order = np.arange(own.shape[1])
        order[chosen] = own.shape[1] + np.arange(len(chosen))
        return sparse.hstack([own, donors[:, chosen]], format="csr")[:, order]
    copy = own.copy()
    copy[:, chosen] = donors[:, chosen]
    return copy


def _stack(copies: list[Any]) -> Any:
    if is_frame(copies[0]):
        frames = [nw.from_native(copy, eager_only=True) for copy in copies]
        return nw.concat(frames).to_native()
    if sparse.issparse(copies[0]):
        return sparse.vstack(copies, format="csr")
    return np.concatenate(copies)


def _losses(model: Any, X: Any, y: Array, is_classifier: bool) -> Array:
    """Return the squared errors of stacked copies of the rows: (n_copies, n_rows).

    For a classifier they are those of its probabilities, Brier's score.
    """
    if not is_classifier:
        predictions = np.reshape(model.predict(X), (-1, len(y)))
        return (predictions - y.astype(np.float64)) ** 2
    if not hasattr(model, "predict_proba"):
        return 2.0 * (np.reshape(model.predict(X), (-1, len(y))) != y)
    labels, codes = encode(y)
    known, true = align([np.asarray(model.classes_), labels])[1]
    probabilities = np.reshape(model.predict_proba(X), (-1, len(y), len(known)))
    # A class that the refit never saw adds the same loss before and after a shuffle.
    is_true = true[codes][:, np.newaxis] == known
    return ((probabilities.astype(np.float64) - is_true) ** 2).sum(axis=2)


def _variance(held_out: _HeldOut, is_classifier: bool) -> float:
    """Return the loss of a model that predicts the same for every row."""
    y, weights = held_out.y, held_out.weights
    if weights is not None:
        y, weights = y[weights > 0], weights[weights > 0]
    if is_classifier:
        masses = np.bincount(encode(y)[1], weights)
        return float(1 - ((masses / masses.sum()) ** 2).sum())
    values = y.astype(np.float64)
    centred = values - np.average(values, weights=weights)
    return float(np.average(centred**2, weights=weights))


def _p_values(rises: Array, masses: Array) -> Array:
    """Test, for each set of columns, that shuffling it does not raise the loss.

    The refits share their rows, so they are no independent evidence: the blocks of
    rows are. A chance pattern between two rows counts once when the first is held out
    and again when the second is, which doubles the variance that the blocks show.
    """
    rises, masses = rises[:, masses > 0], masses[masses > 0]
    count = len(masses)
    if count < MIN_UNITS:
        return np.ones(len(rises))
    totals = rises.sum(axis=1)
    residuals = rises - np.outer(totals, masses / masses.sum())
    errors = np.sqrt(2 * count / (count - 1) * (residuals**2).sum(axis=1))
    ratios = np.divide(totals, errors, out=np.zeros(len(totals)), where=errors > 0)
    return np.where(totals > 0, stats.t.sf(ratios, count - 1), 1.0)
