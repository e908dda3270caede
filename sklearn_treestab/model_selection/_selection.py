"""Choose among a search's candidates by performance and stability together."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sklearn_treestab.utils import Array
from sklearn_treestab.utils._validation import check_number


class MostStableWithin(str):
    """A ``refit=`` rule: the most stable candidate among those that perform well.

    Candidates qualify if their mean performance is within ``n_se`` standard errors of
    the best one's. Ties in stability go to the better performance, then to the first.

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

    def __new__(
        cls,
        performance: str = "accuracy",
        stability: str = "stability",
        *,
        n_se: float = 1.0,
        tolerance: float | None = None,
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
        return rule

    def __repr__(self) -> str:
        absolute = self.tolerance is not None
        allowance = f"tolerance={self.tolerance}" if absolute else f"n_se={self.n_se}"
        return (
            f"MostStableWithin({self.performance!r}, {self.stability!r}, {allowance})"
        )

    def __call__(self, cv_results: Mapping[str, Any]) -> int:
        """Return the position of the chosen candidate in ``cv_results``."""
        performance, stability, scored = _scores(
            cv_results, self.performance, self.stability
        )
        best = scored[np.argmax(performance[scored])]
        floor = performance[best] - self._allowance(cv_results, best)
        # A candidate right on the limit stays in, whatever the rounding.
        good = scored[performance[scored] >= floor - 1e-12 * abs(performance[best])]
        return int(good[np.lexsort((-performance[good], -stability[good]))[0]])

    def _allowance(self, cv_results: Mapping[str, Any], best: int) -> float:
        if self.tolerance is not None or self.n_se == 0:
            return self.tolerance or 0.0
        pattern = re.compile(rf"split\d+_test_{re.escape(self.performance)}")
        scores = [
            np.asarray(cv_results[key])[best]
            for key in cv_results
            if pattern.fullmatch(key)
        ]
        if len(scores) < 2:
            raise ValueError(
                f"A standard error needs two or more splits, and the search has "
                f"{len(scores)}. Use more splits, or give MostStableWithin a tolerance."
            )
        return float(self.n_se * np.std(scores, ddof=1) / np.sqrt(len(scores)))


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
        Candidates with equal scores are all kept, and those with NaN are skipped.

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
    first, second, scored = _scores(cv_results, performance, stability)
    front: list[int] = []
    for one in scored[np.lexsort((-second[scored], -first[scored]))]:
        last = front[-1] if front else one
        if second[one] > second[last] or (first[one], second[one]) == (
            first[last],
            second[last],
        ):
            front.append(one)
    return np.array(front)


def _scores(
    cv_results: Mapping[str, Any], performance: str, stability: str
) -> tuple[Array, Array, Array]:
    """Return both mean scores, and the positions of the candidates that have both."""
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
    return columns[0], columns[1], scored
