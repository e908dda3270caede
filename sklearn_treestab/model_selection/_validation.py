"""Refit on resamples, read each model, and measure how alike they are."""

from __future__ import annotations

import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils import get_tags, indexable
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.parallel import Parallel, delayed

from sklearn_treestab.metrics._outputs import ModelOutputs, ModelSet, read_outputs
from sklearn_treestab.metrics._registry import (
    Measure,
    applicable,
    check_applies,
    check_options,
    get_measure,
    needs_of,
    obstacle,
)
from sklearn_treestab.model_selection._refit import fit_weights, require_refittable
from sklearn_treestab.model_selection._split import Design, make_design
from sklearn_treestab.tree._readers._protocol import UnreadableTreeError
from sklearn_treestab.tree._views import ModelView, traits_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import column_names, take_rows
from sklearn_treestab.utils._estimators import (
    fit_model,
    make_router,
    routing_enabled,
    take_params,
)
from sklearn_treestab.utils._statistics import MIN_UNITS, Estimate, mean_of_pairs
from sklearn_treestab.utils._validation import (
    check_weights,
    n_rows,
    require_length,
    require_rows,
)

_DEFAULT_REGION_MEASURES = (
    "adjusted_region",
    "region_compatibility",
    "region_stability",
)
_MAX_LINES = 20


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


def choose_measures(
    measures: Any,
    estimator: Any,
    *,
    multi_output: bool,
    has_y: bool,
    design: Design | None,
    pairs_only: bool,
) -> list[Measure]:
    """Resolve names, the default or "all". ``design`` is None for fresh rows."""
    traits = traits_of(estimator, fitted=False, name="estimator")
    traits = replace(traits, multi_output=multi_output)

    def run_obstacle(measure: Measure) -> str | None:
        if measure.of_set and pairs_only:
            return "it describes a whole set of models, not a split. Use StabilityCV"
        if "held_out" in measure.needs and design and not _holds_out_twice(design):
            return (
                "cv holds each row out only once, so no row has a vote. Use a "
                "repeated splitter, ShuffleSplit or Bootstrap"
            )
        return None

    if isinstance(measures, str) and measures == "all":
        chosen = [m for m in applicable(traits, has_y) if run_obstacle(m) is None]
        if chosen:
            return chosen
        measures = None  # whose refusal says why nothing applies
    if measures is None:
        measures = list(_DEFAULT_REGION_MEASURES)
        if obstacle(get_measure("agreement"), traits, has_y) is None:
            measures.append("agreement")
    one = isinstance(measures, str) or not hasattr(measures, "__iter__")
    named = [
        get_measure(name, "measures") for name in ([measures] if one else measures)
    ]
    if not named:
        raise ValueError("measures is empty. Name a measure, or pass None or 'all'.")
    check_applies(named, traits, has_y)
    for measure in named:
        if cause := run_obstacle(measure):
            raise ValueError(f"The measure {measure.name!r} does not apply: {cause}.")
    return list(dict.fromkeys(named))


def _holds_out_twice(design: Design) -> bool:
    times: Any = sum(~design.trained_on(split) for split in range(len(design.splits)))
    return times.max() >= 2


@dataclass(frozen=True)
class Job:
    """What every task of a run has in common, apart from the data."""

    estimator: Any
    scorer: Any
    measures: Sequence[Measure]
    error_score: Any
    return_train_score: bool
    #: Go on without a tree that cannot be read, since no measure was named for it.
    trees_optional: bool

    @property
    def needs(self) -> frozenset[str]:
        """All that the measures need from a model."""
        return needs_of(self.measures)


@dataclass
class Fit:
    """What one task brings back."""

    model: Any
    fit_time: float
    score_time: float = 0.0
    #: Under "test" and "train": a dict from the name of a score to its value.
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    output: ModelOutputs | None = None
    #: The traceback of a failed fit.
    error: str | None = None
    #: The tracebacks of failed scores.
    score_errors: list[str] = field(default_factory=list)


def fit_split(
    job: Job,
    X: Any,
    y: Any,
    X_eval: Any,
    split: tuple[Array, Array] | None,
    fit_params: Mapping[str, Any],
    score_params: Mapping[str, Any],
) -> Fit:
    """Work on one split, or on all rows if it is None.

    The data are separate arguments, so that joblib's backends send them once.
    """
    total = n_rows(X)
    # Taking every row is a copy: some trees crash on a read-only memory map.
    train = np.arange(total) if split is None else split[0]
    model, start = clone(job.estimator), time.perf_counter()
    try:
        params = take_params(fit_params, train, total)
        fit_model(model, take_rows(X, train), take_rows(y, train), params)
    except Exception:
        if job.error_score == "raise":
            raise
        return Fit(model, time.perf_counter() - start, error=traceback.format_exc())
    fit = Fit(model, time.perf_counter() - start)

    def score(rows: Array) -> dict[str, Any]:
        data = [take_rows(part, rows) for part in (X, y) if part is not None]
        return _score(job, fit, data, take_params(score_params, rows, total))

    if split is not None and job.scorer is not None:
        start = time.perf_counter()
        fit.scores["test"] = score(split[1])
        fit.score_time = time.perf_counter() - start
        if job.return_train_score:
            fit.scores["train"] = score(train)
    fit.output = _read(
        job, ModelView(model, X if X_eval is None else X_eval, "estimator")
    )
    return fit


