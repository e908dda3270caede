"""Evaluate learners on the same resamples, and say which to choose."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sklearn_treestab.metrics._registry import Measure, default_measure, get_measure
from sklearn_treestab.model_selection._refit import require_refittable
from sklearn_treestab.model_selection._resampling import Run
from sklearn_treestab.model_selection._selection import MostStableWithin
from sklearn_treestab.model_selection._stability_cv import StabilityCV
from sklearn_treestab.model_selection._summary import (
    describe_design,
    describe_resampling,
    describe_scaling,
    design_caveats,
    learner_caveats,
    possible_interval,
)
from sklearn_treestab.tree._read._model import traits_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import (
    DECIMALS,
    MIN_UNITS,
    friedman_p_value,
    holm,
    jackknife_p_value,
)
from sklearn_treestab.utils._text import (
    as_columns,
    interval_text,
    number,
    text_table,
    wrap,
)
from sklearn_treestab.utils._validation import (
    check_choice,
    check_number,
)


@dataclass(frozen=True, eq=False)
class StabilityComparison:
    """What :func:`compare_stability` found. ``print`` shows its summary.

    Attributes
    ----------
    measure, test : str
        The measure and the test that were used.
    alpha : float
        The level of significance.
    table : dict of columns
        One row per learner, in the order given: ``learner``, ``mean``, ``se``,
        ``ci_low``, ``ci_high``, ``score`` (on held-out rows) and ``mean_rank`` (over
        pairs; 1 is the most stable). The interval is about models of the resamples'
        size, and covers resampling error alone.
    differences : dict of columns
        One row per two learners: ``first``, ``second``, ``difference`` (of the means,
        first minus second), ``p_value`` (after Holm's correction), ``significant``.
    p_value : float
        For the hypothesis that all the learners are equally stable.
    best : object
        The name of the learner with the best mean, significantly so or not, apart from
        those in ``no_evidence``. None if that leaves none.
    tied_with_best : tuple
        The other learners that ``best`` does not beat significantly.
    evaluations : dict
        Each learner's fitted :class:`StabilityCV`.
    recommended : object
        The learner that :class:`MostStableWithin` picks: the most stable of those that
        score nearly as well as the best scorer. Without scores, it is ``best``.
    no_evidence : tuple
        The learners that are passed over, because the model of all rows, or most of
        the resampled ones, never split or predict a constant.
    score_name : str
        What the column ``score`` holds, such as ``"accuracy"``.
    """

    measure: str
    test: str
    alpha: float
    table: dict[str, Any] = field(repr=False)
    differences: dict[str, Any] = field(repr=False)
    p_value: float
    best: Any
    tied_with_best: tuple[Any, ...]
    evaluations: dict[Any, StabilityCV] = field(repr=False)

    recommended: Any = None
    no_evidence: tuple[Any, ...] = ()
    score_name: str = "score"

    @property
    def recommendation(self) -> str:
        """A few sentences on which learner to choose, and how sure that is."""
        if self.best is None:
            return (
                "No learner is recommended: each never splits or predicts a constant, "
                "which is no evidence of stability."
            )
        sentences = [self._verdict(), self._cost_of_choice()]
        if self.no_evidence:
            sentences.append(
                f"Passed over: {_listed(self.no_evidence)}. A model that never splits "
                "or predicts a constant is no evidence of stability."
            )
        return " ".join(filter(None, sentences))

    def _verdict(self) -> str:
        level = f"at the {self.alpha * 100:g}% level"
        if len(self.no_evidence) == len(self.evaluations) - 1:
            return f"{self.best} is recommended, as the only learner left."
        if self.tied_with_best:
            return (
                f"{self.best} has the best mean {self.measure}, but the difference "
                f"from {_listed(self.tied_with_best)} is not significant {level}."
            )
        chosen = "recommended: it is " if self.recommended == self.best else ""
        return (
            f"{self.best} is {chosen}the most stable by {self.measure}, and "
            f"significantly so {level}."
        )

    def _cost_of_choice(self) -> str:
        if "score" not in self.table:
            return "Choose among them on other grounds." if self.tied_with_best else ""
        scores = dict(zip(self.table["learner"], self.table["score"], strict=True))
        own, pick = number(scores[self.best]), self.recommended
        if pick != self.best:
            return (
                f"But {pick} scores higher on held-out rows: {self.score_name} "
                f"{number(scores[pick])} against {own}. {pick} is recommended, as the "
                "most stable of the learners that score nearly as well as the best."
            )
        leader = max(scores, key=scores.__getitem__)
        text = f"Counting {self.score_name} too, {pick} is recommended."
        sentences = [text] if self.tied_with_best else []
        if number(scores[leader]) != own:
            sentences.append(
                f"{leader} scores higher on held-out rows: {self.score_name} "
                f"{number(scores[leader])} against {own}."
            )
        return " ".join(sentences)

    def summary(self) -> str:
        """Describe the comparison in a table and a few sentences.

        Returns
        -------
        text : str
            A report to print.
        """
        table = self.table
        extra = [column for column in ("mean_rank", "score") if column in table]
        headings = [self.score_name if key == "score" else key for key in extra]
        rows = [["learner", self.measure, "95% interval", *headings]]
        for k, name in enumerate(table["learner"]):
            ends = table["ci_low"][k], table["ci_high"][k]
            interval = interval_text(*possible_interval(self.measure, *ends))
            rest = [number(table[column][k]) for column in extra]
            rows.append([str(name), number(table["mean"][k]), interval, *rest])
        gaps = [["learners", "difference", "p-value"]] + [
            [f"{first} - {second}", number(gap), "<0.001" if p < 0.001 else number(p)]
            for first, second, gap, p, _ in zip(*self.differences.values(), strict=True)
        ]
        runs = {name: one._run for name, one in self.evaluations.items()}
        shared = next(iter(runs.values()))
        notes = [f"{self.measure} ({get_measure(self.measure).meaning})."]
        notes += design_caveats(shared)
        for name, run in runs.items():
            own = filter(None, [describe_scaling(run), *learner_caveats(run)])
            notes += [f"{name}: {note}" for note in own]
        if self.test == "friedman":
            notes.append(
                "Friedman's test takes pairs of trees for independent observations. "
                "They are not, so it is overconfident."
            )
        sections = [
            [
                wrap(describe_design(shared)),
                wrap(describe_resampling(shared, with_scaling=False)),
            ],
            text_table(rows),
            [*text_table(gaps), f"({self.test} test, with Holm's correction)"],
            [wrap(self.recommendation)],
            [wrap(f"* {note}", "  ") for note in notes],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections)

    def __str__(self) -> str:
        return self.summary()


def compare_stability(
    estimators: Mapping[Any, Any],
    X: Any,
    y: Any = None,
    *,
    measure: str | None = None,
    measure_params: Mapping[str, Any] | None = None,
    test: str = "jackknife",
    alpha: float = 0.05,
    tolerance: float | None = None,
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
    measure : str, default=None
        A name from :func:`get_measure_names`. None means the first of
        ``adjusted_region``, ``adjusted_proximity`` (with the default ``cv`` only),
        ``adjusted_agreement`` and ``agreement`` that applies to every learner.
    measure_params : dict, default=None
        As in :class:`StabilityCV`.
    test : {"jackknife", "friedman"}, default="jackknife"
        The jackknife leaves out one tree, or one repetition, at a time. Friedman's
        test on all pairs is Wang's. It is overconfident, since pairs share trees, so
        use it only to reproduce that paper. Both get Holm's correction.
    alpha : float, default=0.05
        The level of significance.
    tolerance : float, default=None
        How far below the best score the recommended learner's may lie. By default, one
        standard error, as in :class:`MostStableWithin`.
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
    check_number(alpha, "alpha", 0, 1, "neither")
    check_number(0 if tolerance is None else tolerance, "tolerance")
    measure = common_measure(measure, estimators, disjoint=cv is None)
    if get_measure(measure).of_set and test == "friedman":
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
    data = next(iter(planned.values()))._run.data
    if len(set(data.units(np.arange(len(data.splits))))) < MIN_UNITS:
        raise ValueError(
            f"A test needs {MIN_UNITS} or more splits, or as many repetitions of a "
            "repeated splitter. Give cv more of them."
        )
    evaluations = {name: one._carry_out() for name, one in planned.items()}
    return conclude(evaluations, measure, test, float(alpha), tolerance)


def _listed(names: Sequence[Any]) -> str:
    return " and ".join(map(str, names))


def _gives_evidence(run: Run, measure: Measure) -> bool:
    """Say whether the model of all rows, and most others, tell any rows apart."""
    labels = bool({"predictions", "y"} & set(measure.needs))  # as for the scorer
    full, *others = (
        run.is_constant(model, labels=labels) for model in (run.full, *run.models)
    )
    return not full and sum(others) <= len(others) / 2


def _weigh_performance(
    runs: Sequence[Run], stability: Array, tolerance: float | None
) -> int:
    """Pick by ``MostStableWithin``'s rule, or by stability if a score is lacking."""
    scores = np.array([run.results.get("test_score", np.nan) for run in runs])
    if not np.isfinite(scores).all():
        return int(np.argmax(stability))
    results = {f"split{k}_test_score": one for k, one in enumerate(scores.T)}
    results |= {"mean_test_score": scores.mean(1), "mean_test_stability": stability}
    return MostStableWithin("score", tolerance=tolerance)(results)


def conclude(
    evaluations: dict[Any, StabilityCV],
    measure_name: str,
    test: str,
    alpha: float,
    tolerance: float | None = None,
) -> StabilityComparison:
    measure = get_measure(measure_name)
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
    usable = [k for k, run in enumerate(runs) if _gives_evidence(run, measure)]
    best = pick = None
    if usable:
        stability = -sign * means[usable].round(DECIMALS)
        best = usable[np.argmax(stability)]
        pick = usable[
            _weigh_performance([runs[k] for k in usable], stability, tolerance)
        ]
    score_names = {run.score_name for run in runs}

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
                {"learner": name}
                | mean_and_score(evaluations[name])
                | {"mean_rank": rank}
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
        best=None if best is None else names[best],
        tied_with_best=tuple(
            names[j if i == best else i]
            for (i, j), p in outcomes
            if best in (i, j) and p >= alpha and i in usable and j in usable
        ),
        evaluations=evaluations,
        recommended=None if pick is None else names[pick],
        no_evidence=tuple(name for k, name in enumerate(names) if k not in usable),
        score_name=score_names.pop() if len(score_names) == 1 else "score",
    )


