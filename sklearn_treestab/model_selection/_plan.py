"""Check everything about a run before its first fit."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import process_routing

from sklearn_treestab._data import (
    Array,
    check_weights,
    column_names,
    require_length,
    require_rows,
)
from sklearn_treestab._params import make_router, routing_enabled
from sklearn_treestab.metrics._applicability import check_options
from sklearn_treestab.metrics._measures import Measure
from sklearn_treestab.model_selection._choice import choose_measures
from sklearn_treestab.model_selection._design import Design, make_design
from sklearn_treestab.model_selection._fits import Job
from sklearn_treestab.model_selection._refit import fit_weights, require_refittable


@dataclass(frozen=True)
class Data:
    """The training rows, and the rows that models are compared on."""

    X: Any
    y: Any
    weights: Array | None
    #: Whether the evaluation rows are the user's own, and not the training rows.
    fresh: bool
    X_eval: Any
    y_eval: Any
    weights_eval: Array | None


@dataclass(frozen=True)
class Plan:
    """A run that is ready to start."""

    job: Job
    data: Data
    design: Design
    measures: list[Measure]
    options: dict[str, Any]
    fit_params: dict[str, Any]
    score_params: dict[str, Any]
    score_names: list[str]


def check_data(
    estimator: Any,
    X: Any,
    y: Any,
    params: dict[str, Any],
    X_eval: Any,
    y_eval: Any,
    weights_eval: Any,
) -> Data:
    """Check the estimator, and the data's lengths, weights and columns."""
    require_refittable(estimator, fitted=False)
    count = require_rows(X)
    if y is not None:
        require_length(y, count, "y")
    weights = check_weights(fit_weights(estimator, params), count)
    X, y = indexable(X, y)
    if X_eval is None:
        if y_eval is not None or weights_eval is not None:
            raise ValueError("y_eval and sample_weight_eval need X_eval. Pass it too.")
        return Data(X, y, weights, False, X, y, weights)
    count = require_rows(X_eval, "X_eval")
    if y_eval is not None:
        require_length(y_eval, count, "y_eval", "X_eval")
    names = column_names(X), column_names(X_eval)
    widths = [getattr(rows, "shape", ())[1:] for rows in (X, X_eval)]
    if (all(names) and names[0] != names[1]) or (
        all(widths) and widths[0] != widths[1]
    ):
        raise ValueError(
            "The columns of X_eval do not match those of X. Pass the same features, "
            "in the same order."
        )
    weights_eval = check_weights(weights_eval, count, "sample_weight_eval", "X_eval")
    return Data(X, y, weights, True, X_eval, y_eval, weights_eval)


def make_plan(
    estimator: Any,
    data: Data,
    *,
    cv: Any,
    n_repeats: int | None,
    groups: Any,
    params: dict[str, Any],
    scoring: Any,
    measures: Any,
    measure_params: Any,
    error_score: Any,
    return_train_score: bool,
    pairs_only: bool,
) -> Plan:
    """Make the splits, route the parameters and choose the measures."""
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "estimator takes a precomputed matrix, so models fitted on different rows "
            "cannot be tried on the same ones. Use an estimator that takes features."
        )
    if error_score != "raise" and not isinstance(error_score, Real):
        raise ValueError(
            f"error_score must be 'raise' or a number; got {error_score!r}."
        )
    scorer, raises = None, error_score == "raise"
    if scoring is not False:
        scorer = check_scoring(estimator, scoring, allow_none=True, raise_exc=raises)
    declared = getattr(cv, "n_repeats", None)
    if None not in (declared, n_repeats) and declared != n_repeats:
        raise ValueError(
            f"n_repeats={n_repeats} contradicts cv, which repeats {declared} times. "
            "Leave n_repeats out; it is for a list of splits."
        )
    cv = check_cv(cv, data.y, classifier=is_classifier(estimator))
    split_params, score_params = {}, {}
    if routing_enabled():
        router = make_router(
            "cross_validate_stability",
            splitter=(cv, {"fit": "split"}),
            estimator=(estimator, {"fit": "fit"}),
            scorer=(scorer, {"fit": "score"}),
        )
        if groups is not None and router.consumes("fit", ["groups"]):
            params = {**params, "groups": groups}
        routed = process_routing(router, "fit", **params)
        params = routed["estimator"]["fit"]
        split_params, score_params = (
            routed["splitter"]["split"],
            routed["scorer"]["score"],
        )
    if groups is not None or not routing_enabled():
        split_params = {**split_params, "groups": groups}
    repeats = next(count for count in (declared, n_repeats, 1) if count is not None)
    splits = cv.split(data.X, data.y, **split_params)
    design = make_design(splits, require_rows(data.X), repeats)

    chosen = choose_measures(
        measures,
        estimator,
        multi_output=data.y is not None and np.shape(data.y)[1:] not in ((), (1,)),
        has_y=data.y_eval is not None,
        design=None if data.fresh else design,
        pairs_only=pairs_only,
    )
    job = Job(
        estimator,
        scorer,
        chosen,
        error_score,
        return_train_score,
        trees_optional=isinstance(measures, str) and measures == "all",
    )
    several = isinstance(scoring, (dict, list, tuple, set))
    names = [] if scorer is None else list(scoring) if several else ["score"]
    options = check_options(measure_params, chosen)
    return Plan(job, data, design, chosen, options, params, score_params, names)
