"""Choose among a search's candidates by performance and stability together."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import stats

from sklearn_treestab.metrics._registry import MEASURES, default_measure, get_measure
from sklearn_treestab.model_selection._scorer import marks_constant
from sklearn_treestab.tree._read._model import traits_of
from sklearn_treestab.utils import Array
from sklearn_treestab.utils._statistics import friedman_p_value
from sklearn_treestab.utils._text import number, plural, text_table, wrap
from sklearn_treestab.utils._validation import check_number

#: Similarities below the first, which span less than the second, rank no candidates.
#: Both were set against independent samples; benchmarks/scorer_truth.py tries them.
_FAINT, _LEAST_SPAN = 0.17, 0.065


class MostStableWithin(str):
    """A ``refit=`` rule: the most stable candidate among those that perform well.

    Candidates qualify if their mean performance is within ``n_se`` standard errors of
    the best one's. Ties in stability go to the better performance, then to the first.
    A candidate that never splits or predicts a constant is never picked, and does not
    count as the best, even if it is so in only some folds; if all candidates always
    are, that is an error. :meth:`summary` says whether the pick is within noise.

    The rule is also a string equal to ``performance``, because a search looks its
    ``refit`` up among its scorers; so ``search.score`` gives the performance, and
    nested cross-validation works. As with any callable, there is no ``best_score_``.

    Parameters
    ----------
    performance : str, default="accuracy"
        The key of the performance score in the search's ``scoring``.
    stability : str, default="stability"
        The key of the stability score.
    n_se : float, default=1.0
        The allowance in standard errors: the standard deviation of the best
        candidate's split scores over the square root of their number.
    tolerance : float, default=None
        An absolute allowance, in place of ``n_se``.
    measure : str, default=None
        The measure that was named in the stability scorer. The rule sees only
        ``cv_results_``, so it must be told this before it compares candidates of
        several kinds, such as trees and forests, which the default scorer would score
        by different measures. A ``stability`` key that names a measure tells it too.

    Examples
    --------
    >>> from sklearn_treestab import MostStableWithin
    >>> results = {
    ...     "mean_test_accuracy": [0.95, 0.94, 0.80],
    ...     "mean_test_stability": [0.40, 0.70, 0.99],
    ... }
    >>> MostStableWithin(tolerance=0.02)(results)
    1
    """

    performance: str
    stability: str
    n_se: float
    tolerance: float | None
    measure: str | None

    def __new__(
        cls,
        performance: str = "accuracy",
        stability: str = "stability",
        *,
        n_se: float = 1.0,
        tolerance: float | None = None,
        measure: str | None = None,
    ) -> MostStableWithin:
        for name, key in (("performance", performance), ("stability", stability)):
            if not isinstance(key, str) or not key:
                raise TypeError(
                    f"{name} must be a key of the search's scoring; got {key!r}."
                )
        check_number(n_se, "n_se")
        check_number(0 if tolerance is None else tolerance, "tolerance")
        rule = super().__new__(cls, performance)
        rule.performance, rule.stability = str(performance), stability
        rule.n_se, rule.tolerance = n_se, tolerance
        rule.measure = None if measure is None else get_measure(measure).name
        return rule

    def __repr__(self) -> str:
        absolute = self.tolerance is not None
        allowance = f"tolerance={self.tolerance}" if absolute else f"n_se={self.n_se}"
        allowance += f", measure={self.measure!r}" if self.measure else ""
        return (
            f"MostStableWithin({self.performance!r}, {self.stability!r}, {allowance})"
        )

    def __call__(self, cv_results: Mapping[str, Any]) -> int:
        """Return the position of the chosen candidate in ``cv_results``."""
        chosen = int(self._qualified(cv_results)[0])
        self._warn_if_blind(cv_results)
        return chosen

    def within_noise(self, cv_results: Mapping[str, Any]) -> Array:
        """Find the candidates that another run of the search might as well have picked.

        They perform well enough, and the pick's lead over them in stability is not
        significant: by a one-sided paired t-test over the splits, at 5%, with Nadeau
        and Bengio's correction for folds that share training rows.

        Parameters
        ----------
        cv_results : dict or dataframe
            A search's ``cv_results_``.

        Returns
        -------
        positions : ndarray of int
            Positions in ``cv_results``, the most stable first, without the pick.
        """
        chosen, *others = self._qualified(cv_results)
        scores = split_scores(cv_results, self.stability)
        if len(scores) < 2:
            raise ValueError(
                f"Noise shows only across two or more splits, and cv_results has "
                f"{len(scores)} for {self.stability!r}. Search with more splits."
            )
        leads = scores[:, [chosen]] - scores[:, others]
        freedom = len(scores) - 1
        errors = standard_errors(leads) * np.sqrt(1 + len(scores) / freedom)
        margin = stats.t.ppf(0.95, freedom) * errors
        return np.array(others, dtype=np.intp)[leads.mean(axis=0) <= margin + 1e-12]

    def summary(self, cv_results: Mapping[str, Any]) -> str:
        """Say what was picked and why, and which candidates are within noise of it.

        Parameters
        ----------
        cv_results : dict or dataframe
            A search's ``cv_results_``.

        Returns
        -------
        text : str
            A paragraph, and a table of the candidates that perform well enough.
        """
        qualified, close = self._qualified(cv_results), self.within_noise(cv_results)
        if len(qualified) == 1:
            verdict = (
                "No other candidate performs well enough, so stability had no say."
            )
        elif len(close):
            verdict = (
                f"The pick is within noise of {plural(len(close), 'other')} in "
                f"{self.stability}, so prefer whichever of them is simplest to explain."
            )
        else:
            verdict = "The pick is more stable than each of the others, beyond noise."
        names = self.performance, self.stability
        means = candidate_scores(cv_results, *names)[:2]
        errors = [standard_errors(split_scores(cv_results, name)) for name in names]
        rows = [["candidate", *names, ""]]
        for one in qualified:
            mark = "within noise" if one in close else ""
            cells = [
                f"{number(mean[one])} ± {number(error[one])}"
                for mean, error in zip(means, errors, strict=True)
            ]
            mark = "picked" if one == qualified[0] else mark
            rows.append([settings_of(cv_results, one) or str(one), *cells, mark])
        floor = self._band(cv_results)[0]
        # A candidate that falls just short must not seem to have reached it.
        short = means[0][means[0] < floor - 1e-9]
        is_close = number(floor) in map(number, short)
        opening = (
            f"{len(qualified)} of {plural(len(means[0]), 'candidate')} reached "
            f"{self.performance} {f'{floor:.5f}' if is_close else number(floor)}. "
            f"{verdict}"
        )
        table = [line.rstrip() for line in text_table(rows)]
        closing = (
            "± is one standard error. These scores only rank the candidates: report "
            "the pick's stability from StabilityCV."
        )
        return "\n".join([wrap(opening), "", *table, "", wrap(closing)])

    def _band(self, cv_results: Mapping[str, Any]) -> tuple[float, float]:
        """Return the least performance that qualifies, and the best."""
        performance, _, scored = candidate_scores(
            cv_results, self.performance, self.stability
        )
        best = scored[np.argmax(performance[scored])]
        allowance = self.tolerance or 0.0
        if self.tolerance is None and self.n_se > 0:
            scores = split_scores(cv_results, self.performance)
            if len(scores) < 2:
                raise ValueError(
                    "A standard error needs two or more splits, and the search has "
                    f"{len(scores)}. Use more splits, or give MostStableWithin a "
                    "tolerance."
                )
            allowance = self.n_se * standard_errors(scores)[best]
        return performance[best] - allowance, performance[best]

    def _qualified(self, cv_results: Mapping[str, Any]) -> Array:
        """Return the candidates that perform well enough, the most stable first."""
        performance, stability, scored = candidate_scores(
            cv_results, self.performance, self.stability
        )
        if self.measure is None and self.stability not in MEASURES:
            _refuse_mix(cv_results)
        floor, best = self._band(cv_results)
        # A candidate right on the limit stays in, whatever the rounding.
        good = scored[performance[scored] >= floor - 1e-12 * abs(best)]
        return good[np.lexsort((-performance[good], -stability[good]))]

    def _warn_if_blind(self, cv_results: Mapping[str, Any]) -> None:
        """Warn if a bare estimator's scores are near 0, and differ only by noise."""
        if any("estimator__" in key for key in map(str, cv_results)):
            return  # the grid of a ReplicatedEstimator, which is the remedy
        scored = candidate_scores(cv_results, self.performance, self.stability)[2]
        scores = split_scores(cv_results, self.stability)[:, scored]
        if min(scores.shape) < 2 or scores.max() <= 0:  # a distance is best near 0
            return
        means = scores.mean(axis=0)
        faint = means.max() < _FAINT and np.ptp(means) < _LEAST_SPAN
        if faint and friedman_p_value(scores) > 0.01:
            warnings.warn(
                "Stability cannot rank these candidates: all score near 0, and differ "
                "only by noise. Either none is stable, or one fold is too small for "
                "the scorer's clones. Use make_stability_search, which wraps the "
                "estimator in ReplicatedEstimator.",
                UserWarning,
                stacklevel=3,
            )


