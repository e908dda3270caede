"""A stock grid search, set up to pick a stable model."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from sklearn.base import clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.utils.metadata_routing import get_routing_for_object

from sklearn_treestab.metrics._registry import (
    check_applies,
    default_measure,
    get_measure,
)
from sklearn_treestab.model_selection._refit import require_refittable
from sklearn_treestab.model_selection._replicated import ReplicatedEstimator
from sklearn_treestab.model_selection._scorer import (
    check_one_scoring,
    make_stability_scorer,
)
from sklearn_treestab.model_selection._selection import MostStableWithin
from sklearn_treestab.model_selection._split import Folds
from sklearn_treestab.tree._read._model import traits_of
from sklearn_treestab.utils._estimators import clonable, routing_enabled, score_name
from sklearn_treestab.utils._validation import check_count, fixed_seed


def make_stability_search(
    estimator: Any,
    param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    *,
    scoring: Any = None,
    measure: str | None = None,
    measure_params: Mapping[str, Any] | None = None,
    n_se: float = 1.0,
    tolerance: float | None = None,
    n_replicas: int = 8,
    cv: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> GridSearchCV:
    """Make a grid search that picks the most stable of the candidates that score well.

    It joins :class:`ReplicatedEstimator`, :func:`make_stability_scorer` and
    :class:`MostStableWithin` in an unmodified ``GridSearchCV``.

    Parameters
    ----------
    estimator : estimator
        A tree, an ensemble or any other predictor, or a pipeline that ends in one.
        As in any search, only its parameters count. Give what a booster takes in its
        ``fit``, such as ``categorical_feature``, to the search's ``fit``.
    param_grid : dict or list of dicts
        The values to try, under the estimator's own parameter names.
    scoring : str or callable, default=None
        The performance score. None means the estimator's own ``score``.
    measure : str, default=None
        A name from :func:`get_measure_names`. None means the first of the defaults of
        :func:`make_stability_scorer` that applies to every candidate.
    measure_params : dict, default=None
        Options of a structural measure, such as ``{"max_depth": 3}``.
    n_se : float, default=1.0
        How many standard errors below the best performance the pick may lie.
    tolerance : float, default=None
        An absolute allowance, in place of ``n_se``.
    n_replicas : int, default=8
        The number of bootstrap fits that are compared, for each candidate and fold.
    cv : int, splitter or iterable of splits, default=None
        As in ``GridSearchCV``. With groups, enable metadata routing, so that the
        replicas, and a number of folds, keep them whole.
    random_state : int, RandomState or None, default=0
        Seeds the bootstraps, which are the same for every candidate.
    n_jobs : int, default=None
        The number of candidates and folds to fit at once.
    verbose : int, default=0
        As in ``GridSearchCV``.

    Returns
    -------
    search : GridSearchCV
        Not yet fitted. After ``fit``, the picked model is
        ``search.best_estimator_.estimator_``, and
        ``search.refit.summary(search.cv_results_)`` explains the pick. In the search's
        own tables, the names of parameters begin with ``estimator__``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import make_stability_search
    >>> tree = DecisionTreeClassifier(random_state=0)
    >>> search = make_stability_search(tree, {"max_depth": [1, 2]})
    >>> search.fit(*load_iris(return_X_y=True)).best_estimator_.estimator_
    DecisionTreeClassifier(max_depth=2, random_state=0)
    """
    require_refittable(estimator, fitted=False)
    if isinstance(estimator, ReplicatedEstimator):
        raise TypeError(
            "estimator is a ReplicatedEstimator, and the search adds its own. Pass the "
            "estimator inside it."
        )
    check_one_scoring(scoring)
    estimator = clonable(estimator)
    grid = ParameterGrid(param_grid)
    candidates = [
        traits_of(
            clone(estimator).set_params(**clone(params, safe=False)),
            fitted=False,
            name="estimator",
        )
        for params in grid
    ]
    if measure is None:
        measure = default_measure(candidates).name
    for traits in candidates:
        check_applies([get_measure(measure)], traits, has_y=True)
    stability = make_stability_scorer(measure, measure_params=measure_params)
    if routing_enabled():
        stability.set_score_request(sample_weight=True)
        # The replicas take groups, so nothing would say that plain folds ignore them.
        if cv is None or isinstance(cv, Integral):
            n_folds = check_count(5 if cv is None else cv, "cv", 2)
            cv = Folds(n_folds, classifier=is_classifier(estimator))
    elif get_routing_for_object(cv).consumes("split", ["groups"]):
        warnings.warn(
            "cv splits by groups, but only metadata routing hands the groups to the "
            "replicas. Without it, models that learn the groups by heart look stable. "
            "First call sklearn.set_config(enable_metadata_routing=True).",
            UserWarning,
            stacklevel=2,
        )
    nested = [
        {f"estimator__{key}": values for key, values in one.items()}
        for one in grid.param_grid
    ]
    name = score_name(estimator, scoring)
    return GridSearchCV(
        ReplicatedEstimator(
            estimator,
            n_replicas=check_count(n_replicas, "n_replicas", 2),
            random_state=fixed_seed(random_state),
        ),
        nested[0] if isinstance(param_grid, Mapping) else nested,
        scoring={name: scoring, "stability": stability},
        refit=MostStableWithin(name, n_se=n_se, tolerance=tolerance, measure=measure),
        cv=cv,
        n_jobs=n_jobs,
        verbose=verbose,
    )
