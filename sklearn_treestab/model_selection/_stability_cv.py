"""The evaluator that reports how stable a learner is on a data set."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab._params import fixed_seed
from sklearn_treestab.model_selection import _papers
from sklearn_treestab.model_selection._plan import Plan, check_data, make_plan
from sklearn_treestab.model_selection._run import Run, execute
from sklearn_treestab.model_selection._splitters import RepeatedHalves, can_stratify
from sklearn_treestab.model_selection._summary import summary_table, summary_text

DEFAULT_REPEATS = 15


class StabilityCV(MetaEstimatorMixin, BaseEstimator):
    """Fit an estimator on resamples, and report how alike the models are.

    The fitted object keeps a reference to the data, for inspection and reports, so
    its pickle holds the data too.

    Parameters
    ----------
    estimator : estimator
        Cloned for each split, and once more for all rows.
    cv : int, splitter or iterable of splits, default=None
        None means 15 repetitions of two disjoint halves: stratified for a
        classifier, and by group where groups are given. Anything else means what it
        does in ``cross_validate``. With a repeated splitter, models are paired only
        within a repetition.
    scoring : str, callable, list, dict or False, default=None
        As in ``cross_validate``. False skips scoring, which saves time on small data.
    measures : str, list of str or "all", default=None
        Names from :func:`get_measure_names`. The default is ``adjusted_region``,
        ``region_compatibility``, ``region_stability`` and, for a model that predicts
        one target, ``agreement``. "all" means all that apply.
    measure_params : dict, default=None
        Options of the structural measures, such as ``{"max_depth": 3}``.
    n_repeats : int, default=None
        Declares that a list of splits holds this many repetitions, in turn. With
        ``cv=None`` it sets the number of repetitions.
    error_score : float or "raise", default=numpy.nan
        The score of a split whose fit fails. It is left out of the pairs.
    return_train_score : bool, default=False
        Add the scores on the training rows to ``cv_results_``.
    random_state : int, RandomState or None, default=0
        Seeds the default halves. Clones keep the estimator's own ``random_state``.
    n_jobs : int, default=None
        The number of fits to run at once. The results do not depend on it.
    verbose : int, default=0
        Show progress: a bar if tqdm is installed, and plain lines otherwise.

    Attributes
    ----------
    cv_results_ : dict of columns
        One row per split, as from :func:`cross_validate_stability`.
    summary_ : dict of columns
        One row per measure: ``measure``, ``mean``, the jackknife's ``se``, ``ci_low``
        and ``ci_high`` (95%; NaN with fewer than three models or repetitions), and
        the pairs' ``min``, ``max`` and mean ``to_full`` (NaN for a measure of a set).
    pairwise_ : dict of ndarray of shape (n_splits, n_splits)
        Each measure of pairs; NaN between models that are not paired.
    estimators_ : list of estimators
        The model of each split.
    estimator_ : estimator
        The model of all rows, or None if that fit failed.
    overlap_ : float
        The mean share of training rows that paired models have in common.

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
            Fresh rows to compare the models on, in place of all of ``X``.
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
        plan = self._plan(X, y, groups, params, X_eval, y_eval, sample_weight_eval)
        return self._keep(execute(plan, n_jobs=self.n_jobs, verbose=self.verbose))

    def summary(self) -> str:
        """Describe the results in a table and a few sentences.

        Returns
        -------
        text : str
            A report to print.
        """
        check_is_fitted(self)
        return summary_text(
            self._run, self.summary_, self.cv_results_, self.overlap_, self._findings()
        )

    def perturbation(self) -> Bunch:
        """Put region compatibility on Wang's scale: as a share of swapped rows.

        Returns
        -------
        result : Bunch
            ``curve`` is the :func:`perturbation_curve` of ``estimators_[index]``, the
            resampled model whose regions are of median size.
            ``region_compatibility`` and ``equivalent_ratio`` are dicts with the keys
            ``"min"``, ``"mean"`` and ``"max"``, over the pairs of models.
        """
        check_is_fitted(self)
        if "perturbation" not in self._computed:
            self._computed["perturbation"] = _papers.perturbation(self._run)
        return self._computed["perturbation"]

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
        return _papers.holmes_row(self._run)

    def _findings(self) -> list[str]:
        if _papers.yardstick(self._run) is None:
            return []
        return [_papers.perturbation_sentence(self.perturbation().equivalent_ratio)]

    def _plan(
        self,
        X: Any,
        y: Any,
        groups: Any,
        params: dict[str, Any],
        X_eval: Any = None,
        y_eval: Any = None,
        sample_weight_eval: Any = None,
    ) -> Plan:
        data = check_data(
            self.estimator, X, y, params, X_eval, y_eval, sample_weight_eval
        )
        cv = self.cv
        if cv is None:
            cv = RepeatedHalves(
                DEFAULT_REPEATS if self.n_repeats is None else self.n_repeats,
                stratify=can_stratify(self.estimator, y),
                random_state=fixed_seed(self.random_state),
            )
        return make_plan(
            self.estimator,
            data,
            cv=cv,
            n_repeats=self.n_repeats,
            groups=groups,
            params=params,
            scoring=self.scoring,
            measures=self.measures,
            measure_params=self.measure_params,
            error_score=self.error_score,
            return_train_score=self.return_train_score,
            pairs_only=False,
        )

    def _keep(self, run: Run) -> StabilityCV:
        self.summary_ = summary_table(run)
        self.cv_results_ = run.results()
        self.pairwise_ = {name: m[:-1, :-1].copy() for name, m in run.matrices.items()}
        self.estimators_ = [fit.model for fit in run.fits]
        self.estimator_ = run.full.model if run.full.error is None else None
        self.overlap_ = run.plan.design.overlap(run.alive)
        self._run = run
        self._computed: dict[str, Any] = {}
        return self
