"""``cross_validate``, with the stability of the fitted models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_treestab.model_selection._plan import check_data, make_plan
from sklearn_treestab.model_selection._run import execute


def cross_validate_stability(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    measures: str | Sequence[str] | None = None,
    measure_params: Mapping[str, Any] | None = None,
    X_eval: Any = None,
    y_eval: Any = None,
    sample_weight_eval: Any = None,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_repeats: int | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Mapping[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
) -> dict[str, Any]:
    """Cross-validate, and measure how alike the models of the splits are.

    It takes the arguments of :func:`sklearn.model_selection.cross_validate`, and
    gives the same scores on the same splits. That includes its default of five
    folds, whose training sets overlap and so flatter stability; see
    :class:`StabilityCV` for a default that does not, and for intervals.

    Parameters
    ----------
    estimator : estimator
        Cloned for each split, and once more for all rows.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows.
    y : array-like of shape (n_rows,), default=None
        The target.
    measures : str, list of str or "all", default=None
        Measures of pairs. The default is as in :class:`StabilityCV`.
    measure_params : dict, default=None
        Options of the structural measures, such as ``{"max_depth": 3}``.
    X_eval : {array-like, sparse matrix, dataframe}, default=None
        Fresh rows to compare the models on, in place of all of ``X``.
    y_eval : array-like, default=None
        The target of ``X_eval``, for the measures that need it.
    sample_weight_eval : array-like, default=None
        The weights of ``X_eval``. Without ``X_eval``, the measures take the
        ``sample_weight`` in ``params``.
    groups : array-like of shape (n_rows,), default=None
        The group of each row, for ``cv``.
    scoring : str, callable, list or dict, default=None
        As in ``cross_validate``.
    cv : int, splitter or iterable of splits, default=None
        As in ``cross_validate``. With a repeated splitter, models are paired only
        within a repetition.
    n_repeats : int, default=None
        Declares that a list of splits holds this many repetitions, in turn.
    n_jobs : int, default=None
        The number of fits to run at once. The results do not depend on it.
    verbose : int, default=0
        Show progress.
    params : dict, default=None
        Passed to ``fit``, or routed if metadata routing is on.
    pre_dispatch : int or str, default="2*n_jobs"
        As in ``cross_validate``.
    return_train_score, return_estimator, return_indices : bool, default=False
        As in ``cross_validate``.
    error_score : float or "raise", default=numpy.nan
        The score of a split whose fit fails. Its stability is NaN, with a warning.

    Returns
    -------
    results : dict
        The keys of ``cross_validate``, and for each measure ``stability_<measure>``
        (a split's mean against the other splits' models) and ``to_full_<measure>``
        (against the model of all rows). Both keep the measure's own sign.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import cross_validate_stability
    >>> tree = DecisionTreeClassifier(max_depth=1, random_state=0)
    >>> results = cross_validate_stability(tree, *load_iris(return_X_y=True))
    >>> results["stability_adjusted_region"]
    array([1., 1., 1., 1., 1.])
    """
    params = dict(params or {})
    plan = make_plan(
        estimator,
        check_data(estimator, X, y, params, X_eval, y_eval, sample_weight_eval),
        cv=cv,
        n_repeats=n_repeats,
        groups=groups,
        params=params,
        scoring=scoring,
        measures=measures,
        measure_params=measure_params,
        error_score=error_score,
        return_train_score=return_train_score,
        pairs_only=True,
    )
    run = execute(plan, n_jobs=n_jobs, verbose=verbose, pre_dispatch=pre_dispatch)
    results = run.results()
    if return_estimator:
        results["estimator"] = [fit.model for fit in run.fits]
    if return_indices:
        results["indices"] = {
            part: tuple(split[side].astype(np.intp) for split in plan.design.splits)
            for side, part in enumerate(("train", "test"))
        }
    return results
