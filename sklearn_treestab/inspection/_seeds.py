"""The instability that comes from ``random_state`` alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sklearn_treestab.model_selection._validation import plan_run, refit
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._estimators import catboost_parts, clone_model
from sklearn_treestab.utils._statistics import MIN_UNITS
from sklearn_treestab.utils._validation import check_count, fixed_seed, require_rows


def seed_stability(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    n_seeds: int = 10,
    measures: str | Sequence[str] | None = None,
    measure_params: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    X_eval: Any = None,
    y_eval: Any = None,
    sample_weight_eval: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> dict[str, Array]:
    """Fit on the same rows with different seeds, and report how alike the models are.

    scikit-learn breaks ties between splits at random. Tied splits often divide the
    training rows identically, and full-grown trees all predict them perfectly, so
    pass ``X_eval`` or a structural measure to see all that the seed changes.

    Parameters
    ----------
    estimator : estimator
        Cloned for each seed. Every ``random_state`` in it is set, nested ones too.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The training rows of every model.
    y : array-like of shape (n_rows,), default=None
        The target.
    n_seeds : int, default=10
        The number of models; at least 3.
    measures : str, list of str or "all", default=None
        Measures of pairs, with the default of :class:`StabilityCV`. A relative
        distance divides by the size of the first seed's tree.
    measure_params : dict, default=None
        Options of the structural measures, such as ``{"max_depth": 3}``.
    params : dict, default=None
        Passed to ``fit``. Without ``X_eval``, a ``sample_weight`` weighs the
        measures too.
    X_eval : {array-like, sparse matrix, dataframe}, default=None
        Fresh rows to compare the models on, in place of ``X``.
    y_eval : array-like, default=None
        The target of ``X_eval``, for the measures that need it.
    sample_weight_eval : array-like, default=None
        The weights of ``X_eval``.
    random_state : int, RandomState or None, default=0
        Draws the seeds.
    n_jobs : int, default=None
        The number of fits to run at once. The results do not depend on it.

    Returns
    -------
    table : dict of columns
        One row per measure, like ``StabilityCV.summary_``: ``measure``, ``mean``,
        the jackknife's ``se``, ``ci_low`` and ``ci_high`` (95%, over seeds), and the
        pairs' ``min`` and ``max``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.inspection import seed_stability
    >>> X, y = load_iris(return_X_y=True)
    >>> measures = ["adjusted_region", "split_similarity"]
    >>> table = seed_stability(
    ...     DecisionTreeClassifier(max_depth=2), X, y, measures=measures
    ... )
    >>> (table["mean"] == 1).tolist()  # the same regions, from different features
    [True, False]
    """
    n_seeds = check_count(n_seeds, "n_seeds", MIN_UNITS)
    run = plan_run(
        estimator,
        X,
        y,
        cv=[(np.arange(require_rows(X)), [])] * n_seeds,
        params=params,
        evaluation_rows=(X_eval, y_eval, sample_weight_eval),
        scoring=False,
        measures=measures,
        measure_params=measure_params,
        pairs_only=True,
    )
    generator = np.random.RandomState(fixed_seed(random_state))
    seeded = [_seeded(estimator, generator) for _ in range(n_seeds)]
    refit(run, learners=seeded, n_jobs=n_jobs)
    return {key: column for key, column in run.summary().items() if key != "to_full"}


def _seeded(estimator: Any, generator: np.random.RandomState) -> Any:
    model = clone_model(estimator)
    keys = [key for key in model.get_params() if key.split("__")[-1] == "random_state"]
    # CatBoost lists only the parameters that were given, and takes one name of two.
    for prefix in catboost_parts(model):
        keys += [] if f"{prefix}random_state" in keys else [f"{prefix}random_seed"]
    return model.set_params(**{key: fixed_seed(generator) for key in sorted(keys)})
