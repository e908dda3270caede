"""The evaluator that reports how stable a learner is on a data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.model_selection._refit import require_refittable
from sklearn_treestab.model_selection._resampling import (
    Data,
    Run,
    check_splits,
)
from sklearn_treestab.model_selection._split import (
    Bootstrap,
    RepeatedHalves,
    can_stratify,
    split_counted,
)
from sklearn_treestab.model_selection._summary import (
    headline,
    perturbation,
    summary_text,
)
from sklearn_treestab.model_selection._validation import plan_run, refit
from sklearn_treestab.tree._read._model import traits_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._statistics import MIN_UNITS
from sklearn_treestab.utils._text import as_columns, wrap
from sklearn_treestab.utils._validation import check_flag, fixed_seed

DEFAULT_REPEATS = 15
#: The measures for which the range of ``full_size`` is known to hold. The raw region
#: measures follow the number of leaves, which neither kind of resample gets right.
_FULL_SIZE_MEASURES = ("adjusted_region", "agreement", "rank_agreement")
#: How far the range reaches past the two means, in standard deviations of the pairs:
#: further up, since both tend to fall short. The margin is for pairs that are all
#: alike. These were set on generated data, and benchmarks/full_size.py checks them.
_SPREADS_BELOW, _SPREADS_ABOVE, _MARGIN = 0.5, 1.5, 0.03


class StabilityCV(MetaEstimatorMixin, BaseEstimator):
    """Fit an estimator on resamples, and report how alike the models are.

    Predictions and proximities are compared on the rows that neither model of a pair
    was fitted on, and regions on all rows. Where ``cv`` leaves no such rows, all are
    used, ``cv_results_["stability_n_unseen"]`` is 0, and the summary says so.

    The fitted object keeps a reference to the data, for inspection and reports, so
    its pickle holds the data too.

    Parameters
    ----------
    estimator : estimator
        Cloned for each split, and once more for all rows.
    cv : int, splitter or iterable of splits, default=None
        None means 15 repetitions, each of which holds out a fifth of the rows and
        halves the rest: stratified for a classifier, and by group where groups are
        given. Parameters that count rows, such as an integer ``min_samples_leaf``, are
        scaled to the halves. Anything else means what it does in ``cross_validate``,
        and no parameter changes. With a repeated splitter, models are paired only
        within a repetition.
    scoring : str, callable, list, dict or False, default=None
        As in ``cross_validate``. False skips scoring, which saves time on small data.
    measures : str, list of str or "all", default=None
        Names from :func:`get_measure_names`. The default for a tree is
        ``adjusted_region``, ``region_compatibility``, ``region_stability`` and
        ``agreement``; for another model, ``adjusted_proximity``,
        ``proximity_agreement``, ``agreement`` and ``adjusted_agreement``; in each
        case those that apply. "all" means all that apply.
    measure_params : dict, default=None
        Options of the structural measures, such as ``{"max_depth": 3}``.
    n_repeats : int, default=None
        Declares that a list of splits holds this many repetitions, in turn. With
        ``cv=None`` it sets the number of repetitions.
    full_size : bool, default=False
        Also estimate the stability of a tree fitted on all the rows, which the halves
        tend to understate. It needs ``cv=None``, and fits as many models again, on
        bootstraps.
    error_score : float or "raise", default=numpy.nan
        The score of a split whose fit or prediction fails. It is left out of the pairs.
    return_train_score : bool, default=False
        Add the scores on the training rows to ``cv_results_``.
    random_state : int, RandomState or None, default=0
        Seeds the default halves. Clones keep the estimator's own ``random_state``.
    n_jobs : int, default=None
        The number of fits to run at once. The results do not depend on it.
    verbose : int, default=0
        Show progress, as joblib does.

    Attributes
    ----------
    cv_results_ : dict of columns
        One row per split, as from :func:`cross_validate_stability`.
    summary_ : dict of columns
        One row per measure: ``measure``, ``mean``, the jackknife's ``se``, ``ci_low``
        and ``ci_high`` (95%; NaN with fewer than three models or repetitions), and
        the pairs' ``min``, ``max`` and mean ``to_full`` (NaN for a measure of a set).
        The interval is about models of the resamples' size, by default 40% of the
        rows, and covers resampling error alone. ``to_full`` is taken on all rows.
    full_size_ : dict of columns, or None
        With ``full_size=True``, one row for each of ``adjusted_region``, ``agreement``
        and ``rank_agreement`` that was measured: ``measure``, the ``estimate`` between
        trees of independent samples as large as ``X``, and its empirical range, ``low``
        and ``high``.
    pairwise_ : dict of ndarray of shape (n_splits, n_splits)
        Each measure of pairs; NaN between models that are not paired.
    estimators_ : list of estimators
        The model of each split.
    estimator_ : estimator
        The model of all rows, or None if that fit failed.
    overlap_ : float
        The mean share of training rows that paired models have in common.

    Notes
    -----
    Row counts are also scaled inside pipelines and search grids, as are LightGBM's
    ``min_child_samples`` and a booster's ``min_child_weight`` above 1. A booster stops
    early on the ``eval_set`` that is passed to ``fit``; without one, the clones of a
    fitted booster run for the rounds that it kept.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab import StabilityCV
    >>> tree = DecisionTreeClassifier(max_depth=2, random_state=0)
    >>> evaluation = StabilityCV(tree).fit(*load_iris(return_X_y=True))
    >>> evaluation.overlap_
    0.0
    >>> bool(evaluation.summary_["ci_low"][0] > 0.7)
    True
    """

    def __init__(
        self,
        estimator: Any,
        *,
        cv: Any = None,
        scoring: Any = None,
        measures: str | Sequence[str] | None = None,
        measure_params: Mapping[str, Any] | None = None,
        n_repeats: int | None = None,
        full_size: bool = False,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        random_state: Any = 0,
        n_jobs: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.scoring = scoring
        self.measures = measures
        self.measure_params = measure_params
        self.n_repeats = n_repeats
        self.full_size = full_size
        self.error_score = error_score
        self.return_train_score = return_train_score
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        X_eval: Any = None,
        y_eval: Any = None,
        sample_weight_eval: Any = None,
        **params: Any,
    ) -> StabilityCV:
        """Fit the models and compare them.

        Parameters
        ----------
        X : {array-like, sparse matrix, dataframe} of shape (n_rows, n_features)
            The rows.
        y : array-like of shape (n_rows,), default=None
            The target.
        groups : array-like of shape (n_rows,), default=None
            The group of each row, for ``cv``.
        X_eval : {array-like, sparse matrix, dataframe}, default=None
            Fresh rows to compare the models on, in place of rows of ``X``.
        y_eval : array-like, default=None
            The target of ``X_eval``, for the measures that need it.
        sample_weight_eval : array-like, default=None
            The weights of ``X_eval``.
        **params : dict
            Passed to the estimator's ``fit``, or routed if metadata routing is on.
            Without ``X_eval``, a ``sample_weight`` weighs the measures too.

        Returns
        -------
        self : object
            The fitted evaluator.
        """
        self._plan(X, y, groups, params, (X_eval, y_eval, sample_weight_eval))
        return self._carry_out()

    def headline(self) -> str:
        """Give the one figure to report, what it means and what to do next.

        Returns
        -------
        text : str
            The lines with which the summary and the report begin.
        """
        check_is_fitted(self)
        return "\n".join(map(wrap, headline(self._run)))

    def summary(self) -> str:
        """Give the headline, and then a table of the measures and how they were taken.

        A measure that says nothing about these models is left out, unless it was
        named in ``measures``. ``summary_`` has all of them.

        Returns
        -------
        text : str
            A report to print.
        """
        check_is_fitted(self)
        asked = [self.measures] if isinstance(self.measures, str) else self.measures
        return summary_text(self._run, self.summary_, () if asked is None else asked)

    def consecutive(self) -> dict[str, Array]:
        """Compare each split's model with the one before it.

        With a time-ordered splitter, such as ``TimeSeriesSplit``, that shows how much
        each retraining changed the model, and when.

        Returns
        -------
        table : dict of columns
            One row per split but the first: ``before`` and ``after`` (positions in
            ``estimators_``), the ``n_train`` rows of the later model, the ``overlap``
            of their training rows, each measure of pairs under its name, and the later
            model's scores as in ``cv_results_``. NaN stands beside a failed fit.
        """
        check_is_fitted(self)
        if self._run.data.n_repeats > 1:
            raise ValueError(
                "The splits of a repeated splitter, and the default halves, have no "
                "order. Use a time-ordered cv, such as TimeSeriesSplit()."
            )
        return self._run.consecutive()

    def perturbation(self) -> Bunch:
        """Put region compatibility on Wang's scale: as a share of swapped rows.

        Returns
        -------
        result : Bunch
            ``curve`` is the :func:`perturbation_curve` of ``estimators_[index]``, the
            resampled model whose regions are of median size.
            ``region_compatibility`` and ``equivalent_ratio`` are dicts with the keys
            ``"min"``, ``"mean"`` and ``"max"``, over the pairs of models. A ratio of
            0.04 means that 8% of the rows trade places, and 0.5 is a full shuffle.
        """
        check_is_fitted(self)
        return perturbation(self._run)

    def holmes_row(self) -> dict[str, float]:
        """Return this run as a row of Holmes and Trigg's Table 2.

        It needs a classifier, a repeated splitter, and the measures
        ``edit_distance`` and ``relative_edit_distance``.

        Returns
        -------
        row : dict
            ``default_error`` and ``cv_error`` (percentages of rows), ``rel_to_full``
            and ``rel_between`` (percentages of the full tree's size), and
            ``dist_to_full`` and ``dist_between``. The last four each have their "±"
            under the suffix ``_sd``: the standard deviation of the repetitions' means.
        """
        check_is_fitted(self)
        return holmes_row(self._run)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.pop("_run", None) is not None and "summary_" in state:
            state["_run"] = self._run.to_state()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (stored := state.get("_run")) is not None:
            state["_run"] = Run.from_state(
                stored,
                models=state["estimators_"],
                full=state["estimator_"],
                results=state["cv_results_"],
                pairwise=state["pairwise_"],
                full_size=state["full_size_"],
            )
        super().__setstate__(state)

    def _plan(
        self,
        X: Any,
        y: Any,
        groups: Any,
        params: Mapping[str, Any] | None,
        evaluation_rows: tuple[Any, Any, Any],
        shared: Data | None = None,
        scale: bool = False,
    ) -> None:
        """Forget any earlier results, check everything and make the splits."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        require_refittable(self.estimator, fitted=False)
        cv = self.cv
        if cv is None:
            cv = RepeatedHalves(
                DEFAULT_REPEATS if self.n_repeats is None else self.n_repeats,
                stratify=can_stratify(self.estimator, y),
                random_state=fixed_seed(self.random_state),
            )
        self._run = plan_run(
            self.estimator,
            X,
            y,
            cv=cv,
            n_repeats=self.n_repeats,
            groups=groups,
            params=params,
            evaluation_rows=evaluation_rows,
            scoring=self.scoring,
            measures=self.measures,
            measure_params=self.measure_params,
            error_score=self.error_score,
            return_train_score=self.return_train_score,
            shared=shared,
            scale=scale or self.cv is None,
        )
        if check_flag(self.full_size, "full_size"):
            _check_full_size(self.estimator, self.cv, self.n_repeats)
            if not any(one.name in _FULL_SIZE_MEASURES for one in self._run.measures):
                raise ValueError(
                    f"full_size=True estimates {', '.join(_FULL_SIZE_MEASURES)}. Add "
                    "one of them to measures."
                )

    def _carry_out(self) -> StabilityCV:
        """Fit what :meth:`_plan` prepared, and keep the results."""
        run = self._run
        refit(run, n_jobs=self.n_jobs, verbose=self.verbose)
        if self.full_size:
            run.full_size = self._estimate_full_size()
        self.summary_, self.full_size_ = run.summary(), run.full_size
        self.cv_results_, self.pairwise_ = run.results, run.pairwise
        self.estimators_, self.estimator_ = run.models, run.full
        self.overlap_ = run.data.overlap(run.alive)
        return self

    def _estimate_full_size(self) -> dict[str, Array]:
        """Average the halves, which are too small, and bootstraps, which overlap."""
        halves, data = self._run, self._run.data
        cv = Bootstrap(
            len(data.splits),
            stratify=can_stratify(self.estimator, data.y),
            random_state=fixed_seed(self.random_state),
        )
        drawn = split_counted(cv, data.X, data.y, data.groups, data.weights)
        splits = check_splits(drawn, data.n_rows)
        measures = [one for one in halves.measures if one.name in _FULL_SIZE_MEASURES]
        task = {
            "scorer": None,
            "score_keys": [],
            "measures": [m.name for m in measures],
        }
        bootstraps = Run(
            halves.estimator,
            replace(data, splits=splits),
            measures,
            halves.options,
            task=halves.task | task,
        )
        learners = [halves.estimator] * len(splits)
        refit(bootstraps, learners=learners, n_jobs=self.n_jobs, verbose=self.verbose)
        rows = []
        for measure in bootstraps.measures:
            values = [run.pair_values(measure.name) for run in (halves, bootstraps)]
            rows.append({"measure": measure.name} | _full_size_range(*values))
        return as_columns(rows)


def _check_full_size(estimator: Any, cv: Any, n_repeats: int | None) -> None:
    if cv is not None or (n_repeats is not None and n_repeats < MIN_UNITS):
        raise ValueError(
            "full_size=True builds on the default halves. Leave cv out, and keep "
            f"n_repeats at {MIN_UNITS} or more."
        )
    traits = traits_of(estimator, fitted=False, name="estimator")
    if traits.kind != "tree":
        raise ValueError(
            f"full_size=True is calibrated for single trees, and {traits.name} is not "
            "one. Leave it out; stability_curve shows how size matters."
        )


def _full_size_range(halves: Array, bootstraps: Array) -> dict[str, float]:
    """Turn the values of both kinds of pairs into an estimate and its range."""
    means = halves.mean(), bootstraps.mean()
    spread = np.sqrt((halves.var(ddof=1) + bootstraps.var(ddof=1)) / 2)
    return {
        "estimate": sum(means) / 2,
        "low": min(means) - _SPREADS_BELOW * spread - _MARGIN,
        "high": min(max(means) + _SPREADS_ABOVE * spread + _MARGIN, 1.0),
    }


def holmes_row(run: Run) -> dict[str, float]:
    """Return one row of Holmes and Trigg's Table 2."""
    data = run.data
    if (
        data.n_repeats < 2
        or not is_classifier(run.estimator)
        or not {"edit_distance", "relative_edit_distance"} <= set(run.pairwise)
    ):
        raise ValueError(
            "Holmes and Trigg's row needs a classifier, a repeated splitter such as "
            "RepeatedStratifiedKFold(n_splits=10, n_repeats=10), and "
            "measures=['edit_distance', 'relative_edit_distance']."
        )
    y = check_ids(data.y, "y")
    wrong = [
        run.models[split].predict(take_rows(data.X, rows)).ravel() != y[rows]
        for split in run.alive
        if len(rows := data.splits[split][1])
    ]
    row = {
        "default_error": 100 * float(1 - np.bincount(encode(y)[1]).max() / len(y)),
        "cv_error": 100 * float(np.concatenate(wrong).mean()),
    }
    for prefix, name, scale in [
        ("rel", "relative_edit_distance", 100),
        ("dist", "edit_distance", 1),
    ]:
        for suffix, values, splits in [
            ("to_full", run.to_full(name), run.alive),
            ("between", run.pair_values(name), run.pairs[:, 0]),
        ]:
            codes = encode(data.repetition[splits])[1]
            means = scale * np.bincount(codes, values) / np.bincount(codes)
            row[f"{prefix}_{suffix}"] = float(means.mean())
            row[f"{prefix}_{suffix}_sd"] = float(means.std(ddof=1))
    return row
