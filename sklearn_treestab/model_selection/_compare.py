"""Compare learners by their stability on the same resamples."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import combinations
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sklearn_treestab._params import check_choice
from sklearn_treestab.metrics._measures import Measure, get_measure
from sklearn_treestab.model_selection._comparison import StabilityComparison
from sklearn_treestab.model_selection._jackknife import MIN_UNITS
from sklearn_treestab.model_selection._shared_splits import (
    as_columns,
    headline,
    plan_all,
    run_all,
)
from sklearn_treestab.model_selection._significance import (
    DECIMALS,
    friedman_p_value,
    holm,
    jackknife_p_value,
)
from sklearn_treestab.model_selection._stability_cv import StabilityCV


def compare_stability(
    estimators: Mapping[Any, Any],
    X: Any,
    y: Any = None,
    *,
    measure: str = "adjusted_region",
    measure_params: Mapping[str, Any] | None = None,
    test: str = "jackknife",
    alpha: float = 0.05,
    cv: Any = None,
    n_repeats: int | None = None,
    scoring: Any = None,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    X_eval: Any = None,
    y_eval: Any = None,
    random_state: Any = 0,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> StabilityComparison:
    """Find out which of several learners is the most stable on a data set.

    Parameters
    ----------
    estimators : dict
        From a name to each of two or more learners. All get the same resamples.
    X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
        The rows.
    y : array-like of shape (n_rows,), default=None
        The target.
    measure : str, default="adjusted_region"
        A name from :func:`get_measure_names`.
    measure_params : dict, default=None
        As in :class:`StabilityCV`.
    test : {"jackknife", "friedman"}, default="jackknife"
        The jackknife leaves out one tree, or one repetition, at a time. Friedman's
        test on all pairs is Wang's. It is overconfident, since pairs share trees, so
        use it only to reproduce that paper. Both get Holm's correction.
    alpha : float, default=0.05
        The level of significance.
    cv : int, splitter or iterable of splits, default=None
        As in :class:`StabilityCV`.
    n_repeats : int, default=None
        As in :class:`StabilityCV`.
    scoring : str or callable, default=None
        The score on held-out rows. None means each estimator's own ``score``.
    groups : array-like of shape (n_rows,), default=None
        The group of each row, for ``cv``.
    params : dict, default=None
        Passed to each learner's ``fit``.
    X_eval, y_eval : array-like, default=None
        Fresh rows to compare the models on, and their target.
    random_state : int, RandomState or None, default=0
        Seeds the default halves.
    n_jobs : int, default=None
        The number of fits to run at once.
    verbose : int, default=0
        Show progress.

    Returns
    -------
    comparison : StabilityComparison
        Tables, tests and a recommendation.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
    >>> from sklearn_treestab import compare_stability
    >>> learners = {"greedy": DecisionTreeClassifier(), "random": ExtraTreeClassifier()}
    >>> compare_stability(learners, *load_iris(return_X_y=True)).best
    'greedy'
    """
    if not isinstance(estimators, Mapping) or len(estimators) < 2:
        raise ValueError(
            "estimators must be a dict from names to two or more learners. "
            "For one learner, use StabilityCV."
        )
    check_choice(test, "test", "jackknife", "friedman")
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha!r}.")
    row = get_measure(measure)
    if row.of_set and test == "friedman":
        raise ValueError(f"{measure!r} has no pairs to rank. Use test='jackknife'.")
    planned = plan_all(
        estimators,
        X,
        y,
        measure=measure,
        groups=groups,
        params=params,
        X_eval=X_eval,
        y_eval=y_eval,
        cv=cv,
        n_repeats=n_repeats,
        scoring=scoring,
        measure_params=measure_params,
        random_state=random_state,
        n_jobs=n_jobs,
        verbose=verbose,
    )
    design = next(iter(planned.values()))[1].design
    if len(set(design.units(np.arange(len(design.splits))))) < MIN_UNITS:
        raise ValueError(
            f"A test needs {MIN_UNITS} or more splits, or as many repetitions of a "
            "repeated splitter. Give cv more of them."
        )
    return _conclude(dict(run_all(planned)), row, test, float(alpha))


def _conclude(
    evaluations: dict[Any, StabilityCV], measure: Measure, test: str, alpha: float
) -> StabilityComparison:
    names, runs = list(evaluations), [one._run for one in evaluations.values()]
    estimates = [run.estimate(measure) for run in runs]
    for name, estimate in zip(names, estimates, strict=True):
        if not np.isfinite([estimate.mean, estimate.se]).all():
            raise ValueError(
                f"{measure.name!r} is infinite for {name!r}, so no difference can be "
                "tested. Leave that learner out, or use another measure."
            )
    means = np.array([estimate.mean for estimate in estimates])
    values = means[np.newaxis]
    if not measure.of_set:
        values = np.column_stack([run.pair_values(measure.name) for run in runs])
    sign = -1 if measure.greater_is_better else 1
    ranks = rankdata(sign * values.round(DECIMALS), axis=1).mean(axis=0)
    best = int(np.argmin(sign * means.round(DECIMALS)))

    duels = list(combinations(range(len(names)), 2))
    if test == "friedman":
        p_values = holm(np.array([friedman_p_value(values[:, duel]) for duel in duels]))
        overall = friedman_p_value(values)
    else:
        p_values = holm(
            np.array([jackknife_p_value(estimates[i], estimates[j]) for i, j in duels])
        )
        overall = float(p_values.min())
    outcomes = list(zip(duels, p_values, strict=True))
    return StabilityComparison(
        measure=measure.name,
        test=test,
        alpha=alpha,
        table=as_columns(
            [
                {"learner": name} | headline(evaluations[name]) | {"mean_rank": rank}
                for name, rank in zip(names, ranks, strict=True)
            ]
        ),
        differences=as_columns(
            [
                {
                    "first": names[i],
                    "second": names[j],
                    "difference": means[i] - means[j],
                }
                | {"p_value": p, "significant": p < alpha}
                for (i, j), p in outcomes
            ]
        ),
        p_value=overall,
        best=names[best],
        tied_with_best=tuple(
            names[i + j - best]
            for (i, j), p in outcomes
            if best in (i, j) and p >= alpha
        ),
        evaluations=evaluations,
    )
