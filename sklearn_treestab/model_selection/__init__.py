"""Resampling, scorers, evaluation and selection by stability."""

from sklearn_treestab.model_selection._backtest import backtest_retraining
from sklearn_treestab.model_selection._compare import (
    StabilityComparison,
    compare_stability,
)
from sklearn_treestab.model_selection._curve import stability_curve
from sklearn_treestab.model_selection._replicated import ReplicatedEstimator
from sklearn_treestab.model_selection._scorer import (
    make_stability_scorer,
    make_tradeoff_scorer,
)
from sklearn_treestab.model_selection._search import make_stability_search
from sklearn_treestab.model_selection._selection import MostStableWithin, pareto_front
from sklearn_treestab.model_selection._split import Bootstrap
from sklearn_treestab.model_selection._stability_cv import StabilityCV
from sklearn_treestab.model_selection._validation import cross_validate_stability

__all__ = [
    "Bootstrap",
    "MostStableWithin",
    "ReplicatedEstimator",
    "StabilityCV",
    "StabilityComparison",
    "backtest_retraining",
    "compare_stability",
    "cross_validate_stability",
    "make_stability_scorer",
    "make_stability_search",
    "make_tradeoff_scorer",
    "pareto_front",
    "stability_curve",
]