def _refuse_mix(cv_results: Mapping[str, Any]) -> None:
    """Refuse a search over models that the default scorer measures differently."""
    found: dict[str, dict[str, str]] = {}
    for params in cv_results.get("params", ()):
        for key, model in params.items() if isinstance(params, Mapping) else ():
            if hasattr(model, "predict") and not isinstance(model, type):
                traits = traits_of(model, fitted=False)
                if traits.task is not None and not key.endswith(
                    ("teacher", "previous")
                ):
                    kinds = found.setdefault(key, {})
                    kinds[default_measure([traits]).name] = traits.name
    for kinds in found.values():
        if len(kinds) > 1:
            mix = " and ".join(f"{model} by {name}" for name, model in kinds.items())
            raise ValueError(
                f"The candidates are a mix: the default scorer measures {mix}, "
                "and those scores cannot be compared. Use make_stability_search, or "
                "name one measure in both make_stability_scorer(measure) and "
                "MostStableWithin(measure=measure)."
            )


def split_scores(cv_results: Mapping[str, Any], name: str) -> Array:
    """Return a search's scores as an (n_splits, n_candidates) array."""
    pattern = re.compile(rf"split\d+_test_{re.escape(name)}")
    columns = [cv_results[key] for key in cv_results if pattern.fullmatch(key)]
    shape = len(columns), len(cv_results[f"mean_test_{name}"])
    return np.array(columns, dtype=np.float64).reshape(shape)


