"""The instability that comes from ``random_state`` alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.metrics._outputs import ModelSet
from sklearn_treestab.metrics._registry import check_options
from sklearn_treestab.model_selection._validation import (
    Job,
    check_data,
    choose_measures,
    fit_split,
)
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import MIN_UNITS, mean_of_pairs
from sklearn_treestab.utils._text import objects
from sklearn_treestab.utils._validation import check_count, fixed_seed

_COLUMNS = ("mean", "se", "ci_low", "ci_high", "min", "max")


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
    if params is not None and not isinstance(params, Mapping):
        raise TypeError("params must be a dict, such as {'sample_weight': weights}.")
    params = dict(params or {})
    data = check_data(estimator, X, y, params, X_eval, y_eval, sample_weight_eval)
    chosen = choose_measures(
        measures,
        estimator,
        multi_output=y is not None and np.shape(data.y)[1:] not in ((), (1,)),
        has_y=data.y_eval is not None,
        design=None,
        pairs_only=True,
    )
    options = check_options(measure_params, chosen)
    job = Job(
        estimator,
        scorer=None,
        measures=chosen,
        error_score="raise",
        return_train_score=False,
        trees_optional=isinstance(measures, str) and measures == "all",
    )
    generator = np.random.RandomState(fixed_seed(random_state))
    jobs = [
        replace(job, estimator=_seeded(estimator, generator)) for _ in range(n_seeds)
    ]
    fits = Parallel(n_jobs=n_jobs)(
        delayed(fit_split)(one, data.X, data.y, X_eval, None, params, {})
        for one in jobs
    )
    outputs = [fit.output for fit in fits]
    if any(output.tree is None for output in outputs):
        chosen = [measure for measure in chosen if "trees" not in measure.needs]
    model_set = ModelSet(
        outputs,
        y=data.y_eval,
        sample_weight=data.weights_eval,
        range_X=data.X,
        range_y=data.y,
        range_weights=data.weights,
        reference=outputs[0].tree,
        options=options,
        n_jobs=n_jobs,
    )
    pairs, rows = np.column_stack(np.triu_indices(n_seeds, 1)), []
    for measure in chosen:
        values = measure.compute(model_set, pairs)
        mean = mean_of_pairs(values, pairs)
        rows.append([mean.mean, mean.se, *mean.interval(), values.min(), values.max()])
    names = objects([measure.name for measure in chosen])
    return {"measure": names, **dict(zip(_COLUMNS, np.array(rows).T, strict=True))}


def _seeded(estimator: Any, generator: np.random.RandomState) -> Any:
    model = clone(estimator)
    keys = [key for key in model.get_params() if key.split("__")[-1] == "random_state"]
    return model.set_params(**{key: fixed_seed(generator) for key in sorted(keys)})
