"""The evaluator that reports how stable a learner is on a data set."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from sklearn_treestab.metrics import perturbation_curve
from sklearn_treestab.metrics._contingency import is_trivial
from sklearn_treestab.model_selection._split import RepeatedHalves, can_stratify
from sklearn_treestab.model_selection._validation import (
    Plan,
    Run,
    check_data,
    execute,
    make_plan,
)
from sklearn_treestab.tree._unwrap import unwrap
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._dataframes import take_rows
from sklearn_treestab.utils._labels import check_ids, encode
from sklearn_treestab.utils._statistics import MIN_UNITS
from sklearn_treestab.utils._text import interval_text, number, text_table, wrap
from sklearn_treestab.utils._validation import fixed_seed, n_rows

DEFAULT_REPEATS = 15
_COLUMNS = ("mean", "se", "ci_low", "ci_high", "min", "max", "to_full")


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
            self._computed["perturbation"] = perturbation(self._run)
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
        return holmes_row(self._run)

    def _findings(self) -> list[str]:
        if yardstick(self._run) is None:
            return []
        return [perturbation_sentence(self.perturbation().equivalent_ratio)]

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


def summary_table(run: Run) -> dict[str, Any]:
    """Return one row per measure. A measure of a set has no pairs to describe."""
    rows = []
    for measure in run.measures:
        estimate, of_pairs = run.estimate(measure), [np.nan] * 3
        if not measure.of_set:
            values = run.pair_values(measure.name)
            to_full = run.matrices[measure.name][-1, run.alive].mean()
            of_pairs = [values.min(), values.max(), to_full]
        rows.append([estimate.mean, estimate.se, *estimate.interval(), *of_pairs])
    names = np.array([measure.name for measure in run.measures], dtype=object)
    return {"measure": names, **dict(zip(_COLUMNS, np.array(rows).T, strict=True))}


def describe_design(run: Run) -> str:
    """Say what was fitted and what was compared."""
    design, data = run.plan.design, run.plan.data
    splits = f"{len(run.fits)} splits"
    if design.n_repeats > 1:
        each = len(run.fits) // design.n_repeats
        splits = f"{design.n_repeats} repetitions of {each} splits"
    rows = f"{n_rows(data.X_eval):,}"
    pairs = f"{len(run.pairs):,} pair{'s' if len(run.pairs) > 1 else ''} of models"
    where = f"{rows} fresh rows" if data.fresh else f"all {rows} rows"
    return f"{pairs}, from {splits}, compared on {where}."


def caveats(run: Run, overlap: float) -> list[str]:
    """List what a reader must know before trusting the numbers."""
    design = run.plan.design
    if overlap == 0:
        notes = ["Paired models share no training rows (overlap 0%)."]
    else:
        notes = [
            f"Paired models share {overlap:.0%} of their training rows. This overlap "
            "makes them look more stable than new data would: an adjusted score can "
            "be well above 0 on pure noise. Disjoint halves (cv=None) avoid that."
        ]
    unit = "repetitions" if design.n_repeats > 1 else "models"
    if run.n_units < MIN_UNITS:
        notes.append(
            f"There are no intervals: they need {MIN_UNITS} {unit}, and this run has "
            f"{run.n_units}."
        )
    else:
        notes.append(
            f"Intervals (jackknife over {run.n_units} {unit}) describe resampling "
            "noise on this data set, not the population."
        )
        times_tested = np.bincount(np.concatenate([test for _, test in design.splits]))
        if design.n_repeats == 1 and times_tested.max(initial=0) <= 1:
            notes[-1] += " Folds are not independent, so they are approximate."
    if failed := len(run.fits) - len(run.alive):
        notes.append(f"{failed} of the {len(run.fits)} fits failed and are left out.")
    if run.full.error is not None:
        notes.append("The fit on all rows failed, so nothing is compared with it.")
    regions = [output.regions for output in run.model_set.outputs[: len(run.alive)]]
    if unsplit := sum(codes is not None and not codes.any() for codes in regions):
        notes.append(
            f"{unsplit} of the models put every row in one region. That is no evidence "
            "of stability: adjusted scores count it as 0, the others as they are."
        )
    return notes


def summary_text(
    run: Run,
    table: Mapping[str, Any],
    results: Mapping[str, Any],
    overlap: float,
    findings: Sequence[str] = (),
) -> str:
    """Write the report that ``StabilityCV.summary`` returns."""
    rows = [["measure", "mean", "95% interval", "min", "max", "to full"]]
    for row, name in enumerate(table["measure"]):
        mean, _, low, high, *rest = (table[column][row] for column in _COLUMNS)
        rows.append([name, number(mean), interval_text(low, high), *map(number, rest)])
    tested = {k: v[run.alive] for k, v in results.items() if k.startswith("test_")}
    scores = [
        f"{key} {number(values.mean())} (sd {number(values.std())})"
        for key, values in tested.items()
    ]
    parts = unwrap(run.plan.job.estimator, fitted=False)
    model = " in ".join(
        [repr(parts.core), *(type(w).__name__ for w in parts.wrappers[::-1])]
    )
    sections = [
        [
            wrap(f"Stability of {textwrap.shorten(model, 240)}", "  "),
            wrap(describe_design(run)),
        ],
        text_table(rows),
        [wrap(f"On held-out rows: {', '.join(scores)}.", "  ")] if scores else [],
        [wrap(finding) for finding in findings],
        [wrap(f"{measure.name} ({measure.meaning})", "  ") for measure in run.measures],
        [wrap(f"* {note}", "  ") for note in caveats(run, overlap)],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def yardstick(run: Run) -> int | None:
    """Pick the model whose regions are perturbed, if swaps can change any.

    The curve's height follows the sizes of the regions, so it is the resampled model
    of median Σa². The model of all rows can have twice as many leaves.
    """
    if run.model_set.outputs[0].regions is None:
        return None
    partitions = run.model_set.partitions
    usable = np.flatnonzero(~is_trivial(partitions)[: len(run.alive)])
    squares = [partitions.masses[index] @ partitions.masses[index] for index in usable]
    ranked = usable[np.argsort(squares, kind="stable")]
    return int(ranked[len(ranked) // 2]) if len(ranked) else None


def perturbation(run: Run) -> Bunch:
    """Place the pairs' region compatibility on a typical model's curve."""
    if (chosen := yardstick(run)) is None:
        raise ValueError(
            "Swapping rows needs the models' regions, and more than one of them. "
            "Include a region measure, and use a tree that splits."
        )
    partitions = run.model_set.partitions
    # The copies of a large partition differ so little that a few will do.
    n_copies = int(np.clip(300_000 // partitions.n_rows, 1, 30))
    curve = perturbation_curve(
        partitions.codes[chosen], n_copies=n_copies, sample_weight=partitions.weights
    )
    values = np.sqrt(run.model_set.overlaps(run.plan.design.pairs(run.alive)).jaccard)
    observed = {"min": values.min(), "mean": values.mean(), "max": values.max()}
    return Bunch(
        curve=curve,
        index=int(run.alive[chosen]),
        region_compatibility={key: float(rc) for key, rc in observed.items()},
        equivalent_ratio={
            key: curve.equivalent_ratio(rc) for key, rc in observed.items()
        },
    )


def perturbation_sentence(ratios: dict[str, float]) -> str:
    """Put equivalent ratios in plain words."""

    def percent(ratio: float) -> str:
        return "under 1%" if 0 < ratio < 0.005 else f"{ratio:.0%}"

    text = (
        f"These trees differ as much as swapping {percent(ratios['mean'])} of row "
        f"pairs between leaves would ({percent(ratios['min'])} for the closest two, "
        f"{percent(ratios['max'])} for the furthest)."
    )
    if ratios["max"] == 0.5:
        text += " 50% is the end of the scale, which trees of unlike sizes can pass."
    return text


def holmes_row(run: Run) -> dict[str, float]:
    """Return one row of Holmes and Trigg's Table 2."""
    data, design = run.plan.data, run.plan.design
    if (
        design.n_repeats < 2
        or not is_classifier(run.plan.job.estimator)
        or not {"edit_distance", "relative_edit_distance"} <= set(run.matrices)
    ):
        raise ValueError(
            "Holmes and Trigg's row needs a classifier, a repeated splitter such as "
            "RepeatedStratifiedKFold(n_splits=10, n_repeats=10), and "
            "measures=['edit_distance', 'relative_edit_distance']."
        )
    y = check_ids(data.y, "y")
    wrong = [
        run.fits[split].model.predict(take_rows(data.X, rows)) != y[rows]
        for split in run.alive
        if len(rows := design.splits[split][1])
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
            ("to_full", run.matrices[name][-1, run.alive], run.alive),
            ("between", run.pair_values(name), run.pairs[:, 0]),
        ]:
            means = scale * _group_means(values, design.repetition[splits])
            row[f"{prefix}_{suffix}"] = float(means.mean())
            row[f"{prefix}_{suffix}_sd"] = float(means.std(ddof=1))
    return row


def _group_means(values: Array, groups: Array) -> Array:
    codes = encode(groups)[1]
    return np.bincount(codes, values) / np.bincount(codes)
