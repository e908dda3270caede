"""Refit on resamples, read each model, and measure how alike they are."""

from __future__ import annotations

import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.learners._refitting import (
    as_fitted,
    fit_weights,
    settle_categories,
)
from sklearn_treestab.metrics._outputs import ModelOutputs, read_outputs
from sklearn_treestab.metrics._registry import (
    check_applies,
    check_options,
    choose_measures,
    get_measure,
    needs_of,
)
from sklearn_treestab.model_selection._refit import require_refittable, scaled_clone
from sklearn_treestab.model_selection._resampling import (
    Data,
    Run,
    check_rows,
    check_splits,
)
from sklearn_treestab.model_selection._split import (
    RepeatedHalves,
    count_repeats,
    describe_splitter,
    split_counted,
)
from sklearn_treestab.tree._read._libraries._protocol import (
    MisreadTreeError,
    UnreadableTreeError,
)
from sklearn_treestab.tree._read._model import ModelView, traits_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._estimators import (
    NEEDS_ENCODER,
    clone_model,
    fit_clone,
    make_router,
    routing_enabled,
    score_name,
    take_params,
)
from sklearn_treestab.utils._validation import n_rows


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
        The score of a split whose fit or prediction fails. Its stability is NaN, with
        a warning.

    Returns
    -------
    results : dict
        The keys of ``cross_validate``, and for each measure ``stability_<measure>``
        (a split's mean against the other splits' models) and ``to_full_<measure>``
        (against the model of all rows, on all rows). Both keep the measure's own sign.
        With a measure of predictions or proximities, ``stability_n_unseen`` is the mean
        number of rows that neither model of a pair was fitted on, and that they are
        compared on. It is 0 if ``cv`` leaves some pair fewer than two, as plain folds
        do. All rows are then used, which misleads for a model that memorises them.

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
    run = plan_run(
        estimator,
        X,
        y,
        cv=cv,
        n_repeats=n_repeats,
        groups=groups,
        params=params,
        evaluation_rows=(X_eval, y_eval, sample_weight_eval),
        scoring=scoring,
        measures=measures,
        measure_params=measure_params,
        error_score=error_score,
        return_train_score=return_train_score,
        pairs_only=True,
    )
    refit(run, n_jobs=n_jobs, verbose=verbose, pre_dispatch=pre_dispatch)
    results = run.results
    if return_estimator:
        results["estimator"] = run.models
    if return_indices:
        results["indices"] = {
            part: tuple(split[side].astype(np.intp) for split in run.data.splits)
            for side, part in enumerate(("train", "test"))
        }
    return results


def plan_run(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    cv: Any,
    n_repeats: int | None = None,
    groups: Any = None,
    params: Mapping[str, Any] | None,
    evaluation_rows: tuple[Any, Any, Any],
    scoring: Any,
    measures: Any,
    measure_params: Any,
    error_score: Any = "raise",
    return_train_score: bool = False,
    pairs_only: bool = False,
    shared: Data | None = None,
    scale: bool = False,
) -> Run:
    """Check all that can be checked before a fit, and make the splits.

    ``shared`` holds the splits that another learner of a comparison already has.
    ``scale`` says that we chose the size of the resamples, not the user, so that
    parameters that count rows must follow it.
    """
    require_refittable(estimator, fitted=False)
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "estimator takes a precomputed matrix, so models fitted on different rows "
            "cannot be tried on the same ones. Use an estimator that takes features."
        )
    if error_score != "raise" and not isinstance(error_score, Real):
        raise ValueError(
            f"error_score must be 'raise' or a number; got {error_score!r}."
        )
    if params is not None and not isinstance(params, Mapping):
        raise TypeError("params must be a dict, such as {'sample_weight': weights}.")
    params = dict(params or {})
    estimator, rounds = as_fitted(estimator, X, params)
    rows = check_rows(X, y, fit_weights(estimator, params), *evaluation_rows)
    scorer, raises = None, error_score == "raise"
    if scoring is not False:
        scorer = check_scoring(estimator, scoring, allow_none=True, raise_exc=raises)
    n_repeats = count_repeats(cv, n_repeats)
    is_list = isinstance(cv, Iterable)
    cv = check_cv(cv, rows["y"], classifier=is_classifier(estimator))
    params, split_params, score_params = _route(estimator, cv, scorer, params, groups)
    estimator, params = settle_categories(estimator, params)
    data = shared or Data(
        **rows,
        groups=split_params.get("groups"),
        splits=check_splits(
            split_counted(
                cv, rows["X"], rows["y"], split_params.get("groups"), rows["weights"]
            )
            if isinstance(cv, RepeatedHalves)
            else cv.split(rows["X"], rows["y"], **split_params),
            n_rows(X),
            n_repeats,
        ),
        n_repeats=n_repeats,
        splitter="a given list of splits" if is_list else describe_splitter(cv),
    )
    traits = replace(
        traits_of(estimator, fitted=False, name="estimator"),
        multi_output=y is not None and np.shape(data.y)[1:] not in ((), (1,)),
    )
    chosen = choose_measures(
        measures,
        traits,
        has_y=data.y_eval is not None,
        pairs_only=pairs_only,
        holds_out_twice=data.holds_out_twice,
    )
    several = isinstance(scoring, (dict, list, tuple, set))
    share = data.training_share()
    learner, scaled = scaled_clone(estimator, share) if scale else (estimator, {})
    task = {
        "learner": learner,
        "params": params,
        "scorer": scorer,
        "score_params": score_params,
        "score_keys": [] if scorer is None else list(scoring) if several else ["score"],
        "parts": ("test", "train") if return_train_score else ("test",),
        "error_score": error_score,
        "measures": [measure.name for measure in chosen],
        # Go on without a tree that cannot be read, if no measure was named for it.
        "trees_optional": isinstance(measures, str) and measures == "all",
    }
    options = check_options(measure_params, chosen)
    name = score_name(estimator, scoring)
    run = Run(clone_model(estimator), data, chosen, options, name, scaled, rounds, task)
    # As in cross_validate, only metadata routing hands a scorer the weights.
    run.unweighted_scores = data.weights is not None and not score_params
    return run


