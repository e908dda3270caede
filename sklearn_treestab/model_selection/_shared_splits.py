"""Evaluate several learners on the very same resamples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sklearn_treestab.metrics._measures import get_measure
from sklearn_treestab.model_selection._plan import Plan
from sklearn_treestab.model_selection._run import execute
from sklearn_treestab.model_selection._stability_cv import StabilityCV

#: For each learner's name, its evaluator and what that is about to do.
Planned = dict[Any, tuple[StabilityCV, Plan]]


def plan_all(
    estimators: Mapping[Any, Any],
    X: Any,
    y: Any,
    *,
    measure: str,
    groups: Any,
    params: Mapping[str, Any] | None,
    X_eval: Any,
    y_eval: Any,
    **options: Any,
) -> Planned:
    """Check every learner before any is fitted, and make the splits only once."""
    get_measure(measure)
    if isinstance(options["scoring"], (dict, list, tuple, set)):
        raise ValueError("scoring must be one name or one scorer, to go in one column.")
    planned = {}
    for name, estimator in estimators.items():
        # A learner that lacked a fit would be compared on other pairs than the rest.
        evaluator = StabilityCV(
            estimator, measures=[measure], error_score="raise", **options
        )
        plan = evaluator._plan(X, y, groups, dict(params or {}), X_eval, y_eval)
        options |= {"cv": plan.design.splits, "n_repeats": plan.design.n_repeats}
        planned[name] = evaluator, plan
    return planned


def run_all(planned: Planned) -> Iterator[tuple[Any, StabilityCV]]:
    """Fit the evaluators in turn."""
    for name, (evaluator, plan) in planned.items():
        run = execute(plan, n_jobs=evaluator.n_jobs, verbose=evaluator.verbose)
        yield name, evaluator._keep(run)


def headline(evaluation: StabilityCV) -> dict[str, float]:
    """Return the one measure's mean and interval, and the mean held-out score."""
    row = {
        column: float(evaluation.summary_[column][0])
        for column in ("mean", "se", "ci_low", "ci_high")
    }
    if "test_score" in evaluation.cv_results_:
        row["score"] = float(np.mean(evaluation.cv_results_["test_score"]))
    return row


def as_columns(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Turn rows into a table, with the columns that every row has."""
    names = ("learner", "first", "second")
    return {
        key: np.fromiter((row[key] for row in rows), object)
        if key in names
        else np.array([row[key] for row in rows])
        for key in rows[0]
        if all(key in row for row in rows)
    }