def _score(
    job: Job, fit: Fit, data: list[Any], params: dict[str, Any]
) -> dict[str, Any]:
    try:
        result = job.scorer(fit.model, *data, **params)
    except Exception:
        if job.error_score == "raise":
            raise
        fit.score_errors.append(traceback.format_exc())
        return {}
    scores = {}
    for name, value in (
        result if isinstance(result, dict) else {"score": result}
    ).items():
        if isinstance(value, str):  # how a dict of scorers reports that one failed
            fit.score_errors.append(value)
            value = job.error_score
        elif hasattr(value, "item") and np.size(value) == 1:
            value = value.item()
        if not isinstance(value, Real):
            raise ValueError(f"scoring must return a number; {name!r} gave {value!r}.")
        scores[name] = value
    return scores


def _read(job: Job, view: ModelView) -> ModelOutputs:
    # A search may have picked another kind of model than the one that was checked.
    require_refittable(view.model, fitted=True)
    check_applies(job.measures, view.traits(), has_y=True)
    try:
        return read_outputs(view, job.needs)
    except UnreadableTreeError:
        if not job.trees_optional:
            raise
        return read_outputs(view, job.needs - {"trees"})
    except ValueError as error:
        raise ValueError(
            f"A fitted model could not be evaluated on the evaluation rows: {error}\n"
            "Each model must accept every such row, also those outside its own "
            "training set. For an encoder, set handle_unknown."
        ) from error


def report_failures(fits: Sequence[Fit], full: Fit, error_score: Any) -> None:
    """Warn of failed fits and scores, and refuse to go on if every fit failed."""
    for error in dict.fromkeys(error for fit in fits for error in fit.score_errors):
        message = f"Scoring failed, so the score is set to {error_score}:\n{error}"
        warnings.warn(message, UserWarning, stacklevel=4)
    errors = Counter(fit.error for fit in (*fits, full) if fit.error is not None)
    details = "\n".join(f"{n} failed with:\n{error}" for error, n in errors.items())
    advice = f"Set error_score='raise' to debug this.\n\n{details}"
    failed = sum(fit.error is not None for fit in fits)
    if failed == len(fits):
        raise ValueError(f"All the {failed} fits failed. {advice}")
    if errors:
        message = (
            f"{failed} fits failed out of a total of {len(fits)}. Their scores are set "
            f"to {error_score}, their stability is NaN, and they are left out of pairs."
        )
        if full.error is not None:
            message += " The fit on all rows failed, so each to_full value is NaN."
        warnings.warn(f"{message} {advice}", FitFailedWarning, stacklevel=4)


def score_columns(
    fits: Sequence[Fit], job: Job, names: Sequence[str]
) -> dict[str, Array]:
    """Return ``cross_validate``'s columns. ``names`` serve if no scoring succeeded."""
    columns = {
        "fit_time": np.array([fit.fit_time for fit in fits]),
        "score_time": np.array([fit.score_time for fit in fits]),
    }
    seen = dict.fromkeys(name for fit in fits for name in fit.scores.get("test", ()))
    for name in seen or names:
        for part in ("test", "train") if job.return_train_score else ("test",):
            columns[f"{part}_{name}"] = np.array(
                [fit.scores.get(part, {}).get(name, job.error_score) for fit in fits]
            )
    return columns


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


def run_tasks(
    tasks: Sequence[Any], *, n_jobs: int | None, verbose: int, pre_dispatch: Any
) -> list[Any]:
    """Return the results of delayed calls, in order."""
    options = {"n_jobs": n_jobs, "pre_dispatch": pre_dispatch}
    if not verbose:
        return Parallel(**options)(tasks)
    try:
        parallel = Parallel(return_as="generator", **options)
    except ValueError:  # this backend hands over results only at the end
        return Parallel(verbose=verbose, **options)(tasks)
    try:
        from tqdm import tqdm
    except ImportError:
        return list(_with_lines(parallel(tasks), len(tasks)))
    return list(tqdm(parallel(tasks), total=len(tasks), desc="Fitting", unit="fit"))