def _route(
    estimator: Any, cv: Any, scorer: Any, params: dict[str, Any], groups: Any
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the parameters of the fit, of the splitter and of the scorer."""
    if not routing_enabled():
        return params, {"groups": groups}, {}
    router = make_router(
        "cross_validate_stability",
        splitter=(cv, {"fit": "split"}),
        estimator=(estimator, {"fit": "fit"}),
        scorer=(scorer, {"fit": "score"}),
    )
    given = {} if groups is None else {"groups": groups}
    if router.consumes("fit", given):
        params = params | given
    routed = process_routing(router, "fit", **params)
    split_params = {**routed["splitter"]["split"], **given}
    return routed["estimator"]["fit"], split_params, routed["scorer"]["score"]


def refit(
    run: Run,
    *,
    learners: Sequence[Any] | None = None,
    n_jobs: int | None,
    verbose: int = 0,
    pre_dispatch: Any = "2*n_jobs",
) -> None:
    """Fit a model on each split and one on all rows, and have ``run`` compare them.

    With ``learners``, each split has its own, and the first split's model stands for
    that of all rows.
    """
    data, task = run.data, run.task
    rows = data.X, data.y, data.X_eval if data.fresh else None
    jobs: list[Any] = list(
        zip(learners or [task["learner"]] * len(data.splits), data.splits, strict=True)
    )
    if learners is None:  # the longest task goes first, which keeps all workers busy
        jobs.insert(0, (run.estimator, None))
    tasks = [delayed(_fit_split)(one, *rows, split, task) for one, split in jobs]
    # At 1, joblib would say nothing before the fiftieth fit.
    fits = Parallel(n_jobs, verbose=10 * verbose, pre_dispatch=pre_dispatch)(tasks)
    full, fits = fits[0], fits[-len(data.splits) :]
    run.alive = np.flatnonzero([fit["error"] is None for fit in fits])
    _report_failures(run, fits, full["error"] if learners is None else None)
    run.models = [fit["model"] for fit in fits]
    run.full = full["model"] if full["error"] is None else None
    run.results = _score_columns(fits, task)
    outputs = [fit["outputs"] for fit in (*fits, full) if fit["error"] is None]
    run.compare(outputs, n_jobs)


def _fit_split(
    estimator: Any,
    X: Any,
    y: Any,
    X_eval: Any,
    split: tuple[Array, Array] | None,
    task: Mapping[str, Any],
) -> dict[str, Any]:
    """Fit, score and read the model of one split, or of all rows if it is None.

    The data are separate arguments, so that joblib's backends send them once.
    """
    total, raises = n_rows(X), task["error_score"] == "raise"
    # Taking every row is a copy: some trees crash on a read-only memory map.
    train = np.arange(total) if split is None else split[0]
    fit: dict[str, Any] = {"error": None, "scores": {}, "score_errors": []}
    start = time.perf_counter()
    try:
        fit["model"] = model = fit_clone(estimator, X, y, task["params"], train)
    except Exception:
        if raises:
            raise
        fit |= {"model": clone_model(estimator), "error": traceback.format_exc()}
    fit |= {"fit_time": time.perf_counter() - start, "score_time": 0.0}
    if fit["error"]:
        return fit
    if split is not None and task["scorer"] is not None:
        for part, rows in zip(task["parts"], split[::-1], strict=False):
            start = time.perf_counter()
            scored = [take_rows(one, rows) for one in (X, y) if one is not None]
            params = take_params(task["score_params"], rows, total)
            fit["scores"][part] = _score(fit, scored, params, task)
            if part == "test":
                fit["score_time"] = time.perf_counter() - start
    view = ModelView(model, X if X_eval is None else X_eval, "estimator")
    # A search may have picked another kind of model than the one that was checked.
    require_refittable(model, fitted=True)
    measures = [get_measure(name) for name in task["measures"]]
    check_applies(measures, view.traits(), has_y=True)
    try:
        fit["outputs"] = _read(view, needs_of(measures), task["trees_optional"])
    except UnreadableTreeError:
        raise
    except Exception:
        if raises:
            raise
        fit["error"] = traceback.format_exc()
    return fit


def _score(
    fit: dict[str, Any],
    rows: list[Any],
    params: dict[str, Any],
    task: Mapping[str, Any],
) -> dict[str, Any]:
    try:
        result = task["scorer"](fit["model"], *rows, **params)
    except Exception:
        if task["error_score"] == "raise":
            raise
        fit["score_errors"].append(traceback.format_exc())
        return {}
    scores = dict(result) if isinstance(result, dict) else {"score": result}
    for name, value in scores.items():
        if isinstance(value, str):  # how a dict of scorers reports that one failed
            fit["score_errors"].append(value)
            value = task["error_score"]
        elif hasattr(value, "item") and np.size(value) == 1:
            value = value.item()
        if not isinstance(value, Real):
            raise ValueError(f"scoring must return a number; {name!r} gave {value!r}.")
        scores[name] = value
    return scores


def _read(view: ModelView, needs: frozenset[str], trees_optional: bool) -> ModelOutputs:
    try:
        return read_outputs(view, needs)
    except UnreadableTreeError as error:
        if not trees_optional or isinstance(error, MisreadTreeError):
            raise
        return _read(view, needs - {"trees"}, trees_optional=False)
    except ValueError as error:
        raise ValueError(
            f"A fitted model could not be evaluated on the evaluation rows: {error}\n"
            "Each model must accept every such row, also those outside its own "
            "training set. For an encoder, set handle_unknown."
        ) from error


def _report_failures(
    run: Run, fits: Sequence[dict[str, Any]], full_error: str | None
) -> None:
    """Warn of failed fits, predictions and scores, and stop if too little is left."""
    error_score = run.task["error_score"]
    errors = Counter(filter(None, [*(fit["error"] for fit in fits), full_error]))
    details = "\n".join(f"{n} failed with:\n{error}" for error, n in errors.items())
    advice = f"Set error_score='raise' to debug this.\n\n{details}"
    if not len(run.alive):
        if (cause := details.splitlines()[-1]).endswith(NEEDS_ENCODER):
            advice = cause.removeprefix("ValueError: ")
        raise ValueError(
            f"All the {len(fits)} fits failed, or their models could not predict. "
            + advice
        )
    for error in dict.fromkeys(error for fit in fits for error in fit["score_errors"]):
        message = f"Scoring failed, so the score is set to {error_score}:\n{error}"
        warnings.warn(message, UserWarning, stacklevel=4)
    if errors:
        message = (
            f"{len(fits) - len(run.alive)} fits failed out of a total of {len(fits)}, "
            "or their models could not predict. Their missing scores are set to "
            f"{error_score}, their stability is NaN, and they are left out of pairs."
        )
        if full_error:
            message += " The fit on all rows failed, so each to_full value is NaN."
        warnings.warn(f"{message} {advice}", FitFailedWarning, stacklevel=4)
    if not len(run.pairs):
        raise ValueError(
            f"So many fits failed that no two models are left to compare. {advice}"
        )
    if full_error and any("reference" in one.needs for one in run.measures):
        raise ValueError(
            "The fit on all rows failed, and a relative measure needs its tree. "
            + advice
        )


def _score_columns(
    fits: Sequence[dict[str, Any]], task: Mapping[str, Any]
) -> dict[str, Array]:
    """Return ``cross_validate``'s columns."""
    columns = {key: [fit[key] for fit in fits] for key in ("fit_time", "score_time")}
    seen = dict.fromkeys(key for fit in fits for key in fit["scores"].get("test", ()))
    for key in seen or task["score_keys"]:
        for part in task["parts"]:
            columns[f"{part}_{key}"] = [
                fit["scores"].get(part, {}).get(key, task["error_score"])
                for fit in fits
            ]
    return {key: np.array(column) for key, column in columns.items()}