def standard_errors(scores: Array) -> Array:
    """Return the standard error of each column's mean; NaN without two splits."""
    if len(scores) < 2:
        return np.full(scores.shape[1], np.nan)
    with np.errstate(invalid="ignore"):  # error_score may be infinite
        return scores.std(axis=0, ddof=1) / np.sqrt(len(scores))


def settings_of(cv_results: Mapping[str, Any], position: int) -> str:
    """Write a candidate's parameters, without the prefixes that all of them need."""
    params = list(cv_results["params"])[position] if "params" in cv_results else {}
    if isinstance(params, str):  # as a CSV file gives them back
        return params
    short = [key.split("__")[-1] for key in params]
    names = short if len(set(short)) == len(short) else params
    return ", ".join(f"{k}={v}" for k, v in zip(names, params.values(), strict=True))


def pareto_front(
    cv_results: Mapping[str, Any],
    performance: str = "accuracy",
    stability: str = "stability",
) -> Array:
    """Find the candidates that no other beats on both performance and stability.

    Parameters
    ----------
    cv_results : dict or dataframe
        A search's ``cv_results_``.
    performance, stability : str, default="accuracy" and "stability"
        The keys of the two scores in the search's ``scoring``.

    Returns
    -------
    positions : ndarray of int
        Positions in ``cv_results``, from the best performance to the best stability.
        Candidates with equal scores are all kept. Those with NaN are skipped, as are
        those that never split or predict a constant.

    Examples
    --------
    >>> from sklearn_treestab.model_selection import pareto_front
    >>> results = {
    ...     "mean_test_accuracy": [0.90, 0.95, 0.80],
    ...     "mean_test_stability": [0.30, 0.40, 0.99],
    ... }
    >>> pareto_front(results, "accuracy", "stability")
    array([1, 2])
    """
    first, second, scored = candidate_scores(cv_results, performance, stability)
    front: list[int] = []
    for one in scored[np.lexsort((-second[scored], -first[scored]))]:
        last = front[-1] if front else one
        if second[one] > second[last] or (first[one], second[one]) == (
            first[last],
            second[last],
        ):
            front.append(one)
    return np.array(front)


def candidate_scores(
    cv_results: Mapping[str, Any], performance: str, stability: str
) -> tuple[Array, Array, Array]:
    """Return both mean scores, and the positions of the candidates to choose from."""
    if hasattr(cv_results, "fit"):
        raise TypeError(
            f"cv_results must be a table of scores; got a {type(cv_results).__name__}. "
            "Fit the search, and pass its cv_results_."
        )
    columns = []
    for argument, name in (("performance", performance), ("stability", stability)):
        if f"mean_test_{name}" not in cv_results:
            keys = [key[10:] for key in cv_results if key.startswith("mean_test_")]
            raise ValueError(
                f"{argument}={name!r} is not among the search's scores, {keys}. "
                "Give the search a dict of scorers that has this key."
            )
        columns.append(np.asarray(cv_results[f"mean_test_{name}"], dtype=np.float64))
    scored = np.flatnonzero(np.isfinite(columns).all(axis=0))
    if not len(scored):
        absent = performance if np.isfinite(columns[1]).any() else stability
        raise ValueError(
            f"No candidate has a {absent!r} score to select on: its scorer failed. "
            "Run the search with error_score='raise' to see why."
        )
    # One odd fold can make every candidate constant, so those that are least so stay.
    constant = marks_constant(split_scores(cv_results, stability)[:, scored])
    times = constant.sum(axis=0)
    if len(constant) and times.min() == len(constant):
        raise ValueError(
            f"No candidate shows any {stability!r}: each never splits, or predicts a "
            "constant. Loosen the limits in the grid. If one label wins in every leaf, "
            "score regions or probabilities, as 'adjusted_region' does."
        )
    return columns[0], columns[1], scored[times == times.min()]