def _with_lines(results: Iterable[Any], total: int) -> Iterator[Any]:
    start, step = time.perf_counter(), -(-total // _MAX_LINES)
    for done, result in enumerate(results, start=1):
        if done % step == 0 or done == total:
            spent = time.perf_counter() - start
            left = spent * (total - done) / done
            print(
                f"Fitting: {done}/{total}, {spent:.1f} s, about {left:.0f} s left",
                flush=True,
            )
        yield result


@dataclass
class Run:
    """The fits of a plan, and every measure of pairs between them."""

    plan: Plan
    #: One per split.
    fits: list[Fit]
    #: The fit on all rows.
    full: Fit
    #: The splits whose fit succeeded.
    alive: Array
    #: The models of ``alive``, and then the full-data model if its fit succeeded.
    model_set: ModelSet
    measures: list[Measure]
    #: For each measure of pairs, a square matrix over the splits and, last, the
    #: full-data model. It is NaN for models that are not paired.
    matrices: dict[str, Array]

    @property
    def pairs(self) -> Array:
        """The pairs of splits that are compared."""
        return self.alive[self.plan.design.pairs(self.alive)]

    @property
    def n_units(self) -> int:
        """The number of independent units among the compared models."""
        return len(np.unique(self.plan.design.units(self.pairs)))

    def pair_values(self, name: str) -> Array:
        """Return a measure's value for each of :attr:`pairs`."""
        return self.matrices[name][tuple(self.pairs.T)]

    def estimate(self, measure: Measure) -> Estimate:
        """Return a measure's mean with its jackknife."""
        design = self.plan.design
        if not measure.of_set:
            return mean_of_pairs(
                self.pair_values(measure.name), design.units(self.pairs)
            )
        members, units = np.arange(len(self.alive)), design.units(self.alive)
        names: Any = np.unique(units) if self.n_units >= MIN_UNITS else []
        left_out = [
            measure.compute(self.model_set, members[units != one]) for one in names
        ]
        return Estimate(
            float(measure.compute(self.model_set, members)), np.array(left_out)
        )

    def results(self) -> dict[str, Any]:
        """Return the table with one row per split."""
        table = score_columns(self.fits, self.plan.job, self.plan.score_names)
        ends = self.pairs.ravel()
        counts = np.bincount(ends, minlength=len(self.fits))
        for name, matrix in self.matrices.items():
            sums = np.bincount(ends, np.repeat(self.pair_values(name), 2), len(counts))
            table[f"stability_{name}"] = sums / np.where(counts, counts, np.nan)
            table[f"to_full_{name}"] = matrix[-1, :-1].copy()
        return table


def execute(
    plan: Plan, *, n_jobs: int | None, verbose: int, pre_dispatch: Any = "2*n_jobs"
) -> Run:
    """Fit every split and the full data, then compare the models."""
    data, design = plan.data, plan.design
    rows = data.X, data.y, data.X_eval if data.fresh else None
    # The longest task goes first, which keeps all workers busy to the end.
    tasks = [
        delayed(fit_split)(plan.job, *rows, split, plan.fit_params, plan.score_params)
        for split in (None, *design.splits)
    ]
    full, *fits = run_tasks(
        tasks, n_jobs=n_jobs, verbose=verbose, pre_dispatch=pre_dispatch
    )
    report_failures(fits, full, plan.job.error_score)
    alive = np.flatnonzero([fit.error is None for fit in fits])
    if not len(design.pairs(alive)):
        raise ValueError(
            "So many fits failed that no two models are left to compare. "
            "Set error_score='raise' to see why."
        )
    model_set = _model_set(plan, [*fits, full], alive, n_jobs)
    measures = plan.measures
    if any(output.tree is None for output in model_set.outputs):
        measures = [measure for measure in measures if "trees" not in measure.needs]

    own = np.arange(len(alive))
    pairs = [design.pairs(alive), np.column_stack([own, own])]
    if full.error is None:
        pairs.append(np.column_stack([np.full_like(own, len(own)), own]))
    compared = np.concatenate(pairs)
    first, second = np.append(alive, len(fits))[compared].T
    matrices = {}
    for measure in measures:
        if not measure.of_set:
            matrix = np.full((len(fits) + 1, len(fits) + 1), np.nan)
            matrix[first, second] = matrix[second, first] = measure.compute(
                model_set, compared
            )
            matrices[measure.name] = matrix
    return Run(plan, fits, full, alive, model_set, measures, matrices)


def _model_set(
    plan: Plan, fits: list[Fit], alive: Array, n_jobs: int | None
) -> ModelSet:
    data, full = plan.data, fits[-1].output
    if full is None and "reference" in plan.job.needs:
        raise ValueError(
            "The fit on all rows failed, and a relative measure needs its tree. "
            "Set error_score='raise' to see why."
        )
    outputs = [fit.output for fit in fits if fit.output is not None]
    held_out = None
    if "held_out" in plan.job.needs:
        everywhere = np.full(n_rows(data.X_eval), data.fresh)
        held_out = [everywhere] * len(outputs)
        if not data.fresh:
            held_out[: len(alive)] = [~plan.design.trained_on(split) for split in alive]
    return ModelSet(
        outputs,
        y=data.y_eval,
        sample_weight=data.weights_eval,
        range_X=data.X,
        range_y=data.y,
        range_weights=data.weights,
        reference=None if full is None else full.tree,
        held_out=held_out,
        options=plan.options,
        n_jobs=n_jobs,
    )