def common_measure(
    measure: str | None, estimators: Mapping[Any, Any], *, disjoint: bool
) -> str:
    """Return the named measure, or else one for all of the learners.

    Unless training sets are ``disjoint``, proximities are high on pure noise.
    """
    if measure is not None:
        return get_measure(measure).name
    for estimator in estimators.values():
        require_refittable(estimator, fitted=False)
    models = [traits_of(one, fitted=False) for one in estimators.values()]
    return default_measure(models, skip="" if disjoint else "adjusted_proximity").name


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
    scale: bool = False,
    **options: Any,
) -> dict[Any, StabilityCV]:
    """Check every learner before any is fitted, and make the splits only once."""
    if isinstance(options["scoring"], (dict, list, tuple, set)):
        raise ValueError("scoring must be one name or one scorer, to go in one column.")
    if isinstance(options["cv"], Iterator):  # the evaluators keep it, and are pickled
        options["cv"] = list(options["cv"])
    planned, shared = {}, None
    for name, estimator in estimators.items():
        # A learner that lacked a fit would be compared on other pairs than the rest.
        evaluator = StabilityCV(
            estimator, measures=[measure], error_score="raise", **options
        )
        evaluator._plan(X, y, groups, params, (X_eval, y_eval, None), shared, scale)
        planned[name], shared = evaluator, evaluator._run.data
    return planned


def mean_and_score(evaluation: StabilityCV) -> dict[str, float]:
    """Return the one measure's mean and interval, and the mean held-out score."""
    row = {
        column: float(evaluation.summary_[column][0])
        for column in ("mean", "se", "ci_low", "ci_high")
    }
    if "test_score" in evaluation.cv_results_:
        row["score"] = float(np.mean(evaluation.cv_results_["test_score"]))
    return row
