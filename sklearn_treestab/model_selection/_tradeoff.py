"""One score that blends performance and stability."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

from sklearn.metrics import check_scoring, get_scorer

from sklearn_treestab.metrics._measures import get_measure
from sklearn_treestab.model_selection._scorer import StabilityScorer, WeightedScorer

_ADVICE = "so weight does not set the balance. Use a bounded one, or MostStableWithin."


class TradeoffScorer(WeightedScorer):
    """The scorer that :func:`make_tradeoff_scorer` returns."""

    def __init__(self, scoring: Any, stability: StabilityScorer, weight: float) -> None:
        self.scoring, self.stability, self.weight = scoring, stability, weight

    def __repr__(self) -> str:
        return (
            f"make_tradeoff_scorer({self.scoring!r}, {self.stability.measure!r}, "
            f"weight={self.weight})"
        )

    def __call__(
        self, estimator: Any, X: Any, y: Any = None, *, sample_weight: Any = None
    ) -> float:
        data = [X] if y is None else [X, y]
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        performance = check_scoring(estimator, self.scoring)(estimator, *data, **params)
        # Of R² and of callables, only the values show whether that matters.
        if not _is_loss(self.scoring) and abs(performance) > 1:
            message = (
                f"scoring gave a value outside -1 to 1: it is unbounded, {_ADVICE}"
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        stability = self.stability(estimator, X, y, **params)
        return float((1 - self.weight) * performance + self.weight * stability)

    def _accept_sample_weight(self) -> bool:
        if self.scoring is None:
            return True
        scorer = get_scorer(self.scoring)
        if hasattr(scorer, "_accept_sample_weight"):
            return scorer._accept_sample_weight()
        return "sample_weight" in inspect.signature(scorer).parameters


def _is_loss(scoring: Any) -> bool:
    """Say whether a scorer is known to be a negated error without a bound."""
    if isinstance(scoring, str):
        bounded = scoring == "neg_brier_score"
        return not bounded and (scoring.startswith("neg_") or "likelihood" in scoring)
    return "greater_is_better=False" in repr(scoring)


def make_tradeoff_scorer(
    scoring: Any = None,
    measure: str = "adjusted_region",
    *,
    weight: float = 0.5,
    n_resamples: int = 4,
    random_state: Any = 0,
    measure_params: Mapping[str, Any] | None = None,
) -> TradeoffScorer:
    """Make one scorer of performance and stability, for searches that take one score.

    The score is ``(1 − weight) · performance + weight · stability``. It warns if
    either part is unbounded, as a negated error is.

    Parameters
    ----------
    scoring : str or callable, default=None
        The performance score. None means the estimator's own ``score``.
    measure : str, default="adjusted_region"
        As in :func:`make_stability_scorer`.
    weight : float, default=0.5
        The share of stability, from 0 to 1.
    n_resamples : int, default=4
        As in :func:`make_stability_scorer`.
    random_state : int, RandomState or None, default=0
        As in :func:`make_stability_scorer`.
    measure_params : dict, default=None
        As in :func:`make_stability_scorer`.

    Returns
    -------
    scorer : callable
        Called as ``scorer(estimator, X, y, sample_weight=None)``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.model_selection import GridSearchCV
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_treestab.model_selection import make_tradeoff_scorer
    >>> search = GridSearchCV(
    ...     DecisionTreeClassifier(random_state=0),
    ...     {"max_depth": [1, 2]},
    ...     scoring=make_tradeoff_scorer("accuracy", weight=0.2),
    ... )
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'max_depth': 2}
    """
    if not isinstance(weight, Real) or not 0 <= weight <= 1:
        raise ValueError(f"weight must be a number from 0 to 1; got {weight!r}.")
    if scoring is not None:
        if not isinstance(scoring, str) and not callable(scoring):
            raise TypeError(f"scoring must be one name or one scorer; got {scoring!r}.")
        check_scoring(scoring=scoring)
    stability = StabilityScorer(measure, n_resamples, random_state, measure_params)
    for part, unbounded in [
        (f"scoring={scoring!r}", _is_loss(scoring)),
        (f"measure={measure!r}", not get_measure(measure).bounded),
    ]:
        if unbounded:
            warnings.warn(f"{part} is unbounded, {_ADVICE}", UserWarning, stacklevel=2)
    return TradeoffScorer(scoring, stability, float(weight))
