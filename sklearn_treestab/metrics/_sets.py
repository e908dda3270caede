"""Any measure of a whole set of fitted models."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sklearn_treestab._data import Array, require_rows
from sklearn_treestab.metrics._measures import MEASURES, get_measure
from sklearn_treestab.metrics._options import changed_options
from sklearn_treestab.metrics._pairwise import sample_models


def set_stability(
    models: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    measure: str,
    train_indices: Iterable[ArrayLike] | None = None,
    sample_weight: ArrayLike | None = None,
    max_depth: int | None = None,
    ignore_empty: bool = False,
    n_jobs: int | None = None,
) -> float:
    """Measure how much a whole set of fitted models varies.

    Parameters
    ----------
    models : list of estimators, or one ensemble
        Two or more fitted models or :class:`Tree` objects. One fitted forest,
        bagging or boosting model stands for the list of its members.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows to compare the models on.
    y : array-like of shape (n_rows,), default=None
        The true labels, for ``"generalization_bound"``.
    measure : str
        One of ``"prediction_stability"``, ``"generalization_bound"``,
        ``"feature_stability"``, ``"size_variation"`` and ``"depth_variation"``.
    train_indices : list of array-like, default=None
        For each model, the positions of the rows of ``X`` that it was fitted on,
        such as a forest's ``estimators_samples_``. ``"generalization_bound"``
        requires it, since training rows would flatter the bound. If all rows are
        fresh, pass an empty list for each model.
    sample_weight : array-like of shape (n_rows,), default=None
        Sums of weights replace counts of rows.
    max_depth : int, default=None
        For the measures of trees: nodes at this depth become leaves.
    ignore_empty : bool, default=False
        For sizes and depths: whether to drop leaves without training rows first.
    n_jobs : int, default=None
        The number of threads.

    Returns
    -------
    value : float
        The measure. ``"generalization_bound"`` is infinite where the mean margin
        of the vote is not positive.

    See Also
    --------
    pairwise_stability : The measures of pairs.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.metrics import set_stability
    >>> X = [[0], [1], [2], [3]]
    >>> targets = [0, 0, 1, 1], [0, 1, 1, 1]
    >>> models = [DecisionTreeClassifier().fit(X, y) for y in targets]
    >>> set_stability(models, X, measure="prediction_stability")
    0.875
    """
    chosen = get_measure(measure)
    if not chosen.of_set:
        names = ", ".join(name for name, row in MEASURES.items() if row.of_set)
        raise ValueError(
            f"The measure {measure!r} compares two models at a time. Use "
            f"pairwise_stability, or choose from: {names}."
        )
    if train_indices is None and "held_out" in chosen.needs:
        raise ValueError(
            f"The measure {measure!r} needs train_indices: for each model, the rows of "
            "X that it was fitted on. For a forest fitted on X, pass its "
            "estimators_samples_; if X is fresh, an empty list for each model."
        )
    if train_indices is not None and "held_out" not in chosen.needs:
        raise ValueError(f"{measure!r} does not use train_indices. Leave it out.")
    held_out = None if train_indices is None else _held_out(train_indices, X)
    options = changed_options(max_depth=max_depth, ignore_empty=ignore_empty)
    sample = sample_models(models, X, y, chosen, sample_weight, options, n_jobs)
    count = len(sample.readings)
    if held_out is not None:
        if len(held_out) != count:
            raise ValueError(
                f"train_indices has {len(held_out)} entries for {count} models. "
                "Pass one array of row positions for each model."
            )
        if count > 1 and sample.counted(np.sum(held_out, axis=0)).max() < 2:
            raise ValueError(
                f"The measure {measure!r} needs a vote, but by train_indices no row is "
                "held out from two models. Use bootstraps, repetitions or fresh rows."
            )
        sample.held_out = held_out
    return chosen.compute(sample, np.arange(count))


def _held_out(train_indices: Any, X: Any) -> list[Array]:
    """Mark, for each model, the rows that it was not fitted on."""
    count = require_rows(X)
    if isinstance(train_indices, str) or not hasattr(train_indices, "__iter__"):
        raise TypeError("train_indices must be a list with one array for each model.")
    masks = []
    for model, given in enumerate(train_indices):
        rows = np.asarray(given)
        if rows.ndim != 1 or (
            len(rows)
            and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= count)
        ):
            raise ValueError(
                f"train_indices[{model}] must list positions of rows of X, from 0 to "
                f"{count - 1}. Turn a boolean mask into those with numpy.flatnonzero."
            )
        masks.append(np.ones(count, dtype=bool))
        masks[-1][rows.astype(np.intp)] = False
    return masks
