"""Stability against the size of the training sets."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import GroupShuffleSplit, ShuffleSplit

from sklearn_treestab.model_selection._compare import (
    common_measure,
    mean_and_score,
    plan_all,
)
from sklearn_treestab.utils._text import as_columns
from sklearn_treestab.utils._validation import check_count, fixed_seed


def stability_curve(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    train_sizes: Sequence[float] = (0.5, 0.6, 0.7, 0.8, 0.9),
    measure: str | None = None,
    measure_params: Mapping[str, Any] | None = None,
    n_splits: int = 30,
    scoring: Any = None,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    X_eval: Any = None,
    y_eval: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> dict[str, Any]:
    """Measure stability on random training sets of several sizes.

    Larger training sets also share more rows, and that alone raises stability. Read
    the ``overlap`` column beside the curve. Parameters that count rows, such as an
    integer ``min_samples_leaf``, are scaled to each size.

    Parameters
    ----------
    estimator : estimator or dict
        One learner, or a dict from names to learners. All get the same resamples.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows.
    y : array-like of shape (n_rows,), default=None
        The target.
    train_sizes : sequence of float or of int, default=(0.5, 0.6, 0.7, 0.8, 0.9)
        Shares between 0 and 1, or counts, of the rows or of the groups.
    measure : str, default=None
        A name from :func:`get_measure_names`. It keeps its own sign. None means
        ``adjusted_region`` for trees, and else ``adjusted_agreement`` or ``agreement``.
    measure_params : dict, default=None
        As in :class:`StabilityCV`.
    n_splits : int, default=30
        The number of models at each size.
    scoring : str or callable, default=None
        The score on the rows left out. None means the estimator's own ``score``.
    groups : array-like of shape (n_rows,), default=None
        Draw whole groups.
    params : dict, default=None
        Passed to each learner's ``fit``.
    X_eval, y_eval : array-like, default=None
        Fresh rows to compare the models on, and their target.
    random_state : int, RandomState or None, default=0
        Seeds the resamples.
    n_jobs : int, default=None
        The number of fits to run at once.
    verbose : int, default=0
        Show progress.

    Returns
    -------
    table : dict of columns
        One row per size and learner: ``learner``, ``measure``, ``train_size``,
        ``overlap``, ``mean``, ``se``, ``ci_low``, ``ci_high`` and ``score``. The
        interval is about models of that size, and covers resampling error alone.

    References
    ----------
    Wang, Li, Yu and Liu (2018), Figure 5.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.model_selection import stability_curve
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> X, y = load_wine(return_X_y=True)
    >>> table = stability_curve(tree, X, y, train_sizes=[0.3, 0.9])
    >>> table["overlap"].round(1)
    array([0.3, 0.9])
    """
    named = (
        estimator
        if isinstance(estimator, Mapping)
        else {type(estimator).__name__: estimator}
    )
    if not named:
        raise ValueError("estimator is an empty dict. Pass at least one learner.")
    measure = common_measure(measure, named, disjoint=False)
    sizes = np.asarray(train_sizes)
    is_valid = sizes.ndim == 1 and len(sizes) and sizes.dtype.kind in "iuf"
    if (
        not is_valid
        or sizes.min() <= 0
        or (sizes.dtype.kind == "f" and sizes.max() >= 1)
    ):
        raise ValueError(
            "train_sizes must list shares between 0 and 1, or counts of rows, and each "
            f"must leave some rows out; got {train_sizes!r}."
        )
    splitter = ShuffleSplit if groups is None else GroupShuffleSplit
    n_splits, seed = check_count(n_splits, "n_splits", 3), fixed_seed(random_state)
    plans = [
        plan_all(
            named,
            X,
            y,
            measure=measure,
            groups=groups,
            params=params,
            X_eval=X_eval,
            y_eval=y_eval,
            cv=splitter(n_splits, train_size=size, random_state=seed),
            scale=True,
            scoring=scoring,
            measure_params=measure_params,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        for size in sizes.tolist()
    ]
    rows = []
    for size in sizes.tolist():
        # Taking each plan off the list frees its models before the next size.
        for name, evaluation in plans.pop(0).items():
            evaluation._carry_out()
            row = {"learner": name, "measure": measure, "train_size": size}
            rows.append(
                row | {"overlap": evaluation.overlap_} | mean_and_score(evaluation)
            )
    return as_columns(rows)
